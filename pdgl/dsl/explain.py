"""`explain`: the loss that a model implies."""

import math
from collections.abc import Mapping
from numbers import Real

from pdgl.dsl.attention import attended
from pdgl.dsl.foci import Focus
from pdgl.dsl.layout import Layout
from pdgl.dsl.masks import arcs_named
from pdgl.dsl.operands import kind_of
from pdgl.dsl.pdg import PDG, as_model, checked_gamma
from pdgl.dsl.selection import Selection
from pdgl.engines import Sampling
from pdgl.ir import Error
from pdgl.ir.attention import control_rates
from pdgl.show.explain import Explanation


def explain(model: PDG, focus: Focus | None = None, *, gamma: float | None = None) -> Explanation:
    """The loss that the model implies, as `focus` sees it, and the steps that lead to that loss.

    Nothing is solved. `gamma`, if given, takes the place of the focus's and the model's.

    >>> from pdgl import Table, Var
    >>> print(explain(Table(name="poll") >> Var("X", 2) << Table(name="census")).text)
    At gamma 0 (finite engine), the inconsistency is exactly the least over μ of
        KL(μ(X) ‖ poll(X))
      + KL(μ(X) ‖ census(X))
    """
    layout = home = as_model(model).layout
    focus = Focus() if focus is None else focus
    if not isinstance(focus, Focus):
        raise Error(f"explain takes one Focus, not {kind_of(focus)}. To state γ, use gamma=.")
    if focus.context is not None:
        layout = Layout([PDG(focus.context).layout.piece()], home)
    gamma = layout.resolved_gamma(checked_gamma(focus.gamma if gamma is None else gamma))
    arcs = attended(layout, focus.attend, gamma, None, () if layout is home else layout.added)
    selection = Selection(arcs, gamma, layout, home)
    lowered, mask = selection.lower(), focus.control
    asked = []
    for key, rate in mask.items() if isinstance(mask, Mapping) else ((k, math.inf) for k in mask):
        names = [arc.name for arc in arcs_named(layout, key)]
        if not ((isinstance(rate, Real) or getattr(rate, "ndim", 1) == 0) and float(rate) >= 0):
            raise Error(f"The control of {names[0]} must be a number from 0 to inf, not {rate!r}.")
        asked.append((names, float(rate)))
    control = control_rates(lowered, asked)
    moving = frozenset(i for i, arc in enumerate(lowered.arcs) if arc.name in control)
    derivation = selection.plan(lowered).derivation(lowered, Sampling(controlled=moving or None))
    return Explanation.of(lowered, derivation, control)
