"""The solves of one situation: when to record one, when to replay, and when to give up."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor

from pdgl.engines.interface import Interruption, Sampling, Solution
from pdgl.engines.replay.compiled import Compiled, Draft, Uncompilable
from pdgl.engines.replay.forms import Unrepeatable
from pdgl.engines.replay.routine import Calls, Routine
from pdgl.engines.replay.script import Diverged
from pdgl.engines.replay.situations import surroundings
from pdgl.engines.replay.tape import Tape
from pdgl.engines.variational.replayed import Template, tensors_of
from pdgl.engines.variational.solution import VariationalSolution
from pdgl.ir import Model, Rows

_SOLVES_BEFORE_RECORDING = 3
"""And twice as many after each setback."""

_MOST_CREDIT, _COST_OF_DIVERGING = 16, 4
"""A routine earns 1 for each replay that gets to the end, and is dropped when it is in debt."""

_MOST_SETBACKS = 8
"""Before it gives up compiling."""


class Habit:
    """It is the `Rerun` of the solutions that it replays."""

    def __init__(self, sampling: Sampling) -> None:
        self._guides, self._compiling = sampling.guides, sampling.compiling
        self._surroundings: Hashable = surroundings(self._guides)
        self._learnt: tuple[Routine | Compiled, Template] | None = None
        self._draft: Draft | None = None
        self._credit = self._setbacks = 0
        self._wait = 1 if self._compiling else _SOLVES_BEFORE_RECORDING

    def solve(self, model: Model, solve: Callable[[], Solution]) -> Solution:
        """`solve` is the engine's."""
        if self._learnt is not None:
            try:
                return self._replay(model, None, None)[0]
            except Interruption as interruption:
                resumed = interruption.resumed
            with resumed:
                return solve()
        if self._wait:
            solution = solve()
            self._wait -= isinstance(solution, VariationalSolution)
            return solution
        with (tape := Tape(model, self._compiling is not None)).recording():
            solution = solve()
        try:
            self._learn(tape, solution)
        except Unrepeatable as obstacle:
            self._set_back(str(obstacle), for_good=True)
        return solution

    def feeds(self, ahead: Model, size: int | None) -> Sequence[Any] | None:
        is_complete = all(arc.cpd.is_complete for arc in ahead.arcs if isinstance(arc.cpd, Rows))
        return self._learnt[0].readings.feeds(ahead, size) if self._learnt and is_complete else None

    def solve_again(self, feed: Any, leaves: Sequence[Any]) -> tuple[Solution, list[Any] | None]:
        if self._learnt is None or surroundings(self._guides) != self._surroundings:
            raise Interruption(Calls(False).resumed())
        return self._replay(self._learnt[1].model, feed, leaves)

    def _replay(
        self, model: Model, feed: Sequence[Tensor] | None, leaves: Sequence[Tensor] | None
    ) -> tuple[Solution, list[Any] | None]:
        assert self._learnt is not None
        routine, template = self._learnt
        calls = Calls(routine.draws)
        template.track_guides()
        try:
            feed = routine.readings.feed(model) if feed is None else feed
            tensors, gradients = routine.run(feed, calls, leaves)
            if not math.isfinite(value := tensors[0].item()):
                raise Diverged
        except Uncompilable as obstacle:
            self._set_back(str(obstacle), for_good=True)
        except Exception:  # The engine will come to any fault itself, and word it.
            self._credit -= _COST_OF_DIVERGING
            if self._credit < 0:
                self._set_back("the way that it goes keeps changing")
        else:
            self._credit += self._credit < _MOST_CREDIT
            return template.filled(model, value, tensors, self), gradients
        raise Interruption(calls.resumed())

    def _learn(self, tape: Tape, solution: Solution) -> None:
        if tape.obstacle or not isinstance(solution, VariationalSolution):
            raise Unrepeatable(tape.obstacle or "it has come to need another engine")
        has_fitted = surroundings(self._guides) != self._surroundings
        if has_fitted or not math.isfinite(solution.value):
            return
        outputs = [tape.slot(tensor) for tensor in tensors_of(solution)]
        if self._compiling is None:
            self._learnt = Routine(tape, outputs), Template(solution)
            return
        earlier, self._draft = self._draft, Draft(tape, outputs, self._compiling)
        if earlier is not None and self._draft.repeats(earlier):
            self._learnt, self._draft = (Compiled(self._draft), Template(solution)), None
        elif earlier is not None:
            self._set_back("its cpds read a Python value that keeps changing")

    def _set_back(self, reason: str, for_good: bool = False) -> None:
        self._learnt, self._credit, self._setbacks = None, 0, self._setbacks + 1
        if self._compiling is None:
            self._wait = _SOLVES_BEFORE_RECORDING * 2**self._setbacks
        elif for_good or self._setbacks == _MOST_SETBACKS:
            self._compiling, self._draft, self._setbacks = None, None, 0
            message = f"A step runs without being compiled, because {reason}."
            warnings.warn(message, RuntimeWarning, stacklevel=1)
