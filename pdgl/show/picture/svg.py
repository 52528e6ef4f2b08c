"""A graph as SVG: the sizes of its labels, the way that it runs, its heads and its legend."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from markupsafe import Markup

from pdgl.show.picture import style
from pdgl.show.picture.graph import Box, Graph
from pdgl.show.picture.layout import BARE, Layout, Size, Stroke, laid_out
from pdgl.show.picture.style import Key, Look, Scale
from pdgl.show.templating import render

NAME, LABEL, NOTE = 15, 13, 11
"""Font sizes."""

PAGE = 860, 1100
"""The room that a drawing is expected to have."""

_MARGIN, _LINE, _SAMPLE, _NARROWEST = 12, 18, 44, 340


def svg_text(
    graph: Graph,
    scale: Scale,
    title: str,
    notes: Sequence[str],
    zooms: tuple[float, float] = (0, 1),
) -> Markup:
    """It fits the width of a page, within the least and the most of `zooms`."""
    looks = style.looks(graph, scale)
    sizes = list(map(_box_size, graph.boxes))
    layout = _best_layout(graph, sizes, looks)
    keys = list(style.legend(graph, scale))
    lengths = [_SAMPLE + text_width(key.text, NOTE) for key in keys]
    width = max([layout.size[0], _NARROWEST * bool(keys or notes), *lengths])
    placed = list(zip(_flowed(lengths, 12, width), keys, strict=True))
    lines = [line for note in notes for line in _wrapped(note, width)]
    below = layout.size[1] + 1.5 * _LINE
    last = below + (placed[-1][0].imag + _LINE if placed else 0)
    arrows = [
        {
            "look": look,
            "is_factor": arrow.kind == "factor",
            "at": joint,
            "label": _label_size(look),
            "path": "".join(map(_path, strokes)),
            "heads": "".join(_heads(stroke, look.heads) for stroke in strokes),
        }
        for arrow, look, joint, strokes in zip(
            graph.arrows, looks, layout.joints, layout.strokes, strict=True
        )
    ]
    return render(
        "drawing.svg",
        style=style,
        fonts={"name": NAME, "label": LABEL, "note": NOTE},
        title=title,
        zooms=zooms,
        margin=_MARGIN,
        width=width + 2 * _MARGIN,
        height=(last + _LINE * (len(lines) - 0.5) if keys or lines else layout.size[1])
        + 2 * _MARGIN,
        shift=(width - layout.size[0]) / 2,
        is_across=layout.is_across,
        arrows=sorted(arrows, key=lambda arrow: arrow["look"].pen.width),
        boxes=zip(graph.boxes, layout.boxes, sizes, strict=True),
        keys=[(at + 1j * below, key, _sample(key)) for at, key in placed],
        lines=[(last + _LINE * i, line) for i, line in enumerate(lines)],
        sample=_SAMPLE,
    )


def text_width(text: str, size: float) -> float:
    """About that of Helvetica or Arial, and never much less."""
    return size * sum(map(_advance, text))


def _advance(character: str) -> float:
    if unicodedata.combining(character):
        return 0
    if unicodedata.east_asian_width(character) in "WF" or character in "mwMW@%…":
        return 1.0
    if character in "fijlrtI.,:;|!'()[]/- ":
        return 0.32
    return 0.72 if character.isupper() else 0.58


def _box_size(box: Box) -> Size:
    notes = style.box_notes(box)
    widths = [text_width(style.shortened(box.name), NAME), *(text_width(n, NOTE) for n in notes)]
    return max(36, max(widths) + (28 if box.is_real else 20)), 32 + 10 * len(notes)


def _label_size(look: Look) -> Size:
    bold = 1.08 if look.pen.width > style.PLAIN.width else 1
    widths = [text_width(look.name, LABEL) * bold, *(text_width(n, NOTE) for n in look.notes)]
    return max(widths) + 4, 16 * bool(look.name) + 13 * len(look.notes)


def _best_layout(graph: Graph, sizes: Sequence[Size], looks: Sequence[Look]) -> Layout:
    """Across, as a formula reads, unless it would have to shrink more than it would downwards."""
    labels = list(map(_label_size, looks))
    heads = [look.heads * (7 + 1.5 * look.pen.width) for look in looks]
    joints: list[Size] = [
        (max(width, 14), 2 * max(13 * len(look.notes) + 6, 20 * bool(look.name)))
        for (width, _), look in zip(labels, looks, strict=True)
    ]
    across = laid_out(graph, sizes, joints, heads, is_across=True)
    if _shrinkage(across) <= 1:
        return across
    joints = [
        (width + 16 * (arrow.kind == "factor"), height + BARE)
        for (width, height), arrow in zip(labels, graph.arrows, strict=True)
    ]
    return min(across, laid_out(graph, sizes, joints, heads, is_across=False), key=_shrinkage)


def _shrinkage(layout: Layout) -> float:
    return max(length / room for length, room in zip(layout.size, PAGE, strict=True))


def _flowed(lengths: Sequence[float], gap: float, width: float) -> Iterator[complex]:
    """Where each item starts, in lines of this width."""
    x = y = 0.0
    for length in lengths:
        if x and x + length > width:
            x, y = 0, y + _LINE
        yield complex(x, y)
        x += length + gap


def _wrapped(text: str, width: float) -> Iterator[str]:
    words = text.split()
    places = _flowed([text_width(word, NOTE) for word in words], text_width(" ", NOTE), width)
    for _, line in groupby(zip(places, words, strict=True), key=lambda pair: pair[0].imag):
        yield " ".join(word for _, word in line)


def _sample(key: Key) -> tuple[str, str]:
    """The path and the heads of a key's arrow."""
    tip = complex(_SAMPLE - 8)
    base = tip - key.heads * (6 + (key.pen.width if key.pen else 0))
    stroke = Stroke([0, 0, base, base], tip)
    return _path(stroke), _heads(stroke, key.heads)


def _path(stroke: Stroke) -> str:
    return f"M{_pairs(stroke.points[:1])}C{_pairs(stroke.points[1:])}"


def _heads(stroke: Stroke, count: int) -> str:
    """Triangles, one behind the other, from the end of the line to its tip."""
    if stroke.tip is None or not count:
        return ""
    step = (stroke.tip - stroke.points[-1]) / count
    bases = (stroke.points[-1] + n * step for n in range(count))
    return "".join(f"M{_pairs([b + 0.45j * step, b + step, b - 0.45j * step])}Z" for b in bases)


def _pairs(points: Sequence[complex]) -> str:
    return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)
