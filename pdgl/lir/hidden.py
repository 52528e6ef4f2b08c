"""Two ways in which learning from rows with hidden values would quietly learn nothing."""

import warnings
from weakref import WeakKeyDictionary

import numpy as np

from pdgl import ir
from pdgl.dsl.cpds import Guide
from pdgl.ir import Error
from pdgl.ir.arrays import Bools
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
    """Warn of a hidden source of a moving table whose states nothing tells apart.

    Its posterior is then the same in every row, so EM keeps the table's rows equal for ever.
    """
    model = problem.selection.lower()
    if any(guide.posterior.fit is not None for guide in problem.guides.values()):
        return
    stuck = np.zeros(len(model.variables), dtype=bool)
    for part in problem.tables:
        for arc in part.arcs.values():
            stuck[arc.sources] = True
    for lowered in model.arcs:
        scopes = np.hstack([lowered.sources, lowered.targets])
        if isinstance(lowered.cpd, ir.Rows | ir.Point | ir.Computed):
            stuck[scopes] = False
        elif isinstance(lowered.cpd, ir.Table | ir.Factor) and scopes.shape[1] > 1:
            log = lowered.cpd.log
            for axis in range(scopes.shape[1]):
                if stuck[scopes[:, axis]].any() and (log != log.take([0], axis + 1)).any():
                    stuck[scopes[:, axis]] = False
    names = [v.name for v, s in zip(model.variables, stuck, strict=True) if s and len(v.states) > 1]
    if names:
        warnings.warn(
            f"The data leaves {listed(names)} hidden, and no table tells the hidden states apart, "
            "so learning may never part them. Start from Table.random(seed).",
            RuntimeWarning,
            stacklevel=5,  # The caller of `run`.
        )
