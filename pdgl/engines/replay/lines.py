"""The lines of a tape."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pdgl.engines.replay.afresh import Role
from pdgl.engines.replay.operations import name_of


@dataclass(frozen=True)
class Slot:
    """It stands for a tensor, or as `MODEL` for the model."""

    number: int


MODEL = Slot(-1)


class Operation(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: Slot | list[Slot] | None
    is_followed: bool
    """By autograd."""
    draws: bool = False

    def operands(self) -> Iterator[Slot]:
        """The tensors whose numbers it reads."""
        makes_new = name_of(self.function).startswith("new_")
        return _slots_in([*self.arguments[makes_new:], *self.keywords.values()])


class Fresh(NamedTuple):
    """A call through `afresh`, whose result must have this form."""

    role: Role
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    results: list[Slot]
    form: Hashable
    is_followed: bool


class Check(NamedTuple):
    """The tensor must hold these numbers, as `tolist` gives them."""

    tensor: Slot
    numbers: Any


class Same(NamedTuple):
    """Two slots must hold one tensor."""

    first: Slot
    second: Slot


Line = Operation | Fresh | Check | Same


def _slots_in(value: Any) -> Iterator[Slot]:
    if isinstance(value, Slot):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _slots_in(item)
