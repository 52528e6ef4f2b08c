"""A model's data arcs, grouped by their row variable."""

import math
from dataclasses import dataclass

import numpy as np

from pdgl.ir import Model, Part, Rows


@dataclass
class DataSet:
    """The arcs whose rows line up under the row variable `index`."""

    index: int
    arcs: list[int]
    part: Part
    plate: bool
    hard: bool
    complete: set[int]
    """The columns with no missing cell."""
    partial: set[int]


def data_sets(model: Model) -> list[DataSet]:
    """The longest comes first."""
    sets = [_data_set(model, index, arcs) for index, arcs in model.data_arcs().items()]
    return sorted(sets, key=lambda data: -data.part.total)


def rows_of(model: Model, data: DataSet) -> list[Rows]:
    return [cpd for i in data.arcs if isinstance(cpd := model.arcs[i].cpd, Rows)]


def _data_set(model: Model, index: int, arcs: list[int]) -> DataSet:
    hard = math.inf in [np.asarray(model.arcs[i].beta).flat[0] for i in arcs]
    data = DataSet(index, arcs, Part(None, 0, 0.0), False, hard, set(), set())
    parts = rows_of(model, data)
    for i, rows in zip(arcs, parts, strict=True):
        targets = model.arcs[i].targets[0]
        if rows.cells.min(initial=0) >= 0 and all(reals.complete for reals in rows.reals):
            data.complete.update(targets.tolist())
            continue
        whole = rows.cells.min(axis=0) >= 0
        for reals in rows.reals:
            whole[reals.columns] = reals.complete
        data.complete.update(targets[whole].tolist())
        data.partial.update(targets[~whole].tolist())
    weighted = max(parts, key=lambda rows: (rows.weights is not None, rows.part is not None))
    count = len(weighted.cells)
    weight = count if weighted.weights is None else float(weighted.weights.sum())
    data.part = weighted.part or Part(np.arange(count), count, weight)
    data.plate = parts[0].plate
    data.hard |= data.plate
    return data
