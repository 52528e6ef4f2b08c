"""A tabulation that is kept, and how to tell that another model would have the same."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import torch

from pdgl.engines.checksums import checksum
from pdgl.engines.finite.memo import Same
from pdgl.engines.variational.evaluation.values import Values
from pdgl.engines.variational.lowering.survey import CLAIMS
from pdgl.engines.variational.tables.tabulation import Tabulation
from pdgl.ir import Arc, Computed, Factor, Guide, Model, Point, Rows, Table


class Remembered(NamedTuple):
    tabulation: Tabulation
    values: Values
    claims: list[Hashable]
    observations: list[object]

    @staticmethod
    def of(tabulation: Tabulation, values: Values) -> "Remembered | None":
        """None if it is not known what the model's functions depend on."""
        model = tabulation.original
        if None in (claims := _claims(model)):
            return None
        return Remembered(tabulation.with_guides(model, {}), values, claims, _observations(model))

    def has_claims_of(self, model: Model) -> bool:
        return are_alike(model, self.tabulation.original) and _claims(model) == self.claims

    def has_observations_of(self, model: Model) -> bool:
        """`model` has the same structure."""
        return _observations(model) == self.observations


def are_alike(one: Model, other: Model) -> bool:
    """Whether their claims differ in no more than their numbers and functions."""
    if (len(one.arcs), one.gamma) != (len(other.arcs), other.gamma):
        return False
    return (one.variables is other.variables or one.variables == other.variables) and all(
        _fields(a) == _fields(b) or structure_of(a) == structure_of(b)
        for a, b in zip(one.arcs, other.arcs, strict=True)
        if isinstance(a.cpd, CLAIMS) or isinstance(b.cpd, CLAIMS)
    )


def structure_of(arc: Arc) -> tuple[object, ...]:
    """All that a survey reads of an arc that is no observation."""
    arrays = map(np.asarray, (arc.sources, arc.targets, arc.beta, arc.alpha))
    return _kind(arc), *((array.shape, array.tobytes()) for array in arrays)


def _fields(arc: Arc) -> tuple[object, ...]:
    return _kind(arc), *map(id, (arc.sources, arc.targets, arc.beta, arc.alpha))


def _kind(arc: Arc) -> tuple[type, bool]:
    return type(arc.cpd), getattr(arc.cpd, "claims", None) is None


def _claims(model: Model) -> list[Hashable]:
    """For each arc that is no observation or guide, what decides it, or else None."""
    found: list[Hashable] = []
    for arc in model.arcs:
        if isinstance(arc.cpd, Computed):
            found.append(arc.cpd.digest and arc.cpd.digest())
        elif isinstance(arc.cpd, Table | Factor):
            found += Same(arc.cpd), Same(arc.slots)
        elif not isinstance(arc.cpd, Point | Rows | Guide):
            found.append(None)
    return found


def _observations(model: Model) -> list[object]:
    """Real values may share their memory with an array of the user's, so no flag tells of edits."""
    found: list[object] = [None if model.like is None else (model.like.dtype, model.like.device)]
    for cpd in (arc.cpd for arc in model.arcs if isinstance(arc.cpd, Point | Rows)):
        found += map(Same, (cpd.cells, cpd.weights) if isinstance(cpd, Rows) else (cpd.states,))
        for values in (torch.as_tensor(reals.values).detach() for reals in cpd.reals):
            found += values.dtype, checksum(values.double().numpy(force=True).ravel())
    return found
