"""Finite control: dθ/dt = −χ ⊙ ∇θ inconsistency, for one unit of time."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.integrate import LSODA, RK45
from scipy.optimize import approx_fprime

from pdgl.engines.progress import report
from pdgl.ir import Error
from pdgl.ir.arrays import Floats
from pdgl.lir.parameters import Vector
from pdgl.lir.problem import Problem

# Tighter ones would ask more of the gradient than a precise solve gives.
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 1e-6, 1e-7

# In a narrower type than float64, they are these multiples of its rounding error.
_RELATIVE_ROUNDINGS, _ABSOLUTE_ROUNDINGS = 100, 10

# An explicit method needs about χ × curvature steps however little is left to do. An implicit one
# needs a Jacobian, which costs a solve for each number, so it pays only for few numbers.
_STIFF_SOLVES_PER_NUMBER, _MOST_IMPLICIT_NUMBERS = 20.0, 2000

_PATIENCE = 100
"""The solves that the explicit method gets in any case."""

_STEPS_BETWEEN_CHECKS = 25


def flow(problem: Problem, keep_up: Callable[[], None]) -> None:
    """Follow the flow with an adaptive solver. `keep_up` settles whatever has full control."""
    if (vector := Vector(problem.finite)).size:
        _Flow(problem, vector, keep_up).follow()


class _Flow:
    def __init__(self, problem: Problem, vector: Vector, keep_up: Callable[[], None]) -> None:
        self._problem, self._vector, self._keep_up = problem, vector, keep_up
        self._rates = vector.pack([part.rates for part in problem.finite])
        self._fault: str | None = None
        rounding, scale = _rounding(problem), 1 + np.abs(vector.start)
        self._rounding = rounding
        self._nudges = math.sqrt(rounding) * scale if rounding else None
        self._tolerances = {
            "rtol": max(_RELATIVE_ERROR, _RELATIVE_ROUNDINGS * rounding),
            "atol": np.maximum(_ABSOLUTE_ERROR, _ABSOLUTE_ROUNDINGS * rounding * scale),
        }

    def follow(self) -> None:
        """Start explicitly unless χ alone rules that out, and change over if it proves slow."""
        size, fastest = self._vector.size, float(self._rates.max())
        budget = _STIFF_SOLVES_PER_NUMBER * size if size < _MOST_IMPLICIT_NUMBERS else math.inf
        if fastest > budget:
            solver = self._implicit(0.0, np.zeros(size))
        else:
            first = min(1.0, 0.5 / fastest)
            solver = RK45(
                self._trial, 0.0, np.zeros(size), 1.0, first_step=first, **self._tolerances
            )
        for done in itertools.count(1):
            if solver.status != "running" or (
                done % _STEPS_BETWEEN_CHECKS == 0 and self._rests(solver)
            ):
                break
            if isinstance(solver, RK45) and solver.t < 0.5 and solver.nfev > _PATIENCE + budget:
                solver = self._implicit(solver.t, solver.y)
            if (failure := solver.step()) is not None:
                raise Error(
                    f"The gradient flow of {self._problem.finite[0].name} failed at time "
                    f"{solver.t:.3g}: {self._fault or failure} Lower the control, or use an "
                    "optimizer."
                )
            report("gradient flow", float(solver.t), 1.0)
        self._vector.move_to(solver.y)

    def _field(self, _: float, displacement: Floats) -> Floats:
        if displacement.any() or self._vector.has_moved:
            self._vector.move_to(displacement)
        self._keep_up()
        return -self._rates * self._vector.gradient(self._problem.velocity()[1])

    def _trial(self, time: float, displacement: Floats) -> Floats:
        """The field, or NaN where the model is invalid, which makes RK45 try a shorter step."""
        if not np.isnan(displacement).any():
            try:
                return self._field(time, displacement)
            except Error as error:
                if not self._vector.has_moved:
                    raise
                self._fault = error.message
        return np.full(len(displacement), math.nan)

    def _rests(self, solver: Any) -> bool:
        """Whether the field is no more than its own rounding error, which χ would only magnify."""
        if not self._rounding:
            return False
        at, random = solver.y, np.random.default_rng(0)
        error = _ABSOLUTE_ROUNDINGS * self._rounding * np.abs(self._vector.start + at)
        here, *near = (
            self._trial(0, at + error * k * random.normal(size=len(at))) for k in (0, 1, 1, 1)
        )
        return bool((np.abs(here) <= np.abs(np.array(near) - here).max(axis=0)).all())

    def _implicit(self, time: float, displacement: Floats) -> Any:
        def jacobian(time: float, at: Floats) -> Floats:
            return np.atleast_2d(approx_fprime(at, partial(self._field, time), self._nudges))

        # LSODA's own differences are too small to register in a narrow type.
        own = None if self._nudges is None else jacobian
        return LSODA(self._field, time, displacement, 1.0, jac=own, **self._tolerances)


def _rounding(problem: Problem) -> float:
    """The ε of the narrowest type that the gradient passes through, or 0 if that is float64."""
    tensors = [problem.current().like, *(part.parameter() for part in problem.finite)]
    types = {tensor.dtype for tensor in tensors if tensor is not None} - {torch.float64}
    return max((torch.finfo(narrow).eps for narrow in types), default=0.0)
