"""The numbers that a problem moves: slots of a table or factor, or of any other parameter."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl.dsl.arcs import Arc
from pdgl.dsl.tables import Table
from pdgl.dsl.tabular import Tabular
from pdgl.dsl.tensors import as_array
from pdgl.ir import Error
from pdgl.ir.arrays import Floats, Ints
from pdgl.lir.displacement import displacement, largest_change
from pdgl.lir.table_rows import largest_shift

_FULL, _ONLY_SLOT = np.array([math.inf]), np.zeros(1, dtype=np.int64)


class Changing(ABC):
    """Numbers that remember their start, from their first change in a step until `commit`."""

    changes = 0
    """How many times they have been written."""
    _start: Any = None
    _moved: float | None = 0.0

    @abstractmethod
    def snapshot(self) -> Any:
        """An exact copy, for `write`."""

    @abstractmethod
    def ruined(self) -> Error:
        """The error for a step that has made them invalid."""

    @abstractmethod
    def _store(self, numbers: Any) -> None: ...

    @abstractmethod
    def _distance_from(self, start: Any) -> float:
        """How far they are from a snapshot; not finite if they have become invalid."""

    def _remembered(self) -> Any:
        return self.snapshot()

    def write(self, numbers: Any) -> None:
        self.will_change()
        self._store(numbers)

    def will_change(self) -> None:
        """Call this before changing them in place."""
        if self._start is None:
            self._start = self._remembered()
        self.changes += 1
        self._moved = None

    def moved(self) -> float:
        """How far the step has moved them. It is an error to have made them invalid."""
        if self._moved is None:
            self._moved = self._distance_from(self._start)
        if not self._moved < math.inf:
            raise self.ruined()
        return self._moved

    def undo(self) -> None:
        if self._start is not None:
            self.write(self._start)

    def commit(self) -> None:
        self._start, self._moved = None, 0.0


class Part(Changing):
    """Some `slots` of one parameter, each with its χ. Arrays are [slot, *sizes]."""

    is_plain = False
    """Whether an optimiser's change to the parameter can be kept just as it is."""

    def __init__(self, name: str, slots: Ints, sizes: tuple[int, ...], rates: Floats) -> None:
        self.name, self.slots, self.sizes = name, slots, sizes
        self.rates, self.rate = rates.reshape(-1, *[1] * len(sizes)), float(rates.max())
        self.is_full = self.rate == math.inf

    @abstractmethod
    def parameter(self) -> Tensor:
        """The whole tensor that holds the slots."""

    def read(self) -> Floats:
        return self.within(self.parameter())

    def within(self, whole: Tensor) -> Floats:
        """A copy of these slots of a tensor that is shaped like the parameter."""
        return as_array(whole.to_dense()).reshape(-1, *self.sizes)[self.slots]

    def ruined(self) -> Error:
        return Error(f"The step made {self.name} infinite or NaN. Lower its control.")


class Slots(Part):
    """The slots of a table or factor that the moving `arcs` read, as logs in NumPy."""

    def __init__(self, cpd: Tabular, arcs: dict[int, Arc], rates: Sequence[Floats]) -> None:
        """`arcs` go by their position in the problem, and `rates` gives χ for their members."""
        self.cpd, self.arcs = cpd, arcs
        read = [arc.slots if arc.used is None else arc.used[arc.slots] for arc in arcs.values()]
        slots, first = np.unique(np.concatenate(read), return_index=True)
        name = next(iter(arcs.values())).name
        super().__init__(name, slots, cpd.sizes, np.concatenate(rates)[first])
        self.is_tied = sum(map(len, read)) > len(self.slots)
        self.width = math.prod(cpd.sizes[cpd.source_count :])
        """The numbers in a row of the table."""
        self._places = {}
        for (position, arc), slots in zip(arcs.items(), read, strict=True):
            shown, first = np.unique(arc.slots, return_index=True)
            self._places[position] = shown, np.searchsorted(self.slots, slots[first])

    def parameter(self) -> Tensor:
        return self.cpd.parameter()

    def read(self) -> Floats:
        return self.cpd.logs((self.slots,))

    def snapshot(self) -> Floats:
        return self.read()

    def pooled(self, statistic: Callable[[int], Floats]) -> Floats:
        """The sum over the moving arcs of a statistic that is shaped like each one's IR table."""
        total = np.zeros((len(self.slots), *self.cpd.sizes))
        for position, arc in self.arcs.items():
            shown, places = self._places[position]
            if arc.orders is None and len(places) == len(total):  # Both are in order.
                total += statistic(position).take(shown, 0)
            else:
                total[self.cpd.window(places, arc)] += statistic(position)[shown]
        return total

    def distance(self, old: Floats, new: Floats) -> float:
        """The largest change of a table's probability, or of a factor's log."""
        if isinstance(self.cpd, Table):
            return largest_shift(old.ravel(), new.ravel(), self.width)
        return largest_change(old, new)

    def _store(self, numbers: Floats) -> None:
        self.cpd.write(self.slots, numbers)

    def _distance_from(self, start: Floats) -> float:
        end = self.read()
        is_checked = isinstance(self.cpd, Table) or (end < math.inf).all()
        return self.distance(start, end) if is_checked else math.nan


