"""A model as boxes and arrows, with what a focus and a solve say of each."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from pdgl import ir
from pdgl.engines.records import are_counts
from pdgl.formats.source import counted
from pdgl.ir import Arc, Model, Variable
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.errors import listed
from pdgl.show.findings import Findings

Kind = Literal["cpd", "function", "factor", "independence"]

_ALWAYS_HARD = ir.Point | ir.Rows | ir.Guide | ir.Independence


@dataclass(frozen=True)
class Box:
    """A variable, or a folded array of `count` of them. With a count of 0 it is only a remark."""

    name: str
    note: str = ""
    about: str = ""
    count: int = 1
    is_real: bool = False
    is_seen: bool = True
    is_shaded: bool = False
    cut: int = 0
    """The arcs at this box that are left out."""


@dataclass(frozen=True)
class Arrow:
    """`count` arcs, or members of a family, between the same boxes, which go by position."""

    names: tuple[str, ...]
    sources: tuple[int, ...]
    targets: tuple[int, ...]
    kind: Kind = "cpd"
    notes: tuple[str, ...] = ()
    count: int = 1
    observes: bool = False
    is_seen: bool = True
    is_controlled: bool = False
    blame: float = 0.0
    is_cleared: bool = False
    """Whether its blame is within sampling noise."""
    is_refuted: bool = False
    """Whether the data disagrees with it by more than that."""
    is_suspect: bool = False
    in_conflict: bool = False

    @property
    def ends(self) -> tuple[int, ...]:
        return self.sources + self.targets


@dataclass(frozen=True)
class Graph:
    boxes: Sequence[Box]
    arrows: Sequence[Arrow]


@dataclass(frozen=True)
class View:
    """What a focus makes of a model: the arcs that it sees, and the names of those it controls."""

    seen: Model
    controlled: Collection[str] = ()
    members: Mapping[str, Collection[int]] = field(default_factory=dict)
    """For a family that is controlled only in part, those members."""


def array_of(variable: Variable) -> str | None:
    name, bracket, index = variable.name.rpartition("[")
    return name if bracket and index.endswith("]") and index[0].isdigit() else None


def foldable(model: Model) -> dict[str, list[int]]:
    """The variables of each array that a family, or an arc to many of them, treats as one."""
    arrays = list(map(array_of, model.variables))
    whole = set()
    for arc in model.arcs:
        if len(arc.slots) > 1 or arc.sources.size + arc.targets.size > 4:
            whole |= {arrays[v] for v in np.union1d(arc.sources, arc.targets).tolist()}
    found = defaultdict(list)
    for position, array in enumerate(arrays):
        if array is not None and array in whole:
            found[array].append(position)
    return {array: members for array, members in found.items() if len(members) > 1}


def graph_of(
    model: Model, view: View, findings: Findings | None, folded: Mapping[str, Sequence[int]]
) -> Graph:
    """`findings` are of `view.seen`. A row variable that only data touches gets no box."""
    model = replace(model, arcs=tuple(_past_rows(model, arc) for arc in model.arcs))
    boxes, places = _boxes(model, folded)
    seen = {arc.name: i for i, arc in enumerate(view.seen.arcs)}
    arrows = []
    for arc in model.arcs:
        shown = view.seen.arcs[seen[arc.name]] if arc.name in seen else arc
        among = _among_seen(model, arc, view.seen, shown) if arc.name in seen else None
        groups = _groups(arc, places, among, view)
        shares = None
        if findings and len(groups) > 1 and among is not None and findings.blame[arc.name]:
            shares = _member_blame(findings, seen[arc.name])
        for (sources, targets, is_seen, is_controlled), members in groups.items():
            own = among[members] if among is not None and is_seen else np.array(members)
            claim = _claim(model, arc, members, places, boxes)
            notes = *claim, *_confidences(shown if is_seen else arc, own)
            arrow = Arrow(
                (arc.name,),
                sources,
                targets,
                _kind(arc.cpd),
                notes,
                len(members),
                isinstance(arc.cpd, ir.Point | ir.Rows),
                is_seen,
                is_controlled,
            )
            if findings and is_seen:
                arrow = _judged(arrow, findings, None if shares is None else shares[own].sum())
            arrows.append(arrow)
    lit = {end for arrow in arrows if arrow.is_seen for end in arrow.ends}
    dark = {end for arrow in arrows if not arrow.is_seen for end in arrow.ends} - lit
    return Graph(
        [replace(b, is_seen=False) if i in dark else b for i, b in enumerate(boxes)], arrows
    )


def _past_rows(model: Model, arc: Arc) -> Arc:
    """An independence names data by its row variable. This names it by the data's own targets."""
    if not isinstance(arc.cpd, ir.Independence):
        return arc
    data = [other for other in model.arcs if isinstance(other.cpd, ir.Rows)]
    targets = set(arc.targets.flat)
    targets |= {v for rows in data if rows.sources[0, 0] in targets for v in rows.targets.flat}
    return replace(arc, targets=np.array([sorted(targets - {rows.sources[0, 0] for rows in data})]))


