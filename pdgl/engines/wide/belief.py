"""Queries of a μ that can be drawn from but not summed over."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.queries.belief import check_query
from pdgl.ir import LimitError
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.checks import check_table_size
from pdgl.ir.errors import listed

Sampler = Callable[[int, np.random.Generator], dict[int, Ints]]

_DRAWS, _FEWEST_DRAWS = 10_000, 1000
_STATES = 2**26  # that the draws may hold in all, unless that leaves too few
_AT_ONCE = 2**23  # states to draw at a time
_FEWEST_MATCHES = 100


class DrawnBelief:
    """See `pdgl.engines.interface.Belief`. Its marginals are frequencies in one set of draws."""

    approximate = True

    def __init__(self, problem: Problem, sampler: Sampler, seed: int, local: bool) -> None:
        self.problem, self.sampler, self.seed, self.local = problem, sampler, seed, local

    def marginal(self, variables: Sequence[int], given: Mapping[int, int]) -> Floats:
        self._check([*variables, *given])
        shape = self.problem.seen.sizes[list(variables)]
        check_table_size("The marginal", shape)
        kept = self._matching(given)
        places = np.ravel_multi_index(tuple(self.draws[v][kept] for v in variables), shape)
        return np.bincount(places, minlength=shape.prod()).reshape(shape) / len(places)

    def marginals(self, given: Mapping[int, int]) -> dict[int, Floats]:
        self._check(list(given))
        kept, seen = self._matching(given), self.problem.seen
        return {
            v: np.bincount(states[kept], minlength=seen.sizes[v]) / len(kept)
            for v, states in self.draws.items()
            if v not in seen.sets
        }

    @shielded()
    def sample(self, count: int, random: np.random.Generator) -> dict[int, Ints]:
        drawn = self.sampler(count, random)
        return {v: states for v, states in drawn.items() if v not in self.problem.seen.sets}

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        raise LimitError(
            "The most probable joint state needs an exact solve, and this compromise is "
            "approximate. Use its marginals or samples, or allow more seconds and memory."
        )

    @cached_property
    @shielded()
    def draws(self) -> dict[int, Ints]:
        random, variables = np.random.default_rng(self.seed), int(self.problem.touched.sum())
        count = int(np.clip(_STATES // variables, _FEWEST_DRAWS, _DRAWS))
        step = max(100, _AT_ONCE // variables)
        small = np.min_scalar_type(self.problem.seen.sizes.max())
        runs = [
            {v: states.astype(small) for v, states in self.sampler(size, random).items()}
            for size in np.diff([*range(0, count, step), count]).tolist()
        ]
        return {v: np.concatenate([run[v] for run in runs]) for v in runs[0]}

    def _check(self, variables: Sequence[int]) -> None:
        check_query(self.problem, variables)
        if rows := [v for v in variables if v in self.problem.seen.sets]:
            raise LimitError(
                f"{self.problem.model.variables[rows[0]].name} numbers the rows of data, and an "
                "approximate compromise cannot be asked about those. Solve for that row alone."
            )

    def _matching(self, given: Mapping[int, int]) -> Ints:
        kept = every = np.arange(len(next(iter(self.draws.values()))))
        for v, state in given.items():
            kept = kept[self.draws[v][kept] == state]
        if len(kept) < _FEWEST_MATCHES:
            names = self.problem.model.variables
            event = listed(f"{names[v].name}={names[v].states[s]}" for v, s in given.items())
            raise LimitError(
                f"The probabilities here come from draws, and only {len(kept)} of {len(every):,} "
                f"have {event}. Give less evidence, or add it to the model as an observation."
            )
        return kept
