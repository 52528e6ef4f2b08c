"""The states that the cells of a .pdgl file name."""

import itertools
import math
import re
from collections.abc import Sequence
from functools import cached_property

from pdgl.formats.language import tree, words
from pdgl.formats.source import Source, counted
from pdgl.formats.spellings import Cells
from pdgl.ir import Numbered, Variable
from pdgl.ir.errors import listed, suggestion

NO_CLAIM = "?"


class States:
    """Finds the states that a line of cells names, one for each of `variables`."""

    def __init__(
        self, source: Source, variables: Sequence[Variable], *, gaps: bool = False
    ) -> None:
        self.source, self.variables, self._gaps = source, variables, gaps
        self.size = math.prod(len(variable.states) for variable in variables)

    @cached_property
    def _known(self) -> list[dict[str, int]]:
        """For each variable, the position of each spelling that has been met or is likely."""
        each = [{NO_CLAIM: -1} if self._gaps else {} for _ in self.variables]
        for known, variable in zip(each, self.variables, strict=True):
            if isinstance(variable.states, tuple):
                known.update(zip(map(words.spell, variable.states), itertools.count()))
        return each

    @cached_property
    def labels(self) -> list[str]:
        """The usual spelling of each joint state."""
        spelled = [map(words.spell, variable.states) for variable in self.variables]
        return list(map(", ".join, itertools.product(*spelled)))

    @cached_property
    def _cells(self) -> list[Cells]:
        return [Cells(variable) for variable in self.variables]

    def is_else(self, label: tree.Text) -> bool:
        """`Else` is the keyword too, unless it can be a state."""
        if label.raw.lower() != "else":
            return False
        return label.raw == "else" or not any(
            cells.find(label.raw) is not None or cells.doubt(label.raw) for cells in self._cells
        )

    def each(self, line: tree.Text) -> list[int]:
        try:
            return [k[cell] for k, cell in zip(self._known, words.spellings(line), strict=True)]
        except (KeyError, ValueError):
            cells = words.cells(line)
        if len(cells) != len(self.variables):
            raise self.source.error(
                line.at,
                f"This names {counted(len(cells), 'state')} and needs one for each of: "
                f"{listed(variable.name for variable in self.variables)}.",
            )
        for i, (known, cell) in enumerate(zip(self._known, cells, strict=True)):
            if cell.raw not in known:
                known[cell.raw] = self._find(i, cell)
        return [known[cell.raw] for known, cell in zip(self._known, cells, strict=True)]

    def _find(self, i: int, cell: tree.Text) -> int:
        """A state may be spelled as in a CSV file."""
        variable, name = self.variables[i], words.name(self.source, cell)
        if not (name.isdecimal() and isinstance(variable.states, Numbered)):
            position = self._cells[i].find(name)
            if position is not None and (position >= 0 or (self._gaps and name.strip())):
                return position
        return find_state(self.source, variable, cell)

    def flat(self, line: tree.Text) -> int:
        """The position of the joint state, with the last variable varying fastest."""
        position = 0
        for variable, state in zip(self.variables, self.each(line), strict=True):
            position = position * len(variable.states) + state
        return position


def find_state(source: Source, variable: Variable, text: tree.Text) -> int:
    name, states = words.name(source, text), variable.states
    if isinstance(states, Numbered):
        if re.fullmatch("0|[1-9][0-9]{0,17}", name) and int(name) < len(states):
            return int(name)
    elif name in states:
        return states.index(name)
    hint = suggestion(name, states)
    hint += f" Its states: {listed(states)}." if hint.startswith("Did") else ""
    raise source.error(text.at, f"{variable.name} has no state {name!r}. {hint}")
