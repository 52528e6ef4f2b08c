"""The `pdgl` command. Each command imports what it needs, so only `run` loads torch for tables."""

import argparse
import gc
import math
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from pdgl import formats
from pdgl.ir import Error, Extern, Guide, LimitError, Model, Variable
from pdgl.ir.checks import check_arc, check_gamma
from pdgl.ir.errors import listed, suggestion
from pdgl.ir.names import matching
from pdgl.show.text import printable

if TYPE_CHECKING:
    from pdgl import PDG
    from pdgl.engines import Solution

MOST_ARCS_FOR_SUSPECTS = 200
"""Finding suspects takes many solves, so a larger model gets them only on request."""

CLEARLY = 3
"""A sampled bound passes --max only if it is this many standard errors below."""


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
    for command in _check, _query, _run, _explain:
        about = command.__doc__
        sub = commands.add_parser(command.__name__.lstrip("_"), help=about, description=about)
        sub.set_defaults(command=command)
        sub.add_argument(
            "files", nargs="+", metavar="FILE", help=".pdgl, .bif, .xmlbif or .csv, to be added up"
        )
        parsers.append(sub)
    check, query, run, explain = parsers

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
    run.add_argument("-o", "--output", metavar="OUT", help="save the result as this .pdgl file")
    explain.add_argument("--focus", metavar="NAME", help="the loss of this focus of the files")
    explain.add_argument("--latex", action="store_true", help="print LaTeX in place of text")
    explain.set_defaults(seed=0, samples=None)
    for sub in check, query, run:
        sub.add_argument(
            "--seed", type=int, default=0, metavar="N", help="for draws and `random` blocks"
        )
        sub.add_argument("--samples", type=int, metavar="N", help="draws for a sampled value")
    for sub in parsers:
        sub.add_argument("--gamma", type=float, metavar="G", help="the weight of structure")
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        sub.add_argument("--traceback", action="store_true", help="show where pdgl itself fails")
    return parser


def _read(options: argparse.Namespace) -> Model:
    from pdgl.show.console import progress_bar

    if options.gamma is not None:
        check_gamma(options.gamma)
    if not 0 <= options.seed < 2**63 or (options.samples is not None and options.samples < 2):
        raise Error("--seed must be 0 or more, and --samples 2 or more.")
    with progress_bar("Reading"):
        model = formats.read(*options.files, notify=_note)
    if not model.arcs:
        raise Error(f"There are no arcs in {listed(options.files)}, so nothing is believed.")
    if extern := next((arc.cpd for arc in model.arcs if isinstance(arc.cpd, Extern)), None):
        raise Error(
            f"{extern.name} is extern, so this model needs Python. Pass it to pdgl.load, under "
            "that name.",
            extern.where,
        )
    return model if options.gamma is None else replace(model, gamma=options.gamma)


def _solved(model: "Model | PDG", options: argparse.Namespace) -> "Solution":
    """Only a model with reals or formulas needs torch."""
    if isinstance(model, Model) and model.is_tabular:
        from pdgl.engines import solve

        return solve(model)
    from pdgl import PDG, inconsistency

    raised = PDG.from_ir(model) if isinstance(model, Model) else model
    return inconsistency(raised, seed=options.seed, samples=options.samples).solution


def _arcs(model: Model, patterns: Sequence[str]) -> list[str]:
    names = dict.fromkeys(arc.name for arc in model.arcs)
    return list(dict.fromkeys(name for pattern in patterns for name in matching(pattern, names)))


def _check(options: argparse.Namespace) -> Status:
    """Measure the inconsistency, and show which arcs are to blame."""
    if options.max is not None and math.isnan(options.max):
        raise Error("--max needs a number of nats.")
    model = _trusting(_read(options), options.trust)
    from pdgl.engines import diagnosis
    from pdgl.show import check, console

    seek = (
        len(model.arcs) <= MOST_ARCS_FOR_SUSPECTS if options.suspects is None else options.suspects
    )
    if options.suspects and model.has_reals:
        _note("Suspects are not sought where there are real variables.")
    with console.progress_bar("Solving"):
        solution = _solved(model, options)
        conflict, chance = diagnosis.conflict(solution), diagnosis.chance(solution)
        suspects = diagnosis.suspects(solution) if seek and not model.has_reals else None
        reliefs = None
        if suspects is not None and not options.json:
            reliefs = {name: diagnosis.relief(solution, name) for name in suspects}
    if options.json:
        fields = {
            key: getattr(solution, key) for key in ("value", "lower", "upper", "kind", "stderr")
        }
        fields |= {"gamma": model.effective_gamma, "blame": solution.blame(), "chance": chance}
        console.show_json(fields | {"suspects": suspects, "conflict": conflict})
    else:
        console.show(check.check_report(solution, chance, reliefs, conflict))
    return Status.DONE if options.max is None else _judged(solution, options.max)


