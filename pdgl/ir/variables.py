"""Finite variables. A variable is known by its name, and so is each of its states."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pdgl.ir.errors import Error, listed


@dataclass(frozen=True)
class Numbered(Sequence[str]):
    """The states "0", "1", …, without a string for each: a row variable can have millions."""

    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        found = range(self.size)[index]
        return tuple(map(str, found)) if isinstance(found, range) else str(found)


@dataclass(frozen=True)
class Variable:
    """A finite variable. The members of an array are variables named `Z[0]`, `Z[1]`, …."""

    name: str
    states: tuple[str, ...] | Numbered

    def position(self, state: str) -> int:
        """The index of `state` along this variable's axis."""
        if state not in self.states:
            raise Error(f"{self.name} has no state {state!r}. Its states: {listed(self.states)}.")
        return self.states.index(state)
