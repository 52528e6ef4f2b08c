"""A table of probabilities beside another: the compromise, or what a run made of it."""

import math
from typing import NamedTuple

import numpy as np

from pdgl.engines import Solution
from pdgl.formats.source import counted
from pdgl.ir import Arc, Model, Table
from pdgl.ir.arrays import Floats
from pdgl.ir.checks import row_label
from pdgl.ir.errors import listed

MOST_ROWS, MOST_COLUMNS = 12, 6

NOTABLE = 0.02
"""A probability that moves by this much, or to or from 0, is marked."""


class Cell(NamedTuple):
    stated: str
    other: str | None = None
    """None where it reads the same."""
    way: str = ""
    """`up` or `down`, for a notable move."""


class Line(NamedTuple):
    given: str
    cells: list[Cell]
    share: str
    """Of all cases, in the compromise."""


class Comparison(NamedTuple):
    arc: str
    about: str
    target: str
    """The variable whose states the outcomes are, if it is one."""
    outcomes: list[str]
    lines: list[Line]
    left_out: str


def percent(p: float) -> str:
    """What is possible never reads as 0%, nor what is unsure as 100%.

    >>> [percent(p) for p in (0, 3e-9, 0.00042, 0.1, 0.37891, 0.99999, 1)]
    ['0%', '<0.001%', '0.042%', '10%', '37.9%', '>99.9%', '100%']
    """
    if 0 < p < 1e-5:
        return "<0.001%"
    if 0.9995 <= p < 1 - 1e-12:
        return ">99.9%"
    return f"{100 * p:.{2 if p < 0.1 else 3}g}%"


def beside_compromise(solution: Solution, index: int) -> Comparison:
    """The rows of most blame. A row that the compromise never reaches has nothing beside it."""
    arc, blame = solution.model.arcs[index], solution.row_blame(index).ravel()
    mass = solution.mass(index).reshape(len(blame), -1)
    reach = mass.sum(axis=1, keepdims=True)
    compromise = np.divide(mass, reach, out=np.full(mass.shape, math.nan), where=reach > 0)
    shares = reach[:, 0] / reach.sum() if len(reach) > 1 and reach.any() else None
    return _compared(solution.model, arc, compromise, np.abs(blame), shares)


def beside_revision(model: Model, old: Arc, new: Arc) -> Comparison:
    """The rows that moved most."""
    revised = _probabilities(new)
    return _compared(model, old, revised, np.nan_to_num(abs(revised - _probabilities(old))).max(1))


def alone(model: Model, arc: Arc) -> Comparison:
    """The rows that rule out most."""
    stated = _probabilities(arc)
    return _compared(model, arc, stated, (stated == 0).sum(axis=1).astype(float))


def _probabilities(arc: Arc) -> Floats:
    """By [row, outcome]; NaN in a row that makes no claim."""
    assert isinstance(arc.cpd, Table)
    log = arc.cpd.log
    found = np.exp(log).reshape(math.prod(log.shape[: 1 + arc.sources.shape[1]]), -1)
    if arc.cpd.claims is not None:
        found[~arc.cpd.claims.ravel()] = math.nan
    return found


def _compared(
    model: Model, arc: Arc, other: Floats, interest: Floats, shares: Floats | None = None
) -> Comparison:
    stated = _probabilities(arc)
    rows = _foremost(interest, MOST_ROWS)
    columns = _foremost(np.nan_to_num(abs(other[rows] - stated[rows])).max(axis=0), MOST_COLUMNS)
    sources, targets = ([model.variables[v] for v in end[0]] for end in (arc.sources, arc.targets))
    count = math.prod(len(source.states) for source in sources)
    lines = [
        Line(
            _given(model, arc, *divmod(row, count), has_slots=len(stated) > count),
            [_cell(stated[row, column], other[row, column]) for column in columns],
            "" if shares is None else percent(shares[row]),
        )
        for row in rows
    ]
    ends = (listed(variable.name for variable in end) for end in (targets, sources))
    about = " given ".join(filter(None, ends))
    about += f", and {len(arc.slots) - 1:,} alike" * (len(arc.slots) > 1)
    target = targets[0].name if len(targets) == 1 == len(arc.slots) else ""
    outcomes = [
        targets[0].states[column] if len(targets) == 1 else row_label(targets, column)
        for column in columns
    ]
    cut = [
        f"{len(kept)} of {counted(total, noun)}"
        for kept, total, noun in zip((rows, columns), stated.shape, ("row", "outcome"), strict=True)
        if len(kept) < total
    ]
    left_out = f"Shown: the {' and the '.join(cut)} that matter most here." if cut else ""
    return Comparison(arc.name, about, target, outcomes, lines, left_out)


def _foremost(interest: Floats, most: int) -> list[int]:
    """The positions of the largest, in their own order."""
    return sorted(np.argsort(-interest, kind="stable")[:most].tolist())


def _given(model: Model, arc: Arc, slot: int, row: int, *, has_slots: bool) -> str:
    """A row's sources, by the first member that reads it. Its target tells the slots apart."""
    member = int((arc.slots == slot).argmax())
    given = row_label([model.variables[v] for v in arc.sources[member]], row)
    owner = listed(model.variables[v].name for v in arc.targets[member])
    if arc.slots[member] != slot:
        return "not used"
    return " given ".join(filter(None, [owner * has_slots, given]))


def _cell(stated: float, other: float) -> Cell:
    first = "no claim" if math.isnan(stated) else percent(stated)
    if math.isnan(other) or percent(other) == first:
        return Cell(first)
    is_notable = abs(other - stated) >= NOTABLE or (stated == 0) != (other == 0)
    return Cell(first, percent(other), ("up" if other > stated else "down") * bool(is_notable))
