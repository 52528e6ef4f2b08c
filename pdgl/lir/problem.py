"""What a step solves: attended arcs, the parts that move, and the gradient in them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.batches import Batch
from pdgl.dsl.bridge import dependence
from pdgl.dsl.cpds import Guide
from pdgl.dsl.data import Data
from pdgl.dsl.foci import Optimizer
from pdgl.dsl.gaussians import Gaussian
from pdgl.dsl.layout import Layout
from pdgl.dsl.selection import Selection, is_whole
from pdgl.dsl.tabular import Tabular
from pdgl.engines import TOLERANCE, Learner, Plan, Sampling, Solution, diagnosis
from pdgl.engines.seeds import seeded
from pdgl.ir import Error
from pdgl.ir.arrays import Floats
from pdgl.ir.cpds import row_masses
from pdgl.ir.errors import InfiniteError, listed
from pdgl.lir.control import Seen, is_live
from pdgl.lir.distributed.sharding import Sharding
from pdgl.lir.distributed.solution import Reduced
from pdgl.lir.modules import Buffers, following, gradients_of
from pdgl.lir.parameters import Changing, Movable, Part, Slots
from pdgl.lir.windows import Window

Gradients = list[Tensor | None]
"""For each part, the gradient in its whole parameter; None if the value does not depend on it."""

_UNFITTED, _NO_MODEL = ir.Guide(), ir.Model((), ())


class Problem:
    """One model for an engine, which may be the disjoint union of many separate problems.

    Of the tables, only the moving arcs follow the parameters during a step. The rest keep the
    numbers that they had at its start, even where another problem is moving them. Any other cpd is
    *live*: it reads its parameters at every solve.
    """

    def __init__(
        self,
        seen: Sequence[Seen],
        movables: Sequence[Movable],
        gamma: float,
        layout: Layout,
        home: Layout,
        optimizer: Optimizer | None,
    ) -> None:
        arcs = [arc for arc, _ in seen]
        self.gamma, self.optimizer = gamma, optimizer
        self.attend(arcs, layout, home)
        self.windows: Sequence[Window] = ()

        self.guides: dict[int, Guide] = {}
        self.fitted: dict[int, Guide] = {}
        """The guides that this problem has full control of."""
        self.guide_rates: dict[int, float] = {}
        """The χ of those that it has finite control of."""
        self.data: dict[int, list[int]] = {}
        """The arcs of each row variable."""
        self.live: dict[int, Arc] = {}
        moving: dict[tuple[Tabular, bool], dict[int, Floats]] = {}
        for i, (arc, rates) in enumerate(seen):
            if rates is not None and isinstance(arc.cpd, Tabular):
                moving.setdefault((arc.cpd, bool(rates[0] == math.inf)), {})[i] = rates
            elif isinstance(arc.cpd, Guide):
                self.guides[i] = arc.cpd
                if rates is not None and rates[0] == math.inf:
                    self.fitted[i] = arc.cpd
                elif rates is not None:
                    self.guide_rates[i] = float(rates[0])
            elif isinstance(arc.cpd, Data):
                self.data.setdefault(int(self.selection.arcs[i].sources[0, 0]), []).append(i)
            elif is_live(arc):
                self.live[i] = self.selection.arcs[i]
        orders = (self.selection.arcs[arcs[0]].orders for arcs in self.data.values())
        self.batches = [order[0] for order in orders if order and isinstance(order[0], Batch)]
        self.tables = [
            Slots(cpd, {i: self.selection.arcs[i] for i in rates}, list(rates.values()))
            for (cpd, _), rates in moving.items()
        ]
        self.moving: list[Part] = [*self.tables, *movables]
        self.full = [part for part in self.moving if part.is_full]
        self.finite = [part for part in self.moving if not part.is_full]
        self.changing: Sequence[Changing] = self.moving
        """The same numbers, in the groups in which they are changed."""

        self.per_row: dict[Part, tuple[int, int]] = {}
        """For each per-row parameter, its axis of rows, and the row variable."""
        for slots in self.tables if self.data else ():
            self._note_if_per_row(slots, next(iter(slots.arcs.values())))

        by_parameter: dict[Tensor, list[Movable]] = {}
        for movable in movables:
            by_parameter.setdefault(movable.parameter(), []).append(movable)
        controlled = {*self.fitted, *self.guide_rates, *(i for t in self.tables for i in t.arcs)}
        self._unfollowed: dict[Tensor, bool] = {}
        self.readers: dict[Tensor, dict[int, Arc]] = {}
        """The live arcs that hold each parameter."""
        for i, arc in self.live.items():
            for parameter in arc.cpd.parameters():
                self.readers.setdefault(parameter, {})[i] = arc
                self._unfollowed[parameter] = False
                for part in by_parameter.get(parameter, ()):
                    controlled.add(i)
                    if isinstance(arc.cpd, Gaussian):
                        self._note_if_per_row(part, arc)
        self.buffers = Buffers({arc.cpd for arc in self.live.values()}, by_parameter)
        self.controlled = frozenset(controlled)
        """The arcs that hold anything that moves."""

        self.work = 0
        """The members of arcs in the last step, each counted once for each solve."""
        self._members = sum([len(arc.slots) for arc in arcs])
        self.is_sampled = False
        self.learner: Learner | None = None
        self.learnt: list[Part] = []
        """The parameters of the automatic guides that this step may move."""
        self.lesson: Gradients | None = None
        """The first gradient in them that the step has found."""
        self.sharding: Sharding | None = None
        self._last: tuple[ir.Model, Solution] | None = None

    def attend(self, arcs: Sequence[Arc], layout: Layout, home: Layout) -> None:
        """See these arcs. Any that it has seen before had other rows or confidences at most."""
        self.selection = Selection(arcs, self.gamma, layout, home, is_whole(arcs, layout))
        self.restate: Callable[[], Problem] | None = None
        """Attends afresh, where attention is a function of the parameters."""
        self.is_fresh = False
        """Whether that has just been done, with autograd following all that moves."""
        self.scored: dict[int, Tensor] = {}
        """The log-probabilities that it computed, for the next solve."""

    @contextmanager
    def underway(self, seed: int, sampling: Sampling) -> Iterator[None]:
        """Start a step. Autograd follows what moves, whether or not it asks to, and no more."""
        self._seed, self._sampling = seed, sampling
        self.learner, self.lesson, self.work = None, None, 0
        self.buffers.begin()
        for window in self.windows:
            window.load()
        with following(self.followed()):
            try:
                self.lower()
                yield
            finally:
                self._last, self._model = None, _NO_MODEL  # They may hold an autograd graph.

    def undo(self) -> None:
        """Put back all that the step has moved."""
        for part in *self.changing, *self.learnt:
            part.undo()

    def commit(self) -> None:
        """End the step: there is no going back."""
        for part in *self.changing, *self.learnt:
            part.commit()

    def followed(self) -> dict[Tensor, bool]:
        """For each parameter of the problem, whether it moves."""
        return self._unfollowed | {part.parameter(): True for part in self.moving}

    def lower(self) -> None:
        """Read every arc afresh, and the attention too if it follows the parameters."""
        is_fresh, self.is_fresh = self.is_fresh and self._sampling.seed is None, False
        if self.restate is not None and self.moving and not is_fresh:
            with seeded(self._sampling.seed):
                restated = self.restate()
            self.selection, self.scored = restated.selection, restated.scored
        self._model = unfitted(self.selection.lower(), list(self.fitted))
        self._changes = self._lowered_at = self._change_count()

    def start(self, precise: bool) -> Solution:
        """The solution before anything has moved."""
        solution = self.solve(self.current(), precise or bool(self.live))
        self.is_sampled, self.learner = solution.kind == "variational", solution.learner
        tensors = () if self.learner is None else self.learner.parameters
        if (tensors or self.learnt) and [*map(id, tensors)] != [
            id(p.parameter()) for p in self.learnt
        ]:
            name = f"the automatic guides of {listed(self.selection.names)}"
            self.learnt = [Movable(name, tensor) for tensor in tensors]
            self._changes = self._lowered_at = self._change_count()  # Nothing has moved.
        return solution

    def current(self) -> ir.Model:
        """The model with the moving parts as they are now. Controlled guides keep up with them."""
        if self._changes != (count := self._change_count()):
            arcs = self.live | {i: arc for slots in self.tables for i, arc in slots.arcs.items()}
            moved = {i: {"cpd": arc.lower().cpd} for i, arc in arcs.items()}
            self._model, self._changes, self._last = edited(self._model, moved), count, None
        return self._model

    def solve(self, model: ir.Model, precise: bool = True) -> Solution:
        if self._last is not None and self._last[0] is model:
            return self._last[1]
        solution = self._solved(model, precise, self._sampling)
        if precise:
            self._last = model, solution
        return solution

    def value(self) -> float:
        return self.solve(self.current()).value

    def fit_guides(self) -> None:
        """Fit the automatic guides that are not held, to convergence."""
        for part in self.learnt:
            part.will_change()
        self._solved(self.current(), False, replace(self._sampling, purpose="report"))

    def gradient(self, parts: Sequence[Part], checked: bool = True) -> tuple[Solution, Gradients]:
        """The solution now, and the value's gradient in each of `parts`, by one backward pass."""
        positions: Any = [i for part in parts if type(part) is Slots for i in part.arcs]
        if self.restate is not None and self.moving:
            if self._lowered_at != self._change_count():
                self.lower()
            positions = range(len(self.selection.arcs))
        solution = self.solve(self.current())
        if isinstance(solution, Reduced):
            own = partial(self.backward, solution.own, parts, positions)
            found = solution.gradients(own, [part.parameter() for part in parts])
            self._changes = self._changes if positions else -1  # On all shards alike.
        else:
            found = self.backward(solution, parts, positions)
        if checked:
            check_gradients(parts, found)
        return solution, found

    def backward(self, solution: Solution, parts: Sequence[Part], positions: Any = ()) -> Gradients:
        """`positions` are those of the arcs whose tables or confidences lead to the parts."""
        found = dependence(solution, self.selection.arcs, positions) if positions else None
        roots = [solution.loss] if found is None else found.inputs
        if math.isinf(solution.value) or not any(r is not None and r.requires_grad for r in roots):
            return [None] * len(parts)
        if not positions:  # Nothing else needs the graph, so it is freed on the way.
            self._changes = -1
        try:
            seeds = [torch.ones_like(roots[0])] if found is None else found.gradients()
            return gradients_of(roots, seeds, [part.parameter() for part in parts], bool(positions))
        except RuntimeError as error:
            names = listed(dict.fromkeys(part.name for part in parts))
            raise Error(f"The gradient in {names} failed: {error}") from error

    def velocity(self, checked: bool = True) -> tuple[float, Gradients]:
        """The value, and the direction that finite control descends along, before χ scales it.

        It is the gradient; but a per-row parameter follows its own row's inconsistency. Any other
        is scaled by the batch's heft, so that over all batches each row counts by its weight.
        """
        pupils = self.learnt if self.awaits_lesson else []
        solution, gradients = self.gradient([*self.finite, *pupils], checked or bool(pupils))
        if math.isinf(solution.value):
            hint = ". Full control can lift zeros" if self.tables else ""
            raise infinite(solution, f"so there is no gradient to follow{hint}")
        if pupils:
            self.lesson = gradients[len(self.finite) :]
        del gradients[len(self.finite) :]
        if (heft := self.heft()) == 1 and not self.per_row:
            return solution.value, gradients
        for i, (part, gradient) in enumerate(zip(self.finite, gradients, strict=True)):
            if gradient is not None and part in self.per_row:
                gradients[i] = self._by_own_row(part, gradient)
            elif gradient is not None and heft != 1:
                gradients[i] = gradient * heft
        return solution.value, gradients

    def heft(self) -> float:
        """The weight of the rows at hand, as a multiple of an average batch's."""
        return math.prod([batch.heft() for batch in self.batches])

    @property
    def awaits_lesson(self) -> bool:
        """Whether the automatic guides are to take one step, and lack the gradient for it."""
        return bool(self.learnt) and self.lesson is None and not (self.full or self.fitted)

    def _note_if_per_row(self, part: Part, arc: Arc) -> None:
        """The numbers of tables and Gaussians start with an axis for each finite source."""
        sources = [v for v in arc.sources[0].tolist() if not self.selection.variables[v].space]
        for axis, (source, size) in enumerate(zip(sources, part.sizes, strict=False)):
            data = self.selection.arcs[self.data[source][0]].cpd if source in self.data else None
            if data is not None and (size == data.count or (arc.cpd.holds_batch and not axis)):
                self.per_row.setdefault(part, (axis, source))

    def _by_own_row(self, part: Part, gradient: Tensor) -> Tensor:
        """The gradient of the mean, over each row's share of it."""
        axis, row = self.per_row[part]
        cpds = (self._model.arcs[i].cpd for i in self.data[row])
        masses = row_masses([cpd for cpd in cpds if isinstance(cpd, ir.Rows)])
        picks = self.selection.arcs[self.data[row][0]].picks()
        shares = np.ones(part.sizes[axis])
        shares[slice(None) if len(shares) == len(masses) else picks[0]] = masses
        shares = np.where(shares > 0, shares, 1.0).reshape(-1, *[1] * (len(part.sizes) - axis - 1))
        return gradient / torch.from_numpy(shares).to(gradient)

    def _solved(self, model: ir.Model, precise: bool, sampling: Sampling) -> Solution:
        self.work += self._members
        if self.scored:
            if self.sharding is None and self._lowered_at == self._change_count():
                sampling = replace(sampling, scored=self.scored)
            self.scored = {}
        solve, plan = partial(_solve, precise, self._seed), self.selection.plan(model)
        with self.buffers.borrowed():
            if self.sharding is None:
                solution = solve(plan, model, sampling)
            else:
                solution = self.sharding.solve(solve, plan, model, sampling)
        if math.isnan(solution.value):
            raise Error(f"The inconsistency of {listed(self.selection.names)} is NaN.")
        return solution

    def _change_count(self) -> int:
        return sum([part.changes for part in (*self.changing, *self.learnt)])


