"""How an arrow looks, in SVG and DOT alike, and the legend that says so."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from pdgl.engines import TOLERANCE
from pdgl.ir.errors import listed
from pdgl.show.notation import is_unnamed
from pdgl.show.picture.graph import Arrow, Box, Graph
from pdgl.show.picture.neighbourhood import is_crowded
from pdgl.show.text import printable

INK, QUIET, FADED = "#1f2933", "#56616d", "#c3c9d0"
PAPER, FINITE, SHADED = "#ffffff", "#f6f8fa", "#d5deea"

SLIGHT = 0.02
"""Blame below this share of the largest is drawn as none."""

LONGEST_NAME = 32


class Pen(NamedTuple):
    colour: str
    width: float
    ink: str
    """For text, which needs more contrast than a line."""
    is_dashed: bool = False


PLAIN, UNSEEN = Pen(QUIET, 1.2, INK), Pen(FADED, 1.2, "#a0a8b1")
HEAT = (
    Pen("#eda33b", 2.2, "#8a5200"),
    Pen("#d9531e", 3.2, "#b03a0c"),
    Pen("#8f0d2a", 4.4, "#8f0d2a"),
)
"""By thirds of the largest blame. Each is darker and wider than the last, so hue is not needed."""


class Look(NamedTuple):
    """`name` goes above the line, and `notes` below it."""

    pen: Pen
    heads: int
    name: str
    notes: tuple[str, ...]
    about: str


class Key(NamedTuple):
    """A line of the legend. Its sample is an arrow, a box or some text."""

    text: str
    pen: Pen | None = None
    heads: int = 1
    is_factor: bool = False
    box: Box | None = None
    sign: str = ""


@dataclass(frozen=True)
class Scale:
    """Blame as a share of the largest in the whole model."""

    top: float

    @classmethod
    def of(cls, graph: Graph) -> "Scale":
        return cls(max((a.blame for a in graph.arrows if not a.is_cleared), default=0.0))

    def is_notable(self, arrow: Arrow) -> bool:
        least = TOLERANCE if arrow.is_refuted else max(TOLERANCE, SLIGHT * self.top)
        return not arrow.is_cleared and arrow.blame > least

    def stands_out(self, arrow: Arrow) -> bool:
        return arrow.in_conflict or arrow.is_suspect or self.is_notable(arrow)

    def pen(self, arrow: Arrow) -> Pen:
        pen = PLAIN if arrow.is_seen else UNSEEN
        if arrow.in_conflict:
            pen = HEAT[-1]
        elif self.is_notable(arrow):
            pen = HEAT[min(len(HEAT) - 1, int(len(HEAT) * arrow.blame / self.top))]
        return pen._replace(is_dashed=arrow.is_controlled)


def shortened(text: str) -> str:
    """Printable, and without the middle of a long name."""
    text, half = printable(text, ""), LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def box_notes(box: Box) -> tuple[str, ...]:
    notes = ", ".join(filter(None, [box.note, f"+{box.cut:,}" * bool(box.cut)]))
    return (shortened(notes),) if notes else ()


def box_colours(box: Box) -> tuple[str, str, str]:
    """Its fill, its outline and its text."""
    if not box.is_seen:
        return PAPER, FADED, UNSEEN.ink
    fill = SHADED if box.is_shaded else FINITE if box.count else PAPER
    return (fill, INK, INK) if box.count else (fill, FADED, QUIET)


def looks(graph: Graph, scale: Scale) -> list[Look]:
    common, found = common_name(graph, scale), []
    for arrow in graph.arrows:
        notes = [" ".join(map(shortened, arrow.notes))] if arrow.notes else []
        notes += [f"blame {arrow.blame:.3g}"] * scale.is_notable(arrow)
        notes += ["suspect"] * arrow.is_suspect
        name, heads = _name(arrow, graph, scale), {"cpd": 1, "function": 2}.get(arrow.kind, 0)
        name = "" if name == common and not scale.stands_out(arrow) else name
        found.append(Look(scale.pen(arrow), heads, name, tuple(notes), _about(arrow, graph)))
    return found


def common_name(graph: Graph, scale: Scale) -> str:
    """The name that most arrows of a crowded graph have, which the legend then gives once."""
    names = Counter(_name(a, graph, scale) for a in graph.arrows if not scale.stands_out(a))
    if not is_crowded(graph) or not names or "" in names:
        return ""
    name, count = names.most_common(1)[0]
    return name if 2 * count > len(graph.arrows) else ""


def _name(arrow: Arrow, graph: Graph, scale: Scale) -> str:
    names = list(arrow.names)
    if is_crowded(graph) and not scale.stands_out(arrow):
        names = list(dict.fromkeys(filter(None, (_brief(n, arrow, graph) for n in names))))
    if len(names) > 2:
        return f"{shortened(names[0])} and {len(names) - 1:,} more"
    return ", ".join(map(shortened, names))


def _brief(name: str, arrow: Arrow, graph: Graph) -> str:
    """A name without what the arrow's ends tell: `alarm.BP` is `alarm`, and `Y|X` is nothing."""
    ends = tuple(graph.boxes[end].name for end in arrow.targets + arrow.sources)
    file, _, own = name.rpartition(".")
    if is_unnamed(own, ends):
        return file
    return name.removesuffix(f".{ends[0]}") if ends else name


