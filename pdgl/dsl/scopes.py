"""From what stands at the two ends of an arrow to the variables of each member of its arc."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pdgl.dsl.variables import Var, VarArray
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.errors import listed

End = tuple[Var | VarArray, ...]
"""One end of an arc."""


@dataclass(frozen=True)
class Scope:
    """The variables of a new arc: `columns[member, position]` indexes `variables`."""

    variables: list[Variable]
    columns: Ints
    source_count: int
    shape: tuple[int, ...] = ()
    """The shape of the family; none for a joint arc."""
    targets: End = ()
    """The targets of a joint arc, as they were written."""

    @classmethod
    def joint(cls, sources: End, targets: End) -> "Scope":
        """One arc over all the variables, those in arrays included."""
        before, after = _flatten(sources), _flatten(targets)
        columns = np.arange(len(before) + len(after))[None]
        return cls(before + after, columns, len(before), (), targets)

    @classmethod
    def family(cls, sources: End, targets: End) -> "Scope":
        """One arc for each member of the arrays, which broadcast against each other."""
        arrays = [part for part in sources + targets if isinstance(part, VarArray)]
        if not arrays:
            return cls.joint(sources, targets)
        try:
            shape = np.broadcast_shapes(*(array.shape for array in arrays))
        except ValueError:
            shapes = " and ".join(f"{array.name} has the shape {array.shape}" for array in arrays)
            raise Error(
                f"The arrays of a family must line up, but {shapes}. Slice them to one shape, "
                "or write tuple(array) for one joint arc."
            ) from None
        variables: list[Variable] = []
        columns = np.empty((math.prod(shape), len(sources + targets)), dtype=np.int64)
        for position, part in enumerate(sources + targets):
            columns[:, position] = len(variables)
            if isinstance(part, Var):
                variables.append(part.ir)
            else:
                picks = np.broadcast_to(part.picks, shape).ravel()
                used, places = np.unique(picks, return_inverse=True)
                columns[:, position] += places
                variables.extend(map(part.members.__getitem__, used.tolist()))
        return cls(variables, columns, len(sources), shape)

    @property
    def axes(self) -> list[Variable]:
        """The variables of the first member."""
        return [self.variables[i] for i in self.columns[0].tolist()]

    @property
    def arrays(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array among a joint arc's targets."""
        return {part.name: part.shape for part in self.targets if isinstance(part, VarArray)}

    def slots(self, name: str, grid: Ints, index: tuple[Any, ...] | None) -> Ints:
        """The slot that each member reads, where `grid` has them along a cpd's leading axes."""
        if not (grid.ndim or self.shape or index):
            return grid.reshape(1)
        try:
            return np.broadcast_to(grid[index or ()], self.shape).flatten()
        except (IndexError, TypeError, ValueError) as error:
            picked = "" if index is None else f", and its index does not fit ({error})"
            raise Error(
                f"{name} has leading axes of shape {grid.shape}, for {self}{picked}. Index its "
                "numbers [*sources, *targets], with leading axes only for the members of a family."
            ) from None

    def __str__(self) -> str:
        names = [
            f"{v.name} ({f'shape {v.space.shape}' if v.space else f'{len(v.states)} states'})"
            for v in self.axes
        ]
        sources, targets = names[: self.source_count], names[self.source_count :]
        family = f"a family of shape {self.shape} like " if self.shape else ""
        return family + ", ".join(targets) + (f" given {', '.join(sources)}" if sources else "")


def label(end: End) -> str:
    """The variables' names, as an arc's default name spells them."""
    return listed([part.name for part in end]).replace(", ", ",")


def _flatten(end: End) -> list[Variable]:
    return [v.ir for part in end for v in (part if isinstance(part, VarArray) else (part,))]