def check_gradients(parts: Sequence[Part], gradients: Gradients) -> None:
    for part, gradient in zip(parts, gradients, strict=True):
        # A sum is many times quicker than `isfinite`, and seldom overflows.
        if gradient is None or math.isfinite(gradient.sum()):
            continue
        if not np.isfinite(part.within(gradient)).all():
            raise Error(
                f"The gradient in {part.name} is infinite or NaN. Look for a root, log or "
                "division at 0, there or in an arc that it feeds."
            )


def _solve(precise: bool, seed: int, plan: Plan, model: ir.Model, sampling: Sampling) -> Solution:
    with seeded(sampling.seed):  # A module's own noise must be as fixed as the engine's.
        return plan.solve(model, TOLERANCE, precise=precise, seed=seed, sampling=sampling)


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
    if solution.kind == "variational":
        return InfiniteError(
            f"The sampled bound on the inconsistency is infinite, {consequence}. Some draws are "
            f"ruled out among {listed(diagnosis.unbounded(solution))}. Give each hidden variable "
            "the support that its beliefs allow. If the value was growing, lower the control."
        )
    culprits = listed(diagnosis.conflict(solution))
    if solution.model.has_reals:
        culprits += ". If the value was growing, lower the control"
    return InfiniteError(f"The inconsistency is infinite, {consequence}. In conflict: {culprits}.")
