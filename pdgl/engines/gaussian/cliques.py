"""A tree of cliques over coordinates, in which each of some groups of them has a home."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

from pdgl.engines.gaussian.groups import by_key
from pdgl.engines.gaussian.limits import CLIQUE_NUMBERS, FACTOR_WORK, TooLarge
from pdgl.engines.gaussian.system import Matrix, arrays_of
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Ints


class Cliques(NamedTuple):
    """Children come before parents. Clique c holds `scope[start[c]:start[c + 1]]`, the last to be
    eliminated first. The first `shared[c]` are in its parent too, and the rest are its *own*.

    *Blocks* are one square matrix for each clique, laid end to end from `square[c]`.
    """

    start: Ints
    scope: Ints
    shared: Ints
    parent: Ints  # −1 for a root
    square: Ints
    above: Ints  # like `scope`: the place in the parent's
    rank: Ints  # by coordinate: its turn to be eliminated
    owner: Ints  # by coordinate
    place: Ints  # by coordinate: in its owner's scope


class Local(NamedTuple):
    """Linear functions, as the rows of a sparse matrix whose columns are places in their homes."""

    start: Ints
    place: Ints
    value: np.ndarray
    home: Ints  # −1 for one that is 0


def cliques_for(groups: Matrix, late: Bools) -> Cliques:
    """The `late` coordinates are eliminated after all others. The rest go in their own order if
    that keeps each clique within a group, as in a time series."""
    if np.square(np.diff(groups.indptr), dtype=float).sum() > FACTOR_WORK:
        raise TooLarge("its arcs each join too many numbers")
    tree = _in_order(groups, by_key(late.astype(np.int64)), strict=True)
    tree = tree or _in_order(groups, _minimum_degree(groups, late), strict=False)
    if tree is None or (np.diff(tree.start).astype(float) ** 3).sum() > FACTOR_WORK:
        raise TooLarge("its graph is too wide")
    return tree


def homes(tree: Cliques, groups: Matrix) -> Ints:
    """For each row, a clique that holds all its columns; −1 if it has none."""
    owners = np.append(tree.owner[by_key(tree.rank)], -1)
    return owners[_leads(*arrays_of(groups)[:2], tree.rank)]


def localised(tree: Cliques, rows: Matrix, home: Ints) -> Local:
    start, columns, values = arrays_of(rows)
    return Local(start, _places(tree, start, columns, home), values, home)


def in_turn(rank: Ints, rows: Matrix) -> tuple[Ints, Ints]:
    """The rows by the turn of their first column to be eliminated, and those turns."""
    leads = _leads(*arrays_of(rows)[:2], rank)
    order = by_key(leads)
    return order, leads[order]


def _in_order(groups: Matrix, order: Ints, strict: bool) -> Cliques | None:
    rank, (group_start, members, _) = by_key(order), arrays_of(groups)
    turns = in_turn(rank, groups)
    start, scope, shared = _fill(
        group_start, rank[members], *turns, len(rank), CLIQUE_NUMBERS, strict
    )
    if start[-1] - shared.sum() < len(order):
        return None
    return _linked(start, order[scope], shared, rank)


@kernel
def _leads(start: Ints, columns: Ints, rank: Ints) -> Ints:
    """The least rank in each row; one past the last if it is empty."""
    leads = np.full(len(start) - 1, len(rank))
    for row in range(len(leads)):
        for at in range(start[row], start[row + 1]):
            leads[row] = min(leads[row], rank[columns[at]])
    return leads


@kernel
def place_in(start: Ints, scope: Ints, rank: Ints, c: int, coordinate: int) -> int:
    """Where a coordinate is in clique c. If it is not there, that place holds another."""
    first, size = start[c], start[c + 1] - start[c]
    while size > 1:
        half = size >> 1
        first += half * (rank[scope[first + half]] >= rank[coordinate])
        size -= half
    return int(first - start[c])


@kernel
def _places(tree: Cliques, start: Ints, columns: Ints, home: Ints) -> Ints:
    places, (first, scope), rank = np.full(len(columns), 0), tree[:2], tree.rank
    for row in range(len(home)):
        for at in range(start[row], start[row + 1] if home[row] >= 0 else 0):
            places[at] = place_in(first, scope, rank, home[row], columns[at])
    return places


@kernel
def _linked(start: Ints, scope: Ints, shared: Ints, rank: Ints) -> Cliques:
    owner, place, above = np.full(len(rank), 0), np.full(len(rank), 0), np.full(len(scope), 0)
    parent, square = np.full(len(shared), -1), np.full(len(start), 0)
    for c in range(len(shared)):
        square[c + 1] = square[c] + (start[c + 1] - start[c]) * (start[c + 1] - start[c])
        for at in range(start[c] + shared[c], start[c + 1]):
            owner[scope[at]], place[scope[at]], above[at] = c, at - start[c], at - start[c]
    for c in range(len(shared)):
        for at in range(start[c], start[c] + shared[c]):
            parent[c] = owner[scope[start[c] + shared[c] - 1]]
            above[at] = place_in(start, scope, rank, parent[c], scope[at])
    return Cliques(start, scope, shared, parent, square, above, rank, owner, place)


def _minimum_degree(groups: Matrix, late: Bools) -> Ints:
    """SuperLU's order. Hubs go last, since it would take quadratic time over them."""
    graph = sparse.csr_array(groups.T @ groups)
    stages = 2 * late + (np.diff(graph.indptr) > 10 * np.sqrt(len(late)))
    orders = [np.flatnonzero(stages == stage) for stage in range(4)]
    for i, among in enumerate(orders):
        if len(among) > 2:
            part = graph if len(among) == len(late) else graph[among][:, among]
            # It gives the order only with a factorisation. This one drops every entry.
            nearly_diagonal = 1e-9 * (part != 0) + sparse.eye_array(len(among))
            symmetric = {"SymmetricMode": True}
            found = spilu(nearly_diagonal.tocsc(), permc_spec="MMD_AT_PLUS_A", options=symmetric)
            orders[i] = among[np.argsort(found.perm_c)]
    return np.concatenate(orders)


