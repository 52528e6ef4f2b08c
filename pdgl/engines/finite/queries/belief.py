"""Queries of an optimal μ that is held as junction trees."""

import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.queries.joints import LARGEST, joint
from pdgl.engines.finite.queries.walks import walk
from pdgl.engines.finite.tree.junction import Junction
from pdgl.ir import Error, LimitError
from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.ir.errors import listed

_turn = threading.RLock()  # A junction holds one query's evidence at a time.


class TreeBelief:
    """See `pdgl.engines.interface.Belief`. μ is the sum of the `junctions`, one for each block of
    rows, and it knows the variables that are `present`."""

    def __init__(
        self, problem: Problem, junctions: Sequence[Junction], present: Bools, local: bool
    ) -> None:
        self.problem, self.junctions, self.local = problem, junctions, local
        self.names, self.present = problem.model.variables, present
        self.variables: list[int] = present.nonzero()[0].tolist()
        if problem.seen.sets:
            self.variables = [v for v in self.variables if v not in problem.seen.sets]

    def marginal(self, variables: Sequence[int], given: Mapping[int, int]) -> Floats:
        check_query(self.problem, [*variables, *given])
        sets, check = self.problem.seen.sets, partial(self._check_size, variables)
        check(math.prod(len(self.names[v].states) for v in variables))
        with _turn:
            if len(variables) == 1 and variables[0] not in sets:
                found = np.zeros(self.problem.seen.sizes[variables[0]])
                for junction, share in self._conditioned(given):
                    factor = junction.cliques + variables[0]
                    found += share * junction.masses(factor, factor + 1)
                return found
            found = np.zeros(self.problem.seen.sizes[list(variables)])
            with shielded():
                for junction, share in self._conditioned(given):
                    found += share * joint(junction, variables, check)
        for axis, v in enumerate(variables):
            if v in sets:
                found = sets[v].expanded(found, axis)
                if v in given:  # Rows that were merged with it share its state here.
                    others = np.arange(found.shape[axis]) != given[v]
                    found[(slice(None),) * axis + (others,)] = 0
                    found /= found.sum()
        return found

    def marginals(self, given: Mapping[int, int]) -> dict[int, Floats]:
        check_query(self.problem, given)
        flat: Floats | float = 0.0
        with _turn:
            for junction, share in self._conditioned(given):
                first, end = junction.cliques, junction.first_term
                masses = junction.masses(first, end)
                if self.problem.seen.sets:  # Their factors differ from block to block.
                    sizes = np.diff(junction.wiring.factor_start[first : end + 1])
                    masses = masses[np.repeat(self._is_listed, sizes)]
                flat = flat + share * masses
        assert isinstance(flat, np.ndarray)
        return dict(zip(self.variables, map(flat.__getitem__, self._slices), strict=True))

    def sample(self, count: int, random: np.random.Generator) -> dict[int, Ints]:
        states = self.states(count, random)
        return {v: states[v] for v in self.variables}

    def states(self, count: int, random: np.random.Generator) -> Ints:
        """[variable, draw], which is 0 for a variable that is not present."""
        with _turn:
            junctions, shares = zip(*self._conditioned({}), strict=True)
            if len(junctions) == 1:
                return walk(junctions[0], count, random)
            states = np.empty((len(self.names), count), np.int64)
            which = random.choice(len(shares), count, p=shares)
            for i in np.unique(which):
                (taken,) = np.nonzero(which == i)
                states[:, taken] = walk(junctions[i], len(taken), random)
        return states

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        check_query(self.problem, given)
        if self.problem.seen.rows_overlap:  # A joint state's mass is then a sum over rows.
            found = self.marginal(self.variables, given)
            states: Ints = np.array(np.unravel_index(found.argmax(), found.shape))
        else:
            with _turn:
                best, _ = max(self._conditioned(given, greedy=True), key=lambda pair: pair[1])
                states = walk(best, 1, None)[self.variables, 0]
        return dict(zip(self.variables, states.tolist(), strict=True))

    @cached_property
    def _is_listed(self) -> Bools:
        return np.isin(np.arange(len(self.names)), self.variables)

    @cached_property
    def _slices(self) -> list[slice]:
        """Where each variable's marginal lies among them all."""
        ends = self.problem.seen.sizes[self.variables].cumsum().tolist()
        return list(map(slice, [0, *ends], ends))

    def _conditioned(
        self, given: Mapping[int, int], greedy: bool = False
    ) -> list[tuple[Junction, float]]:
        """The junctions that can meet the evidence, each with its share of μ(· | given)."""
        states = dict(given)
        for v, rows in self.problem.seen.sets.items():
            if v in given:
                row = given[v]
                states[v] = int(rows.distinct[row]) if rows.portion[row] else len(rows.mass)
        logs = [junction.condition(states, greedy) for junction in self.junctions]
        most = max(logs)
        if most == -math.inf:
            event = listed(
                f"{self.names[v].name}={self.names[v].states[s]}" for v, s in given.items()
            )
            raise Error(f"The evidence {event} is impossible: the model gives it probability 0.")
        weights = [math.exp(log - most) for log in logs]
        total = sum(weights)
        return [(j, w / total) for j, w in zip(self.junctions, weights, strict=True) if w]

    def _check_size(self, variables: Sequence[int], size: int) -> None:
        if size > LARGEST:
            names = listed(self.names[v].name for v in variables)
            raise LimitError(
                f"The joint distribution of {names} needs a table of more than {LARGEST:,} "
                "numbers. Ask for fewer variables, or draw samples."
            )


def check_query(problem: Problem, variables: Iterable[int]) -> None:
    for v in variables:
        if not problem.touched[v]:
            name = problem.model.variables[v].name
            raise Error(f"No arc in view touches {name}, so the model has no belief about it.")
