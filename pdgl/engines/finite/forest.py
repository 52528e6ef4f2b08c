"""From terms and evidence to a junction tree and its layouts, within the limit on memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pdgl.engines.finite.elimination import best_elimination, join
from pdgl.engines.finite.kernel import kernel
from pdgl.engines.finite.layout import (
    Evidence,
    Layout,
    Scopes,
    clique_sizes,
    lay_out,
    project,
)
from pdgl.engines.finite.memo import Memo
from pdgl.engines.finite.observations import Observed
from pdgl.engines.finite.terms import Terms
from pdgl.ir import LimitError, Variable
from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.ir.errors import listed

MEMORY = 4 * 2**30
"""The bytes that one solve may need."""

_BYTES_PER_ENTRY = 64  # the solvers' working arrays; each term and child adds a 4-byte map
_BLOCK = 2**24  # bytes of rows to solve at a time, where rows are independent
_KEPT = 2**28  # bytes of layouts to keep for the next solve


@dataclass(eq=False)
class Block:
    """Some rows of data, laid out."""

    rows: Ints  # which distinct rows
    evidence: Evidence
    layout: Layout
    memo: Memo = field(default_factory=Memo)


class Forest:
    """The junction tree of the `placed` terms over the `present` variables."""

    def __init__(
        self,
        seen: Observed,
        terms: Terms,
        placed: Bools,
        present: Bools,
        by_row: Bools,
        variables: tuple[Variable, ...],
    ) -> None:
        self.scopes, self.by_row, self.variables, self.hard = (
            terms.scopes, by_row, variables, seen.hard
        )  # fmt: skip
        self.present = present
        self.rows, self.mass, self.evidence = _evidence(seen)
        unobserved = (present & (seen.fixed < 0)).astype(float)
        has_column = self.evidence.column >= 0
        if seen.rows is not None:
            missing = (self.evidence.cells < 0).mean(axis=1)
            unobserved[has_column] = missing[self.evidence.column[has_column]]
        weight = np.log1p(unobserved * (seen.sizes - 1))

        start, scope = terms.scopes.start, terms.scopes.scope
        limit = math.log(MEMORY / _BYTES_PER_ENTRY)
        order, near_start, near, fits = best_elimination(
            start, scope, placed, unobserved > 0, weight, limit
        )
        if not fits:
            raise self.too_wide(np.append(near[near_start[-2] :], order[-1]))
        self.tree = join(order, near_start, near, start, scope, placed, len(present))
        self.terms = np.argsort(self.tree.home, kind="stable")[len(placed) - placed.sum() :]

        cliques = len(self.tree.parent)
        maps = np.bincount(np.append(self.tree.home[placed], self.tree.parent[:-1]), None, cliques)
        own_cells = np.bincount(self.tree.home[placed & by_row], None, cliques)
        self._entry_bytes = _BYTES_PER_ENTRY * (1 + own_cells) + 4 * maps
        self.sizes = clique_sizes(self.tree, self.evidence)
        self.bytes = float(self.sizes @ self._entry_bytes)
        self._kept: dict[int, list[Block]] = {}
        self.memo = Memo()

    @property
    def block_rows(self) -> int:
        """How many independent rows to take at a time, so as to stay in the processor's cache."""
        return max(1, int(len(self.rows) * _BLOCK / self.bytes))

    def blocks(self, step: int) -> Iterator[Block]:
        """The rows, `step` at a time."""
        step = min(step, len(self.rows))
        made = (self._block(slice(first, first + step)) for first in range(0, len(self.rows), step))
        if self.bytes > _KEPT and step < len(self.rows):
            return made
        if step not in self._kept:
            self._kept[step] = list(made)
        return iter(self._kept[step])

    def counts(self, terms: Ints) -> Floats:
        """By place, the data's distribution over the scopes of terms that every row observes."""
        return _count(self.evidence, self.scopes, terms, self.mass)

    def _block(self, rows: slice) -> Block:
        evidence, sizes = self.evidence, self.sizes
        if len(self.rows[rows]) < len(self.rows):
            evidence = evidence._replace(cells=np.ascontiguousarray(evidence.cells[:, rows]))
            sizes = clique_sizes(self.tree, evidence)
        if sizes @ self._entry_bytes > MEMORY:
            raise self.too_wide()
        mass = self.mass[rows] if self.hard else np.ones(1)
        layout = lay_out(self.tree, evidence, self.scopes, self.terms, self.by_row, mass)
        return Block(self.rows[rows], evidence, layout)

    def too_wide(self, clique: Ints | None = None) -> LimitError:
        """The refusal, which names `clique` or else the largest."""
        if clique is None:
            widest = int(self.sizes.argmax())
            clique = self.tree.scope[slice(*self.tree.scope_start[widest : widest + 2])]
        names = listed(self.variables[v].name for v in clique)
        rows = f" for each of {len(self.rows):,} distinct rows" if len(self.rows) > 1 else ""
        return LimitError(
            f"The model is too wide to solve in {MEMORY / 2**30:g} GiB: it needs a joint table "
            f"over {len(clique)} variables ({names}){rows}. Attend to fewer of the arcs that tie "
            "them together, or observe some of them."
        )


def _evidence(seen: Observed) -> tuple[Ints, Floats, Evidence]:
    """The distinct rows that have weight, their masses, and what they observe."""
    column = np.full(len(seen.sizes), -1)
    rows, mass, cells = np.zeros(1, dtype=np.int64), np.ones(1), np.zeros((0, 1), dtype=np.int32)
    if seen.rows is not None:
        rows = np.flatnonzero(seen.rows.mass)
        mass = seen.rows.mass[rows]
        cells = np.empty((len(seen.columns) + 1, len(rows)), dtype=np.int32)
        cells[:-1], cells[-1] = seen.rows.cells[rows].T, rows
        column[np.append(seen.columns, seen.index)] = np.arange(len(cells))
    return rows, mass, Evidence(seen.sizes, seen.fixed, column, cells)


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
