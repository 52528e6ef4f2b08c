"""An upper bound from a guide of bounded width: a mixture of products of junction trees.

Given the row of data, each component makes its blocks of variables independent. A term that is cut
falls into one *fragment* for each block, and its masses are the product of theirs. The mixture has
the mean of its components' masses, and at least the mean of their entropies, so F at it has an
exact bound. Mirror descent lowers that bound.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pdgl.engines.budget import UNHURRIED, Allowance
from pdgl.engines.finite.solvers.certificate import FEASIBLE, Objective, score
from pdgl.engines.finite.solvers.scaling import gibbs, sweep
from pdgl.engines.finite.tree.elimination import Tree, eliminate, join
from pdgl.engines.finite.tree.passes import distribute, line_sums, spread, tally
from pdgl.engines.finite.tree.support import possible_entries, restrict
from pdgl.engines.objective import times
from pdgl.engines.wide.parts import Compromise, Draw, Part, by_top, flattened, mixed, picked
from pdgl.engines.wide.walks import walk
from pdgl.ir.arrays import Bools, Floats, Ints

_FAINT = 1e-100  # the least mass of a fragment's cell, so that its slope is defined
_PROJECTIONS = 10  # sweeps towards the hard arcs, in one step
_REPAIR = 10  # steps between attempts to meet them exactly
_NUDGE = 0.01  # noise in the first θ, to leave a symmetric saddle
_ATTEMPTS = 4
_SHRINK, _GROW = 0.9, 2.0  # ε, after a step that lowered F, or did not


class Cut(NamedTuple):
    """The fragments of the terms under one partition, and a junction tree of them."""

    scopes: list[list[int]]
    cliques: Ints  # by fragment: its clique of the part
    tree: Tree  # its terms are the fragments


def cut(part: Part, block: Ints) -> Cut:
    loose, label = part.loose, block.tolist()
    scopes: list[list[int]] = []
    cliques: list[int] = []
    for k, scope in enumerate(loose.scopes):
        fragments: dict[int, list[int]] = {}
        for v in scope:
            fragments.setdefault(label[v], []).append(v)
        scopes += fragments.values()
        cliques += [k] * len(fragments)
    scopes.append([])
    forest, (start, flat) = loose.problem.forest, flattened(scopes)
    placed = np.ones(len(scopes), np.bool_)
    order, near_start, near, _ = eliminate(
        start, flat, placed, forest.hidden, loose.log_size, math.inf
    )
    tree = join(order, near_start, near, start, flat, placed, len(block))
    return Cut(scopes, np.array([*cliques, len(loose.scopes)]), tree)


class State(NamedTuple):
    """One component, as μ ∝ exp(Σ θ)."""

    theta: Floats
    multiplier: Floats
    surprise: Floats
    mass: Floats  # by entry of the part, before presolve
    entropy: Floats  # by group of the top


class Product:
    """One component. `outer` lays the fragments out on the part's cliques, and `layout` on their
    own tree, with the hard terms. `seeds` marks the entries of some possible joint states.
    Projections onto the hard arcs stop once no time is `left`."""

    def __init__(self, part: Part, pieces: Cut, seeds: Bools, left: Allowance = UNHURRIED) -> None:
        self.part, self.tree, self.left = part, pieces.tree, left
        loose, terms = part.loose, part.loose.problem.terms
        absent = np.full(len(terms.arc), -1)
        self.outer = outer = part.arrange(
            loose.tree._replace(home=absent), pieces.scopes, pieces.cliques
        )
        first = pieces.cliques.searchsorted(np.arange(len(loose.tree.parent)))
        rank = np.repeat(
            np.arange(len(pieces.cliques)) - first[pieces.cliques], np.diff(outer.cell_start)
        )
        self.later, self.allowed = rank > 0, self._allowed(rank, seeds)

        hard = np.unique(terms.term[part.layout.source[part.objective.share > 0]])
        home = absent.copy()
        home[hard] = pieces.tree.home[first[loose.tree.home[hard]]]
        self.full = layout = part.arrange(
            pieces.tree._replace(home=home), pieces.scopes, pieces.tree.home
        )
        own = part.match(layout)
        forbidden = np.where(
            part.is_extra(layout), ~self.allowed[part.match(layout, outer)], own < 0
        )
        self.alive = np.ones(layout.entry_start[-1], bool)
        if forbidden.any():
            self.alive = possible_entries(layout, forbidden, picked(part.needed, own))
        self.found = bool(self.alive[layout.entry_start[-2] :].sum() >= len(layout.mass))
        if self.found and not self.alive.all():
            layout = restrict(layout, self.alive).layout
        self.layout, self.own, self.fragment = layout, part.match(layout), part.match(layout, outer)
        self.allowed &= np.isin(np.arange(len(rank)), self.fragment)
        nothing = np.zeros(len(self.own))
        self.hard = Objective(nothing, nothing, picked(part.objective.share, self.own), 0.0)

    def _allowed(self, rank: Ints, seeds: Bools) -> Bools:
        """Cells for each fragment, of which no combination is impossible. They grow from the seeds,
        for each term's first fragment and then for its next."""
        if self.part.alive.all():
            return np.ones(len(rank), bool)
        allowed = tally(self.outer, seeds.astype(float)) > 0
        for turn in range(int(rank.max()) + 1):
            open_ = spread(self.outer, (~allowed & (rank != turn)).astype(float)) == 0
            safe = tally(self.outer, (open_ & ~self.part.alive).astype(float)) == 0
            allowed = np.where(rank == turn, safe, allowed)
        return allowed

    def at(
        self, theta: Floats, multiplier: Floats, tau: float, sweeps: int = _PROJECTIONS
    ) -> State:
        """exp(Σ θ), scaled towards the hard arcs. Both arrays are taken over."""
        layout = self.layout
        for done in range(sweeps + 1):
            surprise, conditional = gibbs(layout, theta)
            mass = distribute(layout, conditional, layout.mass)
            last = done == sweeps or not self.hard.share.any() or self.left.seconds <= 0
            if last or score(layout, self.hard, mass, multiplier)[1] <= FEASIBLE / 2:
                break
            sweep(layout, self.hard, surprise, tau, theta, np.zeros(len(theta)), multiplier)
        cells = np.zeros(len(self.allowed) + 1)
        cells[self.fragment] = np.maximum(tally(layout, mass), _FAINT)
        with np.errstate(divide="ignore"):
            logs = np.log(cells[:-1] / np.where(self.later, self._by_row(cells[:-1]), 1))
        joint = np.exp(spread(self.outer, logs))
        return State(theta, multiplier, surprise, joint, by_top(layout, times(mass, surprise)))

    def slopes(self, mass: Floats, slopes: Floats) -> Floats:
        """By cell, the mean under `mass` of the slopes of its entries. That given the row alone
        is left to each term's first fragment, so that it counts once."""
        cells, sums = tally(self.outer, mass), tally(self.outer, mass * slopes)
        rows = line_sums(self.outer, sums) / self._by_row(cells)
        means = np.divide(sums, cells, out=rows.copy(), where=cells > 0)
        return picked(means - self.later * rows, self.fragment)

    def _by_row(self, cells: Floats) -> Floats:
        return np.maximum(line_sums(self.outer, cells), _FAINT)

    def sampler(self, state: State) -> Draw:
        tree, evidence, layout = self.tree, self.part.evidence, self.layout
        origin, bounds = np.flatnonzero(self.alive), self.full.group_entries
        offset = origin - bounds[bounds.searchsorted(origin, side="right") - 1]
        in_top = slice(layout.entry_start[-2], None)
        offset[in_top] = origin[in_top] - self.full.entry_start[-2]
        running = np.append(0, np.exp(-state.surprise).cumsum())

        def draw(count: int, random: np.random.Generator) -> Ints:
            rows = random.choice(len(layout.mass), count, p=layout.mass / layout.mass.sum())
            top = layout.group_start[-2] + rows
            states = np.empty((len(evidence.sizes), count), np.int32)
            walk(tree, evidence, layout, running, offset, top, int(random.integers(2**31)), states)
            return states

        return draw


