"""Rough times of the iterative methods, in seconds. They decide which is tried first, and for how
long; they never affect an answer's validity."""

import math
from functools import cached_property

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.solvers.certificate import Objective
from pdgl.engines.finite.solvers.systems import MixedSystem, System, TreeSystem
from pdgl.engines.finite.solvers.woodbury import Coupling, RowSystem, separate_rows
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.interface import MEMORY
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Floats, Ints

TRIVIAL = 0.02
PATIENCE = 300.0
"""The longest that one method may work on one part."""

_STEPS = 10  # of Newton's method, usually
_DENSE, _LEAST, _SWEEP = range(3)
_CALLS_OF_A_SWEEP = _CALLS_OF_A_THIN_STEP = 1e-4  # in Python
_WORTH_THINNING = 0.003  # a smaller saving does not pay for loading more kernels
_NEWTON_MEMORY = 2**27  # numbers in its matrices, where a solve has the usual MEMORY


class Effort:
    def __init__(self, layout: Layout, objective: Objective, may_thin: bool = True) -> None:
        self.layout, self.objective, self.nonlinear = layout, objective, objective.nonlinear
        self._times, self._thin_size, (dense, least, sweep) = _times(layout, self.nonlinear)
        self.is_mixed = may_thin and _STEPS * (dense - least) > _WORTH_THINNING
        self._on_tree = _STEPS * (least if self.is_mixed else dense)
        self.sweep, self.trivial = sweep + _CALLS_OF_A_SWEEP, self._on_tree <= TRIVIAL

    @property
    def saving_by_clique(self) -> Floats:
        """Of sweeps, over Newton's method."""
        step = self._times[_LEAST if self.is_mixed else _DENSE]
        return np.asarray(_STEPS * step - self.usual_sweeps * self._times[_SWEEP])

    @property
    def _size(self) -> Ints:
        start = self.layout.entry_start
        return self._thin_size if self.is_mixed else start[1:] - start[:-1]

    def system(self) -> System:
        if self.coupling is not None:
            return RowSystem(self.layout, self.coupling)
        if self.is_mixed:
            return MixedSystem(self.layout, self.nonlinear, self._size)
        return TreeSystem(self.layout)

    @cached_property
    def coupling(self) -> Coupling | None:
        """The rows apart, where that is how Newton's method should take them."""
        if len(self.layout.mass) == 1 or self.trivial:
            return None
        return separate_rows(self.layout, self.nonlinear)

    @cached_property
    def newton(self) -> float:
        """A whole solve; inf if it would not fit in memory, in the time left or in PATIENCE."""
        layout, time, shared = self.layout, self._on_tree, 0
        size = self._size
        if self.coupling is not None:
            layout, shared = self.coupling.apart, len(self.coupling.cells)
            size = np.diff(layout.entry_start)
            covariance = (size * np.minimum(shared, 6 * size) ** 2).sum() / 1e10
            dense = _times(layout, self.nonlinear)[2][_DENSE]
            time = 15 * float(dense + covariance + shared**3 / 4e10)
        numbers, left = size.dot(size) + shared**2, allowance()
        fits = numbers <= _NEWTON_MEMORY * left.memory / MEMORY
        return time if fits and time <= min(PATIENCE, max(left.seconds, TRIVIAL)) else math.inf

    @cached_property
    def usual_sweeps(self) -> float:
        """Few where γ is large beside the curvature. Otherwise the problem is nearly a linear
        program, and then hard rows make for many near ties, which sweeps settle slowly."""
        _, curvature, share, gamma = self.objective
        most = 150.0 if len(self.layout.mass) == 1 else 2000.0
        ratio = float(curvature.max()) / gamma if gamma > 0 else math.inf
        return min(most, 10 + 8 * math.sqrt(ratio)) * (2 if share.any() else 1)


def _times(layout: Layout, nonlinear: Bools) -> tuple[Floats, Ints, list[float]]:
    """By clique: the time of one Newton step if it is dense, the same if it may be thin, and that
    of one sweep. Also the side of its matrix in the second case, and the totals of the times."""
    cliques = len(layout.parent)
    times, size, children = np.empty((3, cliques)), np.zeros(cliques, int), np.zeros(cliques, int)
    starts = layout.entry_start, layout.group_start, layout.term_start, layout.cell_start
    _estimate(layout.parent, *starts, nonlinear, _CALLS_OF_A_THIN_STEP, size, children, times)
    return times, size, np.add.reduce(times, 1).tolist()


@kernel
def _estimate(
    parent: Ints,
    entry_start: Ints,
    group_start: Ints,
    term_start: Ints,
    cell_start: Ints,
    nonlinear: Bools,
    calls: float,
    size: Ints,
    children: Ints,
    times: Floats,
) -> None:
    for k in range(len(parent)):
        n, groups = float(entry_start[k + 1] - entry_start[k]), group_start[k + 1] - group_start[k]
        maps = term_start[k + 1] - term_start[k] + children[k]
        for t in range(term_start[k], term_start[k + 1]):
            for c in range(cell_start[t], cell_start[t + 1]):
                if nonlinear[c]:
                    size[k] += cell_start[t + 1] - cell_start[t]
                    break
        size[k] += groups
        m, kept = float(size[k]), float(groups) * groups * groups
        times[_DENSE, k] = ((n * n * n - kept) / 60 + n * n * (2 + maps / 4) + 100 * n + 300) / 1e9
        thin = m * m * m / 40 + 12 * m * m + n * (100 + 2 * maps * maps) + 1e4 * maps
        times[_LEAST, k] = min(times[_DENSE, k], thin / 1e9 + calls if m < n else math.inf)
        if times[_LEAST, k] == times[_DENSE, k]:
            size[k] = int(n)
        times[_SWEEP, k] = n * (40 + 15 * maps) / 1e9
        if parent[k] >= 0:
            children[parent[k]] += 1
            size[parent[k]] += groups
