"""Small parameters that change together, remembered and measured as one array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pdgl.ir import Error
from pdgl.lir.displacement import NUMPY_TYPES, flat_displacement, largest_change
from pdgl.lir.parameters import Changing, Part

_MOST_BUNDLED = 2**16
"""Of numbers in one parameter. Past this, a second copy costs more than a call does."""


class Bundle(Changing):
    """Whole parameters of one type, on the CPU. Its fixed cost is that of one of them."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts, self._parameters = parts, [part.parameter() for part in parts]
        self._addresses: list[int] = []

    def snapshot(self) -> Any:
        return self._remembered().copy()

    def ruined(self) -> Error:
        pairs = zip(self._parts, self._views, self._pieces(self._start), strict=True)
        return next(
            part.ruined() for part, new, old in pairs if not largest_change(old, new) < math.inf
        )

    def _remembered(self) -> Any:
        addresses = [parameter.data_ptr() for parameter in self._parameters]
        if addresses != self._addresses:  # The views keep the old memory from being used again.
            self._addresses, self._views = addresses, [p.detach().numpy() for p in self._parameters]
            size = sum(view.size for view in self._views)
            self._old, self._new = np.empty((2, size), self._views[0].dtype)
        return np.concatenate(self._views, None, self._old if self._start is None else self._new)

    def _store(self, numbers: Any) -> None:
        for parameter, piece in zip(self._parameters, self._pieces(numbers), strict=True):
            parameter.detach().copy_(torch.from_numpy(piece))

    def _distance_from(self, start: Any) -> float:
        return flat_displacement(start, self._remembered())

    def _pieces(self, numbers: Any) -> list[Any]:
        pieces = np.split(numbers, np.cumsum([view.size for view in self._views])[:-1])
        return [piece.reshape(view.shape) for piece, view in zip(pieces, self._views, strict=True)]


def bundled(parts: Sequence[Part]) -> list[Changing]:
    """The same numbers, with those that allow it in bundles."""
    by_type: dict[torch.dtype, list[Part]] = {}
    rest: list[Changing] = []
    for part in parts:
        numbers = part.parameter()
        is_plain = part.is_plain and numbers.is_cpu and numbers.layout == torch.strided
        if is_plain and 0 < numbers.numel() < _MOST_BUNDLED and numbers.dtype in NUMPY_TYPES:
            by_type.setdefault(numbers.dtype, []).append(part)
        else:
            rest.append(part)
    return [*map(Bundle, by_type.values()), *rest]
