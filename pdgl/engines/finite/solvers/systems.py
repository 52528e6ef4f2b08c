"""Newton's linear system on a tree, where each clique takes the quicker of two eliminations."""

from typing import Protocol

import numpy as np

from pdgl.engines.finite.solvers.riccati import DOWN, UP, Hessian, allocate, descend, factorise_tree
from pdgl.engines.finite.tree.layout import Layout
from pdgl.ir.arrays import Bools, Floats, Ints


class System(Protocol):
    def factorise(self, mass: Floats, hessian: Hessian, held: Floats) -> None:
        """`held` is by cell: the conditional along which its line costs nothing to scale."""

    def direction(self, gradient: Floats) -> Floats:
        """The change d of the entries that minimises gradient·d + ½·dᵀ·Hessian·d, and keeps the
        cliques in agreement. The gradient is used up."""


class TreeSystem:
    """Each clique is dense."""

    def __init__(self, layout: Layout, size: Ints | None = None) -> None:
        start = layout.entry_start
        self.layout, self.cliques, self.reduced = layout, len(layout.parent), np.empty(start[-1])
        self.factors = allocate(layout, start[1:] - start[:-1] if size is None else size)

    def factorise(self, mass: Floats, hessian: Hessian, held: Floats) -> None:
        factorise_tree(self.layout, mass, hessian, self.factors, 0, self.cliques)

    def direction(self, gradient: Floats) -> Floats:
        descend(self.layout, self.factors, gradient, self.reduced, 0, self.cliques, UP | DOWN)
        return gradient


class MixedSystem(TreeSystem):
    """A clique is thin if the `size` of its matrix is less than its number of entries."""

    def __init__(self, layout: Layout, nonlinear: Bools, size: Ints) -> None:
        from pdgl.engines.finite.solvers.thin import ThinClique  # Few models need its kernels.

        super().__init__(layout, size)
        thin = np.flatnonzero(size < np.diff(layout.entry_start)).tolist()
        self.last = thin[-1] + 1, self.cliques
        self.turns = [
            (before + 1, k, ThinClique(layout, nonlinear, self.factors, k))
            for before, k in zip([-1, *thin], thin, strict=False)
        ]
        """Each thin clique, after a run of dense ones."""

    def factorise(self, mass: Floats, hessian: Hessian, held: Floats) -> None:
        for start, end, clique in self.turns:
            factorise_tree(self.layout, mass, hessian, self.factors, start, end)
            clique.factorise(mass, hessian)
        factorise_tree(self.layout, mass, hessian, self.factors, *self.last)

    def direction(self, gradient: Floats) -> Floats:
        dense = self.layout, self.factors, gradient, self.reduced
        for start, end, clique in self.turns:
            descend(*dense, start, end, UP)
            clique.ascend(gradient)
        descend(*dense, *self.last, UP | DOWN)
        for start, end, clique in reversed(self.turns):
            clique.descend(gradient)
            descend(*dense, start, end, DOWN)
        return gradient
