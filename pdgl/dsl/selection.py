"""Attended arcs as a model for an engine, and the plan that all models of its structure share."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pdgl import engines, ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.batches import Batch
from pdgl.dsl.caches import Cache
from pdgl.dsl.data import Data
from pdgl.dsl.layout import Layout
from pdgl.ir import Error, Numbered, Variable

_PLAN_BUDGET = 2_000_000
"""Plans are kept until they cover this many members, each counting as `_PLAN_COST` more."""
_PLAN_COST = 50


class Selection:
    """The arcs that a focus sees, ready to `lower` to an `ir.Model` and to `plan`.

    They are renumbered over just the variables that they touch, with a copy of those for each
    problem of a `together` step, and they read only the rows at hand. `layout` numbers the
    variables of the arcs that are given. It is `home`, the model's own, which keeps the plans, or
    `home` with a step's context added.
    """

    def __init__(
        self,
        arcs: Sequence[Arc],
        gamma: float,
        layout: Layout,
        home: Layout,
        whole: bool = False,
        batched: bool = True,
    ) -> None:
        """`whole` promises that `arcs` are the layout's, all members and in order. Without
        `batched`, data that is in memory gives all its rows."""
        self.gamma, self.layout, self._plans = gamma, layout, home.plans
        self.names = [arc.name for arc in arcs]
        batches = {row: b for row, b in layout.batches.items() if batched or b.is_loaded}
        self.arcs = [at_hand(arc, batches) for arc in arcs] if batches else list(arcs)
        context = tuple(layout.variables[len(home.variables) :])
        places: Sequence[int]
        if whole:
            self.variables = layout.all_variables
            places = range(len(self.variables))
            structure: Hashable = tuple(map(_signature, self.arcs[len(home.arcs) :]))
        else:
            places = self._renumber()
            self.variables = tuple(map(layout.variables.__getitem__, places))
            structure = tuple(places), tuple(map(_signature, self.arcs))
        self._key = whole, structure, context
        self._batches = {
            i: batches[at] for i, at in enumerate(places if batches else ()) if at in batches
        }
        self._sizes: tuple[tuple[int, int], ...] = ()
        self._is_tabular: bool | None = None
        self._held: engines.Plan | None = None
        self._resize()
        for batch in self._batches.values():
            batch.check_total(self.variables)

    def lower(self) -> ir.Model:
        """The model with the present numbers."""
        if self._batches:
            self._resize()
        arcs = tuple([arc.lower() for arc in self.arcs])
        if self._is_tabular is None:
            self._is_tabular = self.layout.is_tabular or ir.Model(self.variables, arcs).is_tabular
        like = None if self._is_tabular else self.layout.like()
        return ir.Model(self.variables, arcs, self.gamma, None, like)

    def _resize(self) -> None:
        """Give each row variable the size of its batch, which for a loader's last may be less."""
        sizes = tuple((i, batch.size) for i, batch in self._batches.items())
        if sizes != self._sizes:
            variables = list(self.variables)
            for i, size in sizes:
                variables[i] = Variable(variables[i].name, Numbered(size))
            self.variables, self._sizes, self._held = tuple(variables), sizes, None

    def plan(self, model: ir.Model, engine: str | None = None) -> engines.Plan:
        """The plan for `model`, which is this selection with any numbers."""
        if self._held is None:
            key = self._key, self._sizes, engine
            if key not in self._plans:
                cost = _PLAN_COST + sum([len(arc.slots) for arc in self.arcs])
                _keep(self._plans, key, engines.plan(model, engine), cost)
            self._plans.move_to_end(key)
            self._held = self._plans[key][0]
        return self._held

    def _renumber(self) -> list[int]:
        """Number the (problem, variable) pairs in use. Returns each one's place in the layout."""
        total = len(self.layout.variables)
        ends = [
            end if arc.problems is None else end + total * arc.problems[:, None]
            for arc in self.arcs
            for end in (arc.sources, arc.targets)
        ]
        flat = np.concatenate([np.zeros(0, dtype=np.int64), *(end.ravel() for end in ends)])
        pairs, numbers = np.unique(flat, return_inverse=True)
        start, taken = 0, set()
        for i, arc in enumerate(self.arcs):
            middle, stop = start + arc.sources.size, start + arc.sources.size + arc.targets.size
            changes: dict[str, Any] = {
                "sources": numbers[start:middle].reshape(arc.sources.shape),
                "targets": numbers[middle:stop].reshape(arc.targets.shape),
                "name": f"{arc.name} (part {i})" if arc.name in taken else arc.name,
            }
            if arc.partial and arc.observed is None:
                changes["used"], changes["slots"] = np.unique(arc.slots, return_inverse=True)
            self.arcs[i], start = arc.but(**changes), stop
            taken.add(arc.name)
        return (pairs % max(total, 1)).tolist()


def is_whole(arcs: Sequence[Arc], layout: Layout) -> bool:
    """Whether `arcs`, as one mask attends to them, leave out no arc or member."""
    return len(arcs) == len(layout.arcs) and not any(
        arc.partial or arc.problems is not None for arc in arcs
    )


def _signature(arc: Arc) -> tuple[Any, ...]:
    """All that a plan depends on."""
    scopes = arc.sources.shape, arc.sources.tobytes(), arc.targets.tobytes()
    return arc.name, type(arc.cpd), scopes, arc.slots.tobytes()


def at_hand(arc: Arc, batches: dict[int, Batch]) -> Arc:
    """`arc`, reading only the rows at hand along each axis that is a row variable."""
    if not batches or arc.cpd.holds_batch:
        return arc
    scopes = arc.scopes
    on_rows = np.isin(scopes, list(batches))
    if not on_rows.any() or isinstance(arc.lower().cpd, ir.Independence):
        return arc
    orders = list(arc.orders or [None] * scopes.shape[1])
    for axis in np.flatnonzero(on_rows.any(axis=0)).tolist():
        if axis >= arc.sources.shape[1] or (scopes[:, axis] != scopes[0, axis]).any():
            raise Error(
                f"{arc.name} is a belief about all the rows of data, so they cannot come in "
                "batches. Leave out batch=."
            )
        orders[axis] = batch = batches[int(scopes[0, axis])]
        if batch.is_loaded and not isinstance(arc.cpd, Data):
            raise Error(
                f"{arc.name} depends on the row's number, but the rows of a DataLoader have none. "
                "Give the data as tensors, with batch=."
            )
    return arc.but(orders=tuple(orders))


def _keep(plans: Cache, key: Hashable, plan: Any, cost: int) -> None:
    """Add a plan, and drop those that were used longest ago until all fit the budget."""
    plans.cost += cost
    while plans and plans.cost > _PLAN_BUDGET:
        plans.cost -= plans.popitem(last=False)[1][1]
    plans[key] = plan, cost
