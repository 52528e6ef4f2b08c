"""What `pdgl check` and `pdgl query` print."""

import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np
from rich.console import RenderableType

from pdgl.engines.interface import TOLERANCE, Solution
from pdgl.ir import Arc, Model, Table
from pdgl.ir.checks import row_label
from pdgl.show.console import line, table

MOST_ARCS = 20
WORST_ROWS = 2
BAR_WIDTH = 20


def nats(value: float) -> str:
    return f"{round(value, 6) + 0.0:.6f}"


def bracket(solution: Solution) -> str:
    """The proven bounds, rounded outwards so that they still hold."""
    lower = Context(8, ROUND_FLOOR).create_decimal(solution.lower)
    upper = Context(8, ROUND_CEILING).create_decimal(solution.upper)
    return f"between {float(lower) + 0.0:.8g} and {float(upper) + 0.0:.8g}"


def verdict(solution: Solution) -> str:
    """The value, and how far it can be trusted."""
    if solution.kind == "local":
        proven = f"; the true value is {bracket(solution)}" if solution.lower > -math.inf else ""
        return (
            f"at most {nats(solution.upper)} nats "
            f"(a local optimum, as the problem is not convex{proven})"
        )
    if solution.kind == "bracket":
        return f"{bracket(solution)} nats (not certified: the bounds did not meet)"
    if solution.value == math.inf:
        return "infinite"
    return f"{nats(solution.value)} nats (certified: {bracket(solution)})"


def cell_name(model: Model, arc: Arc, row: int, column: int) -> str:
    """`P(B=on | A=lo)`, for a row's flat position in [slot, *sources] and a column."""
    count = math.prod(len(model.variables[v].states) for v in arc.sources[0])
    members = np.flatnonzero(arc.slots == row // count)
    first = members[0] if len(members) else 0
    given = row_label([model.variables[v] for v in arc.sources[first]], row % count)
    outcome = row_label([model.variables[v] for v in arc.targets[first]], column)
    kind = "P" if isinstance(arc.cpd, Table) else "log factor"
    shared = f" and {len(members) - 1:,} alike" if len(members) > 1 else ""
    return f"{kind}({' | '.join(filter(None, [outcome, given]))}){shared}"


def check_report(
    solution: Solution,
    chance: Mapping[str, float],
    reliefs: Mapping[str, float] | None,
    conflict: Sequence[str],
) -> Iterator[RenderableType]:
    """`reliefs` holds the suspects, or is None if they were not sought."""
    gamma = solution.model.effective_gamma
    yield line(f"Inconsistency at gamma {gamma:g}: {verdict(solution)}", "bold")
    if conflict:
        yield line("These arcs cannot hold together:\n" + "\n".join(f"  {n}" for n in conflict))
    yield from _blame(solution, chance)
    if reliefs is None:
        yield line("Suspects were not sought. Add --suspects to find them.")
    elif reliefs:
        yield line(
            f"Without these suspects, the rest are consistent{' at gamma 0' if gamma else ''}.\n"
            "Relief is how far the inconsistency falls without that arc alone."
        )
        ranked = sorted(reliefs.items(), key=lambda pair: -pair[1])
        yield table(["Suspect", "Relief"], [(n, nats(r)) for n, r in ranked], numeric=["Relief"])
    elif gamma == 0 and max(-solution.lower, solution.upper) <= TOLERANCE:
        yield line("The beliefs are consistent.")


def _blame(solution: Solution, chance: Mapping[str, float]) -> Iterator[RenderableType]:
    blame, arcs = solution.blame(), solution.model.arcs
    blamed = [i for i, arc in enumerate(arcs) if abs(blame[arc.name]) > TOLERANCE]
    blamed.sort(key=lambda i: -blame[arcs[i].name])
    rows = []
    for i in blamed[:MOST_ARCS]:
        name = arcs[i].name
        head = [name, nats(blame[name])]
        if chance:
            head.append(nats(chance[name]) if name in chance else "")
        rows.append([*head, "\n".join(_worst_rows(solution, i))])
    if rows:
        numeric = ["Blame", "Chance"] if chance else ["Blame"]
        yield table(["Arc", *numeric, "Worst rows: stated -> compromise"], rows, numeric=numeric)
    if rest := blamed[MOST_ARCS:]:
        total = nats(sum(blame[arcs[i].name] for i in rest))
        yield line(f"{len(rest):,} more arcs share {total} nats. --json lists them all.")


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
            yield f"{name}: {stated[row, column]:.4g} -> {compromise[column]:.4g}"


def query_report(
    marginals: Mapping[str, Mapping[str, float]], given: Sequence[str]
) -> Iterator[RenderableType]:
    if given:
        yield line(f"Given {', '.join(given)}", "bold")
    rows = (
        ("" if i else name, state, _probability(p), "█" * round(p * BAR_WIDTH))
        for name, marginal in marginals.items()
        for i, (state, p) in enumerate(marginal.items())
    )
    yield table(["Variable", "State", "Probability", ""], rows, numeric=["Probability"])


def _probability(p: float) -> str:
    """Six decimals, unless that would show a possible state as impossible."""
    return f"{p:.2e}" if 0 < p < 1e-6 else f"{p:.6f}"
