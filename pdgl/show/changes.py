"""What `pdgl run` prints: the inconsistency before and after, and the arcs that moved."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rich.console import RenderableType

from pdgl.engines.interface import Solution
from pdgl.ir import Arc, Factor, Guide, Model, Point, Rows, Table
from pdgl.ir.arrays import Floats
from pdgl.show.console import line, table
from pdgl.show.results import MOST_ARCS, cell_names, verdict

UNCHANGED = 1e-9
"""A number that moves by less than this has only been rounded."""


@dataclass(frozen=True)
class Change:
    """The number of one arc that moved most."""

    arc: str
    size: float
    row: str
    outcome: str
    before: str
    after: str


def changes(before: Model, after: Model) -> list[Change]:
    """One change for each arc that moved, the largest first."""
    earlier = {arc.name: arc for arc in before.arcs}
    found = [_change(after, earlier[arc.name], arc) for arc in after.arcs]
    return sorted((c for c in found if c and c.size > UNCHANGED), key=lambda c: -c.size)


def _change(model: Model, old: Arc, new: Arc) -> Change | None:
    match old.cpd, new.cpd:
        case (Table(first) | Factor(first), Table(second) | Factor(second)):
            is_table = isinstance(new.cpd, Table)
            width = int(np.prod(second.shape[1 + new.sources.shape[1] :]))
            a, b = (
                (np.exp(log) if is_table else log).reshape(-1, width) for log in (first, second)
            )
            size, row, column = _largest_move(a, b)
            given, outcome = cell_names(model, new, row, column)
            outcome += "" if is_table else ", in logs"
            return Change(
                new.name, size, given, outcome, *(f"{x[row, column]:.4g}" for x in (a, b))
            )
        case Rows() as one, Rows() as other:
            a, b = _shares(one), _shares(other)
            size, row, _ = _largest_move(a, b)
            given = f"{model.variables[new.sources[0, 0]].name}={row}"
            return Change(new.name, size, given, "weight", f"{a[row, 0]:.4g}", f"{b[row, 0]:.4g}")
        case Point(was), Point(now) if (was != now).any():
            place = int((was != now).argmax())
            variable = model.variables[new.targets[0, place]]
            states = (variable.states[int(state[place])] for state in (was, now))
            return Change(new.name, 1.0, "", variable.name, *states)
        case Guide(None), Guide(Model()):
            return Change(new.name, 1.0, "", "posterior", "exact", "fitted")
    return None


def _shares(rows: Rows) -> Floats:
    weights = np.ones(len(rows.cells)) if rows.weights is None else rows.weights
    return (weights / weights.sum())[:, None]


def _largest_move(before: Floats, after: Floats) -> tuple[float, int, int]:
    moves = np.abs(np.subtract(after, before, out=np.zeros(after.shape), where=after != before))
    row, column = np.unravel_index(moves.argmax(), moves.shape)
    return float(moves[row, column]), int(row), int(column)


def run_report(
    before: Solution, after: Solution, steps: int, moved: list[Change], output: str | None
) -> Iterator[RenderableType]:
    yield line(f"Before: {verdict(before)}\nAfter:  {verdict(after)}\nSteps:  {steps:,}", "bold")
    if moved:
        rows = [(c.arc, c.row, c.outcome, c.before, c.after) for c in moved[:MOST_ARCS]]
        headers = ["Changed arc", "Row", "Largest change", "Before", "After"]
        yield table(headers, rows, numeric=headers[3:])
    else:
        yield line("Nothing changed.")
    if len(moved) > MOST_ARCS:
        yield line(f"{len(moved) - MOST_ARCS:,} more arcs changed. --json lists them all.")
    yield line(
        f"Saved to {output}." if output else "Not saved. Add -o OUT.pdgl to keep the result."
    )
