"""What `pdgl fit` prints: the likelihood before and after, and how far to trust the tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pdgl.ir import Model
from pdgl.ir.errors import listed
from pdgl.show.cells import cell_name
from pdgl.show.changes import Change
from pdgl.show.console import MOST_ARCS, bold, prose, table
from pdgl.show.numbers import nats
from pdgl.show.run import changes_report, saved

_SAME_OPTIMUM = 1e-5


def row_names(model: Model, rows: Mapping[str, Sequence[int]]) -> dict[str, list[str]]:
    arcs = {arc.name: arc for arc in model.arcs}
    return {name: [cell_name(model, arcs[name], row) for row in own] for name, own in rows.items()}


def fit_report(fit: Mapping[str, Any], moved: list[Change], output: str | None) -> Iterator[str]:
    """`fit` has the fields of `algorithms.fit.Fit`, with the unreached rows by name."""
    before = "infinite" if fit["before"] == math.inf else f"{nats(fit['before'])} nats"
    yield bold(
        f"Mean negative log-likelihood of {fit['records']:,.10g} records\n"
        f"Before: {before}\nAfter:  {nats(fit['after'])} nats\n"
        f"Steps:  {fit['steps']:,}{'' if fit['converged'] else ' (not converged)'}"
    )
    yield from changes_report(moved)
    if unreached := fit["unreached"]:
        yield prose("The data says nothing about these rows, so they keep their numbers.")
        lines = [
            (name, f"{len(rows):,}", rows[0] + ("; …" if rows[1:] else ""))
            for name, rows in list(unreached.items())[:MOST_ARCS]
        ]
        yield table(["Table", "Rows", "Which"], lines, numeric=["Rows"])
        if len(unreached) > MOST_ARCS:
            yield prose(f"So do some in {len(unreached) - MOST_ARCS:,} more. --json lists them.")
    if notes := list(_notes(fit)):
        yield prose("\n".join(notes))
    yield saved(output)


def _notes(fit: Mapping[str, Any]) -> Iterator[str]:
    starts, hidden = fit["starts"], listed(fit["hidden"])
    if fit["before"] == math.inf:
        yield (
            "The tables gave some records probability 0, so their zeros were fitted too. "
            "`pdgl check` shows those records."
        )
    if len(starts) > 1:
        alike = sum(abs(end - starts[fit["best"]]) <= _SAME_OPTIMUM for end in starts)
        more = " More --restarts may find a better one." if alike == 1 else ""
        yield f"{alike} of {len(starts)} starts reached this optimum.{more}"
    if hidden and fit["best"]:
        yield f"A random start won, so check that the states of {hidden} mean what they did."
    elif hidden:
        yield f"No record observes {hidden}, so other tables may fit the data as well."
