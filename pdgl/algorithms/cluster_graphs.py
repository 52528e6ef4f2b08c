"""The graphs that messages travel on: clusters of variables, joined by the variables they share."""

from collections.abc import Iterable, Sequence
from itertools import combinations

from pdgl import Error, Potential, Var

Scope = tuple[Var, ...]

Clusters = Iterable[Iterable[Var | str]]

Edge = tuple[int, int]
"""From one cluster to another."""


class ClusterGraph:
    """The clusters and edges that hold any one variable form a tree.

    `factors` numbers those of each cluster. `sepsets` has each edge one way, with its variables.
    `routes` has it both ways: first all towards a root, from the farthest in, and then all away.
    `homes` gives each variable a cluster that holds it.
    """

    def __init__(
        self, clusters: list[Scope], factors: list[list[int]], sepsets: dict[Edge, Scope]
    ) -> None:
        self.clusters, self.factors = clusters, factors
        self.homes = {v: i for i, cluster in enumerate(clusters) for v in cluster}
        self.is_tree = len(_forest(sepsets)) == len(sepsets)
        self.neighbours: list[list[int]] = [[] for _ in clusters]
        both = sepsets | {(j, i): scope for (i, j), scope in sepsets.items()}
        for i, j in both:
            self.neighbours[i].append(j)
        rank = self._breadth_first()
        outwards = [(i, j) for i in rank for j in self.neighbours[i] if rank[i] < rank[j]]
        inwards = [(j, i) for i, j in reversed(outwards)]
        self.routes = {edge: both[edge] for edge in inwards + outwards}

    def _breadth_first(self) -> dict[int, int]:
        rank: dict[int, int] = {}
        for root in range(len(self.clusters)):
            queue = [root]
            for cluster in queue:
                if cluster not in rank:
                    rank[cluster] = len(rank)
                    queue += self.neighbours[cluster]
        return rank


def factor_graph(factors: Sequence[Potential]) -> ClusterGraph:
    """The Bethe graph: a cluster for each factor, in order, and then one for each variable."""
    variables = {v.name: (v,) for factor in factors for v in factor.variables}
    place = {name: len(factors) + i for i, name in enumerate(variables)}
    names = ((a, v.name) for a, factor in enumerate(factors) for v in factor.variables)
    return ClusterGraph(
        [*(factor.variables for factor in factors), *variables.values()],
        [[a] for a in range(len(factors))] + [[] for _ in variables],
        {(a, place[name]): variables[name] for a, name in names},
    )


def joined(factors: Sequence[Potential], clusters: Clusters) -> ClusterGraph:
    """Each factor goes to the first cluster that holds it, and each variable along a spanning tree
    of the largest overlaps. So the cliques of a junction tree are joined into one."""
    if not isinstance(clusters, Iterable):
        raise Error(f"clusters is a list of lists of variables, not {clusters!r}.")
    known = {v.name: v for factor in factors for v in factor.variables}
    scopes = [_scope(cluster, known) for cluster in clusters]
    holders: dict[Var, list[int]] = {v: [] for v in known.values()}
    for i, scope in enumerate(scopes):
        for v in scope:
            holders[v].append(i)

    held: list[list[int]] = [[] for _ in scopes]
    for a, (name, variables, _) in enumerate(factors):
        if not (fitting := set.intersection(*(set(holders[v]) for v in variables))):
            names = ", ".join(v.name for v in variables)
            raise Error(f"No cluster holds all the variables of {name}: {names}.")
        held[min(fitting)].append(a)

    def apart(edge: Edge) -> int:
        return -len(set(scopes[edge[0]]) & set(scopes[edge[1]]))

    sepsets: dict[Edge, Scope] = {}
    for v, holding in holders.items():
        for edge in _forest(sorted(combinations(holding, 2), key=apart)):
            sepsets[edge] = (*sepsets.get(edge, ()), v)
    return ClusterGraph(scopes, held, sepsets)


def _scope(cluster: Iterable[Var | str], known: dict[str, Var]) -> Scope:
    if isinstance(cluster, str) or not isinstance(cluster, Iterable):
        raise Error(f"A cluster is a list of variables, not {cluster!r}.")
    names = [v.name if isinstance(v, Var) else str(v) for v in cluster]
    if unknown := [name for name in names if name not in known]:
        raise Error(f"A cluster names {unknown[0]}, which is on no arc of the model.")
    return tuple(known[name] for name in dict.fromkeys(names))


def _forest(edges: Iterable[Edge]) -> list[Edge]:
    """Those of the edges, taken in order, that close no loop."""
    parts: dict[int, set[int]] = {}
    kept = []
    for edge in edges:
        small, large = sorted((parts.setdefault(end, {end}) for end in edge), key=len)
        if small is not large:
            large |= small
            parts |= dict.fromkeys(small, large)
            kept.append(edge)
    return kept
