"""What a step solves: attended arcs, the slots that move, and the gradient in them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pdgl import ir
from pdgl.dsl.bridge import value_of
from pdgl.dsl.cpds import Guide
from pdgl.dsl.data import Batch, Data
from pdgl.dsl.foci import Optimizer
from pdgl.dsl.layout import Layout
from pdgl.dsl.selection import Selection, is_whole
from pdgl.dsl.tabular import Tabular
from pdgl.dsl.tensors import as_array
from pdgl.engines import TOLERANCE, Solution, diagnosis
from pdgl.ir import Error
from pdgl.ir.arrays import Floats
from pdgl.ir.cpds import row_masses
from pdgl.ir.errors import listed
from pdgl.lir.control import Seen
from pdgl.lir.parameters import Slots

_UNFITTED = ir.Guide()


class Problem:
    """One model for an engine, which may be the disjoint union of many separate problems.

    Only the moving arcs follow the parameters during a step. The rest keep the numbers that they
    had at `begin`, even where another problem is moving them.
    """

    def __init__(
        self,
        seen: Sequence[Seen],
        gamma: float,
        layout: Layout,
        home: Layout,
        optimizer: Optimizer | None,
    ) -> None:
        arcs = [arc for arc, _ in seen]
        self.selection = Selection(arcs, gamma, layout, home, is_whole(arcs, layout))
        self.gamma, self.optimizer = gamma, optimizer
        self.restate: Callable[[], Selection] | None = None
        """Attends afresh, where attention is a function of the parameters."""

        self.guides: dict[int, Guide] = {}
        self.fitted: dict[int, Guide] = {}
        """The guides that this problem controls."""
        self.data: dict[int, list[int]] = {}
        """The arcs of each row variable."""
        moving: dict[tuple[Tabular, bool], dict[int, Floats]] = {}
        for i, (arc, rates) in enumerate(seen):
            if rates is not None and isinstance(arc.cpd, Tabular):
                moving.setdefault((arc.cpd, bool(rates[0] == math.inf)), {})[i] = rates
            elif isinstance(arc.cpd, Guide):
                self.guides[i] = arc.cpd
                if rates is not None:
                    self.fitted[i] = arc.cpd
            elif isinstance(arc.cpd, Data):
                self.data.setdefault(int(self.selection.arcs[i].sources[0, 0]), []).append(i)
        orders = (self.selection.arcs[arcs[0]].orders for arcs in self.data.values())
        self.batches = [order[0] for order in orders if order and isinstance(order[0], Batch)]
        self.moving = [
            Slots(cpd, {i: self.selection.arcs[i] for i in rates}, list(rates.values()))
            for (cpd, _), rates in moving.items()
        ]
        self.full = [slots for slots in self.moving if slots.is_full]
        self.finite = [slots for slots in self.moving if not slots.is_full]

    def begin(self, seed: int) -> ir.Model:
        """Start a step, and return the model as it stands."""
        self._seed, self._changes = seed, self._change_count()
        self._last: tuple[ir.Model, Solution] | None = None
        model = self.selection.lower()
        self._model = unfitted(model, list(self.fitted))
        return model

    def current(self) -> ir.Model:
        """The model with the moving slots as they are now. Controlled guides keep up with them."""
        if self._changes != (count := self._change_count()):
            moved = {i: arc.lower().cpd for slots in self.moving for i, arc in slots.arcs.items()}
            self._model = edited(self._model, {i: {"cpd": cpd} for i, cpd in moved.items()})
            self._changes = count
        return self._model

    def solve(self, model: ir.Model, precise: bool = True) -> Solution:
        if self._last is not None and self._last[0] is model:
            return self._last[1]
        plan = self.selection.plan(model)
        solution = plan.solve(model, TOLERANCE, precise=precise, seed=self._seed)
        if math.isnan(solution.value):
            raise Error(f"The inconsistency of {listed(self.selection.names)} is NaN.")
        if precise:
            self._last = model, solution
        return solution

    def gradient(self, parts: Sequence[Slots]) -> tuple[Solution, list[Floats]]:
        """The solution now, and the value's gradient in the stored logs of each of `parts`."""
        with self.tracking(parts) as parameters:
            positions: Any = [i for part in parts for i in part.arcs]
            if self.restate is not None:
                self.selection = self.restate()
                self.begin(self._seed)
                positions = range(len(self.selection.arcs))
            solution = self.solve(self.current())
            value = value_of(solution, self.selection.arcs, positions)
            found = torch.autograd.grad(value, parameters, retain_graph=True)
        gradients = []
        for part, whole in zip(parts, found, strict=True):
            gradients.append(as_array(whole).reshape(-1, *part.cpd.sizes)[part.slots])
            if not np.isfinite(gradients[-1]).all():
                raise Error(f"The gradient in {part.name} is infinite or NaN.")
        return solution, gradients

    def velocity(self) -> tuple[float, list[Floats]]:
        """The value, and the direction that finite control descends along, before χ scales it.

        It is the gradient; but a per-row parameter follows its own row's inconsistency. Any other
        is scaled by the batch's heft, so that over all batches each row counts by its weight.
        """
        solution, gradients = self.gradient(self.finite)
        if solution.value == math.inf:
            raise infinite(
                solution, "so there is no gradient to follow. Full control can lift zeros"
            )
        heft = math.prod(batch.heft() for batch in self.batches)
        for part, gradient in zip(self.finite, gradients, strict=True):
            if (found := self.row_axis(part)) is None:
                gradient *= heft
            else:
                axis, row = found
                cpds = (solution.model.arcs[i].cpd for i in self.data[row])
                weights = row_masses([cpd for cpd in cpds if isinstance(cpd, ir.Rows)])
                picks = next(iter(part.arcs.values())).picks()
                rows = slice(None) if not picks or picks[axis] is None else picks[axis]
                by_row = np.moveaxis(gradient, axis + 1, -1)
                by_row[..., rows] /= np.where(weights > 0, weights, 1.0)
        return solution.value, gradients

    def row_axis(self, part: Slots) -> tuple[int, int] | None:
        """For a per-row parameter, which source is a row variable, and that variable."""
        sources = next(iter(part.arcs.values())).sources[0].tolist()
        return next(((axis, v) for axis, v in enumerate(sources) if v in self.data), None)

    @contextmanager
    def tracking(self, parts: Sequence[Slots]) -> Iterator[list[torch.nn.Parameter]]:
        """Let autograd follow these parameters for a while, whether or not they ask for it."""
        parameters = [part.cpd.parameter() for part in parts]
        frozen = [parameter for parameter in parameters if not parameter.requires_grad]
        try:
            for parameter in frozen:
                parameter.requires_grad_(True)
            with torch.inference_mode(False), torch.enable_grad():
                yield parameters
        finally:
            for parameter in frozen:
                parameter.requires_grad_(False)

    def _change_count(self) -> int:
        return sum(slots.changes for slots in self.moving)


def edited(model: ir.Model, changes: dict[int, dict[str, Any]]) -> ir.Model:
    """`model`, with new fields for the arcs at some positions."""
    if not changes:
        return model
    arcs = list(model.arcs)
    for position, fields in changes.items():
        arcs[position] = replace(arcs[position], **fields)
    return replace(model, arcs=tuple(arcs))


def unfitted(model: ir.Model, guides: Sequence[int]) -> ir.Model:
    """`model`, with the guides at these positions exact again."""
    return edited(model, {position: {"cpd": _UNFITTED} for position in guides})


def infinite(solution: Solution, consequence: str) -> Error:
    culprits = listed(diagnosis.conflict(solution))
    return Error(f"The inconsistency is infinite, {consequence}. In conflict: {culprits}.")
