"""Where Graphviz puts boxes and arrows. Lengths are in pixels, and y runs down.

Each arrow is a node too, a *joint* the size of its label: tails meet at one side of it, and heads
fork from the other. Graphviz sees sizes and no text, so the layout needs no fonts.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pygraphviz

from pdgl.show.picture.graph import Arrow, Graph

Size = tuple[float, float]
Ends = tuple[tuple[int, ...], tuple[int, ...]]

BARE = 12
"""The height of a joint with no label, in a layout that runs down."""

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
    backward = _backward(ends)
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
        if not sources and graph.arrows[i].kind == "factor":
            start = places[i]
        elif not sources and not is_across and joints[i][1] > BARE:
            start = stop  # The label is where the arrow comes from.
        strokes.append([*tails, Stroke([start, start, stop, stop]), *forks])
    return Layout((right - left, top - bottom), is_across, centres("box", boxes), places, strokes)


def _ends(arrow: Arrow) -> Ends:
    """An arrow with no direction lies between its variables."""
    if arrow.kind == "factor" and not arrow.sources and len(arrow.targets) > 1:
        return arrow.targets[:1], arrow.targets[1:]
    return arrow.sources, arrow.targets


def _bend(ends: Sequence[Ends], *, is_across: bool) -> float:
    """The room that tails need to join, and heads to fork."""
    widest = max((len(end) for pair in ends for end in pair), default=0)
    return 6 if widest < 2 else 10 * min(widest, 4) if is_across else 18


def _backward(ends: Sequence[Ends]) -> list[bool]:
    """Which arrows run against the flow: those that would close a cycle, and those from nowhere
    that meet the end of a chain, as in → X → Y ←. An arrow with more sources chooses first."""
    later: dict[int, set[int]] = defaultdict(set)
    backward = [False] * len(ends)
    for i in sorted(range(len(ends)), key=lambda i: -len(ends[i][0])):
        sources, targets = ends[i]
        if sources:
            backward[i] = not _reached(later, targets).isdisjoint(sources)
            firsts, lasts = ends[i][:: -1 if backward[i] else 1]
            for box in firsts:
                later[box].update(lasts)
        else:
            backward[i] = any(
                t in boxes and t not in later for boxes in later.values() for t in targets
            )
    return backward


def _reached(later: Mapping[int, set[int]], start: Iterable[int]) -> set[int]:
    """The boxes that are one or more steps on from these."""
    found, fringe = set[int](), set(start)
    while fringe:
        fringe = {box for last in fringe for box in later.get(last, ())} - found
        found |= fringe
    return found
