"""The rows and cells of tables and of data, by name."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pdgl.ir import Arc, Factor, Model, Rows, Table
from pdgl.ir.checks import row_label


def cell_name(model: Model, arc: Arc, row: int, column: int | None = None) -> str:
    """`P(B=on | A=lo)`, for a row's flat position in [slot, *sources] and a column. With no column
    it is the row, `P(B | A=lo)`."""
    count = math.prod(len(model.variables[v].states) for v in arc.sources[0])
    members = np.flatnonzero(arc.slots == row // count)
    first = members[0] if len(members) else 0
    given = row_label([model.variables[v] for v in arc.sources[first]], row % count)
    targets = [model.variables[v] for v in arc.targets[first]]
    outcome = ", ".join(v.name for v in targets) if column is None else row_label(targets, column)
    kind = "P" if isinstance(arc.cpd, Table) else "log factor"
    is_shared = len(members) > 1 and column is not None
    shared = f" and {len(members) - 1:,} alike" * is_shared
    return f"{kind}({' | '.join(filter(None, [outcome, given]))}){shared}"


def impossible_rows(model: Model, conflict: Sequence[str]) -> Iterator[str]:
    """For each table in the conflict, the first row of data to which it gives probability 0."""
    arcs = [arc for arc in model.arcs if arc.name in conflict]
    for data in arcs:
        if not isinstance(data.cpd, Rows):
            continue
        for arc in arcs:
            for scope, rows in _zeros(arc, data.cpd, data.targets[0].tolist()):
                cells = dict(zip(data.targets[0].tolist(), data.cpd.cells[rows[0]], strict=True))
                states = ", ".join(
                    f"{model.variables[v].name}={model.variables[v].states[cells[v]]}"
                    for v in scope
                )
                others = f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
                yield f"{arc.name} rules out row {rows[0] + 1:,} of {data.name} ({states}){others}."
                break


def _zeros(arc: Arc, data: Rows, columns: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The scope of each member that gives probability 0 to some rows, and those rows."""
    if not isinstance(arc.cpd, Table | Factor):
        return
    places = {variable: i for i, variable in enumerate(columns)}
    for scope, slot in zip(arc.scopes.tolist(), arc.slots, strict=True):
        if all(variable in places for variable in scope):
            cells = data.cells[:, [places[variable] for variable in scope]].T
            zero = (arc.cpd.log[slot][tuple(cells)] == -math.inf) & (cells >= 0).all(axis=0)
            if isinstance(arc.cpd, Table) and arc.cpd.claims is not None:
                zero &= arc.cpd.claims[slot][tuple(cells[: arc.sources.shape[1]])]
            if data.weights is not None:
                zero &= data.weights > 0
            if zero.any():
                yield scope, np.flatnonzero(zero).tolist()
