"""The two sides of a `Search`: ever wider relaxations, and ever richer guides."""

import math
from collections.abc import Callable, Generator, Iterator
from functools import cached_property

import numpy as np

from pdgl.engines.budget import SECONDS_PER_BYTE, UNHURRIED
from pdgl.engines.finite.tree.layout import clique_sizes
from pdgl.engines.wide.blocks import Cut, Mixture, Product, cut
from pdgl.engines.wide.clusters import Clusters, mini_buckets
from pdgl.engines.wide.particles import Particles
from pdgl.engines.wide.partition import Couplings, couplings, partition
from pdgl.engines.wide.parts import Part, flattened
from pdgl.engines.wide.relaxation import Relaxation
from pdgl.engines.wide.search import LEAP, Search
from pdgl.ir.arrays import Bools

_FIRST_STATES, _MOST_STATES = 4.0, 2**24  # of one cluster
_FIRST_DENSITY = 2.0  # entries of a guide's tree for each variable, over those of a mean term
_GRACE = 0.5  # seconds past the deadline in which the first answer may still seek a guide of blocks
_LAG = 3.0  # how much less time the ladder that is behind gets
_SEEDS, _FIRST_PARTICLES, _PASSES = 16, 64, 40
_ENOUGH_PARTICLES = 4000  # for blame and marginals, where hard arcs leave no bound
_HOT, _COLD = 0.2, 0.01  # temperatures, over a typical confidence
_WORTH = 0.02  # the share of the gap that more particles must gain, for more again to be tried
_HARD_PASSES = 10  # over its tree: the least that a guide needs to meet hard arcs
_RECUT = 4.0  # how much a pair's coupling gains with each component that cuts it

_BYTES_PER_TIE = 200  # for each of its cells
_BYTES_PER_PRODUCT = 150  # for each entry of the part
_BYTES_PER_STATE = 16  # of a particle


def raising(part: Part, search: Search) -> Iterator[None]:
    states = _FIRST_STATES
    clusters = mini_buckets(part.loose, math.log(states))
    while leap := (yield from _relaxing(part, search, clusters)):
        # Entries grow a little more slowly than the limit on a cluster, or at first not at all.
        aim, wider = leap * _measure(part, clusters)[0], None
        while states < _MOST_STATES:
            states *= 2
            tried = mini_buckets(part.loose, math.log(states))
            entries, size = _measure(part, tried)
            yield
            if size > search.room or (wider and entries > aim):
                states /= 2
                break
            wider = tried
            if not tried.ties or 1.5 * entries > aim:
                break
        if wider is None:
            return
        clusters = wider


def _relaxing(part: Part, search: Search, clusters: Clusters) -> Generator[None, None, float]:
    relaxation = Relaxation(part, clusters)

    def step() -> float:
        if relaxation.lower < math.inf:
            relaxation.step()
        search.lower = max(search.lower, relaxation.lower)
        return relaxation.latest

    return search.climb(step, search.room / _measure(part, clusters)[1] if clusters.ties else 0)


def _measure(part: Part, clusters: Clusters) -> tuple[float, float]:
    """Entries and bytes."""
    ends = [end for tie in clusters.ties for end in tie[:2]]
    entries, size = part.measure(clusters.tree, np.array([*clusters.tree.home, *ends], int))
    start, scope = flattened([tie.scope for tie in clusters.ties])
    as_cliques = clusters.tree._replace(parent=start[1:], scope_start=start, scope=scope)
    cells = 2 * clique_sizes(as_cliques, part.evidence).sum()
    return entries, size + _BYTES_PER_TIE * float(cells)


def _ladder(rung: Callable[[float], Generator[None, None, float]], size: float) -> Iterator[None]:
    while size:
        size *= yield from rung(size)


