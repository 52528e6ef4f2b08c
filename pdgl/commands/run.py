"""`pdgl run`."""

import argparse

from pdgl import formats
from pdgl.commands.inputs import controlled_arcs, read
from pdgl.commands.options import add_checkpoint, add_control, add_sampling
from pdgl.commands.outcomes import Status, note
from pdgl.commands.solving import resolved, solved_whole
from pdgl.formats.language.writer import keeps_fit
from pdgl.ir import Guide, Model
from pdgl.ir.errors import listed
from pdgl.show.progress import progress_bar

EXAMPLE = "pdgl run examples/smoking.pdgl --control study -o resolved.pdgl"


def add_options(parser: argparse.ArgumentParser) -> None:
    add_control(parser)
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="save the result, as .pdgl or as a network"
    )
    add_checkpoint(parser)
    add_sampling(parser)


def main(options: argparse.Namespace) -> Status:
    """Resolve the conflict by the file's schedule, or by full control of the arcs named."""
    model = read(options)
    if options.output is not None:
        formats.check_output(options.output, model)
    controlled = controlled_arcs(model, options)
    from pdgl.show import console
    from pdgl.show.run import run_fields, run_report

    with progress_bar("Running"):
        before = solved_whole(model, options)
        run = resolved(model, controlled, options, options.output)
    if options.output is not None:
        _note_lost_fits(run.model, options.output)
    if options.json:
        console.show_json(run_fields(before, run))
    else:
        console.show(run_report(before, run, options.output))
    return Status.DONE


def _note_lost_fits(model: Model, output: str) -> None:
    guides = {arc.name: arc.cpd for arc in model.arcs if isinstance(arc.cpd, Guide)}
    if lost := [name for name, guide in guides.items() if guide.fit and not keeps_fit(guide)]:
        note(
            f"A file keeps no guide's fit to formulas, so {listed(lost)} will load as the "
            f"exact posterior, and {output} may check lower than `After`."
        )