def _boxes(model: Model, folded: Mapping[str, Sequence[int]]) -> tuple[list[Box], Ints]:
    """The boxes, and the position of each variable's, or −1."""
    hidden = {arc.row_variable for arc in model.arcs if isinstance(arc.cpd, ir.Rows)}
    for arc in model.arcs if hidden else ():
        if not isinstance(arc.cpd, ir.Rows):
            hidden.difference_update(arc.sources.flat, arc.targets.flat)
    arrays = {members[0]: (name, members) for name, members in folded.items()}
    boxes: list[Box] = []
    places = np.full(len(model.variables), -1)
    for position, variable in enumerate(model.variables):
        if places[position] < 0 and position not in hidden:
            name, members = arrays.get(position, (variable.name, [position]))
            places[members] = len(boxes)
            boxes.append(_box(name, variable, len(members)))
    return boxes, places


def _box(name: str, variable: Variable, count: int) -> Box:
    notes, space = [f"×{count:,}"] * (count > 1), variable.space
    if space is None:
        return Box(name, ", ".join(notes), listed(variable.states), count)
    notes += [f"shape {'×'.join(map(str, space.shape))}"] * bool(space.shape)
    notes += [space.support] * (space.support != "real") + ["shared"] * space.shared
    return Box(name, ", ".join(notes), space.support, count, is_real=True)


def _among_seen(model: Model, arc: Arc, seen: Model, shown: Arc) -> Ints:
    """Each member's position in the arc as it is seen, or −1. Variables match by name."""
    if len(shown.slots) == len(arc.slots):
        return np.arange(len(arc.slots))

    def scopes(owner: Model, family: Arc) -> Iterator[tuple[str, ...]]:
        for scope in family.scopes.tolist():
            yield tuple(owner.variables[v].name for v in scope)

    left = defaultdict(list)
    for position, scope in enumerate(scopes(seen, shown)):
        left[scope].append(position)
    return np.array([left[s].pop(0) if left[s] else -1 for s in scopes(model, arc)])


def _groups(
    arc: Arc, places: Ints, among: Ints | None, view: View
) -> dict[tuple[tuple[int, ...], tuple[int, ...], bool, bool], list[int]]:
    """The members that one arrow stands for, by its ends and whether it is seen and controlled."""
    is_seen = [False] * len(arc.slots) if among is None else (among >= 0).tolist()
    movable = view.members.get(arc.name, range(len(arc.slots) * (arc.name in view.controlled)))
    ends = zip(places[arc.sources].tolist(), places[arc.targets].tolist(), is_seen, strict=True)
    groups = defaultdict(list)
    for member, (sources, targets, seen) in enumerate(ends):
        groups[_distinct(sources), _distinct(targets), seen, seen and member in movable].append(
            member
        )
    return groups


