"""How far a parameter has moved."""

import math

import numpy as np
import torch
from torch import Tensor

from pdgl.dsl.tensors import as_array
from pdgl.ir.arrays import Floats

_AT_ONCE = 2**17
"""So many differences stay in the cache."""


def displacement(old: Tensor, new: Tensor) -> float:
    """max |new − old|, where an infinite number that has stayed as it was counts as 0."""
    if not old.numel():
        return 0.0
    if new.is_cpu and new.dtype in (torch.float32, torch.float64):
        before, after = old.numpy(force=True).ravel(), new.numpy(force=True).ravel()
        parts = (slice(start, start + _AT_ONCE) for start in range(0, len(after), _AT_ONCE))
        with np.errstate(invalid="ignore", over="ignore"):
            changes = (after[part] - before[part] for part in parts)
            quick = float(np.max([np.abs(change, out=change).max() for change in changes]))
    else:
        quick = (new - old).abs_().max().item()
    return quick if quick < math.inf else largest_change(as_array(old), as_array(new))


def largest_change(old: Floats, new: Floats) -> float:
    changed = old != new
    return float(np.abs(new[changed] - old[changed]).max(initial=0.0))
