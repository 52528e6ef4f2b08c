"""The entry point for models with real variables or functions, and for forced bounds."""

import math
from collections.abc import Hashable
from contextlib import suppress
from functools import partial

import numpy as np
import torch

from pdgl.engines.derivation import Derivation
from pdgl.engines.interface import TOLERANCE, Sampling, Solution
from pdgl.engines.recent import Recent, confidence_key
from pdgl.engines.variational.certain import CertainSolution, is_certain
from pdgl.engines.variational.explanation import of_exact, of_program
from pdgl.engines.variational.lowering.datasets import DataSet, data_sets
from pdgl.engines.variational.lowering.members import Refusal
from pdgl.engines.variational.lowering.program import Program
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.engines.variational.sampler import Sampler
from pdgl.engines.variational.solution import VariationalSolution
from pdgl.engines.variational.tables.exact import Exact
from pdgl.engines.variational.tables.tabulation import Plans
from pdgl.ir import Model

_DRAWS_TO_CHECK_SUPPORTS = 256


class GeneralPlan:
    """See `pdgl.engines.interface.Plan`. It takes the first of these routes that accepts a model.

    1. Nothing is hidden: evaluate F.
    2. Only finite variables are hidden: tabulate for the finite engine.
    3. Draw from a guide, for an upper bound.

    What cancels depends on the confidences, so routes are kept for the last few sets of them.
    """

    def __init__(self, engine: str | None, branch: bool = True) -> None:
        """Without `branch`, a guide enumerates nothing."""
        self._engine, self._branch = engine, branch
        self._routes = Recent[tuple[Exact | Program, Plans]]()

    def solve(
        self,
        model: Model,
        tol: float = TOLERANCE,
        *,
        precise: bool = False,
        seed: int = 0,
        sampling: Sampling | None = None,
    ) -> Solution:
        sampling, sets = sampling or Sampling(seed=seed), data_sets(model)
        solution: Solution
        if (certain := self.certain(model, sets, sampling, tol)) is not None:
            return certain
        route, plans = self.route(model, sets, sampling)
        if isinstance(route, Exact):
            solution = route.solve(model, plans, tol, precise, seed, sampling.purpose != "report")
        else:
            sampler = Sampler(route, model, sets, sampling, plans)
            costs, learner = sampler.solve(precise and torch.is_grad_enabled())
            solution = VariationalSolution(sampler, costs, learner, tol)
        if (
            sampling.purpose == "report"
            and route.survey.strips_on_trust
            and solution.value < math.inf
        ):
            solution.belief().sample(_DRAWS_TO_CHECK_SUPPORTS, np.random.default_rng(0))
        return solution

    def certain(
        self, model: Model, sets: list[DataSet], sampling: Sampling, tol: float
    ) -> Solution | None:
        """None too if the value is not finite, since a route will say why."""
        if sampling.purpose == "report" or not is_certain(model, sets, sampling.scored):
            return None
        general = partial(self.solve, model, tol)
        solution = CertainSolution(model, sets, sampling.scored, tol, general)
        return solution if math.isfinite(solution.value) else None

    def derivation(self, model: Model, sampling: Sampling | None = None) -> Derivation:
        sets = data_sets(model)
        route, plans = self.route(model, sets, sampling or Sampling())
        if isinstance(route, Exact):
            return of_exact(route, model)
        return of_program(Sampler(route, model, sets, Sampling(), plans))

    def route(
        self, model: Model, sets: list[DataSet], sampling: Sampling
    ) -> tuple[Exact | Program, Plans]:
        structure = structure_of(model, sets)
        found = self._routes.get(structure) or self._routes.recall(
            (structure, sampling.controlled), lambda: (self._choose(Survey(model), sampling), {})
        )
        if isinstance(found[0], Exact) and found[0].survey.hidden:  # whatever is controlled
            self._routes.recall(structure, lambda: found)
        return found

    def _choose(self, survey: Survey, sampling: Sampling) -> Exact | Program:
        if self._engine == "finite":
            return Exact(survey)
        if self._engine is None and not survey.hides_reals:
            queried = not all(any(map(survey.is_real, m.targets)) for m in survey.stripped)
            if not (survey.hidden or queried or len(survey.sets) > 1):
                with suppress(Refusal):
                    return Program(survey, True, sampling.controlled)
            with suppress(Refusal):
                return Exact(survey)
        return Program(survey, self._engine is None, sampling.controlled, self._branch)


def structure_of(model: Model, sets: list[DataSet]) -> Hashable:
    """All that the choice of a route depends on, among the models of one plan."""
    return (
        model.gamma,
        tuple([(confidence_key(arc.beta), confidence_key(arc.alpha)) for arc in model.arcs]),
        tuple(
            [(frozenset(data.partial), *data.part[1:], data.part.places is None) for data in sets]
        ),
    )
