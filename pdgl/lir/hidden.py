"""Two ways in which learning from rows with hidden values would quietly learn nothing."""

import math
import warnings
from weakref import WeakKeyDictionary

import numpy as np

from pdgl import ir
from pdgl.dsl.cpds import Guide
from pdgl.dsl.gaussians import Gaussian
from pdgl.dsl.tables import Factor, Table
from pdgl.dsl.tensors import as_array
from pdgl.ir import Error
from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.ir.errors import listed
from pdgl.lir.problem import Problem

_complete_columns: WeakKeyDictionary[ir.Rows, Bools] = WeakKeyDictionary()


def refuse_hidden(problem: Problem) -> None:
    """Refuse to learn from hidden finite values, at a γ of 0 that nobody asked for.

    Beside live cpds, a variable that a hard arc draws is not hidden: μ has no say in it.
    """
    if not problem.data or not (problem.moving or problem.fitted):
        return
    variables = problem.selection.variables
    touched, observed = np.zeros((2, len(variables)), dtype=bool)
    observed[list(problem.data)] = True
    observed[[v for v, variable in enumerate(variables) if variable.space]] = True
    for arc in problem.selection.arcs:
        if isinstance(rows := arc.observed, ir.Rows):
            if rows not in _complete_columns:
                _complete_columns[rows] = rows.cells.min(axis=0) >= 0
            observed[arc.targets[0][_complete_columns[rows]]] = True
        elif rows is not None or (problem.live and arc.is_hard and not isinstance(arc.cpd, Guide)):
            observed[arc.targets] = True
        else:
            touched[arc.sources] = touched[arc.targets] = True
    if (hidden := np.flatnonzero(touched & ~observed)).size:
        raise Error(
            f"The data leaves {listed(variables[v].name for v in hidden)} hidden, and at the "
            "default gamma of 0 a model with hidden values fits any data. State gamma=1 for "
            "maximum likelihood, or gamma=0 if you mean it: on the model or the focus, or by "
            "--gamma on the command line."
        )


def warn_of_symmetry(problem: Problem) -> None:
    """Warn of a hidden source of a learning table or Gaussian, whose states nothing tells apart.

    Its posterior is then the same in every row, so EM keeps the table's rows equal for ever.
    """
    model = problem.selection.lower()
    if any(guide.posterior.fit is not None for guide in problem.guides.values()):
        return
    stuck = np.zeros(len(model.variables), dtype=bool)
    arcs = problem.selection.arcs
    for arc in arcs if problem.fitted else (arcs[i] for i in problem.controlled):
        if isinstance(arc.cpd, Table | Factor | Gaussian):
            stuck[arc.sources] = True
    for arc, lowered in zip(arcs, model.arcs, strict=True):
        scopes = lowered.scopes
        if isinstance(arc.cpd, Gaussian):
            finite = [axis for axis, shape in enumerate(arc.cpd.shapes.sources) if shape is None]
            for numbers in _numbers_of(arc.cpd):
                _tell_apart(stuck, scopes[:, finite], numbers)
        elif isinstance(lowered.cpd, ir.Rows | ir.Point | ir.Computed):
            stuck[scopes] = False
        elif isinstance(lowered.cpd, ir.Table | ir.Factor) and scopes.shape[1] > 1:
            _tell_apart(stuck, scopes, lowered.cpd.log)
    names = [v.name for v, s in zip(model.variables, stuck, strict=True) if s and len(v.states) > 1]
    if names:
        warnings.warn(
            f"The data leaves {listed(names)} hidden, and no arc tells the hidden states apart, so "
            "learning may never part them. Start from Table.random(seed), or from unlike means.",
            RuntimeWarning,
            stacklevel=5,  # The caller of `run`.
        )


def _tell_apart(stuck: Bools, scopes: Ints, numbers: Floats) -> None:
    """Free the variables along whose axes `numbers`, by [slot, *scope, …], vary."""
    for axis, variables in enumerate(scopes.T):
        if stuck[variables].any() and (numbers != numbers.take([0], axis + 1)).any():
            stuck[variables] = False


def _numbers_of(cpd: Gaussian) -> list[Floats]:
    given = cpd.mean, cpd.cov if cpd.is_full else cpd.std, cpd.weights
    shape = math.prod(cpd.leading), *cpd.shapes.finite, -1
    return [as_array(tensor).reshape(shape) for tensor in given if tensor is not None]
