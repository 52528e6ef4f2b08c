"""How far a parameter has moved."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl.dsl.tensors import as_array
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats

NUMPY_TYPES = torch.float32, torch.float64


def displacement(old: Tensor, new: Tensor) -> float:
    """max |new − old|, where an infinite number that has stayed as it was counts as 0."""
    if new.is_cpu and new.dtype in NUMPY_TYPES:
        return flat_displacement(old.numpy(force=True).ravel(), new.numpy(force=True).ravel())
    quick = (new - old).abs_().max().item() if old.numel() else 0.0
    return quick if quick < math.inf else largest_change(as_array(old), as_array(new))


def flat_displacement(old: Any, new: Any) -> float:
    quick = (_largest_of_singles if old.itemsize == 4 else _largest_of_doubles)(old, new)
    return quick if quick < math.inf else largest_change(old.astype(float), new.astype(float))


def largest_change(old: Floats, new: Floats) -> float:
    changed = old != new
    return float(np.abs(new[changed] - old[changed]).max(initial=0.0))


@kernel
def _largest_of_singles(old: Any, new: Any) -> float:
    """Without their signs, floats are in the order of their bits, with NaN above inf."""
    largest = np.int32(0)
    for i in range(len(old)):
        largest = max(largest, np.int32(np.float32(new[i] - old[i]).view(np.int32) & 0x7FFFFFFF))
    return float(np.int32(largest).view(np.float32))


@kernel
def _largest_of_doubles(old: Floats, new: Floats) -> float:
    largest = np.int64(0)
    for i in range(len(old)):
        largest = max(largest, np.float64(new[i] - old[i]).view(np.int64) & 0x7FFFFFFFFFFFFFFF)
    return float(np.int64(largest).view(np.float64))
