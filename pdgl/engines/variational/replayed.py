"""The solution of a replay: that of the solve which was recorded, with new tensors."""

import copy
from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from pdgl.engines.interface import Rerun
from pdgl.engines.variational.evaluation.costs import Costs
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.guides.fitted import Context
from pdgl.engines.variational.lowering.datasets import data_sets
from pdgl.engines.variational.sampler import Sampler
from pdgl.engines.variational.solution import VariationalSolution
from pdgl.ir import Model


class Template:
    """A solution without its loss, whose graph it must not keep alive."""

    def __init__(self, solution: VariationalSolution) -> None:
        self.model, self._solution = solution.model, copy.copy(solution)
        self._solution.loss = None
        fits = solution.sampler.fits.values()
        self._tracked = [(fit.parameters, fit.parameters.requires_grad) for fit in fits]

    def track_guides(self) -> None:
        """Have autograd follow the guides that it did then, whatever other solves came between."""
        for parameters, is_tracked in self._tracked:
            parameters.requires_grad = is_tracked

    def filled(
        self, model: Model, value: float, tensors: Sequence[Tensor], rerun: Rerun
    ) -> VariationalSolution:
        """`tensors` are in the order of `tensors_of`."""
        return Replayed(self._solution, model, value, tensors, rerun)


def tensors_of(solution: VariationalSolution) -> list[Tensor]:
    """Its loss, its leaves, the places of its rows if a guide needs them, and its costs' own."""
    places = solution.sampler.context.places
    tensors = [solution.loss, *solution.leaves.values(), *([] if places is None else [places])]

    def noted(tensor: Tensor) -> Tensor:
        tensors.append(tensor)
        return tensor

    solution.costs.mapped(noted)
    return tensors


class Replayed(VariationalSolution):
    """A step seldom asks for statistics, so what they need is put together on demand."""

    def __init__(
        self,
        first: VariationalSolution,
        model: Model,
        value: float,
        tensors: Sequence[Tensor],
        rerun: Rerun,
    ) -> None:
        self.model, self.loss, self.value, self.learner = model, tensors[0], value, first.learner
        self.program, self.tol, self.rerun, self._first = first.program, first.tol, rerun, first
        count, self._context = 1 + len(first.leaves), first.sampler.context
        self.leaves = dict(zip(first.leaves, tensors[1:count], strict=True)) if count > 1 else {}
        if self._context.places is not None:
            self._context, count = Context(tensors[count]), count + 1
            self.learner = first.learner and first.learner.in_context(self._context)
        self._kept = tensors[count:]

    @cached_property
    def sampler(self) -> Sampler:  # type: ignore[override]
        sampler = copy.copy(self._first.sampler)
        sampler.model, sampler.context = self.model, self._context
        sampler.sets = data_sets(self.model)
        return sampler

    @cached_property
    def costs(self) -> Costs:  # type: ignore[override]
        kept = iter(self._kept)
        costs = self._first.costs.mapped(lambda _: next(kept))
        costs.arcs = costs.draws.arcs = Arcs(self.model)
        costs.draws.sets, costs.draws.context = self.sampler.sets, self._context
        return costs
