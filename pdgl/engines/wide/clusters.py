"""A cluster graph of bounded width, by mini-bucket elimination.

Eliminating a variable joins all the scopes that hold it. Where that would pass the limit, they are
dealt into several clusters instead, and each eliminates the variable alone. The clusters still
form a tree, and *ties* ask those of one variable to agree on what they share.
"""

import math
from heapq import heapify, heappop, heappush
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pdgl.engines.finite.tree.elimination import Tree
from pdgl.engines.kernel import kernel
from pdgl.engines.wide.parts import Loose
from pdgl.ir.arrays import Floats, Ints

_HUB = 32  # A variable in more scopes than this has its priority renewed only when its turn comes.
_REACH = 8  # how many of a variable's clusters a scope or a tie is tried against


class Tie(NamedTuple):
    first: int
    second: int
    scope: list[int]


class Clusters(NamedTuple):
    """Children come before their parents. A cluster's last variable is the one it eliminates."""

    tree: Tree
    bucket: Ints  # by cluster: that variable's turn, with the top's last
    ties: list[Tie]


def mini_buckets(loose: Loose, limit: float) -> Clusters:
    """Clusters of at most exp(`limit`) joint states, or else of one term's. The next variable is
    the one whose scopes have the fewest joint states."""
    terms, scope = len(loose.tree.parent) - 1, loose.tree.scope
    ascending = scope[np.lexsort((scope, loose.clique))]
    start, flat, above, bucket, pairs, tie_start, tied = _deal(
        loose.tree.scope_start[:-1], ascending, loose.hidden, loose.log_size, limit
    )
    home = np.append(above[:terms], [len(bucket) - 1, -1])[loose.tree.home]
    shared = np.maximum(np.diff(start) - 1, 0)
    ends, common = pairs.reshape(-1, 2).tolist(), tied.tolist()
    runs = zip(ends, pairwise(tie_start.tolist()), strict=True)
    ties = [Tie(first, second, common[i:j]) for (first, second), (i, j) in runs]
    return Clusters(Tree(np.append(above[terms:], -1), start, flat, shared, home), bucket, ties)


@kernel
def _deal(
    term_start: Ints, term_scope: Ints, hidden: Ints, log_size: Floats, limit: float
) -> tuple[Ints, Ints, Ints, Ints, Ints, Ints, Ints]:
    """The clusters' variables, in runs; the cluster that takes each term and then each cluster's
    message; each cluster's turn; and the ties' pairs of clusters, and their variables in runs."""
    n, terms = len(log_size), len(term_start) - 1
    scopes = [term_scope[term_start[t] : term_start[t + 1]] for t in range(terms)]
    taken_by = [-1] * terms  # Each cluster's message is one more scope.
    holding, held = [[0][:0] for _ in range(n)], np.full(n, 0)  # The lists drop scopes late.
    for i in range(terms):
        for v in scopes[i]:
            holding[v].append(i)
            held[v] += 1
    latest, met = np.full(n, -1.0), np.full(n, 0)
    for v in hidden:
        latest[v] = _priority(holding[v], scopes, taken_by, log_size, met)
    heap = [(latest[v], v) for v in hidden]
    heapify(heap)

    start, flat, bucket, pairs, tie_start, tied = [0], [0][:0], [0][:0], [0][:0], [0], [0][:0]
    turn = 0
    while heap:
        key, v = heappop(heap)
        if latest[v] != key:
            continue
        now = _priority(holding[v], scopes, taken_by, log_size, met)
        if held[v] > _HUB and now > key:
            latest[v] = now
            heappush(heap, (now, v))
            continue
        latest[v], first = -1.0, len(bucket)

        # Each scope, largest first, joins the cluster that it enlarges least.
        hands, waiting = [hidden][:0], [(-_size(scopes[i], log_size), i) for i in holding[v]]
        heapify(waiting)
        while waiting:
            i = heappop(waiting)[1]
            best, least = len(hands), math.inf
            for j in range(max(0, len(hands) - _REACH), len(hands)):
                by = _size(_among(scopes[i], hands[j], False), log_size)
                if by < least and (not by or _size(hands[j], log_size) + by <= limit + 1e-9):
                    best, least = j, by
            if best == len(hands):
                hands.append(scopes[i])
            else:
                hands[best] = _merged(hands[best], _among(scopes[i], hands[best], False))
            taken_by[i] = first + best
            for u in scopes[i]:
                held[u] -= 1
        if not hands:
            hands.append(np.full(1, v))

        for i, joint in enumerate(hands):
            # Tie each cluster to the earlier ones, but for what a larger tie of its own covers.
            covered = [hidden][:0]
            for j in range(max(0, i - _REACH), i):
                heappush(waiting, (-float(len(_among(joint, hands[j], True))), j))
            while waiting:
                j = heappop(waiting)[1]
                common, is_new = _among(joint, hands[j], True), True
                for larger in covered:
                    is_new &= len(_among(common, larger, False)) > 0
                if is_new:
                    covered.append(common)
                    pairs.append(first + j)
                    pairs.append(first + i)
                    for u in common:
                        tied.append(u)
                    tie_start.append(len(tied))
            message = _among(joint, np.full(1, v), False)
            for u in message:
                holding[u].append(len(scopes))
                held[u] += 1
                flat.append(u)
            scopes.append(message)
            taken_by.append(-1)
            flat.append(v)
            start.append(len(flat))
            bucket.append(turn)
        for u in flat[start[first] :]:
            if u != v and held[u] <= _HUB:
                now = _priority(holding[u], scopes, taken_by, log_size, met)
                if now != latest[u]:
                    latest[u] = now
                    heappush(heap, (now, u))
        turn += 1

    above = np.array([len(bucket) if k < 0 else k for k in taken_by])
    start.append(len(flat))
    bucket.append(turn)
    return (
        np.array(start), np.array(flat), above, np.array(bucket),
        np.array(pairs), np.array(tie_start), np.array(tied),
    )  # fmt: skip


@kernel
def _priority(
    own: list[int], scopes: list[Ints], taken_by: list[int], log_size: Floats, met: Ints
) -> float:
    """The log size of all these scopes together, once those that are taken have been dropped from
    the list. `met` is scratch: zeros, one for each variable."""
    kept, total = 0, 0.0
    for at in range(len(own)):
        if taken_by[own[at]] < 0:
            own[kept] = own[at]
            kept += 1
    while len(own) > kept:
        own.pop()
    for i in own:
        for v in scopes[i]:
            total += 0.0 if met[v] else log_size[v]
            met[v] = 1
    for i in own:
        for v in scopes[i]:
            met[v] = 0
    return math.floor(total * 1e6 + 0.5) / 1e6


@kernel
def _size(scope: Ints, log_size: Floats) -> float:
    total = 0.0
    for v in scope:
        total += log_size[v]
    return total


@kernel
def _merged(left: Ints, right: Ints) -> Ints:
    """Of two sorted scopes with nothing in common."""
    found, i = np.empty(len(left) + len(right), np.int64), 0
    for at in range(len(found)):
        is_left = at - i == len(right) or (i < len(left) and left[i] < right[at - i])
        found[at] = left[i] if is_left else right[at - i]
        i += is_left
    return found


@kernel
def _among(scope: Ints, other: Ints, inside: bool) -> Ints:
    """The variables of a sorted scope that are `inside` another, or those that are not."""
    found, count, at = np.empty(len(scope), np.int64), 0, 0
    for v in scope:
        while at < len(other) and other[at] < v:
            at += 1
        if (at < len(other) and other[at] == v) == inside:
            found[count] = v
            count += 1
    return found[:count]
