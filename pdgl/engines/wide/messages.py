"""Dual ascent on a cluster graph: the kernels of `relaxation.py`.

Each cluster has a belief b of its own, and an energy that is the sum of its cells' potentials, less
the message that it passes up, plus those of its children. A round takes a proximal step in every
belief, and then maximises that step's dual over each cpd, multiplier and message in turn.
"""

import math

import numpy as np

from pdgl.engines.finite.solvers.certificate import Objective
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints

_FAINTEST = -40.0  # the least log of a conditional or of a group's mass, so that it can recover
_TINY = 1e-280


@kernel
def advance(
    layout: Layout,
    energy: Floats,
    message: Floats,
    temperature: Floats,
    epsilon: float,
    under: Ints,
    belief: Floats,
) -> Floats:
    """b ← argmin E[energy] − temperature·H(cluster | separator) + ε·KL(b ‖ the last b), in each
    cluster. `under` is `top_groups`. Gives those entropies, and uses up `energy`."""
    bounds, entropy = layout.group_entries, np.zeros(len(layout.parent))
    level, inner = np.empty(len(message)), np.empty(len(message))
    highest, total = np.empty(len(layout.mass)), np.empty(len(layout.mass))
    for k in range(len(layout.parent)):
        up = layout.parent[k]
        if up >= 0:
            above = energy[layout.entry_start[up] : layout.entry_start[up + 1]]
            link = layout.link[layout.link_start[k] :]
            for i in range(len(above)):
                above[i] += message[link[i]]
        cooling = 1 / (epsilon + temperature[k])
        for row in range(len(highest)):
            highest[row], total[row] = -math.inf, 0.0
        for g in range(layout.group_start[k], layout.group_start[k + 1]):
            first, end = np.uint64(bounds[g]), np.uint64(bounds[g + 1])
            most, mass, surprise = -math.inf, 0.0, 0.0
            for i in range(first, end):
                energy[i] = (epsilon * math.log(max(belief[i], _TINY)) - energy[i]) * cooling
                most = max(most, energy[i])
            for i in range(first, end):
                excess = max(energy[i] - most, _FAINTEST)
                belief[i] = math.exp(excess) if excess < 0 else 1.0
                mass += belief[i]
                surprise -= belief[i] * excess
            for i in range(first, end):
                belief[i] /= mass
            log_mass = math.log(mass)
            inner[g] = surprise / mass + log_mass
            level[g] = ((most + log_mass) / cooling + message[g]) / epsilon
            highest[under[g]] = max(highest[under[g]], level[g])
        for g in range(layout.group_start[k], layout.group_start[k + 1]):
            level[g] = math.exp(max(level[g] - highest[under[g]], _FAINTEST))
            total[under[g]] += level[g]
        for g in range(layout.group_start[k], layout.group_start[k + 1]):
            mass = level[g] * layout.mass[under[g]] / total[under[g]]
            entropy[k] += mass * inner[g]
            for i in range(np.uint64(bounds[g]), np.uint64(bounds[g + 1])):
                belief[i] *= mass
    return entropy


@kernel
def _gather(own: Floats, bins: Ints, first: int, end: int, sums: Floats) -> None:
    for b in range(first, end):
        sums[b] = _TINY
    for i in range(len(own)):
        sums[bins[i]] += own[i]


@kernel
def _scale(own: Floats, bins: Ints, factor: Floats) -> None:
    for i in range(len(own)):
        own[i] *= factor[bins[i]]


@kernel
def reconcile(
    layout: Layout,
    objective: Objective,
    partner: Ints,
    across: Ints,
    epsilon: float,
    belief: Floats,
    log_q: Floats,
    multiplier: Floats,
    message: Floats,
) -> None:
    """Visit the clusters from the leaves up, and update the last four in place.

    A tie is two terms with opposite multipliers. `partner` pairs their cells, and `across` has, for
    the first of them, the other and its cluster. Both beliefs move to the geometric mean of their
    marginals, as do a cluster and its parent. Terms are fitted as in `scaling.sweep`.
    """
    _, curvature, share, _ = objective
    entry_start, bounds, line = layout.entry_start, layout.group_entries, layout.line
    factor, per_line, means = np.empty(len(line)), np.empty(len(line)), np.empty(len(line))
    passed = np.empty(len(message))
    for k in range(len(layout.parent)):
        own = belief[entry_start[k] : entry_start[k + 1]]
        for t in range(layout.term_start[k], layout.term_start[k + 1]):
            first, end = layout.cell_start[t], layout.cell_start[t + 1]
            falls, other, there = layout.cell_map[layout.map_start[t] :], across[t, 0], across[t, 1]
            active = other >= 0
            for c in range(first, end):
                active |= curvature[c] > 0 or share[c] > 0
            if not active:
                continue
            _gather(own, falls, first, end, factor)
            if other >= 0:
                theirs = belief[entry_start[there] : entry_start[there + 1]]
                lands = layout.cell_map[layout.map_start[other] :]
                _gather(
                    theirs, lands, layout.cell_start[other], layout.cell_start[other + 1], factor
                )
                for c in range(first, end):
                    factor[c] = math.sqrt(factor[partner[c]] / factor[c])
                    factor[partner[c]] = 1 / factor[c]
                    multiplier[c] += epsilon * math.log(factor[c])
                    multiplier[partner[c]] = -multiplier[c]
                _scale(theirs, lands, factor)
            else:
                _gather(factor[first:end], line[first:end], first, end, per_line)
                for c in range(first, end):
                    observed = math.log(factor[c] / per_line[line[c]])
                    if share[c] > 0:
                        factor[c] = math.log(share[c]) - observed
                    else:
                        mixed = epsilon * observed + curvature[c] * log_q[c]
                        factor[c] = mixed / (epsilon + curvature[c])
                for c in range(first, end):
                    means[c] = 0
                for c in range(first, end):
                    means[line[c]] += share[c] * factor[c] if share[c] > 0 else math.exp(factor[c])
                for c in range(first, end):
                    if share[c] > 0:
                        change = factor[c] - means[line[c]]
                        multiplier[c] += epsilon * change
                    else:
                        fitted = factor[c] - math.log(means[line[c]])
                        change, log_q[c] = curvature[c] * (log_q[c] - fitted) / epsilon, fitted
                    factor[c] = math.exp(min(change, -_FAINTEST))
            _scale(own, falls, factor)

        up = layout.parent[k]
        if up >= 0:
            above = belief[entry_start[up] : entry_start[up + 1]]
            link = layout.link[layout.link_start[k] :]
            _gather(above, link, layout.group_start[k], layout.group_start[k + 1], passed)
            for g in range(layout.group_start[k], layout.group_start[k + 1]):
                mass = _TINY
                for i in range(np.uint64(bounds[g]), np.uint64(bounds[g + 1])):
                    mass += belief[i]
                ratio = math.sqrt(passed[g] / mass)
                for i in range(np.uint64(bounds[g]), np.uint64(bounds[g + 1])):
                    belief[i] *= ratio
                message[g] += epsilon * math.log(ratio)
                passed[g] = 1 / ratio
            _scale(above, link, passed)
