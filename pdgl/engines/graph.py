"""The directed graph of some arcs, over variables by position."""

from collections.abc import Iterable, Iterator, Sequence

from pdgl.ir import Arc

Edges = dict[int, dict[int, None]]


def edges(arcs: Iterable[Arc], backwards: bool = False) -> Edges:
    """Each variable's children in order, or `backwards` its parents."""
    found: Edges = {}
    for arc in arcs:
        tails, heads = (arc.targets, arc.sources) if backwards else (arc.sources, arc.targets)
        for own, others in zip(tails.tolist(), heads.tolist(), strict=True):
            for v in own:
                found.setdefault(v, {}).update(dict.fromkeys(others))
    return found


def reachable(starts: Iterable[int], along: Edges) -> Iterator[int]:
    """`starts` and all that they lead to, the nearest first."""
    queue = list(dict.fromkeys(starts))
    met = set(queue)
    for v in queue:
        yield v
        queue += (new := [other for other in along.get(v, ()) if other not in met])
        met.update(new)


def connected_parts(arcs: Sequence[Arc]) -> list[list[Arc]]:
    """The arcs, in order, in the most groups that share no variable."""
    touching: Edges = {}  # Arc i stands as ~i among the variables.
    for i, arc in enumerate(arcs):
        touching[~i] = dict.fromkeys([*arc.sources.ravel().tolist(), *arc.targets.ravel().tolist()])
        for v in touching[~i]:
            touching.setdefault(v, {})[~i] = None
    parts, met = [], set[int]()
    for i in range(len(arcs)):
        if i not in met:
            met.update(part := sorted(~node for node in reachable([~i], touching) if node < 0))
            parts.append([arcs[j] for j in part])
    return parts
