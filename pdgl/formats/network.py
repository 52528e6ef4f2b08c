"""What the readers of Bayesian networks share: one table for each variable, checked."""

from collections.abc import Sequence

import numpy as np

from pdgl.formats import limits
from pdgl.formats.source import counted
from pdgl.ir import Arc, Error, LimitError, Location, Model, Table, Variable
from pdgl.ir.arrays import Floats
from pdgl.ir.checks import check_table_size, check_variable, log_probabilities, row_label
from pdgl.ir.errors import listed, suggestion


class Network:
    """A network being read. Each arc is named after its target. Readers add places to errors."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self._positions: dict[str, int] = {}
        self._arcs: dict[str, Arc] = {}
        self._numbers = 0

    def declare(self, name: str, states: Sequence[str]) -> None:
        if name in self.variables:
            raise Error(f"The variable {name} is declared twice. Remove one.")
        self.variables[name] = Variable(name, tuple(states))
        self._positions[name] = len(self._positions)
        check_variable(self.variables[name])

    def shape(self, child: str, parents: Sequence[str]) -> tuple[int, int]:
        """The rows and columns of a table that is about to be read."""
        scope = [*parents, child]
        for name in scope:
            if name not in self.variables:
                raise Error(f"There is no variable {name!r}. {suggestion(name, self.variables)}")
        if len(set(scope)) < len(scope):
            raise Error(f"The table of {child} names a variable twice. Name each once.")
        if child in self._arcs:
            raise Error(f"{child} has two tables. Remove one.")
        sizes = [len(self.variables[name].states) for name in scope]
        check_table_size(f"The table of {child}", sizes)
        rows = int(np.prod(sizes[:-1]))
        self._numbers += rows * sizes[-1]
        if self._numbers > limits.NUMBERS:
            raise LimitError(f"The tables hold more than the limit of {limits.NUMBERS:,} numbers.")
        return rows, sizes[-1]

    def row_name(self, child: str, parents: Sequence[str], row: int) -> str:
        label = row_label([self.variables[name] for name in parents], row)
        return f"The row of {child} for {label}" if label else f"The table of {child}"

    def define(self, child: str, parents: Sequence[str], rows: Floats) -> None:
        """Add P(child | parents), as [row, state] with the last parent varying fastest."""
        log = log_probabilities(
            rows, lambda row, fault: Error(f"{self.row_name(child, parents, row)} {fault}.")
        )
        sizes = [len(self.variables[name].states) for name in (*parents, child)]
        *sources, target = (self._positions[name] for name in (*parents, child))
        self._arcs[child] = Arc.lone(child, Table(log.reshape(1, *sizes)), sources, [target])

    def model(self, file: str) -> Model:
        if not self.variables:
            raise Error("The file declares no variables.", Location(file))
        if missing := [name for name in self.variables if name not in self._arcs]:
            message = f"There is no table for {listed(missing)}. Is the file complete?"
            raise Error(message, Location(file))
        return Model(tuple(self.variables.values()), tuple(self._arcs.values()))


def numbers(words: Sequence[str], count: int, owner: str) -> Floats:
    """Exactly `count` numbers."""
    if len(words) != count:
        raise Error(f"{owner} has {counted(len(words), 'number')} and needs {count:,}.")
    try:
        return np.array(words, dtype=np.float64)
    except ValueError as error:
        word = str(error).partition(": ")[2]
        raise Error(f"{owner} holds {word}, which is not a number.") from None