def _judged(solution: "Solution", most: float) -> Status:
    from pdgl.show import numbers

    sampled = solution.kind == "variational"
    if (solution.value + CLEARLY * solution.stderr if sampled else solution.upper) <= most:
        return Status.DONE
    if solution.lower > most:
        _note(f"The inconsistency is above --max {most:g}.")
        return Status.ABOVE_MAX
    if solution.kind == "certified":  # The value equals --max to within the tolerance.
        return Status.DONE
    known = f"at most {numbers.sampled(solution)}" if sampled else numbers.bracket(solution)
    raise LimitError(f"--max {most:g} is undecided: the value is {known}.")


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
    from pdgl.show import console, numbers, query

    with console.progress_bar("Solving"):
        solution = _solved(model, options)
        belief = solution.belief()
        found = {v: belief.marginal([v], given) for v in asked} or belief.marginals(given)
        shown = {model.variables[v]: found[v] for v in asked or sorted(found)}
        marginals = {v.name: _described(v, marginal, options.seed) for v, marginal in shown.items()}
    if solution.kind != "certified":
        _note(f"These marginals are not exact. The inconsistency is {numbers.verdict(solution)}.")
    elif model.has_reals:
        _note("Where a marginal has no closed form, it is estimated from draws.")
    if options.json:
        console.show_json(
            {"marginals": marginals, "kind": "local" if belief.local else solution.kind}
        )
    else:
        reals = {v.name: marginals.pop(v.name) for v in shown if v.space}
        console.show(query.query_report(marginals, reals, options.given))
    return Status.DONE


def _described(variable: Variable, marginal: Any, seed: int) -> dict[str, Any]:
    if variable.space is None:
        return dict(zip(variable.states, marginal.tolist(), strict=True))
    from pdgl.dsl.summaries import summary

    return summary(marginal, seed)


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
        if model.variables[variable].space:
            raise Error(
                f"--given takes finite variables. To observe {name}, add a file with "
                f"`seen >> {name} = point({state})`."
            )
        position = model.variables[variable].position(state)
        if given.setdefault(variable, position) != position:
            raise Error(f"--given puts {name} in two states. Give one.")
    return given


def _run(options: argparse.Namespace) -> Status:
    """Resolve the conflict by the file's schedule, or by full control of the arcs named."""
    if (options.steps or 0) < 0:
        raise Error("--steps must be 0 or more.")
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
    from pdgl.show.run import changes, moved_params, run_report

    with console.progress_bar("Running"):
        from pdgl import PDG, Focus, run

        m = PDG.from_ir(model)
        before = _whole(model if model.is_tabular else m, options)
        schedule = Focus(control=controlled) if controlled else m.schedule
        steps = len(run(m, schedule, options.steps, seed=options.seed).values)
        resolved = m.to_ir()
        if options.output is not None:
            formats.write(resolved, options.output)
        after = _whole(resolved if model.is_tabular else m, options)
    fitted = [arc.name for arc in resolved.arcs if isinstance(arc.cpd, Guide) and arc.cpd.fit]
    if fitted and options.output is not None:
        _note(
            f"A file keeps no fit of a guide, so {listed(fitted)} will load as the exact "
            f"posterior, and {options.output} may check lower than `After`."
        )
    moved, params = changes(model, resolved), moved_params(model, resolved)
    if options.json:
        fields: dict[str, Any] = {"steps": steps}
        for when, solution in {"before": before, "after": after}.items():
            for key, suffix in {"value": "", "kind": "_kind", "stderr": "_stderr"}.items():
                fields[when + suffix] = solution and getattr(solution, key)
        fields["changed"] = {change.arc: change.size for change in moved}
        fields["params"] = {name: new.tolist() for name, (_, new) in params.items()}
        console.show_json(fields)
    else:
        console.show(run_report(before, after, steps, moved, params, options.output))
    return Status.DONE


def _whole(model: "Model | PDG", options: argparse.Namespace) -> "Solution | None":
    """None if the model is too wide. Foci that see only parts of it can still run."""
    try:
        return _solved(model, options)
    except LimitError:
        return None


def _explain(options: argparse.Namespace) -> Status:
    """Show the loss that the model implies, and how it follows."""
    model, control = _read(options), dict[str, float]()
    from pdgl.engines import plan
    from pdgl.ir.attention import in_focus
    from pdgl.show import console
    from pdgl.show.explain import Explanation

    if options.focus is not None:
        foci = {f.name: f for f in reversed(model.schedule.foci if model.schedule else ())}
        if options.focus not in foci:
            raise Error(f"There is no focus {options.focus!r}. {suggestion(options.focus, foci)}")
        focus = foci[options.focus]
        model, control = in_focus(
            model, focus if options.gamma is None else replace(focus, gamma=None)
        )
    if model.is_tabular:
        derivation = plan(model).derivation(model)
    else:
        from pdgl import PDG, Focus, explain

        derivation = explain(PDG.from_ir(model), Focus(control=control)).derivation
    found = Explanation.of(model, derivation, control)
    if options.json:
        fields = {"text": found.text, "latex": found.latex, "control": control}
        console.show_json(fields | asdict(derivation))
    else:
        console.show([found.latex if options.latex else found.text])
    return Status.DONE
