"""Checks of meaning, shared by the Python DSL and the file readers."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.ir.cpds import Deterministic, Factor, Point, Potential, Rows, Table
from pdgl.ir.errors import Error, LimitError, Location
from pdgl.ir.model import Arc, Model
from pdgl.ir.variables import Variable

_MOST_CONFIDENCE = 1e200  # leaves room for the logs and penalties that multiply it

ROUNDING = 0.02
"""A row whose sum is this near 1 is normalised; any other is an error."""

LARGEST_TABLE = 100_000_000
MOST_AXES = 60  # NumPy allows 64. Only variables with one state can come near it.


def check_table_size(name: str, shape: Iterable[int], where: Location | None = None) -> None:
    """Refuse a table that is too large to allocate."""
    sizes = list(map(int, shape))
    if math.prod(sizes) > LARGEST_TABLE:
        raise LimitError(
            f"{name} would hold more than the limit of {LARGEST_TABLE:,} numbers. "
            "Split it into arcs over fewer variables.",
            where,
        )
    if len(sizes) > MOST_AXES:
        raise LimitError(f"{name} has more than the limit of {MOST_AXES} axes.", where)


def row_label(sources: Sequence[Variable], row: int) -> str:
    """A table's row, by its flat position, in the form `A=hi, C=no`."""
    states = np.unravel_index(row, [len(source.states) for source in sources]) if sources else ()
    return ", ".join(f"{v.name}={v.states[int(i)]}" for v, i in zip(sources, states, strict=True))


def log_probabilities(rows: Floats, fault: Callable[[int, str], Error]) -> Floats:
    """log(rows / their sums), for [row, state]. `fault(row, what is wrong)` makes the error."""
    with np.errstate(all="ignore"):
        sums = np.add.reduce(rows, axis=1, keepdims=True)
        off = np.abs(sums - 1)
        if np.minimum.reduce(rows, None) >= 0 and np.maximum.reduce(off, None) <= ROUNDING + 1e-9:
            return np.log(rows / sums)
    valid = (np.isfinite(rows) & (rows >= 0)).all(axis=1)
    if not valid.all():
        raise fault(int(valid.argmin()), "holds a number that is negative, infinite or NaN")
    row = int((off > ROUNDING + 1e-9).argmax())
    raise fault(row, f"sums to {sums[row, 0]:.6g}, and probabilities must sum to 1")


def check_gamma(gamma: float, where: Location | None = None) -> None:
    if not 0 <= gamma < math.inf:
        raise Error(f"gamma is {gamma}; it must be a finite number, 0 or more.", where)


def check_variable(variable: Variable, where: Location | None = None) -> None:
    name, states = variable.name, variable.states
    if not states:
        raise Error(f"{name} has no states. Give it at least one.", where)
    if isinstance(states, tuple) and len(set(states)) < len(states):
        raise Error(f"{name} lists the state {_repeated(states)!r} twice.", where)


def check_arc(arc: Arc, variables: Sequence[Variable], where: Location | None = None) -> None:
    """Check an arc's scope and confidences, and that they suit its kind of cpd."""
    cpd = arc.cpd
    if arc.targets.shape[1] == 0:
        raise Error(f"{arc.name} has no target. Finish it with `>> Variable`.", where)
    scope = sorted(arc.sources[0].tolist() + arc.targets[0].tolist())
    if len(arc.targets) > 1 or len(set(scope)) < len(scope):  # Most lone arcs need no NumPy.
        scopes = np.sort(arc.scopes, axis=1)
        if (twice := scopes[:, 1:][scopes[:, 1:] == scopes[:, :-1]]).size:
            raise Error(f"{arc.name} names {variables[twice[0]].name} twice. Name it once.", where)
    if isinstance(cpd, Point) and arc.sources.size:
        raise Error(f"{arc.name} is an observation, so it takes no sources.", where)
    check_confidences(arc.name, arc.beta, arc.alpha, where)
    if isinstance(cpd, Factor | Potential) and not always(arc.beta < math.inf):
        instead = "table" if isinstance(cpd, Factor) else "cpd"
        raise Error(f"{arc.name} is a factor, which cannot be hard. Use a {instead}.", where)
    if isinstance(cpd, Deterministic) and not always(arc.beta == math.inf):
        raise Error(f"{arc.name} is deterministic, so it is hard. Leave out its beta.", where)
    if isinstance(cpd, Table | Factor):
        check_finite(arc.name, [variables[v] for v in scope], where)
        if not cpd.log.max() < math.inf:
            raise Error(f"{arc.name} holds a number that is infinite or NaN.", where)
    if isinstance(cpd, Rows) and (shared := _first(arc.targets, variables, shared=True)):
        raise Error(
            f"{arc.name} gives {shared} row by row, but it is shared by all rows. "
            "Observe it with a Point, or declare it without shared.",
            where,
        )


