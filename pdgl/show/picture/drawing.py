"""`draw`: the choice of what to show, and the words that say what was left out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike

from pdgl.engines import is_approximate
from pdgl.formats.source import counted
from pdgl.formats.writing import write_document
from pdgl.ir import Error, LimitError, Model
from pdgl.ir.errors import listed
from pdgl.show import numbers
from pdgl.show.findings import Findings
from pdgl.show.picture import neighbourhood
from pdgl.show.picture.dot import dot_text
from pdgl.show.picture.graph import Graph, View, foldable, graph_of
from pdgl.show.picture.style import Scale, shortened
from pdgl.show.picture.svg import svg_text

SUFFIXES = ".svg", ".dot", ".gv"

MOST_WHOLE, MOST_NEAR = 40, 24
"""The boxes of a model that is drawn whole, and of a neighbourhood, unless `most` says."""

LIMIT = 1000
"""Of `most`. The time that a layout takes grows much faster than its boxes."""

_MOST_UNFOLDED = 16


@dataclass(frozen=True)
class Scope:
    """What to draw: all within `radius` arcs of the variables or arcs that `around` names, in at
    `most` so many boxes. With `fold`, an array is one box."""

    around: Sequence[str] = ()
    radius: int | None = None
    most: int | None = None
    fold: bool | None = None

    def __post_init__(self) -> None:
        for name, value, least in ("radius", self.radius, 0), ("most", self.most, 1):
            if value is not None and (type(value) is not int or value < least):
                raise Error(f"{name} must be a whole number, {least} or more, not {value!r}.")
        if (self.most or 0) > LIMIT:
            raise LimitError(f"A drawing has at most {LIMIT:,} variables. Choose a part of it.")


@dataclass(frozen=True, repr=False)
class Drawing:
    """A picture of a model."""

    graph: Graph
    scale: Scale
    found: tuple[str, ...]
    left_out: tuple[str, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences under the legend: what the solve found, and what is left out."""
        return self.found + self.left_out

    @cached_property
    def svg(self) -> str:
        """The picture, with its legend, as SVG text."""
        return str(svg_text(self.graph, self.scale, self.title, self.notes))

    @cached_property
    def dot(self) -> str:
        """The graph in Graphviz's language."""
        return dot_text(self.graph, self.scale, self.notes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write SVG or DOT, as the suffix says: `.svg`, or `.dot` or `.gv`."""
        write_document(path, SUFFIXES, lambda suffix: self.svg if suffix == ".svg" else self.dot)

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"<{self.title}>"

    @property
    def title(self) -> str:
        variables, arcs = _counts(self.graph)
        return f"Drawing of {counted(variables, 'variable')} and {counted(arcs, 'arc')}"


def draw(
    model: Model,
    findings: Findings | None = None,
    view: View | None = None,
    scope: Scope | None = None,
    notes: Iterable[str] = (),
) -> Drawing:
    """`findings` are of the arcs in `view`. With none, nothing is coloured."""
    scope = scope or Scope()
    graph = graph_of(model, view or View(model), findings, _folded(model, scope))
    if neighbourhood.is_crowded(graph):
        graph = neighbourhood.merged(graph, Scale.of(graph).stands_out)
    scale = Scale.of(graph)
    boxes, arrows = list(range(len(graph.boxes))), list(range(len(graph.arrows)))
    found, left_out = (*notes, *(_solved(findings) if findings else ())), tuple[str, ...]()
    is_chosen = scope.around or (scope.radius is not None and graph.boxes)
    if is_chosen or not neighbourhood.fits(graph, scope.most or MOST_WHOLE):
        centre, seeds, radius = _centre(graph, scale, scope)
        radius = radius if scope.radius is None else scope.radius
        boxes, arrows = neighbourhood.around(graph, *seeds, radius, scope.most or MOST_NEAR)
        left_out = tuple(_left_out(graph, boxes, arrows, scale, centre))
    return Drawing(neighbourhood.cropped(graph, boxes, arrows), scale, found, left_out)


def _folded(model: Model, scope: Scope) -> dict[str, list[int]]:
    """By default, arrays fold if they have many members and none of those is asked for."""
    arrays = {} if scope.fold is False else foldable(model)
    is_large = sum(map(len, arrays.values())) > _MOST_UNFOLDED
    names_member = any("[" in name for name in scope.around)
    return arrays if scope.fold or (is_large and not names_member) else {}


def _centre(
    graph: Graph, scale: Scale, scope: Scope
) -> tuple[str, tuple[list[int], list[int]], int]:
    """In words, then as boxes and arrows, what a neighbourhood lies around; and its radius."""
    arrows = graph.arrows
    if scope.around:
        return listed(map(shortened, scope.around), 3), neighbourhood.named(graph, scope.around), 1
    if blamed := [i for i, arrow in enumerate(arrows) if scale.stands_out(arrow)]:
        blamed.sort(key=lambda i: (not arrows[i].is_suspect, -arrows[i].blame))
        centre = "the conflict" if any(a.in_conflict for a in arrows) else "the most blamed arcs"
        return centre, ([], blamed), 1
    moving = [i for i, arrow in enumerate(arrows) if arrow.is_controlled]
    seen = [i for i, arrow in enumerate(arrows) if arrow.is_seen]
    if focused := moving + seen * (len(seen) < len(arrows)):
        return "the focus", ([], focused), 1
    first = arrows[0].targets[0] if arrows and arrows[0].targets else 0
    return shortened(graph.boxes[first].name), ([first], []), LIMIT


def _solved(findings: Findings) -> Iterator[str]:
    """The value, and how far it and the blame can be trusted."""
    solution = findings.solution
    is_exact = solution.kind == "certified"
    value = numbers.brief(solution.value) if is_exact else numbers.verdict(solution)
    gamma = solution.model.effective_gamma
    yield f"Inconsistency{f' at γ = {gamma:g}' * bool(gamma)}: {value}."
    if numbers.is_unknown(solution):
        yield "No blame is shown."
    elif not findings.conflict and (not is_exact or is_approximate(solution)):
        yield "Blame is that of the best compromise found."
    if findings.batch_note:
        yield findings.batch_note


def _left_out(
    graph: Graph, boxes: Sequence[int], arrows: Sequence[int], scale: Scale, centre: str
) -> Iterator[str]:
    variables, arcs = _counts(graph)
    shown = _counts(Graph([graph.boxes[i] for i in boxes], [graph.arrows[i] for i in arrows]))
    if shown != (variables, arcs):
        yield (
            f"Showing {shown[0]:,} of {counted(variables, 'variable')} and {shown[1]:,} of "
            f"{counted(arcs, 'arc')}, around {centre}."
        )
    kept = set(arrows)
    lost = [a for i, a in enumerate(graph.arrows) if i not in kept and scale.stands_out(a)]
    lost.sort(key=lambda arrow: -arrow.blame)
    if lost:
        count, names = sum(a.count for a in lost), dict.fromkeys(a.names[0] for a in lost)
        blame = sum(arrow.blame for arrow in lost)
        why = f"with {blame:.3g} nats of blame" if blame else "of the conflict"
        yield f"Left out: {counted(count, 'arc')} {why} ({listed(map(shortened, names), 3)})."


def _counts(graph: Graph) -> tuple[int, int]:
    return sum(box.count for box in graph.boxes), sum(arrow.count for arrow in graph.arrows)
