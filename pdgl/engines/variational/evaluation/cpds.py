"""A model's arcs as tensors: what they observe, and their laws at some values."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.replay.afresh import Role, afresh
from pdgl.engines.variational.evaluation.heads import Certain, Continuous
from pdgl.engines.variational.evaluation.laws import Law, blaming, law_of, log_potential, table_law
from pdgl.engines.variational.evaluation.values import Values, Window, like_or_double
from pdgl.engines.variational.lowering.datasets import DataSet, rows_of
from pdgl.engines.variational.lowering.members import Group
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.ir import Computed, Error, Factor, Model, Point, Potential, Rows, Table
from pdgl.ir.arrays import Ints
from pdgl.ir.cpds import row_masses


class Arcs:
    """With `slopes`, hard tables and the weights of data are leaves of the autograd graph."""

    def __init__(self, model: Model, slopes: bool = False) -> None:
        self.model, self._slopes = model, slopes
        self.like = like_or_double(model.like)
        self.leaves: dict[int, Tensor] = {}

    def tensor(self, numbers: object) -> Tensor:
        """Real numbers on the model's device. Those that are not yet a tensor take its type."""
        if isinstance(numbers, Tensor):
            return numbers.to(self.like.device if numbers.is_floating_point() else self.like)
        return torch.tensor(numbers, dtype=self.like.dtype, device=self.like.device)

    def states(self, positions: Ints) -> Tensor:
        return torch.from_numpy(positions.astype(np.int64)).to(self.like.device)

    def observe(self, survey: Survey, values: Values) -> None:
        """Set what the points decide."""
        self.observe_points(survey.points, values)
        self.compute(survey.computed_from(None), values)

    def observe_points(self, points: Iterable[int], values: Values) -> None:
        for variables, block in self._observed("reading", tuple(points)):
            values[variables] = block

    def blocks(self, data: DataSet) -> Iterable[tuple[Ints, Tensor]]:
        """A data set's columns, its row variable first, each by [1, row, column, …]."""
        count = len(rows_of(self.model, data)[0].cells)
        yield np.array([data.index]), self.states(np.arange(count)[None, :, None])
        yield from self._observed("rows", tuple(data.arcs))

    def cells(self, data: DataSet) -> Iterable[tuple[Ints, Tensor]]:
        """The same by [row, column, …]."""
        return ((variables, block[0]) for variables, block in self.blocks(data))

    def log_masses(self, data: DataSet) -> Tensor:
        """Of the rows. Its leaf goes by the first of the data's arcs."""
        is_leaf = self._slopes and any(p.weights is not None for p in rows_of(self.model, data))
        log = afresh("reading", _log_masses, self.model, tuple(data.arcs), is_leaf)
        if is_leaf:
            self.leaves[data.arcs[0]] = log
        return log

    def compute(self, groups: Iterable[Group], values: Values) -> None:
        """Set the targets of deterministic members."""
        for group in groups:
            found = self.computed(group, values.each(group.sources))
            for column, value in zip(group.targets, found, strict=True):
                values[column] = value

    def computed(self, group: Group, sources: Sequence[Tensor]) -> list[Tensor]:
        law, found = self.law(group, sources), list[Tensor]()
        for column in group.targets:
            head = law.head(found)
            assert isinstance(head, Certain)
            found.append(self.checked(group, column, head.value))
        return found

    def law(self, group: Group, sources: Sequence[Tensor]) -> Law:
        arc = self.model.arcs[group.arc]
        if isinstance(arc.cpd, Table | Factor):
            return table_law(self._log(group.arc), self.states(arc.slots[group.places]), sources)
        assert isinstance(arc.cpd, Computed)
        targets = [self.model.variables[column[0]] for column in group.targets]
        window = self._window(group)
        with blaming(arc.name):
            law = law_of(arc.cpd, arc.name, targets, sources, self.like, window)
        if group.has_gaps and isinstance(head := law.head([]), Continuous):
            head.has_gaps = True
        return law

    def log_potential(self, group: Group, scope: Sequence[Tensor]) -> Tensor:
        arc = self.model.arcs[group.arc]
        assert isinstance(arc.cpd, Computed)
        with blaming(arc.name):
            return log_potential(arc.cpd, arc.name, scope, self.like, self._window(group))

    def log_prob(self, group: Group, values: Values) -> Tensor:
        """log p(targets | sources), or the log potential, at these values."""
        arc = self.model.arcs[group.arc]
        if isinstance(arc.cpd, Potential):
            return self.log_potential(group, values.each(group.sources + group.targets))
        law = self.law(group, values.each(group.sources))
        with blaming(arc.name):
            return law.log_prob(values.each(group.targets))

    def _window(self, group: Group) -> Window | None:
        """A function that is not flat takes all its members at once, even where few are wanted."""
        arc = self.model.arcs[group.arc]
        if getattr(arc.cpd, "flat", True) or np.array_equal(
            group.places, np.arange(len(arc.slots))
        ):
            return None
        stand_ins = np.zeros(len(arc.slots), dtype=np.int64)
        stand_ins[group.places] = np.arange(len(group.places))
        return Window(self.states(group.places), self.states(stand_ins))

    def claims(self, group: Group, values: Values) -> Tensor | None:
        """Where a table makes a claim, if some of its rows make none."""
        arc = self.model.arcs[group.arc]
        if not isinstance(arc.cpd, Table) or arc.cpd.claims is None:
            return None
        claims = torch.tensor(arc.cpd.claims, device=self.like.device)
        sources = values.each(group.sources)
        return table_law(claims, self.states(arc.slots[group.places]), sources).log

    def checked(self, group: Group, column: Ints, value: Tensor) -> Tensor:
        """`value`, which a hard arc gave, if it lies in the variables' support."""
        variable, name = self.model.variables[column[0]], self.model.arcs[group.arc].name
        if variable.space is None:
            return value
        if not value.detach().sum().abs() < math.inf and not value.isfinite().all():
            raise Error(f"{name} gave {variable.name} a value that is infinite or NaN.")
        constraint, support = variable.space.constraint, variable.space.support
        if support != "real" and constraint and not constraint.check(value).all():
            raise Error(f"{name} gave {variable.name} a value outside its support: {support}.")
        return value

    def _log(self, position: int) -> Tensor:
        if position in self.leaves:
            return self.leaves[position]
        is_leaf = self._slopes and bool(np.any(self.model.arcs[position].beta == math.inf))
        log = afresh("reading", _log_table, self.model, position, is_leaf)
        if is_leaf:
            self.leaves[position] = log
        return log

    def _observed(self, role: Role, arcs: tuple[int, ...]) -> Iterable[tuple[Ints, Tensor]]:
        variables = []
        for i in arcs:
            cpd, targets = self.model.arcs[i].cpd, self.model.arcs[i].targets[0]
            assert isinstance(cpd, Point | Rows)
            variables += [targets[reals.columns] for reals in cpd.reals]
            if (finite := _finite_columns(cpd, len(targets))) is not None:
                variables.append(targets[finite])
        blocks = afresh(role, _blocks, self.model, arcs) if arcs else ()
        return zip(variables, blocks, strict=True)


