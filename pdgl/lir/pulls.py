"""Full control of real points that Gaussians pull on, from the `cases` of an exact solution."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.gaussians import Gaussian
from pdgl.dsl.points import Point
from pdgl.engines import Solution
from pdgl.ir.arrays import Ints
from pdgl.lir.cases import (
    by_cell,
    cases_of,
    double,
    is_believed_gaussian,
    own_arcs,
    write_chosen,
)
from pdgl.lir.distributed.solution import Reduced
from pdgl.lir.parameters import Part
from pdgl.lir.problem import Problem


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
        points = double(part.parameter()).reshape(-1, self._size)
        # Members on other variables add to one more point, which is then dropped.
        force = points.new_zeros(len(points) + 1, self._size)
        stiffness = force.diag_embed() if full else force.clone()
        for position, arc in self._arcs.items():
            if (cases := cases_of(solution, position, arc)) is None:
                continue
            assert isinstance(arc.cpd, Gaussian)
            mean, slopes, spread = by_cell(arc.cpd)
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
        return write_chosen(part, points, pulled)


def _times(precision: Tensor, vectors: Tensor, full: bool) -> Tensor:
    return (precision @ vectors[..., None])[..., 0] if full else precision * vectors


def pulls(problem: Problem, parts: Sequence[Part]) -> list[Pull] | None:
    """The fits of `parts`, if each holds points that are only the lone targets of Gaussians."""
    if problem.guides:  # A posterior follows the points that it is given.
        return None
    variables, arcs, found = problem.selection.variables, problem.selection.arcs, []
    for part in parts:
        own, places = own_arcs(problem, part), np.full(len(variables), -1)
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
            is_believed_gaussian(arc) and arc.targets.shape[1] == 1 for arc in pulling.values()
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
