"""Noticing that a schedule's own code has touched the model's tensors."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pdgl.engines.replay.operations import name_of

_BLIND = {"shape", "size", "ndim", "dim", "numel", "dtype", "device", "is_floating_point"}
"""These tell only of a tensor's form."""


class Watch(TorchFunctionMode):
    """Tells when torch is first handed the memory of a model's tensors."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._model = model
        self._addresses: set[int] = set()
        self._views: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """NumPy's arrays on that memory, which can be read unseen for as long as they last."""
        self._on_look: Callable[[], None] | None = None
        self.renew()

    def renew(self) -> None:
        self.add([*self._model.parameters(), *self._model.buffers()])

    def add(self, tensors: Iterable[Tensor]) -> None:
        self._addresses |= set(map(_address, tensors)) - {0}

    @contextmanager
    def watching(self, on_look: Callable[[], None]) -> Iterator[None]:
        if self._views:
            on_look()
        self._on_look = None if self._views else on_look
        with self:
            yield
        if self._on_look is None:  # It may have given one new memory, as `p.data = …` does.
            self.renew()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if (
            self._on_look is not None
            and self._is_in((args, kwargs))
            and name_of(func) not in _BLIND
        ):
            on_look, self._on_look = self._on_look, None
            on_look()
        result = func(*args, **kwargs or {})
        if isinstance(result, np.ndarray) and self._is_in(args):
            self._views[id(result)] = result
        return result

    def _is_in(self, value: Any) -> bool:
        if isinstance(value, list | tuple | dict):
            return any(map(self._is_in, value.values() if isinstance(value, dict) else value))
        return isinstance(value, Tensor) and _address(value) in self._addresses


def _address(tensor: Tensor) -> int:
    if nn.parameter.is_lazy(tensor) or not torch._C._has_storage(tensor):
        return 0
    return tensor.untyped_storage().data_ptr()