class Lowering:
    """Blocks and particles each climb a ladder, and the one that is ahead gets most of the time."""

    def __init__(self, part: Part, search: Search, random: np.random.Generator) -> None:
        self.part, self.search, self.random = part, search, random
        table = len(part.alive) / len(part.loose.tree.parent) / part.rows
        self.first_density = _FIRST_DENSITY * table
        self.by_blocks = self.by_particles = math.inf

    def steps(self) -> Iterator[None]:
        part, search = self.part, self.search
        while not (seeds := Particles(part, _SEEDS, self.random)).found:
            yield
        seeds.anneal(max(part.objective.gamma, _COLD * part.scale))
        self._offer(seeds)
        blocks = _ladder(self._mixing, self.first_density)
        if part.objective.gamma > _COLD * part.scale:  # The first answer needs some entropy.
            for _ in range(self._components + 1):
                if search.left.seconds > -_GRACE:
                    next(blocks, None)
        yield
        particles = _ladder(self._annealing, _FIRST_PARTICLES)
        charged = {blocks: 0.0, particles: 0.0}
        while charged:
            chosen, since = min(charged, key=charged.__getitem__), search.spent
            finished = next(chosen, True)
            yield
            behind = particles if self.by_blocks <= self.by_particles else blocks
            is_known = max(self.by_blocks, self.by_particles) < math.inf
            rate = _LAG if is_known and chosen is behind else 1
            charged[chosen] += rate * (search.spent - since)
            if finished:
                del charged[chosen]

    def _mixing(self, density: float) -> Generator[None, None, float]:
        part, search = self.part, self.search
        cuts, size = yield from self._cuts(density)
        is_first = density == self.first_density
        # Hard arcs can rule out all the narrow rungs, so that none has shown the pace.
        seconds = size * SECONDS_PER_BYTE * _HARD_PASSES * part.objective.share.any()
        if not is_first and (size > search.room or seconds > search.left.seconds):
            return 0.0
        left = UNHURRIED if is_first else search.left
        products = [Product(part, each, self._seeds(), left) for each in cuts]
        if not (products := [product for product in products if product.found]):
            return LEAP * (LEAP * density * len(part.loose.hidden) < search.room / 100)
        assert search.best is not None
        mixture = Mixture(part, products, search.best().mass, self.random)

        def step() -> float:
            mixture.step()
            self.by_blocks = min(self.by_blocks, mixture.upper)
            if mixture.upper < math.inf:
                search.offer(mixture.upper, mixture.snapshot())
            return mixture.value

        fixed = len(cuts) * _BYTES_PER_PRODUCT * len(part.alive)
        whole = len(cuts[0].scopes) == len(part.loose.tree.parent)
        headroom = 0 if whole else 0.8 * (search.room - fixed) / (size - fixed)
        return (yield from search.climb(step, headroom))

    def _cuts(self, density: float) -> Generator[None, None, tuple[list[Cut], float]]:
        """Partitions that cut in different places, and the bytes that they need."""
        part, coupled, cuts, size = self.part, dict(self._couplings), [], 0.0
        for _ in range(self._components):
            block = partition(part.loose, coupled, density, self.search.left)
            yield
            if block is None:
                break
            cuts.append(pieces := cut(part, block))
            size += part.measure(pieces.tree, pieces.tree.home)[1]
            size += _BYTES_PER_PRODUCT * len(part.alive)
            if not (parted := [(u, v) for u, v in coupled if block[u] != block[v]]):
                break
            for pair in parted:
                coupled[pair] += _RECUT * self._couplings[pair]
        return cuts, size

    @cached_property
    def _couplings(self) -> Couplings:
        return couplings(self.part)

    @cached_property
    def _components(self) -> int:
        """Mixing dilutes what a cut costs through curvature, and not what it costs in entropy."""
        _, curvature, _, gamma = self.part.objective
        typical = float(curvature.mean()) if len(curvature) else 0.0
        wanted = 1 if typical <= gamma / 2 else 2 if typical <= 2 * gamma else 6
        affordable = self.search.room / 2 / (_BYTES_PER_PRODUCT * len(self.part.alive))
        return max(1, min(wanted, int(affordable)))

    def _seeds(self) -> Bools:
        if self.part.alive.all():
            return self.part.alive
        return Particles(self.part, 1, self.random).masses() > 0

    def _annealing(self, count: float) -> Generator[None, None, float]:
        part, search, gamma = self.part, self.search, self.part.objective.gamma
        headroom = search.room / (count * len(part.evidence.sizes) * _BYTES_PER_STATE)
        if headroom < 1 or not self._can_particles_gain():
            return 0.0
        since, cold, before = search.spent, max(_COLD * part.scale, gamma), self.by_particles
        particles = Particles(part, int(count), self.random)
        if not particles.found:
            return 0.0
        for temperature in np.geomspace(max(_HOT * part.scale, cold), cold, _PASSES):
            yield
            particles.anneal(temperature)
            if temperature < 4 * cold:
                self.by_particles = min(self.by_particles, self._offer(particles))
        if self.by_particles < math.inf:
            enough = before - self.by_particles <= _WORTH * (search.upper - search.lower)
        else:
            enough = count >= _ENOUGH_PARTICLES
        return 0.0 if enough else search.leap(since, headroom)

    def _can_particles_gain(self) -> bool:
        """They have no entropy to count, and cannot meet a hard arc."""
        search, objective = self.search, self.part.objective
        if search.best is None or search.upper == math.inf:
            return True
        lost = objective.gamma * float(search.best().entropy.sum())
        return not objective.share.any() and lost < search.upper - search.lower

    def _offer(self, particles: Particles) -> float:
        found = particles.compromise()
        self.search.offer(found.upper, lambda: found)
        return found.upper
