"""Closed forms for Gaussians, and for the real points that they pull on.

With μ held at an exact solution, a Gaussian adds Σ w·(−log N(t; m + W·s, Σ)) to the value, over the
solution's weighted cases (s, t). Minimising that sum is one step of EM, so the value cannot rise.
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
from pdgl.dsl.points import Point
from pdgl.engines import Solution
from pdgl.ir.arrays import Ints
from pdgl.lir.descent import no_minimum
from pdgl.lir.displacement import displacement
from pdgl.lir.distributed.solution import Reduced, all_cases
from pdgl.lir.moments import NOISE, Moments
from pdgl.lir.parameters import Part
from pdgl.lir.problem import Problem


class Regression:
    """Some arguments of a Gaussian, fitted by weighted least squares to the cases of its `arcs`.

    A *cell* is one slot at one value of the finite sources.
    """

    def __init__(self, cpd: Gaussian, arcs: dict[int, Arc], parts: Sequence[Part]) -> None:
        self.cpd, self.parts, self._arcs = cpd, parts, arcs
        slots, states = math.prod(cpd.leading), math.prod(cpd.shapes.finite)
        moves = {role: torch.zeros(slots, states, dtype=torch.bool) for role in _ROLES}
        for part in parts:
            moves[cpd.role_of(part.parameter())][part.slots] = True
        self._moves = {role: cells.ravel() for role, cells in moves.items()}
        self.cells = torch.stack(list(self._moves.values())).any(0)
        """Which cells move."""

    def update(self, solution: Solution) -> float:
        """Returns how far any number moved."""
        moments = self.moments(solution)
        return 0.0 if moments is None else self.fit(moments, solution)

    def moments(self, solution: Solution, less: Tensor | None = None) -> Moments | None:
        """By cell; None if every member is met at no cost. With a W for `less`, t is t − W·s."""
        groups, cells = [], []
        for position, arc in self._arcs.items():
            if (cases := _cases(solution, position, arc)) is not None:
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
        free = {role: cells & (moments.weight > 0) for role, cells in self._moves.items()}
        mean, slopes, spread = _by_cell(self.cpd)
        if free["weights"].any():
            found = moments.slopes(mean, slopes, free["mean"])
            if solution is not None:
                precision = self._precision(solution)
                delicate = free["weights"] & moments.is_ill_conditioned(free["mean"], precision)
                for cell in delicate.nonzero()[:, 0].tolist():
                    held = None if free["mean"][cell] else mean[cell]
                    found[cell] = self._slopes_by_svd(all_cases(solution), cell, held, slopes[cell])
            slopes = _where(free["weights"], found, slopes)
        mean = _where(free["mean"], moments.offset(slopes), mean)
        if (spreads := free["std"] | free["cov"]).any():
            left = self.moments(solution, slopes) if solution and slopes.numel() else None
            scatter = left.scatter(mean, 0 * slopes) if left else moments.scatter(mean, slopes)
            precision = torch.finfo(self.parts[0].parameter().dtype).eps
            if (spreads & moments.is_singular(scatter, precision)).any():
                raise no_minimum(self.parts, "falls without limit as a spread shrinks to 0.")
            spread = _where(spreads, scatter if self.cpd.is_full else scatter.sqrt(), spread)
        numbers, moved = {"mean": mean, "weights": slopes, "std": spread, "cov": spread}, 0.0
        for part in self.parts:
            role = self.cpd.role_of(part.parameter())
            moved = max(moved, _write(part, self.cpd.stored_as(role, numbers[role]), free[role]))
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
            if (cases := _cases(solution, position, arc)) is not None:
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


class Pull:
    """Real points that only Gaussians speak of. Each moves to (Σ w·Λ)⁻¹·Σ w·Λ·m, for their
    precisions Λ and their means m at the cases."""

    def __init__(self, part: Part, size: int, places: Ints, arcs: dict[int, Arc]) -> None:
        """The parameter is a stack of points of `size` numbers. `places` has each variable's place
        in it, or −1."""
        self.parts, self._size, self._places, self._arcs = [part], size, places, arcs

    def update(self, solution: Solution) -> float:
        """A point that nothing pulls on stays. Returns how far any number moved."""
        from scipy.sparse import coo_array  # It is slow to import.

        (part,) = self.parts
        full = any(arc.cpd.is_full for arc in self._arcs.values())
        points = _double(part.parameter()).reshape(-1, self._size)
        # Members on other variables add to one more point, which is then dropped.
        force = points.new_zeros(len(points) + 1, self._size)
        stiffness = force.diag_embed() if full else force.clone()
        for position, arc in self._arcs.items():
            if (cases := _cases(solution, position, arc)) is None:
                continue
            assert isinstance(arc.cpd, Gaussian)
            mean, slopes, spread = _by_cell(arc.cpd)
            precision = spread.inverse() if arc.cpd.is_full else spread**-2
            precision = precision.diag_embed() if full > arc.cpd.is_full else precision
            places = torch.from_numpy(self._places[arc.targets[cases.members, 0]] % len(force))
            weights, cells, places = torch.broadcast_tensors(cases.weights, cases.cells, places)
            # Σ w over the cases of each point and cell, so that no case needs a vector of its own.
            pairs = places.ravel().numpy(), cells.ravel().numpy()
            totals = coo_array((weights.ravel().numpy(), pairs), (len(force), len(mean))).tocsr()
            stiffness += torch.from_numpy(totals @ precision.flatten(1).numpy()).view_as(stiffness)
            force += torch.from_numpy(totals @ _times(precision, mean, full).numpy())
            if slopes.numel():
                pulls = weights[..., None] * _times(
                    precision[cases.cells], cases.shift(slopes), full
                )
                force.index_add_(0, places[0, 0], pulls.sum((0, 1)))
        if isinstance(solution, Reduced):
            force, stiffness = solution.total(force), solution.total(stiffness)
        pulled = stiffness[:-1].flatten(1).any(1)
        force, stiffness = force[:-1][pulled], stiffness[:-1][pulled]
        points = points.clone()
        points[pulled] = torch.linalg.solve(stiffness, force) if full else force / stiffness
        return _write(part, points, pulled)


def _times(precision: Tensor, vectors: Tensor, full: bool) -> Tensor:
    return (precision @ vectors[..., None])[..., 0] if full else precision * vectors


_ROLES = "mean", "weights", "std", "cov"


def regressions(problem: Problem, parts: Sequence[Part]) -> list[Regression] | None:
    """The fits of `parts`, if each is a whole argument of a believed Gaussian, and of no more."""
    found: dict[Gaussian, tuple[dict[int, Arc], list[Part]]] = {}
    for part in parts:
        arcs = _own_arcs(problem, part)
        if not arcs or not all(map(_is_believed_gaussian, arcs.values())):
            return None
        cpd = next(iter(arcs.values())).cpd
        assert isinstance(cpd, Gaussian)
        if not cpd.role_of(part.parameter()):
            return None
        found.setdefault(cpd, (arcs, []))[1].append(part)
    return [Regression(cpd, arcs, own) for cpd, (arcs, own) in found.items()]


def pulls(problem: Problem, parts: Sequence[Part]) -> list[Pull] | None:
    """The fits of `parts`, if each holds points that are only the lone targets of Gaussians."""
    if problem.guides:  # A posterior follows the points that it is given.
        return None
    variables, arcs, found = problem.selection.variables, problem.selection.arcs, []
    for part in parts:
        own, places = _own_arcs(problem, part), np.full(len(variables), -1)
        for arc in own.values():
            if (held := _points_of(arc, part)) is None:
                return None
            places[held[0]] = held[1]
        spaces = {variables[v].space for v in np.flatnonzero(places >= 0).tolist()}
        if len(spaces) != 1 or (space := spaces.pop()) is None or space.support != "real":
            return None
        pulling = {
            i: a for i, a in enumerate(arcs) if i not in own and (places[a.targets] >= 0).any()
        }
        if any((places[arc.sources] >= 0).any() for arc in arcs) or not all(
            _is_believed_gaussian(arc) and arc.targets.shape[1] == 1 for arc in pulling.values()
        ):
            return None
        found.append(Pull(part, math.prod(space.shape), places, pulling))
    return found


def is_point(arc: Arc) -> bool:
    """Whether it is a `Point`, or a Gaussian with no spread and no sources: a family of points."""
    is_exact = isinstance(arc.cpd, Gaussian) and arc.cpd.kind is ir.Deterministic
    return (is_exact or type(arc.cpd) is Point) and not arc.sources.size


def _points_of(arc: Arc, part: Part) -> tuple[Ints, Ints] | None:
    """The variables that `part` moves through `arc`, and each one's place in the parameter."""
    if not is_point(arc):
        return None
    if isinstance(arc.cpd, Gaussian):
        if arc.targets.shape[1] > 1 or not arc.cpd.role_of(part.parameter()):
            return None
        slots = arc.read_slots()
        moves = np.isin(slots, part.slots)
        return arc.targets[moves, 0], slots[moves]
    cuts = zip(arc.reading, arc.cpd.children(), strict=True)
    held = [cut.columns for cut, own in cuts if part.parameter() in set(own.parameters())]
    return (arc.targets[0, held[0]], np.arange(len(held[0]))) if len(held) == 1 else None


