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
from pdgl.dsl.layout import Layout, Piece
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
    given: Any = parts
    if len(parts) == 1 and isinstance(parts[0], Iterable) and not isinstance(parts[0], Operand):
        given = parts[0]
    models = list(given)
    whole = PDG(models)
    groups = _groups(whole.layout, [len(part.arcs) for part in models])
    if not groups:
        raise Error("independent needs some arcs, as in independent(hard(p) >> X, hard(q) >> Y).")
    claim = ir.Independence(np.unique(list(groups.values()), return_inverse=True)[1])
    added = Arc.hard_on(name, Independent(claim, name), list(groups), alpha=0.0)
    return collected(PDG.laid_out([Piece(whole.layout.variables, [added])], whole))


def _groups(layout: Layout, sizes: list[int]) -> dict[int, int]:
    """A number for each target, the same for those that are drawn together. The row variable
    stands for the targets of data. `sizes` counts the arcs of each part."""
    groups: dict[int, int] = {}
    givers: dict[int, tuple[Arc, int]] = {}
    for arc, part in zip(layout.arcs.values(), np.repeat(range(len(sizes)), sizes), strict=True):
        if isinstance(arc.cpd, Independent):
            continue
        is_data = isinstance(arc.cpd, Data)
        _check(arc, is_data)
        for member in (arc.sources if is_data else arc.targets).tolist():
            group = len(groups)
            for variable in member:
                first, first_part = givers.setdefault(variable, (arc, part))
                lines_up = is_data and first_part == part
                if groups.setdefault(variable, group) != group and not lines_up:
                    raise _joined(first, arc, layout.variables[variable].name, is_data)
    return groups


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
