"""A graph in Graphviz's DOT language, with no positions, for other tools to lay out."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

import pygraphviz

from pdgl.show.picture import style
from pdgl.show.picture.graph import Arrow, Graph
from pdgl.show.picture.style import Look, Scale
from pdgl.show.text import printable

_FONT = "Helvetica"


def dot_text(graph: Graph, scale: Scale, notes: Sequence[str]) -> str:
    dot = pygraphviz.AGraph(name="pdg", directed=True, strict=False, rankdir="LR", fontname=_FONT)
    dot.node_attr.update(fontname=_FONT, shape="box", style="rounded,filled")
    dot.edge_attr.update(fontname=_FONT, fontsize=12)
    if common := style.common_name(graph, scale):
        notes = [f"An arc with no name is of {common}.", *notes]
    if notes:
        dot.graph_attr.update(label=_label(notes), fontsize=10)
    for i, box in enumerate(graph.boxes):
        fill, edge, ink = style.box_colours(box)
        label = _label([style.shortened(box.name), *style.box_notes(box)])
        shape = {"shape": "ellipse"} if box.is_real else {}
        shape |= {"peripheries": "2"} if box.count > 1 else {}
        dot.add_node(f"v{i}", label=label, fillcolor=fill, color=edge, fontcolor=ink, **shape)
    for i, (arrow, look) in enumerate(zip(graph.arrows, style.looks(graph, scale), strict=True)):
        _add_arrow(dot, f"a{i}", arrow, look)
    return dot.to_string().lstrip()


def _add_arrow(dot: Any, joint: str, arrow: Arrow, look: Look) -> None:
    """One edge, or else tails that meet at a point and heads that fork from it."""
    pen = {"color": look.pen.colour, "penwidth": look.pen.width, "fontcolor": look.pen.ink}
    pen["style"] = "dashed" if look.pen.is_dashed else "solid"
    head = "normal" * look.heads or "none"
    labels = [_label([look.name, *look.notes]), *[""] * len(arrow.targets)]
    start = joint
    if len(arrow.sources) == 1 == len(arrow.targets) and arrow.kind != "factor":
        start = f"v{arrow.sources[0]}"
    else:
        shape, size = ("square", 0.12) if arrow.kind == "factor" else ("point", 0.02)
        colours = {"color": look.pen.colour, "fillcolor": look.pen.colour}
        dot.add_node(joint, label="", shape=shape, style="filled", width=size, **colours)
        for source in arrow.sources:
            dot.add_edge(f"v{source}", joint, arrowhead="none", **pen)
    for target, label in zip(arrow.targets, labels, strict=False):
        dot.add_edge(start, f"v{target}", label=label, arrowhead=head, **pen)


def _label(lines: Iterable[str]) -> str:
    """An HTML-like label. Graphviz reads its entities, and then its backslashes."""
    shown = (html.escape(printable(line, "").replace("\\", "\\\\")) for line in lines if line)
    return f"<{text}>" if (text := "<br/>".join(shown)) else ""
