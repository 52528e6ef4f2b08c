"""Lines of a tape as one Python function with no branches but its checks."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from pdgl.engines.replay.lines import Check, Fresh, Line, Operation, Same, Slot


class Diverged(Exception):
    """This solve goes another way than the one on the tape."""


class Script:
    """`function(call, *inputs)` gives the `outputs`, where `call(function, form, …)` gives
    the tensors of a fresh call. It holds the `bound` values, and frees others after their last use.

    The source has only numbers and names of its own making: all else is passed by reference.
    """

    def __init__(
        self,
        lines: Sequence[Line],
        inputs: Sequence[Slot],
        outputs: Sequence[Slot],
        bound: Mapping[Slot, Any],
    ) -> None:
        self._constants: list[Any] = []
        self._used: list[Slot] = []
        body, needed = [f"return {self._text(tuple(outputs))}"], {*outputs, *bound}
        for line in reversed(lines):
            self._used = []
            text = self._statement(line)
            if last := [slot for slot in dict.fromkeys(self._used) if slot not in needed]:
                body.append(f"del {', '.join(map(_name, last))}")
            body.append(text)
            needed.update(last)
        header = f"def replay(call, {', '.join(map(_name, inputs))}):"
        self._source = "\n    ".join([header, *reversed(body)])
        self._bound = bound

    def function(self) -> Callable[..., Any]:
        names = {f"c{i}": constant for i, constant in enumerate(self._constants)}
        names |= {_name(slot): value for slot, value in self._bound.items()}
        names |= {"Diverged": Diverged, "following": torch.set_grad_enabled}
        exec(compile(self._source, "<replay>", "exec"), names)
        return names.pop("replay")

    def signature(self) -> tuple[Any, ...]:
        """Equal for scripts that do the same to the same inputs and bound values."""
        return self._source, *[
            (c.shape, c.dtype, c.tobytes()) if isinstance(c, np.ndarray) else (type(c), c)
            for c in self._constants
        ]

    def _statement(self, line: Line) -> str:
        if isinstance(line, Check):
            tensor, numbers = map(self._text, line)
            return f"if {tensor}.tolist() != {numbers}: raise Diverged"
        if isinstance(line, Same):
            return f"if {self._text(line.first)} is not {self._text(line.second)}: raise Diverged"
        arguments = list(map(self._text, line.arguments))
        function = self._constant(line.function)
        if isinstance(line, Fresh):
            function, arguments = "call", [function, self._constant(line.form), *arguments]
        elif isinstance(line, Operation) and line.keywords:
            pairs = (f"{self._constant(key)}: {self._text(v)}" for key, v in line.keywords.items())
            arguments.append(f"**{{{', '.join(pairs)}}}")
        text = f"{function}({', '.join(arguments)})"
        text = text if line.results is None else f"{self._text(line.results)} = {text}"
        return text if line.is_followed else f"with following(False): {text}"

    def _text(self, value: Any) -> str:
        if isinstance(value, Slot):
            self._used.append(value)
            return _name(value)
        if type(value) in (list, tuple):
            items = "".join(f"{self._text(item)}, " for item in value)
            return f"[{items}]" if type(value) is list else f"({items})"
        if isinstance(value, slice):
            return f"slice{self._text((value.start, value.stop, value.step))}"
        if type(value) in (bool, int, type(None)) or (
            type(value) is float and math.isfinite(value)
        ):
            return repr(value)
        return self._constant(value.copy() if isinstance(value, np.ndarray) else value)

    def _constant(self, value: Any) -> str:
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"


def _name(slot: Slot) -> str:
    return f"v{slot.number}"
