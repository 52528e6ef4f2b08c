"""A model's arcs as tensors: what they observe, and their laws at some values."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.variational.evaluation.heads import Certain, Continuous
from pdgl.engines.variational.evaluation.laws import Law, blaming, law_of, log_potential, table_law
from pdgl.engines.variational.evaluation.values import Values, Window
from pdgl.engines.variational.lowering.datasets import DataSet, rows_of
from pdgl.engines.variational.lowering.members import Group
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.ir import Computed, Error, Factor, Model, Point, Rows, Table
from pdgl.ir.arrays import Ints
from pdgl.ir.cpds import row_masses


class Arcs:
    """With `slopes`, hard tables and the weights of data are leaves of the autograd graph."""

    def __init__(self, model: Model, slopes: bool = False) -> None:
        self.model, self._slopes = model, slopes
        self.like = torch.zeros((), dtype=torch.float64) if model.like is None else model.like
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
        for i in points:
            point = self.model.arcs[i].cpd
            assert isinstance(point, Point)
            for variables, value in self._columns(i, point, point.states.ravel(), 0):
                values[variables] = value[None, None]

    def cells(self, data: DataSet) -> Iterable[tuple[Ints, Tensor]]:
        """Blocks of a data set's columns, its row variable first, each by [row, column, …]."""
        parts = rows_of(self.model, data)
        yield (
            np.array([data.index]),
            self.states(np.arange(len(parts[0].cells))[:, None]),
        )
        for i, rows in zip(data.arcs, parts, strict=True):
            yield from self._columns(i, rows, rows.cells, 1)

    def log_masses(self, data: DataSet) -> Tensor:
        """Of the rows. Its leaf goes by the first of the data's arcs."""
        parts = rows_of(self.model, data)
        log = self.tensor(row_masses(parts)).log()
        if self._slopes and any(part.weights is not None for part in parts):
            self.leaves[data.arcs[0]] = log.requires_grad_()
        return log

    def compute(self, groups: Iterable[Group], values: Values) -> None:
        """Set the targets of deterministic members."""
        for group in groups:
            law, found = self.law(group, values.each(group.sources)), list[Tensor]()
            for column in group.targets:
                head = law.head(found)
                assert isinstance(head, Certain)
                values[column] = self.checked(group, column, head.value)
                found.append(head.value)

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
        if not math.isfinite(value.detach().sum()) and not value.isfinite().all():
            raise Error(f"{name} gave {variable.name} a value that is infinite or NaN.")
        constraint, support = variable.space.constraint, variable.space.support
        if support != "real" and constraint and not constraint.check(value).all():
            raise Error(f"{name} gave {variable.name} a value outside its support: {support}.")
        return value

    def _log(self, position: int) -> Tensor:
        if position in self.leaves:
            return self.leaves[position]
        arc = self.model.arcs[position]
        assert isinstance(arc.cpd, Table | Factor)
        log = self.tensor(arc.cpd.log)
        if self._slopes and np.any(arc.beta == math.inf):
            self.leaves[position] = log.requires_grad_()
        return log

    def _columns(
        self, arc: int, cpd: Point | Rows, states: Ints, axis: int
    ) -> Iterable[tuple[Ints, Tensor]]:
        targets = self.model.arcs[arc].targets[0]
        for reals in cpd.reals:
            yield targets[reals.columns], self.tensor(reals.values)
        if len(targets) and not cpd.reals:
            yield targets, self.states(states)
        elif sum([len(reals.columns) for reals in cpd.reals]) < len(targets):
            real = np.concatenate([reals.columns for reals in cpd.reals])
            yield np.delete(targets, real), self.states(np.delete(states, real, axis))
