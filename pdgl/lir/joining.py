"""Separate problems of real points under the pull of Gaussians, as one problem."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from torch import Tensor

from pdgl.dsl.gaussians import Gaussian
from pdgl.dsl.points import Point
from pdgl.ir.arrays import Ints
from pdgl.lir.control import Seen
from pdgl.lir.parameters import Movable
from pdgl.lir.problem import Problem
from pdgl.lir.pulls import is_point, pulls


def joined(
    seen: Sequence[Seen],
    movables: Mapping[int, Sequence[Movable]],
    make: Callable[[list[Seen], list[Movable]], Problem],
) -> Problem | None:
    """The disjoint union of the numbered problems, if its closed form is that of each of them.

    It is where they have full control of points that are pulled, none sees a point that another
    moves, and nothing is hidden.
    """
    if not all(isinstance(arc.cpd, Gaussian | Point) for arc, _ in seen):
        return None
    by_parameter: dict[Tensor, list[Movable]] = {}
    movers: dict[Tensor, Ints] = {}
    for number, parts in movables.items():
        for part in parts:
            if not part.is_full:
                return None
            if part.parameter() not in movers:
                movers[part.parameter()] = np.full(part.leading, -1).ravel()
            movers[part.parameter()][part.slots] = number
            by_parameter.setdefault(part.parameter(), []).append(part)
    for arc, _ in seen:
        for mover in (movers[p] for p in arc.cpd.parameters() if p in movers):
            own = mover[arc.slots % len(mover)]
            if ((own >= 0) & (own != arc.problems)).any():
                return None
    union = make(list(_lone_points(seen)), [Movable.joined(p) for p in by_parameter.values()])
    return union if _hides_nothing(union) and pulls(union, union.full) else None


def _lone_points(seen: Sequence[Seen]) -> Iterator[Seen]:
    """A `Point` is no family, so each problem needs its own copy."""
    for each in seen:
        if isinstance(each.arc.cpd, Point) and len(each.arc.slots) > 1:
            yield from (Seen(each.arc.take(k)) for k in np.arange(len(each.arc.slots))[:, None])
        else:
            yield each


def _hides_nothing(problem: Problem) -> bool:
    hidden = np.ones(len(problem.selection.variables), dtype=bool)
    for arc in filter(is_point, problem.selection.arcs):
        hidden[arc.targets] = False
    return not hidden.any()
