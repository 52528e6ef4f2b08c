"""`independent`, which says that some hard arcs draw their targets apart."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from pdgl import ir
from pdgl.dsl.arcs import Arc, fixed
from pdgl.dsl.collecting import collected
from pdgl.dsl.cpds import Cpd, Guide
from pdgl.dsl.data import Data
from pdgl.dsl.layout import Piece
from pdgl.dsl.operands import Operand
from pdgl.dsl.pdg import PDG
from pdgl.ir import Error


class Independent(Cpd):
    """The cpd of the arc that `independent` adds."""

    default_beta, default_alpha = math.inf, 0.0

    def __init__(self, claim: ir.Independence, name: str | None = None) -> None:
        super().__init__(name)
        self.claim = claim

    def lower(self, arc: Arc) -> ir.Cpd:
        return self.claim


def independent(*parts: PDG | Iterable[PDG], name: str = "independent") -> PDG:
    """The sum of `parts`, whose arcs are hard and have no sources, with their targets independent.

    Hard arcs alone fix each marginal and leave the joint free. The members of a family count as
    separate arcs, and data whose rows line up as one.

    >>> from pdgl import Table, Var, hard
    >>> list(independent(hard(Table()) >> Var("A", 2), hard(Table()) >> Var("B", 2)).arcs)
    ['A', 'B', 'independent']
    """
    is_list = (
        len(parts) == 1 and isinstance(parts[0], Iterable) and not isinstance(parts[0], Operand)
    )
    given: Any = parts[0] if is_list else parts
    models = list(given)
    whole = PDG(models)
    layout, sizes = whole.layout, [len(part.arcs) for part in models]
    owners: dict[int, tuple[int, Arc, int]] = {}
    """For each variable, its group, its arc and the part that holds that."""
    for arc, part in zip(layout.arcs.values(), np.repeat(range(len(sizes)), sizes), strict=True):
        if isinstance(arc.cpd, Independent):
            continue
        is_data = isinstance(arc.cpd, Data)
        _check(arc, is_data)
        for member in (arc.sources if is_data else arc.targets).tolist():
            group = len(owners)
            for variable in member:
                _, other, place = owners.setdefault(variable, (group, arc, part))
                if owners[variable][0] != group and not (is_data and place == part):
                    raise _joined(other, arc, layout.variables[variable].name, is_data)
    if not owners:
        raise Error("independent needs some arcs, as in independent(hard(p) >> X, hard(q) >> Y).")
    groups = np.unique([group for group, _, _ in owners.values()], return_inverse=True)[1]
    targets, slots = np.array([list(owners)]), np.zeros(1, dtype=np.int64)
    claim = Independent(ir.Independence(groups), name)
    added = Arc(name, claim, targets[:, :0], targets, slots, math.inf, 0.0, (), name)
    return collected(PDG.of([Piece(layout.variables, [added])], whole))


def _check(arc: Arc, is_data: bool) -> None:
    if arc.sources.size and not is_data:
        raise Error(
            f"independent takes arcs with no sources, and {arc.name} has some. "
            "Add it to the model outside independent(…)."
        )
    if isinstance(arc.cpd, Guide) or not np.all(fixed(arc.beta) == math.inf):
        raise Error(
            f"independent takes hard arcs that state a distribution, and {arc.name} is not one. "
            "Write hard(p) >> X, or add it to the model outside independent(…)."
        )


def _joined(first: Arc, second: Arc, variable: str, is_data: bool) -> Error:
    names = f"{first.name} and {second.name}"
    if is_data:
        return Error(
            f"The rows of {names} line up, so they are not independent. Give each its own `index`."
        )
    return Error(f"{names} both give {variable}, so they cannot be independent. Leave one out.")
