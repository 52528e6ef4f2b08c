"""Large matrix products by oneDNN. Torch's default, MKL, leaves AVX-512 unused on AMD's processors,
and takes twice as long there."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_FEWEST_MULTIPLICATIONS = 2**22


def substitutes() -> dict[Any, Callable[..., Any]]:
    """For `make_fx`, which keeps an operation whose substitute gives NotImplemented."""
    mkldnn = torch.backends.mkldnn
    if (
        mkldnn.is_available()
        and mkldnn.enabled
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    ):
        return {torch.ops.aten.mm.default: _product, torch.ops.aten.addmm.default: _affine}
    return {}


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Any:
    is_large = left.numel() * right.shape[1] >= _FEWEST_MULTIPLICATIONS
    if not (is_large and left.is_cpu and left.dtype is torch.float32):
        return NotImplemented
    return _by_onednn(left, right, bias)


def _affine(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    is_plain = not scales and bias.shape == right.shape[1:] and bias.is_contiguous()
    return _product(left, right, bias) if is_plain else NotImplemented


@torch.library.custom_op("pdgl::product", mutates_args=(), device_types="cpu")
def _by_onednn(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    """The compiler cannot see into it, and so makes no copies for it."""
    return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")


@_by_onednn.register_fake
def _shape_of_product(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    return left.new_empty(len(left), right.shape[1])
