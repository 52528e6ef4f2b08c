"""A quick bracket at γ = 0 for data with many missing cells.

The exact value seeks the best way to fill them all at once, in time that grows faster than the
rows. Filling each row from its posterior takes one pass, and any μ gives an upper bound.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pdgl.engines import TOLERANCE, solve
from pdgl.engines.budget import TooWideError
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.optima import Request
from pdgl.engines.finite.solution import FiniteSolution
from pdgl.engines.finite.tallies import tallied
from pdgl.engines.graph import edges, reachable
from pdgl.engines.objective import bracket
from pdgl.ir import Arc, Model, Rows, Table

MANY_MISSING = 10_000
"""Of cells, in distinct rows."""

MANY_WAYS = 300_000
"""Of filling each distinct row's cliques. In a dense network, a few missing cells give as many."""

_SAMPLE = 20_000


def has_many_missing_cells(model: Model) -> bool:
    """Judged from evenly spaced rows. A column's ancestor with no column is missing in each."""
    data = [arc for arc in model.arcs if isinstance(arc.cpd, Rows)]
    if len(data) != 1 or not isinstance(rows := data[0].cpd, Rows):
        return False
    cells = np.ascontiguousarray(rows.cells[:: len(rows.cells) // _SAMPLE + 1])
    _, firsts = np.unique(cells.view(f"V{cells[0].nbytes}"), return_index=True)
    bearing = reachable(data[0].targets[0].tolist(), edges(model.arcs, backwards=True))
    hidden = len(set(bearing)) - 1 - cells.shape[1]  # One is the row variable.
    missing = int(np.count_nonzero(cells[firsts] < 0)) + hidden * len(firsts)
    if 0 < missing <= MANY_MISSING and len(rows.cells) <= _SAMPLE:
        forest = Problem(model).forest
        with suppress(TooWideError):
            return bool((forest.sizes - len(forest.rows)).sum() > MANY_WAYS)
    return missing > MANY_MISSING


def imputed(model: Model) -> "ImputedSolution | None":
    """None unless the model is one set of hard data, and soft tables that are believed."""
    tables = [arc for arc in model.arcs if isinstance(arc.cpd, Table)]
    data, *others = [arc for arc in model.arcs if not isinstance(arc.cpd, Table)]
    is_plain = all(
        np.ndim(arc.beta) < 2 and np.all((arc.beta > 0) & (arc.beta < math.inf)) for arc in tables
    )
    is_hard = isinstance(data.cpd, Rows) and data.beta == math.inf and not data.cpd.plate
    return ImputedSolution(model, data) if is_plain and is_hard and not others else None


class ImputedSolution(FiniteSolution):
    """Bounds at γ = 0, with the statistics of the optimum at γ = 1 and α = β. The upper bound is
    that μ's blame, and the lower bound is the value without the data."""

    def __init__(self, model: Model, data: Arc) -> None:
        linear = tuple(arc if arc is data else replace(arc, alpha=arc.beta) for arc in model.arcs)
        request = Request(TOLERANCE, precise=False, seed=0)
        super().__init__(tallied(Problem(replace(model, arcs=linear, gamma=1.0)), request), request)
        self.model = model
        if self.value == math.inf:
            return
        tables = tuple(arc for arc in model.arcs if arc is not data)
        lower = solve(replace(model, arcs=tables, gamma=0.0)).lower
        self.value = max(0.0, sum(self.blame().values()))
        lower, self.upper, self.kind = bracket(lower, self.value, True, TOLERANCE)
        self.lower, self.approximate = max(0.0, lower), self.kind == "bracket"
