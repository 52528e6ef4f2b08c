"""Finding a variable's states by name."""

from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real

import numpy as np
from torch import Tensor

from pdgl.formats.spellings import ANSWERS
from pdgl.ir import Error, Numbered, Variable
from pdgl.ir.errors import listed

State = str | float | np.generic
"""A state's name, or a number or truth value that spells it."""

_TRUTHS = {"false": 0, "true": 1}
_SCANNED = 16  # states that are quicker to look through than to index


class Spellings:
    """The ways to name each state of a variable.

    A number names the state that spells it. Where no state spells a number, an integer is a
    position, as a class label is. True names true, yes, on or 1, and False their opposites.
    """

    def __init__(self, variable: Variable) -> None:
        self._variable = variable

    def find(self, value: object) -> int | None:
        """The position of the state that `value` names, or None."""
        states = self._variable.states
        if type(value) is str and type(states) is tuple and value in states[:_SCANNED]:
            return states.index(value)
        value = _scalar(value)
        if isinstance(states, Numbered):
            return _position(_numeral(value), len(states))
        if str(value) in self._names or not isinstance(value, Real):
            return self._names.get(str(value))
        if isinstance(value, bool):
            answers = (i for i, state in enumerate(states) if state.casefold() in ANSWERS[value])
            return next(answers, self._numbers.get(Decimal(value)))
        if not self._numbers:
            return _position(value, len(states))
        return self._numbers.get(Decimal(value if isinstance(value, int) else repr(float(value))))

    def position(self, value: object, context: str = "") -> int:
        """`find`, or an error that starts with `context`."""
        if (position := self.find(value)) is None:
            raise Error(
                f"{context}{self._variable.name} has no state {_scalar(value)!r}. "
                f"Its states: {listed(self._variable.states)}."
            )
        return position

    @cached_property
    def _names(self) -> dict[str, int]:
        return {state: i for i, state in enumerate(self._variable.states)}

    @cached_property
    def _numbers(self) -> dict[Decimal, int]:
        return {n: i for state, i in self._names.items() if (n := _spelt(state)) is not None}


def numbered(values: object, variables: Sequence[Variable]) -> list[int] | None:
    """`Spellings.find` for all at once, if it is an array of positions among numbered states."""
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "iuf":
        return None
    values = values.ravel()
    sizes = [v.states.size if type(v.states) is Numbered else 0 for v in variables]
    fit = (values >= 0) & (values < sizes) & (values == values.round())
    return values.astype(np.int64).tolist() if fit.all() else None


def _scalar(value: object) -> object:
    """`value` as a Python scalar. A float32 is the decimal that it prints as."""
    if isinstance(value, Tensor) and value.ndim == 0:
        value = value.numpy(force=True)
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        return float(str(value)) if value.dtype.kind == "f" else value.item()
    return value


def _spelt(state: str) -> Decimal | None:
    """The number that a state's name spells, if any."""
    if state.removeprefix("-").replace(".", "", 1).isdecimal():
        return Decimal(state)
    return Decimal(_TRUTHS[state.casefold()]) if state.casefold() in _TRUTHS else None


def _numeral(value: object) -> object:
    is_numeral = isinstance(value, str) and value.isdecimal() and str(int(value)) == value
    return int(str(value)) if is_numeral else value


def _position(value: object, count: int) -> int | None:
    if isinstance(value, Real) and 0 <= (number := float(value)) < count and number.is_integer():
        return int(number)
    return None
