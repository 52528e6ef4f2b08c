"""From the IR to bounds and statistics."""

from pdgl.engines.budget import Budget
from pdgl.engines.finite.plan import FinitePlan
from pdgl.engines.interface import (
    TOLERANCE,
    Belief,
    Compiling,
    Guides,
    Interruption,
    Learner,
    Plan,
    Rerun,
    Sampling,
    Solution,
    is_approximate,
    rerun_of,
)
from pdgl.engines.objective import Kind
from pdgl.engines.wide.anytime import solve_within
from pdgl.ir import Error, Model
from pdgl.ir.errors import suggestion

__all__ = [
    "TOLERANCE",
    "Belief",
    "Budget",
    "Compiling",
    "Guides",
    "Interruption",
    "Kind",
    "Learner",
    "Plan",
    "Rerun",
    "Sampling",
    "Solution",
    "is_approximate",
    "location_and_spread",
    "plan",
    "rerun_of",
    "solve",
    "solve_within",
]

_ENGINES = "finite", "gaussian", "variational"


def plan(model: Model, engine: str | None = None) -> Plan:
    """A plan for every model of this structure, on the engine named or else the most exact."""
    if engine is not None and engine not in _ENGINES:
        raise Error(f"There is no engine {engine!r}. {suggestion(engine, _ENGINES)}")
    if model.is_tabular and engine in (None, "finite"):
        return FinitePlan(model)
    from pdgl.engines.gaussian.plan import GaussianPlan  # These import torch.
    from pdgl.engines.replay.plan import ReplayingPlan
    from pdgl.engines.variational.plan import GeneralPlan

    is_general = engine not in (None, "gaussian")
    return ReplayingPlan(GeneralPlan(engine) if is_general else GaussianPlan(bool(engine)))


def solve(model: Model, tol: float = TOLERANCE) -> Solution:
    """Plan and solve once. A model that is too wide is refused: see `solve_within`."""
    return plan(model).solve(model, tol)


def location_and_spread(solution: Solution) -> tuple[dict[str, float], dict[str, float]]:
    """The blame of each Gaussian arc of a linear-Gaussian model, in two parts: ½·β times the
    squared Mahalanobis distance of μ's mean from the arc's, and the rest."""
    if not solution.model.has_reals or solution.kind == "variational":
        return {}, {}
    from pdgl.engines.gaussian.plan import location_of

    location, blame = location_of(solution), solution.blame()
    return location, {name: blame[name] - part for name, part in location.items()}
