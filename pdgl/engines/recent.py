"""What a plan has worked out for the last few structures, and the keys that it goes by."""

from collections.abc import Callable, Hashable
from typing import TypeVar

import numpy as np

_MOST_KEPT = 8

Value = TypeVar("Value")


class Recent(dict[Hashable, Value]):
    """When it is full, the oldest makes room."""

    def recall(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key not in self:
            if len(self) == _MOST_KEPT:
                del self[next(iter(self))]
            self[key] = compute()
        return self[key]


def confidence_key(confidence: object) -> Hashable:
    if isinstance(confidence, np.ndarray):
        return confidence.shape, confidence.tobytes()
    return confidence
