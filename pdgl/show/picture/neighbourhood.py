"""The part of a graph that stays legible."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from pdgl.ir import Error
from pdgl.ir.errors import suggestion
from pdgl.ir.names import matching
from pdgl.show.notation import is_unnamed
from pdgl.show.picture.graph import Arrow, Box, Graph

ARROWS_PER_BOX, ENDS_PER_BOX = 2, 4
"""For each box that a drawing may have, it may have this many arrows, and tails and heads."""

MOST_OBSERVED = 4
"""Data or a point with more targets shades them, since so many heads would hide all else."""

_MOST_ENDS = 12
_CROWDED = 12


def is_crowded(graph: Graph) -> bool:
    return len(graph.arrows) > _CROWDED


def fits(graph: Graph, most: int) -> bool:
    ends = sum(len(arrow.ends) for arrow in graph.arrows if not _shades(arrow))
    has_room = len(graph.arrows) <= ARROWS_PER_BOX * most and ends <= ENDS_PER_BOX * most
    return has_room and len(graph.boxes) <= most


def merged(graph: Graph, stands_out: Callable[[Arrow], bool]) -> Graph:
    """One arrow for all that differ only in name, unless they stand out."""
    groups: dict[object, list[Arrow]] = defaultdict(list)
    for position, a in enumerate(graph.arrows):
        look = a.sources, a.targets, a.kind, a.notes, a.observes, a.is_seen, a.is_controlled
        groups[position if stands_out(a) else (look, a.is_cleared)].append(a)
    return Graph(graph.boxes, list(map(_as_one, groups.values())))


def _as_one(alike: list[Arrow]) -> Arrow:
    if len(alike) == 1:
        return alike[0]
    names = tuple(dict.fromkeys(name for arrow in alike for name in arrow.names))
    count, blame = sum(a.count for a in alike), sum(a.blame for a in alike)
    return replace(alike[0], names=names, count=count, blame=blame)


def named(graph: Graph, patterns: Iterable[str]) -> tuple[list[int], list[int]]:
    """The boxes, and else the arrows, that each name or glob picks."""
    variables = {box.name: i for i, box in enumerate(graph.boxes)}
    arcs = defaultdict(list)
    for i, arrow in enumerate(graph.arrows):
        for name in arrow.names:
            arcs[name].append(i)
    known = variables | arcs
    boxes, arrows = [], []
    for pattern in patterns:
        members = [name for name in variables if name.startswith(f"{pattern}[")]
        try:
            found = members if members and pattern not in known else matching(pattern, known)
        except Error:
            hint = suggestion(pattern, known)
            raise Error(f"No variable or arc matches {pattern!r}. {hint}") from None
        boxes += [variables[name] for name in found if name in variables]
        arrows += [i for name in found if name not in variables for i in arcs[name]]
    return boxes, arrows


def around(
    graph: Graph, boxes: Sequence[int], arrows: Sequence[int], radius: int, most: int
) -> tuple[list[int], list[int]]:
    """These boxes and arrows, first come first served, and then all within `radius` arrows of
    them, while there is room. The more blamed an arrow, the sooner it gets a place."""
    kept = dict.fromkeys(boxes[:most])
    taken: dict[int, int] = {}  # The ends that each arrow draws.
    at = defaultdict(list)
    for i in sorted(range(len(graph.arrows)), key=lambda i: -graph.arrows[i].blame):
        if not _shades(graph.arrows[i]):
            for end in graph.arrows[i].ends:
                at[end].append(i)

    def take(i: int, room: int) -> None:
        arrow = graph.arrows[i]
        ends = dict.fromkeys(arrow.targets[:1] + arrow.ends)
        new = [end for end in ends if end not in kept][: min(most, _MOST_ENDS)]
        if i in taken or len(new) > room or len(taken) >= ARROWS_PER_BOX * most:
            return
        if sum(taken.values()) < ENDS_PER_BOX * most:
            kept.update(dict.fromkeys(new))
            taken[i] = len(kept.keys() & ends)

    for i in sorted(arrows, key=lambda i: _shades(graph.arrows[i])):
        if not (kept and _shades(graph.arrows[i])):
            take(i, most - len(kept))
    done = 0
    for _ in range(min(radius, most)):
        ring, done = list(kept)[done:], len(kept)
        # Each box gets its first arrow before any gets its second, so that no hub takes all room.
        turns = sorted((turn, n, i) for n, box in enumerate(ring) for turn, i in enumerate(at[box]))
        for *_, i in turns:
            take(i, most - len(kept))
    for i, arrow in enumerate(graph.arrows):
        has_room = len(taken) < (ARROWS_PER_BOX + 1) * most
        if has_room and _shades(arrow) and not kept.keys().isdisjoint(arrow.targets):
            taken[i] = 1
    for box in list(kept):
        for i in at[box]:
            take(i, 0)
    return sorted(kept), sorted(taken)


def cropped(graph: Graph, boxes: Sequence[int], arrows: Sequence[int]) -> Graph:
    """Just these. A remark stands for the ends that an arrow loses, or that it shades."""
    places, shown = {box: i for i, box in enumerate(boxes)}, set(arrows)
    cut: Counter[int] = Counter()
    for i, arrow in enumerate(graph.arrows):
        if i not in shown:
            cut.update({end: arrow.count for end in arrow.ends if end in places})
    shaded = {end for i in arrows if _shades(graph.arrows[i]) for end in graph.arrows[i].targets}
    kept = [replace(graph.boxes[i], cut=cut[i], is_shaded=i in shaded) for i in boxes]

    def remark(text: str, arrow: Arrow, *, is_shaded: bool = False) -> tuple[int]:
        kept.append(Box(text, count=0, is_seen=arrow.is_seen, is_shaded=is_shaded))
        return (len(kept) - 1,)

    def moved(ends: tuple[int, ...], arrow: Arrow) -> tuple[int, ...]:
        lost = sum(graph.boxes[end].count for end in ends if end not in places)
        own = tuple(places[end] for end in ends if end in places)
        return own + remark(f"{lost:,} more", arrow) if lost else own

    found = []
    for arrow in (graph.arrows[i] for i in arrows):
        names = arrow.names
        if _shades(arrow):
            ends = tuple(graph.boxes[end].name for end in arrow.targets)
            if names[0].endswith(",…") or is_unnamed(names[0], ends):
                names = ("observations", *names[1:])
            count = sum(graph.boxes[end].count for end in arrow.targets)
            targets: tuple[int, ...] = remark(f"{count:,} variables, shaded", arrow, is_shaded=True)
        else:
            targets = moved(arrow.targets, arrow)
        sources = moved(arrow.sources, arrow)
        found.append(replace(arrow, names=names, sources=sources, targets=targets))
    return Graph(kept, found)


def _shades(arrow: Arrow) -> bool:
    return arrow.observes and len(arrow.targets) > MOST_OBSERVED
