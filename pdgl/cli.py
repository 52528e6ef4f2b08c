"""The `pdgl` command. Each command imports what it needs, so `check` and `query` load no torch."""

import argparse
import gc
import math
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from pdgl import formats
from pdgl.ir import Error, Guide, LimitError, Model
from pdgl.ir.checks import check_arc, check_gamma
from pdgl.ir.errors import listed
from pdgl.ir.names import matching
from pdgl.show.text import printable

if TYPE_CHECKING:
    from pdgl.engines import Solution

MOST_ARCS_FOR_SUSPECTS = 200
"""Finding suspects takes many solves, so a larger model gets them only on request."""


class Status(IntEnum):
    DONE = 0
    ABOVE_MAX = 1
    BAD_INPUT = 2
    PAST_LIMIT = 3
    FAULT = 4
    INTERRUPTED = 130
    CLOSED_PIPE = 141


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
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if unknown := [word for word in rest if word.startswith("-")]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.files += rest  # Files may follow options.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _note(f"Warning: {message}")
            status: Status = options.command(options)
        sys.stdout.flush()
    except Error as error:
        _note(str(error))
        status = Status.PAST_LIMIT if isinstance(error, LimitError) else Status.BAD_INPUT
    except MemoryError:
        _note("The model needs more memory than is free.")
        status = Status.PAST_LIMIT
    except KeyboardInterrupt:
        _note("Interrupted.")
        status = Status.INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout again as it exits, and would report the pipe then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = Status.CLOSED_PIPE
    except Exception as error:  # Left to Python, it would exit with 1, which means "above --max".
        if options.traceback:
            raise
        _note(f"pdgl failed: {type(error).__name__}: {error}. Add --traceback to see where.")
        status = Status.FAULT
    return int(status)


