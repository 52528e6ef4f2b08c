"""A sum of models that is not yet laid out, to which adding takes time only for what is added."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from pdgl.dsl.arcs import Arc
from pdgl.dsl.data import Data
from pdgl.dsl.layout import Layout, Piece
from pdgl.ir import Variable
from pdgl.ir.checks import check_sharing
from pdgl.ir.merge import common_gamma
from pdgl.ir.states import same_order

if TYPE_CHECKING:
    from pdgl.dsl.pdg import PDG


@dataclass(slots=True)
class Pending:
    """`base`, which is laid out, and then the first `length` of `shared`.

    Longer sums append to `shared`. The first of them takes the one item out of `spare`, and any
    other is laid out at once.
    """

    base: "PDG | None"
    shared: list[Piece]
    length: int
    spare: list["_Contents"]

    @staticmethod
    def after(base: "PDG | None") -> "Pending":
        if base is None:
            return Pending(None, [], 0, [_Contents(_NOTHING)])
        base = copy(base)  # What is attached to it from now on is no part of the sum.
        vars(base).update(_modules=base._modules.copy(), _parameters=base._parameters.copy())
        return Pending(base, [], 0, [_Contents(base.layout)])

    def pieces(self) -> list[Piece]:
        return self.shared[: self.length]

    def plus(self, pieces: Sequence[Piece]) -> "Pending | None":
        """None unless laying the pieces out later would do just what it would do now."""
        try:
            contents = self.spare.pop()
        except IndexError:
            return None
        if not all(map(contents.takes, pieces)):
            return None
        self.shared.extend(pieces)
        return Pending(self.base, self.shared, len(self.shared), [contents])


_NOTHING = Layout([])


class _Contents:
    """What a new piece could clash with, in a layout and the pieces taken so far."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._gamma = layout, layout.gamma
        self._variables: dict[str, Variable] = {}
        self._has_plate = any(isinstance(a.cpd, Data) and a.cpd.plate for a in layout.data)

    def takes(self, piece: Piece) -> bool:
        """A name such as `p#2` is not taken, as it changes what repeats of `p` are called."""
        self._gamma = common_gamma([self._gamma, piece.gamma])
        if piece.schedule is not None or any("#" in arc.stated_name for arc in piece.arcs):
            return False
        data = [arc for arc in piece.arcs if isinstance(arc.cpd, Data)]
        if data and not self._takes_data(data, piece):
            return False
        if not all(map(self._fits, piece.variables)):
            return False
        for arc in piece.arcs if self._has_plate else ():
            check_sharing(arc.lower(), piece.variables)
        return True

    def _fits(self, variable: Variable) -> bool:
        """Whether it is new or as the sum has it, in the order of its states too."""
        if (position := self._layout.positions.get(variable.name)) is None:
            first = self._variables.setdefault(variable.name, variable)
        else:
            first = self._layout.variables[position]
        return first.space == variable.space and same_order(first.states, variable.states)

    def _takes_data(self, data: list[Arc], piece: Piece) -> bool:
        """Plain data lines up if its row variable fits and its columns are new."""
        columns = _plain_columns(data, piece.variables) if piece.lines_up else None
        if columns is None or self._columns is None or not self._columns.isdisjoint(columns):
            return False
        self._columns.update(columns)
        return True

    @cached_property
    def _columns(self) -> set[str] | None:
        return _plain_columns(self._layout.data, self._layout.variables)


def _plain_columns(data: Iterable[Arc], variables: Sequence[Variable]) -> set[str] | None:
    """The variables that the data gives; None if any of it has a plate, batches or weights."""
    columns: set[str] = set()
    for arc in data:
        cpd = arc.cpd
        if not isinstance(cpd, Data) or cpd.plate or cpd.batch or cpd.weights is not None:
            return None
        columns.update(variables[v].name for v in arc.targets[0].tolist())
    return columns
