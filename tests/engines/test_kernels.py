"""The junction tree."""

from itertools import combinations

import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pdgl.engines.finite.tree.elimination import best_elimination, eliminate, join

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


@given(st.integers(0, 10**6))
def test_each_step_of_an_elimination_adds_the_fewest_edges(seed):
    graph = nx.gnp_random_graph(60, [0.03, 0.08][seed % 2], seed)
    scope, placed = np.array(graph.edges, int).ravel(), np.ones(len(graph.edges), bool)
    order, near_start, near, _ = eliminate(
        np.arange(0, len(scope) + 1, 2), scope, placed, np.ones(60, bool), np.ones(60), 99.0
    )
    assert sorted(order) == list(range(60))
    for v, found in zip(order, np.split(near, near_start[1:-1]), strict=True):
        missing = {
            u: [pair for pair in combinations(graph[u], 2) if not graph.has_edge(*pair)]
            for u in graph
        }
        assert sorted(found) == sorted(graph[v])
        assert v == min(graph, key=lambda u: (len(missing[u]), graph.degree[u], u))
        graph.add_edges_from(missing[v])
        graph.remove_node(v)
