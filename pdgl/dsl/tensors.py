"""Passing numbers between torch and NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdgl.ir import Error
from pdgl.ir.arrays import Floats

Numbers = float | Sequence[Any] | np.ndarray | Tensor
"""A number, or nested lists, an array or a tensor of them."""


def is_live(value: object) -> bool:
    """Whether gradients or an optimiser may reach `value`, which then must not be copied."""
    return isinstance(value, Tensor) and (value.requires_grad or isinstance(value, nn.Parameter))


def as_array(tensor: Tensor) -> Floats:
    """The tensor in float64 on the CPU. It shares memory with one that is so already."""
    if tensor.dtype is not torch.float64:
        tensor = tensor.detach().to("cpu", torch.float64)
    return tensor.numpy(force=True)


def as_tensor(value: Any) -> Tensor:
    """A float64 tensor on the CPU that keeps its gradient."""
    if isinstance(value, Tensor):
        return value.to("cpu", torch.float64)
    return torch.from_numpy(np.array(value, dtype=np.float64))


def copy_numbers(value: Any, what: str) -> Floats:
    """A float64 copy of what the user gave as `what`."""
    try:
        return np.array(as_array(value) if isinstance(value, Tensor) else value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise Error(f"{what} must be a number, or an array or tensor of them: {error}") from None


def stacked(value: Any, what: str) -> Tensor:
    """What the user gave as `what`: a tensor with a gradient as it is, and literals in float64."""
    if is_live(value):
        return value
    if not holds_live(value):
        return torch.from_numpy(copy_numbers(value, what))
    parts = [stacked(part, what) for part in value]
    if len({part.shape for part in parts}) > 1:
        raise Error(f"{what} has rows of unequal length.")
    like = next(part for part in parts if is_live(part))
    return torch.stack([part.to(like) for part in parts])


def holds_live(value: object) -> bool:
    """Whether `value` is live, or is a nested list with something live in it."""
    return any(map(holds_live, value)) if isinstance(value, list | tuple) else is_live(value)


def as_index(index: Any) -> tuple[Any, ...]:
    """An index as a tuple, with a NumPy copy of each list, array and tensor in it."""
    parts = index if isinstance(index, tuple) else (index,)
    copies = [part.numpy(force=True) if isinstance(part, Tensor) else part for part in parts]
    try:
        return tuple(
            np.array(part, dtype=None if np.size(part) else np.int64)
            if isinstance(part, list | range | np.ndarray)
            else part
            for part in copies
        )
    except ValueError:
        raise Error("An index has rows of unequal length. Pad them, with −1 in together.") from None


def copyable(value: Any) -> Any:
    """`value`, detached if it is a computed tensor, which torch refuses to copy."""
    return value.detach() if isinstance(value, Tensor) and not value.is_leaf else value
