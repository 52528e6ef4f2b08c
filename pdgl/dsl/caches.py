"""Where work that can be done again is kept."""

from collections import OrderedDict
from typing import Any


class Cache(OrderedDict[Any, Any]):
    """A copy or a pickle of a model starts without it."""

    cost = 0
    """The size of all that it holds, where its user keeps count."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()
