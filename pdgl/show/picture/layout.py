"""Where Graphviz puts boxes and arrows. Lengths are in pixels, and y runs down.

Each arrow is a node too, a *joint* the size of its label: tails meet at one side of it, and heads
fork from the other. Graphviz sees sizes and no text, so the layout needs no fonts.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import pygraphviz

from pdgl.show.picture.graph import Arrow, Graph

Size = tuple[float, float]

_INCH = 72


class Stroke(NamedTuple):
    """Cubic Bézier points as complex numbers, and where its head ends, if it has one."""

    points: list[complex]
    tip: complex | None = None


class Layout(NamedTuple):
    size: Size
    is_across: bool
    boxes: list[complex]
    joints: list[complex]
    strokes: list[list[Stroke]]
    """Each arrow's tails, then the line through its joint, then its heads."""


def laid_out(
    graph: Graph,
    boxes: Sequence[Size],
    joints: Sequence[Size],
    heads: Sequence[float],
    *,
    is_across: bool,
) -> Layout:
    """From left to right, or else downwards. `heads` has the length of each arrow's heads."""
    ends = list(map(_ends, graph.arrows))
    backward = _backward(len(boxes), ends)
    dot = pygraphviz.AGraph(
        directed=True,
        strict=False,
        rankdir="LR" if is_across else "TB",
        ranksep=(max(heads, default=0) + _bend(ends, is_across=is_across)) / _INCH,
        nodesep=14 / _INCH,
    )
    for kind, sizes in ("box", boxes), ("joint", joints):
        for i, (width, height) in enumerate(sizes):
            size = {"width": width / _INCH, "height": height / _INCH}
            dot.add_node(f"{kind}{i}", label="", shape="box", fixedsize="true", **size)
    before, after = "we" if is_across else "ns"
    for i, (sources, targets) in enumerate(ends):
        for is_head, box in [(False, box) for box in sources] + [(True, box) for box in targets]:
            leaves = is_head != backward[i]
            pair = (f"joint{i}", f"box{box}")[:: 1 if leaves else -1]
            port = {"tailport": after} if leaves else {"headport": before}
            way = "none" if not (is_head and heads[i]) else "forward" if leaves else "back"
            dot.add_edge(*pair, f"{i},{is_head}", dir=way, arrowsize=heads[i] / 11, **port)
    dot.layout("dot")
    left, bottom, right, top = map(float, dot.graph_attr["bb"].split(","))

    def point(text: str) -> complex:
        x, y = map(float, text.split(",")[-2:])
        return complex(x - left, top - y)

    def stroke(i: int, box: int, *, is_head: bool) -> Stroke:
        pair = (f"joint{i}", f"box{box}")[:: 1 if is_head != backward[i] else -1]
        words = dot.get_edge(*pair, f"{i},{is_head}").attr["pos"].split()
        tip = point(words.pop(0)) if words[0][0] in "se" else None
        return Stroke(list(map(point, words))[:: -1 if backward[i] else 1], tip)

    def centres(kind: str, sizes: Sequence[Any]) -> list[complex]:
        return [point(dot.get_node(f"{kind}{i}").attr["pos"]) for i in range(len(sizes))]

    places, strokes = centres("joint", joints), []
    for i, (sources, targets) in enumerate(ends):
        half = complex(joints[i][0] / 2) if is_across else 1j * joints[i][1] / 2
        start, stop = (places[i] - half, places[i] + half)[:: -1 if backward[i] else 1]
        tails = [stroke(i, box, is_head=False) for box in sources]
        forks = [stroke(i, box, is_head=True) for box in targets]
        for tail in tails:
            tail.points[-1] = start
        for fork in forks:
            fork.points[0] = stop
        is_stub = graph.arrows[i].kind == "factor" and not sources
        start = places[i] if is_stub else start
        strokes.append([*tails, Stroke([start, start, stop, stop]), *forks])
    return Layout((right - left, top - bottom), is_across, centres("box", boxes), places, strokes)


def _ends(arrow: Arrow) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """An arrow with no direction lies between its variables."""
    if arrow.kind == "factor" and not arrow.sources and len(arrow.targets) > 1:
        return arrow.targets[:1], arrow.targets[1:]
    return arrow.sources, arrow.targets


def _bend(ends: Sequence[tuple[Sequence[int], Sequence[int]]], *, is_across: bool) -> float:
    """The room that tails need to join, and heads to fork."""
    widest = max((len(end) for pair in ends for end in pair), default=0)
    return 6 if widest < 2 else 10 * min(widest, 4) if is_across else 18


def _backward(count: int, ends: Sequence[tuple[Sequence[int], Sequence[int]]]) -> list[bool]:
    """Which arrows run against the flow: those that close a cycle, and those from nowhere that
    meet the end of a chain, as in → X → Y ←."""
    chains = pygraphviz.AGraph(directed=True)
    chains.add_nodes_from(range(count), label="")
    chains.add_edges_from((s, t) for sources, targets in ends for s in sources for t in targets)
    chains.graph_attr.update(splines="none", mclimit=0.01)
    chains.layout("dot")
    depth = [-float(chains.get_node(box).attr["pos"].split(",")[1]) for box in range(count)]
    reached = {box for sources, targets in ends if sources for box in targets}
    backward = []
    for sources, targets in ends:
        if sources and targets:
            backward.append(fmean(depth[s] for s in sources) > fmean(depth[t] for t in targets))
        else:
            backward.append(any(box in reached and depth[box] > min(depth) for box in targets))
    return backward
