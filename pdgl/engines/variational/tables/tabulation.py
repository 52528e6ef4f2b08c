"""Turn functions into tables, row by row, so that the finite engine can solve for finite variables.

An arc's real variables are known in each row. They give way to the row variable as a source, or to
a *code* that is the same for equal values where the arc's entropy pools rows. A real target keeps
its one nominal state, which has entropy 0.
"""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.contents import Contents
from pdgl.engines.finite.plan import FinitePlan
from pdgl.engines.interface import Belief, Solution
from pdgl.engines.variational.evaluation.counting import joint_codes
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.draws import joint_states
from pdgl.engines.variational.evaluation.heads import Certain, Finite
from pdgl.engines.variational.evaluation.laws import Concatenated, Joint, Law, blaming
from pdgl.engines.variational.evaluation.values import Values, aligned, batch_of, filled
from pdgl.engines.variational.lowering.members import Group
from pdgl.engines.variational.tables.densities import gaussian_table
from pdgl.ir import (
    Arc,
    Computed,
    Error,
    Factor,
    Guide,
    Model,
    Numbered,
    Potential,
    Rows,
    Table,
    Variable,
)
from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.ir.checks import check_table_size

Plans = dict[Hashable, FinitePlan]


class Tabulation:
    """A finite model under construction. It has the original's variables, and more after them."""

    def __init__(self, model: Model) -> None:
        self.original, self.arcs = model, list[Arc]()
        self.variables: Sequence[Variable] = model.variables
        self.columns: dict[int, dict[int, Ints]] = {}
        """By row variable, the cells of the variables that are to join its data."""
        self.origins: dict[int, tuple[int, Ints]] = {}
        """For an arc of the original, its place here and the members that it has here."""
        self.shares: dict[int, float] = {}
        self.logs: list[tuple[int, Tensor]] = []
        """The tables that were computed, with their gradients."""
        self._plan: FinitePlan | None = None

    def with_guides(self, model: Model, guides: dict[int, Guide]) -> "Tabulation":
        """That of a `model` which differs only in the guides at these positions. It has no
        gradient."""
        other = copy.copy(self)
        other.original, other.arcs, other.logs = model, list(self.arcs), []
        other.variables = tuple(self.variables)
        other.columns = {index: dict(columns) for index, columns in self.columns.items()}
        for position, guide in guides.items():
            place = self.origins[position][0]
            other.arcs[place] = replace(self.arcs[place], cpd=guide)
        return other

    def variable(self, name: str, size: int) -> int:
        if not isinstance(self.variables, list):
            self.variables = list(self.variables)
        self.variables.append(Variable(name, Numbered(size)))
        return len(self.variables) - 1

    def keep(self, position: int, arc: Arc, places: Ints | None = None) -> None:
        self.origins[position] = (
            len(self.arcs),
            np.arange(len(arc.slots)) if places is None else places,
        )
        self.arcs.append(arc)

    def add(
        self, arcs: Arcs, group: Group, values: Values, given: Sequence[bool], rows: "Rowset"
    ) -> None:
        """Add some members. `given` says which of their sources have `values`, as all reals do."""
        arc = of_members(arcs.model.arcs[group.arc], group.places, rows)
        if group.share != 1:
            self.shares[group.arc] = group.share
            arc = replace(arc, beta=arc.beta * group.share, alpha=arc.alpha * group.share)
        if isinstance(arc.cpd, Computed):
            arc, log = self.tabulated(arcs, arc, group, values, given, rows)
            self.logs.append((len(self.arcs), log))
        self.keep(group.arc, arc, group.places)

    def tabulated(
        self,
        arcs: Arcs,
        arc: Arc,
        group: Group,
        values: Values,
        given: Sequence[bool],
        rows: "Rowset",
    ) -> tuple[Arc, Tensor]:
        is_real = [self.variables[column[0]].space is not None for column in group.targets]
        flags = zip(group.sources + group.targets, [*given, *is_real], strict=True)
        known = [values[column] for column, flag in flags if flag]
        sources = [column for column, flag in zip(group.sources, given, strict=True) if not flag]
        sizes = [len(self.variables[column[0]].states) for column in sources + group.targets]
        draws, by_row, _ = batch_of(known)
        check_table_size(arc.name, [len(group.places), draws * by_row, *sizes])

        law, ends = _called(arcs, group, values, given, is_real, sources)
        states = math.prod(sizes[: len(sources)])
        if draws * by_row > 1:
            pooled = rows.pooled and not all(is_real)
            sources = [self._row_source(arc, known, rows, pooled), *sources]
            sizes = [math.prod(rows.shape), *sizes]
        log = gaussian_table(law, ends, states) if draws == rows.shape[0] == 1 else None
        if log is not None and log.shape[1] == by_row:
            members, log = len(log), log.view(len(log), *sizes)
            numbers = log.numpy(force=True)
        else:
            with blaming(arc.name):
                log = law if isinstance(law, Tensor) else _scored(arcs, group, law, ends)
            members = log.shape[2]
            log = filled(log, (states * draws, by_row, members))
            log = log.reshape(states, draws, by_row, members, -1)
            if draws * by_row > 1:
                log = log.expand(-1, -1, rows.shape[1], -1, -1)
                log = log.tile(1, rows.shape[0] // draws, 1, 1, 1)
            log = log.permute(3, 1, 2, 0, 4).reshape(members, *sizes)
            numbers = log.detach().to("cpu", torch.float64).numpy(force=True).copy()
        if not numbers.max() < math.inf:
            raise Error(f"{arc.name} gave a log-probability that is NaN or +inf.")
        if any(is_real) or isinstance(arc.cpd, Potential):
            cpd: Table | Factor = Factor(numbers)
        else:  # Rounding in a narrower type leaves rows that do not quite sum to 1.
            axes = tuple(range(-len(is_real), 0))
            cpd = Table(numbers - np.log(np.exp(numbers).sum(axes, keepdims=True)))
        slots = np.arange(members) if members > 1 else np.zeros(len(group.places), np.int64)
        columns = np.stack(sources, 1) if sources else np.zeros((len(slots), 0), np.int64)
        return replace(arc, cpd=cpd, sources=columns, slots=slots), log

    def touch(self, variables: Ints) -> Ints:
        """Have these variables attended to. Returns those that were not."""
        idle = variables[~self.touched()[variables]] if len(variables) else variables
        if len(idle):
            self.arcs.append(Arc.lone("(attention)", Guide(), [], idle, math.inf, 0.0))
        return idle

    def touched(self) -> Bools:
        touched = np.zeros(len(self.variables), dtype=bool)
        for arc in self.arcs:
            touched[arc.sources] = touched[arc.targets] = True
        return touched

    def model(self) -> Model:
        arcs, columns = list(self.arcs), dict(self.columns)
        for i, arc in enumerate(arcs):
            if isinstance(arc.cpd, Rows) and (more := columns.pop(arc.row_variable, None)):
                cells = np.column_stack([arc.cpd.cells, *more.values()])
                targets = np.append(arc.targets, list(more))[None]
                arcs[i] = replace(arc, cpd=replace(arc.cpd, cells=cells), targets=targets)
        return Model(tuple(self.variables), tuple(arcs), self.original.effective_gamma)

    def solve(self, plans: Plans, tol: float, precise: bool, seed: int) -> "Tabulated":
        model = self.model()
        if self._plan is None:
            scopes = (array for arc in model.arcs for array in (arc.sources, arc.slots))
            if (key := (len(model.variables), Contents(*scopes))) not in plans:
                plans[key] = FinitePlan(model)
            self._plan = plans[key]
        precise = precise or any(log.requires_grad for _, log in self.logs)
        return Tabulated(self, self._plan.solve(model, tol, precise=precise, seed=seed))

    def _row_source(self, arc: Arc, known: list[Tensor], rows: "Rowset", pooled: bool) -> Ints:
        """For each member, the row variable, or a code: the first row with the same values."""
        found, count = np.full(len(arc.slots), rows.index), math.prod(rows.shape)
        for member in range(batch_of(known)[2] if pooled else 0):
            groups = joint_codes([v[:, :, member % v.shape[2], None] for v in known])
            _, first, inverse = np.unique(groups.numpy(force=True).ravel(), True, True)
            if len(first) < count:
                code = self.variable(
                    f"{arc.name} (its known sources, {len(self.variables)})", count
                )
                self.columns.setdefault(rows.index, {})[code] = first[inverse]
                found[member if batch_of(known)[2] > 1 else slice(None)] = code
        return found


class Rowset:
    """The rows of a finite model: a variable with a state for each (draw, row) of `shape`."""

    def __init__(
        self, index: int, shape: tuple[int, int], pooled: bool, origin: Ints | None = None
    ) -> None:
        self.index, self.shape, self.pooled = index, shape, pooled
        self.origin = origin
        """The row of the original that each stands for, if they are not the same."""


class Tabulated:
    """The finite engine's solution, in the arcs of the original model."""

    def __init__(self, tabulation: Tabulation, solution: Solution) -> None:
        self.tabulation, self.solution, self._origins = tabulation, solution, tabulation.origins

    def gradient(self) -> Tensor | None:
        """0, with the value's gradient in all that the tables were computed from.

        It can be had once, since the solution then lets go of the autograd graph.
        """
        parts = [
            with_slope(log, partial(self.solution.slope, i))
            for i, log in self.tabulation.logs
            if log.requires_grad
        ]
        self.tabulation.logs = []
        return sum(parts[1:], parts[0]) if parts else None

    def blame(self) -> dict[str, float]:
        return self.solution.blame()

    def by_parameter(self, statistic: str, arc: int) -> Floats:
        """`slope`, `mass` or `row_blame` of a table or of data; 0 for an arc that was left out."""
        if arc in self._origins:
            return getattr(self.solution, statistic)(self._origins[arc][0])
        own = self.tabulation.original.arcs[arc]
        shape = own.cpd.log.shape if isinstance(own.cpd, Table | Factor) else ()
        return np.zeros(shape[: 1 + own.sources.shape[1]] if statistic == "row_blame" else shape)

    def by_member(self, statistic: str, arc: int) -> Floats:
        """`divergence` or `entropy`."""
        members = len(self.tabulation.original.arcs[arc].slots)
        if arc not in self._origins:
            return np.zeros(members)
        position, places = self._origins[arc]
        found = getattr(self.solution, statistic)(position)
        whole = np.zeros((*found.shape[:-1], members))
        whole[..., places] = found * self.tabulation.shares.get(arc, 1.0)
        return whole

    def with_rows(self, indices: list[int]) -> tuple[Belief, list[int]]:
        """μ, with variables that copy these row variables, so that its samples name their rows."""
        tabulation, copies = self.tabulation, []
        for index in indices:
            count = len(tabulation.variables[index].states)
            copies.append(tabulation.variable(f"(row {index})", count))
            tabulation.columns.setdefault(index, {})[copies[-1]] = np.arange(count)
        model = tabulation.model()
        return FinitePlan(model).solve(model).belief(), copies


class _Slope(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, log: Tensor, slope: Callable[[], Floats]) -> Tensor:
        ctx.slope, ctx.log = slope, log.detach()
        return log.new_zeros(())

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> Any:
        slope = torch.from_numpy(ctx.slope()).to(ctx.log)
        return (outer * slope * (ctx.log > -math.inf)).sum_to_size(ctx.log.shape), None


def with_slope(log: Tensor, slope: Callable[[], Floats]) -> Tensor:
    """0, with this gradient in `log` where that is finite. It is found only if it is needed."""
    zero: Tensor = _Slope.apply(log, slope)
    return zero


def of_members(arc: Arc, places: Ints, rows: Rowset) -> Arc:
    def confidence(given: float | Floats) -> float | Floats:
        if not isinstance(given, np.ndarray) or not given.ndim:
            return given
        by_row = given.ndim == 2 and len(given) > 1 and rows.origin is not None
        return (given[rows.origin] if by_row else given)[..., places]

    if rows.origin is None and len(places) == len(arc.slots) and (places[1:] > places[:-1]).all():
        return arc
    ends = arc.sources[places], arc.targets[places], arc.slots[places]
    return Arc(arc.name, arc.cpd, *ends, confidence(arc.beta), confidence(arc.alpha))


def _called(
    arcs: Arcs,
    group: Group,
    values: Values,
    given: Sequence[bool],
    is_real: list[bool],
    hidden: list[Ints],
) -> tuple[Law | Tensor, list[Any]]:
    """A cpd's law, or a potential's logs, with the states of the `hidden` sources as draws. Also
    the value of each target, if it is real."""
    model, columns = arcs.model, group.sources + group.targets
    is_potential = isinstance(model.arcs[group.arc].cpd, Potential)
    known = {i: values[c] for i, c in enumerate(columns) if [*given, *is_real][i]}
    draws = batch_of(list(known.values()))[0]
    varied = [i for i in range(len(columns) if is_potential else len(given)) if i not in known]
    sizes = [len(model.variables[columns[i][0]].states) for i in varied]
    states = joint_states(sizes, draws, arcs.like.device)
    known |= {i: states[:, None, None, k] for k, i in enumerate(varied)}
    if is_potential:
        log = arcs.log_potential(group, [known[i] for i in range(len(columns))])
        log = filled(log, (len(states), *log.shape[1:]))  # type: ignore[arg-type]
        log = log.unflatten(0, (-1, math.prod(sizes[len(hidden) :]), draws))
        return log.movedim(1, -1).flatten(0, 1), []
    law = arcs.law(group, [known[i] for i in range(len(given))])
    return law, [known.get(i) for i in range(len(given), len(columns))]


def _scored(arcs: Arcs, group: Group, law: Law, targets: list[Any]) -> Tensor:
    """log p by [draw, row, member, *targets]."""
    if isinstance(law, Joint):
        return law.log
    if isinstance(law, Concatenated):
        return law.log_prob(targets)
    parts = []
    for j, head in enumerate(law.heads):
        if isinstance(head, Certain):
            count = len(arcs.model.variables[group.targets[j][0]].states)
            log = torch.nn.functional.one_hot(head.value, count).to(arcs.like).log()
        elif isinstance(head, Finite):
            log = head.log
        else:
            log = head.log_prob(targets[j])[..., None]
        parts.append(
            log.reshape(*log.shape[:3], *[-1 if k == j else 1 for k in range(len(targets))])
        )
    first, *rest = aligned(*parts)
    return sum(rest, first)