def _own_arcs(problem: Problem, part: Part) -> dict[int, Arc]:
    """The arcs that read the part's parameter, if they have one cpd."""
    arcs = problem.readers.get(part.parameter(), {})
    return arcs if len({arc.cpd for arc in arcs.values()}) == 1 else {}


def _is_believed_gaussian(arc: Arc) -> bool:
    is_density = isinstance(arc.cpd, Gaussian) and arc.cpd.kind is ir.Density
    return is_density and bool(np.all(fixed(arc.beta) >= 0))


class _Cases(NamedTuple):
    """A Gaussian's cases, by [state, row, member, …], with its sources and targets as vectors."""

    members: Ints
    weights: Tensor
    cells: Tensor
    sources: Tensor
    targets: Tensor

    def shift(self, slopes: Tensor) -> Tensor:
        """W·s, from each cell's W."""
        return torch.einsum("...ts,...s->...t", slopes[self.cells], self.sources)


def _cases(solution: Solution, position: int, arc: Arc) -> _Cases | None:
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
    weights, targets = _double(cases.weights), _joined(cases.values[count:])
    if math.isnan(targets.sum()) and (missing := targets.isnan()).any():
        weights, targets = weights * ~missing.any(3), targets.nan_to_num(0.0)
    return _Cases(cases.members, weights, cells, _joined(reals), targets)


