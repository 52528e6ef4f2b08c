"""A lowered model's draws as Pyro sites."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.distributions import Delta, TorchDistribution, constraints
from torch import Tensor

from pdgl.engines.variational.evaluation.draws import Draws
from pdgl.engines.variational.evaluation.heads import Continuous, Finite
from pdgl.engines.variational.evaluation.values import Batch, filled
from pdgl.engines.variational.lowering.members import Group
from pdgl.engines.variational.lowering.program import Weight
from pdgl.ir import Variable
from pdgl.ir.arrays import Floats, Ints

_ALMOST_ZERO = 1e-30
"""Pyro takes no scale of 0, and a mask would drop a draw's score function too."""


class Emitter(Draws):
    """Draws whose values come from `pyro.sample`, one site for each variable.

    The rows are a plate. The plates around the call, such as vectorised particles, are the draws.
    A site's log-probability is scaled by `scales`, times the weight of its row.
    """

    def begin(self, scales: dict[int, Weight], row_weights: Floats) -> None:
        self.scales, self.row_weights = scales, self.arcs.tensor(row_weights)
        self._total_weight = float(row_weights.sum())
        self._row_weight: Any = float(row_weights[0]) if np.ptp(row_weights) == 0 else None
        self.observations: dict[int, Tensor] = {}
        self.unobserved: set[int] = set()
        """Variables that are drawn only to be passed on, which a guide need not match."""
        plates = [plate for plate in poutine.runtime.get_plates() if plate.vectorized]
        sizes = {plate.dim: plate.size for plate in plates}
        # Around a guide of only shared variables, `Predictive` leaves no axis for the rows.
        self._row_axis = (1,) * (bool(self.sets and sizes) and -1 not in sizes)
        dims = range(min(sizes, default=0), -len(self._row_axis))
        self.outer = tuple(sizes.get(dim, 1) for dim in dims)
        self.count = self.length = math.prod(self.outer)
        self._plate = None
        if self.sets and -1 not in sizes:
            name = self.arcs.model.variables[self.sets[0].index].name
            self._plate = pyro.plate(name, len(row_weights), dim=-1, device=self.row_weights.device)

    def draw(self, variables: Ints, head: Finite | Continuous, batch: Batch) -> Tensor:
        (v,) = variables.tolist()
        variable = self.arcs.model.variables[v]
        kind = type(head.distribution).__name__ if isinstance(head, Continuous) else "Categorical"
        site = _named(kind)(head, batch, self._shape(v), variable)
        site.has_rsample &= v not in self.scored
        given = self.observations.get(v)
        if v in self.unobserved:
            given = head.draw(batch)
        return self.sample(v, site, None if given is None else self.outward(v, given))

    def checked(self, group: Group, column: Ints, value: Tensor) -> Tensor:
        """The value may be a sampler's proposal, which is Pyro's to reject."""
        return value

    def settle(self, variables: Ints, value: Tensor, surprise: Tensor) -> None:
        for i, v in enumerate(variables.tolist()):
            own, log = (self.outward(v, t[:, :, i, None]) for t in (value, -surprise))
            self.values[variables[i, None]] = self.sample(v, Delta(own, log, value.ndim - 3))

    def sample(self, v: int, distribution: Any, observed: Tensor | None = None) -> Tensor:
        scale = 0.0 if v in self.unobserved else self.scales.get(v)
        self.values.forget_reads()
        with self.weighted(scale, not self.survey.is_shared(v)):
            value = pyro.sample(self.arcs.model.variables[v].name, distribution, obs=observed)
        return _inward(value, self.batch(np.array([v])), self._shape(v), distribution.event_shape)

    def record(self, v: int) -> None:
        """A site for a value that is not drawn. It is passed on from there, for a rendered edge."""
        column, value = np.array([v]), self.values.one(v)
        with self.weighted(0.0, not self.survey.is_shared(v)):
            name, event = self.arcs.model.variables[v].name, value.shape[3:]
            value = pyro.deterministic(name, self.outward(v, value), len(event))
        self.values[column] = _inward(value, self.batch(column), self._shape(v), event)
        self.values.forget_reads()

    def outward(self, v: int, value: Tensor) -> Tensor:
        """From [draw, row, 1, *shape] to the site's shape."""
        return filled(value, self.batch(np.array([v]))).reshape(self._shape(v) + value.shape[3:])

    @contextmanager
    def weighted(self, scale: Weight | None, by_row: bool) -> Iterator[None]:
        """With a scale of None, sites are masked."""
        handler: Any = nullcontext()
        if scale is None:
            handler = poutine.mask(mask=False)
        elif isinstance(weight := self._weight(scale, by_row), Tensor) or weight != 1:
            handler = poutine.scale(scale=weight)
        with self._plate if by_row and self._plate is not None else nullcontext(), handler:
            yield

    def _weight(self, scale: Weight, by_row: bool) -> Tensor | float:
        """One number where that will do, which spares Pyro some tensors for each site."""
        by_row = by_row and bool(self.sets)
        if isinstance(scale, float) and not (by_row and self._row_weight is None):
            return max(scale * (self._row_weight if by_row else self._total_weight), _ALMOST_ZERO)
        weights = self.row_weights * self.row_weights.new_tensor(scale)
        return (weights if by_row else weights.sum()).clamp(min=_ALMOST_ZERO)

    def _shape(self, v: int) -> tuple[int, ...]:
        if self.sets and not self.survey.is_shared(v):
            return *self.outer, self.rows
        return self.outer + self._row_axis


class Site(TorchDistribution):  # type: ignore[misc]
    """A head as a Pyro distribution, with the draws and rows for its batch."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self, head: Finite | Continuous, batch: Batch, shape: tuple[int, ...], variable: Variable
    ) -> None:
        self._head, self._batch, self._variable = head, batch, variable
        self.has_rsample = isinstance(head, Continuous) and head.distribution.has_rsample
        super().__init__(torch.Size(shape), _event_shape(variable), validate_args=False)

    @property
    def support(self) -> Any:
        return support_of(self._variable)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self.rsample(sample_shape).detach()

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        draws, rows, _ = self._batch
        value = self._head.draw((math.prod(sample_shape) * draws, rows, 1))
        return value.reshape((*sample_shape, *self.batch_shape, *self.event_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        shape = value.shape[: value.ndim - self.event_dim]
        if shape != self.batch_shape:
            shape = torch.broadcast_shapes(shape, self.batch_shape)
        value = _inward(value, self._batch, tuple(shape), self.event_shape)
        return self._head.log_prob(value).reshape(shape)


def support_of(variable: Variable) -> Any:
    if variable.space is None:
        return constraints.integer_interval(0, len(variable.states) - 1)
    support = variable.space.constraint or constraints.real
    return constraints.independent(support, len(variable.space.shape) - support.event_dim)


def _event_shape(variable: Variable) -> torch.Size:
    return torch.Size(variable.shape)


def _inward(value: Tensor, batch: Batch, shape: tuple[int, ...], event: torch.Size) -> Tensor:
    """From a site's shape to [draw, row, 1, *event]."""
    if value.numel() != math.prod(shape) * event.numel():
        value = value.expand((*shape, *event))
    return value.reshape(-1, batch[1], 1, *event)


@cache
def _named(name: str) -> type[Site]:
    """A rendered model labels each site with the name of its distribution's class."""
    return type(name, (Site,), {})
