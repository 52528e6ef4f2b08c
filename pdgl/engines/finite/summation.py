"""log Σ Π pᵅ over the hidden variables of each row, and the posterior's masses by parameter."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pdgl.engines.finite.lowering.buckets import NONE, ROW, Family, Known, Program, program_of
from pdgl.engines.finite.lowering.lines import GAPPED, HIDDEN, OBSERVED
from pdgl.engines.finite.lowering.observations import Observed
from pdgl.engines.finite.lowering.sharing import LEAST_ROWS
from pdgl.engines.finite.memo import Memo
from pdgl.engines.finite.solvers.products import exponentiate, shift_lines, sum_in_logs, sum_scaled
from pdgl.engines.progress import report
from pdgl.engines.quads import LANES
from pdgl.ir import Table
from pdgl.ir.arrays import Bools, Floats, Ints

_MOST_OPEN_STATES = 32
"""Of the columns with missing cells that several members read. Every row pays for them all."""

_WORK = 2**22  # operands to read between reports of progress


class Sums(NamedTuple):
    mean: float
    """Of `by_row`, under the rows' weights."""
    by_row: Floats
    """For each distinct row; 0 for one of no weight."""
    masses: list[Floats]
    """For each table, in its shape."""


class Summation:
    """The tables of a model, under one set of observations."""

    def __init__(self, seen: Observed, program: Program, links: list[Floats], idle: float) -> None:
        """`links` are the logs of the tables that follow the model's own. `idle` is the log of the
        states of the hidden variables that no table has."""
        self.seen, self._program, self._links, self._idle = seen, program, links, idle
        self._cells = np.zeros((0, 1), np.int8) if seen.rows is None else seen.rows.cells.T
        weights = np.ones(1) if seen.rows is None else seen.rows.mass
        self._rows, self._count = np.flatnonzero(weights), len(weights)
        self._weights = weights[self._rows]

    def sums(self, logs: list[Floats], powers: list[float]) -> Sums | None:
        """None if some row is impossible."""
        program, rows, weights = self._program, self._rows, self._weights
        write = partial(self._written, [*logs, *self._links], powers + [1.0] * len(self._links))
        (values, shifts, shares), lines_end = write(), program.runs[-1, 1]
        zeros_are_true = exponentiate(values[:lines_end])
        values[program.buckets.ones : program.buckets.product] = 1
        mass, found = np.empty(program.numbers), np.empty(len(rows))
        mass[:lines_end] = mass[program.buckets.ones :] = 0
        step = max(1, _WORK // program.work)
        given = program.buckets, values, shifts, zeros_are_true, self._cells
        for first in range(0, len(rows), step):
            run = slice(first, first + step)
            sum_scaled(*given, rows[run], weights[run], mass, found[run])
            if step < len(rows):
                report("Solving rows", min(first + step, len(rows)), len(rows))
        if len(left := np.flatnonzero(np.isnan(found))):
            in_logs, again = (program.buckets, write()[0], shifts, self._cells), found[left]
            for first in range(0, len(left), step):
                run = slice(first, first + step)
                sum_in_logs(*in_logs, rows[left[run]], weights[left[run]], mass, again[run])
            found[left] = again
        found += shifts[program.constant] @ program.uses + self._idle
        if not math.isfinite(mean := float(found @ weights)):
            return None
        by_row = found
        if len(rows) < self._count:
            by_row = np.zeros(self._count)
            by_row[rows] = found
        masses = []
        for log, each, own in zip(logs, program.lines, shares, strict=False):
            if len(each) == 1 and isinstance(each[0].slots, slice):
                masses.append(each[0].read(mass, own[0]))
                continue
            masses.append(np.zeros(log.shape))
            for lines, share in zip(each, own, strict=True):
                masses[-1][lines.slots] += lines.read(mass, share)
        return Sums(mean, by_row, masses)

    def _written(self, logs: list[Floats], powers: list[float]) -> tuple[Floats, Floats, Any]:
        """The lines in logs less their shifts, those shifts, and the shares of gapped axes."""
        program = self._program
        values, shifts = np.empty(program.numbers), np.empty(program.runs[-1, 1] // LANES)
        shares = [
            [lines.write(log, power, values) for lines in each]
            for log, power, each in zip(logs, powers, program.lines, strict=True)
        ]
        shift_lines(program.runs, values, shifts)
        return values, shifts, shares


def summation_of(seen: Observed, memo: Memo) -> Summation | None:
    """None where the tree of the general solvers does better, or has to be used."""
    cpds: list[Any] = [arc.cpd for arc in seen.arcs]
    families = [
        Family(np.hstack([arc.sources, arc.targets]), arc.slots, cpd.log.shape)
        for arc, cpd in zip(seen.arcs, cpds, strict=True)
    ]
    sizes, column = seen.sizes, np.full(len(seen.sizes), NONE)
    uses = np.bincount(
        np.concatenate([f.scopes for f in families], axis=None), minlength=len(sizes)
    )
    has_gaps = np.zeros(len(sizes), dtype=bool)
    if seen.rows is not None:
        column[seen.columns], column[seen.index] = np.arange(len(seen.columns)), ROW
        has_gaps[seen.columns] = seen.rows.cells.min(axis=0) < 0
    is_free = (seen.fixed < 0) & (column == NONE)
    is_leaf = is_free & (uses == 1)
    if any(is_leaf[a.targets].all(axis=1).any() for a in seen.arcs if isinstance(a.cpd, Table)):
        return None  # Presolve strips such a member, which then has no slope.
    opened = np.flatnonzero(has_gaps & (uses != 1))
    is_hidden = is_free & (uses > 0) & (sizes > 1)
    is_hidden[opened] = True
    if np.log(sizes[opened]).sum() > math.log(_MOST_OPEN_STATES) or not is_hidden.any():
        return None
    if _shares_much(seen, families, is_hidden, column):
        return None

    # A column that is opened becomes a hidden variable, and a link ties that to its cells.
    roles = np.where(is_hidden, HIDDEN, OBSERVED)
    if has_gaps.any():  # All are given the role, so that the next batch has the same.
        roles[(column >= 0) & (uses == 1)] = GAPPED
    links = [np.where(np.eye(size), 0.0, -math.inf)[None] for size in sizes[opened]]
    for i, link in enumerate(links):
        scope = np.array([[len(sizes) + i, opened[i]]])
        families.append(Family(scope, np.zeros(1, np.int64), link.shape))
    known = Known(
        np.append(sizes, sizes[opened]),
        np.append(roles, np.full(len(opened), GAPPED)),
        np.append(seen.fixed.clip(min=0), 0 * opened),
        np.append(np.where(is_hidden, NONE, column), column[opened]),
    )
    key = [part.tobytes() for part in known[1:]], [family.shape for family in families]
    program = memo.recall("program", key, partial(program_of, families, known))
    idle = float(np.log(sizes[is_free & seen.touched & (uses == 0)]).sum())
    return program and Summation(seen, program, links, idle)


def _shares_much(seen: Observed, families: list[Family], is_hidden: Bools, column: Ints) -> bool:
    """Whether `sharing` would find few patterns among many rows, or would only have to count."""
    if seen.rows is None or not seen.rows.merged or len(seen.rows.mass) < LEAST_ROWS:
        return False
    is_near, members = np.zeros(len(column), dtype=bool), 0
    for scopes, _, _ in families:
        is_near[scopes[hides := is_hidden[scopes].any(axis=1)]] = True
        members += 2 * hides.sum() - len(scopes)
    patterns = np.log(seen.sizes[is_near & (column >= 0)]).sum()
    return bool(members < 0 or patterns < math.log(len(seen.rows.mass) / 8))
