"""The sum of a tensor, which shows in one pass whether its numbers are all finite."""

import numpy as np
import torch
from torch import Tensor


def quick_sum(tensor: Tensor) -> float:
    """By NumPy where it can be. Between kernels torch's threads fall asleep, and waking them can
    take many times as long as the sum."""
    if not (tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64)):
        return float(tensor.detach().sum())
    with np.errstate(over="ignore", invalid="ignore"):
        return float(tensor.numpy(force=True).sum())
