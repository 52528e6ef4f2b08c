"""Passing numbers between torch and NumPy."""

import math
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdgl.ir import Error
from pdgl.ir.arrays import Floats


def is_live(value: Any) -> bool:
    """Whether gradients or an optimiser may reach `value`, which then must not be copied."""
    return isinstance(value, Tensor) and (value.requires_grad or isinstance(value, nn.Parameter))


def is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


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
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{what} must be a number, or an array or tensor of them: {error}") from None


def as_index(index: Any) -> tuple[Any, ...]:
    """An index as a tuple, with a NumPy copy of each list, array and tensor in it."""
    parts = index if isinstance(index, tuple) else (index,)
    copies = [part.numpy(force=True) if isinstance(part, Tensor) else part for part in parts]
    return tuple(
        np.array(part, dtype=None if np.size(part) else np.int64)
        if isinstance(part, list | range | np.ndarray)
        else part
        for part in copies
    )


def log_keeping_zeros(values: Tensor) -> Tensor:
    """log(values), whose gradient at a zero is 0 instead of NaN."""
    positive = values > 0
    return torch.where(positive, torch.where(positive, values, 1.0).log(), -math.inf)


def copyable(value: Any) -> Any:
    """`value`, detached if it is a computed tensor, which torch refuses to copy."""
    return value.detach() if isinstance(value, Tensor) and not value.is_leaf else value
