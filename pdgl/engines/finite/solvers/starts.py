"""Where earlier solves ended, so that the next can begin there.

A start only saves steps. Every answer is certified afresh, so one that was left by another problem
of the same shape does no harm.
"""

from typing import NamedTuple

from pdgl.ir.arrays import Floats

_MOST_STARTS, _MOST_NUMBERS = 256, 2**22


class Starts(NamedTuple):
    """The part of `kept` that goes by `label`. Its arrays are never changed in place."""

    kept: dict[str, Floats]
    label: str = ""

    def of(self, *names: object) -> "Starts":
        return Starts(self.kept, f"{self.label}{names}")

    def recall(self) -> Floats | None:
        return self.kept.get(self.label)

    def keep(self, numbers: Floats) -> None:
        """Make room by forgetting those that were kept longest ago."""
        kept = self.kept
        last = kept.pop(self.label, None)
        kept[self.label] = numbers
        if last is None or len(last) < len(numbers):
            total = sum(map(len, kept.values()))
            while total > _MOST_NUMBERS or len(kept) > _MOST_STARTS:
                total -= len(kept.pop(next(iter(kept))))
