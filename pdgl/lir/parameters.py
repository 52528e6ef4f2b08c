"""The numbers that a problem moves: some slots of one table or factor."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pdgl.dsl.arcs import Arc
from pdgl.dsl.tables import Table
from pdgl.dsl.tabular import Tabular
from pdgl.ir.arrays import Floats


class Slots:
    """The slots of `cpd` that the moving `arcs` read. Arrays are [slot, *sources, *targets]."""

    def __init__(self, cpd: Tabular, arcs: dict[int, Arc], rates: Sequence[Floats]) -> None:
        """`arcs` go by their position in the problem, and `rates` gives χ for their members."""
        self.cpd, self.arcs = cpd, arcs
        self.name = next(iter(arcs.values())).name
        read = [arc.slots if arc.used is None else arc.used[arc.slots] for arc in arcs.values()]
        self.slots, first = np.unique(np.concatenate(read), return_index=True)
        self.rates = np.concatenate(rates)[first].reshape(-1, *[1] * len(cpd.sizes))
        self.is_tied = sum(map(len, read)) > len(self.slots)
        self.is_full = bool(self.rates.flat[0] == math.inf)
        self.changes = 0
        """How many times the numbers have been written."""
        self._places = {}
        for (position, arc), slots in zip(arcs.items(), read, strict=True):
            shown, first = np.unique(arc.slots, return_index=True)
            self._places[position] = shown, np.searchsorted(self.slots, slots[first])

    def read(self) -> Floats:
        return self.cpd.logs((self.slots,))

    def write(self, logs: Floats) -> None:
        self.cpd.write(self.slots, logs)
        self.changes += 1

    def pooled(self, statistic: Callable[[int], Floats]) -> Floats:
        """The sum over the moving arcs of a statistic that is shaped like each one's IR table."""
        total = np.zeros((len(self.slots), *self.cpd.sizes))
        for position, arc in self.arcs.items():
            shown, places = self._places[position]
            total[self.cpd.window(places, arc)] += statistic(position)[shown]
        return total

    def distance(self, old: Floats, new: Floats) -> float:
        """The largest change of a table's probability, or of a factor's log."""
        if isinstance(self.cpd, Table):
            old, new = np.exp(self.cpd.normalised(old)), np.exp(self.cpd.normalised(new))
        changed = old != new
        return float(np.abs(new[changed] - old[changed]).max(initial=0.0))


class Vector:
    """The finite entries of some slots as one vector of displacements. Zeros stay as they are."""

    def __init__(self, parts: Sequence[Slots]) -> None:
        self._parts = parts
        self._starts = [part.read() for part in parts]
        self._finite = [np.isfinite(start) for start in self._starts]
        self._stops = np.cumsum([finite.sum() for finite in self._finite])
        self.size = int(self._stops[-1])

    def pack(self, arrays: Sequence[Floats]) -> Floats:
        return np.concatenate([a[finite] for a, finite in zip(arrays, self._finite, strict=True)])

    def move_to(self, displacement: Floats) -> None:
        pieces = np.split(displacement, self._stops[:-1])
        for i, part in enumerate(self._parts):
            logs = self._starts[i].copy()
            logs[self._finite[i]] += pieces[i]
            part.write(logs)
