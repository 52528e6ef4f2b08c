"""`report`: a model, and what a run made of it, as one HTML page."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch import nn

from pdgl import ir
from pdgl.dsl.arguments import checked_seed, kind_of
from pdgl.dsl.foci import Focus
from pdgl.dsl.pdg import PDG, as_model
from pdgl.dsl.pictures import names_of, solved
from pdgl.dsl.quantities import Quantity
from pdgl.dsl.selection import Selection
from pdgl.dsl.tensors import as_array
from pdgl.dsl.views import selected
from pdgl.engines import Budget, Solution, imputation, significance
from pdgl.engines.budget import TooWideError
from pdgl.ir import Error, LimitError
from pdgl.ir.arrays import Floats
from pdgl.lir.trace import Trace
from pdgl.show.changes import UNCHANGED, Change, Run, changes, largest_change
from pdgl.show.findings import Findings
from pdgl.show.limits import MOST_ARCS_FOR_SUSPECTS
from pdgl.show.page.report import Report, report_of
from pdgl.show.picture.drawing import Scope

_HOLDER = re.compile(r"^(uses\d+|function)\.")
"""The name under which a cpd keeps a module, which means nothing to its user."""


def report(
    model: PDG,
    *,
    before: PDG | None = None,
    trace: Trace | None = None,
    title: str = "A check of beliefs",
    gamma: float | None = None,
    suspects: bool | None = None,
    seconds: float | None = None,
    memory: int | str | None = None,
    seed: int = 0,
    around: Any = (),
    radius: int | None = None,
    most: int | None = None,
    fold: bool | None = None,
) -> Report:
    """A page with the verdict, the graph, suspects, blame and each disputed table. Call its `save`.

    For a run, `before` is a `deepcopy` of the model from before it, and `trace` is what it
    returned. `suspects` are sought by default in up to 200 arcs, unless many cells are missing.
    `gamma`, `seconds`, `memory` and `seed` are as in `inconsistency`, and the rest as in
    `PDG.draw`.

    >>> from pdgl import Table, Var
    >>> report(Table([0.9, 0.1]) >> Var("X", 2) << Table([0.2, 0.8]))
    <Report: These beliefs conflict.>
    """
    model, budget, seed = as_model(model), Budget.checked(seconds, memory), checked_seed(seed) or 0
    first = model if before is None else as_model(before)
    _check_run(model, before, trace)
    if not model.arcs:
        raise Error("The model has no arcs, so there is nothing to report.")
    scope = Scope(names_of(model, around), radius, most, fold)
    stated = selected(first, Focus(), gamma, batched=False)
    is_gappy = first.layout.is_tabular and imputation.has_many_missing_cells(stated.lower())
    if suspects is None:
        suspects = len(model.arcs) <= MOST_ARCS_FOR_SUSPECTS and not is_gappy and seconds is None
    is_hurried = (
        is_gappy
        and not suspects
        and all(option is None for option in (gamma, first.layout.gamma, seconds, memory))
    )

    def score(owner: PDG, selection: Selection) -> Solution:
        with suppress(TooWideError):
            if is_hurried and (bracketed := imputation.imputed(selection.lower())):
                return bracketed
        return solved(owner, selection, budget, seed)

    solution = score(first, stated)
    findings = Findings(solution, significance.audit(solution.model, seed), suspects)
    if before is None:
        return report_of(findings, str(title), scope)
    selection, after = selected(model, Focus(), gamma, batched=False), None
    with suppress(LimitError):
        after = score(model, selection)
    revised = selection.lower()
    moved = [*changes(solution.model, revised), *_moved_functions(first, model, revised)]
    moved.sort(key=lambda change: -change.size)
    steps = () if trace is None else (trace.values, trace.foci)
    return report_of(findings, str(title), scope, Run(revised, after, moved, *steps))


def _check_run(model: PDG, before: PDG | None, trace: Trace | None) -> None:
    advice = "Take before = copy.deepcopy(model) ahead of the run, and pass it as before=."
    if not isinstance(trace, Trace | None):
        raise Error(f"trace is what run returns, not {kind_of(trace)}.")
    if before is None:
        if trace is not None:
            raise Error(f"A trace does not hold what changed. {advice}")
        return
    if before.layout.variables != model.layout.variables or _shape(before) != _shape(model):
        raise Error(f"before has other variables or arcs than the model. {advice}")
    if before is model or all(before[name] is model[name] for name in model.arcs):
        raise Error(f"before shares its cpds with the model, so it has moved too. {advice}")


def _shape(model: PDG) -> list[tuple[object, ...]]:
    return [
        (name, type(arc.cpd), arc.sources.tolist(), arc.targets.tolist(), arc.slots.tolist())
        for name, arc in model.arcs.items()
    ]


def _moved_functions(before: PDG, after: PDG, revised: ir.Model) -> Iterator[Change]:
    """The changes that the IR does not show, as it holds functions opaque."""
    for arc in revised.arcs:
        if isinstance(arc.cpd, ir.Computed | ir.Rows):
            old, new = (dict(_numbers(model[arc.name])) for model in (before, after))
            alike = [n for n in new if n in old and old[n].shape == new[n].shape and new[n].size]
            moves = ((_HOLDER.sub("", name), old[name], new[name]) for name in alike)
            change = largest_change(arc.name, moves)
            if change and change.size > UNCHANGED:
                yield change


def _numbers(module: nn.Module, path: str = "") -> Iterator[tuple[str, Floats]]:
    """Its parameters by name, with each constrained one as the user states it."""
    if isinstance(module, Quantity):
        yield path, as_array(module.read().double())
        return
    for name, parameter in module.named_parameters(path, recurse=False):
        yield name, as_array(parameter.double())
    for name, child in module.named_children():
        yield from _numbers(child, f"{path}.{name}" if path else name)
