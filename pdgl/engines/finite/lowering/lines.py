"""An arc's numbers as lines for bucket elimination, and masses by line as masses by parameter.

A **line** is a table at one slot and one state of all that is observed: what is left is over hidden
variables, in the reverse of the order in which they are summed out, with the last padded to whole
quads. All the members and rows that read the same numbers share a line.
"""

import math

import numpy as np

from pdgl.engines.quads import padded
from pdgl.ir.arrays import Floats, Ints

OBSERVED, GAPPED, HIDDEN = range(3)
"""The roles of an axis. A gapped one is a column with missing cells that only this member reads. It
gets one more state, in front, which is the sum over the others."""


class Lines:
    """The lines of some `slots` of a table of this `shape`, laid end to end from `start`.

    `order` lists the table's axes as the lines have them, and `roles` are in that order too.
    """

    def __init__(
        self, shape: tuple[int, ...], slots: Ints, order: list[int], roles: list[int], start: int
    ) -> None:
        self.slots = slice(None) if len(slots) == shape[0] else slots
        self._axes = [0, *(1 + axis for axis in order)]
        self._inverse = np.argsort(self._axes).tolist()
        self._gapped = [1 + i for i, role in enumerate(roles) if role == GAPPED]
        sizes = [shape[1 + a] + (role == GAPPED) for a, role in zip(order, roles, strict=True)]
        hidden = roles.count(HIDDEN)
        self._own = (..., slice(sizes[-1]) if hidden else 0)
        self._padding = (..., slice(sizes[-1] if hidden else 1, None))
        self._shape = [len(slots), *sizes] + [1] * (not hidden)
        self._shape[-1] = padded(self._shape[-1])
        self.strides = [math.prod(self._shape[i + 1 :]) for i in range(1 + len(order))]
        """Of the slots and then of the axes."""
        self.start, self.end = start, start + math.prod(self._shape)
        self.length = math.prod(self._shape[-max(hidden, 1) :])

    def write(self, log: Floats, power: float, logs: Floats) -> list[Floats]:
        """Put power·log in `logs`. Gives, for each gapped axis, each state's share of the sum."""
        table, shares = log[self.slots].transpose(self._axes), []
        if power != 1:
            table = power * table if power else np.zeros(table.shape)
        for axis in self._gapped:
            summed = np.logaddexp.reduce(table, axis, keepdims=True)
            shares.append(np.exp(table - np.where(summed > -math.inf, summed, 0.0)))
            table = np.concatenate([summed, table], axis)
        block = logs[self.start : self.end].reshape(self._shape)
        block[self._own], block[self._padding] = table, -math.inf
        return shares

    def read(self, mass: Floats, shares: list[Floats]) -> Floats:
        """The masses of these slots, in the table's shape."""
        table = mass[self.start : self.end].reshape(self._shape)[self._own]
        for axis, share in zip(self._gapped[::-1], shares[::-1], strict=True):
            before = (slice(None),) * axis
            table = table[*before, 1:] + share * table[*before, :1]
        return table.transpose(self._inverse)
