"""The batches of a DataLoader, one at a time."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from itertools import count, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from pdgl.dsl.cells import Column, columns_of, encode, row_count
from pdgl.dsl.modules import Holder
from pdgl.dsl.random_states import RandomStates, random_states, set_random_states
from pdgl.dsl.reals import check_values, cuts_of, finite_cells, numbers_of
from pdgl.ir import Error, Reals, Variable
from pdgl.ir.arrays import Ints


class Bookmark(NamedTuple):
    """How to fetch a batch again."""

    number: int
    taken: int
    """The batches of its pass, up to and with this one."""
    at_start: RandomStates
    """As that pass began, which decides its order."""
    at_fetch: RandomStates
    """As the batch was fetched, which decides its own noise."""


class Stream(Holder):
    """A loader that starts again whenever it ends. Its real numbers follow `to`, as `like` does."""

    like: Tensor
    notes_each_fetch = False
    """Whether bookmarks have `at_fetch`, which takes time."""
    _place: tuple[int, RandomStates, RandomStates] = 0, {}, {}
    """The last three fields of the bookmark."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        super().__init__()
        self.loader = loader
        self._batches: Iterator[Any] | None = None
        self._number, self._blocks = -1, list[Column]()
        tensors = (values for _, values in self.at(0) if isinstance(values, Tensor))
        first = next((t for t in tensors if t.is_floating_point()), None)
        self.has_reals = first is not None
        self.register_buffer(
            "like", torch.empty(0) if first is None else first.new_empty(0), persistent=False
        )

    @property
    def count(self) -> int | None:
        """The rows in one pass, if the loader can say."""
        is_iterable = isinstance(self.loader.dataset, IterableDataset)
        rows = self.loader.dataset if is_iterable else self.loader.sampler
        # With no batch size, the data set's items are whole batches.
        return len(rows) if isinstance(rows, Sized) and self.loader.batch_sampler else None

    def at(self, number: int) -> list[Column]:
        """The batch that comes after this many."""
        if number != self._number:
            self._blocks, self._number = _blocks(self._fetch(number)), number
        return self._blocks

    def bookmark(self) -> tuple[Bookmark, list[Column]]:
        """The last batch that was fetched."""
        return Bookmark(self._number, *self._place), self._blocks

    def seek(self, mark: Bookmark) -> None:
        """Fetch the marked batch again. The global random states are left as they were."""
        outer, (taken, at_start, _) = random_states(), self._place
        try:
            if self._batches is None or at_start != mark.at_start or taken >= mark.taken:
                set_random_states(mark.at_start, self._generators())
                self._batches, taken = self._passes(), 0
            for _ in islice(self._batches, mark.taken - taken - 1):
                pass
            set_random_states(mark.at_fetch, self._generators())
            self._blocks, self._number = _blocks(next(self._batches)), mark.number
        except BaseException:
            self._batches = None
            raise
        finally:
            set_random_states(outer)

    def one_pass(self) -> Iterator[list[Column]]:
        with torch.random.fork_rng([]):  # Reading the data should not change a later shuffle.
            yield from map(_blocks, self.loader)

    def _fetch(self, number: int) -> Any:
        skipped = number - self._number - 1
        if self._batches is None and not skipped and self._place[0]:  # A copy, or after a failure.
            self.seek(self.bookmark()[0])
        if self._batches is None or skipped < 0:
            self._batches, skipped = self._passes(), number
            with suppress(TypeError):  # It has no length.
                skipped %= len(self.loader) or 1
        try:
            return next(islice(self._batches, skipped, None))
        except BaseException:
            self._batches = None
            raise

    def _passes(self) -> Iterator[Any]:
        while True:
            at_start, batches = random_states(self._generators()), iter(self.loader)
            for taken in count(1):
                is_noted = self.notes_each_fetch and taken > 1
                at_fetch = random_states(self._generators()) if is_noted else {}
                if (batch := next(batches, None)) is None:
                    break
                vars(self)["_place"] = taken, at_start, at_fetch
                yield batch
            if taken == 1:
                raise Error("The DataLoader gives no batch. Its data must be there on every pass.")

    def _generators(self) -> list[torch.Generator]:
        """Those that the loader and its samplers have of their own."""
        loader = self.loader
        parts = loader, loader.sampler, getattr(loader.batch_sampler, "sampler", None)
        found = (getattr(part, "generator", None) for part in parts)
        return [generator for generator in found if isinstance(generator, torch.Generator)]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_batches": None}


def read_batch(
    arc: str,
    blocks: list[Column],
    targets: Sequence[Variable],
    arrays: dict[str, tuple[int, ...]],
    like: Tensor,
) -> tuple[Ints, tuple[Reals, ...]]:
    """A batch's `cells` and `reals`, as `ir.Rows` has them, checked against the arc's targets."""
    name = f"{arc}, in a batch of its loader"
    if not any(target.space for target in targets):
        return encode(name, blocks, targets), ()
    cuts = cuts_of(name, blocks, targets, arrays)
    cells, reals = finite_cells(name, cuts, blocks), []
    for cut in cuts:
        if cut.is_real:
            values = cut.shaped(numbers_of(name, cut, blocks), len(cells))
            complete = check_values(name, values, cut.targets, is_data=True)
            reals.append(Reals(cut.columns, values.to(like), complete))
    return cells, tuple(reals)


def _blocks(batch: Any) -> list[Column]:
    """Torch collates a tuple of fields as a list, and text as a tuple."""
    blocks: list[Column]
    if isinstance(batch, Mapping):
        blocks = [(str(key), _field(values)) for key, values in batch.items()]
    elif isinstance(batch, list | tuple) and not isinstance(batch[0], str):
        blocks = [(None, _field(values)) for values in batch]
    else:
        blocks = [(None, _field(batch))]
    row_count(blocks)
    return blocks


def _field(values: Any) -> Any:
    if isinstance(values, Tensor) and values.ndim:
        return values
    if isinstance(values, list | tuple) and all(isinstance(part, Tensor) for part in values):
        return torch.stack(values, 1)  # A field that is a list is collated item by item.
    return columns_of(list(values) if isinstance(values, tuple) else values)[0][1]
