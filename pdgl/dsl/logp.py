"""`logp`, the argument of a function that gives attention."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.functional import Functional
from pdgl.dsl.layout import Layout
from pdgl.dsl.masks import arcs_named, index_of
from pdgl.dsl.selection import at_hand
from pdgl.dsl.tabular import Tabular
from pdgl.engines.variational.evaluation.laws import log_probability
from pdgl.ir import Error
from pdgl.ir.arrays import Bools, Ints


class LogProbabilities(Mapping[Any, Tensor]):
    """From a cpd or an arc's name to Σ log p(T|S) over its arcs, for each row at hand.

    Observations and data give the values. A member whose targets are all missing from a row adds
    nothing to it, and nor does a row of the table that makes no claim. With no data there is one
    number. Each arc is evaluated once, so it serves for one reading of a mask.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._known: dict[tuple[Arc, bool], Tensor] = {}

    def __iter__(self) -> Iterator[Any]:
        return (cpd for cpd in self._layout.uses if _has_density(cpd))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: Any) -> Tensor:
        if index_of(key) is not None:
            raise Error("logp takes a whole cpd or an arc's name, with no index.")
        arcs, tracked = arcs_named(self._layout, key), torch.is_grad_enabled()
        if new := [arc for arc in arcs if (arc, tracked) not in self._known]:
            seen = _Observed(self._layout)
            self._known.update({(arc, tracked): self._of_arc(arc, seen) for arc in new})
        total = torch.stack([self._known[arc, tracked] for arc in arcs]).sum(0)
        return total if self._layout.data else total[0]

    def _of_arc(self, arc: Arc, seen: "_Observed") -> Tensor:
        if not _has_density(cpd := arc.cpd):
            raise Error(f"logp has cpds with a density, and factors, but {arc.name} is neither.")
        arc = at_hand(arc, self._layout.batches)
        states, skipped = seen.states_of(arc)
        lowered = arc.lower().cpd
        if isinstance(lowered, ir.Computed):
            logs = seen.log_probability(arc, lowered, states).to("cpu", torch.float64)
            return torch.where(torch.from_numpy(skipped), 0.0, logs).sum(0)
        index = (arc.slots[:, None], *states.transpose(1, 0, 2))
        if isinstance(lowered, ir.Table) and lowered.claims is not None:
            skipped |= ~lowered.claims[index[: lowered.claims.ndim]]
        return torch.where(torch.from_numpy(skipped), 0.0, cpd.log_tensor(arc)[index]).sum(0)


class _Observed:
    """What points and data say of each variable, in the rows at hand."""

    def __init__(self, layout: Layout) -> None:
        rows = rows_at_hand(layout, "logp")
        self._layout, self._count = layout, 1 if rows is None else len(rows)
        self._states: dict[int, Any] = {}
        """A position for each row, or −1 where it is missing. A real variable's is 0."""
        self._values: dict[int, Tensor] = {}
        self._partial: set[int] = set()
        """The real variables that some row gives only a part of."""
        for arc in layout.arcs.values():
            if arc.observed is not None:
                self._add(arc, at_hand(arc, layout.batches).lower().cpd)

    def states_of(self, arc: Arc) -> tuple[Ints, Bools]:
        """States by [member, position, row], and by [member, row] whether no target is given."""
        scopes = np.hstack([arc.sources, arc.targets])
        states = np.empty((*scopes.shape, self._count), dtype=np.int64)
        for place, variable in np.ndenumerate(scopes):
            states[place] = self._states.get(int(variable), -1)
        missing = states < 0
        skipped = np.asarray(missing[:, arc.sources.shape[1] :].all(axis=1))
        given = np.isin(scopes, list(self._states.keys() - self._partial))
        if (hidden := (missing & ~skipped[:, None]).any(axis=2) | ~given).any():
            variable = self._layout.variables[scopes[hidden][0]]
            raise Error(
                f"logp[{arc.name!r}] needs the {'value' if variable.space else 'state'} of "
                f"{variable.name} in every row, but it is hidden."
            )
        return states, skipped

    def log_probability(self, arc: Arc, cpd: ir.Computed, states: Ints) -> Tensor:
        """By [member, row]."""
        like, scopes = self._layout.like(), np.hstack([arc.sources, arc.targets])
        values = []
        for position, column in enumerate(scopes.T.tolist()):
            if column[0] in self._values:
                members = torch.broadcast_tensors(*(self._values[v].to(like) for v in column))
                values.append(torch.stack(members, 1)[None])
            else:
                values.append(
                    torch.as_tensor(states[:, position].T.clip(0), device=like.device)[None]
                )
        variables = [self._layout.variables[v] for v in scopes[0].tolist()]
        split = arc.sources.shape[1]
        return log_probability(cpd, arc.name, variables, values[:split], values[split:], like)[0].T

    def _add(self, arc: Arc, cpd: ir.Cpd) -> None:
        assert isinstance(cpd, ir.Point | ir.Rows)
        targets, is_data = arc.targets[0], isinstance(cpd, ir.Rows)
        states = cpd.cells.T if isinstance(cpd, ir.Rows) else cpd.states[:, None]
        self._states.update(zip(targets.tolist(), states, strict=True))
        if is_data:
            self._states[int(arc.sources[0, 0])] = np.arange(self._count)
        for columns, values, complete in cpd.reals:
            by_column = (values if is_data else values[None]).unbind(1)
            for variable, numbers in zip(targets[columns].tolist(), by_column, strict=True):
                self._values[variable] = numbers if complete else self._filled(variable, numbers)

    def _filled(self, variable: int, numbers: Tensor) -> Tensor:
        """Mark the rows that lack the variable, and lend them another's value, which is valid."""
        gaps = numbers.isnan().reshape(len(numbers), -1)
        if (gaps.any(1) != (absent := gaps.all(1))).any():
            self._partial.add(variable)
        self._states[variable] = -absent.long().numpy(force=True)
        rows = torch.arange(len(numbers), device=numbers.device)
        return numbers[torch.where(absent, absent.byte().argmin(), rows)].nan_to_num(1.0)


def _has_density(cpd: object) -> bool:
    if isinstance(cpd, Functional):
        return cpd.kind is not ir.Deterministic
    return isinstance(cpd, Tabular)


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
