"""The rows of a data set that are at hand."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pdgl import ir
from pdgl.dsl.tensors import as_array
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Floats, Ints

if TYPE_CHECKING:
    from pdgl.dsl.data import Data


class Batch:
    """The rows at hand of one data set: of all the `Data` whose rows line up."""

    def __init__(self, parts: Sequence["Data"]) -> None:
        self.is_loaded = any(part.stream is not None for part in parts)
        if self.is_loaded and len(set(parts)) > 1:
            raise Error(
                "The rows of a DataLoader cannot line up with other data. Let the loader give all "
                "the columns, as in Data(loader) >> (X, Y), or give each its own `index`."
            )
        sizes = sorted({part.batch for part in parts if part.batch is not None})
        if len(sizes) > 1:
            raise Error(
                f"Data whose rows line up must share one batch size, not {sizes[0]} and {sizes[1]}."
                " If they are separate data sets, give each its own `index`."
            )
        self.parts, self._size, self.count = parts, sizes[0], len(parts[0])
        self._buffers: list[Any] = [part._buffers for part in parts]  # Quicker than attributes.
        self._weighted: list[Any] = [part for part in parts if part.weights is not None]
        self._location: tuple[int, slice | Ints, Ints] = -1, slice(0), np.arange(0)

    @property
    def size(self) -> int:
        """A loader's batches may differ in size."""
        stream = self.parts[0].stream if self.is_loaded else None
        return self._size if stream is None else len(stream.at(self.done())[0][1])

    def done(self) -> int:
        """How many batches have gone by. Parts catch up here with one that was advanced alone."""
        counts = [buffers["batches_done"].item() for buffers in self._buffers]
        if counts.count(done := max(counts)) < len(counts):
            self._set_done(done)
        return done

    def rows(self) -> Ints:
        """The numbers of the rows at hand. A loader's have none, and count from 0."""
        if self.is_loaded:
            return np.arange(self.size)
        return self._located()[2].copy()

    def window(self) -> slice | Ints:
        """The rows at hand, as a slice unless they wrap round."""
        return self._located()[1]

    def part(self) -> ir.Part:
        """Where the rows at hand lie among all."""
        weights = self._weights()
        total = self.count if weights is None else weights.sum()
        return ir.Part(self._located()[2], self.count, float(total))

    def ahead(self, most: int) -> slice | None:
        """The rows of the next batches, as far as they go without wrapping round."""
        start = self.done() * self._size % self.count
        count = min(most, (self.count - start) // self._size)
        return slice(start, start + count * self._size) if count else None

    def check_total(self, variables: Sequence[Variable]) -> None:
        """A shared variable's prior is weighed against all the rows, so they must be counted."""
        data = self.parts[0]
        is_uncounted = data.plate and data.stream is not None and data.stream.count is None
        if is_uncounted and (shared := [v.name for v in variables if v.is_shared]):
            raise Error(
                f"{shared[0]} is shared by all the rows, but the DataLoader cannot say how "
                "many there are. Give its data set a __len__, and the loader a batch_size."
            )

    def heft(self) -> float:
        """The mean weight of the rows at hand, over that of all the rows."""
        weights = self._weights()
        return 1.0 if weights is None else float(weights[self.rows()].mean() / weights.mean())

    def advance(self) -> None:
        self._set_done(self.done() + 1)

    def _set_done(self, done: int) -> None:
        for buffers in self._buffers:
            buffers["batches_done"].fill_(done)

    def _located(self) -> tuple[int, slice | Ints, Ints]:
        """How many batches are done, the window, and the numbers of its rows."""
        if (done := self.done()) != self._location[0]:
            start = done * self._size % self.count
            rows, window = np.arange(start, stop := start + self._size), slice(start, stop)
            if stop > self.count:
                rows %= self.count
            self._location = done, window if stop <= self.count else rows, rows
        return self._location

    def _weights(self) -> Floats | None:
        return as_array(self._weighted[0].weights) if self._weighted else None
