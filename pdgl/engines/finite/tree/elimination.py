"""A junction tree of the terms' scopes, by greedy minimum-fill elimination."""

import math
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
_NO_HANDICAP = np.zeros(0)
_UNIT = 2.0**20  # Log sizes are whole numbers, this many to a nat, so that their sums are exact.
_LAST = 2**62  # the key of a variable that is gone
_SCATTER = 0x2545F4914F6CDD1D  # an odd number with well-mixed bits, for hashing


def best_elimination(
    scope_start: Ints, scope: Ints, placed: Bools, hidden: Bools, log_size: Floats, limit: float
) -> Elimination:
    """`eliminate`, tried again with random handicaps where the tree is large."""
    best = eliminate(scope_start, scope, placed, hidden, log_size, limit)
    for retry in range(_RETRIES):
        hopeless = best.entries == math.inf and retry >= 3
        if hopeless or best.entries <= (retry + 1) * _ENTRIES_PER_RETRY * (len(hidden) + 20):
            break
        handicap = np.random.default_rng(retry).uniform(0.8, 1.2, len(hidden))
        found = eliminate(scope_start, scope, placed, hidden, log_size, limit, handicap)
        best = found if found.entries < best.entries else best
    return best


def eliminate(
    scope_start: Ints,
    scope: Ints,
    placed: Bools,
    hidden: Bools,
    log_size: Floats,
    limit: float,
    handicap: Floats = _NO_HANDICAP,
) -> Elimination:
    """The next variable is the one that adds fewest edges, and then has the smallest clique.

    With a `handicap`, a variable's edges are multiplied by that and shared among its clique.
    """
    graph = scope_start, scope, placed, hidden, log_size, handicap
    room = 1 << (2 * len(scope) + 64).bit_length()
    order, near_start = np.zeros((2, len(hidden) + 1), np.int64)
    while True:
        near = np.empty(room, np.int64)
        steps, entries = _eliminate(*graph, limit, order, near_start, near)
        if steps >= 0:
            edges = near[: near_start[steps]]
            return Elimination(order[:steps], near_start[: steps + 1], edges, entries)
        room *= 4


@kernel
def _eliminate(
    scope_start: Ints,
    scope: Ints,
    placed: Bools,
    hidden: Bools,
    log_size: Floats,
    handicap: Floats,
    limit: float,
    order: Ints,
    near_start: Ints,
    near: Ints,
) -> tuple[int, float]:
    """Fill in the last three. Returns the steps and the entries, or −1 steps if there are more
    edges than `near` has room for, which is a power of 2.

    Triangles are counted as edges come and go, so a step costs only what it changes.
    """
    n, room, leaves = len(hidden), len(near), 1
    while leaves <= n:
        leaves *= 2
    edges = np.full(2 * room, 0)  # a hash table
    following, neighbour = np.full(2 * room + 1, 0), np.full(2 * room + 1, 0)  # lists that end at 0
    head, degree, triangles = np.full(n, 0), np.full(n, 0), np.full(n, 0)
    weight, load, members = np.full(n, 0), np.full(n, 0), np.full(n, 0)
    others, stale, is_stale = np.full(n, 0), np.full(n, 0), np.full(n, 0)
    key, winner = np.full(leaves, 0), np.full(2 * leaves, 0)  # a tournament for the least key
    variables = stales = 0
    for v in range(leaves):
        key[v], winner[leaves + v] = _LAST, v
        if v < n and hidden[v]:
            weight[v] = load[v] = int(log_size[v] * _UNIT + 0.5)
            key[v], is_stale[v], stale[stales] = 0, 1, v
            variables = stales = stales + 1
    for node in range(leaves - 1, 0, -1):
        winner[node] = winner[2 * node]

    links, steps, entries, term = 0, 0, 0.0, 0
    while steps < variables:
        # Each pass joins one set of variables: first the terms' scopes, then the cliques.
        leaving, count = -1, 0
        if term < len(placed):
            for i in range(scope_start[term], scope_start[term + 1]):
                if placed[term] and hidden[scope[i]]:
                    members[count] = scope[i]
                    count += 1
            term += 1
        else:
            for i in range(stales):
                v = stale[i]
                if key[v] < _LAST:
                    fill = degree[v] * (degree[v] - 1) // 2 - triangles[v]
                    if len(handicap):
                        fill = int(16 * fill * handicap[v] / (degree[v] + 1)) + (fill > 0)
                    key[v] = (min(fill, 2**29) << 32) + min(load[v], 2**32 - 1)
                is_stale[v], node = 0, (leaves + v) >> 1
                while node:
                    left, right = winner[2 * node], winner[2 * node + 1]
                    winner[node] = left if key[left] <= key[right] else right
                    node >>= 1
            order[steps] = leaving = winner[1]
            count = _around(leaving, head, following, neighbour, key, members)
            size = log_size[leaving]
            for i in range(count):
                near[near_start[steps] + i] = members[i]
                size += log_size[members[i]]
            near_start[steps + 1] = near_start[steps] + count
            steps += 1
            if size > limit:
                return steps, math.inf
            entries += math.exp(size)
            stales = 0
        has_fill = leaving < 0 or key[leaving] >> 32 > 0
        for i in range(count if has_fill else 0):
            for j in range(i):
                a, b = members[i], members[j]
                slot = _slot(edges, a, b)
                if edges[slot]:
                    continue
                if links == 2 * room:
                    return -1, 0.0
                few, many = (a, b) if degree[a] < degree[b] else (b, a)
                for k in range(_around(few, head, following, neighbour, key, others)):
                    c = others[k]
                    if edges[_slot(edges, c, many)]:
                        triangles[a] += 1
                        triangles[b] += 1
                        triangles[c] += 1
                        if not is_stale[c]:
                            is_stale[c], stale[stales] = 1, c
                            stales += 1
                edges[slot] = (max(a, b) << 32) + min(a, b)
                for _ in range(2):
                    links += 1
                    following[links], neighbour[links], head[a] = head[a], b, links
                    degree[a] += 1
                    load[a] += weight[b]
                    a, b = b, a
        if leaving >= 0:
            key[leaving], members[count] = _LAST, leaving
            for i in range(count + 1):
                v = members[i]
                degree[v] -= 1
                triangles[v] -= count - 1
                load[v] -= weight[leaving]
                if not is_stale[v]:
                    is_stale[v], stale[stales] = 1, v
                    stales += 1
    return steps, entries


@kernel
def _slot(edges: Ints, a: int, b: int) -> int:
    """Where the edge between a and b is in the hash table, or would go."""
    code, mask = (max(a, b) << 32) + min(a, b), len(edges) - 1
    slot = (np.uint64(code) * np.uint64(_SCATTER)) >> np.uint64(32)
    at = int(np.int64(slot) & mask)
    while edges[at] != 0 and edges[at] != code:
        at = (at + 1) & mask
    return at


@kernel
def _around(v: int, head: Ints, following: Ints, neighbour: Ints, key: Ints, found: Ints) -> int:
    """List v's neighbours and count them, and unlink those that are gone."""
    count, previous, at = 0, 0, head[v]
    while at:
        if key[neighbour[at]] < _LAST:
            found[count], previous = neighbour[at], at
            count += 1
        elif previous:
            following[previous] = following[at]
        else:
            head[v] = following[at]
        at = following[at]
    return count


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
