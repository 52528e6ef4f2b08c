"""Matching states by name, where two parts of a model list them in different orders."""

from collections.abc import Sequence

import numpy as np

from pdgl.ir.arrays import Ints
from pdgl.ir.errors import Error, listed
from pdgl.ir.variables import Variable


def same_states(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether both list the same names, in any order."""
    return first == second or (len(first) == len(second) and set(first) == set(second))


def same_domain(first: Variable, second: Variable) -> bool:
    """Whether both take the same values."""
    return first.space == second.space and same_states(first.states, second.states)


def same_order(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether both list the same names in the same order."""
    if type(first) is type(second):
        return first is second or first == second
    return len(first) == len(second) and list(first) == list(second)


def state_order(wanted: Sequence[str], stored: Sequence[str]) -> Ints | None:
    """The position in `stored` of each state in `wanted`; None if the two orders are one."""
    if same_order(wanted, stored):
        return None
    positions = {state: i for i, state in enumerate(stored)}
    return np.array([positions[state] for state in wanted])


def relabelled(states: Ints, order: Sequence[int] | Ints) -> Ints:
    """Positions in the stored order as positions in the wanted one. Missing, −1, stays so."""
    return np.asarray(np.append(np.argsort(order), -1)[states])


def relabelled_columns(cells: Ints, orders: Sequence[Sequence[int] | Ints | None]) -> Ints:
    """A copy of `cells[…, column]`, with each column that has an order `relabelled` by it."""
    cells = cells.copy()
    for column, order in enumerate(orders):
        if order is not None:
            cells[..., column] = relabelled(cells[..., column], order)
    return cells


def two_domains(known: Variable, other: Variable, is_index: bool) -> Error:
    """The error for one name with two domains. `is_index` if `other` numbers rows."""
    if is_index:
        return Error(
            f"{known.name} numbers {len(other.states)} rows of data in one part of the model and "
            f"{len(known.states)} in another, and rows line up. If they are separate data sets, "
            "give each its own `index`."
        )
    if known.space or other.space:
        return Error(
            f"{known.name} is {_domain(known)} in one part of the model and {_domain(other)} in "
            "another. Declare it in the same way in both, or rename one."
        )
    return Error(
        f"{known.name} has the states {listed(known.states)} in one part of the model and "
        f"{listed(other.states)} in another. Give it the same states in both, or rename one."
    )


def _domain(variable: Variable) -> str:
    if (space := variable.space) is None:
        return f"finite, with the states {listed(variable.states)},"
    shared = "shared, " if space.shared else ""
    return f"real ({shared}shape {space.shape}, support {space.support})"
