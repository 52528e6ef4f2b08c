"""What `draw` and `report` share: which part of the graph to show, and where to write it."""

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pdgl.commands.options import repeated
from pdgl.formats.writing import check_document
from pdgl.ir import Error

if TYPE_CHECKING:
    from pdgl.show.picture.drawing import Scope


def add_scope(parser: argparse.ArgumentParser) -> None:
    about = "draw what is near this variable or arc; may be a glob, and repeated"
    repeated(parser, "--around", "NAME", about)
    parser.add_argument("--radius", type=int, metavar="N", help="how near, in arcs (by default 1)")
    parser.add_argument("--most", type=int, metavar="N", help="draw at most this many variables")
    about = "draw each array as one box (by default, if they are long)"
    parser.add_argument("--fold", action=argparse.BooleanOptionalAction, help=about)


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
