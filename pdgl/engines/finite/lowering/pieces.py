"""A block after presolve, and its objective."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pdgl.engines.finite.lowering.forest import Block
from pdgl.engines.finite.solvers.certificate import Objective
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.objective import coefficients
from pdgl.ir.arrays import Bools, Floats


class Weights(NamedTuple):
    """What an objective takes from the confidences and γ, by cell. An empty mask is None."""

    weight: Floats  # of −log p
    curvature: Floats
    open_curvature: Floats  # 0 where the evidence decides μ(T|S)
    known_cost: Floats | None  # what the curvature costs there
    weightless: Bools | None
    hard: Bools | None


@dataclass
class Piece:
    """The arrays are by cell. Pieces that differ only in `log` share all the rest."""

    block: Block
    layout: Layout
    alive: Bools | None  # which of the block's entries are left; None for all
    beta: Floats
    alpha: Floats
    log: Floats  # log p
    known: Floats  # log μ(T|S) where the evidence alone decides it, else NaN
    _last: dict[float, Weights] = field(default_factory=dict)

    def with_log(self, log: Floats) -> "Piece":
        """`log` must have the same zeros."""
        shared = self.block, self.layout, self.alive, self.beta, self.alpha
        return Piece(*shared, log, self.known, self._last)

    def weights(self, gamma: float) -> Weights:
        if (found := self._last.get(gamma)) is None:
            weight, curvature = coefficients(self.beta, self.alpha, gamma)
            free, left, cost = np.isnan(self.known), curvature, None
            if np.count_nonzero(free) < len(free):
                left, cost = curvature * free, curvature * np.where(free, 0, self.known)
            masks = _unless_empty(weight == 0), _unless_empty(free & (self.beta == math.inf))
            self._last.clear()
            self._last[gamma] = found = Weights(weight, curvature, left, cost, *masks)
        return found

    def objective(self, gamma: float) -> Objective:
        weight, _, curvature, known_cost, weightless, hard = self.weights(gamma)
        cost = weight * (self.log if weightless is None else np.where(weightless, 0.0, self.log))
        cost, share = -cost if known_cost is None else known_cost - cost, np.zeros(len(cost))
        if hard is not None:
            np.exp(self.log, out=share, where=hard)
        return Objective(cost, curvature, share, float(gamma))


def _unless_empty(mask: Bools) -> Bools | None:
    return mask if np.count_nonzero(mask) else None
