"""A wide problem, laid out with no junction tree: each term has a clique to itself.

Any μ is then known by its masses on those cliques and its entropy, and every method's own cliques
are matched with these by their cells.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.lowering.forest import in_order
from pdgl.engines.finite.lowering.pieces import Piece
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.solvers.certificate import FEASIBLE, score
from pdgl.engines.finite.tree.elimination import Tree
from pdgl.engines.finite.tree.layout import Layout, Scopes, clique_sizes, lay_out
from pdgl.engines.finite.tree.passes import line_sums, spread, tally, top_groups
from pdgl.ir.arrays import Bools, Floats, Ints

Scope = Sequence[int]
Draw = Callable[[int, np.random.Generator], Ints]
"""Gives that many joint states, as [variable, draw]."""

_ROOM = 8  # A part takes at most this fraction of the memory, and leaves the rest to the methods.
_LARGER = 4  # than the exact engine's blocks, since each part builds its own clusters
_BYTES_PER_ENTRY = 80
_TINY = float(np.finfo(float).tiny)


class Compromise(NamedTuple):
    """A distribution μ of bounded width."""

    upper: float  # F(μ), or inf if μ misses a hard arc
    mass: Floats  # by entry of the part
    multiplier: Floats  # by cell of the part: λ
    entropy: Floats  # by group of the top: its share of a lower bound on H(all)
    draw: Draw


class Loose:
    """`problem`, on a tree that ties no two terms together."""

    def __init__(self, problem: Problem) -> None:
        forest, scopes = problem.forest, problem.terms.scopes
        term = np.repeat(np.arange(len(forest.placed)), np.diff(scopes.start))
        kept = forest.hidden[scopes.scope] & forest.placed[term]
        self.terms, counts = np.unique(term[kept], return_counts=True)
        top = len(self.terms)
        home = np.where(forest.placed, top, -1)
        home[self.terms] = np.arange(top)
        start = starts(np.append(counts, 0))
        parent = np.append(np.full(top, top), -1)
        self.tree = Tree(parent, start, scopes.scope[kept], np.zeros(top + 1, np.int64), home)
        self.hidden = np.flatnonzero(forest.hidden)
        self.log_size: Floats = np.log(problem.seen.sizes)  # Some row may leave any of them open.
        self.problem = copy.copy(problem)
        self.problem.forest = forest.over(self.tree)

    @cached_property
    def scopes(self) -> list[list[int]]:
        """The hidden variables of each clique but the top."""
        flat = self.tree.scope.tolist()
        return [flat[first:end] for first, end in pairwise(self.tree.scope_start[:-1].tolist())]

    @cached_property
    def clique(self) -> Ints:
        """For each *slot*, which is a position in `tree.scope`, its clique."""
        return np.repeat(np.arange(len(self.tree.parent)), np.diff(self.tree.scope_start))

    @cached_property
    def slots(self) -> tuple[Ints, Ints]:
        """Where each variable's run of slots starts, and the runs."""
        counts = np.bincount(self.tree.scope, minlength=len(self.problem.seen.sizes))
        return starts(counts), self.tree.scope.argsort(kind="stable")

    @cached_property
    def slots_of(self) -> list[Ints]:
        start, slots = self.slots
        return [slots[first:end] for first, end in pairwise(start.tolist())]

    @cached_property
    def ancestral_order(self) -> Ints:
        """The hidden variables, each after the sources of the first term that has it as a target,
        so far as cycles allow."""
        scopes, parents = self.problem.terms.scopes, dict[int, list[int]]()
        flat, start, sources = scopes.scope.tolist(), scopes.start.tolist(), scopes.sources.tolist()
        for t in self.terms.tolist():
            for v in flat[start[t] + sources[t] : start[t + 1]]:
                parents.setdefault(v, flat[start[t] : start[t] + sources[t]])
        order, unmet = [], set(self.hidden.tolist())
        stack = [(v, False) for v in self.hidden[::-1].tolist()]
        while stack:
            v, ready = stack.pop()
            if ready:
                order.append(v)
            elif v in unmet:
                unmet.remove(v)
                stack += [(v, True), *((u, False) for u in parents.get(v, ()))]
        return np.array(order, np.int64)

    def parts(self) -> Iterator["Part | None"]:
        """Independent blocks of rows; None for one that is infeasible."""
        forest = self.problem.forest
        forest.block_bytes = min(_LARGER * forest.block_bytes, allowance().memory // _ROOM)
        return (Part(self, piece) if piece else None for piece in self.problem.pieces())


class Part:
    """One block of rows. `full` is its layout before presolve dropped any entries."""

    def __init__(self, loose: Loose, piece: Piece) -> None:
        self.loose, self.piece, self.layout = loose, piece, piece.layout
        self.full, self.evidence = piece.block.layout, piece.block.evidence
        self.objective = piece.objective(loose.problem.gamma)
        entries = self.full.entry_start[-1]
        self.alive: Bools = np.ones(entries, bool) if piece.alive is None else piece.alive
        self.rows = len(piece.block.rows)

    @cached_property
    def scale(self) -> float:
        """A typical confidence."""
        return float(np.exp(np.log(self._confidences).mean()))

    @cached_property
    def high_scale(self) -> float:
        """A confidence that is typical of the larger ones, which first steps must not overshoot."""
        return float(np.sqrt(np.square(self._confidences).mean()))

    @cached_property
    def _confidences(self) -> Floats:
        stated = np.abs(self.piece.beta)
        stated = stated[(stated > 0) & (stated < math.inf)]
        return stated if len(stated) else np.ones(1)

    @cached_property
    def needed(self) -> Floats:
        """By cell, how many hard cells its line has."""
        return line_sums(self.layout, (self.objective.share > 0).astype(float))

    def states(self, start: Ints, scope: Ints) -> Ints:
        """The joint states of each of some `flattened` scopes."""
        counts = np.ones(len(start) - 1, np.int64)
        owner = np.arange(len(counts)).repeat(np.diff(start))
        np.multiply.at(counts, owner, self.evidence.sizes[scope])
        return counts

    def measure(self, tree: Tree, homes: Ints) -> tuple[float, float]:
        """The entries of `tree`, and about the bytes that they take with a table in each home."""
        sizes = clique_sizes(tree, self.evidence)
        maps = sizes[homes[homes >= 0]].sum() + sizes[tree.parent[:-1]].sum()
        by_row, restricted = self.rows > 1, not self.alive.all()
        per_map = 4 + 20 * by_row + 24 * restricted
        return float(sizes.sum()), float(_BYTES_PER_ENTRY * sizes.sum() + per_map * maps)

    def arrange(self, tree: Tree, extra: Sequence[Scope], homes: Sequence[int] | Ints) -> Layout:
        """Lay out the terms that have a home in `tree`, and an `extra` table in each of `homes`.

        An extra table has cells and one line for each row of data, and places after the terms'.
        """
        terms, by_row = self.loose.problem.terms.scopes, self.loose.problem.by_row
        start, scope = flattened(extra)
        tables = self.states(start, scope)
        scopes = Scopes(
            np.append(terms.start, terms.start[-1] + start[1:]),
            np.append(terms.scope, scope),
            np.append(terms.sources, np.zeros(len(extra), np.int64)),
            np.append(terms.table_start, terms.table_start[-1] + tables.cumsum()),
            np.append(terms.width, tables),
        )
        tree = tree._replace(home=np.append(tree.home, np.array(homes, np.int64)))
        by_row = np.append(by_row, np.full(len(extra), self.rows > 1))
        laid = lay_out(tree, self.evidence, scopes, in_order(tree), by_row, self.full.mass)
        # The labels are slices of arrays with room for every entry.
        return laid._replace(
            line=laid.line.copy(), source=laid.source.copy(), datum=laid.datum.copy()
        )

    def is_extra(self, layout: Layout) -> Bools:
        return layout.source >= len(self.loose.problem.terms.term)

    def match(self, layout: Layout, other: Layout | None = None) -> Ints:
        """For each cell of `layout`, the same cell of `other` or else of the part; −1 if none."""
        other = self.layout if other is None else other
        known, wanted = (each.source * self.rows + each.datum for each in (other, layout))
        if not len(known):
            return np.full(len(wanted), -1)
        order = known.argsort()
        found = order[np.minimum(known.searchsorted(wanted, sorter=order), len(order) - 1)]
        return np.where(known[found] == wanted, found, -1)

    def scored(self, mass: Floats, multiplier: Floats, entropy: Floats) -> tuple[float, float]:
        """F at a μ with these masses and at least this entropy, plus a charge for what it misses of
        the hard arcs; and the upper bound that this proves, which is inf if it misses them."""
        terms_alone = self.objective._replace(gamma=0.0)
        value, violation = score(self.layout, terms_alone, mass, multiplier)
        value -= self.objective.gamma * float(entropy.sum())
        return value, value if violation <= FEASIBLE else math.inf

    def log_conditionals(self, mass: Floats) -> Floats:
        """By cell, log μ(T|S)."""
        cells = np.maximum(tally(self.layout, mass), _TINY)
        return np.log(cells / line_sums(self.layout, cells))

    def slopes(self, mass: Floats) -> Floats:
        """By entry, the slope of the terms' part of F in its mass."""
        cost, curvature, _, _ = self.objective
        return spread(self.layout, cost + curvature * self.log_conditionals(mass))

    def row_values(self, found: Compromise) -> Floats:
        """By group of the top, F given that group."""
        terms = by_top(self.layout, found.mass * self.slopes(found.mass))
        return (terms - self.objective.gamma * found.entropy) / self.layout.mass


def starts(counts: Ints | Sequence[int]) -> Ints:
    """Where runs of these lengths begin, and the last one ends."""
    return np.append(0, np.cumsum(counts, dtype=np.int64))


def flattened(scopes: Sequence[Scope]) -> tuple[Ints, Ints]:
    flat = np.fromiter(chain.from_iterable(scopes), np.int64)
    return starts([len(scope) for scope in scopes]), flat


def mixed(draws: Sequence[tuple[float, Draw]]) -> Draw:
    """The mixture of some distributions, each with its weight."""
    shares = np.array([share for share, _ in draws])

    def draw(count: int, random: np.random.Generator) -> Ints:
        counts = random.multinomial(count, shares / shares.sum()).tolist()
        runs = [own(n, random) for n, (_, own) in zip(counts, draws, strict=True)]
        return np.concatenate(runs, axis=1).take(random.permutation(count), axis=1)

    return draws[0][1] if len(draws) == 1 else draw


def picked(values: Floats, positions: Ints) -> Floats:
    """`values` at `positions`, and 0 at −1."""
    return np.append(values, 0.0)[positions]


def by_top(layout: Layout, values: Floats) -> Floats:
    """For each group of the top, the sum of the values of the entries under it."""
    if len(layout.mass) == 1:
        return values.sum(keepdims=True)
    groups = np.add.reduceat(values, layout.group_entries[:-1])
    return np.bincount(top_groups(layout), groups).astype(float)
