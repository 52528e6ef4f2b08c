"""Whether a model is linear-Gaussian, and which of its arcs are about hidden numbers."""

import math
from collections.abc import Callable

import numpy as np

from pdgl.engines.finite.memo import Memo
from pdgl.engines.variational.evaluation.values import Recipes
from pdgl.engines.variational.lowering.datasets import DataSet
from pdgl.engines.variational.lowering.members import Refusal
from pdgl.ir import Arc, Density, Deterministic, Guide, Independence, Model, Point, Rows, Space
from pdgl.ir.arrays import Bools, Ints
from pdgl.ir.errors import listed


class NotGaussian(Refusal):
    def __init__(self, reason: str) -> None:
        super().__init__(f"The Gaussian engine cannot take this model: {reason}.")


class Outline:
    """`varying` has, for each arc that the engine takes, which of its sources are `hidden`.
    The `others` touch nothing hidden.

    A column of data with missing numbers counts as hidden. The `common` variables are the hidden
    ones that all the rows share, and the arcs in `once` touch only shared variables.
    """

    def __init__(self, model: Model, sets: list[DataSet]) -> None:
        self._model, arcs = model, model.arcs
        if len(sets) > 1 or (sets and not sets[0].hard):
            raise NotGaussian("it has soft data, or more than one data set")
        if apart := [arc.name for arc in arcs if isinstance(arc.cpd, Guide | Independence)]:
            raise NotGaussian(f"{apart[0]} restricts the form of the answer")
        self.points = [i for i, arc in enumerate(arcs) if isinstance(arc.cpd, Point)]
        claims = {i: arc for i, arc in enumerate(arcs) if not isinstance(arc.cpd, Point | Rows)}
        spaces = [variable.space for variable in model.variables]
        _, first, self._kind = np.unique([*map(id, spaces)], return_index=True, return_inverse=True)
        self._spaces = [spaces[v] for v in first.tolist()]
        self.hidden = self._hidden(list(claims.values()), sets)

        self.varying: dict[int, list[bool]] = {}
        for i, arc in claims.items():
            varying = [bool(self.hidden[column].any()) for column in arc.sources.T]
            is_hidden = any(varying) or bool(self.hidden[arc.targets].any())
            if all(spaces[v] for v in arc.targets[0]) and _may_be_affine(arc, varying, is_hidden):
                self.varying[i] = varying
            elif is_hidden:
                raise NotGaussian(f"{arc.name} is not known to be linear-Gaussian")
        if not self.varying:
            raise NotGaussian("it has no Gaussian arc")
        self.others = [i for i in range(len(arcs)) if i not in self.varying]
        self.sizes = self._by_variable(lambda space: math.prod(space.shape))
        self.recipes: Recipes = {}
        self.memo = Memo()

        shared = self._by_variable(lambda space: bool(sets) and space.shared) > 0
        self.common, self.once = shared & self.hidden, set[int]()
        if self.common.any() and not (sets[0].plate and _is_whole(sets[0], model)):
            raise NotGaussian(f"{self._names(self.common)} needs all the rows at once, as Points")
        for i in self.varying if sets else ():
            once = shared[arcs[i].sources].all(axis=1) & shared[arcs[i].targets].all(axis=1)
            if once.any() != once.all():
                raise NotGaussian(f"only some members of {arcs[i].name} are shared by the rows")
            self.once.update([i] * bool(once.any()))

    def by_shape(self, variables: Ints) -> dict[tuple[int, ...], Ints]:
        """Some real variables, by their shapes."""
        shapes = list(dict.fromkeys(space.shape for space in self._spaces if space))
        number = self._by_variable(lambda space: shapes.index(space.shape))[variables]
        return {shape: own for i, shape in enumerate(shapes) if len(own := variables[number == i])}

    def _by_variable(self, describe: Callable[[Space], int]) -> Ints:
        """0 for a finite one. The members of an array share one space, which is described once."""
        return np.array([describe(s) if s else 0 for s in self._spaces], np.int64)[self._kind]

    def _hidden(self, claims: list[Arc], sets: list[DataSet]) -> Bools:
        model = self._model
        observed = np.zeros(len(model.variables), dtype=np.int64)
        touched, partial = np.zeros((2, len(observed)), dtype=bool)
        for arc in claims:
            touched[arc.sources] = touched[arc.targets] = True
        for arc in model.arcs:
            if isinstance(arc.cpd, Point | Rows):
                observed[arc.targets] += 1
        for data in sets:
            observed[data.index], partial[list(data.partial)] = 1, True
        if (twice := observed > 1).any():
            raise NotGaussian(f"{self._names(twice)} is observed twice")
        hidden = partial | (touched & (observed == 0))
        whole_line = self._by_variable(lambda space: space.support == "real") > 0
        if (others := hidden & ~(whole_line & touched)).any():
            raise NotGaussian(f"{self._names(others)} is hidden, and is not a Gaussian's real")
        return hidden

    def _names(self, variables: Bools) -> str:
        return listed(self._model.variables[v].name for v in np.flatnonzero(variables))


def check_confidences(model: Model, outline: Outline) -> None:
    """F must be convex, and at γ = 0 stay so in the limit from above."""
    gamma = model.effective_gamma
    for i in [*outline.varying, *outline.points]:
        arc = model.arcs[i]
        if isinstance(arc.cpd, Point | Deterministic):
            takes = np.all(arc.beta > 0)
        else:
            least = np.maximum(gamma * arc.alpha * (1 - 1e-12), 0)
            takes = np.all((arc.beta >= least) & ((arc.beta > 0) | (arc.alpha <= 0)))
        if not takes:
            raise NotGaussian(f"{arc.name} needs a beta above 0, and of at least gamma·alpha")


def _may_be_affine(arc: Arc, varying: list[bool], is_hidden: bool) -> bool:
    """With hidden targets and no hidden source, what the function returns will tell."""
    cpd = arc.cpd
    if not isinstance(cpd, Density | Deterministic):
        return False
    return (is_hidden and not any(varying)) or bool(cpd.is_affine and cpd.is_affine(varying))


def _is_whole(data: DataSet, model: Model) -> bool:
    return data.part.places is not None and data.part.total == len(
        model.variables[data.index].states
    )