@kernel
def _fill(
    group_start: Ints, group: Ints, by_lead: Ints, leads: Ints, count: int, limit: int, strict: bool
) -> tuple[Ints, Ints, Ints]:
    """`start`, `scope` and `shared`, over turns. It stops once the blocks pass the limit, or if it
    is `strict` at a clique that no group holds.

    A coordinate's clique holds its groups and what its children pass up. If that is just what the
    one before it passed up, the two are one clique.
    """
    start, shared = np.full(count + 1, 0), np.full(count, 0)
    scope = np.empty(len(group) + count, np.int64)
    child, sibling = np.full(count, -1), np.full(count, -1)
    seen, found = np.full(count, -1), np.full(count, 0)
    taken, numbers, last = 0, 0, -1
    for turn in range(count):
        found[0], seen[turn], size, widest = turn, turn, 1, 1
        while taken < len(leads) and leads[taken] == turn:
            first, end = group_start[by_lead[taken]], group_start[by_lead[taken] + 1]
            for at in range(first, end):
                if seen[group[at]] != turn:
                    found[size], seen[group[at]], size = group[at], turn, size + 1
            taken, widest = taken + 1, max(widest, end - first)
        c = child[turn]
        follows = c >= 0 and c == last
        while c >= 0:
            for at in range(start[c], start[c] + shared[c]):
                if seen[scope[at]] != turn:
                    found[size], seen[scope[at]], size = scope[at], turn, size + 1
            widest, c = max(widest, shared[c]), sibling[c]
        if follows and shared[last] == size:
            shared[last] -= 1
        else:
            numbers += size * size
            if numbers > limit or (strict and size > widest):
                break
            last += 1
            start[last + 1], shared[last] = start[last] + size, size - 1
            if start[last + 1] > len(scope):
                scope = np.concatenate((scope, scope))
            for i in range(size):  # Insertion is no more work than the clique's block is.
                at = start[last] + i
                while at > start[last] and scope[at - 1] < found[i]:
                    scope[at] = scope[at - 1]
                    at -= 1
                scope[at] = found[i]
        if shared[last]:
            above = scope[start[last] + shared[last] - 1]
            sibling[last], child[above] = child[above], last
    return start[: last + 2], scope[: start[last + 1]], shared[: last + 1]
