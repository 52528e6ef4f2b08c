"""Work that a plan repeats only when its inputs change."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Same:
    """A key that stands for an object's identity, and keeps the object alive."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and self.thing is other.thing

    def __hash__(self) -> int:
        return id(self.thing)


class Memo:
    """The last two results of each stage: full control alternates a model with a loosened one."""

    def __init__(self) -> None:
        self._recent: dict[Hashable, list[tuple[object, Any]]] = {}

    def recall(self, stage: Hashable, key: object, compute: Callable[[], Value]) -> Value:
        recent = self._recent.setdefault(stage, [])
        for known, value in recent:
            if known == key:
                return value
        del recent[:-1]
        recent.append((key, compute()))
        return recent[-1][1]

    def borrow(self, other: "Memo", stage: Hashable) -> None:
        """Share `other`'s results of a stage whose keys say all that they depend on."""
        self._recent[stage] = other._recent.setdefault(stage, [])
