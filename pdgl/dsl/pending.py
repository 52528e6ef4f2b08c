"""A sum of models that is not yet laid out, to which adding takes time only for what is added."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pdgl.dsl.data import Data, Points
from pdgl.dsl.layout import Piece
from pdgl.ir import Variable
from pdgl.ir.checks import check_sharing
from pdgl.ir.states import same_order

if TYPE_CHECKING:
    from pdgl.dsl.pdg import PDG


@dataclass(slots=True)
class Pending:
    """`base`, which is laid out, and then the first `length` of `shared`.

    Longer sums append to `shared`. The first of them takes the one item out of `spare`, which
    holds the variables of these pieces by name, and any other is laid out at once.
    """

    base: "PDG | None"
    shared: list[Piece]
    length: int
    spare: list[dict[str, Variable]]

    @staticmethod
    def after(base: "PDG | None") -> "Pending":
        return Pending(base, [], 0, [{}])

    def pieces(self) -> list[Piece]:
        return self.shared[: self.length]

    def plus(self, pieces: Sequence[Piece]) -> "Pending | None":
        """None unless laying the pieces out later would do just what it would do now."""
        try:
            known = self.spare.pop()
        except IndexError:
            return None
        if not all(_is_plain(piece) and self._agrees(piece, known) for piece in pieces):
            return None
        if self.base is not None and any(isinstance(a.cpd, Points) for a in self.base.layout.data):
            for piece in pieces:
                for arc in piece.arcs:
                    check_sharing(arc.lower(), piece.variables)
        self.shared.extend(pieces)
        return Pending(self.base, self.shared, len(self.shared), [known])

    def _agrees(self, piece: Piece, known: dict[str, Variable]) -> bool:
        """Whether its variables are as the sum has them, in the order of their states too."""
        layout = None if self.base is None else self.base.layout
        for variable in piece.variables:
            if layout is not None and variable.name in layout.positions:
                first = layout.variables[layout.positions[variable.name]]
            else:
                first = known.setdefault(variable.name, variable)
            if first is not variable and not (
                first.space == variable.space and same_order(first.states, variable.states)
            ):
                return False
        return True


def _is_plain(piece: Piece) -> bool:
    """Whether it has nothing else that can clash, and no name that a repeat could be given."""
    if piece.gamma is not None or piece.schedule is not None:
        return False
    return not any(isinstance(arc.cpd, Data) or "#" in arc.stated_name for arc in piece.arcs)
