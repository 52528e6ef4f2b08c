"""Where work that can be done again is kept."""

from collections import OrderedDict
from typing import Any
from weakref import WeakKeyDictionary


class Cache(OrderedDict[Any, Any]):
    """A copy or a pickle of a model starts without it."""

    cost = 0
    """The size of all that it holds, where its user keeps count."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()


class WeakCache(WeakKeyDictionary[Any, Any]):
    """A cache whose entries last only as long as their keys."""

    def __reduce__(self) -> tuple[Any, ...]:
        return WeakCache, ()

    def __deepcopy__(self, memo: Any) -> "WeakCache":
        return WeakCache()
