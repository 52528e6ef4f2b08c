"""`logp`, the argument of a function that gives attention."""

from collections.abc import Iterator, Mapping
from functools import cached_property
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
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.laws import log_probability
from pdgl.engines.variational.evaluation.values import filled, side_by_side
from pdgl.engines.variational.lowering.members import Group
from pdgl.ir import Error
from pdgl.ir.arrays import Bools, Ints


class LogProbabilities(Mapping[Any, Tensor]):
    """From a cpd or an arc's name to Σ log p(T|S) over its arcs, for each row at hand.

    Observations and data give the values, and so do deterministic arcs from those. A member whose
    targets are all missing from a row adds nothing to it, and nor does a row of the table that
    makes no claim. With no data there is one number. Each arc is evaluated once, so it serves for
    one reading of a mask.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._sums: dict[tuple[Arc, bool], Tensor] = {}
        self._seen: dict[bool, _Observed] = {}
        self.scored: dict[str, Any] = {}
        """By an arc's name, as in `Sampling.scored`, where autograd was following."""

    def __iter__(self) -> Iterator[Any]:
        return (cpd for cpd in self._layout.uses if _has_density(cpd))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: Any) -> Tensor:
        if index_of(key) is not None:
            raise Error("logp takes a whole cpd or an arc's name, with no index.")
        arcs, tracked = arcs_named(self._layout, key), torch.is_grad_enabled()
        for arc in arcs:
            if (arc, tracked) not in self._sums:
                self._sums[arc, tracked] = self._of_arc(arc, tracked)
        sums = [self._sums[arc, tracked] for arc in arcs]
        copies = [each.to("cpu", torch.float64, copy=True) for each in sums]
        total = sum(copies[1:], copies[0])
        return total if self._layout.data else total[0]

    def _of_arc(self, arc: Arc, tracked: bool) -> Tensor:
        if tracked not in self._seen:
            self._seen[tracked] = _Observed(self._layout, self.scored if tracked else {})
        if not _has_density(cpd := arc.cpd):
            raise Error(f"logp has cpds with a density, and factors, but {arc.name} is neither.")
        arc, seen = at_hand(arc, self._layout.batches), self._seen[tracked]
        scopes = arc.scopes
        skipped, lowered = seen.skipped(arc, scopes), arc.lower().cpd
        if isinstance(lowered, ir.Computed):
            logs = filled(seen.log_probability(arc, lowered, scopes), (1, seen.count, len(scopes)))
            if skipped is None and tracked:
                self.scored[arc.name] = logs
        else:
            index = (arc.slots[None, None], *seen.states(scopes).transpose(2, 0, 1)[:, None])
            logs = cpd.log_tensor(arc)[index]
            if isinstance(lowered, ir.Table) and lowered.claims is not None:
                silent = ~lowered.claims[index[: lowered.claims.ndim]]
                skipped = silent if skipped is None else skipped | silent
        if skipped is not None:
            logs = torch.where(torch.from_numpy(skipped).to(logs.device), 0.0, logs)
        return logs.reshape(-1) if len(scopes) == 1 else logs.to("cpu", torch.float64).sum((0, 2))


