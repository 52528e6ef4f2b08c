"""One replay, and the way back to the engine when it diverges."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from pdgl.engines.replay.afresh import Role, listening
from pdgl.engines.replay.forms import form_of
from pdgl.engines.replay.lines import Slot
from pdgl.engines.replay.readings import Readings, is_reading
from pdgl.engines.replay.script import Diverged, Script
from pdgl.engines.replay.tape import Tape
from pdgl.engines.seeds import generators

_States = Sequence[Tensor]

Run = tuple[Sequence[Tensor], list[Tensor | None] | None]
"""A tape's outputs, with the loss first, and its gradients if they are known already."""


class Calls:
    """The calls of code in one replay. If it diverges, the engine solves from the start, and is
    given their outcomes with the same random numbers in between. So no call is made twice."""

    def __init__(self, draws: bool) -> None:
        self._generators: Sequence[torch.Generator] = generators() if draws else ()
        self._start = self._generators and self._states()
        self._made: deque[tuple[Any, Exception | None, _States]] = deque()

    def make(self, function: Callable[..., Any], form: Hashable, *arguments: Any) -> list[Tensor]:
        try:
            result = function(*arguments)
        except Exception as error:
            self._made.append((None, error, ()))
            raise
        self._made.append((result, None, self._states() if self._generators else ()))
        tensors: list[Tensor] = []
        if form_of(result, tensors) != form:
            raise Diverged
        return tensors

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Around the engine's own solve."""
        self._restore(self._start)
        with listening(self):
            yield

    def call(self, role: Role, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """See `Listener`."""
        if role != "code" or not self._made:
            return function(*arguments)
        result, error, states = self._made.popleft()
        if error is not None:
            raise error
        self._restore(states)
        return result

    def _states(self) -> _States:
        return [generator.get_state() for generator in self._generators]

    def _restore(self, states: Sequence[Any]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)


class Routine:
    """The tape's operations around the user's functions. It gives the engine's very bits."""

    def __init__(self, tape: Tape, outputs: Sequence[Slot]) -> None:
        lines, given = tape.folded()
        self.draws, self.readings = tape.draws, Readings(lines)
        body = [line for line in lines if not is_reading(line)]
        self._function = Script(body, self.readings.slots, outputs, given).function()

    def run(self, feed: Sequence[Tensor], calls: Calls, leaves: Sequence[Tensor] | None) -> Run:
        return self._function(calls.make, *feed), None