def _distinct(boxes: list[int]) -> tuple[int, ...]:
    return tuple(sorted({*boxes} - {-1}))


def _kind(cpd: ir.Cpd) -> Kind:
    stated = cpd.kind if isinstance(cpd, ir.Stated) else None
    if isinstance(cpd, ir.Factor | ir.Potential) or stated == "factor":
        return "factor"
    if isinstance(cpd, ir.Independence):
        return "independence"
    if isinstance(cpd, ir.Table):
        is_sure = cpd.claims is None and not np.any((cpd.log < 0) & (cpd.log > -math.inf))
        return "function" if is_sure else "cpd"
    is_plate = isinstance(cpd, ir.Rows) and cpd.plate
    return "function" if is_plate or isinstance(cpd, ir.Point) or _is_code(cpd) else "cpd"


def _is_code(cpd: ir.Cpd) -> bool:
    """Whether it computes its target's value."""
    is_stated = isinstance(cpd, ir.Stated) and cpd.kind == "deterministic"
    return is_stated or isinstance(cpd, ir.Deterministic)


def _claim(
    model: Model, arc: Arc, members: Sequence[int], places: Ints, boxes: Sequence[Box]
) -> Iterator[str]:
    """What an arrow's ends and heads do not tell."""
    cpd, first = arc.cpd, int(arc.targets[members[0], 0])
    is_single = len(members) == 1 == arc.targets.shape[1]
    if len(members) > 1:
        yield f"×{len(members):,}"
    elif is_single and places[first] >= 0 and boxes[places[first]].count > 1:
        yield from {model.variables[first].name} - {arc.name}
    if isinstance(cpd, ir.Rows):
        yield rows_of(cpd)
    elif isinstance(cpd, ir.Point) and is_single and not model.variables[first].space:
        yield f"= {model.variables[first].states[cpd.states[0]]}"
    elif isinstance(cpd, ir.Guide):
        yield "guide"


def rows_of(data: ir.Rows) -> str:
    count = data.part.total if data.part else len(data.cells)
    if data.weights is None:
        return counted(count, "row")
    if data.part is None and are_counts(data.weights):
        return counted(int(data.weights.sum()), "record")
    return counted(count, "weighted row")


def _confidences(arc: Arc, members: Ints) -> Iterator[str]:
    """β and α, where they are not the default for this kind of cpd."""
    is_hard = isinstance(arc.cpd, _ALWAYS_HARD) or _is_code(arc.cpd)
    has_mechanism = not isinstance(arc.cpd, ir.Guide | ir.Independence)
    usual = math.inf if is_hard else 1.0, float(has_mechanism)
    for letter, stated, default in zip("βα", (arc.beta, arc.alpha), usual, strict=True):
        if isinstance(stated, np.ndarray):
            own = stated[..., members] if stated.ndim else stated
            span = [own.min(), own.max()]
        else:
            span = [stated, stated]
        if span != [default, default]:
            numbers = dict.fromkeys(f"{n:.3g}".replace("inf", "∞") for n in span)
            yield f"{letter}={' to '.join(numbers)}"


def _member_blame(findings: Findings, index: int) -> Floats:
    """β·KL for each member of a family; 0 for a hard one."""
    beta, divergence = findings.solution.model.arcs[index].beta, findings.solution.divergence(index)
    is_soft = np.isfinite(beta) & (beta != 0)
    shares = np.multiply(beta, divergence, out=np.zeros(divergence.shape), where=is_soft)
    return np.atleast_2d(shares).sum(axis=0)


def _judged(arrow: Arrow, findings: Findings, share: float | None) -> Arrow:
    (name,) = arrow.names
    return replace(
        arrow,
        blame=float(findings.blame[name] if share is None else share),
        is_cleared=name in findings.cleared,
        is_refuted=name in findings.refuted,
        is_suspect=name in findings.leads,
        in_conflict=name in findings.conflict,
    )