class _Observed:
    """What points and data say of each variable, in the rows at hand."""

    def __init__(self, layout: Layout, computed: dict[str, Any]) -> None:
        """`computed` is to hold the targets of each deterministic arc that comes to be needed."""
        rows, self._computed = layout.rows_at_hand("logp"), computed
        self._layout, self.count = layout, 1 if rows is None else len(rows)
        self._states: dict[int, Any] = {}
        """A position for each row, or −1 where it is missing. A real variable's is 0."""
        self._values: dict[int, Tensor] = {}
        """By [1, row, 1, …]."""
        self._columns: dict[bytes, Tensor] = {}
        self._complete: set[int] = set()
        self._partial: set[int] = set()
        """The real variables that some row gives only a part of."""
        for arc in layout.arcs.values():
            if arc.observed is not None:
                self._add(arc, at_hand(arc, layout.batches).lower().cpd)

    def states(self, variables: Ints) -> Ints:
        """By [row, *the axes of `variables`]."""
        states = np.empty((self.count, variables.size), dtype=np.int64)
        for place, variable in enumerate(variables.ravel().tolist()):
            states[:, place] = self._states.get(variable, -1)
        return states.reshape(self.count, *variables.shape)

    def skipped(self, arc: Arc, scopes: Ints) -> Bools | None:
        """By [row, member], whether no target is given. None if every row has every value."""
        if self._decides(scopes):
            return None
        missing = self.states(scopes) < 0
        skipped = np.asarray(missing[:, :, arc.sources.shape[1] :].all(axis=2))
        given = np.isin(scopes, list(self._states.keys() - self._partial))
        if (hidden := (missing & ~skipped[:, :, None]).any(axis=0) | ~given).any():
            variable = self._layout.variables[scopes[hidden][0]]
            raise Error(
                f"logp[{arc.name!r}] needs the {'value' if variable.space else 'state'} of "
                f"{variable.name} in every row, but it is hidden."
            )
        return skipped

    def log_probability(self, arc: Arc, cpd: ir.Computed, scopes: Ints) -> Tensor:
        """By [1, row, member], where the last two may have length 1."""
        values, split = list(map(self._column, scopes.T)), arc.sources.shape[1]
        variables = [self._layout.variables[v] for v in scopes[0].tolist()]
        return log_probability(cpd, arc.name, variables, values[:split], values[split:], self._like)

    def _column(self, variables: Ints) -> Tensor:
        """The values of like variables, by [1, row, member, …]."""
        if (key := variables.tobytes()) not in self._columns:
            self._columns[key] = self._gathered(variables)
        return self._columns[key]

    def _gathered(self, variables: Ints) -> Tensor:
        if variables[0] in self._values:
            return side_by_side([self._values[v].to(self._like) for v in variables.tolist()])
        return torch.from_numpy(np.maximum(self.states(variables), 0)[None]).to(self._like.device)

    def _decides(self, variables: Ints) -> bool:
        """Whether every row has them all, once any deterministic arcs to them are followed."""
        for variable in variables.ravel().tolist():
            arc = None if variable in self._states else self._makers.pop(variable, None)
            if arc is not None and self._decides(arc.sources):
                self._compute(at_hand(arc, self._layout.batches))
        return self._complete.issuperset(variables.ravel().tolist())

    @cached_property
    def _makers(self) -> dict[int, Arc]:
        arcs = self._layout.arcs.values()
        makers = [arc for arc in arcs if getattr(arc.cpd, "kind", None) is ir.Deterministic]
        return {v: arc for arc in makers for v in arc.targets.ravel().tolist()}

    def _compute(self, arc: Arc) -> None:
        lowered, variables = arc.lower(), self._layout.variables
        arcs = Arcs(ir.Model(tuple(variables), (lowered,), like=self._like))
        group = Group.whole(0, lowered)
        targets = arcs.computed(group, list(map(self._column, group.sources)))
        self._computed[arc.name] = targets
        for column, block in zip(group.targets, targets, strict=True):
            block = filled(block, (1, block.shape[1], len(column)))
            for place, variable in enumerate(column.tolist()):
                if variable not in self._states:
                    value = block if len(column) == 1 else block[:, :, place, None]
                    if is_real := variables[variable].space is not None:
                        self._values[variable] = value
                    self._states[variable] = 0 if is_real else value.numpy(force=True).ravel()
                    self._complete.add(variable)

    @cached_property
    def _like(self) -> Tensor:
        return self._layout.like()

    def _add(self, arc: Arc, cpd: ir.Cpd) -> None:
        assert isinstance(cpd, ir.Point | ir.Rows)
        targets, is_data = arc.targets[0], isinstance(cpd, ir.Rows)
        states = cpd.cells.T if isinstance(cpd, ir.Rows) else cpd.states[:, None]
        self._states.update(zip(targets.tolist(), states, strict=True))
        self._complete.difference_update(targets.tolist())
        self._complete.update(targets[states.min(axis=1) >= 0].tolist())
        if is_data:
            self._states[arc.row_variable] = np.arange(self.count)
            self._complete.add(arc.row_variable)
        for columns, values, complete in cpd.reals:
            block = values[None] if is_data else values[None, None]
            by_column = block.split(1, 2) if len(columns) > 1 else [block]
            for variable, numbers in zip(targets[columns].tolist(), by_column, strict=True):
                if not complete:
                    self._complete.remove(variable)
                    numbers = self._filled(variable, numbers[0])[None]
                self._values[variable] = numbers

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
