"""A step that is repeated with nothing new but its parameters and its batch needs no new model.

Its rows are read many batches ahead, as views of the data, and the engine reruns its solve.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from torch import Tensor

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.batches import Batch
from pdgl.dsl.data import Data
from pdgl.dsl.functional import Functional
from pdgl.dsl.points import Point
from pdgl.engines import Interruption, Rerun, Solution, rerun_of
from pdgl.lir.modules import following
from pdgl.lir.optimisers import Stepper
from pdgl.lir.problem import Gradients, Problem
from pdgl.lir.step import Move, teach_guides
from pdgl.lir.trace import Outcome, Solved

_BATCHES_AHEAD, _NUMBERS_AHEAD = 256, 2**22
"""Rows are copied where they need another type or device."""

_LONGEST_WAIT = 256


class Stride:
    """What the engine is to be fed and what moves, for as long as the model `is_unchanged`."""

    def __init__(self, problem: Problem, steppers: list[Stepper], rerun: Rerun) -> None:
        self.rerun, self.steppers, self._selection = rerun, steppers, problem.selection
        self.followed, self.parts = problem.followed(), [*problem.finite, *problem.learnt]
        self.leaves = [part.parameter() for part in self.parts]
        self._batch = problem.batches[0] if problem.batches else None
        self._model = self._selection.lower()
        arcs = list(zip(self._selection.arcs, self._model.arcs, strict=True))
        self._tables = [(a, b) for a, b in arcs if not isinstance(a.cpd, Functional | Data | Point)]
        modules = (m for a, _ in arcs if isinstance(a.cpd, Data | Point) for m in a.cpd.modules())
        self._holders = [held for m in modules for held in (m._parameters, m._buffers) if held]
        self._stamp: list[Any] | None = None
        self._first, self._feeds = 0, list[Any]()
        if all(self._is_view(arc.cpd) for arc in self._model.arcs):
            self._stamp = self._present_stamp()

    def feed(self) -> Any | None:
        """For the rows at hand."""
        done = 0 if self._batch is None else self._batch.done()
        if not 0 <= done - self._first < len(self._feeds):
            self._first, self._feeds = done, list(self._read_ahead() or ())
        return self._feeds[done - self._first] if self._feeds else None

    def serves(self, problem: Problem) -> bool:
        """Not once another focus has taken the problem over, with rows of its own."""
        return problem.selection is self._selection

    def is_unchanged(self) -> bool:
        return (
            self._stamp is not None
            and self._stamp == self._present_stamp()
            and self._selection.layout.like() is self._model.like
            and (not self._tables or all(arc.lower() is known for arc, known in self._tables))
            and all(map(Stepper.is_current, self.steppers))
        )

    def _read_ahead(self) -> Sequence[Any] | None:
        if self._batch is None:
            return self.rerun.feeds(self._model, None)
        data = (arc.cpd for arc in self._model.arcs if isinstance(arc.cpd, ir.Rows))
        numbers = sum(rows.cells.size + sum(r.values.numel() for r in rows.reals) for rows in data)
        if (
            window := self._batch.ahead(min(_BATCHES_AHEAD, 1 + _NUMBERS_AHEAD // numbers))
        ) is None:
            return None
        arcs = [
            replace(known, cpd=arc.cpd.rows_in(arc, window)) if isinstance(arc.cpd, Data) else known
            for arc, known in zip(self._selection.arcs, self._model.arcs, strict=True)
        ]
        return self.rerun.feeds(replace(self._model, arcs=tuple(arcs)), self._batch.size)

    def _held(self) -> list[Tensor]:
        items = [item for holder in self._holders for item in holder.items()]
        return [tensor for name, tensor in items if tensor is not None and name != "batches_done"]

    def _present_stamp(self) -> list[Any]:
        return [(tensor.data_ptr(), tensor._version) for tensor in self._held()]

    def _is_view(self, cpd: ir.Cpd) -> bool:
        """Whether what it observes would show even a change that torch does not count."""
        if not isinstance(cpd, ir.Rows | ir.Point):
            return True
        memories = {t.untyped_storage().data_ptr() for t in self._held() if not t.is_inference()}
        return getattr(cpd, "weights", None) is None and all(
            values.device == self._model.like.device
            and values.untyped_storage().data_ptr() in memories
            for _, values, _ in cpd.reals
        )


class StridingMove(Move):
    """It gives what a `Move` gives, bit for bit. After a stride has come to nothing, it waits
    longer before the next."""

    _stride: Stride | None = None
    _wait = _patience = 0

    def take(self, seed: int) -> Outcome:
        if self._stride is not None and not self._stride.is_unchanged():
            self._stride = None
        return self.take_unseen(seed)

    def take_unseen(self, seed: int) -> Outcome:
        """The same, where nothing has happened since its last step."""
        if (stride := self._stride) is None or not stride.serves(self.problems[0]):
            return self._take_in_full(seed)
        with following(stride.followed):
            try:
                if (feed := stride.feed()) is not None:
                    return self._stride_on(stride, *stride.rerun.solve_again(feed, stride.leaves))
                resumed: AbstractContextManager[None] = nullcontext()
            except Interruption as interruption:
                resumed = interruption.resumed
        self._stride = None
        with resumed:
            return self._take_in_full(seed)

    def _take_in_full(self, seed: int) -> Outcome:
        outcome, problem = super().take(seed), self.problems[0]
        assert isinstance(outcome.details, Solved)
        if self._wait:
            self._wait -= 1
        elif (rerun := rerun_of(outcome.details.solutions[0])) and self._can_stride(problem):
            self._wait = self._patience = min(2 * self._patience + 1, _LONGEST_WAIT)
            self._stride = Stride(problem, self._steppers.get(problem, []), rerun)
        return outcome

    def _can_stride(self, problem: Problem) -> bool:
        """Whether all that moves takes one step of an optimiser, in a model that stays."""
        steppers = self._steppers.get(problem, [])
        return (
            len(self.problems) == 1
            and not (problem.full or problem.guides or problem.per_row or problem.restate)
            and not (problem.sharding or problem.windows or problem.buffers)
            and bool(steppers) == bool(problem.finite)
            and not any(stepper.needs_closure for stepper in steppers)
            and _keeps_its_model(problem)
        )

    def _stride_on(self, stride: Stride, solution: Solution, known: Gradients | None) -> Outcome:
        """The rest of a step, given the gradients if they are `known`."""
        problem, steppers = self.problems[0], stride.steppers
        self._wait = self._patience = 0
        self.is_past_undoing, count = False, len(problem.finite)
        gradients = known or (problem.backward(solution, stride.parts) if stride.parts else [])
        solution.loss, moved = None, 0.0
        try:
            if steppers:
                self._optimise(problem, steppers, gradients[:count], bool(known))
                moved = max([part.moved() for part in problem.changing])
            self.is_past_undoing = True
            if problem.learnt:
                problem.learner, problem.lesson = solution.learner, gradients[count:]
                moved = max(moved, teach_guides(problem))
        except BaseException:
            problem.undo()
            raise
        finally:
            problem.commit()
        for batch in self.batches:
            batch.advance()
        details = Solved([solution], [problem.selection.names])
        return Outcome(solution.value, moved, problem.work, details)


def _keeps_its_model(problem: Problem) -> bool:
    """Whether a step changes nothing in it but the rows of its data and what functions read."""
    arcs, batches = problem.selection.arcs, problem.batches
    if batches and (len(problem.data) > 1 or batches[0].is_loaded):
        return False
    return (
        all(part.weights is None for batch in batches for part in batch.parts)
        and all(isinstance(arcs[i].cpd, Functional) for i in problem.controlled)
        and not any(map(_is_lowered_anew, arcs))
    )


def _is_lowered_anew(arc: Arc) -> bool:
    """For a confidence that is a tensor, or a table with a line for each row of the batch."""
    if isinstance(arc.beta, Tensor) or isinstance(arc.alpha, Tensor):
        return True
    follows_batch = any(isinstance(order, Batch) for order in arc.orders or ())
    return follows_batch and not isinstance(arc.cpd, Functional | Data)
