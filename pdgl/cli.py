"""The `pdgl` command: its parser, and its exit status. `pdgl.commands` does the work."""

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from pdgl.commands import check, convert, draw, explain, fit, query, report, run
from pdgl.commands.outcomes import Status, note
from pdgl.formats.reading import NETWORKS
from pdgl.ir import Error, LimitError

COMMANDS = check, query, run, fit, explain, draw, report, convert

_EXTENSIONS = ".pdgl", *NETWORKS, ".evid", ".csv", ".tsv"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. With no `arguments`, this is the process's own command line."""
    if arguments is not None:
        return _status(arguments)
    # Little of what a command makes is garbage, and seeking it takes a sixth of a short run.
    gc.set_threshold(100_000)
    status = _status(sys.argv[1:])
    gc.freeze()
    return status


def _status(arguments: Sequence[str]) -> int:
    options, rest = _parser().parse_known_args(arguments)
    if unknown := [word for word in rest if word.startswith("-")]:
        options.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.files += rest  # Files may follow options.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            status: Status = options.command(options)
        sys.stdout.flush()
    except Error as error:
        note(str(error))
        status = Status.PAST_LIMIT if isinstance(error, LimitError) else Status.BAD_INPUT
    except MemoryError:
        note("The model needs more memory than is free.")
        status = Status.PAST_LIMIT
    except KeyboardInterrupt:
        note("Interrupted.")
        status = Status.INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout again as it exits, and would report the pipe then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = Status.CLOSED_PIPE
    except Exception as error:  # Left to Python, it would exit with 1, which means "above --max".
        if options.traceback:
            raise
        note(f"pdgl failed: {type(error).__name__}: {error}. Add --traceback to see where.")
        status = Status.FAULT
    return int(status)


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, which keeps start-up short."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"pdgl {version('pdgl')}")
        parser.exit()


class _Completion(argparse.Action):
    """Likewise imports shtab only when a script is asked for."""

    def __call__(self, parser: argparse.ArgumentParser, _: Any, shell: Any, *__: Any) -> None:
        import shtab

        readable = shtab.glob(*(f"*{end}{zipped}" for zipped in ("", ".gz") for end in _EXTENSIONS))
        paths = {"files": readable, "output": shtab.FILE, "checkpoint": shtab.FILE}
        commands: Any = parser._actions[-1].choices
        for action in (action for command in commands.values() for action in command._actions):
            if action.dest in paths:
                action.complete = paths[action.dest]
        print(shtab.complete(parser, shell))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pdgl",
        description="Measure and resolve the conflict among probabilistic beliefs.",
        epilog=f"example:\n  {check.EXAMPLE}\n\n`pdgl COMMAND --help` shows a command's options.\n"
        "Exit status: 0 done, 1 above --max, 2 bad input, 3 past a limit.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.add_argument(
        "--completion",
        action=_Completion,
        choices=["bash", "zsh", "fish"],
        help="print a script that completes commands, options and files in this shell",
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in COMMANDS:
        name, about = command.__name__.rpartition(".")[2], command.main.__doc__
        sub = commands.add_parser(
            name,
            help=about,
            description=about,
            epilog=f"example:\n  {command.EXAMPLE}",
            formatter_class=parser.formatter_class,
        )
        sub.set_defaults(command=command.main, parser=sub, seed=0, samples=None)
        sub.add_argument(
            "files",
            nargs="+",
            metavar="FILE",
            help=f"to be added up: {', '.join(_EXTENSIONS)}, gzipped or not",
        )
        command.add_options(sub)
        sub.add_argument("--count", metavar="NAME", help="the CSV column that counts each row")
        sub.add_argument("--gamma", type=float, metavar="G", help="the weight of structure")
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        sub.add_argument("--traceback", action="store_true", help="show where pdgl itself fails")
    return parser
