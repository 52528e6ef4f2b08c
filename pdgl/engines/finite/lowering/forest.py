"""From terms and evidence to a junction tree and its layouts, within the limit on memory."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pdgl.engines.budget import TooWideError, allowance, in_words
from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.lowering.observations import Observed
from pdgl.engines.finite.lowering.terms import Terms
from pdgl.engines.finite.memo import Memo
from pdgl.engines.finite.tree.elimination import Tree, best_elimination, join
from pdgl.engines.finite.tree.layout import (
    Evidence,
    Layout,
    Scopes,
    clique_sizes,
    lay_out,
    project,
)
from pdgl.engines.kernel import kernel
from pdgl.ir import Variable
from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.ir.errors import listed

_BYTES_PER_ENTRY = 64  # the solvers' working arrays; each term and child adds a 4-byte map
_BLOCK = 2**24  # bytes of rows to solve at a time, where rows are independent
_RUN = 2**15  # rows to widen at a time, where all must be read
_KEPT = 2**28  # bytes of layouts to keep for the next solve


@dataclass(eq=False)
class Block:
    """Some rows of data, laid out."""

    rows: Ints  # which distinct rows
    evidence: Evidence
    layout: Layout
    memo: Memo = field(default_factory=Memo)


class Forest:
    """The junction tree of the `placed` terms over the `present` variables. It is built when
    first needed, which is a `TooWideError` if it does not fit."""

    def __init__(
        self,
        seen: Observed,
        terms: Terms,
        placed: Bools,
        present: Bools,
        by_row: Bools,
        variables: tuple[Variable, ...],
    ) -> None:
        self.scopes, self.hard = terms.scopes, seen.hard
        self.present, self.by_row, self.variables = present, by_row, variables
        self.rows, self.mass, self.observed = _evidence(seen)
        self._has_rows = seen.rows is not None
        hidden, log_size = present & (seen.fixed < 0), np.log(seen.sizes)
        if seen.rows is not None:  # A column counts for its mean number of open states.
            missing = np.count_nonzero(self.observed.cells < 0, axis=1) / len(self.rows)
            hidden[seen.columns], hidden[seen.index] = missing > 0, False
            log_size[seen.columns] = np.log1p(missing * (seen.sizes[seen.columns] - 1))

        self.placed, self.hidden, self.log_size = placed, hidden, log_size
        self.block_bytes = _BLOCK
        self._kept: dict[int, list[Block]] = {}
        self.memo = Memo()

    @cached_property
    @shielded()
    def tree(self) -> Tree:
        start, scope, placed = self.scopes.start, self.scopes.scope, self.placed
        limit = math.log(allowance().memory / _BYTES_PER_ENTRY)
        order, near_start, near, entries = best_elimination(
            start, scope, placed, self.hidden, self.log_size, limit
        )
        if entries == math.inf:
            raise self.too_wide(np.append(near[near_start[-2] :], order[-1]))
        return join(order, near_start, near, start, scope, placed, len(self.present))

    def over(self, tree: Tree) -> "Forest":
        """The same terms and rows, on other cliques."""
        other = copy.copy(self)
        vars(other).pop("_measured", None)
        other.tree, other._kept, other.memo = tree, {}, Memo()
        return other

    @cached_property
    @shielded()
    def _measured(self) -> tuple[Floats, float]:
        parts = [_measure(self.tree, self.evidence(rows), self.by_row) for rows in self._runs()]
        sizes, totals = zip(*parts, strict=True)
        return sum(sizes[1:], sizes[0]), sum(totals)

    def evidence(self, rows: slice) -> Evidence:
        """What some rows observe, as kernels take it: the last column is the row variable."""
        if not self._has_rows:
            return self.observed
        narrow = self.observed.cells[:, rows]
        cells = np.empty((np.count_nonzero(self.observed.column >= 0), narrow.shape[1]), np.int32)
        cells[: len(narrow)], cells[len(narrow) :] = narrow, self.rows[rows]
        return self.observed._replace(cells=cells)

    def _runs(self) -> Iterator[slice]:
        return (slice(first, first + _RUN) for first in range(0, len(self.rows), _RUN))

    @property
    def sizes(self) -> Floats:
        return self._measured[0]

    @property
    def bytes(self) -> float:
        return self._measured[1]

    @property
    def block_rows(self) -> int:
        """How many independent rows to take at a time, so as to stay in the processor's cache."""
        return max(1, int(len(self.rows) * self.block_bytes / self.bytes))

    def blocks(self, step: int) -> Iterator[Block]:
        """The rows, `step` at a time."""
        step = min(step, len(self.rows))
        made = (self._block(slice(first, first + step)) for first in range(0, len(self.rows), step))
        if self.bytes > _KEPT and step < len(self.rows):
            return made
        if step not in self._kept:
            self._kept[step] = list(made)
        return iter(self._kept[step])

    @cached_property
    def counted(self) -> Bools:
        """By term: whether it pools the rows, and each of them observes all its variables."""
        return (self.tree.home == len(self.tree.parent) - 1) & ~self.by_row

    @cached_property
    def counts(self) -> Floats | None:
        """By place, the masses that hard rows give the `counted` terms; None without such rows."""
        if not (self.hard and self._has_rows):
            return None
        terms, counts = np.flatnonzero(self.counted), np.zeros(self.scopes.table_start[-1])
        for rows in self._runs() if len(terms) else ():
            counts += _count(self.evidence(rows), self.scopes, terms, self.mass[rows])
        return counts

    def _block(self, rows: slice) -> Block:
        evidence, needed = self.evidence(rows), self.bytes
        if len(self.rows[rows]) < len(self.rows):
            _, needed = _measure(self.tree, evidence, self.by_row)
        if needed > allowance().memory:
            raise self.too_wide()
        mass = self.mass[rows] if self.hard else np.ones(1)
        layout = lay_out(self.tree, evidence, self.scopes, in_order(self.tree), self.by_row, mass)
        return Block(self.rows[rows], evidence, layout)

    def too_wide(self, clique: Ints | None = None) -> TooWideError:
        """The refusal, which names `clique` or else the largest."""
        if clique is None:
            widest = int(self.sizes.argmax())
            clique = self.tree.scope[slice(*self.tree.scope_start[widest : widest + 2])]
        names = listed(self.variables[v].name for v in clique)
        rows = f" for each of {len(self.rows):,} distinct rows" if len(self.rows) > 1 else ""
        return TooWideError(
            f"The model is too wide to solve in {in_words(allowance().memory)}: it needs a joint "
            f"table over {len(clique)} variables ({names}){rows}. Attend to fewer of the arcs that "
            "tie them together, or observe some of them."
        )


