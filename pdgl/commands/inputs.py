"""The model that a command's files state, and the parts of it that its options name."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import replace

from pdgl import formats
from pdgl.commands.outcomes import note
from pdgl.ir import Error, Extern, Model
from pdgl.ir.attention import in_focus
from pdgl.ir.checks import check_arc, check_gamma
from pdgl.ir.errors import listed, suggestion
from pdgl.ir.names import matching
from pdgl.show.progress import progress_bar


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


def _matching(model: Model, patterns: Sequence[str]) -> list[str]:
    names = dict.fromkeys(arc.name for arc in model.arcs)
    return list(dict.fromkeys(name for pattern in patterns for name in matching(pattern, names)))


def trusting(model: Model, patterns: Sequence[str]) -> Model:
    trusted = set(_matching(model, patterns))
    arcs = tuple(replace(a, beta=math.inf) if a.name in trusted else a for a in model.arcs)
    for arc in arcs:
        if arc.name in trusted:
            check_arc(arc, model.variables)
    return replace(model, arcs=arcs)


def controlled_arcs(model: Model, options: argparse.Namespace) -> list[str]:
    """The arcs of --control. With none, the model must have a schedule."""
    if (options.steps or 0) < 0:
        raise Error("--steps must be 0 or more.")
    controlled = _matching(model, options.control)
    if not controlled and not (model.schedule and model.schedule.body):
        raise Error(
            "There is nothing to run. Add a `schedule` to the file, or name the arcs that may "
            f"change with --control. The arcs: {listed(arc.name for arc in model.arcs)}."
        )
    return controlled
