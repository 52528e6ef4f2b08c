"""Rows of data as records, and their counts in the cells of a table."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from pdgl.ir import Arc, Model, Rows, Table
from pdgl.ir.arrays import Bools, Floats, Ints


class Records(NamedTuple):
    """Data whose rows line up."""

    arcs: list[Arc]
    columns: dict[int, Ints]
    weights: Floats | None
    are_counts: bool

    def observing(self, arc: Arc) -> Iterator[tuple[int, Ints, Bools]]:
        """For each member that has columns: its slot, those columns, and the rows with no gap."""
        given, scopes = arc.sources.shape[1], np.hstack([arc.sources, arc.targets]).tolist()
        # An outcome is one draw, however many members predict it.
        members = {(n, *s[given:]): s for s, n in zip(scopes, arc.slots.tolist(), strict=True)}
        for (slot, *_), scope in members.items():
            if self.columns.keys() >= set(scope):
                cells = np.array([self.columns[v] for v in scope])
                yield slot, cells, cells.min(axis=0) >= 0


def record_sets(model: Model) -> Iterator[Records]:
    for positions in model.data_arcs().values():
        arcs = [arc for i in positions if np.all((arc := model.arcs[i]).beta > 0)]
        if not (parts := [(arc, cast("Rows", arc.cpd)) for arc in arcs]):
            continue
        columns = {
            v: column
            for arc, rows in parts
            for v, column in zip(arc.targets[0].tolist(), by_column(rows.cells).T, strict=True)
        }
        weights = next((rows.weights for _, rows in parts if rows.weights is not None), None)
        yield Records(arcs, columns, weights, weights is None or are_counts(weights))


def by_column(cells: Ints, rows: Ints | slice = slice(None)) -> Ints:
    """Some rows' cells in the fewest bytes, with each column in one run."""
    narrow = cells.astype(np.min_scalar_type(-1 - int(cells.max(initial=0))))
    return np.asfortranarray(narrow[rows])


def are_counts(weights: Floats) -> bool:
    return bool((weights == weights.round()).all() and weights.sum() < 2**53)


def complete_counts(arc: Arc, sets: list[Records]) -> Floats:
    """n(s, t) in the table's shape, over the records that observe all a member's variables and
    fall in a row that makes a claim. Members that share numbers pool their records."""
    assert isinstance(arc.cpd, Table)
    counts, shape = np.zeros(arc.cpd.log.shape), arc.cpd.log.shape[1:]
    for records in sets:
        for slot, cells, seen in records.observing(arc):
            places = np.ravel_multi_index(tuple(cells[:, seen]), shape)
            weights = None if records.weights is None else records.weights[seen]
            counts[slot] += np.bincount(places, weights, math.prod(shape)).reshape(shape)
    if arc.cpd.claims is not None:
        counts[~arc.cpd.claims] = 0
    return counts
