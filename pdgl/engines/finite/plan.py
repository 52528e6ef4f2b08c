"""The finite engine's entry point."""

import zlib
from functools import partial

import numpy as np

from pdgl.engines.derivation import Derivation, by_definition
from pdgl.engines.finite.guides import is_fitted, solve_guided, solve_unfitted
from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.likelihood import Likelihoods
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.memo import Memo, Same
from pdgl.engines.finite.optima import Request
from pdgl.engines.finite.solvers.starts import Starts
from pdgl.engines.interface import TOLERANCE, Sampling, Solution
from pdgl.ir import Error, Model
from pdgl.ir.arrays import Floats, Ints


class FinitePlan:
    """See `pdgl.engines.interface.Plan`. What presolve removes depends on the numbers, so the tree
    and its layout are made by the first solve, and kept until the zeros or the rows change."""

    def __init__(self, model: Model) -> None:
        self._memo, self._origins = Memo(), Memo()  # apart, since a problem holds the first
        self._likelihoods: Likelihoods | None = None
        self._label = str(zlib.crc32(ascii([arc.name for arc in model.arcs]).encode()))
        self.starts: dict[str, Floats] = {}
        """Where the solves that were asked for directly have ended. A run keeps its own."""

    @shielded()
    def solve(
        self,
        model: Model,
        tol: float = TOLERANCE,
        *,
        precise: bool = False,
        seed: int = 0,
        sampling: Sampling | None = None,
    ) -> Solution:
        request = self.request(tol, precise, seed, sampling.starts if sampling else None)
        on_tree = partial(self._on_tree, model, request)
        self._likelihoods = self._likelihoods or Likelihoods(model, self._memo)
        return self._likelihoods.solve(model, request.tol, on_tree) or on_tree()

    @shielded()
    def _on_tree(self, model: Model, request: Request) -> Solution:
        if any(map(is_fitted, model.arcs)):
            return solve_guided(model, request, self._memo)
        return solve_unfitted(model, request, self._memo)

    def request(
        self, tol: float, precise: bool, seed: int, kept: dict[str, Floats] | None
    ) -> Request:
        if not 0 < tol < 1:
            raise Error(f"tol is {tol}; it must lie between 0 and 1.")
        starts = None if kept is None else Starts(kept, self._label)
        return Request(float(tol), bool(precise), seed, starts=starts)

    def borrow_rows(self, problem: Problem) -> None:
        """Take the data sets as another problem over the same variables has merged them."""
        for index in problem.seen.sets:
            self._memo.borrow(problem.memo, ("data", index))

    def problem(self, model: Model) -> Problem:
        if model.refill is None:
            return Problem(model, self._memo)
        base, positions, logs = model.refill

        def origin() -> tuple[Problem, Ints]:
            problem = Problem(base, self._memo)
            return problem, problem.sources(positions)

        problem, sources = self._origins.recall("origin", (base, Same(positions)), origin)
        return problem.with_logs(model, np.concatenate([logs, problem.numbers.log])[sources])

    def derivation(self, model: Model, sampling: Sampling | None = None) -> Derivation:
        return by_definition(model)