def _about(arrow: Arrow, graph: Graph) -> str:
    sources, targets = (
        listed(graph.boxes[end].name for end in ends) for ends in (arrow.sources, arrow.targets)
    )
    blame = f"; blame {arrow.blame:.6g} nats" if abs(arrow.blame) > TOLERANCE else ""
    return f"{listed(arrow.names)}: {' given '.join(filter(None, [targets, sources]))}{blame}"


def legend(graph: Graph, scale: Scale) -> Iterator[Key]:
    """A key for each sign that this graph uses."""
    arrows, boxes = graph.arrows, graph.boxes
    pens = {scale.pen(arrow)._replace(is_dashed=False) for arrow in arrows}
    if any(arrow.in_conflict for arrow in arrows):
        yield Key("cannot hold together", HEAT[-1])
    elif not pens.isdisjoint(HEAT):
        for step, pen in reversed(list(enumerate(HEAT))):
            if pen in pens:
                yield Key(f"blame up to {scale.top * (step + 1) / len(HEAT):.3g} nats", pen)
        if PLAIN in pens:
            noise = ", or within sampling noise" * any(arrow.is_cleared for arrow in arrows)
            yield Key(f"little or no blame{noise}", PLAIN)
    if common := common_name(graph, scale):
        yield Key(f"with no name: {common}", PLAIN)
    notes = [note for arrow in arrows for note in arrow.notes]
    plain = Box("")
    keys = [
        (Key("controlled", PLAIN._replace(is_dashed=True)), any(a.is_controlled for a in arrows)),
        (Key("not attended to", UNSEEN), UNSEEN in pens),
        (Key("one sure value", PLAIN, heads=2), any(a.kind == "function" for a in arrows)),
        (Key("factor", PLAIN, heads=0, is_factor=True), any(a.kind == "factor" for a in arrows)),
        (Key("confidence; ∞ must hold", sign="β"), any(n.startswith("β=") for n in notes)),
        (Key("confidence in the dependence", sign="α"), any(n.startswith("α=") for n in notes)),
        (Key("real variable", box=replace(plain, is_real=True)), any(b.is_real for b in boxes)),
        (Key("array", box=replace(plain, count=2)), any(b.count > 1 for b in boxes)),
        (Key("observed", box=replace(plain, is_shaded=True)), any(b.is_shaded for b in boxes)),
        (Key("arcs left out here", sign="+n"), any(b.cut for b in boxes)),
    ]
    yield from (key for key, is_used in keys if is_used)
