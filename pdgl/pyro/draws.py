"""Applying a function of one draw to many."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor


class OverDraws:
    """Maps with vmap, or with a loop from the first time that an operation lacks a rule for it."""

    def __init__(self) -> None:
        self.loops = False

    def __call__(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> Any:
        """Inputs, and the tensor or the tuple of them that results, start with the draws."""
        if not self.loops:
            with suppress(RuntimeError):  # The loop raises it again if the function is at fault.
                return torch.vmap(function)(*inputs)
        each = list(map(function, *inputs))
        self.loops = True
        if isinstance(each[0], Tensor):
            return torch.stack(each)
        return tuple(map(torch.stack, zip(*each, strict=True)))