def _note(message: str) -> None:
    print(printable(message), file=sys.stderr)


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, which keeps start-up short."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"pdgl {version('pdgl')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pdgl",
        description="Measure and resolve the conflict among probabilistic beliefs.",
        epilog="Exit status: 0 done, 1 above --max, 2 bad input, 3 past a limit.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = []
    for command in _check, _query, _run:
        about = command.__doc__
        sub = commands.add_parser(command.__name__.lstrip("_"), help=about, description=about)
        sub.set_defaults(command=command)
        sub.add_argument(
            "files", nargs="+", metavar="FILE", help=".pdgl, .bif, .xmlbif or .csv, to be added up"
        )
        parsers.append(sub)
    check, query, run = parsers

    def repeated(sub: argparse.ArgumentParser, flag: str, metavar: str, about: str) -> None:
        sub.add_argument(flag, action="append", default=[], metavar=metavar, help=about)

    check.add_argument("--max", type=float, metavar="NATS", help="exit with 1 above this value")
    repeated(check, "--trust", "ARC", "make this arc hard; may be a glob, and repeated")
    check.add_argument(
        "--suspects",
        action=argparse.BooleanOptionalAction,
        help=f"seek suspects (by default, for up to {MOST_ARCS_FOR_SUSPECTS} arcs)",
    )
    repeated(query, "--of", "VAR", "a variable or an array (by default, all); may be repeated")
    repeated(query, "--given", "VAR=STATE", "condition on this; may be repeated")
    repeated(run, "--control", "ARC", "fully control this arc; may be a glob, and repeated")
    run.add_argument("--steps", type=int, metavar="N", help="take at most this many steps")
    run.add_argument("--seed", type=int, default=0, metavar="N", help="for `random` blocks")
    run.add_argument("-o", "--output", metavar="OUT", help="save the result as this .pdgl file")
    for sub in parsers:
        sub.add_argument("--gamma", type=float, metavar="G", help="the weight of structure")
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        sub.add_argument("--traceback", action="store_true", help="show where pdgl itself fails")
    return parser


def _read(options: argparse.Namespace) -> Model:
    from pdgl.show.console import progress_bar

    if options.gamma is not None:
        check_gamma(options.gamma)
    with progress_bar("Reading"):
        model = formats.read(*options.files, notify=_note)
    if not model.arcs:
        raise Error(f"There are no arcs in {listed(options.files)}, so nothing is believed.")
    return model if options.gamma is None else replace(model, gamma=options.gamma)


def _arcs(model: Model, patterns: Sequence[str]) -> list[str]:
    names = dict.fromkeys(arc.name for arc in model.arcs)
    return list(dict.fromkeys(name for pattern in patterns for name in matching(pattern, names)))


def _check(options: argparse.Namespace) -> Status:
    """Measure the inconsistency, and show which arcs are to blame."""
    if options.max is not None and math.isnan(options.max):
        raise Error("--max needs a number of nats.")
    model = _trusting(_read(options), options.trust)
    from pdgl.engines import diagnosis, solve
    from pdgl.show import check, console, numbers

    seek = options.suspects
    seek = len(model.arcs) <= MOST_ARCS_FOR_SUSPECTS if seek is None else seek
    with console.progress_bar("Solving"):
        solution = solve(model)
        conflict, chance = diagnosis.conflict(solution), diagnosis.chance(solution)
        suspects = diagnosis.suspects(solution) if seek else None
        reliefs = None
        if suspects is not None and not options.json:
            reliefs = {name: diagnosis.relief(solution, name) for name in suspects}
    if options.json:
        fields = {key: getattr(solution, key) for key in ("value", "lower", "upper", "kind")}
        fields |= {"gamma": model.effective_gamma, "blame": solution.blame(), "chance": chance}
        console.show_json(fields | {"suspects": suspects, "conflict": conflict})
    else:
        console.show(check.check_report(solution, chance, reliefs, conflict))
    if options.max is None or solution.upper <= options.max:
        return Status.DONE
    if solution.lower > options.max:
        _note(f"The inconsistency is above --max {options.max:g}.")
        return Status.ABOVE_MAX
    if solution.kind == "certified":  # The value equals --max to within the tolerance.
        return Status.DONE
    raise LimitError(
        f"--max {options.max:g} is undecided: the value is {numbers.bracket(solution)}."
    )


def _trusting(model: Model, patterns: Sequence[str]) -> Model:
    trusted = set(_arcs(model, patterns))
    arcs = tuple(replace(a, beta=math.inf) if a.name in trusted else a for a in model.arcs)
    for arc in arcs:
        if arc.name in trusted:
            check_arc(arc, model.variables)
    return replace(model, arcs=arcs)


def _query(options: argparse.Namespace) -> Status:
    """Show the marginals of the best compromise."""
    model = _read(options)
    asked = [v for name in options.of for v in _variables(model, name)]
    given = _evidence(model, options.given)
    touched = {v for arc in model.arcs for end in (arc.sources, arc.targets) for v in end.flat}
    if idle := [variable.name for i, variable in enumerate(model.variables) if i not in touched]:
        _note(f"No arc touches {listed(idle)}, so nothing is believed about them.")
    from pdgl.engines import solve
    from pdgl.show import console, numbers, query

    with console.progress_bar("Solving"):
        solution = solve(model)
        belief = solution.belief()
        found = {v: belief.marginal([v], given) for v in asked} or belief.marginals(given)
    marginals = {
        model.variables[v].name: dict(
            zip(model.variables[v].states, found[v].tolist(), strict=True)
        )
        for v in asked or sorted(found)
    }
    if solution.kind != "certified":
        _note(f"These marginals are not exact. The inconsistency is {numbers.verdict(solution)}.")
    if options.json:
        console.show_json(
            {"marginals": marginals, "kind": "local" if belief.local else solution.kind}
        )
    else:
        console.show(query.query_report(marginals, options.given))
    return Status.DONE


def _variables(model: Model, name: str) -> list[int]:
    """The variable called `name`, or else those of the array."""
    names = [variable.name for variable in model.variables]
    members = [i for i, other in enumerate(names) if other.startswith(f"{name}[")]
    return members if members and name not in names else [model.position(name)]


def _evidence(model: Model, pairs: Sequence[str]) -> dict[int, int]:
    names = {variable.name for variable in model.variables}
    given: dict[int, int] = {}
    for pair in pairs:
        # A name or a state may hold an = of its own, as `CO2Report=>=7.5` does.
        if not (splits := [(pair[:i], pair[i + 1 :]) for i, c in enumerate(pair) if c == "="]):
            raise Error(f"--given {pair} needs the form VAR=STATE.")
        name, state = next((split for split in splits if split[0] in names), splits[0])
        variable = model.position(name)
        position = model.variables[variable].position(state)
        if given.setdefault(variable, position) != position:
            raise Error(f"--given puts {name} in two states. Give one.")
    return given


def _run(options: argparse.Namespace) -> Status:
    """Resolve the conflict by the file's schedule, or by full control of the arcs named."""
    if min(options.steps or 0, options.seed) < 0:
        raise Error("--steps and --seed must be 0 or more.")
    if options.output is not None:
        formats.check_output(options.output)
    model = _read(options)
    controlled = _arcs(model, options.control)
    if not controlled and not (model.schedule and model.schedule.body):
        raise Error(
            "There is nothing to run. Add a `schedule` to the file, or name the arcs that may "
            f"change with --control. The arcs: {listed(arc.name for arc in model.arcs)}."
        )
    from pdgl.show import console
    from pdgl.show.run import changes, run_report

    with console.progress_bar("Running"):
        from pdgl import PDG, Focus, run

        before = _whole(model)
        m = PDG.from_ir(model)
        schedule = Focus(control=controlled) if controlled else m.schedule
        steps = len(run(m, schedule, options.steps, seed=options.seed).values)
        resolved = m.to_ir()
        if options.output is not None:
            formats.write(resolved, options.output)
        after = _whole(resolved)
    fitted = [arc.name for arc in resolved.arcs if isinstance(arc.cpd, Guide) and arc.cpd.fit]
    if fitted and options.output is not None:
        _note(
            f"A file keeps no fit of a guide, so {listed(fitted)} will load as the exact "
            f"posterior, and {options.output} may check lower than `After`."
        )
    moved = changes(model, resolved)
    if options.json:
        fields = {"before": before and before.value, "after": after and after.value, "steps": steps}
        kinds = {"before_kind": before and before.kind, "after_kind": after and after.kind}
        console.show_json(fields | kinds | {"changed": {c.arc: c.size for c in moved}})
    else:
        console.show(run_report(before, after, steps, moved, options.output))
    return Status.DONE


def _whole(model: Model) -> "Solution | None":
    """None if the model is too wide. Foci that see only parts of it can still run."""
    from pdgl.engines import solve

    try:
        return solve(model)
    except LimitError:
        return None
