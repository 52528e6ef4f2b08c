"""What a function returned, as its tensors and its *form*: everything but their numbers."""

import weakref
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Transform, constraints

_PLAIN = frozenset([type(None), bool, int, float, str, torch.Size])


class Unrepeatable(Exception):
    """Its text ends the sentence "The step cannot be compiled, because …"."""


def form_of(value: Any, tensors: list[Tensor]) -> Any:
    """Adds the tensors in `value` to the list. Torch does the same to values of equal form."""
    kind: Any = type(value)
    if kind is Tensor or kind is nn.Parameter:
        for place, known in enumerate(tensors):
            if known is value:
                return place
        tensors.append(value)
        return value.shape, value.dtype, value.device, value.layout, value.requires_grad
    if kind in _PLAIN:
        return kind, value
    if kind is tuple or kind is list:
        return kind, *[form_of(item, tensors) for item in value]
    if kind is weakref.ref:  # A transform's note of its inverse.
        return type(None), None
    if not _is_stock(kind):
        raise Unrepeatable(f"a cpd returned a {kind.__name__}")
    return kind, *[(name, form_of(part, tensors)) for name, part in vars(value).items()]


@cache
def _is_stock(kind: type) -> bool:
    """The methods of the user's own classes may depend on anything, so they cannot be replayed."""
    return issubclass(kind, Distribution | Transform | constraints.Constraint) and (
        kind.__module__.startswith(("torch.distributions.", "pyro.distributions.", "pdgl."))
    )
