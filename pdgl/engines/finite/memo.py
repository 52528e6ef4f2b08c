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
    """The latest result of each stage."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, tuple[object, Any]] = {}

    def recall(self, stage: Hashable, key: object, compute: Callable[[], Value]) -> Value:
        if stage not in self._latest or self._latest[stage][0] != key:
            self._latest[stage] = key, compute()
        return self._latest[stage][1]
