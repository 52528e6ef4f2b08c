"""Arrays as the key of a dict."""

from collections.abc import Hashable

from pdgl.ir.arrays import Ints

_HASHED = 512  # bytes at each end of an array


class Contents:
    """Equal for equal numbers. Comparing long arrays is much quicker than hashing all of them."""

    def __init__(self, *arrays: Ints) -> None:
        self._parts = [array.tobytes() for array in arrays]
        self._hash = hash(tuple([(len(p), p[:_HASHED], p[-_HASHED:]) for p in self._parts]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contents) and self._parts == other._parts

    def __hash__(self) -> int:
        return self._hash


def key_of(array: Ints) -> Hashable:
    """A short array's own bytes are the quicker key."""
    return array.tobytes() if array.nbytes <= 16 * _HASHED else Contents(array)
