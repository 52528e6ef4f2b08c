"""`pdgl report`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pdgl.commands.check import add_examination, examined, trusting
from pdgl.commands.draw import add_scope, check_destination, scope_of, show_document
from pdgl.commands.inputs import read
from pdgl.commands.outcomes import Status
from pdgl.commands.run import add_control, controlled_arcs, solved_whole
from pdgl.ir import Model
from pdgl.ir.errors import listed
from pdgl.show.progress import progress_bar

if TYPE_CHECKING:
    from pdgl.show.page.report import Run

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
        run = None if controlled is None else _run(model, controlled, options)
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


def _run(model: Model, controlled: list[str], options: argparse.Namespace) -> "Run":
    from pdgl import PDG, Focus, run
    from pdgl.show.page.report import Run
    from pdgl.show.run import changes, moved_params

    m = PDG.from_ir(model)
    schedule = Focus(control=controlled) if controlled else m.schedule
    trace = run(m, schedule, options.steps, seed=options.seed)
    resolved = m.to_ir()
    after = solved_whole(resolved if model.is_tabular else m, options)
    moved, params = changes(model, resolved), moved_params(model, resolved)
    return Run(resolved, after, moved, trace.values, trace.foci, params)
