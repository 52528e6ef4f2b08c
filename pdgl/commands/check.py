"""`pdgl check`."""

import argparse
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from pdgl.commands.inputs import (
    add_budget,
    add_count,
    add_sampling,
    arcs_matching,
    read,
    repeated,
    solved,
)
from pdgl.commands.outcomes import Status, note
from pdgl.ir import Error, LimitError, Model
from pdgl.ir.checks import check_arc
from pdgl.show.limits import MOST_ARCS_FOR_SUSPECTS
from pdgl.show.progress import progress_bar

if TYPE_CHECKING:
    from pdgl.engines import Solution
    from pdgl.show.findings import Findings

_SUSPECTS = f"seek suspects (by default, for up to {MOST_ARCS_FOR_SUSPECTS} arcs)"

CLEARLY = 3
"""A sampled bound passes --max only if it is this many standard errors below."""

EXAMPLE = "pdgl check examples/smoking.pdgl --trust census --max 0.5"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--max", type=float, metavar="NATS", help="exit with 1 above this value")
    add_examination(parser)


def add_examination(parser: argparse.ArgumentParser, suspects: str = _SUSPECTS) -> None:
    """The options of `trusting` and `examined`."""
    repeated(parser, "--trust", "ARC", "make this arc hard; may be a glob, and repeated")
    parser.add_argument("--suspects", action=argparse.BooleanOptionalAction, help=suspects)
    add_count(parser)
    add_budget(parser)
    add_sampling(parser)


def main(options: argparse.Namespace) -> Status:
    """Measure the inconsistency, and show which arcs are to blame."""
    if options.max is not None and math.isnan(options.max):
        raise Error("--max needs a number of nats.")
    model = trusting(read(options), options.trust)
    from pdgl.engines import is_approximate, location_and_spread
    from pdgl.show import check, console
    from pdgl.show.audit import audit_fields

    with progress_bar("Solving"):
        found = examined(model, options, options.max)
        solution, chance, conflict = found.solution, found.chance, found.conflict
        suspects, reliefs = found.suspects, None if options.json else found.reliefs
    if options.json:
        fields = {
            key: getattr(solution, key) for key in ("value", "lower", "upper", "kind", "stderr")
        }
        fields |= {"gamma": model.effective_gamma, "blame": found.blame, "chance": chance}
        fields |= {
            "suspects": suspects,
            "conflict": conflict,
            "approximate": is_approximate(solution),
        }
        fields["location"], fields["spread"] = location_and_spread(solution)
        console.show_json(fields | audit_fields(found.audit))
    else:
        console.show(check.check_report(solution, chance, reliefs, conflict, found.audit))
    return Status.DONE if options.max is None else _judged(solution, options.max)


def examined(model: Model, options: argparse.Namespace, most: float | None = None) -> "Findings":
    """Test the tables against the data, and solve well enough to compare the value with `most`."""
    from pdgl.engines import imputation, is_approximate, significance
    from pdgl.show.findings import Findings

    is_gappy = model.is_tabular and imputation.has_many_missing_cells(model)
    seek = options.suspects
    if seek is None:
        seek = (
            len(model.arcs) <= MOST_ARCS_FOR_SUSPECTS and not is_gappy and options.seconds is None
        )
    if options.suspects and model.has_reals:
        note("Suspects are not sought where there are real variables.")
    audit = significance.audit(model, options.seed)
    solution = (is_gappy and not seek and _imputed(model, options, most)) or solved(model, options)
    if options.suspects and is_approximate(solution):
        note("Suspects need exact solves, and this model got only bounds.")
    return Findings(solution, audit, seek)


def _imputed(model: Model, options: argparse.Namespace, most: float | None) -> "Solution | None":
    """A quick bracket, where γ is 0 only by default, and no option asks for more."""
    from pdgl.engines.budget import TooWideError
    from pdgl.engines.imputation import imputed

    found = None
    if model.gamma is options.seconds is options.memory is None:
        with suppress(TooWideError):
            found = imputed(model)
    if found is None or (most is not None and found.lower <= most < found.upper):
        return None
    if found.kind == "bracket":
        note(
            "Many cells are missing, so the value is only bounded; the p-values are not affected. "
            "--gamma 0 solves exactly, which can take long."
        )
    return found


def _judged(solution: "Solution", most: float) -> Status:
    from pdgl.show import numbers

    sampled = solution.kind == "variational"
    if (solution.value + CLEARLY * solution.stderr if sampled else solution.upper) <= most:
        return Status.DONE
    if solution.lower > most:
        note(f"The inconsistency is above --max {most:g}.")
        return Status.ABOVE_MAX
    if solution.kind == "certified":  # The value equals --max to within the tolerance.
        return Status.DONE
    known = f"at most {numbers.sampled(solution)}" if sampled else numbers.bracket(solution)
    raise LimitError(f"--max {most:g} is undecided: the value is {known}.")


def trusting(model: Model, patterns: Sequence[str]) -> Model:
    trusted = set(arcs_matching(model, patterns))
    arcs = tuple(replace(a, beta=math.inf) if a.name in trusted else a for a in model.arcs)
    for arc in arcs:
        if arc.name in trusted:
            check_arc(arc, model.variables)
    return replace(model, arcs=arcs)
