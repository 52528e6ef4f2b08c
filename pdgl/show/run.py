"""What `pdgl run` prints: the inconsistency before and after, and the arcs that moved."""

from collections.abc import Iterator, Sequence
from typing import Any

from pdgl.engines.interface import Solution
from pdgl.show.changes import Change, Run, listed_values
from pdgl.show.console import MOST_ARCS, bold, prose, table
from pdgl.show.numbers import verdict


def run_fields(before: Solution | None, run: Run) -> dict[str, Any]:
    fields: dict[str, Any] = {"steps": len(run.foci)}
    for when, solution in {"before": before, "after": run.after}.items():
        for key, suffix in {"value": "", "kind": "_kind", "stderr": "_stderr"}.items():
            fields[when + suffix] = solution and getattr(solution, key)
    fields["changed"] = {change.arc: change.size for change in run.changes}
    fields["params"] = {name: new.tolist() for name, (_, new) in run.params.items()}
    return fields


def run_report(before: Solution | None, run: Run, output: str | None) -> Iterator[str]:
    """A solution is None where the whole model is too wide to solve."""
    ends, params = (before, run.after), run.params
    first, last = (verdict(s) if s else "unknown: too wide to solve whole" for s in ends)
    yield bold(f"Before: {first}\nAfter:  {last}\nSteps:  {len(run.foci):,}")
    yield from changes_report(run.changes)
    if params:
        lines = [
            [name, listed_values(old), listed_values(new)]
            for name, (old, new) in list(params.items())[:MOST_ARCS]
        ]
        yield table(["Param", "Before", "After"], lines, numeric=[])
    if len(params) > MOST_ARCS:
        yield prose(f"{len(params) - MOST_ARCS:,} more params changed. --json lists them all.")
    yield saved(output)


def changes_report(moved: Sequence[Change]) -> Iterator[str]:
    if moved:
        rows = [(change.arc, change.description) for change in moved[:MOST_ARCS]]
        yield table(["Changed arc", "Largest change: before -> after"], rows, numeric=[])
    else:
        yield prose("Nothing changed.")
    if len(moved) > MOST_ARCS:
        yield prose(f"{len(moved) - MOST_ARCS:,} more arcs changed. --json lists them all.")


def saved(output: str | None) -> str:
    return prose(
        f"Saved to {output}." if output else "Not saved. Add -o OUT.pdgl to keep the result."
    )
