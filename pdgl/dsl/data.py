"""Rows of data as arcs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.arguments import is_count
from pdgl.dsl.caches import WeakCache
from pdgl.dsl.cells import Column, Dataset, columns_of, encode, row_count
from pdgl.dsl.cpds import Cpd, Precedence
from pdgl.dsl.loaders import Stream, read_batch
from pdgl.dsl.reals import Cut, check_values, cuts_of, finite_cells, floating, numbers_of
from pdgl.dsl.scopes import End, Scope
from pdgl.dsl.tensors import Numbers, as_array, as_tensor, copy_numbers, is_live
from pdgl.dsl.variables import Var
from pdgl.engines.variational.evaluation.zeros import log_keeping_zeros
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.errors import suggestion
from pdgl.ir.states import relabelled_columns


class _Kept(NamedTuple):
    """The buffer that holds the values of some real targets."""

    cut: Cut
    buffer: str
    complete: bool


class _Reading(NamedTuple):
    """The targets that each batch of a loader must fit, as the arc stated them."""

    targets: Sequence[Variable]
    arrays: dict[str, tuple[int, ...]]


class Data(Cpd):
    """The empirical distribution of a DataFrame, an array or a tuple of them. It is hard.

    It is a table over the row variable `index`, with hard arcs from that to each row's cells. A
    missing cell is no claim. `weights` is a number for each row, or the heading of a column. With
    `batch`, that many consecutive rows are at hand at a time, wrapping round at the end. A
    DataLoader gives its own batches.
    """

    default_beta = math.inf
    plate: ClassVar[bool] = False
    weights: Tensor | None
    batches_done: Tensor
    _typical: str | None = None
    """The buffer whose type and device stand for those of its real values."""

    def __init__(
        self,
        rows: Dataset | DataLoader[Any],
        weights: Numbers | pd.Series | str | None = None,
        batch: int | None = None,
        index: str | Var = "row",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.stream = Stream(rows) if isinstance(rows, DataLoader) else None
        self.columns = [] if isinstance(rows, DataLoader) else columns_of(rows)
        if self.stream is not None and (batch is not None or weights is not None):
            raise Error(
                "A DataLoader makes its own batches, so it takes neither batch nor weights."
            )
        numbers = self._pop_column(weights) if isinstance(weights, str) else weights
        if batch is not None and not is_count(batch):
            raise Error(f"batch must be a number of rows, 1 or more, not {batch!r}.")
        self.count: int = row_count(self.columns if self.stream is None else self.stream.at(0))
        self.batch: int | None = None if batch is None else min(int(batch), self.count)
        if self.stream is not None:
            self.batch, self.count = self.count, max(self.count, self.stream.count or 0)
        self.index = Var(index.name if isinstance(index, Var) else index, self.count)
        self.register_buffer("batches_done", torch.tensor(0))
        self._keep_weights(numbers)
        self._at_hand = WeakCache()
        self._from_tensors = False
        for i, (heading, values) in enumerate(self.columns):
            if isinstance(values, Tensor):
                self.register_buffer(f"block{i}", values, persistent=False)
                self.columns[i] = heading, None

    @staticmethod
    def from_ir(rows: ir.Rows, index: Variable, targets: Sequence[Variable], name: str) -> "Data":
        columns: dict[str, Any] = {
            target.name: pd.Series(pd.Categorical.from_codes(codes, list(target.states)))
            for target, codes in zip(targets, rows.cells.T, strict=True)
            if target.space is None
        }
        for places, values, _ in rows.reals:
            columns |= {targets[place].name: values[:, i] for i, place in enumerate(places)}
        kind = Points if rows.plate else Data
        return kind(columns, rows.weights, rows.batch, index.name, name=name)

    def __len__(self) -> int:
        return self.count

    def advance(self) -> None:
        """Move on to the next batch, along with all data whose rows line up with these."""
        self.batches_done += 1

    def scope(self, sources: End, targets: End) -> Scope:
        if sources:
            raise Error(
                f"{self!r} takes no sources. Write `Data(xs) >> X` and `Y << Data(ys)`, "
                "and their rows will line up."
            )
        return Scope.joint((self.index,), targets)

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        weights = None if self.weights is None else as_array(self.weights).copy()
        arc = super().attach(arc, scope, index)
        blocks, targets = self._blocks(), scope.variables[1:]
        if self.stream is not None:
            arc = arc.but(reading=_Reading(targets, scope.arrays))
            first = self._read(arc, self.stream.at(int(self.batches_done)), self.stream.like)
            return arc.but(observed=replace(first, reals=()))
        if not any(target.space for target in targets):
            return arc.but(observed=ir.Rows(encode(arc.name, blocks, targets), weights, self.plate))
        cuts = cuts_of(arc.name, blocks, targets, scope.arrays)
        rows = ir.Rows(finite_cells(arc.name, cuts, blocks), weights, self.plate)
        kept = [self._keep(arc.name, cut, blocks) for cut in cuts if cut.is_real]
        return arc.but(observed=rows, reading=kept)

    def lower(self, arc: Arc) -> ir.Cpd:
        """The same arrays for as long as the rows and weights stay the same."""
        if self.stream is not None:
            return self._loaded(arc, self.stream)
        whole, batch = arc.observed, arc.orders[0] if arc.orders else None
        assert isinstance(whole, ir.Rows)
        assert not isinstance(batch, np.ndarray)
        if batch is None and self.weights is None and arc.reading is None:
            return whole
        rows = slice(None) if batch is None else batch.window()
        weights = None if self.weights is None else as_array(self.weights)[rows]
        tensors: list[Any] = [self._buffers[kept.buffer] for kept in arc.reading or ()]
        made, key = self._made_for(arc), batch is None
        part = None if batch is None else batch.part()
        stamp: list[Any] = [
            rows if isinstance(rows, slice) else rows.tobytes(),
            None if weights is None else weights.tobytes(),
            None if part is None else part.weight,
            *map(_stamp, tensors),
        ]
        if key not in made or made[key][0] != stamp:
            if weights is not None:
                weights = weights.copy()
                _check_weights(weights, arc.name, is_batch=batch is not None)
            lowered = self._rows(arc, rows, weights, part)
            made[key] = stamp, lowered, tensors  # The tensors, so that their ids stay theirs.
        return made[key][1]

    def rows_in(self, arc: Arc, window: slice) -> ir.Rows:
        """Some rows of data that has no weights, whichever are at hand."""
        part = ir.Part(np.arange(window.start, window.stop), self.count, float(self.count))
        return self._rows(arc, window, None, part)

    def stated(self, arc: Arc) -> ir.Cpd:
        """All the rows, which for a DataLoader are one pass over it."""
        if self.stream is None:
            rows = self.lower(arc)
            assert isinstance(rows, ir.Rows)
            return rows if self.batch is None else replace(rows, batch=self.batch)
        if self.stream.count is None:
            raise Error(f"{arc.name} has a DataLoader of no known length, so it has no last row.")
        parts = [self._read(arc, blocks, self.stream.like) for blocks in self.stream.one_pass()]
        reals = tuple(
            ir.Reals(
                each[0].columns, torch.cat([r.values for r in each]), all(r.complete for r in each)
            )
            for each in zip(*(part.reals for part in parts), strict=True)
        )
        return ir.Rows(np.concatenate([part.cells for part in parts]), None, self.plate, reals)

    def movable(self) -> list[nn.Parameter]:
        return []

    def typical(self) -> tuple[Precedence, Tensor] | None:
        if self.stream is not None:
            return (Precedence.TENSOR, self.stream.like) if self.stream.has_reals else None
        precedence = Precedence.TENSOR if self._from_tensors else Precedence.LITERAL
        return None if self._typical is None else (precedence, self.get_buffer(self._typical))

    def needs_gradient(self) -> bool:
        return self.weights is not None and self.weights.requires_grad

    def log_tensor(self, arc: Arc) -> Tensor:
        weights = as_tensor(self.weights)
        if arc.orders is not None:
            weights = weights[arc.picks()[0]]
        logs = log_keeping_zeros(weights)
        return logs - logs.logsumexp(0)

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [f"{self.count} rows", super().extra_repr()]))

    def _made_for(self, arc: Arc) -> dict[Any, Any]:
        """What `lower` last gave for the copies of `arc`. It goes when the last of them does."""
        if (made := self._at_hand.get(arc.observed)) is None:
            made = self._at_hand[arc.observed] = {}
        return made

    def _rows(
        self, arc: Arc, rows: slice | Ints, weights: Floats | None, part: ir.Part | None
    ) -> ir.Rows:
        """These of the rows that are held in memory. With no `part` they are all."""
        whole = arc.observed
        assert isinstance(whole, ir.Rows)
        cells = whole.cells if part is None else whole.cells[rows]
        reals = [_reals(rows, len(cells), k, self._buffers[k.buffer]) for k in arc.reading or ()]
        return ir.Rows(cells, weights, whole.plate, tuple(reals), part)

    def _loaded(self, arc: Arc, stream: Stream) -> ir.Rows:
        """The loader's batch at hand."""
        blocks, orders = stream.at(int(self.batches_done)), (arc.orders or [None])[1:]
        key = tuple([o.tobytes() if isinstance(o, np.ndarray) else None for o in orders])
        made = self._made_for(arc)
        known = made.get(key)
        if known is None or known[0] is not blocks or known[1] is not stream.like:
            part = ir.Part(None, self.count, float(self.count))
            known = blocks, stream.like, replace(self._read(arc, blocks, stream.like), part=part)
            made[key] = known
        return known[2]

    def _read(self, arc: Arc, blocks: list[Column], like: Tensor) -> ir.Rows:
        """A batch of the loader, in the state order of the model that holds `arc`."""
        cells, reals = read_batch(arc.name, blocks, arc.reading.targets, arc.reading.arrays, like)
        if arc.orders is not None:
            of_targets: Any = arc.orders[1:]  # Only the row variable has a batch.
            cells = relabelled_columns(cells, of_targets)
        return ir.Rows(cells, None, self.plate, reals)

    def _blocks(self) -> list[Column]:
        """The columns. Those given as tensors are held as buffers, so that they follow `to`."""
        return [
            (heading, self._buffers[f"block{i}"] if values is None else values)
            for i, (heading, values) in enumerate(self.columns)
        ]

    def _keep(self, name: str, cut: Cut, blocks: list[Column]) -> _Kept:
        """Check the values of a real cut, and hold them as a buffer, so that they follow `to`."""
        numbers = numbers_of(name, cut, blocks)
        complete = check_values(name, cut.shaped(numbers, self.count), cut.targets, is_data=True)
        buffer = "block" + "_".join(map(str, cut.blocks))
        if len(cut.blocks) == 1 and self.columns[cut.blocks[0]][1] is None:
            if numbers.is_floating_point() and not self._from_tensors:
                self._from_tensors, self._typical = True, buffer
            return _Kept(cut, buffer, complete)
        buffer += "" if cut.span is None else f":{cut.span.start}:{cut.span.stop}"
        self.register_buffer(buffer, numbers, persistent=False)
        if numbers.dtype is torch.float64:
            self._typical = self._typical or buffer
        return _Kept(cut._replace(span=None), buffer, complete)

    def _pop_column(self, heading: str) -> Any:
        headings = [stated for stated, _ in self.columns]
        if heading not in headings:
            hint = suggestion(heading, filter(None, headings))
            raise Error(f"The data has no column {heading!r} to take its weights from. {hint}")
        return self.columns.pop(headings.index(heading))[1]

    def _keep_weights(self, weights: Any) -> None:
        if weights is not None and not is_live(weights):
            weights = torch.from_numpy(copy_numbers(weights, "The weights of data"))
        if weights is not None and weights.shape != (self.count,):
            raise Error(
                f"The data has {self.count} rows, but weights of shape {tuple(weights.shape)}. "
                "Give one weight for each row."
            )
        if isinstance(weights, nn.Parameter):
            self.register_parameter("weights", weights)
        else:
            self.register_buffer("weights", weights)


class Points(Data):
    """A plate: the model is copied for each row. Its value is the mean of the rows' own."""

    plate = True


def _check_weights(weights: Floats, name: str, is_batch: bool) -> None:
    if not ((weights >= 0).all() and 0 < weights.sum() < math.inf):
        raise Error(
            f"The weights of {name}{', in the batch at hand,' if is_batch else ''} "
            "must be finite, 0 or more, and not all 0."
        )


def _stamp(tensor: Tensor) -> object:
    """Equal for as long as what was made from the tensor can serve again. A graph never can."""
    if tensor.requires_grad or tensor.is_inference():
        return object()
    return id(tensor), tensor._version, torch.is_inference_mode_enabled()


def _reals(rows: slice | Ints, count: int, kept: _Kept, tensor: Any) -> ir.Reals:
    cut = kept.cut
    values = tensor[rows] if cut.span is None else tensor[rows, cut.span]
    values = cut.shaped(floating(values), count)
    return ir.Reals(cut.columns, values, kept.complete or not values.isnan().any())
