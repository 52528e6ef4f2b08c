"""What `pdgl check` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

from pdgl.engines import TOLERANCE, Solution, is_approximate
from pdgl.ir.errors import listed
from pdgl.show import blame
from pdgl.show.audit import audit_fields, audit_report
from pdgl.show.cells import impossible_rows
from pdgl.show.console import MOST_ARCS, bold, prose, table
from pdgl.show.findings import Findings, is_plain
from pdgl.show.numbers import headline, is_unknown, nats


def check_fields(findings: Findings) -> dict[str, Any]:
    solution, (location, spread) = findings.solution, findings.split
    return {
        **{key: getattr(solution, key) for key in ("value", "lower", "upper", "kind", "stderr")},
        "gamma": solution.model.effective_gamma,
        **{key: getattr(findings, key) for key in ("blame", "chance", "suspects", "conflict")},
        "approximate": is_approximate(solution),
        "location": location,
        "spread": spread,
        **audit_fields(findings.audit),
    }


def check_report(findings: Findings) -> Iterator[str]:
    yield bold(headline(findings.solution))
    yield from audit_report(findings.audit)
    if conflict := findings.conflict:
        yield prose("These arcs cannot hold together:\n" + "\n".join(f"  {n}" for n in conflict))
        yield from map(prose, impossible_rows(findings.solution.model, conflict))
    elif not is_unknown(findings.solution):
        yield from _blame(findings)
    if findings.suspects and findings.suspects_only_data:
        yield prose(f"Without {listed(findings.suspects)}, the rest are consistent at gamma 0.")
    else:
        yield from _suspects(findings.solution, findings.reliefs)


def _blame(findings: Findings) -> Iterator[str]:
    headers, rows, rest = blame.blame_table(findings, MOST_ARCS)
    if rows:
        yield table(headers, rows, numeric=blame.NUMERIC)
    if rest:
        yield prose(f"{rest} --json lists them all.")
    if notes := list(blame.blame_notes(findings)):
        yield prose("\n".join(notes))


def _suspects(solution: Solution, reliefs: Mapping[str, float] | None) -> Iterator[str]:
    """`reliefs` is None if suspects were not sought."""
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
