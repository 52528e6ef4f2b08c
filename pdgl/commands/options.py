"""The options that several commands share."""

import argparse

from pdgl.show.limits import MOST_ARCS_FOR_SUSPECTS

_SUSPECTS = f"seek suspects (by default, for up to {MOST_ARCS_FOR_SUSPECTS} arcs)"


def repeated(parser: argparse.ArgumentParser, flag: str, metavar: str, about: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=about)


def add_sampling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="for draws and `random` blocks"
    )
    parser.add_argument("--samples", type=int, metavar="N", help="draws for a sampled value")


def add_budget(parser: argparse.ArgumentParser) -> None:
    """A command with these options gets a bracket on a model that is too wide, not a refusal."""
    parser.add_argument("--seconds", type=float, metavar="S", help="stop with a bracket by then")
    parser.add_argument("--memory", metavar="SIZE", help="solve within this much, such as 2GB")


def add_examination(parser: argparse.ArgumentParser, suspects: str = _SUSPECTS) -> None:
    """The options of `trusting` and `examined`."""
    repeated(parser, "--trust", "ARC", "make this arc hard; may be a glob, and repeated")
    parser.add_argument("--suspects", action=argparse.BooleanOptionalAction, help=suspects)
    add_budget(parser)
    add_sampling(parser)


def add_control(parser: argparse.ArgumentParser) -> None:
    repeated(parser, "--control", "ARC", "fully control this arc; may be a glob, and repeated")
    parser.add_argument("--steps", type=int, metavar="N", help="take at most this many steps")


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="save the run here as it goes, and go on from it"
    )
    parser.add_argument(
        "--checkpoint-every", type=float, metavar="SECONDS", help="how often; by default 10 or more"
    )