class Mixture:
    """Products in equal shares, which start from the slopes at `start`, the masses of some μ."""

    def __init__(
        self, part: Part, products: Sequence[Product], start: Floats, random: np.random.Generator
    ) -> None:
        self.part, self.products, self.gamma = part, products, part.objective.gamma
        self.epsilon, self.streak, self.steps = part.high_scale, 0, 0
        mass, slopes = self._unpacked(start), self._unpacked(part.slopes(start))
        tau, self.states = self.gamma + 2 * self.epsilon, []
        for product in products:
            noise = _NUDGE * random.standard_normal(len(product.own))
            theta = noise - product.slopes(mass, slopes) / tau
            self.states.append(product.at(theta, np.zeros(len(theta)), tau))
        self.last = self.states
        self.value, self.upper = part.scored(*self._pooled(self.states))

    def step(self) -> None:
        """θ ← (ε·θ − slopes + λ) / (ε + γ), with momentum. If that raises F, ε grows instead."""
        shared = self._unpacked(self.part.slopes(self._pooled(self.states)[0]))
        pairs = zip(self.products, self.states, strict=True)
        pulls = [now.multiplier - product.slopes(now.mass, shared) for product, now in pairs]
        for _ in range(_ATTEMPTS):
            tau, momentum, moved = self.epsilon + self.gamma, self.streak / (self.streak + 3), []
            for product, now, last, pull in zip(
                self.products, self.states, self.last, pulls, strict=True
            ):
                ahead = momentum * (now.theta - last.theta)
                theta = (self.epsilon * now.theta + pull) / tau + ahead
                moved.append(product.at(theta, now.multiplier.copy(), tau))
            value, upper = self.part.scored(*self._pooled(moved))
            gained = value < self.value
            self.streak = (self.streak + 1) * gained
            relative = self.epsilon / self.part.scale * (_SHRINK if gained else _GROW)
            self.epsilon = min(max(relative, 1e-3), 1e6) * self.part.scale
            if gained:
                self.last, self.states, self.value, self.upper = self.states, moved, value, upper
                break
        # Projections catch up when steps fail, and every so often.
        self.steps += 1
        if self.upper == math.inf and (not gained or self.steps % _REPAIR == 1):
            tau, pairs = self.epsilon + self.gamma, zip(self.products, self.states, strict=True)
            sweeps = _REPAIR * _PROJECTIONS
            self.states = [p.at(s.theta.copy(), s.multiplier.copy(), tau, sweeps) for p, s in pairs]
            self.value, self.upper = self.part.scored(*self._pooled(self.states))

    def snapshot(self) -> Callable[[], Compromise]:
        """The mixture as it is now, to be worked out only if no later one is better."""
        return partial(self._compromise, self.upper, self.states)

    def _compromise(self, upper: float, states: list[State]) -> Compromise:
        pairs = zip(self.products, states, strict=True)
        draw = mixed([(1.0, product.sampler(state)) for product, state in pairs])
        return Compromise(upper, *self._pooled(states), draw)

    def _pooled(self, states: Sequence[State]) -> tuple[Floats, Floats, Floats]:
        """The mixture's masses, λ and entropy, as in `Compromise`."""
        multiplier = np.zeros(len(self.part.layout.line) + 1)
        for product, state in zip(self.products, states, strict=True):
            multiplier[product.own] += state.multiplier / len(states)
        mass = np.mean([state.mass for state in states], axis=0)[self.part.alive]
        return mass, multiplier[:-1], np.mean([state.entropy for state in states], axis=0)

    def _unpacked(self, values: Floats) -> Floats:
        full = np.zeros(len(self.part.alive))
        full[self.part.alive] = values
        return full
