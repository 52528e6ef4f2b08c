"""Solve a problem's pieces in turn, each by the method that its curvature calls for."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pdgl.engines.finite.limit import limit
from pdgl.engines.finite.lowering.pieces import Piece
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.solvers.certificate import Goal, Optimum
from pdgl.engines.finite.solvers.convex import minimise
from pdgl.engines.finite.solvers.local import minimise_locally
from pdgl.engines.finite.solvers.starts import Starts
from pdgl.engines.progress import report

_LOCAL_LIMIT = (
    "An arc has beta 0 and alpha above 0, so the limit as gamma falls to 0 is not convex. These "
    "probabilities have the least conflict, but are only a local optimum of the structure."
)


@dataclass(frozen=True)
class Request:
    """How well to solve. With `limit`, the problem's γ is small and stands for 0⁺."""

    tol: float
    precise: bool
    seed: int
    limit: bool = False
    starts: Starts | None = None


def optima(problem: Problem, request: Request) -> Iterator[tuple[Piece, Optimum] | None]:
    """Each piece with its optimum; None for one that is infeasible."""
    gamma, rows, done = problem.gamma, len(problem.forest.rows), 0
    for piece in problem.pieces():
        if piece is None:
            yield None
            return
        layout, objective = piece.layout, piece.objective(gamma)
        weight = float(np.add.reduce(layout.mass))
        offset = weight * gamma * problem.seen.offset
        starts = request.starts and request.starts.of(done)
        goal = Goal(request.tol / 2, weight, offset, request.precise, starts)
        if np.count_nonzero(objective.curvature < 0):
            if request.limit and not (piece.objective(0.0).curvature < 0).any():
                warnings.warn(_LOCAL_LIMIT, RuntimeWarning, stacklevel=1)
            found = minimise_locally(layout, objective, goal, request.seed)
        elif request.limit and objective.nonlinear.any():
            found = limit(piece, gamma, goal)
        else:
            found = minimise(layout, objective, goal)
        yield None if found.lower == math.inf else (piece, found)
        done += len(piece.block.rows)
        if len(piece.block.rows) < rows:
            report("Solving rows", done, rows)
