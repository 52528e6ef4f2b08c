"""Rows of data as arcs, and the batch of them that is at hand."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.cells import Dataset, columns_of, encode
from pdgl.dsl.cpds import Cpd
from pdgl.dsl.tensors import (
    Numbers,
    as_array,
    as_tensor,
    copy_numbers,
    is_count,
    is_live,
    log_keeping_zeros,
)
from pdgl.dsl.variables import End, Scope, Var
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.errors import suggestion


class Data(Cpd):
    """The empirical distribution of a DataFrame, an array or a tuple of them. It is hard.

    It is a table over the row variable `index`, with hard arcs from that to each row's cells. A
    missing cell is no claim. `weights` is a number for each row, or the heading of a column. With
    `batch`, that many consecutive rows are at hand at a time, wrapping round at the end.
    """

    default_beta = math.inf
    plate: ClassVar[bool] = False
    weights: Tensor | None
    batches_done: Tensor

    def __init__(
        self,
        rows: Dataset,
        weights: Numbers | pd.Series | str | None = None,
        batch: int | None = None,
        index: str | Var = "row",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.columns = columns_of(rows)
        numbers = self._pop_column(weights) if isinstance(weights, str) else weights
        counts = sorted({len(values) for _, values in self.columns})
        if len(counts) != 1 or counts[0] == 0:
            raise Error(f"Data needs columns with one number of rows, above 0; it has {counts}.")
        if batch is not None and not is_count(batch):
            raise Error(f"batch must be a number of rows, 1 or more, not {batch!r}.")
        self.count: int = counts[0]
        self.batch: int | None = None if batch is None else min(int(batch), self.count)
        self.index = Var(index.name if isinstance(index, Var) else index, self.count)
        self.register_buffer("batches_done", torch.tensor(0))
        self._keep_weights(numbers)
        self._at_hand: dict[tuple[ir.Rows, bool], tuple[list[bytes], ir.Rows]] = {}

    @staticmethod
    def from_ir(rows: ir.Rows, index: Variable, targets: Sequence[Variable], name: str) -> "Data":
        columns = {
            target.name: pd.Series(pd.Categorical.from_codes(codes, list(target.states)))
            for target, codes in zip(targets, rows.cells.T, strict=True)
        }
        return (Points if rows.plate else Data)(columns, rows.weights, index=index.name, name=name)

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
        rows = ir.Rows(encode(arc.name, self.columns, scope.variables[1:]), weights, self.plate)
        return super().attach(arc, scope, index).but(observed=rows)

    def lower(self, arc: Arc) -> ir.Cpd:
        """The same arrays for as long as the rows and weights stay the same."""
        whole, batch = arc.observed, arc.orders[0] if arc.orders else None
        assert isinstance(whole, ir.Rows)
        if batch is None and self.weights is None:
            return whole
        rows = batch.rows() if isinstance(batch, Batch) else slice(None)
        weights = None if self.weights is None else as_array(self.weights)[rows]
        key = whole, batch is None
        stamp = [a.tobytes() for a in (rows, weights) if isinstance(a, np.ndarray)]
        if key not in self._at_hand or self._at_hand[key][0] != stamp:
            if weights is not None:
                weights = weights.copy()
                if not ((weights >= 0).all() and 0 < weights.sum() < math.inf):
                    raise Error(
                        f"The weights of {arc.name}{', in the batch at hand,' if batch else ''} "
                        "must be finite, 0 or more, and not all 0."
                    )
            cells = whole.cells if batch is None else whole.cells[rows]
            self._at_hand[key] = stamp, ir.Rows(cells, weights, whole.plate)
        return self._at_hand[key][1]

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


class Batch:
    """The rows at hand of one data set: of all the `Data` whose rows line up."""

    def __init__(self, parts: Sequence[Data]) -> None:
        sizes = sorted({part.batch for part in parts if part.batch is not None})
        if len(sizes) > 1:
            raise Error(
                f"Data whose rows line up must share one batch size, not {sizes[0]} and {sizes[1]}."
                " If they are separate data sets, give each its own `index`."
            )
        self.parts, self.size, self.count = parts, sizes[0], len(parts[0])

    def rows(self) -> Ints:
        return (self._done() * self.size + np.arange(self.size)) % self.count

    def heft(self) -> float:
        """The mean weight of the rows at hand, over that of all the rows."""
        stated = next((part.weights for part in self.parts if part.weights is not None), None)
        if stated is None:
            return 1.0
        weights = as_array(stated)
        return float(weights[self.rows()].mean() / weights.mean())

    def advance(self) -> None:
        done = self._done() + 1
        for part in self.parts:
            part.batches_done.fill_(done)

    def _done(self) -> int:
        return max(int(part.batches_done) for part in self.parts)
