"""From the IR to bounds and statistics."""

from collections.abc import Callable

from pdgl.engines.finite.plan import FinitePlan
from pdgl.engines.interface import (
    TOLERANCE,
    Belief,
    Guides,
    Kind,
    Learner,
    Plan,
    Sampling,
    Solution,
)
from pdgl.ir import Error, Model
from pdgl.ir.errors import suggestion

__all__ = [
    "TOLERANCE",
    "Belief",
    "Guides",
    "Kind",
    "Learner",
    "Plan",
    "Sampling",
    "Solution",
    "plan",
    "solve",
]

_ENGINES: dict[str, Callable[[Model], Plan]] = {"finite": FinitePlan}


def plan(model: Model, engine: str | None = None) -> Plan:
    """A plan for every model of this structure."""
    if engine is not None and engine not in _ENGINES:
        raise Error(f"There is no engine {engine!r}. {suggestion(engine, _ENGINES)}")
    return _ENGINES[engine or "finite"](model)


def solve(model: Model, tol: float = TOLERANCE) -> Solution:
    """Plan and solve once."""
    return plan(model).solve(model, tol)
