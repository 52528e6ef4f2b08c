"""The table of blame, and what a reader needs in order to judge it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pdgl.engines import TOLERANCE, Solution, is_approximate
from pdgl.ir import Model, Point, Rows, Table
from pdgl.show.audit import p_value
from pdgl.show.cells import cell_name
from pdgl.show.findings import Findings
from pdgl.show.numbers import move, nats

NUMERIC = "Blame", "Location", "Spread", "Chance", "p-value"


WORST_ROWS = 2


_CLEARED_SHOWN = 5
"""Past this rank in blame, a table that passes its test against the data is left out."""


class BlameTable(NamedTuple):
    headers: list[str]
    rows: list[tuple[str, ...]]
    rest: str
    """A sentence on the arcs that have blame and no row, if there are any."""


def most_blamed(findings: Findings, most: int) -> tuple[list[int], list[int]]:
    """The arcs that a table of blame lists, and the others that have any, each the worst first."""
    blame, arcs, cleared = findings.blame, findings.solution.model.arcs, findings.cleared
    blamed = [i for i, arc in enumerate(arcs) if abs(blame[arc.name]) > TOLERANCE]
    blamed.sort(key=lambda i: -blame[arcs[i].name])
    notable = [i for n, i in enumerate(blamed) if n < _CLEARED_SHOWN or arcs[i].name not in cleared]
    shown = notable[:most]
    return shown, [i for i in blamed if i not in shown]


def blame_table(findings: Findings, most: int) -> BlameTable:
    """A column that no arc fills is left out."""
    solution, tests, arcs = findings.solution, findings.audit.tests, findings.solution.model.arcs
    shown, rest = most_blamed(findings, most)
    names, (location, spread) = [arcs[i].name for i in shown], findings.split
    parts = {
        "Blame": findings.blame,
        "Location": location,
        "Spread": spread,
        "Chance": findings.chance,
    }
    columns = {
        "Arc": names,
        **{
            title: [nats(part[n]) if n in part else "" for n in names]
            for title, part in parts.items()
        },
        "p-value": [p_value(tests[name]) if name in tests else "" for name in names],
        "Worst rows: stated -> compromise": ["\n".join(_worst_rows(solution, i)) for i in shown],
    }
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    total = nats(sum(findings.blame[arcs[i].name] for i in rest))
    others = f"{len(rest):,} more arcs share {total} nats." * bool(rest)
    return BlameTable([*filled], list(zip(*filled.values(), strict=True)), others)


def _worst_rows(solution: Solution, index: int) -> Iterator[str]:
    """A table's most blamed rows, each at the outcome that the compromise raises most."""
    arc = solution.model.arcs[index]
    if not isinstance(arc.cpd, Table):
        return
    blame = solution.row_blame(index).ravel()
    stated = np.exp(arc.cpd.log).reshape(len(blame), -1)
    mass = solution.mass(index).reshape(len(blame), -1)
    for row in np.argsort(-np.abs(blame), kind="stable")[:WORST_ROWS].tolist():
        if abs(blame[row]) > TOLERANCE and mass[row].sum() > 0:
            compromise = mass[row] / mass[row].sum()
            column = int((compromise - stated[row]).argmax())
            name = cell_name(solution.model, arc, row, column)
            yield f"{name}: {move(stated[row, column], compromise[column])}"


def blame_notes(findings: Findings, gamma_1: str = "--gamma 1") -> Iterator[str]:
    """`gamma_1` is how this reader asks for γ = 1."""
    solution, blame, chance = findings.solution, findings.blame, findings.chance
    model = solution.model
    total = sum(blame.values())
    if solution.kind == "variational":
        yield "Blame is sampled too, at the best compromise that was found."
    elif is_approximate(solution) or solution.kind != "certified":
        yield "Blame is approximate: it is that of the best compromise found, not of the optimum."
    if observes_reals(model):
        yield "An arc into an observed real is scored by -log density, which can be below 0."
    if model.effective_gamma and nats(total) != nats(solution.value):
        yield f"Blame sums to {nats(total)} nats. The rest is entropy, weighted by gamma."
    if chance and not _has_missing_cells(model):
        yield (
            f"The tables that the data covers have {nats(sum(blame[name] for name in chance))} "
            f"nats of blame. Chance, or sampling noise alone, would give about "
            f"{nats(sum(chance.values()))}."
        )
    if model.gamma is None and not model.effective_gamma and _has_missing_cells(model):
        yield (
            "At gamma 0, missing cells take whatever values suit the other beliefs, which can "
            f"hide a conflict. Add {gamma_1} to score the data's likelihood."
        )


def _has_missing_cells(model: Model) -> bool:
    data = [arc.cpd for arc in model.arcs if isinstance(arc.cpd, Rows)]
    return any(rows.cells.min() < 0 or not all(r.complete for r in rows.reals) for rows in data)


def observes_reals(model: Model) -> bool:
    return any(isinstance(arc.cpd, Point | Rows) and arc.cpd.reals for arc in model.arcs)
