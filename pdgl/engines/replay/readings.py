"""The tensors that a replay is fed: what its tape read from the model."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

from torch import Tensor

from pdgl.engines.replay.forms import form_of
from pdgl.engines.replay.lines import MODEL, Fresh, Line
from pdgl.engines.replay.script import Diverged
from pdgl.ir import Model


class Readings:
    """They depend on no tensor of the solve, so they can all be made before it."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = [line for line in lines if isinstance(line, Fresh) and is_reading(line)]
        self.slots = [slot for line in self._lines for slot in line.results]

    def feed(self, model: Model) -> list[Tensor]:
        feed = []
        for line in self._lines:
            tensors, form = _read(line, model)
            if form != line.form:
                raise Diverged
            feed += tensors
        return feed

    def feeds(self, ahead: Model, size: int | None) -> list[Sequence[Tensor]] | None:
        """See `pdgl.engines.interface.Rerun`."""
        columns: list[Iterable[Tensor]] = []
        for line in self._lines:
            tensors = _read(line, ahead)[0]
            if MODEL not in line.arguments or any(tensor.requires_grad for tensor in tensors):
                return None
            is_cut = size is not None and line.role == "rows"
            columns += [tensor.split(size, 1) if is_cut else repeat(tensor) for tensor in tensors]
        if size is None:
            return [[next(iter(column)) for column in columns]]
        return list(zip(*columns, strict=False))


def is_reading(line: Line) -> bool:
    return isinstance(line, Fresh) and line.role != "code"


def _read(line: Fresh, model: Model) -> tuple[list[Tensor], Any]:
    tensors: list[Tensor] = []
    result = line.function(*[model if a is MODEL else a for a in line.arguments])
    return tensors, form_of(result, tensors)
