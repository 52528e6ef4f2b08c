"""CSV files as one `Data` arc of a model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pdgl.formats.csv_data import read_csv, stacked_sheets
from pdgl.ir import Arc, Model, Numbered, Rows, Variable
from pdgl.ir.errors import listed
from pdgl.ir.names import unique_names


def unbatched(model: Model) -> Model:
    """`model` with all its rows at hand at once."""
    whole = {
        arc.cpd: replace(arc.cpd, batch=None)
        for arc in model.arcs
        if isinstance(arc.cpd, Rows) and arc.cpd.batch
    }
    arcs = (replace(a, cpd=whole[a.cpd]) if a.cpd in whole else a for a in model.arcs)
    return replace(model, arcs=tuple(arcs)) if whole else model


def with_data(
    model: Model, paths: Sequence[Path], notify: Callable[[str], object], count: str | None = None
) -> Model:
    """`model` and one arc that stacks the files' rows, weighted by the column `count` if named."""
    indices = model.data_arcs()
    # A shared variable has one value for all the rows: it has no column, and needs a plate.
    shared = {i for i, v in enumerate(model.variables) if v.is_shared}
    variables = [v for i, v in enumerate(model.variables) if i not in indices and i not in shared]
    sheets = [read_csv(path, variables, count) for path in paths]
    for path, sheet in zip(paths, sheets, strict=True):
        if sheet.unmatched:
            notify(f"{path}: no variable for the columns: {listed(sheet.unmatched, 50)}")
        found = {variable.name for variable in sheet.variables}
        if hidden := [variable.name for variable in variables if variable.name not in found]:
            notify(f"{path}: no column for the variables: {listed(hidden, 50)}")
    stacked = stacked_sheets(sheets)
    rows = stacked.rows(stacked.variables, plate=bool(shared))
    index = unique_names([*(variable.name for variable in model.variables), "row"])[-1]
    name = unique_names([*(arc.name for arc in model.arcs), "data"])[-1]
    targets = [model.position(variable.name) for variable in stacked.variables]
    data = Arc.lone(name, rows, [len(model.variables)], targets, math.inf)
    variable = Variable(index, Numbered(len(rows.cells)))
    return replace(model, variables=(*model.variables, variable), arcs=(*model.arcs, data))
