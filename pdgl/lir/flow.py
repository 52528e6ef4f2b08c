"""Finite control: dθ/dt = −χ ⊙ ∇θ inconsistency, for one unit of time."""

import math
from collections.abc import Callable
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

# An explicit method needs about χ steps however little is left to do. An implicit one needs a
# Jacobian, which costs a solve for each number, so it pays only for few numbers under a large χ.
_STIFF_RATE_PER_NUMBER, _MOST_IMPLICIT_NUMBERS = 20.0, 2000


def flow(problem: Problem, keep_up: Callable[[], None]) -> None:
    """Follow the flow with an adaptive solver. `keep_up` settles whatever has full control."""
    vector = Vector(problem.finite)
    if not vector.size:
        return
    rates = vector.pack([part.rates for part in problem.finite])
    fastest = float(rates.max())
    stiff = vector.size < min(fastest / _STIFF_RATE_PER_NUMBER, _MOST_IMPLICIT_NUMBERS)
    faults: list[str] = []

    def field(_: float, displacement: Floats) -> Floats:
        if np.isnan(displacement).any():
            return displacement
        if displacement.any() or vector.has_moved:
            vector.move_to(displacement)
        try:
            keep_up()
            return -rates * vector.gradient(problem.velocity()[1])
        except Error as error:
            if stiff or not vector.has_moved:
                raise
            faults.append(error.message)  # The trial may only have overshot: NaN shortens it.
            return np.full(vector.size, math.nan)

    rounding, scale = _rounding(problem), 1 + np.abs(vector.start)
    options: dict[str, Any] = {
        "rtol": max(_RELATIVE_ERROR, _RELATIVE_ROUNDINGS * rounding),
        "atol": np.maximum(_ABSOLUTE_ERROR, _ABSOLUTE_ROUNDINGS * rounding * scale),
    }
    if not stiff:
        options["first_step"] = min(1.0, 0.5 / fastest)
    elif rounding:  # LSODA's own differences are too small for the parameters to register.
        nudge = math.sqrt(rounding) * scale
        options["jac"] = lambda t, y: np.atleast_2d(approx_fprime(y, lambda z: field(t, z), nudge))
    solver = (LSODA if stiff else RK45)(field, 0.0, np.zeros(vector.size), 1.0, **options)
    while solver.status == "running":
        if (failure := solver.step()) is not None:
            raise Error(
                f"The gradient flow of {problem.finite[0].name} failed at time {solver.t:.3g}: "
                f"{faults[-1] if faults else failure} Lower the control, or use an optimizer."
            )
        report("gradient flow", float(solver.t), 1.0)
    vector.move_to(solver.y)


def _rounding(problem: Problem) -> float:
    """The ε of the narrowest type that the gradient passes through, or 0 if that is float64."""
    tensors = [problem.current().like, *(part.parameter() for part in problem.finite)]
    types = {tensor.dtype for tensor in tensors if tensor is not None} - {torch.float64}
    return max((torch.finfo(narrow).eps for narrow in types), default=0.0)
