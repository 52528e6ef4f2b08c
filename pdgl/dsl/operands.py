"""The operators `>>`, `<<` and `+`, which variables, cpds and models all take."""

from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from pdgl.dsl.chains import Unfinished
    from pdgl.dsl.cpds import Cpd, Use
    from pdgl.dsl.pdg import PDG
    from pdgl.dsl.variables import Var, VarArray, Variables


@cache
def _chains() -> ModuleType:
    from pdgl.dsl import chains  # It imports every kind of operand, so it must come after them.

    return chains


class Operand:
    """Anything that can stand beside an arrow. `pdgl.dsl.chains` gives the operators' meaning."""

    __array_ufunc__ = None  # Or NumPy would apply the operator to each element of an array.

    # Variables and cpds take turns, and a type checker holds a chain to that.
    @overload
    def __rshift__(self: "Var | VarArray | PDG", other: "Cpd | Use") -> "Unfinished": ...  # type: ignore[misc]
    @overload
    def __rshift__(self: "Cpd | Use | Unfinished", other: "Variables") -> "PDG": ...  # type: ignore[misc]
    def __rshift__(self, other: object) -> Any:
        return _chains().forward(self, other)

    def __rrshift__(self, other: "Variables") -> "Unfinished":
        return _chains().forward(other, self)

    def __lshift__(self: "Var | VarArray | PDG", other: "Cpd | Use") -> "PDG":  # type: ignore[misc]
        return _chains().backward(self, other)

    def __rlshift__(self, other: "Variables") -> "PDG":
        return _chains().backward(other, self)

    def __add__(self, other: "PDG") -> "PDG":
        return _chains().plus(self, other)

    def __radd__(self, other: int) -> "PDG":
        return _chains().plus(other, self)
