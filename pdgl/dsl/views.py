"""A model as one focus sees it. Nothing here moves a parameter."""

from pdgl import ir
from pdgl.dsl.arguments import checked_gamma, checked_rate
from pdgl.dsl.attention import attended
from pdgl.dsl.foci import Focus, control_keys
from pdgl.dsl.layout import Layout
from pdgl.dsl.masks import arcs_named
from pdgl.dsl.pdg import PDG
from pdgl.dsl.selection import Selection
from pdgl.ir.attention import control_rates


def with_context(home: Layout, focus: Focus) -> Layout:
    """The model's layout, and after it any arcs of the focus's context, which are then `added`."""
    if focus.context is None:
        return home
    context = focus.context if isinstance(focus.context, PDG) else PDG(focus.context)
    return Layout([context.layout.piece()], home)


def selected(model: PDG, focus: Focus, gamma: float | None, *, batched: bool = True) -> Selection:
    """The arcs that `focus` attends to, with its context. `gamma` overrides the focus's."""
    home = model.layout
    layout = with_context(home, focus)
    gamma = layout.resolved_gamma(checked_gamma(focus.gamma if gamma is None else gamma))
    arcs = attended(layout, focus.attend, gamma, None, () if layout is home else layout.added)
    return Selection(arcs, gamma, layout, home, batched=batched)


def controlled(layout: Layout, focus: Focus, seen: ir.Model) -> dict[str, float]:
    """χ for each arc that `focus` controls."""
    asked = []
    for key, rate in control_keys(focus.control):
        names = [arc.name for arc in arcs_named(layout, key)]
        asked.append((names, checked_rate(rate, names[0])))
    return control_rates(seen, asked)
