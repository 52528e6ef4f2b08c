"""Rows of data that share their work on a junction tree.

What a clique sends up for a row depends only on its **pattern**, which is the row's cells there,
and on what its children send. Rows that agree in both are one **node**. Where a row observes a
whole separator, the child's message is a constant: that node is a **root**, and the parent's node
does not depend on it. So the more rows there are, the fewer of them bring new nodes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.lowering.datasets import number_rows
from pdgl.engines.finite.lowering.forest import Forest, in_order
from pdgl.engines.finite.tree.layout import Evidence, hidden_states, project
from pdgl.ir.arrays import Floats, Ints

LEAST_ROWS = 700
"""A block of fewer rows shares too little to pay for its nodes."""

_MOST_ROWS = 2**17
_BLOCK = 2**30  # bytes that a block of rows would take as a layout
_KEPT = 2**28  # bytes of nodes to keep for the next solve


class Nodes(NamedTuple):
    """One clique's patterns and nodes. Entries and groups are as in a `Layout`."""

    entry_start: Ints  # by pattern
    groups: Ints  # by pattern: how many it has
    places: Ints  # [term, entry of a pattern]: its place in the tables laid end to end
    link: Ints  # [entry of a pattern, child]: which of the child's groups it falls in
    pattern: Ints  # by node
    message: Ints  # by node: where its groups start among the block's messages
    heard: Ints  # [node, child]: where the child's start, or 0, a blank, for a root
    root_mass: Floats  # by node: the mass of the rows for which it is a root
    entries: int  # of all the nodes


class SharedBlock(NamedTuple):
    rows: Ints  # which distinct rows
    cliques: list[Nodes]  # children first
    nodes: list[Ints]  # for each clique, each row's node
    messages: int
    counted: list[tuple[int, Ints]]  # for each term of the top: its first place, and each row's


class Sharing:
    """A forest's rows as blocks of nodes."""

    def __init__(self, forest: Forest) -> None:
        self._forest, tree = forest, forest.tree
        self._kept: list[SharedBlock] = []
        self._kept_bytes, self._stride = 0, np.zeros(len(forest.observed.sizes), np.int64)
        self._terms: list[list[int]] = [[] for _ in tree.parent]
        self._children: list[list[int]] = [[] for _ in tree.parent]
        for term in in_order(tree).tolist():
            self._terms[tree.home[term]].append(term)
        for k, up in enumerate(tree.parent[:-1].tolist()):
            self._children[up].append(k)
        self._scopes = np.split(tree.scope, tree.scope_start[1:-1])
        self._separators = [scope[:n] for scope, n in zip(self._scopes, tree.shared, strict=True)]

    def blocks(self) -> Iterator[SharedBlock]:
        count = len(self._forest.rows)
        bounds = np.linspace(0, count, 1 + -(-count // block_rows(self._forest)), dtype=int)
        yield from self._kept
        for i in range(len(self._kept), len(bounds) - 1):
            block = self._block(slice(bounds[i], bounds[i + 1]))
            arrays = (array for nodes in block.cliques for array in nodes[:-1])
            size = sum(
                array.nbytes for array in (*arrays, *block.nodes, *dict(block.counted).values())
            )
            if i == len(self._kept) and self._kept_bytes + size <= _KEPT:
                self._kept.append(block)
                self._kept_bytes += size
            yield block

    def _block(self, rows: slice) -> SharedBlock:
        forest, messages = self._forest, 1
        cliques, nodes = list[Nodes](), list[Ints]()
        sent: dict[int, Ints] = {}  # by clique, for each row: what its parent hears
        for k, children in enumerate(self._children[:-1]):
            pattern, evidence = self._patterns(k, rows)
            entries = hidden_states(evidence, self._scopes[k])
            if entries.sum() * 4 * (8 + len(self._terms[k]) + len(children)) > allowance().memory:
                raise forest.too_wide()
            keys = np.stack([pattern, *(sent.pop(child) for child in children)], axis=1)
            node, firsts = number_rows(keys)
            own, groups = pattern[firsts], hidden_states(evidence, self._separators[k]).astype(int)
            ends = messages + groups[own].cumsum()
            message, messages = (ends - groups[own]).astype(np.int32), int(ends[-1])
            is_root = groups[own] == 1
            sent[k] = np.where(is_root, np.int32(0), message)[node]
            nodes.append(node.astype(np.min_scalar_type(len(firsts))))
            cliques.append(
                Nodes(
                    np.append(0, entries.cumsum()).astype(int),
                    groups,
                    *self._maps(k, evidence, entries.astype(int)),
                    own,
                    message,
                    np.ascontiguousarray(keys[firsts, 1:]),
                    np.bincount(node, forest.mass[rows]) * is_root,
                    int(entries[own].sum()),
                )
            )
        return SharedBlock(forest.rows[rows], cliques, nodes, messages, list(self._counted(rows)))

    def _counted(self, rows: slice) -> Iterator[tuple[int, Ints]]:
        if terms := self._terms[-1]:
            evidence, starts = self._forest.evidence(rows), self._forest.scopes.table_start
            out = np.empty(evidence.cells.shape[1], np.uint32)
            for term in terms:
                project(
                    evidence, self._scopes[-1], self._scope_of(term), np.False_, self._stride, out
                )
                size = starts[term + 1] - starts[term]
                yield int(starts[term]), out.astype(np.min_scalar_type(size))

    def _scope_of(self, term: int) -> Ints:
        scopes = self._forest.scopes
        return scopes.scope[scopes.start[term] : scopes.start[term + 1]]

    def _patterns(self, k: int, rows: slice) -> tuple[Ints, Evidence]:
        """Each row's pattern in a clique, and the patterns as rows of evidence."""
        whole = self._forest.observed
        seen = np.unique(np.concatenate([self._scopes[k], *map(self._scope_of, self._terms[k])]))
        seen = seen[whole.column[seen] >= 0]
        cells = np.ascontiguousarray(whole.cells[whole.column[seen], rows].T, np.int32)
        pattern, firsts = number_rows(cells)
        column = np.full(len(whole.column), -1)
        column[seen] = np.arange(len(seen))
        return pattern, whole._replace(column=column, cells=np.ascontiguousarray(cells[firsts].T))

    def _maps(self, k: int, evidence: Evidence, entries: Ints) -> tuple[Ints, Ints]:
        """`Nodes.places` and `Nodes.link`."""
        scope, terms, children = self._scopes[k], self._terms[k], self._children[k]
        places, link = (np.empty((len(of), entries.sum()), np.uint32) for of in (terms, children))
        for term, out in zip(terms, places, strict=True):
            project(evidence, scope, self._scope_of(term), np.False_, self._stride, out)
            out += np.uint32(self._forest.scopes.table_start[term])
        for child, out in zip(children, link, strict=True):
            project(evidence, scope, self._separators[child], np.True_, self._stride, out)
            groups = hidden_states(evidence, self._separators[child])
            out -= (groups.cumsum() - groups).astype(np.uint32).repeat(entries)
        return places, np.ascontiguousarray(link.T)


def block_rows(forest: Forest) -> int:
    rows = len(forest.rows)
    return min(rows, _MOST_ROWS, int(rows * min(_BLOCK, allowance().memory) / forest.bytes))
