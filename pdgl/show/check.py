"""What `pdgl check` prints."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from pdgl.engines import is_approximate, location_and_spread
from pdgl.engines.interface import TOLERANCE, Solution
from pdgl.engines.significance import LEVEL, Audit
from pdgl.ir import Arc, Factor, Model, Point, Potential, Rows, Table
from pdgl.ir.errors import listed
from pdgl.show.audit import audit_report, p_value
from pdgl.show.console import MOST_ARCS, bold, prose, table
from pdgl.show.numbers import cell_name, move, nats, verdict

WORST_ROWS = 2

_CLEARED_SHOWN = 5
"""Past this rank in blame, a table that passes its test against the data is left out."""


def check_report(
    solution: Solution,
    chance: Mapping[str, float],
    reliefs: Mapping[str, float] | None,
    conflict: Sequence[str],
    audit: Audit,
) -> Iterator[str]:
    """`reliefs` holds the suspects, or is None if they were not sought."""
    model = solution.model
    yield bold(f"Inconsistency at gamma {model.effective_gamma:g}: {verdict(solution)}")
    yield from audit_report(audit)
    if conflict:
        yield prose("These arcs cannot hold together:\n" + "\n".join(f"  {n}" for n in conflict))
        yield from map(prose, impossible_rows(model, conflict))
    else:
        yield from _blame(solution, chance, audit)
        if notes := list(blame_notes(solution, chance)):
            yield prose("\n".join(notes))
    if reliefs and suspects_only_data(model, reliefs, audit):
        yield prose(f"Without {listed(reliefs)}, the rest are consistent at gamma 0.")
    else:
        yield from _suspects(solution, reliefs)


def suspects_only_data(model: Model, suspects: Iterable[str], audit: Audit) -> bool:
    """Whether the suspects are just the data, against which the tables have tests of their own."""
    data = {arc.name for arc in model.arcs if isinstance(arc.cpd, Rows)}
    return bool(audit.tests) and data.issuperset(suspects)


def is_plain(model: Model) -> bool:
    """With a factor or disbelief, agreement need not score 0, and a conflict can."""
    return all(
        np.all(a.beta >= 0) and not isinstance(a.cpd, Factor | Potential) for a in model.arcs
    )


def most_blamed(solution: Solution, audit: Audit) -> tuple[list[int], list[int]]:
    """The arcs that a table of blame lists, and the others that have any, each the worst first."""
    blame, arcs = solution.blame(), solution.model.arcs
    blamed = [i for i, arc in enumerate(arcs) if abs(blame[arc.name]) > TOLERANCE]
    blamed.sort(key=lambda i: -blame[arcs[i].name])
    cleared = {name for name, test in audit.tests.items() if test.adjusted >= LEVEL}
    notable = [i for n, i in enumerate(blamed) if n < _CLEARED_SHOWN or arcs[i].name not in cleared]
    shown = notable[:MOST_ARCS]
    return shown, [i for i in blamed if i not in shown]


def _blame(solution: Solution, chance: Mapping[str, float], audit: Audit) -> Iterator[str]:
    blame, arcs = solution.blame(), solution.model.arcs
    shown, rest = most_blamed(solution, audit)
    names = [arcs[i].name for i in shown]
    location, spread = location_and_spread(solution)
    columns = {
        "Arc": names,
        "Blame": [nats(blame[name]) for name in names],
        "Location": [nats(location[name]) if name in location else "" for name in names],
        "Spread": [nats(spread[name]) if name in spread else "" for name in names],
        "Chance": [nats(chance[name]) if name in chance else "" for name in names],
        "p-value": [p_value(audit.tests[name]) if name in audit.tests else "" for name in names],
        "Worst rows: stated -> compromise": ["\n".join(_worst_rows(solution, i)) for i in shown],
    }
    if filled := {title: cells for title, cells in columns.items() if any(cells)}:
        numeric = "Blame", "Location", "Spread", "Chance", "p-value"
        yield table([*filled], zip(*filled.values(), strict=True), numeric=numeric)
    if rest:
        total = nats(sum(blame[arcs[i].name] for i in rest))
        yield prose(f"{len(rest):,} more arcs share {total} nats. --json lists them all.")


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


def blame_notes(solution: Solution, chance: Mapping[str, float]) -> Iterator[str]:
    """What a reader needs in order to judge the blame."""
    model, blame = solution.model, solution.blame()
    total = sum(blame.values())
    if solution.kind == "variational":
        yield "Blame is sampled too, at the best compromise that was found."
    if is_approximate(solution):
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
            "hide a conflict. Add --gamma 1 to score the data's likelihood."
        )


def _has_missing_cells(model: Model) -> bool:
    data = [arc.cpd for arc in model.arcs if isinstance(arc.cpd, Rows)]
    return any(rows.cells.min() < 0 or not all(r.complete for r in rows.reals) for rows in data)


def observes_reals(model: Model) -> bool:
    return any(isinstance(arc.cpd, Point | Rows) and arc.cpd.reals for arc in model.arcs)


def _suspects(solution: Solution, reliefs: Mapping[str, float] | None) -> Iterator[str]:
    model = solution.model
    if model.has_reals or is_approximate(solution):
        return
    at_zero = " at gamma 0" if model.effective_gamma else ""
    plain = is_plain(model)
    if reliefs:
        yield prose(
            f"Without these suspects, the rest are consistent{at_zero}.\n"
            "Relief is how far the inconsistency falls without that arc alone."
        )
        ranked = sorted(reliefs.items(), key=lambda pair: -pair[1])
        yield table(["Suspect", "Relief"], [(n, nats(r)) for n, r in ranked], numeric=["Relief"])
    elif plain and not at_zero and solution.upper <= TOLERANCE:
        nearly = f" to within {TOLERANCE:g} nats" if solution.lower > 0 else ""
        yield prose(f"The beliefs are consistent{nearly}.")
    elif reliefs is None:
        yield prose("Suspects were not sought. Add --suspects to find them.")
    elif plain and at_zero:
        yield prose("There are no suspects: the beliefs are consistent at gamma 0.")


def impossible_rows(model: Model, conflict: Sequence[str]) -> Iterator[str]:
    """For each table in the conflict, the first row of data to which it gives probability 0."""
    arcs = [arc for arc in model.arcs if arc.name in conflict]
    for data in arcs:
        if not isinstance(data.cpd, Rows):
            continue
        for arc in arcs:
            for scope, rows in _zeros(arc, data.cpd, data.targets[0].tolist()):
                cells = dict(zip(data.targets[0].tolist(), data.cpd.cells[rows[0]], strict=True))
                states = ", ".join(
                    f"{model.variables[v].name}={model.variables[v].states[cells[v]]}"
                    for v in scope
                )
                others = f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
                yield f"{arc.name} rules out row {rows[0] + 1:,} of {data.name} ({states}){others}."
                break


def _zeros(arc: Arc, data: Rows, columns: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The scope of each member that gives probability 0 to some rows, and those rows."""
    if not isinstance(arc.cpd, Table | Factor):
        return
    places = {variable: i for i, variable in enumerate(columns)}
    for scope, slot in zip(np.hstack([arc.sources, arc.targets]).tolist(), arc.slots, strict=True):
        if all(variable in places for variable in scope):
            cells = data.cells[:, [places[variable] for variable in scope]].T
            zero = (arc.cpd.log[slot][tuple(cells)] == -math.inf) & (cells >= 0).all(axis=0)
            if isinstance(arc.cpd, Table) and arc.cpd.claims is not None:
                zero &= arc.cpd.claims[slot][tuple(cells[: arc.sources.shape[1]])]
            if data.weights is not None:
                zero &= data.weights > 0
            if zero.any():
                yield scope, np.flatnonzero(zero).tolist()