def in_order(tree: Tree) -> Ints:
    """The terms that have a clique, sorted by it."""
    return tree.home.argsort(kind="stable")[np.count_nonzero(tree.home < 0) :]


def _evidence(seen: Observed) -> tuple[Ints, Floats, Evidence]:
    """The distinct rows that have weight, their masses, and what they observe, in narrow
    cells that leave out the row variable."""
    column = np.full(len(seen.sizes), -1)
    rows, mass = np.zeros(1, dtype=np.int64), np.array([1.0])
    cells: Ints = np.zeros((0, 1), dtype=np.int32)
    if seen.rows is not None:
        rows = np.flatnonzero(seen.rows.mass)
        mass = seen.rows.mass[rows]
        cells = seen.rows.cells.T if seen.rows.mass.all() else seen.rows.cells.T.take(rows, axis=1)
        column[np.append(seen.columns, seen.index)] = np.arange(len(cells) + 1)
    return rows, mass, Evidence(seen.sizes, seen.fixed, column, cells)


@kernel
def _measure(tree: Tree, evidence: Evidence, by_row: Bools) -> tuple[Floats, float]:
    """The entries of each clique, and the bytes that solving on them takes."""
    sizes, total = clique_sizes(tree, evidence), 0.0
    for k in range(len(sizes)):
        above = sizes[tree.parent[k]] if k + 1 < len(sizes) else 0.0
        total += _BYTES_PER_ENTRY * sizes[k] + 4 * above
    for term, home in enumerate(tree.home):
        if home >= 0:
            total += sizes[home] * (4 + _BYTES_PER_ENTRY * by_row[term])
    return sizes, total


@kernel
def _count(evidence: Evidence, scopes: Scopes, terms: Ints, mass: Floats) -> Floats:
    counts = np.zeros(scopes.table_start[-1])
    place, stride = np.empty(len(mass), np.uint32), np.full(len(evidence.sizes), 0)
    for term in terms:
        scope = scopes.scope[scopes.start[term] : scopes.start[term + 1]]
        project(evidence, scope[:0], scope, np.bool_(False), stride, place)
        for row in range(len(mass)):
            counts[scopes.table_start[term] + place[row]] += mass[row]
    return counts
