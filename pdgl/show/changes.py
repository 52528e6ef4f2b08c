"""What a run has changed in a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pdgl.engines.interface import Solution
from pdgl.ir import Arc, Factor, Formula, Guide, Model, Point, Table
from pdgl.ir.arrays import Floats
from pdgl.ir.errors import listed
from pdgl.ir.formulas import parameters_of
from pdgl.ir.names import member_name, unique_names
from pdgl.show.cells import cell_name
from pdgl.show.numbers import move

UNCHANGED = 1e-9
"""A number that moves by less than this has only been rounded."""


@dataclass(frozen=True)
class Change:
    """The number of one arc that moved most."""

    arc: str
    size: float
    description: str


@dataclass(frozen=True)
class Run:
    """What became of the model. `after` is None where it is too wide to solve whole."""

    model: Model
    after: Solution | None
    changes: Sequence[Change]
    values: Sequence[float] | None = None
    foci: Sequence[str | None] = ()
    params: Mapping[str, tuple[Floats, Floats]] = field(default_factory=dict)


def changes(before: Model, after: Model) -> list[Change]:
    """One change for each arc that moved, the largest first."""
    earlier = {arc.name: arc for arc in before.arcs}
    found = [_change(after, earlier[arc.name], arc) for arc in after.arcs]
    return sorted((c for c in found if c and c.size > UNCHANGED), key=lambda c: -c.size)


def moved_params(before: Model, after: Model) -> dict[str, tuple[Floats, Floats]]:
    """The old and new value of each param that moved. Two files may have one name each."""
    old, new = (parameters_of(arc.cpd for arc in model.arcs) for model in (before, after))
    names = unique_names(param.name for param in new)
    pairs = {name: (a.value, b.value) for name, a, b in zip(names, old, new, strict=True)}
    return {name: (a, b) for name, (a, b) in pairs.items() if np.abs(b - a).max() > UNCHANGED}


def largest_change(arc: str, moves: Iterable[tuple[str, Floats, Floats]]) -> Change | None:
    """The number that moved most, among named tensors with their old and new values."""
    found = []
    for name, old, new in moves:
        index = np.unravel_index(np.abs(new - old).argmax(), new.shape)
        label = member_name(name, map(int, index)) if index else name
        size = float(abs(new[index] - old[index]))
        found.append(Change(arc, size, f"{label}: {move(old[index], new[index])}"))
    return max(found, key=lambda change: change.size, default=None)


def listed_values(values: Floats) -> str:
    numbers = listed((f"{number + 0.0:.6g}" for number in values.flat), 4)
    return f"[{numbers}]" if values.ndim else numbers


def _observed(model: Model, arc: Arc, point: Point) -> dict[str, Floats]:
    return {
        model.variables[arc.targets[0, column]].name: np.array(value.tolist())
        for columns, values, _ in point.reals
        for column, value in zip(columns, values, strict=True)
    }


def _change(model: Model, old: Arc, new: Arc) -> Change | None:
    match old.cpd, new.cpd:
        case (Table(first) | Factor(first), Table(second) | Factor(second)):
            width = int(np.prod(second.shape[1 + new.sources.shape[1] :]))
            a, b = first.reshape(-1, width), second.reshape(-1, width)
            if isinstance(new.cpd, Table):
                a, b = np.exp(a), np.exp(b)
            rises = np.subtract(b, a, out=np.zeros(a.shape), where=a != b)
            moves = np.abs(rises)
            # Of two moves that differ only by rounding, show the rise.
            cell = divmod(int((moves + UNCHANGED * (rises > 0)).argmax()), width)
            description = f"{cell_name(model, new, *cell)}: {move(a[cell], b[cell])}"
            return Change(new.name, float(moves[cell]), description)
        case Formula(), Formula():
            pairs = zip(parameters_of([old.cpd]), parameters_of([new.cpd]), strict=True)
            return largest_change(new.name, ((b.name, a.value, b.value) for a, b in pairs))
        case Point() as seen, Point() as point:
            earlier, later = _observed(model, new, seen), _observed(model, new, point)
            return largest_change(new.name, ((name, earlier[name], later[name]) for name in later))
        case Guide(None), Guide(Model()):
            return Change(new.name, 1.0, "fitted to the posterior")
    return None
