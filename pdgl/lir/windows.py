"""A step on a Gaussian that has numbers for each row, at a cost in proportion to the batch.

The other rows' numbers have no gradient. So unless an optimiser would move them all the same, the
step works on a copy of the rows at hand, and writes that back.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pdgl.dsl.arcs import Arc
from pdgl.dsl.batches import Batch
from pdgl.dsl.cpds import Guide
from pdgl.dsl.gaussians import Gaussian
from pdgl.dsl.layout import Layout
from pdgl.lir.control import Seen
from pdgl.lir.parameters import Movable


class Window:
    """`cpd` stands in for `whole` in the rows at hand. `stand_ins` goes by its parameters."""

    def __init__(self, whole: Gaussian, batch: Batch) -> None:
        self.cpd, self._batch = whole.for_batch(batch.size), batch
        self.stand_ins: dict[Tensor, Tensor] = dict(
            zip(whole.parameters(), self.cpd.parameters(), strict=True)
        )
        self.moving: list[Tensor] = []
        self.load()

    def load(self) -> None:
        self._rows = torch.from_numpy(self._batch.rows())
        for whole, own in self.stand_ins.items():
            own.data = whole.detach()[self._rows]

    def store(self) -> None:
        for whole in self.moving:
            whole.detach()[self._rows] = self.stand_ins[whole].detach()


def windowed(
    seen: Sequence[Seen], movables: Sequence[Movable], layout: Layout, optimizer: Any
) -> tuple[list[Seen], list[Movable], list[Window]]:
    """The same, with a window in place of each Gaussian that moves and can have one."""
    seen, movables, windows = list(seen), list(movables), list[Window]()
    if any(isinstance(arc.cpd, Guide) for arc, _ in seen):  # A fit must hold for all the rows.
        return seen, movables, windows
    for cpd in dict.fromkeys(arc.cpd for arc, _ in seen if isinstance(arc.cpd, Gaussian)):
        batch = _batch_of(cpd, [arc for arc, _ in seen if arc.cpd is cpd], layout)
        own = set(cpd.parameters())
        places = [i for i, part in enumerate(movables if batch else ()) if part.parameter() in own]
        is_local = optimizer in (None, torch.optim.SGD) or all(movables[i].is_full for i in places)
        others = (p for arc, _ in seen if arc.cpd is not cpd for p in arc.cpd.parameters())
        if not (batch and places and is_local and own.isdisjoint(others)):
            continue
        windows.append(window := Window(cpd, batch))
        seen = [Seen(s.arc.but(cpd=window.cpd)) if s.arc.cpd is cpd else s for s in seen]
        for i in places:
            part = movables[i]
            window.moving.append(part.parameter())
            movables[i] = Movable(part.name, window.stand_ins[part.parameter()], part.rates.ravel())
    return seen, movables, windows


def _batch_of(cpd: Gaussian, arcs: list[Arc], layout: Layout) -> Batch | None:
    """The batch whose rows the first axis of all the cpd's parameters runs over, if any."""
    if cpd.leading or not cpd.shapes.finite or not cpd.owns_all():
        return None
    axis = cpd.shapes.sources.index(None)
    rows = {v for arc in arcs for v in arc.sources[:, axis].tolist()}
    reordered = any(arc.orders and arc.orders[axis] is not None for arc in arcs)
    batch = layout.batches.get(rows.pop()) if len(rows) == 1 and not reordered else None
    is_sole = sum(v in layout.batches for arc in arcs for v in arc.sources[0].tolist()) == len(arcs)
    return batch if batch and is_sole and not batch.is_loaded else None