def _joined(values: Sequence[Tensor]) -> Tensor:
    batch = np.broadcast_shapes((1, 1, 1), *(value.shape[:3] for value in values))
    vectors = [_double(v).reshape(*v.shape[:3], -1).expand(*batch, -1) for v in values]
    if len(vectors) == 1:
        return vectors[0]
    return torch.cat([torch.zeros(*batch, 0, dtype=torch.float64), *vectors], 3)


def _by_group(values: Tensor, weights: Tensor, varied: list[int]) -> Tensor:
    """[group, case, number], with a group for each place along the `varied` axes."""
    groups = math.prod(weights.shape[axis] for axis in varied)
    values = values.expand(*weights.shape, -1).movedim(varied, list(range(len(varied))))
    return values.reshape(groups, weights.numel() // groups, values.shape[3])


def _by_cell(cpd: Gaussian) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the weights, and the covariance if it is full or else the standard deviation."""
    size = math.prod(cpd.shapes.event)
    with torch.no_grad():
        mean, slopes = _double(cpd.mean).reshape(-1, size), cpd.weights
        spread = cpd.cov.reshape(-1, size, size) if cpd.is_full else cpd.std.reshape(-1, size)
    if slopes is None:
        return mean, mean.new_zeros(*mean.shape, 0), _double(spread)
    return mean, _double(slopes).reshape(*mean.shape, -1), _double(spread)


def _write(part: Part, numbers: Tensor, chosen: Tensor) -> float:
    """Set the part from the `chosen` items of `numbers`, which stack up to its parameter."""
    old = _double(part.parameter()).reshape(numbers.shape)
    new, before = _where(chosen, numbers, old), part.snapshot()
    part.write(new.reshape(-1, *part.sizes)[part.slots])
    return displacement(before, part.snapshot())


def _where(chosen: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return torch.where(chosen.reshape(-1, *[1] * (new.ndim - 1)), new, old)


def _double(values: Tensor) -> Tensor:
    return values.detach().to("cpu", torch.float64)
