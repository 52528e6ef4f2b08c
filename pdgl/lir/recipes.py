"""What tells one choice of optimiser from another."""

import re
from collections.abc import Hashable
from functools import partial
from types import CodeType
from typing import Any

from pdgl.ir import Error


def recipe_of(optimizer: Any) -> Hashable:
    """What identifies an optimiser, even one that a generator spells out anew at each step."""
    if optimizer is not None and not callable(optimizer):
        raise Error(
            "optimizer takes a class such as torch.optim.Adam, or a functools.partial of one; "
            f"it was given an instance of {type(optimizer).__name__}."
        )
    if isinstance(optimizer, partial):
        return optimizer.func, repr(optimizer.args), repr(optimizer.keywords)
    closure = getattr(optimizer, "__closure__", None)
    return optimizer if closure else getattr(optimizer, "__code__", optimizer)


def recipe_name(recipe: Any) -> str:
    """What identifies it in another process."""
    if isinstance(recipe, tuple):
        return recipe_name(recipe[0]) + re.sub(" at 0x[0-9a-fA-F]+", "", "".join(recipe[1:]))
    if isinstance(code := getattr(recipe, "__code__", recipe), CodeType):
        numbers = [number for number in code.co_consts if isinstance(number, float)]
        return f"{code.co_name}{code.co_names}{numbers}"
    return getattr(recipe, "__name__", type(recipe).__name__)
