"""A plan that notices when a step's solve keeps coming, and replays it."""

from functools import partial

from pdgl.engines.derivation import Derivation
from pdgl.engines.interface import TOLERANCE, Plan, Sampling, Solution
from pdgl.engines.recent import Recent
from pdgl.engines.replay.afresh import has_listener
from pdgl.engines.replay.habit import Habit
from pdgl.engines.replay.situations import situation
from pdgl.engines.seeds import seeded
from pdgl.ir import Model


class ReplayingPlan:
    """See `pdgl.engines.interface.Plan`. It gives what `plan` would give."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._habits = plan, Recent[Habit]()

    def solve(
        self,
        model: Model,
        tol: float = TOLERANCE,
        *,
        precise: bool = False,
        seed: int = 0,
        sampling: Sampling | None = None,
    ) -> Solution:
        solve = partial(self._plan.solve, model, tol, precise=precise, seed=seed, sampling=sampling)
        if sampling is None or has_listener():
            return solve()
        if (key := situation(model, sampling, precise, tol)) is None:
            return solve()
        habit = self._habits.get(key) or self._habits.recall(key, partial(Habit, sampling))
        with seeded(sampling.seed):
            return habit.solve(model, solve)

    def derivation(self, model: Model, sampling: Sampling | None = None) -> Derivation:
        return self._plan.derivation(model, sampling)
