"""`pdgl draw`."""

import argparse

from pdgl.commands.documents import add_scope, check_destination, scope_of, show_document
from pdgl.commands.inputs import focused, read, trusting
from pdgl.commands.options import add_examination
from pdgl.commands.outcomes import Status, note
from pdgl.commands.solving import examined
from pdgl.ir import Error, Extern, Model
from pdgl.show.limits import DRAWING_SECONDS
from pdgl.show.progress import progress_bar

EXAMPLE = "pdgl draw examples/smoking.pdgl --focus revise -o smoking.svg"


def add_options(parser: argparse.ArgumentParser) -> None:
    about = "the file to write: .svg, .dot or .gv (by default, stdout)"
    parser.add_argument("-o", "--output", metavar="OUT", help=about)
    parser.add_argument("--dot", action="store_true", help="write DOT to stdout, in place of SVG")
    about = "fade what this focus of the files does not see, and dash what it controls"
    parser.add_argument("--focus", metavar="NAME", help=about)
    about = "solve nothing, and draw only the structure"
    parser.add_argument("--no-blame", action="store_true", help=about)
    add_scope(parser)
    add_examination(parser, "seek the suspects, and mark them")
    parser.set_defaults(suspects=False)


def main(options: argparse.Namespace) -> Status:
    """Draw the model, with its arcs coloured by blame."""
    from pdgl.engines import Budget
    from pdgl.show import console
    from pdgl.show.picture.drawing import SUFFIXES, draw
    from pdgl.show.picture.graph import View

    check_destination(options, SUFFIXES[options.dot :])
    scope = scope_of(options)
    Budget.checked(options.seconds, options.memory)
    model = trusting(read(options, externs=True), options.trust)
    view, findings, notes = View(*focused(model, options)), None, []
    with progress_bar("Drawing"):
        if options.no_blame or not view.seen.arcs:
            pass
        elif any(isinstance(arc.cpd, Extern) for arc in view.seen.arcs):
            notes.append("No blame is shown, since an extern arc needs Python.")
        else:
            try:
                findings = examined(view.seen, _hurried(view.seen, options))
            except Error as error:
                notes.append(f"No blame is shown. {error}")
        drawing = draw(model, findings, view, scope, notes)
        if options.output is not None:
            drawing.save(options.output)
    if options.output is None:
        for line in notes:
            note(line)
        show_document(drawing.dot if options.dot else drawing.svg)
    elif options.json:
        console.show_json({"files": [options.output], "notes": drawing.notes})
    else:
        console.show([console.prose("\n".join([*drawing.notes, f"Saved to {options.output}."]))])
    return Status.DONE


def _hurried(model: Model, options: argparse.Namespace) -> argparse.Namespace:
    """With a limit on the time, unless one would give a worse answer than `check` gets quickly."""
    from pdgl.engines.imputation import has_many_missing_cells

    if options.seconds is not None or options.suspects or not model.is_tabular:
        return options
    seconds = None if model.gamma is None and has_many_missing_cells(model) else DRAWING_SECONDS
    return argparse.Namespace(**vars(options) | {"seconds": seconds})
