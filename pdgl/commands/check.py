"""`pdgl check`."""

import argparse
import math
from typing import TYPE_CHECKING

from pdgl.commands.inputs import read, trusting
from pdgl.commands.options import add_examination
from pdgl.commands.outcomes import Status, note
from pdgl.commands.solving import examined
from pdgl.ir import Error, LimitError
from pdgl.show.progress import progress_bar

if TYPE_CHECKING:
    from pdgl.engines import Solution


CLEARLY = 3
"""A sampled bound passes --max only if it is this many standard errors below."""

EXAMPLE = "pdgl check examples/smoking.pdgl --trust census --max 0.5"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--max", type=float, metavar="NATS", help="exit with 1 above this value")
    add_examination(parser)


def main(options: argparse.Namespace) -> Status:
    """Measure the inconsistency, and show which arcs are to blame."""
    if options.max is not None and math.isnan(options.max):
        raise Error("--max needs a number of nats.")
    model = trusting(read(options), options.trust)
    from pdgl.show import check, console

    with progress_bar("Solving"):
        findings = examined(model, options, options.max)
        fields = check.check_fields(findings) if options.json else {}
        report = [] if options.json else list(check.check_report(findings))
    if options.json:
        console.show_json(fields)
    else:
        console.show(report)
    return Status.DONE if options.max is None else _judged(findings.solution, options.max)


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
