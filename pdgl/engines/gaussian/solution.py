"""A solved linear-Gaussian model, in terms of its arcs."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.gaussian.belief import GaussianBelief
from pdgl.engines.gaussian.gradients import gradients
from pdgl.engines.gaussian.joint import Joint
from pdgl.engines.gaussian.optimum import LOG_NORMALISER, STANDARD_ENTROPY, Effort, Optimum
from pdgl.engines.gaussian.reading import Reading
from pdgl.engines.interface import Belief, Cases, Learner, Solution
from pdgl.engines.objective import bracket, by_row, times
from pdgl.ir import Deterministic, Error, LimitError, Rows
from pdgl.ir.arrays import Floats


class _ByLine(NamedTuple):
    """Each line's part of its member's KL, of the location within that, and of its H(T|S)."""

    divergence: Floats
    location: Floats
    entropy: Floats


class GaussianSolution:
    """See `pdgl.engines.interface.Solution`. `rest` solves the arcs that touch nothing hidden."""

    stderr, is_forced = 0.0, False
    learner: Learner | None = None

    def __init__(
        self, reading: Reading, optimum: Optimum, effort: Effort, rest: Callable[[], Solution]
    ) -> None:
        self.model, self._reading = reading.model, reading
        self._optimum, self._effort = optimum, effort
        self._solve_rest, outline = cache(rest), reading.outline
        self._places = {arc: i for i, arc in enumerate(outline.others)}
        self.value = lower = upper = math.inf
        if optimum.is_possible:
            self.value, lower, upper = optimum.value, optimum.lower, optimum.upper
        self.loss: Any = self._own_loss() if optimum.is_possible else None
        self._has_rest = len(outline.others) > len(outline.points)
        if self._has_rest:
            found = self._rest
            self.value += found.value
            lower, upper = lower + found.lower, upper + found.upper
            if found.loss is not None:
                self.loss = found.loss.cpu() + (0.0 if self.loss is None else self.loss)
        if self.loss is not None:
            self.loss = (
                self.loss + (self.value - self.loss.item()) if self.value < math.inf else None
            )
        self.lower, self.upper, self.kind = bracket(lower, upper, False, effort.tol)

    def blame(self) -> dict[str, float]:
        others = self._rest.blame() if self._has_rest and self.value < math.inf else {}
        own = self._blamed(self._by_line.divergence)
        return {arc.name: own.get(arc.name, others.get(arc.name, 0.0)) for arc in self.model.arcs}

    def location(self) -> dict[str, float]:
        """See `pdgl.engines.location_and_spread`."""
        exact = {arc.name for arc in self.model.arcs if isinstance(arc.cpd, Deterministic)}
        return {
            n: part for n, part in self._blamed(self._by_line.location).items() if n not in exact
        }

    def rows(self) -> Floats | None:
        found = self._rest.rows() if self._reading.data else None
        return None if found is None else found + self._own_rows()

    def slope(self, arc: int) -> Floats:
        found = self._rest.slope(self._places[arc])
        if isinstance(self.model.arcs[arc].cpd, Rows) and self.value < math.inf:
            return found + self._reading.masses * self._own_rows()
        return found

    def row_blame(self, arc: int) -> Floats:
        return self._rest.row_blame(self._places[arc])

    def mass(self, arc: int) -> Floats:
        return self._rest.mass(self._places[arc])

    def cases(self, arc: int) -> Cases | None:
        if arc not in self._places:
            raise Error(
                f"{self.model.arcs[arc].name} has no weighted cases to be fitted to, which takes a "
                "model with no hidden real. Use a torch optimiser."
            )
        return self._rest.cases(self._places[arc])

    def divergence(self, arc: int) -> Floats:
        if arc in self._places:
            return self._rest.divergence(self._places[arc])
        return self._by_member(arc, self._by_line.divergence)

    def entropy(self, arc: int) -> Floats:
        if arc in self._places:
            return self._rest.entropy(self._places[arc])
        return self._by_member(arc, self._by_line.entropy)

    def belief(self) -> Belief:
        return self._belief

    @property
    def _rest(self) -> Solution:
        return self._solve_rest()

    @cached_property
    @shielded()
    def _belief(self) -> Belief:
        if self.value == math.inf:
            raise Error("The inconsistency is infinite, so there is no distribution to query.")
        if not self._reading.outline.hidden.any():
            return self._rest.belief()
        optimum, effort = self._optimum, self._effort
        if not optimum.gamma:
            optimum, effort = _limit(optimum), effort._replace(precise=True)
            optimum.solve(effort)
        covariance = optimum.covariance
        if not (covariance.is_still or effort.precise):
            covariance = covariance.settled(effort.tol)
        if not covariance.is_still:
            raise LimitError(
                "The best compromise did not settle, so it cannot be queried. If hard arcs "
                "leave a variable no spread, state that by a Point or std=0."
            )
        joint = Joint(optimum, covariance.at, self._reading.row_of)
        rest = self._solve_rest  # To hold `self` would leave its arrays to the cycle collector.
        return GaussianBelief(self._reading, joint, lambda: rest().belief())

    def _own_loss(self) -> Any:
        reading, core = self._reading, self._optimum.core
        if not any(piece.requires_grad for pieces in reading.tensors for piece in pieces):
            return None
        slopes = gradients(self._optimum, reading.has_live_constraint)
        loss: Any = sum(
            torch.cat([piece.cpu() for piece in pieces])[torch.from_numpy(kept)]
            @ torch.from_numpy(slope)
            for pieces, kept, slope in zip(
                reading.tensors, (core.entries, core.lines, core.lines), slopes, strict=True
            )
        )
        loss.register_hook(_only_once)
        return loss

    @cached_property
    @shielded()
    def _by_line(self) -> _ByLine:
        """A stripped line is standard normal, as its member claims."""
        optimum, system = self._optimum, self._reading.system
        if self.value == math.inf:
            return _ByLine(*np.zeros((3, len(system.exact))))
        core, log_scale = optimum.core.lines, system.lines.log_scale
        mean, variance = np.zeros(len(core)), np.ones(len(core))
        entropy = log_scale + STANDARD_ENTROPY
        mean[core], variance[core] = optimum.residual, optimum.variance
        entropy[core] = optimum.entropy
        data = self._reading.data
        if data and not data.plate:
            self._pool(mean, variance, entropy)
        location = np.square(mean) / 2
        divergence = location + variance / 2 + log_scale + LOG_NORMALISER - entropy
        soft = ~(system.hard | system.exact) & core
        return _ByLine(divergence * soft, location * soft, entropy * ~system.exact)

    def _pool(self, mean: Floats, variance: Floats, entropy: Floats) -> None:
        """Under `Data` a hidden target's entropy is that of a mixture over the rows. That of a
        Gaussian with each line's pooled moments stands in for it."""
        lines = self._reading.system.lines
        for span in self._reading.spans.values():
            own, spread, found = map(span.of, (mean, variance, entropy))
            target, log_scale = span.of(lines.target), span.of(lines.log_scale)
            hidden = (target >= 0) & (found != 0)
            masses = self._reading.masses[:, None, None] * hidden
            masses /= np.maximum(masses.sum(0), np.finfo(float).tiny)
            centre = (masses * own).sum(0)
            pooled = (masses * (spread + np.square(own - centre))).sum(0)
            fitted = np.log(np.where(pooled > 0, pooled, 1)) / 2 + log_scale + STANDARD_ENTROPY
            for old, new in ((own, centre), (spread, pooled), (found, fitted)):
                np.copyto(old, new, where=hidden)

    def _by_member(self, arc: int, by_line: Floats) -> Floats:
        span, shares = self._reading.spans[arc], self._reading.system.members.share
        found = span.of(by_line).sum(2) * shares[span.members].reshape(span.shape[:2])
        return found if by_row(self.model.arcs[arc]) else found.sum(0)

    def _blamed(self, by_line: Floats) -> dict[str, float]:
        system = self._reading.system
        beta = np.where(np.isinf(system.members.beta), 0.0, system.members.beta)
        weighed = times((beta * system.members.share)[system.lines.member], by_line)
        spans = self._reading.spans.items()
        return {self.model.arcs[i].name: float(weighed[span.lines].sum()) for i, span in spans}

    @shielded()
    def _own_rows(self) -> Floats:
        """What the rows share counts in each."""
        reading, optimum = self._reading, self._optimum
        count = len(reading.masses)
        if not optimum.is_possible:
            return np.full(count, math.inf)
        rows = [
            np.repeat(
                np.arange(span.shape[0]) - (i in reading.outline.once), math.prod(span.shape[1:])
            )
            for i, span in reading.spans.items()
        ]
        owners = np.concatenate(rows)[optimum.core.lines], reading.row_of[optimum.core.numbers]
        totals = np.bincount(np.concatenate(owners) + 1, np.concatenate(optimum.costs()), count + 1)
        return totals[0] + totals[1:] / reading.shares


def _limit(at_zero: Optimum) -> Optimum:
    """At a γ for 0⁺: far under the least β, but not lost in the greatest's rounding.

    A member that costs nothing has a fixed H(T|S), so with α = 1 it is stripped here too.
    """
    whole, members = at_zero.whole, at_zero.whole.members
    alpha, soft = members.alpha.astype(float), (members.beta > 0) & (members.beta < math.inf)
    stripped = whole.lines.member[at_zero.core.stripped]
    alpha[stripped[members.beta[stripped] > 0]] = 1
    betas = (members.beta / np.maximum(np.abs(alpha), 1))[soft] if soft.any() else np.ones(1)
    gamma = np.clip(1e-10 * betas.max(), 1e-9 * betas.min(), 1e-7 * betas.min())
    return Optimum(replace(whole, members=members._replace(alpha=alpha)), float(gamma))


def _only_once(_: Tensor) -> None:
    if torch.is_grad_enabled():
        raise Error("With hidden variables the value has no second derivative. Omit create_graph.")
