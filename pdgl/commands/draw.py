"""`pdgl draw`."""

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pdgl.commands.inputs import focused, read, trusting
from pdgl.commands.options import add_examination, repeated
from pdgl.commands.outcomes import Status, note
from pdgl.commands.solving import examined
from pdgl.formats.writing import check_document
from pdgl.ir import Error, Extern, Model
from pdgl.show.limits import DRAWING_SECONDS
from pdgl.show.progress import progress_bar

if TYPE_CHECKING:
    from pdgl.show.picture.drawing import Scope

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


def add_scope(parser: argparse.ArgumentParser) -> None:
    about = "draw what is near this variable or arc; may be a glob, and repeated"
    repeated(parser, "--around", "NAME", about)
    parser.add_argument("--radius", type=int, metavar="N", help="how near, in arcs (by default 1)")
    parser.add_argument("--most", type=int, metavar="N", help="draw at most this many variables")
    about = "draw each array as one box (by default, if they are long)"
    parser.add_argument("--fold", action=argparse.BooleanOptionalAction, help=about)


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


def scope_of(options: argparse.Namespace) -> "Scope":
    from pdgl.show.picture.drawing import Scope

    return Scope(options.around, options.radius, options.most, options.fold)


def check_destination(options: argparse.Namespace, suffixes: Sequence[str]) -> None:
    """Before any work. Markup is of no use on a terminal, but DOT can be read there."""
    if options.output is not None:
        check_document(options.output, suffixes, options.files)
    elif options.json or (sys.stdout.isatty() and suffixes[0] != ".dot"):
        raise Error(f"Name the file to write, as in -o model{suffixes[0]}.")


def show_document(text: str) -> None:
    """As UTF-8, which it declares or implies, whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode() + b"\n")
