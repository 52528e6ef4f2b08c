"""How far a parameter has moved."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl.dsl.tensors import as_array
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats

FEWEST_COMPILED = 2**16
"""From here on a kernel pays: it is three times as quick, as it needs no temporary."""


def displacement(old: Tensor, new: Tensor) -> float:
    """max |new − old|, where an infinite number that has stayed as it was counts as 0."""
    if not old.numel():
        return 0.0
    if not (new.is_cpu and new.dtype in (torch.float32, torch.float64)):
        quick = (new - old).abs_().max().item()
    elif new.dtype is torch.float32 and old.numel() >= FEWEST_COMPILED:
        quick = _largest_in_one_pass(old.numpy(force=True).ravel(), new.numpy(force=True).ravel())
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            quick = float(np.abs(new.numpy(force=True) - old.numpy(force=True)).max())
    return quick if quick < math.inf else largest_change(as_array(old), as_array(new))


def largest_change(old: Floats, new: Floats) -> float:
    changed = old != new
    return float(np.abs(new[changed] - old[changed]).max(initial=0.0))


@kernel
def _largest_in_one_pass(old: Any, new: Any) -> float:
    """Without their signs, floats are in the order of their bits, with NaN above inf."""
    largest = np.int32(0)
    for i in range(len(old)):
        largest = max(largest, np.int32(np.float32(new[i] - old[i]).view(np.int32) & 0x7FFFFFFF))
    return float(np.int32(largest).view(np.float32))
