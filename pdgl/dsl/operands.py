"""The operators `>>`, `<<` and `+`, which variables, cpds and models all take."""

from types import ModuleType
from typing import Any


def _chains() -> ModuleType:
    from pdgl.dsl import chains  # It imports every kind of operand, so it must come after them.

    return chains


class Operand:
    """Anything that can stand beside an arrow. `pdgl.dsl.chains` gives the operators' meaning."""

    __array_ufunc__ = None  # Or NumPy would apply the operator to each element of an array.

    def __rshift__(self, other: Any) -> Any:
        return _chains().forward(self, other)

    def __rrshift__(self, other: Any) -> Any:
        return _chains().forward(other, self)

    def __lshift__(self, other: Any) -> Any:
        return _chains().backward(self, other)

    def __rlshift__(self, other: Any) -> Any:
        return _chains().backward(other, self)

    def __add__(self, other: Any) -> Any:
        return _chains().plus(self, other)

    def __radd__(self, other: Any) -> Any:
        return _chains().plus(other, self)
