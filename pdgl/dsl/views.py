"""A model as one focus sees it, for showing. Nothing here moves a parameter."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from pdgl import ir
from pdgl.dsl.attention import attended
from pdgl.dsl.foci import Focus
from pdgl.dsl.layout import Layout
from pdgl.dsl.masks import arcs_named
from pdgl.dsl.pdg import PDG, checked_gamma
from pdgl.dsl.selection import Selection
from pdgl.ir import Error
from pdgl.ir.attention import control_rates


def selected(model: PDG, focus: Focus, gamma: float | None, *, batched: bool = True) -> Selection:
    """The arcs that `focus` attends to, with its context. `gamma` overrides the focus's."""
    layout = home = model.layout
    if focus.context is not None:
        layout = Layout([PDG(focus.context).layout.piece()], home)
    gamma = layout.resolved_gamma(checked_gamma(focus.gamma if gamma is None else gamma))
    arcs = attended(layout, focus.attend, gamma, None, () if layout is home else layout.added)
    return Selection(arcs, gamma, layout, home, batched=batched)


def control_keys(focus: Focus) -> list[tuple[Any, Any]]:
    """Each key of the control mask, with its χ."""
    mask = focus.control
    return list(mask.items()) if isinstance(mask, Mapping) else [(key, math.inf) for key in mask]


def controlled(layout: Layout, focus: Focus, seen: ir.Model) -> dict[str, float]:
    """χ for each arc that `focus` controls."""
    asked = []
    for key, rate in control_keys(focus):
        names = [arc.name for arc in arcs_named(layout, key)]
        if not ((isinstance(rate, Real) or getattr(rate, "ndim", 1) == 0) and float(rate) >= 0):
            raise Error(f"The control of {names[0]} must be a number from 0 to inf, not {rate!r}.")
        asked.append((names, float(rate)))
    return control_rates(seen, asked)
