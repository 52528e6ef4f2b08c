"""`draw`: a model, a focus or a result as a picture."""

from copy import deepcopy
from typing import Any

import torch

from pdgl.dsl.arguments import kind_of
from pdgl.dsl.foci import Focus, control_keys
from pdgl.dsl.layout import Layout
from pdgl.dsl.masks import arcs_named, index_of, members
from pdgl.dsl.measuring import needs_all_rows
from pdgl.dsl.pdg import PDG
from pdgl.dsl.result import Result
from pdgl.dsl.selection import Selection
from pdgl.dsl.variables import Var, VarArray
from pdgl.dsl.views import controlled, selected
from pdgl.engines import Budget, Sampling, Solution, significance, solve_within
from pdgl.ir import Error
from pdgl.show.findings import Findings
from pdgl.show.limits import DRAWING_SECONDS
from pdgl.show.picture import drawing
from pdgl.show.picture.drawing import Drawing, Scope
from pdgl.show.picture.graph import View


def draw(
    model: PDG, focus: Focus | None, blame: bool | Result, gamma: float | None, scope: Scope
) -> Drawing:
    """See `PDG.draw`."""
    if not isinstance(focus, Focus | None):
        raise Error(f"draw takes one Focus, not {kind_of(focus)}. A Result goes in blame=.")
    if not isinstance(blame, bool | Result):
        raise Error(f"blame must be True, False or a Result, not {kind_of(blame)}.")
    focus = focus or Focus()
    all_rows = model.layout.is_tabular or needs_all_rows(list(model.arcs.values()), model.layout)
    selection = selected(model, focus, gamma, batched=not all_rows)
    layout, seen = selection.layout, selection.lower()
    findings, notes = None, []
    if isinstance(blame, Result):
        seen = blame.solution.model
        if strange := [arc.name for arc in seen.arcs if arc.name not in layout.arcs]:
            raise Error(f"The result is of another model: this one has no arc {strange[0]}.")
        findings = Findings(blame.solution, blame.audit)
    elif blame and seen.arcs:
        budget = Budget(DRAWING_SECONDS if seen.is_tabular else None)
        try:
            findings = Findings(solved(model, selection, budget, 0), significance.audit(seen))
        except Error as error:
            notes.append(f"No blame is shown. {error}")
    view = View(seen, controlled(layout, focus, seen), _controlled_members(layout, focus))
    whole = Selection(list(layout.arcs.values()), selection.gamma, layout, model.layout, True)
    return drawing.draw(whole.lower(), findings, view, scope, notes)


def solved(model: PDG, selection: Selection, budget: Budget, seed: int) -> Solution:
    """As `inconsistency`, for a selection with any context or rows, and with no gradients."""
    layout, lowered = selection.layout, selection.lower()
    is_loaded = any(batch.is_loaded for batch in layout.batches.values())
    refit = not (is_loaded and needs_all_rows(list(layout.arcs.values()), layout))
    sampling = Sampling("report", None, seed, deepcopy(model.guides), refit=refit)
    with torch.inference_mode(False), torch.no_grad():  # Fitting a guide turns gradients on.
        return solve_within(budget, selection.plan(lowered), lowered, seed=seed, sampling=sampling)


def names_of(model: PDG, around: Any) -> list[str]:
    """The names of variables, arrays and cpds. A name or a glob stands for itself."""
    if isinstance(around, str):
        return [around]
    if isinstance(around, Var):
        return [around.name]
    if isinstance(around, VarArray | list | tuple | set):
        return [name for part in around for name in names_of(model, part)]
    return [arc.name for arc in arcs_named(model.layout, around)]


def _controlled_members(layout: Layout, focus: Focus) -> dict[str, set[int]]:
    """For each family that the focus controls only by index, those members."""
    parts: dict[str, set[int]] = {}
    wholes = set()
    for key, rate in control_keys(focus.control):
        arcs, index = arcs_named(layout, key), index_of(key)
        for arc in arcs if rate else ():
            if index is None:
                wholes.add(arc.name)
            else:
                picked = members(arc, index, None, tied=len(arcs) > 1).items
                parts.setdefault(arc.name, set()).update(picked.tolist())
    return {name: own for name, own in parts.items() if name not in wholes}
