"""The exact optimum of the collapsed finite variables, given each draw of all the others."""

import math

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.variational.evaluation.draws import Draws
from pdgl.engines.variational.evaluation.values import filled
from pdgl.engines.variational.lowering.members import grouped
from pdgl.engines.variational.lowering.program import Program
from pdgl.engines.variational.tables.tabulation import Rowset, Tabulation
from pdgl.ir import Arc, Rows
from pdgl.ir.arrays import Ints


def collapsed(program: Program, draws: Draws, mass: Tensor, origin: Ints) -> tuple[Tabulation, int]:
    """A plate with a row for each [draw, row] of `mass`, and that row variable.

    `origin` has the row of the model's data that each stands for.
    """
    model, values, (length, rows) = draws.arcs.model, draws.values, mass.shape[:2]
    hidden, tabulation = program.graph.collapsed, Tabulation(model)
    index = tabulation.variable("(a draw)", length * rows)
    rowset = Rowset(index, (length, rows), False, origin)
    weights = mass.detach().to("cpu", torch.float64).numpy(force=True).ravel()
    plate = Rows(np.zeros((length * rows, 0), dtype=np.int64), weights, True)
    tabulation.arcs.append(Arc.lone("(draws)", plate, [index], [], math.inf))
    for group in grouped(program.inner):
        given = [hidden.isdisjoint(column.tolist()) for column in group.sources]
        tabulation.add(draws.arcs, group, values, given, rowset)
    tabulation.touch(np.array(sorted(hidden), np.int64))
    touched = tabulation.touched()
    columns = tabulation.columns[index] = {}
    touched[index] = False
    for v in np.flatnonzero(touched).tolist():
        if not model.variables[v].space and (v not in hidden or v in program.survey.partial):
            value = (draws.incomplete if v in hidden else values).one(v)
            columns[v] = filled(value, (length, rows, 1)).numpy(force=True).ravel()
    if not columns:  # Data needs a column.
        columns[tabulation.variable("(nothing)", 1)] = np.zeros(length * rows, dtype=np.int64)
    return tabulation, index
