"""Divide the hidden variables into blocks that each have a small junction tree.

Blocks merge greedily, the most strongly coupled first, so the terms that are cut are weak ones.
"""

import math
from collections import defaultdict
from heapq import heapify, heappop, heappush
from itertools import combinations

import numpy as np

from pdgl.engines.budget import Allowance
from pdgl.engines.finite.tree.elimination import eliminate
from pdgl.engines.wide.parts import Loose, Part
from pdgl.ir.arrays import Floats, Ints

Couplings = dict[tuple[int, int], float]

_DEEPEST = 6.0  # nats below a table's highest number, past which all count alike
_ZEROS = 10.0  # Cutting a term with zeros rules states out, so its coupling counts this much more.


def couplings(part: Part) -> Couplings:
    """For each pair of hidden variables, how much β·log p depends on the two together: the mean
    square of its interaction, summed over terms. It is inf where a hard term holds both."""
    problem, terms = part.loose.problem, part.loose.terms
    scopes, sizes, hidden = problem.terms.scopes, problem.seen.sizes, problem.forest.hidden
    owner, count = problem.terms.term[part.layout.source], len(scopes.width)
    beta = np.zeros(count)
    np.maximum.at(beta, owner, np.abs(np.nan_to_num(part.piece.beta, posinf=part.scale)))
    hard = np.bincount(owner, part.objective.share, count) > 0
    by_shape: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for t in terms.tolist():
        scope = scopes.scope[scopes.start[t] : scopes.start[t + 1]]
        by_shape[tuple(sizes[scope].tolist())].append(t)
    found: Couplings = defaultdict(float)
    for shape, members in by_shape.items():
        log = problem.numbers.log[scopes.table_start[members, None] + np.arange(math.prod(shape))]
        factor = beta[members] * np.where((log == -math.inf).any(axis=1), _ZEROS, 1)
        highest = np.nan_to_num(log.max(axis=1, keepdims=True), neginf=0)
        table = np.maximum(log - highest, -_DEEPEST).reshape(-1, *shape)
        variables = scopes.scope[scopes.start[members, None] + np.arange(len(shape))]
        for i, j in combinations(range(len(shape)), 2):
            left = table - table.mean(axis=i + 1, keepdims=True)
            left = left - left.mean(axis=j + 1, keepdims=True)
            strength = factor * np.square(left).reshape(len(members), -1).mean(axis=1)
            pairs = np.sort(variables[:, [i, j]], axis=1)
            both = hidden[pairs].all(axis=1)
            strength = np.where(hard[members], math.inf, strength)[both]
            for (u, v), amount in zip(pairs[both].tolist(), strength.tolist(), strict=True):
                found[u, v] += amount
    return found


def partition(loose: Loose, coupled: Couplings, density: float, left: Allowance) -> Ints | None:
    """Each variable's block, such that a block's tree has at most `density` entries for each of its
    variables. Hard terms are never cut: it is None if they alone need more than that in all."""
    log_size = loose.log_size
    block = np.arange(len(log_size))
    members = {v: [v] for v in loose.hidden.tolist()}
    near: dict[int, dict[int, float]] = {v: {} for v in members}
    for (u, v), strength in coupled.items():
        near[u][v] = near[v][u] = strength

    def merge(a: int, b: int) -> int:
        a, b = (a, b) if len(members[a]) >= len(members[b]) else (b, a)
        block[members[b]] = a
        members[a] += members.pop(b)
        for c, strength in near.pop(b).items():
            del near[c][b]
            if c != a:
                near[a][c] = near[c][a] = near[a].get(c, 0) + strength
        return a

    def pull(a: int, b: int) -> float:
        return -near[a][b] / math.sqrt(len(members[a]) * len(members[b]))

    for (u, v), strength in coupled.items():
        if strength == math.inf and block[u] != block[v]:
            merge(int(block[u]), int(block[v]))
    room = density * len(loose.hidden)
    if sum(_entries(loose, own, room) for own in members.values() if len(own) > 1) > room:
        return None

    heap = [(pull(a, b), a, b) for a in near for b in near[a] if a < b]
    heapify(heap)
    refused: set[tuple[int, int]] = set()
    while heap:
        key, a, b = heappop(heap)
        if b not in near.get(a, ()) or (a, b) in refused or key != pull(a, b):
            continue
        if left.seconds <= 0:
            break
        joint = members[a] + members[b]
        allowed = density * len(joint)
        if (
            log_size[joint].sum() > math.log(allowed / 2)
            and _entries(loose, joint, allowed) > allowed
        ):
            refused.add((a, b))
            continue
        a = merge(a, b)
        for c in near[a]:
            heappush(heap, (pull(a, c), min(a, c), max(a, c)))
    return block


def _entries(loose: Loose, variables: list[int], limit: float) -> float:
    """Of the tree over these variables alone; inf if one clique has more than `limit`."""
    own = np.array(sorted(variables))
    taken = np.concatenate([loose.slots_of[v] for v in variables])
    taken.sort()
    clique = loose.clique[taken]
    bounds = np.concatenate([[0], 1 + (clique[1:] != clique[:-1]).nonzero()[0], [len(taken)]])
    log_size: Floats = loose.log_size[own]
    everything = np.ones(len(bounds) - 1, bool), np.ones(len(own), bool)
    scope = own.searchsorted(loose.tree.scope[taken])
    return eliminate(bounds, scope, *everything, log_size, math.log(limit)).entries
