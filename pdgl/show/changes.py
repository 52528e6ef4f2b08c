"""What `pdgl run` prints: the inconsistency before and after, and the arcs that moved."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rich.console import RenderableType

from pdgl.engines.interface import Solution
from pdgl.ir import Arc, Factor, Guide, Model, Table
from pdgl.show.console import line, table
from pdgl.show.results import MOST_ARCS, cell_name, verdict

UNCHANGED = 1e-9
"""A number that moves by less than this has only been rounded."""


@dataclass(frozen=True)
class Change:
    """The number of one arc that moved most."""

    arc: str
    size: float
    description: str


def changes(before: Model, after: Model) -> list[Change]:
    """One change for each arc that moved, the largest first."""
    earlier = {arc.name: arc for arc in before.arcs}
    found = [_change(after, earlier[arc.name], arc) for arc in after.arcs]
    return sorted((c for c in found if c and c.size > UNCHANGED), key=lambda c: -c.size)


def _change(model: Model, old: Arc, new: Arc) -> Change | None:
    match old.cpd, new.cpd:
        case (Table(first) | Factor(first), Table(second) | Factor(second)):
            width = int(np.prod(second.shape[1 + new.sources.shape[1] :]))
            a, b = first.reshape(-1, width), second.reshape(-1, width)
            if isinstance(new.cpd, Table):
                a, b = np.exp(a), np.exp(b)
            moves = np.abs(np.subtract(b, a, out=np.zeros(a.shape), where=a != b))
            cell = divmod(int(moves.argmax()), width)
            description = f"{cell_name(model, new, *cell)}: {a[cell]:.4g} -> {b[cell]:.4g}"
            return Change(new.name, float(moves[cell]), description)
        case Guide(None), Guide(Model()):
            return Change(new.name, 1.0, "fitted to the posterior")
    return None


def run_report(
    before: Solution, after: Solution, steps: int, moved: list[Change], output: str | None
) -> Iterator[RenderableType]:
    yield line(f"Before: {verdict(before)}\nAfter:  {verdict(after)}\nSteps:  {steps:,}", "bold")
    if moved:
        rows = [(change.arc, change.description) for change in moved[:MOST_ARCS]]
        yield table(["Changed arc", "Largest change: before -> after"], rows, numeric=[])
    else:
        yield line("Nothing changed.")
    if len(moved) > MOST_ARCS:
        yield line(f"{len(moved) - MOST_ARCS:,} more arcs changed. --json lists them all.")
    yield line(
        f"Saved to {output}." if output else "Not saved. Add -o OUT.pdgl to keep the result."
    )
