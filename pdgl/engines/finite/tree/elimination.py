"""A junction tree of the terms' scopes, by greedy minimum-fill elimination."""

import math
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Floats, Ints


class Tree(NamedTuple):
    """Cliques in post-order. The last is the top: it has no variables and joins all components.

    Clique k holds `scope[scope_start[k]:scope_start[k + 1]]`, and the first `shared[k]` of these
    are also in its parent.
    """

    parent: Ints
    scope_start: Ints
    scope: Ints
    shared: Ints
    home: Ints  # for each term, a clique that holds its hidden variables; −1 if it is left out


class Elimination(NamedTuple):
    """The hidden variables in order, and each one's neighbours when its turn came."""

    order: Ints
    near_start: Ints
    near: Ints
    entries: float  # of all cliques; inf if the last was past the limit, which ended the order


_RETRIES = 24
_ENTRIES_PER_RETRY = 200  # for each variable: a retry is then cheap beside solving on the tree


def best_elimination(
    scope_start: Ints, scope: Ints, placed: Bools, hidden: Bools, weight: Floats, limit: float
) -> Elimination:
    """`eliminate`, tried again with ties broken at random where the tree is large."""

    best = eliminate(scope_start, scope, placed, hidden, weight, weight, limit)
    for retry in range(_RETRIES):
        hopeless = best.entries == math.inf and retry >= 3
        if hopeless or best.entries <= (retry + 1) * _ENTRIES_PER_RETRY * (len(weight) + 20):
            break
        jittered = weight * np.random.default_rng(retry).uniform(0.8, 1.2, len(weight))
        found = eliminate(scope_start, scope, placed, hidden, weight, jittered, limit)
        best = found if found.entries < best.entries else best
    return best


@kernel
def eliminate(
    scope_start: Ints,
    scope: Ints,
    placed: Bools,
    hidden: Bools,
    log_size: Floats,
    weight: Floats,
    limit: float,
) -> Elimination:
    """The next variable is the one that adds fewest edges, and then the least `weight` of clique.

    Triangles are counted as edges come and go, so a step costs only what it changes.
    """
    n = len(hidden)
    edges = {-1}
    head, degree, triangles = np.full(n, -1), np.full(n, 0), np.full(n, 0)
    following, neighbour = [0], [0]  # linked adjacency lists
    load, gone = weight.copy(), ~hidden
    version, touched = np.full(n, 0), [0]

    def around(v: int, found: list[int]) -> None:
        """List v's neighbours, and unlink those that are gone."""
        found.clear()
        previous, at = -1, head[v]
        while at >= 0:
            if not gone[neighbour[at]]:
                found.append(neighbour[at])
                previous = at
            elif previous < 0:
                head[v] = following[at]
            else:
                following[previous] = following[at]
            at = following[at]

    members, others = [0], [0]
    heap = [(0, 0.0, 0, 0)]
    order, near_start, near = [0], [0], [0]
    for emptied in (order, near, touched):
        emptied.clear()
    heap.clear()
    term, terms, remaining, entries = 0, len(placed), hidden.sum(), 0.0
    while remaining:
        # Each pass joins one set of variables: first the terms' scopes, then the cliques.
        leaving = -1
        members.clear()
        if term < terms:
            for i in range(scope_start[term], scope_start[term + 1]):
                if placed[term] and hidden[scope[i]]:
                    members.append(scope[i])
        elif term > terms:
            _, _, leaving, seen = heappop(heap)
            if gone[leaving] or seen != version[leaving]:
                continue
            around(leaving, members)
            order.append(leaving)
            size = log_size[leaving]
            for v in members:
                near.append(v)
                size += log_size[v]
            near_start.append(len(near))
            entries += math.exp(size) if size <= limit else math.inf
            if size > limit:
                break
        for i, a in enumerate(members):
            for j in range(i):
                b = members[j]
                if min(a, b) * n + max(a, b) in edges:
                    continue
                few, many = (a, b) if degree[a] < degree[b] else (b, a)
                around(few, others)
                for c in others:
                    if min(c, many) * n + max(c, many) in edges:
                        triangles[a] += 1
                        triangles[b] += 1
                        triangles[c] += 1
                        if leaving >= 0:
                            touched.append(c)
                edges.add(min(a, b) * n + max(a, b))
                for u, v in ((a, b), (b, a)):
                    following.append(head[u])
                    neighbour.append(v)
                    head[u] = len(neighbour) - 1
                    degree[u] += 1
                    load[u] += weight[v]
        if leaving >= 0:
            gone[leaving] = True
            remaining -= 1
            for v in members:
                degree[v] -= 1
                triangles[v] -= len(members) - 1
                load[v] -= weight[leaving]
                touched.append(v)
        if term == terms:
            for v in range(n):
                touched.append(v)
        term += 1
        for v in touched:
            if not gone[v] and version[v] != term:
                version[v] = term
                fill = degree[v] * (degree[v] - 1) // 2 - triangles[v]
                heappush(heap, (fill, round(load[v], 6), v, term))
        touched.clear()
    return Elimination(np.array(order), np.array(near_start), np.array(near), entries)


@kernel
def join(
    order: Ints, near_start: Ints, near: Ints, scope_start: Ints, scope: Ints, placed: Bools, n: int
) -> Tree:
    """The tree of an elimination's maximal cliques, over `n` variables."""
    steps = len(order)
    rank = np.full(n, steps)
    for step in range(steps):
        rank[order[step]] = step

    # A step whose clique is just a child's separator is absorbed by that child. A clique goes by
    # its last step, whose neighbours are its separator. The top is step `steps`.
    above, absorbs = np.full(steps + 1, steps), np.full(steps + 1, -1)
    for step in range(steps):
        for i in range(near_start[step], near_start[step + 1]):
            above[step] = min(above[step], rank[near[i]])
        up, width = above[step], near_start[step + 1] - near_start[step]
        if up < steps and width == near_start[up + 1] - near_start[up] + 1:
            absorbs[up] = step
    last = np.full(steps + 1, steps)
    for step in range(steps - 1, -1, -1):
        last[step] = last[above[step]] if absorbs[above[step]] == step else step

    # Post-order numbers, from the size of each subtree.
    subtree = np.full(steps + 1, 1)
    for step in range(steps):
        if last[step] == step:
            subtree[last[above[step]]] += subtree[step]
    count = subtree[steps]
    number, free = np.full(steps + 1, count - 1), np.full(steps + 1, count - 2)
    parent, final = np.full(count, -1), np.full(count, steps)
    for step in range(steps - 1, -1, -1):
        if last[step] == step:
            up = last[above[step]]
            number[step], free[step] = free[up], free[up] - 1
            free[up] -= subtree[step]
            parent[number[step]], final[number[step]] = number[up], step

    starts, shared = np.full(count + 1, 0), np.full(count, 0)
    variables = np.full(len(near) + steps, 0)
    at = 0
    for k in range(count - 1):
        step = final[k]
        shared[k] = near_start[step + 1] - near_start[step]
        for i in range(near_start[step], near_start[step + 1]):
            variables[at] = near[i]
            at += 1
        while step >= 0:
            variables[at] = order[step]
            at += 1
            step = absorbs[step]
        starts[k + 1] = at
    starts[count] = at

    home = np.full(len(placed), -1)
    for term in range(len(placed)):
        if placed[term]:
            first = steps
            for i in range(scope_start[term], scope_start[term + 1]):
                first = min(first, rank[scope[i]])
            home[term] = number[last[first]]
    return Tree(parent, starts, variables[:at], shared, home)
