"""Tables as people write them: nested lists and dicts by state name, with None for no claim."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from pdgl.dsl.states import Spellings
from pdgl.dsl.tensors import Numbers, copy_numbers, is_live
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Bools, Floats
from pdgl.ir.checks import check_table_size

Written = Numbers | Mapping[Any, Any] | pd.DataFrame | pd.Series
"""Nested lists, arrays, tensors, dicts by state name or labelled pandas objects."""


def snapshot(written: Any) -> Any:
    """A copy that later edits cannot reach, with plain numbers as arrays and labels as dicts.

    Tensors with gradients are kept, not copied.
    """
    if isinstance(written, list | tuple):
        if all(isinstance(part, float | int) for part in written):
            return copy_numbers(written, "Each entry of a table")
        parts = [snapshot(part) for part in written]
        if all(type(part) is np.ndarray and part.shape == parts[0].shape for part in parts):
            return np.array(parts)
        return parts
    if isinstance(written, np.ndarray) and written.dtype == object:
        return snapshot(written.tolist())
    if isinstance(written, np.ndarray | Tensor):
        return written if is_live(written) else copy_numbers(written, "Each entry of a table")
    if isinstance(written, pd.DataFrame):
        return {key: snapshot(row) for key, row in written.iterrows()}
    if isinstance(written, Mapping | pd.Series):
        return {key: snapshot(part) for key, part in written.items()}
    return written


class WrittenTable:
    """A `snapshot`, read as an array indexed [*leading axes, *axes].

    The first `source_count` axes pick a row. A row may be None, and in a dict of rows the key `...`
    gives all the others. A dict of probabilities may leave out states, which get `absent`. With
    `absent` None, as for a factor, every number must be there.
    """

    def __init__(
        self,
        name: str,
        written: Any,
        axes: Sequence[Variable],
        source_count: int,
        absent: float | None,
    ) -> None:
        self.name, self.axes, self.absent = name, axes, absent
        self._spellings = [Spellings(axis) for axis in axes]
        self.by_name = False
        self.live: dict[tuple[int, ...], Tensor] = {}
        """The tensors with gradients among the entries, by place."""
        outer = _outer_sizes(written)
        self.leading = outer[: max(0, len(outer) - len(axes))]
        self.row_depth = len(self.leading) + source_count
        shape = (*self.leading, *(len(axis.states) for axis in axes))
        check_table_size(name, shape)
        self.numbers: Floats = np.full(shape, math.nan if absent is None else absent)
        self.claims: Bools = np.ones(shape[: self.row_depth], dtype=bool)
        self._given = np.zeros(shape, dtype=bool)
        self._fill(written, ())
        self._check_complete()

    def _fill(self, written: Any, place: tuple[int, ...]) -> None:
        depth = len(place)
        if written is None:
            self._claim_nothing(place)
        elif isinstance(written, Mapping):
            self._fill_by_name(written, place)
        elif isinstance(written, list):
            self._check_shape((len(written),), self.numbers.shape[depth : depth + 1], place)
            for position, part in enumerate(written):
                self._fill(part, (*place, position))
        else:
            numbers = copy_numbers(written, f"Each entry of {self.name}")
            self._check_shape(numbers.shape, self.numbers.shape[depth:], place)
            self.numbers[place], self._given[place] = numbers, True
            if is_live(written):
                self.live[place] = written

    def _fill_by_name(self, written: Mapping[Any, Any], place: tuple[int, ...]) -> None:
        self.by_name = True
        named = set()
        for key, part in written.items():
            if key is not ...:
                inner = place
                for state in key if isinstance(key, tuple) else (key,):
                    inner = (*inner, self._position(state, inner))
                if inner in named:
                    raise Error(f"{self.name} gives {self._label(inner)} twice. Give it once.")
                named.add(inner)
                self._fill(part, inner)
        if ... in written:
            depth = max(map(len, named), default=max(self.row_depth, len(place) + 1))
            for rest in np.ndindex(self.numbers.shape[len(place) : depth]):
                if not self._given[place + rest].any():
                    self._fill(written[...], place + rest)

    def _position(self, state: Any, place: tuple[int, ...]) -> int:
        axis = len(place) - len(self.leading)
        if not 0 <= axis < len(self.axes):
            raise Error(f"{self.name} names {state!r}, but has no variable there. {self._layout()}")
        return self._spellings[axis].position(state, f"{self.name}: ")

    def _claim_nothing(self, place: tuple[int, ...]) -> None:
        if self.absent is None or len(place) > self.row_depth:
            raise Error(f"{self.name} holds None, which may stand only for a whole row of a table.")
        self.claims[place], self._given[place] = False, True

    def _check_shape(
        self, given: tuple[int, ...], wanted: tuple[int, ...], place: tuple[int, ...]
    ) -> None:
        if given != wanted:
            where = f" at {self._label(place)}" if place else ""
            raise Error(f"{self.name} has the shape {given}{where}, not {wanted}. {self._layout()}")

    def _check_complete(self) -> None:
        given: Any = self._given
        if self.absent is not None:
            given = given.reshape((*self.claims.shape, -1)).any(axis=-1)
        if not given.all():
            place = tuple(map(int, np.unravel_index(given.argmin(), given.shape)))
            raise Error(
                f"{self.name} gives nothing for {self._label(place) or 'its targets'}. "
                "Add it, or give all the rest under the key `...`."
            )

    def _label(self, place: tuple[int, ...]) -> str:
        lead = len(self.leading)
        named = zip(self.axes, place[lead:], strict=False)
        states = [f"{axis.name}={axis.states[i]}" for axis, i in named]
        return ", ".join([*(f"member {i}" for i in place[:lead]), *states])

    def _layout(self) -> str:
        return f"Index it [{', '.join(axis.name for axis in self.axes)}]."


def _outer_sizes(written: Any) -> tuple[int, ...]:
    """The size of each level of nesting, outermost first."""
    if isinstance(written, Tensor | np.ndarray):
        return tuple(written.shape)
    if isinstance(written, Mapping):
        for key, part in written.items():
            if part is not None and key is not ...:
                levels = len(key) if isinstance(key, tuple) else 1
                return (len(written),) * levels + _outer_sizes(part)
        return (len(written),)
    if isinstance(written, list):
        first = next((part for part in written if part is not None), None)
        return (len(written), *_outer_sizes(first))
    return ()
