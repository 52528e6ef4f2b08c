"""The lower bound: ask clusters of bounded width to agree only where they are tied.

Take the potential c of `certificate.py`, and add to it a multiplier on each side of each tie, with
opposite signs, so that they cancel under any μ. Conditioning on less can only raise an entropy, so
H(all) ≤ Σ w·H(cluster | separator) for any weights w ≥ 0 that sum to 1 over each variable's
clusters. Then F(μ) ≥ E[c] − γ·Σ w·H(cluster | separator), whose least value one pass up the tree
finds. That holds whatever q, λ, the multipliers and the weights are; the rounds only improve them.

A term with s < 0 adds −s·H(T|S) ≥ 0 to F, which is left out.
"""

import math

import numpy as np

from pdgl.engines.finite.solvers.certificate import Objective, centred, refutes
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import collect_at, line_sums, spread, tally, top_groups
from pdgl.engines.finite.tree.support import possible_entries, restrict
from pdgl.engines.wide.clusters import Clusters
from pdgl.engines.wide.messages import advance, reconcile
from pdgl.engines.wide.parts import Part, flattened, picked
from pdgl.ir.arrays import Bools, Floats, Ints

_EPSILON = 0.3  # times a typical confidence
_COOLING = 0.8  # of ε in a round, from where the larger confidences start it
_STEPS = 4  # proximal steps in a round
_SWEEPS, _MOST_SWEEPS = 3, 8  # in a step. Too few diverge, so a round that loses ground adds one.
_REWEIGH, _LEAST_WEIGHT = 2.0, 1e-4
_ROUNDING = 1e-14  # of the potentials' total size


class Relaxation:
    """`lower` is the best bound so far, and inf once it is proved that nothing is feasible."""

    def __init__(self, part: Part, clusters: Clusters) -> None:
        self.lower = self.latest = -math.inf
        self.bucket, self.sweeps = clusters.bucket, _SWEEPS
        ends = [end for tie in clusters.ties for end in tie[:2]]
        layout = part.arrange(clusters.tree, [t.scope for t in clusters.ties for _ in "12"], ends)
        own, partner = part.match(layout), _partners(part, clusters, layout)
        if (forbidden := (own < 0) & ~part.is_extra(layout)).any():
            alive = _possible(layout, forbidden, picked(part.needed, own), partner)
            if alive[layout.entry_start[-2] :].sum() < len(layout.mass):
                self.lower = math.inf
                return
            layout = restrict(layout, alive).layout
            own, partner = part.match(layout), _partners(part, clusters, layout)
        self.layout, self.partner, self.across = layout, partner, _across(layout, partner)
        cost, curvature, share = (picked(values, own) for values in part.objective[:3])
        self.objective = Objective(cost, np.maximum(curvature, 0), share, part.objective.gamma)
        self.epsilon, self.least_epsilon = _EPSILON * part.high_scale, _EPSILON * part.scale
        self.under = top_groups(layout)
        self.belief, self.message = np.ones(layout.entry_start[-1]), np.zeros(len(self.under))
        self.log_q = -np.log(line_sums(layout, np.ones(len(cost))))
        self.multiplier, self._checked = np.zeros((2, len(cost)))
        self.weight = 1 / np.bincount(self.bucket)[self.bucket]

    def step(self) -> None:
        """A round of ascent, and then the bound."""
        layout, (cost, curvature, share, gamma) = self.layout, self.objective
        for _ in range(_STEPS):
            energy = spread(layout, cost + curvature * self.log_q - self.multiplier)
            entropy = advance(
                layout, energy, self.message, gamma * self.weight, self.epsilon, self.under,
                self.belief,
            )  # fmt: skip
            for _ in range(self.sweeps):
                reconcile(
                    layout, self.objective, self.partner, self.across, self.epsilon, self.belief,
                    self.log_q, self.multiplier, self.message,
                )  # fmt: skip
            # Weight moves to the cluster whose entropy is the tightest bound.
            weight = self.weight * np.exp(-_REWEIGH * entropy / layout.mass.sum())
            weight = np.maximum(weight, _LEAST_WEIGHT)
            self.weight = weight / np.bincount(self.bucket, weight)[self.bucket]

        multiplier = centred(layout, share, self.multiplier)
        potential = cost + curvature * self.log_q - multiplier
        rows, _ = collect_at(layout, spread(layout, potential), gamma * self.weight)
        bound = float(rows @ layout.mass - _ROUNDING * np.abs(potential).sum())
        if math.isfinite(bound + self.weight.sum()):  # A round that overflowed proves nothing.
            self.sweeps = min(self.sweeps + (bound < self.latest), _MOST_SWEEPS)
            self.lower, self.latest = max(self.lower, bound), bound
        self.epsilon = max(_COOLING * self.epsilon, self.least_epsilon)
        if share.any() and refutes(layout, share, multiplier - self._checked):
            self.lower = math.inf
        self._checked = multiplier


def _partners(part: Part, clusters: Clusters, layout: Layout) -> Ints:
    """For each cell of a tie, that on the other side; −1 for any other cell."""
    tables = part.states(*flattened([tie.scope for tie in clusters.ties])).repeat(2)
    places, tied = len(part.loose.problem.terms.term), part.is_extra(layout)
    side = (places + tables.cumsum()).searchsorted(layout.source[tied], side="right")
    source = np.full(len(tied), -1)
    source[tied] = layout.source[tied] + np.where(side % 2, -1, 1) * tables[side]
    return part.match(layout._replace(source=source), layout)


def _across(layout: Layout, partner: Ints) -> Ints:
    """By term: for the earlier side of a tie, the other term and its cluster; else −1."""
    other = layout.cell_start.searchsorted(partner[layout.cell_start[:-1]], side="right") - 1
    other[other < np.arange(len(other))] = -1
    return np.stack([other, layout.term_start.searchsorted(other, side="right") - 1], axis=1)


def _possible(layout: Layout, forbidden: Bools, needed: Floats, partner: Ints) -> Bools:
    """`possible_entries`, where a cell of a tie is forbidden once its partner is out of reach."""
    while True:
        alive = possible_entries(layout, forbidden, needed)
        reached = tally(layout, alive.astype(float)) > 0
        if not (alone := reached & (partner >= 0) & ~reached[partner]).any():
            return alive
        forbidden = forbidden | alone
