"""A tabulation that is kept, and how to tell that another model would have the same."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.finite.memo import Same
from pdgl.engines.variational.evaluation.values import Values
from pdgl.engines.variational.tables.tabulation import Tabulation
from pdgl.ir import Arc, Computed, Factor, Guide, Model, Point, Rows, Table

CLAIMS = Table, Factor, Computed


class Remembered(NamedTuple):
    tabulation: Tabulation
    values: Values
    claims: list[Hashable]
    reals: list[Any]
    """Copies: data may share its memory with an array of the user's, so no flag tells of edits."""

    @staticmethod
    def of(tabulation: Tabulation, values: Values, old: "Remembered | None") -> "Remembered | None":
        """None if it is not known what the model's functions depend on."""
        model = tabulation.original
        if None in (claims := _claims(model)):
            return None
        reals = _reals(model)
        is_same = old is not None and _are_equal(old.reals, reals)
        copies = old.reals if old and is_same else [array.copy() for array in reals]
        return Remembered(tabulation.with_guides(model, {}), values, claims, copies)

    def has_claims_of(self, model: Model) -> bool:
        return are_alike(model, self.tabulation.original) and _claims(model) == self.claims

    def has_observations_of(self, model: Model) -> bool:
        """`model` has the same structure."""
        own = self.tabulation.original
        return _finite(model) == _finite(own) and _are_equal(self.reals, _reals(model))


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


def _finite(model: Model) -> list[object]:
    """What the model observes, but for the real values, and the type that those take."""
    found: list[object] = [None if model.like is None else (model.like.dtype, model.like.device)]
    for arc in model.arcs:
        if isinstance(arc.cpd, Rows):
            found += Same(arc.cpd.cells), Same(arc.cpd.weights)
        elif isinstance(arc.cpd, Point):
            found.append(Same(arc.cpd.states))
    return found


def _reals(model: Model) -> list[Any]:
    seen = (arc.cpd for arc in model.arcs if isinstance(arc.cpd, Point | Rows))
    return [_bits(torch.as_tensor(reals.values)) for cpd in seen for reals in cpd.reals]


def _bits(values: Tensor) -> Any:
    """Integers, so that a NaN equals itself."""
    kinds = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return values.detach().view(kinds[values.element_size()]).numpy(force=True)


def _are_equal(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(map(np.array_equal, these, those))
