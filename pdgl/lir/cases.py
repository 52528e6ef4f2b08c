"""What `regression` and `pulls` share: a Gaussian's cases and numbers, in float64.

With μ held at an exact solution, a Gaussian adds Σ w·(−log N(t; m + W·s, Σ)) to the value, over the
solution's weighted cases (s, t). Minimising that sum is one step of EM, so the value cannot rise.
A *cell* is one slot at one value of the finite sources.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdgl import ir
from pdgl.dsl.arcs import Arc, fixed
from pdgl.dsl.gaussians import Gaussian
from pdgl.engines import Solution
from pdgl.engines.sums import quick_sum
from pdgl.ir.arrays import Bools, Ints
from pdgl.lir.displacement import displacement
from pdgl.lir.parameters import Part
from pdgl.lir.problem import Problem


def own_arcs(problem: Problem, part: Part) -> dict[int, Arc]:
    """The arcs that read the part's parameter, if they have one cpd."""
    arcs = problem.readers.get(part.parameter(), {})
    return arcs if len({arc.cpd for arc in arcs.values()}) == 1 else {}


def is_believed_gaussian(arc: Arc) -> bool:
    is_density = isinstance(arc.cpd, Gaussian) and arc.cpd.kind is ir.Density
    return is_density and bool(np.all(fixed(arc.beta) >= 0))


class Cases(NamedTuple):
    """A Gaussian's cases, by [state, row, member, …], with its sources and targets as vectors."""

    members: Ints
    weights: Tensor
    cells: Tensor
    sources: Tensor
    targets: Tensor

    def shift(self, slopes: Tensor) -> Tensor:
        """W·s, from each cell's W."""
        return torch.einsum("...ts,...s->...t", slopes[self.cells], self.sources)


def cases_of(solution: Solution, position: int, arc: Arc) -> Cases | None:
    if (cases := solution.cases(position)) is None:
        return None
    assert isinstance(arc.cpd, Gaussian)
    shapes, count = arc.cpd.shapes, arc.sources.shape[1]
    slots = arc.read_slots()[cases.members] if arc.cpd.leading else np.zeros(1, dtype=np.int64)
    cells, sizes, reals = torch.from_numpy(slots)[None, None], iter(shapes.finite), []
    orders = arc.picks() or [None] * count
    for value, shape, order in zip(cases.values, shapes.sources, orders, strict=False):
        if shape is None:
            states = value.cpu() if order is None else torch.as_tensor(order)[value.cpu()]
            cells = cells * next(sizes) + states
        else:
            reals.append(value)
    weights, targets = double(cases.weights), _joined(cases.values[count:])
    if math.isnan(quick_sum(targets)) and (missing := targets.isnan()).any():
        weights, targets = weights * ~missing.any(3), targets.nan_to_num(0.0)
    return Cases(cases.members, weights, cells, _joined(reals), targets)


def _joined(values: Sequence[Tensor]) -> Tensor:
    batch = np.broadcast_shapes((1, 1, 1), *(value.shape[:3] for value in values))
    vectors = [double(v).reshape(*v.shape[:3], -1).expand(*batch, -1) for v in values]
    if len(vectors) == 1:
        return vectors[0]
    return torch.cat([torch.zeros(*batch, 0, dtype=torch.float64), *vectors], 3)


def by_cell(cpd: Gaussian) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the weights, and the covariance if it is full or else the standard deviation."""
    size = math.prod(cpd.shapes.event)
    with torch.no_grad():
        mean, slopes = double(cpd.mean).reshape(-1, size), cpd.weights
        spread = cpd.cov.reshape(-1, size, size) if cpd.is_full else cpd.std.reshape(-1, size)
    if slopes is None:
        return mean, mean.new_zeros(*mean.shape, 0), double(spread)
    return mean, double(slopes).reshape(*mean.shape, -1), double(spread)


def write_chosen(part: Part, numbers: Tensor, chosen: Tensor | Bools) -> float:
    """Set the part from the `chosen` items of `numbers`, which stack up to its parameter."""
    if not chosen.all():
        numbers = where(chosen, numbers, double(part.parameter()).reshape(numbers.shape))
    before = part.snapshot()
    part.write(numbers.reshape(-1, *part.sizes)[part.slots])
    return displacement(before, part.snapshot())


def where(chosen: Tensor | Bools, new: Tensor, old: Tensor) -> Tensor:
    if new.shape == old.shape and chosen.all():
        return new
    return torch.where(torch.as_tensor(chosen).reshape(-1, *[1] * (new.ndim - 1)), new, old)


def double(values: Tensor) -> Tensor:
    return values.detach().to("cpu", torch.float64)
