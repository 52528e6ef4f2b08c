"""The optimal covariance, by Newton's method along a path of falling entropy weights."""

import copy
import math
from typing import NamedTuple

import numpy as np

from pdgl.engines.gaussian import limits, riccati
from pdgl.engines.gaussian.cliques import Cliques
from pdgl.engines.gaussian.riccati import Terms
from pdgl.engines.gaussian.roots import roots_of
from pdgl.engines.gaussian.squares import diagonal, rescaled
from pdgl.engines.progress import report
from pdgl.ir.arrays import Floats, Ints

_MOST_STEPS, _STEPS_AT_THE_END = 300, 25
_FALL, _CENTRED, _PRECISE = 10, 0.6, 1e-11
_SLOPE_ERROR, _SETTLED = 1e-13, (1e-8, 1e-3)
_KEPT, _GROWTH = 0.05, 30
"""One step leaves each variance at least this share of itself, and adds at most this multiple."""

_PENALTY, _MOST_PENALTY, _NEARLY_MET = 1e4, 1e30, 1e-2


class Iterate(NamedTuple):
    factor: Floats
    roots: Floats
    value: float
    added: float
    slopes: Floats
    misses: Floats
    log_spreads: Floats
    """Of each coordinate, given the later ones."""


class Covariance:
    """Minimises `constant` + f, with the f of `riccati` at the weights γ·`share`.

    The path starts from larger weights, at a `level` in place of γ. They act as a barrier: an
    optimum at γ = 0 may be singular, and one on the path is within ½·level·Σ share of it. A hard
    term is `met` when its standardised moments are that close.
    """

    def __init__(
        self,
        tree: Cliques,
        cost: Floats,
        terms: Terms,
        share: Floats,
        gamma: float,
        level: float,
        constant: float,
        met: float,
    ) -> None:
        self._tree, self._cost, self._terms, self._share = tree, cost, terms, share
        self._gamma, self._level, self._constant = gamma, level, constant
        self._diagonal, self._penalty, self._steps = diagonal(tree), 1.0, 0
        self._first_level, self._met = level, met
        self._term_shares = share[tree.scope[tree.start[terms.rows.home[terms.start[:-1]] + 1] - 1]]
        self._penalised = riccati.penalty_weights(terms)

        self.multipliers, self.lower, self._missed = np.zeros(terms.square[-1]), -math.inf, math.inf
        self.is_still = not len(terms.hard)
        """Whether μ itself has settled."""
        factor = rescaled(tree, cost, 1 / np.sqrt(level * share))
        if self.is_still:  # With no terms, ½·E‖cost·z‖² is ½·level·Σ share at this factor.
            none, spent = self.multipliers, level * float(share.sum()) / 2
            log_spreads = -np.log(factor[self._diagonal])
            self.at = Iterate(factor, roots_of(tree, factor), spent, 0.0, none, none, log_spreads)
            self.lower = self.value if gamma else constant
        else:
            self._forms = np.concatenate([[0], np.cumsum(_unknowns(tree) ** 2)])
            self.at = self._assessed(factor, afresh=True)
            self._certify()

    def settled(self, tol: float) -> "Covariance":
        """A copy that has gone on from here until μ is still, if it can be."""
        other = copy.copy(self)
        other.multipliers = self.multipliers.copy()
        other._terms = self._terms._replace(gauges=self._terms.gauges.copy())
        other.solve(tol, precise=True)
        return other

    @property
    def value(self) -> float:
        return self._constant + self._objective(self.at, self._gamma)

    @property
    def miss(self) -> float:
        return float(np.abs(self.at.misses).max(initial=0))

    @property
    def is_met(self) -> bool:
        return self.miss <= self._met

    @property
    def allowance(self) -> float:
        """What `value` may lack of an upper bound: twice the first-order cost of the misses."""
        return 2 * abs(self.at.added) if self.is_met else math.inf

    @property
    def _penalty_cost(self) -> float:
        """Of the worst miss, in the units of the level."""
        return self._penalty * self._first_level * self.miss**2

    def solve(self, tol: float, precise: bool) -> None:
        if self.is_still:
            return
        self._follow(tol, settle=False)
        if precise and self.is_met:
            self._follow(0.0 if self._gamma else _PRECISE, settle=True)

    def _follow(self, tol: float, settle: bool) -> None:
        """Go down the path until the gap is within `tol`, or with `settle` until μ stops there."""
        size, patience = math.inf, _STEPS_AT_THE_END
        while patience and self._steps < _MOST_STEPS and self._penalty < _MOST_PENALTY:
            wanted = tol * max(1.0, abs(self.value))
            if not settle and self.value + self.allowance - self.lower <= wanted / 2:
                return
            floor, bend = max(self._gamma, wanted / self._share.sum() / 4), self._level
            if self._level > 2 * floor or (self._level > floor == self._gamma):
                keeps_up = self.is_met or self._penalty_cost <= self._level
                if size <= _CENTRED and self.miss <= _NEARLY_MET and keeps_up:
                    self._level = max(floor, self._level / _FALL)
            elif settle and size <= self._noise() and self.is_met:
                self.is_still = True
                return
            elif size <= _CENTRED and self.miss <= _NEARLY_MET:
                patience -= 1
            if (size := self._step(bend)) is math.nan:
                return
            self._certify()

    def _step(self, bend: float) -> float:
        """Returns the size of the whole step, or NaN if rounding left none to take.

        Just after the level falls, the Hessian has the old one as `bend`, which follows the path.
        """
        self._steps += 1
        report("Newton", self._steps)
        tree, terms, old = self._tree, self._terms, self.at
        weights = self._level * self._share, bend * self._share
        steps, slope = riccati.newton_step(
            *(tree, old.roots, old.slopes, terms, old.misses, self._penalty, *weights),
            self._forms,
        )
        changes, raises = riccati.constraint_changes(tree, old.roots, terms, old.misses, steps)
        if not math.isfinite(size := float(np.abs(steps).max())):
            return math.nan

        def merit(point: Iterate, length: float) -> float:
            penalty = self._penalty * self._penalised @ np.square(old.misses + length * changes)
            return self._objective(point, self._level) + point.added + float(penalty) / 2

        length, start = _GROWTH / max(size, _GROWTH), merit(old, 0.0)
        while length * size > 1e-14 or length == 1:
            if len(factor := riccati.advanced(tree, old.roots, steps, length, _KEPT)):
                self.at = self._assessed(factor)
                # Within a tenth of Σ the model is good, and the merit may change only by rounding.
                if length * size < 0.1 or merit(self.at, length) <= start + length * slope / 100:
                    break
            length *= 0.7
        else:
            return math.nan
        # Multipliers that moved before the penalty's own optimum is near would jam μ at the edge.
        if terms.hard.any() and length == 1 and size <= _CENTRED / 2:
            self._reprice(raises, size)
        return size

    def _reprice(self, raises: Floats, size: float) -> None:
        """The method of multipliers. The penalty grows unless the misses fall fast.

        New gauges while the misses are large would reward shrinking the sources without end.
        """
        self.multipliers += self._penalty * self._penalised * raises
        miss = self.miss
        if self._penalty < _PENALTY or miss > max(self._met, self._missed / 10, size / _PENALTY):
            self._penalty *= _FALL
        if miss > _NEARLY_MET:  # A step gains only about the level, so that must keep up.
            self._level = max(self._level, self._penalty_cost / _FALL)
        self.at = self._assessed(self.at.factor, afresh=miss <= _NEARLY_MET)
        self._missed = self.miss

    def _noise(self) -> float:
        """The size of a step that may be only rounding, where just the barrier resists."""
        slopes = self.at.slopes[self._diagonal] / self._share
        stiffest = max(np.abs(slopes).max(), (self._terms.weight / self._term_shares).max())
        return float(np.clip(_SLOPE_ERROR * stiffest / self._level, *_SETTLED))

    def _certify(self) -> None:
        point, weights = self.at, self._gamma * self._share
        gap = riccati.duality_gap(self._tree, point.roots, point.slopes, weights)
        self.lower = max(self.lower, self.value + point.added - gap)

    def _objective(self, point: Iterate, level: float) -> float:
        return point.value - level * float(self._share @ point.log_spreads)

    def _assessed(self, factor: Floats, afresh: bool = False) -> Iterate:
        roots = roots_of(self._tree, factor)
        if afresh:
            riccati.standardise(self._tree, roots, self._terms)
        found = riccati.assess(self._tree, roots, self._cost, self._terms, self.multipliers)
        return Iterate(factor, roots, *found, np.log(roots[self._diagonal]))


def check_work(tree: Cliques, terms: Terms, most: float) -> None:
    """`most` grows with the coordinates, so that it turns away wide models and not long ones."""
    if not len(terms.hard):
        return
    unknowns = _unknowns(tree).astype(float)
    work = (unknowns**3).sum() + 20 * np.square(unknowns[terms.rows.home[terms.start[:-1]]]).sum()
    allowed = most * (1 + len(tree.rank) / limits.COORDINATES_PER_WORK)
    if work > allowed or (unknowns**2).sum() > limits.NEWTON_NUMBERS:
        largest = np.diff(tree.start).max()
        raise limits.TooLarge(f"Newton's method would have to join {largest} numbers at once")


def _unknowns(tree: Cliques) -> Ints:
    """Of each clique, with the number 1."""
    sizes = np.diff(tree.start)
    return sizes * (sizes + 1) // 2 + 1