def _log_table(model: Model, position: int, is_leaf: bool) -> Tensor:
    table: Any = model.arcs[position].cpd
    return Arcs(model).tensor(table.log).requires_grad_(is_leaf)


def _log_masses(model: Model, arcs: tuple[int, ...], is_leaf: bool) -> Tensor:
    parts: Any = [model.arcs[i].cpd for i in arcs]
    return Arcs(model).tensor(row_masses(parts)).log().requires_grad_(is_leaf)


def _blocks(model: Model, arcs: tuple[int, ...]) -> list[Tensor]:
    """What some points or data observe: for each arc its real blocks, and then its finite one."""
    tensors, found = Arcs(model), []
    for i in arcs:
        cpd: Any = model.arcs[i].cpd
        is_point = type(cpd) is Point
        for reals in cpd.reals:
            found.append(tensors.tensor(reals.values)[(None, None) if is_point else None])
        if (finite := _finite_columns(cpd, model.arcs[i].targets.size)) is not None:
            states = cpd.states.reshape(1, -1) if is_point else cpd.cells
            found.append(tensors.states(states[None, :, finite]))
    return found


def _finite_columns(cpd: Point | Rows, count: int) -> Ints | slice | None:
    """None if there are none."""
    if sum([len(reals.columns) for reals in cpd.reals]) == count:
        return None
    if not cpd.reals:
        return slice(None)
    return np.delete(np.arange(count), np.concatenate([reals.columns for reals in cpd.reals]))
