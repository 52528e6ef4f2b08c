"""A network as it is read: a checked table for each variable, or else factors."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from pdgl.formats import limits
from pdgl.formats.source import Blame, counted
from pdgl.ir import Arc, Error, Factor, LimitError, Location, Model, Numbered, Table, Variable
from pdgl.ir.arrays import Floats
from pdgl.ir.checks import check_table_size, check_variable, log_probabilities, row_label
from pdgl.ir.errors import listed, suggestion
from pdgl.ir.names import unique_names

_SMALL = 4096
"""Numbers. Tables with fewer are normalised together, as a call to NumPy outweighs each."""


class _Given(NamedTuple):
    """A table as a file gives it."""

    scope: list[str]
    rows: Floats
    blame: AbstractContextManager[None]
    hint: str


class Network:
    """A table is named after its target, and a factor after its variables.

    Readers add places to errors.
    """

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self._positions: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._tables: dict[str, _Given] = {}
        self._factors: list[Arc] = []
        self._numbers = 0

    def declare(self, name: str, states: Sequence[str]) -> None:
        if name in self.variables:
            raise Error(f"The variable {name} is declared twice. Remove one.")
        variable = Variable(name, states if isinstance(states, Numbered) else tuple(states))
        self.variables[name], self._positions[name] = variable, len(self._positions)
        self._sizes[name] = len(states)
        check_variable(variable)

    def sizes(self, scope: Sequence[str]) -> list[int]:
        try:
            return list(map(self._sizes.__getitem__, scope))
        except KeyError as error:
            name = error.args[0]
            hint = suggestion(name, self.variables)
            raise Error(f"There is no variable {name!r}. {hint}") from None

    def reserve(self, owner: str, scope: Sequence[str]) -> int:
        """How many numbers a table over `scope` holds. Call it before allocating them."""
        sizes = self.sizes(scope)
        if len(set(scope)) < len(scope):
            raise Error(f"{owner} names a variable twice. Name each once.")
        check_table_size(owner, sizes)
        self._numbers += (count := math.prod(sizes))
        if self._numbers > limits.NUMBERS:
            raise LimitError(f"The tables hold more than the limit of {limits.NUMBERS:,} numbers.")
        return count

    def shape(self, child: str, parents: Sequence[str]) -> tuple[int, int]:
        """Reserve a table that is about to be read, and give its rows and columns."""
        count = self.reserve(f"The table of {child}", [*parents, child])
        if child in self._tables:
            raise Error(f"{child} has two tables. Remove one.")
        width = self._sizes[child]
        return count // width, width

    def rows(self, child: str, parents: Sequence[str], words: Sequence[str]) -> Floats:
        """Reserve and read a table in which the child varies fastest, as [row, state]."""
        count, width = self.shape(child, parents)
        return numbers(words, count * width, f"The table of {child}").reshape(count, width)

    def row_name(self, child: str, parents: Sequence[str], row: int) -> str:
        label = row_label([self.variables[name] for name in parents], row)
        return f"The row of {child} for {label}" if label else f"The table of {child}"

    def define(
        self,
        child: str,
        parents: Sequence[str],
        rows: Floats,
        blame: Blame | None = None,
        hint: str = "",
    ) -> None:
        """Add P(child | parents), as [row, state] with the last parent varying fastest. The numbers
        are checked at the end, and `blame` then gives an error its place."""
        self._tables[child] = _Given([*parents, child], rows, blame or nullcontext(), hint)

    def weigh(self, scope: Sequence[str], values: Floats) -> None:
        """Add a factor, with the last variable varying fastest."""
        if not scope:  # A constant is a factor that ignores its variable.
            scope = [next(iter(self.variables))]
            values = np.full(self.reserve("A constant factor", scope), values.item())
        name = ",".join(scope)
        if not (values.min() >= 0 and values.max() < math.inf):
            raise Error(f"The factor over {name} holds a number that is negative, infinite or NaN.")
        with np.errstate(divide="ignore"):
            factor = Factor(np.log(values).reshape(1, *self.sizes(scope)))
        self._factors.append(Arc.lone(name, factor, [], [self._positions[v] for v in scope]))

    def bayesian(self, where: Location | None) -> Model:
        try:
            logs = self._all_logs()
        except Error:  # One at a time, to name the first that is wrong.
            logs = {child: self._log(given) for child, given in self._tables.items()}
        if missing := [name for name in self.variables if name not in self._tables]:
            message = f"There is no table for {listed(missing)}. Give each variable one."
            raise Error(message, where)
        arcs = []
        for child, (scope, *_) in self._tables.items():
            *sources, target = map(self._positions.__getitem__, scope)
            table = Table(logs[child].reshape(1, *self.sizes(scope)))
            arcs.append(Arc.lone(child, table, sources, [target]))
        return self._model(arcs, where)

    def _all_logs(self) -> dict[str, Floats]:
        groups: dict[int | str, list[str]] = {}
        for child, given in self._tables.items():
            key = self._sizes[child] if given.rows.size < _SMALL else child
            groups.setdefault(key, []).append(child)
        logs: dict[str, Floats] = {}
        for children in groups.values():
            tables = [self._tables[child].rows for child in children]
            log = log_probabilities(np.concatenate(tables), lambda _, fault: Error(fault))
            spans = pairwise(accumulate(map(len, tables), initial=0))
            logs |= {child: log[a:b] for child, (a, b) in zip(children, spans, strict=True)}
        return logs

    def _log(self, given: _Given) -> Floats:
        *parents, child = given.scope

        def error(row: int, fault: str) -> Error:
            return Error(f"{self.row_name(child, parents, row)} {fault}.{given.hint}")

        with given.blame:
            return log_probabilities(given.rows, error)

    def markov(self, where: Location | None) -> Model:
        """A variable in no factor gets a factor of ones, since its states count towards Z."""
        used = {v for arc in self._factors for v in arc.targets[0].tolist()}
        free = [name for name, position in self._positions.items() if position not in used]
        counts = [self.reserve(f"The variable {name}", [name]) for name in free]
        for name, count in zip(free, counts, strict=True):
            self.weigh([name], np.ones(count))
        named = zip(self._factors, unique_names(arc.name for arc in self._factors), strict=True)
        arcs = [arc.named(name) for arc, name in named]
        return self._model(arcs, where)

    def _model(self, arcs: Sequence[Arc], where: Location | None) -> Model:
        if not self.variables:
            raise Error("The network declares no variables.", where)
        return Model(tuple(self.variables.values()), tuple(arcs))


def numbers(words: Sequence[str], count: int, owner: str) -> Floats:
    """Exactly `count` numbers."""
    if len(words) != count:
        raise Error(f"{owner} has {counted(len(words), 'number')} and needs {count:,}.")
    try:
        return np.array(words, dtype=np.float64)
    except ValueError as error:
        word = str(error).partition(": ")[2]
        raise Error(f"{owner} holds {word}, which is not a number.") from None