class Movable(Part):
    """Any other parameter, kept in torch: all of it, or some slots along its `leading` axes."""

    _spare: Tensor | None = None

    def __init__(
        self,
        name: str,
        parameter: Tensor,
        rates: Floats = _FULL,
        slots: Ints = _ONLY_SLOT,
        leading: tuple[int, ...] = (),
    ) -> None:
        super().__init__(name, slots, tuple(parameter.shape[len(leading) :]), rates)
        self._parameter, self.leading = parameter, leading
        self._index = np.unravel_index(slots, leading) if len(slots) < math.prod(leading) else ()
        self.is_plain = not self._index and (not leading or bool((rates == self.rate).all()))

    @staticmethod
    def joined(parts: Sequence["Movable"]) -> "Movable":
        """All of these parts of one parameter, which have no slot in common."""
        slots = np.concatenate([part.slots for part in parts])
        rates, order = np.concatenate([part.rates.ravel() for part in parts]), slots.argsort()
        first = parts[0]
        return Movable(first.name, first.parameter(), rates[order], slots[order], first.leading)

    def parameter(self) -> Tensor:
        return self._parameter

    def snapshot(self) -> Tensor:
        return self._numbers().clone()

    def _remembered(self) -> Tensor:
        """Every step uses the same memory. Fresh pages would cost more than the copy does."""
        numbers, spare = self._numbers(), self._spare
        fits = spare is not None and (spare.dtype, spare.device) == (numbers.dtype, numbers.device)
        self._spare = spare.copy_(numbers) if spare is not None and fits else numbers.clone()
        return self._spare

    def _numbers(self) -> Tensor:
        numbers = self._parameter.detach()
        return numbers[self._index] if self._index else numbers

    def _store(self, numbers: Floats | Tensor) -> None:
        stored = self._parameter.detach()
        stored[self._index] = torch.as_tensor(numbers).to(stored).view_as(self._numbers())

    def _distance_from(self, start: Tensor) -> float:
        return displacement(start, self._numbers())


class Vector:
    """The finite entries of some parts as one vector of displacements. Zeros stay as they are."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._starts = [part.read() for part in parts]
        self._finite = [np.isfinite(start) for start in self._starts]
        self._stops = np.cumsum([finite.sum() for finite in self._finite])
        self.size = int(self._stops[-1])
        self.start = self.pack(self._starts)
        self.has_moved = False

    def pack(self, arrays: Sequence[Any]) -> Floats:
        """One vector from an array for each part, which need only broadcast to its slots."""
        pairs = zip(arrays, self._finite, strict=True)
        return np.concatenate([np.broadcast_to(a, finite.shape)[finite] for a, finite in pairs])

    def gradient(self, wholes: Sequence[Tensor | None]) -> Floats:
        """One vector from the gradient in each part's parameter, where None is 0."""
        pairs = zip(self._parts, wholes, strict=True)
        return self.pack([0.0 if whole is None else part.within(whole) for part, whole in pairs])

    def move_to(self, displacement: Floats) -> None:
        pieces, self.has_moved = np.split(displacement, self._stops[:-1]), True
        for i, part in enumerate(self._parts):
            numbers = self._starts[i].copy()
            numbers[self._finite[i]] += pieces[i]
            part.write(numbers)
