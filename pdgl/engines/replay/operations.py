"""What a tape must know of torch's operations, by their names."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

STATIC = frozenset(
    """shape size dim ndim ndimension numel nelement __len__ dtype device layout element_size
    result_type is_floating_point is_complex is_cpu is_cuda is_meta is_sparse is_nested is_leaf
    is_contiguous is_inference requires_grad promote_types _version _set_grad_enabled
    __hash__""".split()  # noqa: SIM905
)
"""Questions whose answers follow from forms."""

READS = frozenset(["__bool__", "__int__", "__index__", "__float__", "item", "tolist"])
"""They hand a tensor's numbers to Python, which may branch on them."""

_SHAPED_BY_VALUES = frozenset(
    ["unique", "unique_consecutive", "nonzero", "argwhere", "masked_select", "bincount"]
)
RECASTS = frozenset(
    """to double float long type_as reshape view expand expand_as broadcast_to flatten detach
    broadcast_tensors""".split()  # noqa: SIM905
)
"""They do nothing to a tensor whose form they leave as it is."""


def name_of(function: Any) -> str:
    """A property goes by its own name, and not that of its getter."""
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name


def autocasts() -> tuple[bool, bool]:
    return torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")


def is_shaped_by_values(name: str, operands: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    if name == "__getitem__":
        index = operands[1] if isinstance(operands[1], tuple) else [operands[1]]
        bounds = [
            end for part in index if isinstance(part, slice) for end in (part.start, part.stop)
        ]
        masks = (part.dtype is torch.bool for part in index if isinstance(part, Tensor))
        return any(masks) or any(isinstance(end, Tensor) for end in bounds)
    if name == "repeat_interleave":
        return isinstance(keywords.get("repeats", operands[:2][-1]), Tensor)
    is_bare = len(operands) + len(keywords) == 1
    return name in _SHAPED_BY_VALUES or (is_bare and name in ("where", "one_hot"))
