"""Variables. A variable is known by its name, and so is each state of a finite one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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


_ONE_STATE = Numbered(1)


@dataclass(frozen=True)
class Space:
    """The values of a real variable: tensors of one shape.

    `support` spells the constraint, as in "positive" or "interval(0, 1)", and `constraint` is
    torch's object for it, which a model read from a file lacks. A `shared` variable has one value
    for all rows of data.
    """

    shape: tuple[int, ...] = ()
    support: str = "real"
    shared: bool = False
    constraint: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Variable:
    """The members of an array are variables named `Z[0]`, `Z[1]`, ….

    A real variable has a `space`, and one nominal state, so that it adds nothing to a table.
    """

    name: str
    states: tuple[str, ...] | Numbered
    space: Space | None = None

    @classmethod
    def real(cls, name: str, space: Space) -> "Variable":
        return cls(name, _ONE_STATE, space)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one value. A finite variable's value is a position, and so has no axes."""
        return () if self.space is None else self.space.shape

    @property
    def is_shared(self) -> bool:
        """Whether it is real, with one value for all rows of data."""
        return self.space is not None and self.space.shared

    def position(self, state: str) -> int:
        """The index of `state` along this variable's axis."""
        if state not in self.states:
            raise Error(f"{self.name} has no state {state!r}. Its states: {listed(self.states)}.")
        return self.states.index(state)
