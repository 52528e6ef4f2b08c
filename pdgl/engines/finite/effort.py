"""Rough times of the iterative methods, in seconds. They decide which is tried first, and for how
long; they never affect an answer's validity."""

import math
from functools import cached_property

import numpy as np

from pdgl.engines.finite.certificate import Objective
from pdgl.engines.finite.layout import Layout
from pdgl.engines.finite.woodbury import Coupling, separate_rows
from pdgl.ir.arrays import Floats

TRIVIAL = 0.02
PATIENCE = 300.0
"""The longest that one method may work on one part."""

_NEWTON_MEMORY = 2**27  # numbers in its matrices


class Effort:
    def __init__(self, layout: Layout, objective: Objective) -> None:
        self.layout, self.objective = layout, objective
        self.newton_by_clique = 12 * _newton_step(layout)

    @cached_property
    def coupling(self) -> Coupling | None:
        """The rows apart, where that is how Newton's method should take them."""
        if len(self.layout.mass) == 1 or self.newton_by_clique.sum() <= TRIVIAL:
            return None
        return separate_rows(self.layout, self.objective.nonlinear)

    @cached_property
    def newton(self) -> float:
        """A whole solve; inf if it would not fit in memory or in PATIENCE."""
        layout, time, shared = self.layout, float(self.newton_by_clique.sum()), 0
        if self.coupling is not None:
            layout, shared = self.coupling.apart, len(self.coupling.cells)
            entries = np.diff(layout.entry_start)
            covariance = (entries * np.minimum(shared, 6 * entries) ** 2).sum() / 1e10
            time = 30 * float(_newton_step(layout).sum() + covariance + shared**3 / 4e10)
        numbers = (np.diff(layout.entry_start) ** 2.0).sum() + shared**2
        return time if numbers <= _NEWTON_MEMORY and time <= PATIENCE else math.inf

    @cached_property
    def sweep_by_clique(self) -> Floats:
        return np.diff(self.layout.entry_start) * (40 + 15 * _maps(self.layout)) / 1e9

    @cached_property
    def usual_sweeps(self) -> float:
        """Few where γ is large beside the curvature. Otherwise the problem is nearly a linear
        program, and then hard rows make for many near ties, which sweeps settle slowly."""
        _, curvature, share, gamma = self.objective
        most = 150.0 if len(self.layout.mass) == 1 else 2000.0
        ratio = float(curvature.max()) / gamma if gamma > 0 else math.inf
        return min(most, 10 + 8 * math.sqrt(ratio)) * (2 if share.any() else 1)


def _newton_step(layout: Layout) -> Floats:
    entries, groups = np.diff(layout.entry_start) * 1.0, np.diff(layout.group_start) * 1.0
    assembly = entries**2 * (2 + _maps(layout) / 4) + 100 * entries + 300
    return ((entries**3 - groups**3) / 60 + assembly) / 1e9


def _maps(layout: Layout) -> Floats:
    """By clique, its terms and children."""
    children = np.bincount(layout.parent + 1, minlength=len(layout.parent) + 1)[1:]
    return (np.diff(layout.term_start) + children).astype(float)
