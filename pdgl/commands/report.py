"""`pdgl report`."""

import argparse
from pathlib import Path

from pdgl.commands.documents import add_scope, check_destination, scope_of, show_document
from pdgl.commands.inputs import controlled_arcs, read, trusting
from pdgl.commands.options import add_control, add_examination
from pdgl.commands.outcomes import Status
from pdgl.commands.solving import examined, resolved
from pdgl.ir.errors import listed
from pdgl.show.progress import progress_bar

EXAMPLE = "pdgl report examples/smoking.pdgl --run -o smoking.html"


def add_options(parser: argparse.ArgumentParser) -> None:
    about = "the .html file to write (by default, stdout)"
    parser.add_argument("-o", "--output", metavar="OUT", help=about)
    parser.add_argument("--title", metavar="TEXT", help="by default, the names of the files")
    about = "also run the file's schedule, and show what it changes"
    parser.add_argument("--run", action="store_true", help=about)
    add_control(parser)
    add_examination(parser)
    add_scope(parser)


def main(options: argparse.Namespace) -> Status:
    """Write one HTML page on the conflict, for a reader who has no Python."""
    from pdgl.show import console
    from pdgl.show.page.report import SUFFIXES, report_of

    check_destination(options, SUFFIXES)
    scope, model = scope_of(options), trusting(read(options), options.trust)
    runs = options.run or options.control or options.steps is not None
    controlled = controlled_arcs(model, options) if runs else None
    title = options.title or listed(Path(file).name for file in options.files)
    with progress_bar("Solving"):
        findings = examined(model, options)
        run = None if controlled is None else resolved(model, controlled, options)
        report = report_of(findings, title, scope, run)
    if options.output is None:
        show_document(report.html)
        return Status.DONE
    report.save(options.output)
    if options.json:
        console.show_json({"files": [options.output], "headline": report.headline})
    else:
        console.show([console.prose(f"{report.headline}\nSaved to {options.output}.")])
    return Status.DONE
