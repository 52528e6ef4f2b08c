"""Adding models up. Variables are matched by name, and so are their states."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdgl.ir.cpds import Computed, Cpd, Factor, Guide, Independence, Point, Rows, Table
from pdgl.ir.errors import Error
from pdgl.ir.model import Arc, Model
from pdgl.ir.names import unique_names
from pdgl.ir.schedule import joined_schedule
from pdgl.ir.states import relabelled_columns, same_domain, state_order, two_domains
from pdgl.ir.variables import Variable

Order = tuple[int, ...] | None
"""For each state of the sum, its position in the part. None if they are in the same order."""


def merge(parts: Sequence[Model]) -> Model:
    """The model with the arcs of all `parts`. Their schedules run one after another.

    States keep the order of the first part that lists them. A repeated arc name gets `#2`.
    """
    variables: dict[str, Variable] = {}
    positions: dict[str, int] = {}
    names = iter(unique_names(arc.name for part in parts for arc in part.arcs))
    arcs: list[Arc] = []
    for given in parts:
        part = _in_known_order(given, variables)
        for variable in part.variables:
            variables.setdefault(variable.name, variable)
            positions.setdefault(variable.name, len(positions))
        moved = np.array([positions[variable.name] for variable in part.variables], dtype=np.int64)
        arcs += (
            replace(arc, name=next(names), sources=moved[arc.sources], targets=moved[arc.targets])
            for arc in part.arcs
        )
    gamma = common_gamma(part.gamma for part in parts)
    schedule = joined_schedule([([arc.name for arc in p.arcs], p.schedule) for p in parts])
    like = next((part.like for part in parts if part.like is not None), None)
    return Model(tuple(variables.values()), tuple(arcs), gamma, schedule, like)


def common_gamma(gammas: Iterable[float | None]) -> float | None:
    """The one γ that is stated, if any is."""
    stated = sorted({gamma for gamma in gammas if gamma is not None})
    if len(stated) > 1:
        raise Error(
            f"One part of the model states gamma {stated[0]:g} and another gamma {stated[1]:g}. "
            "State it once, or the same in both."
        )
    return stated[0] if stated else None


def _in_known_order(part: Model, known: dict[str, Variable]) -> Model:
    """`part`, with its states in the order that `known` gives them."""
    orders = {
        i: _order(known[variable.name], variable, part, i)
        for i, variable in enumerate(part.variables)
        if variable.name in known
    }
    if not any(orders.values()):
        return part
    axes = _variables_by_axis(part.arcs)
    _spread(orders, [group for groups in axes.values() for group in groups], part.variables)
    cpds = {
        cpd: _reordered(cpd, [orders.get(group[0]) for group in groups])
        for cpd, groups in axes.items()
    }
    variables = tuple(
        Variable(v.name, tuple(v.states[s] for s in order)) if (order := orders.get(i)) else v
        for i, v in enumerate(part.variables)
    )
    arcs = tuple(replace(arc, cpd=cpds.get(arc.cpd, arc.cpd)) for arc in part.arcs)
    return replace(part, variables=variables, arcs=arcs)


def _order(known: Variable, variable: Variable, part: Model, position: int) -> Order:
    if not same_domain(known, variable):
        indices = (arc.row_variable for arc in part.arcs if isinstance(arc.cpd, Rows))
        raise two_domains(known, variable, position in indices)
    order = state_order(known.states, variable.states)
    return None if order is None else tuple(order.tolist())


def _variables_by_axis(arcs: Sequence[Arc]) -> dict[Cpd, list[list[int]]]:
    """For each axis of each cpd, the variables that its members and tied uses put there."""
    axes: dict[Cpd, list[list[int]]] = {}
    for arc in arcs:
        if not isinstance(arc.cpd, Guide | Independence):
            columns = arc.scopes.T.tolist()
            groups = axes.setdefault(arc.cpd, [[] for _ in columns])
            for group, column in zip(groups, columns, strict=True):
                group.extend(column)
    return axes


def _spread(
    orders: dict[int, Order], groups: list[list[int]], variables: Sequence[Variable]
) -> None:
    """Variables that share an axis share its order, so pass each new order on to them."""
    groups_of: dict[int, list[int]] = {}
    for g, group in enumerate(groups):
        for member in group:
            groups_of.setdefault(member, []).append(g)
    waiting, done = [v for v, order in orders.items() if order], set()
    while waiting:
        leader = waiting.pop()
        for g in groups_of.get(leader, ()):
            if g in done:
                continue
            done.add(g)
            for member in groups[g]:
                if member not in orders:
                    orders[member] = orders[leader]
                    waiting.append(member)
                elif orders[member] != orders[leader]:
                    raise Error(
                        f"{variables[leader].name} and {variables[member].name} share a table, "
                        "but another part of the model lists their states in different orders. "
                        "List them in one order."
                    )


def _reordered(cpd: Cpd, orders: list[Order]) -> Cpd:
    """`cpd` with the states of each source and target in a new order. A formula or an extern
    keeps the order that it was stated in."""
    if not any(orders):
        return cpd
    match cpd:
        case Table(log, claims):
            claims = None if claims is None else _taken(claims, orders[: claims.ndim - 1])
            return replace(cpd, log=_taken(log, orders), claims=claims)
        case Factor(log):
            return replace(cpd, log=_taken(log, orders))
        case Point(states):
            return replace(cpd, states=relabelled_columns(states, orders))
        case Rows():
            of_rows, *of_targets = orders
            rows = cpd if of_rows is None else _in_row_order(cpd, list(of_rows))
            return replace(rows, cells=relabelled_columns(rows.cells, of_targets))
        case Computed():
            raise Error(
                "A function takes states by position, but two parts of the model list them "
                "in different orders. List them in one order."
            )
    return cpd


def _taken(array: NDArray[Any], orders: list[Order]) -> NDArray[Any]:
    """`array[slot, *states]`, with the states along each axis in their new order."""
    for axis, order in enumerate(orders, 1):
        if order is not None:
            array = array.take(order, axis)
    return array


def _in_row_order(rows: Rows, order: list[int]) -> Rows:
    weights, part = rows.weights, rows.part
    if part is not None and part.places is not None:
        part = part._replace(places=part.places[order])
    reals = tuple(group._replace(values=group.values[order]) for group in rows.reals)
    weights = None if weights is None else weights[order]
    return replace(rows, cells=rows.cells[order], weights=weights, reals=reals, part=part)
