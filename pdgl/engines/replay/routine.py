"""One replay, and the way back to the engine when it diverges."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from pdgl.engines.replay.afresh import Role
from pdgl.engines.replay.forms import form_of
from pdgl.engines.replay.script import Diverged, Script
from pdgl.engines.replay.tape import Slot, Tape
from pdgl.engines.seeds import generators
from pdgl.ir import Model


class Calls:
    """The fresh calls of one replay. If it diverges, the engine solves from the start, and is given
    their outcomes with the same random numbers in between. So no function is ever called twice."""

    def __init__(self, draws: bool) -> None:
        self._generators: Sequence[torch.Generator] = generators() if draws else ()
        self._start = [each.get_state() for each in self._generators]
        self._made: deque[tuple[Any, Exception | None, list[Tensor]]] = deque()

    def make(self, function: Callable[..., Any], form: Hashable, *arguments: Any) -> list[Tensor]:
        try:
            result = function(*arguments)
        except Exception as error:
            self._made.append((None, error, []))
            raise
        self._made.append((result, None, [each.get_state() for each in self._generators]))
        tensors: list[Tensor] = []
        if form_of(result, tensors) != form:
            raise Diverged
        return tensors

    def rewind(self) -> None:
        self._restore(self._start)

    def call(self, role: Role, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """See `Listener`."""
        if role == "aside" or not self._made:
            return function(*arguments)
        result, error, states = self._made.popleft()
        if error is not None:
            raise error
        self._restore(states)
        return result

    def forget(self) -> None:
        self._made.clear()

    def _restore(self, states: list[Tensor]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)


class Routine:
    """The tape's operations around the user's functions. It gives the engine's very bits."""

    def __init__(self, tape: Tape, outputs: Sequence[Slot]) -> None:
        self.draws = tape.draws
        lines, given = tape.folded()
        self._function = Script(lines, (), outputs, given).function()

    def __call__(self, model: Model, calls: Calls) -> Sequence[Tensor]:
        return self._function(model, calls.make)
