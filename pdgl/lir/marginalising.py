"""Full control of one table in each of many small products: see `pdgl.engines.products`.

The step needs no model, plan or solve. Whatever it cannot do exactly, such as an infinite value or
a table that is no longer valid, it leaves to a `Move`.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pdgl import ir
from pdgl.dsl.arcs import Arc, fixed
from pdgl.dsl.batches import Batch
from pdgl.dsl.layout import Layout
from pdgl.dsl.tabular import Tabular
from pdgl.ir.arrays import Floats, Ints
from pdgl.lir.problem import Problem
from pdgl.lir.products import Found, Products
from pdgl.lir.step import Move
from pdgl.lir.trace import Outcome, Solved

_UNSEEN = Solved((), ())


class Marginalising:
    """It stands in for the `Move` that `general` would make."""

    batches: Sequence[Batch] = ()

    def __init__(
        self,
        products: Products,
        layout: Layout,
        home: Layout,
        general: Callable[[list[Problem]], Move],
    ) -> None:
        self.products, self._layouts, self._make_general = products, (layout, home), general
        self._general: Move | None = None
        self._held: Found | None = None
        """What `take_unseen` has yet to write."""
        self._is_writing = False

    @cached_property
    def problems(self) -> list[Problem]:
        return [Problem(self.products.seen, [], self.products.gamma, *self._layouts, None)]

    @property
    def is_past_undoing(self) -> bool:
        return self._is_writing or (self._general is not None and self._general.is_past_undoing)

    def take(self, seed: int) -> Outcome:
        self._is_writing, products = False, self.products
        found = products.solve()
        if not math.isfinite(found.value):
            self._general = self._general or self._make_general(self.problems)
            return self._general.take(seed)
        logs, self._is_writing = products.logs_of(found), True
        products.write(logs)
        if any(source.memory is None for source in products.moving):
            moved = max(source.moved() for source in products.moving)
        else:
            moved = products.moved(found, logs)
        before = _Before(self, [source.rows for source in products.sources])
        return Outcome(found.value, moved, products.work, before)

    def take_unseen(self, seed: int) -> Outcome:
        """The same, where nothing reads or changes the model, or asks for blame, until `release`.

        One step then hands its probabilities to the next, and only the last takes their logs.
        """
        if self._can_wait:
            products, held = self.products, self._held
            found = products.solve() if held is None else products.solve_after(held)
            if found.is_whole:
                moved, self._held = found.moved if held else products.moved(found), found
                return Outcome(found.value, moved, products.work, _UNSEEN)
            self.release()
        return self.take(seed)

    def release(self) -> None:
        """An interrupt waits for it, since many finished steps may be held."""
        try:
            self._write_held()
        except KeyboardInterrupt:
            self._write_held()
            raise

    def _write_held(self) -> None:
        if self._held is not None:
            self.products.write(self.products.logs_of(self._held))
            self._held = None

    @cached_property
    def _can_wait(self) -> bool:
        return self.products.can_wait()


class _Before(NamedTuple):
    """The logs that a step read, from which the engine can find its blame."""

    move: Marginalising
    rows: list[Floats]

    def is_noisy(self) -> bool:
        return False

    def blame(self) -> dict[str, float]:
        selection = self.move.problems[0].selection
        read: dict[Any, list[tuple[Ints, Floats]]] = {}
        for source, rows in zip(self.move.products.sources, self.rows, strict=True):
            read.setdefault(source.cpd, []).append((source.slots, rows.reshape(source.count, -1)))
        arcs = tuple(_as_it_was(arc, read[arc.cpd]) for arc in selection.arcs)
        model = ir.Model(selection.variables, arcs, selection.gamma)
        return Solved([selection.plan(model).solve(model, precise=True)], [selection.names]).blame()


def _as_it_was(arc: Arc, read: list[tuple[Ints, Floats]]) -> ir.Arc:
    assert isinstance(arc.cpd, Tabular)
    wanted = arc.cpd.slot_grid.ravel() if arc.used is None else arc.used
    logs = np.zeros((len(wanted), math.prod(arc.cpd.sizes)))
    for slots, rows in read:
        places = slots.searchsorted(wanted).clip(max=len(slots) - 1)
        is_here = slots[places] == wanted
        logs[is_here] = rows[places[is_here]]
    cpd = arc.cpd.lowered(arc.name, logs.reshape(-1, *arc.cpd.sizes), None)
    return ir.Arc(
        arc.name, cpd, arc.sources, arc.targets, arc.slots, fixed(arc.beta), fixed(arc.alpha)
    )
