"""Foci that differ only in the rows of their context and in their weights, as in on-policy
learning. Each takes over the problem and the move of the one before."""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn

from pdgl.dsl.arcs import Arc
from pdgl.dsl.data import Data
from pdgl.dsl.foci import Focus
from pdgl.dsl.functions import Function
from pdgl.dsl.layout import Layout
from pdgl.lir.recipes import recipe_of
from pdgl.lir.stride import StridingMove

_FORMS_KEPT = 8


def form_of(
    focus: Focus, gamma: float, arcs: Sequence[Arc], home: Layout
) -> tuple[Hashable, ...] | None:
    """All that the problem of the seen `arcs` is made from, but for rows and confidences. None
    unless its control is in plain words and numbers, and its context is data with no batches."""
    if not isinstance(focus.control, Mapping):
        return None
    form: list[Any] = [gamma, recipe_of(focus.optimizer)]
    for key, rate in focus.control.items():
        if type(rate) not in (int, float) or not isinstance(key, str | nn.Module | nn.Parameter):
            return None
        form += id(key) if isinstance(key, nn.Parameter) else key, rate
    for arc in arcs:
        cpd, is_home = arc.cpd, arc.position < len(home.arcs)
        if arc.partial or not (is_home or (isinstance(cpd, Data) and cpd.batch is None)):
            return None
        form.append(arc.name)
        if not is_home:
            form += type(cpd), arc.sources.tobytes(), arc.targets.tobytes()
        elif isinstance(cpd, Function):  # A layer may have been frozen or replaced.
            form += map(id, cpd.movable())
    return tuple(form)


class _Last(NamedTuple):
    move: StridingMove
    owner: "weakref.ref[Focus] | None"
    """The focus that the move is kept for, for as long as that lasts."""


class Succession:
    """The last move of each form."""

    def __init__(self) -> None:
        self._last: dict[Hashable, _Last] = {}

    def vacant(self, form: Hashable) -> StridingMove | None:
        last = self._last.get(form)
        return last.move if last and (last.owner is None or last.owner() is None) else None

    def keep(self, form: Hashable, move: StridingMove, owner: Focus | None) -> None:
        """Only if it takes finite steps in functions, whose parts do not depend on the rows."""
        problem, *others = move.problems
        moves_others = others or problem.full or problem.tables or problem.guides or problem.windows
        controlled = (problem.live[i].cpd for i in problem.controlled)
        if (
            problem.live
            and not moves_others
            and all(isinstance(cpd, Function) for cpd in controlled)
        ):
            if form not in self._last and len(self._last) == _FORMS_KEPT:
                self._last.clear()
            self._last[form] = _Last(move, None if owner is None else weakref.ref(owner))
