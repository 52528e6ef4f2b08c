"""`logp`, the argument of a function that gives attention."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.layout import Layout
from pdgl.dsl.masks import arcs_named, index_of
from pdgl.dsl.tabular import Tabular
from pdgl.ir import Error
from pdgl.ir.arrays import Ints


class LogProbabilities(Mapping[Any, Tensor]):
    """From a cpd or an arc's name to Σ log p(T|S) over its arcs, for each row at hand.

    Observations and data give the states. A member whose targets are all missing from a row adds
    nothing to it, and nor does a row of the table that makes no claim. With no data there is one
    number.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def __iter__(self) -> Iterator[Any]:
        return (cpd for cpd in self._layout.uses if isinstance(cpd, Tabular))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: Any) -> Tensor:
        if index_of(key) is not None:
            raise Error("logp takes a whole cpd or an arc's name, with no index.")
        rows, states = self._observed()
        count = 1 if rows is None else len(rows)
        arcs = arcs_named(self._layout, key)
        total = torch.stack([self._of_arc(arc, states, count) for arc in arcs]).sum(0)
        return total[0] if rows is None else total

    def _observed(self) -> tuple[Ints | None, dict[int, Ints]]:
        """The rows at hand, and the state of each observed variable in them."""
        states: dict[int, Ints] = {}
        found = rows_at_hand(self._layout, "logp")
        for arc in self._layout.arcs.values():
            if isinstance(arc.observed, ir.Point):
                states.update(
                    zip(arc.targets[0].tolist(), arc.observed.states[:, None], strict=True)
                )
            elif isinstance(arc.observed, ir.Rows) and found is not None:
                states.update(
                    zip(arc.targets[0].tolist(), arc.observed.cells[found].T, strict=True)
                )
                states[int(arc.sources[0, 0])] = found
        return found, states

    def _of_arc(self, arc: Arc, observed: dict[int, Ints], count: int) -> Tensor:
        cpd, scopes = arc.cpd, np.hstack([arc.sources, arc.targets])
        if not isinstance(cpd, Tabular):
            raise Error(f"logp has tables and factors, and {arc.name} is neither.")
        states = np.empty((*scopes.shape, count), dtype=np.int64)
        for place, variable in np.ndenumerate(scopes):
            states[place] = observed.get(int(variable), -1)
        missing = states < 0
        skipped = np.asarray(missing[:, arc.sources.shape[1] :].all(axis=1))
        hidden = (missing & ~skipped[:, None]).any(axis=2) | ~np.isin(scopes, list(observed))
        if hidden.any():
            raise Error(
                f"logp[{arc.name!r}] needs the state of "
                f"{self._layout.variables[scopes[hidden][0]].name} in every row, but it is hidden."
            )
        index = (arc.slots[:, None], *states.transpose(1, 0, 2))
        lowered = arc.lower().cpd
        if isinstance(lowered, ir.Table) and lowered.claims is not None:
            skipped |= ~lowered.claims[index[: lowered.claims.ndim]]
        return torch.where(torch.from_numpy(skipped), 0.0, cpd.log_tensor(arc)[index]).sum(0)


def rows_at_hand(layout: Layout, user: str) -> Ints | None:
    """The rows of the model's one data set that are in the batch; None if it has no data."""
    indexes = {int(arc.sources[0, 0]) for arc in layout.data}
    if len(indexes) > 1:
        raise Error(f"{user} goes row by row, so it needs a model with one data set.")
    if not indexes:
        return None
    (index,) = indexes
    batch = layout.batches.get(index)
    return np.arange(len(layout.variables[index].states)) if batch is None else batch.rows()
