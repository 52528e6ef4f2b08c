"""The options that commands share, and the model that they name."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pdgl import formats
from pdgl.commands.outcomes import note
from pdgl.formats.stacking import unbatched
from pdgl.ir import Error, Extern, Model
from pdgl.ir.attention import in_focus
from pdgl.ir.checks import check_gamma
from pdgl.ir.errors import listed, suggestion
from pdgl.ir.names import matching
from pdgl.show.progress import progress_bar

if TYPE_CHECKING:
    from pdgl import PDG
    from pdgl.engines import Solution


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


def add_count(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--count", metavar="NAME", help="the CSV column that counts each row")


def read(options: argparse.Namespace, *, externs: bool = False) -> Model:
    """A model with an extern arc cannot be solved, so it is refused unless `externs`."""
    if options.gamma is not None:
        check_gamma(options.gamma)
    if not 0 <= options.seed < 2**63 or (options.samples is not None and options.samples < 2):
        raise Error("--seed must be 0 or more, and --samples 2 or more.")
    with progress_bar("Reading", solves=False):
        model = formats.read(*options.files, notify=note, count=options.count)
    if not model.arcs:
        raise Error(f"There are no arcs in {listed(options.files)}, so nothing is believed.")
    extern = next((arc.cpd for arc in model.arcs if isinstance(arc.cpd, Extern)), None)
    if extern and not externs:
        raise Error(
            f"{extern.name} is extern, so this model needs Python. Pass it to pdgl.load, under "
            "that name.",
            extern.where,
        )
    return model if options.gamma is None else replace(model, gamma=options.gamma)


def focused(model: Model, options: argparse.Namespace) -> tuple[Model, dict[str, float]]:
    """The model as --focus sees it, and χ for each arc that it controls."""
    if options.focus is None:
        return model, {}
    foci = {f.name: f for f in reversed(model.schedule.foci if model.schedule else ())}
    if options.focus not in foci:
        raise Error(f"There is no focus {options.focus!r}. {suggestion(options.focus, foci)}")
    focus = foci[options.focus]
    return in_focus(model, focus if options.gamma is None else replace(focus, gamma=None))


def solved(model: "Model | PDG", options: argparse.Namespace) -> "Solution":
    """Over all the rows of data. Only a model with reals or formulas needs torch."""
    if not isinstance(model, Model) and model.layout.batches:
        model = model.to_ir()
    if isinstance(model, Model):
        model = unbatched(model)
    limits = {key: getattr(options, key) for key in ("seconds", "memory") if key in options}
    if isinstance(model, Model) and model.is_tabular:
        from pdgl.engines import Budget, plan, solve, solve_within

        if not limits:
            return solve(model)
        return solve_within(Budget.checked(**limits), plan(model), model)
    from pdgl import PDG, inconsistency

    raised = PDG.from_ir(model) if isinstance(model, Model) else model
    return inconsistency(raised, seed=options.seed, samples=options.samples, **limits).solution


def arcs_matching(model: Model, patterns: Sequence[str]) -> list[str]:
    names = dict.fromkeys(arc.name for arc in model.arcs)
    return list(dict.fromkeys(name for pattern in patterns for name in matching(pattern, names)))
