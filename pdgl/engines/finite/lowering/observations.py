"""Lower points and data to evidence, so that only tables and factors are left. This is exact.

One data set becomes the rows of the layout. Any other becomes a table over its row variable, with
hard arcs from that to its cells.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pdgl.engines.finite.lowering.datasets import DataSet, data_set
from pdgl.engines.finite.lowering.terms import joined
from pdgl.engines.finite.memo import Memo, Same
from pdgl.engines.objective import by_row
from pdgl.ir import Arc, Error, Factor, Model, Point, Rows, Table
from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.ir.checks import check_table_size


@dataclass
class Observed:
    """A model as tables and factors, under evidence."""

    sizes: Ints
    fixed: Ints  # by variable: its observed state, or −1
    touched: Bools  # by variable: whether a point, data or a guide attends to it
    arcs: list[Arc] = field(default_factory=list)
    place: dict[int, int] = field(default_factory=dict)  # the model's arc → the one that scores it
    stated: int = 0  # how many of the arcs are the model's own; those that follow are derived
    sets: dict[int, DataSet] = field(default_factory=dict)  # by row variable
    holders: dict[int, tuple[int, float]] = field(default_factory=dict)  # its table's arc, and α
    offset: float = 0.0  # what the value gains, over γ, from entropies that are taken out
    # The data set that forms the rows:
    index: int = -1
    columns: Ints = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    hard: bool = True
    plate: bool = False

    @property
    def rows(self) -> DataSet | None:
        return self.sets.get(self.index)

    @property
    def rows_overlap(self) -> bool:
        """Whether two distinct rows can stand for the same state of the other variables."""
        return any(not rows.merged or (rows.cells < 0).any() for rows in self.sets.values())


def sizes_of(model: Model, memo: Memo) -> Ints:
    variables = model.variables
    return memo.recall(
        "sizes", Same(variables), lambda: np.array([len(v.states) for v in variables], np.int64)
    )


def observe(model: Model, sizes: Ints, memo: Memo) -> Observed:
    seen = Observed(sizes.copy(), np.full(len(sizes), -1), np.zeros(len(sizes), dtype=bool))
    data: dict[int, list[int]] = {}
    points = []
    for i, arc in enumerate(model.arcs):
        if isinstance(arc.cpd, (Table, Factor)):
            seen.place[i] = len(seen.arcs)
            seen.arcs.append(arc)
            continue
        seen.touched[arc.sources], seen.touched[arc.targets] = True, True
        if isinstance(arc.cpd, Rows):
            data.setdefault(int(arc.sources[0, 0]), []).append(i)
        elif isinstance(arc.cpd, Point):
            points.append((i, arc, arc.cpd))

    seen.stated = len(seen.arcs)

    def priority(index: int) -> tuple[bool, int]:
        arcs = [model.arcs[i] for i in data[index]]
        return _confidences(arcs)[0] == math.inf, len(model.variables[index].states)

    for index in sorted(data, key=priority, reverse=True):
        _add_data(seen, model, index, data[index], memo)
    for i, arc, point in points:
        _add_point(seen, i, arc, point)
    return seen


def _confidences(arcs: list[Arc]) -> tuple[float, float]:
    """β and α of the one table that arcs with a common row variable stand for."""
    for arc in arcs:
        if by_row(arc):
            raise Error(f"{arc.name} is data, so it takes one confidence. Give its rows `weights`.")
    return sum(float(np.sum(arc.beta)) for arc in arcs), max(float(np.sum(a.alpha)) for a in arcs)


def _add_data(seen: Observed, model: Model, index: int, members: list[int], memo: Memo) -> None:
    arcs = [model.arcs[i] for i in members]
    parts = [arc.cpd for arc in arcs if isinstance(arc.cpd, Rows)]
    beta, alpha = _confidences(arcs)
    plate = parts[0].plate
    if plate and beta <= 0:
        raise Error(f"{arcs[0].name} copies the model for each row, so its beta must be positive.")
    hard = plate or beta == math.inf
    others = [arc for arc in model.arcs if isinstance(arc.cpd, (Table, Factor, Point))]
    ends = joined([end for arc in others for end in (arc.sources, arc.targets)], np.int64)
    told_apart = index in ends or any(map(by_row, others))
    merge = not told_apart and (hard or (alpha == 1 and beta >= 0))
    key = merge, [(Same(part.cells), Same(part.weights)) for part in parts]
    rows = memo.recall(("data", index), key, partial(data_set, parts, merge))
    seen.sets[index], seen.sizes[index] = rows, len(rows.mass)
    weighted = (i for i, part in zip(members, parts, strict=True) if part.weights is not None)
    holder = next(weighted, members[0])
    seen.holders[index] = holder, alpha
    columns = np.concatenate([arc.targets[0] for arc in arcs])

    if seen.index < 0:
        seen.index, seen.columns, seen.hard, seen.plate = index, columns, hard, plate
        if hard:
            seen.offset += 0 if plate else (alpha - 1) * rows.entropy
            return
    else:
        seen.offset += (alpha - 1) * rows.merged_entropy
        for column, cells in zip(columns, rows.cells.T, strict=True):
            table = Table(
                _certain(np.maximum(cells, 0), seen.sizes[column])[None], cells[None] >= 0
            )
            seen.arcs.append(Arc.lone(arcs[0].name, table, [index], [column], math.inf))
    seen.place[holder] = len(seen.arcs)
    with np.errstate(divide="ignore"):
        weights = Table(np.log(rows.mass)[None])
    seen.arcs.append(Arc.lone(arcs[0].name, weights, [], [index], beta, alpha))


def _add_point(seen: Observed, position: int, arc: Arc, point: Point) -> None:
    targets, states = arc.targets[0], point.states.ravel()
    if not np.all(arc.beta > 0):  # Doubt forbids nothing, so this is a table like any other.
        shape = seen.sizes[targets]
        check_table_size(arc.name, shape)
        log = _certain(np.ravel_multi_index(tuple(states), shape), int(shape.prod()))
        seen.place[position] = len(seen.arcs)
        seen.arcs.append(replace(arc, cpd=Table(log.reshape(1, *shape))))
        return
    taken = (seen.fixed[targets] >= 0) | (targets == seen.index)
    if len(seen.columns):
        taken |= np.isin(targets, seen.columns)
    seen.fixed[targets[~taken]] = states[~taken]
    for target, state in zip(targets[taken], states[taken], strict=True):
        table = Table(_certain(state, seen.sizes[target])[None])
        seen.arcs.append(Arc.lone(arc.name, table, [], [target], math.inf))


def _certain(states: Ints | np.integer, size: int | np.integer) -> Floats:
    """The log of a point mass at each of `states`."""
    return np.where(np.asarray(states)[..., None] == np.arange(size), 0.0, -math.inf)
