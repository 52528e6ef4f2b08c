"""The junction tree."""

import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pdgl.engines.finite.tree.elimination import best_elimination, join

N = 12
scopes = st.lists(st.lists(st.integers(0, N - 1), min_size=1, max_size=4, unique=True), max_size=15)


@given(scopes)
def test_the_tree_covers_every_scope_and_keeps_each_variable_connected(terms):
    start = np.cumsum([0, *map(len, terms)])
    scope, placed = np.array([v for term in terms for v in term], int), np.ones(len(terms), bool)
    order, near_start, near, _ = best_elimination(
        start, scope, placed, np.ones(N, bool), np.ones(N), 99.0
    )
    tree = join(order, near_start, near, start, scope, placed, N)
    cliques = np.split(tree.scope, tree.scope_start[1:-1])
    graph = nx.Graph(enumerate(tree.parent[:-1].tolist()))
    assert all(set(term) <= set(cliques[k]) for term, k in zip(terms, tree.home, strict=True))
    for v in range(N):
        assert nx.is_connected(graph.subgraph(k for k, c in enumerate(cliques) if v in c))
    for k, up in enumerate(tree.parent[:-1]):
        assert k < up
        assert set(cliques[k][: tree.shared[k]]) == set(cliques[k]) & set(cliques[up])