def check_confidences(
    name: str, beta: float | Floats, alpha: float | Floats, where: Location | None = None
) -> None:
    if not (always(np.isfinite(alpha)) and (beta is alpha or always(beta > -math.inf))):
        raise Error(f"{name} needs a finite alpha, and a beta that is finite or inf.", where)


def check_magnitudes(gamma: float, beta: Floats, alpha: Floats) -> None:
    """An overflow would pass for an infinite inconsistency."""
    is_large = np.count_nonzero(np.abs(beta[beta < math.inf]) > _MOST_CONFIDENCE)
    if gamma > 0:
        is_large += np.count_nonzero(np.abs(alpha) > _MOST_CONFIDENCE / max(gamma, 1))
    if is_large or gamma > _MOST_CONFIDENCE:
        raise LimitError(
            f"A beta, alpha, gamma or gamma·alpha is beyond {_MOST_CONFIDENCE:g}, where sums could "
            "overflow. Scale the confidences down, or make an arc hard with beta = inf."
        )


def always(truths: bool | np.bool_ | Bools) -> bool:
    """`np.all`, without the microseconds that it takes over a lone truth value."""
    return bool(truths.all() if isinstance(truths, np.ndarray) else truths)


def check_finite(name: str, axes: Iterable[Variable], where: Location | None = None) -> None:
    """Check that the variables of a table or a factor's table are finite."""
    if real := next((axis for axis in axes if axis.space), None):
        raise Error(
            f"{name} is a table of numbers, so it cannot take the real variable {real.name}. "
            "Use a Gaussian, a distribution or a function.",
            where,
        )


def check_sharing(arc: Arc, variables: Sequence[Variable], where: Location | None = None) -> None:
    """Check an arc of a model that has `Points`, where all but shared variables are per row."""
    if isinstance(arc.cpd, Table | Factor | Potential | Rows) or not arc.sources.size:
        return
    target = _first(arc.targets[:1], variables, shared=True)
    if target and (source := _first(arc.sources[:1], variables, shared=False)):
        raise Error(
            f"{arc.name} makes {target}, which all rows share, depend on {source}, which has a "
            "value for each row. Turn the arc round, or make both shared or neither.",
            where,
        )


def _first(end: Ints, variables: Sequence[Variable], *, shared: bool) -> str | None:
    """The name of the first variable at this end that is shared, or of the first that is not."""
    found = (variables[v] for v in end.ravel().tolist())
    return next((variable.name for variable in found if variable.is_shared == shared), None)


def check_rows(model: Model) -> None:
    """Check that the data arcs line up: those with one row variable are one data set."""
    sets: dict[int, list[tuple[Arc, Rows]]] = {}
    for arc in model.arcs:
        if isinstance(arc.cpd, Rows):
            sets.setdefault(arc.row_variable, []).append((arc, arc.cpd))
    for parts in sets.values():
        _check_data_set(parts, model.variables)
    plates = [arc for parts in sets.values() for arc, rows in parts if rows.plate]
    if not plates:
        return
    for arc in model.arcs:
        check_sharing(arc, model.variables)
    if len(sets) > 1:
        raise Error(
            f"{plates[0].name} copies the model for each of its rows, so the model cannot hold "
            "a second data set. Use Data for both, or give them one index."
        )


def _check_data_set(parts: list[tuple[Arc, Rows]], variables: Sequence[Variable]) -> None:
    names = " and ".join(arc.name for arc, _ in parts)
    apart = "If they are separate data sets, give each its own `index`."
    if len({len(rows.cells) for _, rows in parts}) > 1:
        counts = " and ".join(str(len(rows.cells)) for _, rows in parts)
        raise Error(f"The rows of {names} line up, but they number {counts}. {apart}")
    columns = [variables[v].name for arc, _ in parts for v in arc.targets[0]]
    if len(set(columns)) < len(columns):
        raise Error(f"The rows of {names} line up, but both give {_repeated(columns)}. {apart}")
    if len({rows.plate for _, rows in parts}) > 1:
        raise Error(f"The rows of {names} line up, so make them all Data or all Points.")
    if not len(parts[0][1].cells):
        raise Error(f"{names} has no rows.")
    stated = [rows.weights for _, rows in parts if rows.weights is not None]
    for weights in stated:
        if not (np.all(weights >= 0) and 0 < weights.sum() < math.inf):
            raise Error(f"The weights of {names} must be finite, 0 or more, and not all 0.")
    for weights in stated[1:]:
        if not np.allclose(weights / weights.sum(), stated[0] / stated[0].sum(), rtol=1e-9, atol=0):
            raise Error(f"The rows of {names} line up, but their weights differ. {apart}")


def _repeated(names: Iterable[str]) -> str:
    return Counter(names).most_common(1)[0][0]
