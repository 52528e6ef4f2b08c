"""One sweep of iterative scaling: visit each clique, and fit each of its terms in turn.

With μ ∝ exp(Σ θ) and θ = (what is held fixed − curvature·log q + λ) / τ, the dual is maximised
exactly over one term's q or λ by

    log q ← (τ·log μ(t|s) + curvature·log q) / (τ + curvature), normalised
    λ ← λ + τ·log(share / μ(t|s)), centred

All of it is in logs, since the certificate needs q even where μ has underflowed.
"""

import math

import numpy as np

from pdgl.engines.finite.solvers.certificate import Objective
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import collect, spread
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints

_NEGLIGIBLE = -36.0  # exp of this is lost in a sum with 1


def gibbs(layout: Layout, theta: Floats) -> tuple[Floats, Floats]:
    """−log μ(entry | group), which a sweep starts from, and μ(entry | group), for μ ∝ exp(Σ θ)."""
    surprise = spread(layout, -theta)
    return surprise, collect(layout, surprise, 1.0)[1]


@kernel
def log_tally(logs: Floats, bins: Ints, first: int, end: int, out: Floats, sums: Floats) -> None:
    """out[b] = log Σ exp(logs[i]) over the i with bins[i] = b, for b in first:end."""
    for b in range(first, end):
        out[b], sums[b] = -math.inf, 0.0
    for i in range(len(logs)):
        out[bins[i]] = max(out[bins[i]], logs[i])
    for i in range(len(logs)):
        excess = logs[i] - out[bins[i]]
        if excess == 0:
            sums[bins[i]] += 1
        elif excess > _NEGLIGIBLE:
            sums[bins[i]] += math.exp(excess)
    for b in range(first, end):
        if sums[b] > 1:
            out[b] += math.log(sums[b])


@kernel
def sweep(
    layout: Layout,
    objective: Objective,
    surprise: Floats,
    tau: float,
    theta: Floats,
    log_q: Floats,
    multiplier: Floats,
) -> float:
    """Update the last three in place, given −log μ(entry | group) under `theta`, which is used up.

    Returns Σ μ(cell)·(change of θ)²: twice the KL that the updates moved μ by, to second order.
    """
    _, curvature, share, _ = objective
    entry_start, bounds, line = layout.entry_start, layout.group_entries, layout.line
    cells, groups, top = len(theta), len(bounds) - 1, len(layout.parent) - 1
    logs, agreed, fresh = surprise, np.empty(groups), np.empty(groups)
    marginal, change, per_line = np.empty(cells), np.zeros(cells), np.empty(cells)
    sums = np.empty(max(cells, groups))
    group = np.empty(len(logs), np.uint32)
    for g in range(groups):
        for i in range(bounds[g], bounds[g + 1]):
            group[i] = g
    for g in range(len(layout.mass)):
        agreed[groups - len(layout.mass) + g] = math.log(layout.mass[g])

    at, moved = top, 0.0
    for k in range(top, -1, -1):
        own = logs[entry_start[k] : entry_start[k + 1]]
        up = layout.parent[k]
        if k < top:
            if up < 0:
                continue
            while at != up:  # Carry the news from the last clique up to this one's parent.
                first, end = layout.group_start[at], layout.group_start[at + 1]
                below = slice(entry_start[at], entry_start[at + 1])
                log_tally(logs[below], group[below], first, end, fresh, sums)
                link, at = layout.link[layout.link_start[at] :], layout.parent[at]
                above = logs[entry_start[at] : entry_start[at + 1]]
                for i in range(len(above)):
                    above[i] += fresh[link[i]] - agreed[link[i]]
            first, end = layout.group_start[k], layout.group_start[k + 1]
            above = logs[entry_start[up] : entry_start[up + 1]]
            log_tally(above, layout.link[layout.link_start[k] :], first, end, agreed, sums)
        at = k
        for i in range(entry_start[k], entry_start[k + 1]):
            logs[i] = agreed[group[i]] - surprise[i]

        for t in range(layout.term_start[k], layout.term_start[k + 1]):
            first, end = layout.cell_start[t], layout.cell_start[t + 1]
            active = False
            for c in range(first, end):
                active |= curvature[c] > 0 or share[c] > 0
            if not active:
                continue
            falls = layout.cell_map[layout.map_start[t] :]
            log_tally(own, falls, first, end, marginal, sums)
            log_tally(marginal[first:end], line[first:end], first, end, per_line, sums)
            for c in range(first, end):
                observed = marginal[c] - per_line[line[c]]
                if share[c] > 0:
                    change[c] = math.log(share[c]) - observed
                else:
                    change[c] = (tau * observed + curvature[c] * log_q[c]) / (tau + curvature[c])
            log_tally(change[first:end], line[first:end], first, end, per_line, sums)
            for c in range(first, end):
                sums[c] = 0
            for c in range(first, end):
                sums[line[c]] += share[c] * change[c]
            for c in range(first, end):
                if share[c] > 0:
                    change[c] -= sums[line[c]]
                    multiplier[c] += tau * change[c]
                else:
                    fitted = change[c] - per_line[line[c]]
                    change[c], log_q[c] = curvature[c] * (log_q[c] - fitted) / tau, fitted
                theta[c] += change[c]
                moved += math.exp(marginal[c]) * change[c] * change[c]
            for i in range(len(own)):
                own[i] += change[falls[i]]
    return moved
