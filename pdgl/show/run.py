"""What `pdgl run` prints: the inconsistency before and after, and the arcs that moved."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pdgl.engines.interface import Solution
from pdgl.ir import Arc, Factor, Guide, Model, Table
from pdgl.show.console import MOST_ARCS, bold, prose, table
from pdgl.show.numbers import cell_name, move, verdict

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
            rises = np.subtract(b, a, out=np.zeros(a.shape), where=a != b)
            moves = np.abs(rises)
            # Of two moves that differ only by rounding, show the rise.
            cell = divmod(int((moves + UNCHANGED * (rises > 0)).argmax()), width)
            description = f"{cell_name(model, new, *cell)}: {move(a[cell], b[cell])}"
            return Change(new.name, float(moves[cell]), description)
        case Guide(None), Guide(Model()):
            return Change(new.name, 1.0, "fitted to the posterior")
    return None


def run_report(
    before: Solution | None,
    after: Solution | None,
    steps: int,
    moved: list[Change],
    output: str | None,
) -> Iterator[str]:
    """A solution is None where the whole model is too wide to solve."""
    first, last = (verdict(s) if s else "unknown: too wide to solve whole" for s in (before, after))
    yield bold(f"Before: {first}\nAfter:  {last}\nSteps:  {steps:,}")
    if moved:
        rows = [(change.arc, change.description) for change in moved[:MOST_ARCS]]
        yield table(["Changed arc", "Largest change: before -> after"], rows, numeric=[])
    else:
        yield prose("Nothing changed.")
    if len(moved) > MOST_ARCS:
        yield prose(f"{len(moved) - MOST_ARCS:,} more arcs changed. --json lists them all.")
    yield prose(
        f"Saved to {output}." if output else "Not saved. Add -o OUT.pdgl to keep the result."
    )
