"""Finite control: dθ/dt = −χ ⊙ ∇θ inconsistency, for one unit of time."""

from collections.abc import Callable

import numpy as np
from scipy.integrate import LSODA, RK45

from pdgl.engines.progress import report
from pdgl.ir import Error
from pdgl.ir.arrays import Floats
from pdgl.lir.parameters import Vector
from pdgl.lir.problem import Problem

# In logits. Tighter ones would ask more of the gradient than a precise solve gives.
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 1e-6, 1e-7

# An explicit method needs about χ steps however little is left to do. An implicit one needs a
# Jacobian, which costs a solve for each number, so it pays only for few numbers under a large χ.
_STIFF_RATE_PER_NUMBER, _MOST_IMPLICIT_NUMBERS = 20.0, 2000


def flow(problem: Problem, keep_up: Callable[[], None]) -> None:
    """Follow the flow with an adaptive solver. `keep_up` settles whatever has full control."""
    vector = Vector(problem.finite)
    if not vector.size:
        return

    def field(_: float, displacement: Floats) -> Floats:
        vector.move_to(displacement)
        keep_up()
        gradients = problem.velocity()[1]
        return -vector.pack([p.rates * g for p, g in zip(problem.finite, gradients, strict=True)])

    fastest = max(float(part.rates.max()) for part in problem.finite)
    stiff = vector.size < min(fastest / _STIFF_RATE_PER_NUMBER, _MOST_IMPLICIT_NUMBERS)
    method = LSODA if stiff else RK45
    solver = method(
        field,
        0.0,
        np.zeros(vector.size),
        1.0,
        rtol=_RELATIVE_ERROR,
        atol=_ABSOLUTE_ERROR,
        first_step=min(1.0, 0.5 / fastest) if method is RK45 else None,
    )
    while solver.status == "running":
        if (failure := solver.step()) is not None:
            raise Error(
                f"The gradient flow of {problem.finite[0].name} failed at time {solver.t:.3g}: "
                f"{failure} Lower the control, or use an optimizer."
            )
        report("gradient flow", float(solver.t), 1.0)
    vector.move_to(solver.y)
