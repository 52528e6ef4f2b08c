"""One process's share of the rows at hand, as a model of its own."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from pdgl import engines, ir
from pdgl.engines import Plan
from pdgl.engines.variational.evaluation.counting import surprise
from pdgl.ir.arrays import Bools, Ints

_LEAST_ROWS = 2
"""One row would broadcast like a value that all rows share."""

_shards: WeakKeyDictionary[ir.Rows, dict[Any, "Shard"]] = WeakKeyDictionary()

_plans: WeakKeyDictionary[Plan, dict[int, Any]] = WeakKeyDictionary()
"""For the plan of the whole, the plan and the variables of a shard of each size."""

_guides: WeakKeyDictionary[ir.Guide, ir.Guide] = WeakKeyDictionary()


def shard_of(parts: list[ir.Rows], rank: int, size: int) -> "Shard":
    """The same one for as long as the rows are, since engines remember work by identity."""
    known, key = _shards.setdefault(parts[0], {}), (*parts[1:], rank, size)
    if key not in known:
        while len(known) > size:
            del known[next(iter(known))]
        known[key] = Shard([replace(part) for part in parts], rank, size)
    return known[key]


class Shard:
    """Consecutive rows of some data that lines up. Each shard has as many rows of positive weight
    as any other, to within one."""

    def __init__(self, whole: list[ir.Rows], rank: int, size: int) -> None:
        self._whole, self.count = whole, len(whole[0].cells)
        self._weights = next((part.weights for part in whole if part.weights is not None), None)
        counted = range(self.count) if self._weights is None else np.flatnonzero(self._weights)
        self.is_enough = len(counted) >= _LEAST_ROWS * size
        """Whether there are enough rows to go round."""
        starts = (int(counted[len(counted) * r // size]) for r in range(1, size))
        self.rows = slice(*[0, *starts, self.count][rank : rank + 2])
        self._excesses: dict[Any, float] = {}

    @cached_property
    def share(self) -> float:
        """Of the weight of the rows at hand."""
        if self._weights is None:
            return (self.rows.stop - self.rows.start) / self.count
        return float(self._weights[self.rows].sum() / self._weights.sum())

    @cached_property
    def parts(self) -> list[ir.Rows]:
        total = self.count if self._weights is None else self._weights.sum()
        stated = next((rows.part for rows in self._whole if rows.part is not None), None)
        part = stated or ir.Part(np.arange(self.count), self.count, float(total))
        part = part._replace(places=None if part.places is None else part.places[self.rows])
        return [
            replace(
                rows,
                cells=rows.cells[self.rows],
                weights=None if rows.weights is None else rows.weights[self.rows],
                reals=tuple(each._replace(values=each.values[self.rows]) for each in rows.reals),
                part=part,
            )
            for rows in self._whole
        ]

    @cached_property
    def is_of_all_rows(self) -> bool:
        """Whether the rows at hand are the whole data set."""
        part = self.parts[0].part
        return part is not None and part.places is not None and part.total == self.count

    @cached_property
    def complete(self) -> Bools:
        """For each column of each part in turn, whether no row at hand lacks it."""
        found = [rows.cells.min(axis=0) >= 0 for rows in self._whole]
        for columns, rows in zip(found, self._whole, strict=True):
            for reals in rows.reals:
                columns[reals.columns] = reals.complete
        return np.concatenate(found)

    def excess_entropy(self, targets: tuple[int, ...], sources: tuple[int, ...]) -> float:
        """How far H(these columns | those) among all the rows at hand is above that among ours."""
        if (key := (targets, sources)) not in self._excesses:
            whole, own = (self._entropy(rows, *key) for rows in (slice(None), self.rows))
            self._excesses[key] = whole - own
        return self._excesses[key]

    def _entropy(self, rows: slice, targets: tuple[int, ...], sources: tuple[int, ...]) -> float:
        values = [[self._column(c)[None, rows, None] for c in end] for end in (targets, sources)]
        count = values[0][0].shape[1]
        weights = np.ones(count) if self._weights is None else self._weights[rows]
        mass = torch.from_numpy(weights / weights.sum())[None, :, None]
        return float((mass * surprise(values[0], values[1], mass)).sum())

    def _column(self, column: int) -> torch.Tensor:
        for rows in self._whole:
            if column < rows.cells.shape[1]:
                break
            column -= rows.cells.shape[1]
        for columns, values, _ in rows.reals:
            place: Ints = np.flatnonzero(columns == column)
            if len(place):
                return torch.as_tensor(values)[:, place[0]].cpu()
        return torch.tensor(rows.cells[:, column], dtype=torch.int64)


def cut(plan: Plan, model: ir.Model, data: list[int], shard: Shard) -> tuple[Plan, ir.Model]:
    """The plan and the model of the shard. `data` has the positions of the arcs of its rows."""
    index, count = int(model.arcs[data[0]].sources[0, 0]), shard.rows.stop - shard.rows.start
    arcs = [_on_rows(arc, row_axis(arc, index), shard.rows) for arc in model.arcs]
    for i, rows in zip(data, shard.parts, strict=True):
        arcs[i] = replace(arcs[i], cpd=rows)
    if count not in (known := _plans.setdefault(plan, {})):
        variables = list(model.variables)
        variables[index] = ir.Variable(variables[index].name, ir.Numbered(count))
        first = replace(model, variables=tuple(variables), arcs=tuple(arcs))
        known[count] = engines.plan(first), first.variables
    own_plan, own = known[count]
    arcs = [_with_fit_over(arc, model.variables, own) for arc in arcs]
    return own_plan, replace(model, variables=own, arcs=tuple(arcs))


def _with_fit_over(
    arc: ir.Arc, whole: tuple[ir.Variable, ...], own: tuple[ir.Variable, ...]
) -> ir.Arc:
    """A guide's fit gets the shard's variables too, or engines would take it for another model's,
    and not reuse the sums of its E step. None of its tables reads the row variable."""
    guide = arc.cpd
    if not isinstance(guide, ir.Guide) or guide.fit is None or guide.fit.variables != whole:
        return arc
    known: Any = _guides.get(guide)
    if known is None or known.fit.variables is not own:
        known = _guides[guide] = ir.Guide(replace(guide.fit, variables=own))
    return replace(arc, cpd=known)


def row_axis(arc: ir.Arc, index: int) -> int | None:
    """Which source of a table or a function is the row variable, if the same one always is."""
    is_row = arc.sources == index
    if not (is_row.any() and isinstance(arc.cpd, ir.Table | ir.Factor | ir.Computed)):
        return None
    axis = int(is_row.any(axis=0).argmax())
    return axis if is_row[:, axis].all() and is_row.sum() == len(is_row) else None


def _on_rows(arc: ir.Arc, axis: int | None, rows: slice) -> ir.Arc:
    if axis is None:
        return arc
    cpd: Any = arc.cpd
    if isinstance(cpd, ir.Computed):
        return replace(arc, cpd=replace(cpd, function=partial(_shifted, cpd.function, axis, rows)))
    window = (*[slice(None)] * (1 + axis), rows)
    arrays = {key: getattr(cpd, key, None) for key in ("log", "claims")}
    own = {key: array[window].copy() for key, array in arrays.items() if array is not None}
    return replace(arc, cpd=replace(cpd, **own))


def _shifted(function: Callable[..., Any], axis: int, rows: slice, *values: Any) -> Any:
    return function(*values[:axis], values[axis] + rows.start, *values[axis + 1 :])
