"""Full control of a Gaussian at an exact solution: least squares on its `cases`."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pdgl.dsl.arcs import Arc
from pdgl.dsl.gaussians import Gaussian
from pdgl.engines import Solution
from pdgl.lir.cases import (
    by_cell,
    cases_of,
    is_believed_gaussian,
    own_arcs,
    where,
    write_chosen,
)
from pdgl.lir.descent import no_minimum
from pdgl.lir.distributed.solution import Reduced, all_cases
from pdgl.lir.moments import NOISE, Moments
from pdgl.lir.parameters import Part
from pdgl.lir.problem import Problem

_ROLES = "mean", "weights", "std", "cov"


class Regression:
    """Some arguments of a Gaussian, fitted by weighted least squares to the cases of its `arcs`."""

    def __init__(self, cpd: Gaussian, arcs: dict[int, Arc], parts: Sequence[Part]) -> None:
        self.cpd, self.parts, self._arcs = cpd, parts, arcs
        slots, states = math.prod(cpd.leading), math.prod(cpd.shapes.finite)
        moves = {role: torch.zeros(slots, states, dtype=torch.bool) for role in _ROLES}
        for part in parts:
            moves[cpd.role_of(part.parameter())][part.slots] = True
        self._moves = {role: cells.ravel().numpy() for role, cells in moves.items()}
        self.cells = torch.from_numpy(np.any(list(self._moves.values()), 0))
        """Which cells move."""

    def update(self, solution: Solution) -> float:
        """Returns how far any number moved."""
        moments = self.moments(solution)
        return 0.0 if moments is None else self.fit(moments, solution)

    def moments(self, solution: Solution, less: Tensor | None = None) -> Moments | None:
        """By cell; None if every member is met at no cost. With a W for `less`, t is t − W·s."""
        groups, cells = [], []
        for position, arc in self._arcs.items():
            if (cases := cases_of(solution, position, arc)) is not None:
                varied = [axis for axis in range(3) if cases.cells.shape[axis] > 1]
                left = cases.targets if less is None else cases.targets - cases.shift(less)
                arrays = cases.weights[..., None], cases.sources, left
                weights, sources, targets = (_by_group(a, cases.weights, varied) for a in arrays)
                groups.append(Moments.of(weights[..., 0], sources, targets, self.cpd.is_full))
                cells.append(cases.cells.ravel())
        if not groups:
            return None
        own = Moments.pooled(groups, cells, len(self.cells))
        return own.merged(solution.total, slice(None)) if isinstance(solution, Reduced) else own

    def fit(self, moments: Moments, solution: Solution | None = None) -> float:
        """A cell with no weight keeps its numbers. Returns how far any number moved.

        Given the `solution` that has these moments, a close fit loses no digits of its spread.
        """
        has_weight = moments.weight.numpy() > 0
        free = {role: cells & has_weight for role, cells in self._moves.items()}
        mean, slopes, spread = by_cell(self.cpd)
        if free["weights"].any():
            mean_is_free = torch.from_numpy(free["mean"])
            found = moments.slopes(mean, slopes, mean_is_free)
            if solution is not None:
                delicate = moments.is_ill_conditioned(mean_is_free, self._precision(solution))
                for cell in np.flatnonzero(free["weights"] & delicate.numpy()).tolist():
                    held = None if free["mean"][cell] else mean[cell]
                    found[cell] = self._slopes_by_svd(all_cases(solution), cell, held, slopes[cell])
            slopes = where(free["weights"], found, slopes)
        mean = where(free["mean"], moments.offset(slopes), mean)
        if (spreads := free["std"] | free["cov"]).any():
            left = self.moments(solution, slopes) if solution and slopes.numel() else None
            scatter = left.scatter(mean, 0 * slopes) if left else moments.scatter(mean, slopes)
            precision = torch.finfo(self.parts[0].parameter().dtype).eps
            if (spreads & moments.is_singular(scatter, precision).numpy()).any():
                raise no_minimum(self.parts, "falls without limit as a spread shrinks to 0.")
            spread = where(spreads, scatter if self.cpd.is_full else scatter.sqrt(), spread)
        numbers, moved = {"mean": mean, "weights": slopes, "std": spread, "cov": spread}, 0.0
        for part in self.parts:
            role = self.cpd.role_of(part.parameter())
            moved = max(
                moved, write_chosen(part, self.cpd.stored_as(role, numbers[role]), free[role])
            )
        return moved

    def _precision(self, solution: Solution) -> float:
        """Of the coarsest of the parameters and the model's real values."""
        kinds = self.parts[0].parameter().dtype, solution.model.like.dtype
        return max(torch.finfo(kind).eps for kind in kinds)

    def _slopes_by_svd(
        self, solution: Solution, cell: int, mean: Tensor | None, slopes: Tensor
    ) -> Tensor:
        """One cell's W from its cases, since moments square the condition number. With None for
        `mean`, that is free. Where the sources vary only by rounding, `slopes` is kept."""
        found = []
        for position, arc in self._arcs.items():
            if (cases := cases_of(solution, position, arc)) is not None:
                own = (cases.cells == cell).expand_as(cases.weights)
                arrays = cases.weights[..., None], cases.sources, cases.targets
                found.append([array.expand(*own.shape, -1)[own] for array in arrays])
        weights, sources, targets = map(torch.cat, zip(*found, strict=True))
        shares = weights.clamp(min=0) / weights.sum()
        size = (shares * sources.square()).sum(0).sqrt()
        size = torch.where(size > 0, size, 1.0)
        if mean is None:
            sources, mean = sources - (shares * sources).sum(0), (shares * targets).sum(0)
        residual = shares.sqrt() * (targets - mean - sources @ slopes.T)
        inverse = torch.linalg.pinv(
            shares.sqrt() * sources / size, atol=NOISE * self._precision(solution)
        )
        return slopes + (inverse @ residual).T / size


def regressions(problem: Problem, parts: Sequence[Part]) -> list[Regression] | None:
    """The fits of `parts`, if each is a whole argument of a believed Gaussian, and of no more."""
    found: dict[Gaussian, tuple[dict[int, Arc], list[Part]]] = {}
    for part in parts:
        arcs = own_arcs(problem, part)
        if not arcs or not all(map(is_believed_gaussian, arcs.values())):
            return None
        cpd = next(iter(arcs.values())).cpd
        assert isinstance(cpd, Gaussian)
        if not cpd.role_of(part.parameter()):
            return None
        found.setdefault(cpd, (arcs, []))[1].append(part)
    return [Regression(cpd, arcs, own) for cpd, (arcs, own) in found.items()]


def _by_group(values: Tensor, weights: Tensor, varied: list[int]) -> Tensor:
    """[group, case, number], with a group for each place along the `varied` axes."""
    groups = math.prod(weights.shape[axis] for axis in varied)
    values = values.expand(*weights.shape, -1).movedim(varied, list(range(len(varied))))
    return values.reshape(groups, weights.numel() // groups, values.shape[3])
