"""The optimal μ of a system. F is a sum of two problems that do not meet:

the mean minimises Σ weight·line², with the lines of hard members at 0, and the covariance solves
the problem of `riccati`.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdgl.engines.gaussian.cliques import cliques_for
from pdgl.engines.gaussian.coordinates import Coordinates, reduction
from pdgl.engines.gaussian.newton import Covariance, check_work
from pdgl.engines.gaussian.riccati import Terms
from pdgl.engines.gaussian.roots import spreads, variances
from pdgl.engines.gaussian.squares import Squares
from pdgl.engines.gaussian.stripping import core_of
from pdgl.engines.gaussian.system import System, product, scaled
from pdgl.engines.gaussian.terms import Runs
from pdgl.engines.objective import coefficients, times
from pdgl.ir.arrays import Floats

LOG_NORMALISER = math.log(2 * math.pi) / 2
STANDARD_ENTROPY = LOG_NORMALISER + 1 / 2

_EPSILON = float(np.finfo(float).eps)
_NO_SPREAD = 1e-14
"""The level at which a point mass is taken."""

_MET = 1e-10
"""A hard arc counts as met when its standardised moments are this close."""

_CONFLICT = 1e-12
"""Hard arcs cannot hold together if, made soft, they are proven to be this inconsistent."""


class Effort(NamedTuple):
    tol: float
    precise: bool
    most_work: float
    """In one Newton step."""


class Optimum:
    """Arrays by line and by number are those of `system`, which is the `core` of the whole.

    `solve` sets the fields below. It, or else the presolve, may find that the hard arcs cannot hold
    together: then `is_possible` is False, and there is no μ.
    """

    mean: Floats
    residual: Floats
    covariance: Covariance
    value: float
    lower: float
    upper: float

    def __init__(self, whole: System, gamma: float) -> None:
        self.whole, self.gamma, self.core = whole, gamma, core_of(whole, gamma)
        self.system = system = self.core.system
        members, member = system.members, system.lines.member
        weight, curvature = coefficients(members.beta, members.alpha, gamma)
        share = np.where(system.exact, 0.0, members.share[member])
        self.weight, self.curvature = weight[member] * share, curvature[member] * share

        bent = (self.curvature > 0) & (system.lines.target >= 0)
        self._level = gamma + (float(np.median(curvature[member[bent]])) if bent.any() else 1.0)
        self.pull = np.where(system.hard, self._level * share, self.weight)
        """The weight of each line's variance. That of a hard one is fixed, so any will do."""
        self.coordinates = Coordinates(system, self.pull)

        runs = self.coordinates.runs
        held = system.hard | system.exact
        self.held = reduction(system, held) if system.hard.any() else self.coordinates.exact
        """The constraints on the mean."""
        self.is_possible = self.held.consistent and bool(
            np.isin(np.flatnonzero(system.hard), runs.line).all()
        )
        curved = np.append(system.hard | (self.curvature > 0), True)
        self.curved: Runs = runs.keeping(curved[runs.line])
        """The runs that Newton's method must see."""
        if not len(self.curved.line):  # The precision is then just the factor's, over γ.
            self._level = gamma or _NO_SPREAD

    def check_work(self, most: float) -> None:
        check_work(self.coordinates.tree, self.terms, most)

    def solve(self, effort: Effort) -> None:
        """Find μ, its `value`, and bounds on the least."""
        self.check_work(effort.most_work)
        system, coordinates, lines = self.system, self.coordinates, self.system.lines
        self.mean = self._mean()
        self.residual = np.where(
            system.hard | system.exact, 0.0, system.matrix @ self.mean + lines.offset
        )
        share = system.share[coordinates.numbers]
        counted = self.curved.line[self.curved.line >= 0]
        constant = (
            self.weight @ (np.square(self.residual) / 2 + lines.log_scale + LOG_NORMALISER)
            + (self.weight - self.pull).sum() / 2
            - self.curvature[counted] @ (lines.log_scale[counted] + STANDARD_ENTROPY)
            - self.gamma * share.sum() * STANDARD_ENTROPY
            + self.gamma * system.share[coordinates.exact.pivots] @ coordinates.exact.log_pivots
        )
        met = float(system.members.precision[lines.member[system.hard]].max(initial=_MET))
        self.covariance = found = Covariance(
            *(coordinates.tree, coordinates.squares.factor, self.terms, share),
            *(self.gamma, self._level, float(constant), met),
        )
        found.solve(effort.tol, effort.precise)
        if not found.is_met and self._hard_arcs_conflict(effort):
            self.is_possible = False
        rounding = self._rounding()
        self.lower, self.upper = found.lower - rounding, found.value + found.allowance + rounding
        self.value = found.value

    @cached_property
    def variance(self) -> Floats:
        rows = self.coordinates.local(self.system.matrix)
        found = variances(self.coordinates.tree, self.covariance.at.roots, rows)
        return np.where(self.system.hard, 1.0, found)

    @cached_property
    def entropy(self) -> Floats:
        """Each line's part of its member's H(T|S)."""
        coordinates, runs = self.coordinates, self.coordinates.runs
        rows, roots = coordinates.local(runs.rows, runs.group), self.covariance.at.roots
        spread = spreads(coordinates.tree, roots, rows, runs.start, 0.0)
        line, found = runs.line[runs.line >= 0], np.zeros(len(self.weight))
        with np.errstate(divide="ignore"):
            log_spread = np.where(self.system.hard[line], 0.0, np.log(spread[runs.line >= 0]))
        found[line] = log_spread + self.system.lines.log_scale[line] + STANDARD_ENTROPY
        return found

    def costs(self) -> tuple[Floats, Floats]:
        """The value, split among the lines and the numbers."""
        coordinates, log_scale = self.coordinates, self.system.lines.log_scale
        surprise = (np.square(self.residual) + self.variance) / 2 + log_scale + LOG_NORMALISER
        joint = np.zeros(len(self.mean))
        joint[coordinates.numbers] = self.covariance.at.log_spreads + STANDARD_ENTROPY
        joint[coordinates.exact.pivots] = -coordinates.exact.log_pivots
        by_line = self.weight * surprise - times(self.curvature, self.entropy)
        return by_line, -self.gamma * self.system.share * joint

    def _mean(self) -> Floats:
        system, coordinates, held = self.system, self.coordinates, self.held
        if held is coordinates.exact:
            return held.origin + coordinates.basis @ coordinates.squares.minimiser()
        roots = np.sqrt(np.where(system.hard, 0.0, self.weight))
        rows = product(scaled(roots, system.matrix), held.basis, system.precision)
        offset = roots * (system.lines.offset + system.matrix @ held.origin)
        tree = cliques_for(abs(rows), system.common[held.free])
        squares = Squares(rows, offset, tree, system.precision)
        return held.origin + held.basis @ squares.minimiser()

    @cached_property
    def terms(self) -> Terms:
        runs = self.curved
        last = runs.line[runs.start[1:] - 1]
        hard = self.system.hard[last]
        square = np.concatenate([[0], np.cumsum(np.diff(runs.start) ** 2)])
        return Terms(
            runs.start,
            runs.source_counts,
            square,
            np.where(hard, self.pull[last], self.curvature[last]),
            hard,
            self.coordinates.local(runs.rows, runs.group),
            np.zeros(square[-1]),
        )

    def _hard_arcs_conflict(self, effort: Effort) -> bool:
        members = self.system.members
        alone = members._replace(beta=np.where(members.exact, math.inf, members.beta == math.inf))
        softened = Optimum(replace(self.system, members=alone), 0.0)
        softened.solve(Effort(_CONFLICT, False, effort.most_work))
        return softened.lower > _CONFLICT

    def _rounding(self) -> float:
        """An estimate of the error in the residuals, and in the logs of the factor's pivots."""
        system, coordinates = self.system, self.coordinates
        error = _EPSILON * (abs(system.matrix) @ np.abs(self.mean) + np.abs(system.lines.offset))
        pivots = system.share[coordinates.numbers] @ coordinates.squares.magnification
        located = self.pull @ (error * (np.abs(self.residual) + error))
        return float(located + _EPSILON * self._level * pivots)
