"""Noise for some of the rows at hand, which is what a solve of all of them would draw for those."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FILLING = Tensor.normal_, Tensor.uniform_, Tensor.exponential_, Tensor.cauchy_
_MAKING = {torch.rand: Tensor.uniform_, torch.randn: Tensor.normal_}


class Cut(NamedTuple):
    """Two or more `rows` out of `total`. Noise for all of them comes from `generator`."""

    rows: slice
    total: int
    generator: torch.Generator


_cut: ContextVar[Cut | None] = ContextVar("cut", default=None)
_UNCUT = nullcontext()


@contextmanager
def cutting(cut: Cut) -> Iterator[None]:
    token = _cut.set(cut)
    try:
        yield
    finally:
        _cut.reset(token)


def is_cut() -> bool:
    return _cut.get() is not None


def all_rows(rows: int) -> int:
    """How many rows these were cut from."""
    return rows if (cut := _cut.get()) is None else cut.total


def drawing(draws: int, rows: int) -> AbstractContextManager[Any]:
    """Around a draw whose noise is [draws, rows, …]. A shared variable has one row."""
    return _UNCUT if (cut := _cut.get()) is None else _Drawing(cut, draws, rows)


class _Drawing(TorchFunctionMode):
    """It takes only the first tensor of noise: how many more are drawn may depend on the rows."""

    def __init__(self, cut: Cut, draws: int, rows: int) -> None:
        super().__init__()
        self._cut, self._draws, self._rows, self._is_done = cut, draws, rows, False

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._is_done or "generator" in kwargs or not (func in _FILLING or func in _MAKING):
            return func(*args, **kwargs)
        self._is_done = True
        if func in _MAKING:
            return self._filled(_MAKING[func], torch.empty(*args, **kwargs))
        return self._filled(func, *args, **kwargs)

    def _filled(
        self, fill: Callable[..., Tensor], own: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        rows, count, generator = self._cut
        each, rest = divmod(own.numel(), self._draws * self._rows)
        if rest or not own.is_cpu:
            return fill(own, *args, **kwargs)
        if self._rows == 1:
            return fill(own, *args, **kwargs, generator=generator)
        whole = fill(own.new_empty(self._draws, count, each), *args, **kwargs, generator=generator)
        return own.copy_(whole[:, rows].reshape(own.shape))
