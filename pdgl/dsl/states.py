"""Finding a variable's states by name."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from pdgl.ir import Error, Numbered, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.errors import listed


def find_state(variable: Variable, value: Any) -> int | None:
    """The position of the state that `value` names, or None.

    A number names the state that spells it. Where no state spells a number, an integer is a
    position, as a class label is.
    """
    if isinstance(value, Tensor | np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    states = variable.states
    whole = int(float(value)) if isinstance(value, Real) and float(value).is_integer() else None
    if isinstance(states, Numbered):
        if isinstance(value, str) and value.isdecimal() and str(int(value)) == value:
            whole = int(value)
    else:
        for spelling in (str(value),) if whole is None else (str(value), str(whole)):
            if spelling in states:
                return states.index(spelling)
        if any(state.lstrip("-").replace(".", "", 1).isdecimal() for state in states):
            return None
    return whole if whole is not None and 0 <= whole < len(states) else None


def state_position(variable: Variable, value: Any, context: str = "") -> int:
    """`find_state`, or an error that starts with `context`."""
    if (position := find_state(variable, value)) is None:
        raise Error(
            f"{context}{variable.name} has no state {value!r}. "
            f"Its states: {listed(variable.states)}."
        )
    return position


def same_states(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether both list the same names, in any order."""
    return first == second or (len(first) == len(second) and set(first) == set(second))


def state_order(wanted: Sequence[str], stored: Sequence[str]) -> Ints | None:
    """The position in `stored` of each state in `wanted`; None if the two orders are one."""
    if wanted == stored or list(wanted) == list(stored):
        return None
    positions = {state: i for i, state in enumerate(stored)}
    return np.array([positions[state] for state in wanted])
