"""From a model to its system, with a copy of each member and hidden number for each row of data."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.gaussian.affine import affine_of
from pdgl.engines.gaussian.limits import ENTRIES, TooLarge
from pdgl.engines.gaussian.outline import NotGaussian, Outline
from pdgl.engines.gaussian.system import Entries, Lines, Members, System
from pdgl.engines.objective import by_row
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.values import Values
from pdgl.engines.variational.lowering.datasets import DataSet, rows_of
from pdgl.ir import Deterministic, Model
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.cpds import row_masses

_LEAST_MASS = 1e-100
"""Stands for the mass of a row of weight 0, which still has an optimum of its own."""


class Span(NamedTuple):
    """Where an arc lies in the system: its members, and its lines by [row, member, line]."""

    members: slice
    lines: slice
    shape: tuple[int, int, int]

    def of(self, by_line: Any) -> Any:
        """A view of the arc's part of an array."""
        return by_line[self.lines].reshape(self.shape)


class Reading:
    """`tensors` are the system's entries, offsets and log scales, in pieces that keep gradients.

    `values` has what is observed, and 0 for each hidden number.
    """

    def __init__(self, model: Model, outline: Outline, data: DataSet | None) -> None:
        self.model, self.outline, self.data, self.arcs = model, outline, data, Arcs(model)
        self.masses = np.ones(1) if data is None else row_masses(rows_of(model, data))
        self.shares = np.maximum(self.masses, _LEAST_MASS)
        self._once = 1.0 if data is None else 1 / data.part.weight
        self._number()

        self.spans: dict[int, Span] = {}
        self.tensors: tuple[list[Tensor], ...] = [], [], []
        self.has_live_constraint = False
        self._members, self._lines, self._entries = list[Members](), list[Lines](), list[Entries]()
        self._sources: list[tuple[Ints, Ints]] = []
        self._ends, self._room = (0, 0), ENTRIES
        for position, varying in outline.varying.items():
            self._add(position, varying)
        members, lines, entries, sources = (
            [*map(np.concatenate, zip(*pieces, strict=True))]
            for pieces in (self._members, self._lines, self._entries, self._sources)
        )
        common = self.row_of < 0
        self.system = System(
            Members(*members),
            Lines(*lines),
            Entries(*entries),
            (sources[0], sources[1]),
            np.where(common, self._once, self.shares[self.row_of]),
            common,
            outline.memo,
        )

    def numbers(self, variables: Ints, rows: Ints) -> Ints:
        """Of like variables, by [row, variable, number]; −1 for a number that is observed."""
        outline = self.outline
        first = self._first[variables][:, None] + np.arange(outline.sizes[variables[0]])
        own = np.where(
            (outline.hidden & ~outline.common)[variables, None], first, self._table.shape[1] - 1
        )
        found = self._table.take(rows[:, None, None] * self._table.shape[1] + own)
        return np.where(outline.common[variables, None], first, found)

    def _number(self) -> None:
        """The common numbers come first, and then each row's own."""
        outline, arcs, rows = self.outline, self.arcs, len(self.masses)
        own = outline.hidden & ~outline.common
        common_sizes, own_sizes = outline.sizes * outline.common, outline.sizes * own
        if rows * int(own_sizes.sum()) + common_sizes.sum() > ENTRIES:
            raise TooLarge(f"it has more than {ENTRIES:,} hidden numbers")
        self._first = np.where(own, np.cumsum(own_sizes), np.cumsum(common_sizes)) - outline.sizes
        hidden = np.ones((rows, own_sizes.sum() + 1), dtype=bool)
        hidden[:, -1] = False

        self.values, unset = Values(len(own), outline.recipes), outline.hidden.copy()
        arcs.observe_points(outline.points, self.values)
        for variables, cells in arcs.cells(self.data) if self.data else ():
            if (gappy := own[variables]).any():
                places = self._first[variables[gappy], None] + np.arange(own_sizes[variables].max())
                gaps = cells.isnan().reshape(rows, len(gappy), -1).cpu().numpy()
                hidden[:, places] = gaps[:, gappy]
                cells, unset[variables] = cells.nan_to_num(), False
            self.values[variables] = cells[None]
        for shape, members in outline.by_shape(np.flatnonzero(unset)).items():
            self.values[members] = arcs.like.new_zeros(1, 1, 1, *shape)

        count = common_sizes.sum()
        self._table = np.where(hidden, count - 1 + np.cumsum(hidden).reshape(hidden.shape), -1)
        self.row_of = np.concatenate([np.full(count, -1), np.nonzero(hidden)[0]])
        """By number; −1 for a common one."""
        common, each = (
            np.repeat(np.arange(len(own)), sizes) for sizes in (common_sizes, own_sizes)
        )
        self.variable_of = np.concatenate([common, each[np.nonzero(hidden)[1]]])

    def _add(self, position: int, varying: list[bool]) -> None:
        arc, once = self.model.arcs[position], position in self.outline.once
        if once and by_row(arc):
            raise NotGaussian(f"the rows share {arc.name}, but each weighs it in its own way")
        shares = np.array([self._once]) if once else self.shares
        sizes = self.outline.sizes
        width, size = sizes[arc.sources[0, varying]].sum(), sizes[arc.targets[0]].sum()
        shape = len(shares), len(arc.slots), int(size)
        self._reserve(np.prod(shape, dtype=float) * width + width**2)
        affine = affine_of(self.arcs, position, varying, self.values)
        self._reserve(np.prod(shape, dtype=float) * (size if affine.whitener.ndim == 4 else 1))

        member = self._ends[0] + np.arange(shape[0] * shape[1]).reshape(*shape[:2], 1)
        line = self._ends[1] + np.arange(member.size * size).reshape(shape)
        ends = self._ends[0] + member.size, self._ends[1] + line.size
        self.spans[position] = Span(
            slice(self._ends[0], ends[0]), slice(self._ends[1], ends[1]), shape
        )
        self._ends, exact = ends, isinstance(arc.cpd, Deterministic)
        self.has_live_constraint |= exact and bool(width) and affine.slopes.requires_grad
        sources, targets = (
            np.concatenate(
                [member[..., :0], *(self.numbers(c, np.arange(shape[0])) for c in columns)], 2
            )
            for columns in (arc.sources.T[varying], arc.targets.T)
        )
        about = arc.beta, arc.alpha, shares[:, None], exact, affine.precision
        self._members.append(Members(*(_filled(x, shape[:2]) for x in about)))
        is_hidden = sources.ravel() >= 0
        self._sources.append(
            (_filled(member, sources.shape)[is_hidden], sources.ravel()[is_hidden])
        )

        if exact and not self.masses.all() and not once:
            if self.outline.common.any():
                raise NotGaussian(f"{arc.name} could bind shared variables in a row of weight 0")
            ignored = torch.from_numpy(np.where(self.masses > 0, 0, np.inf)).to(affine.slack)
            affine = affine._replace(slack=affine.slack + ignored[:, None, None])
        offset, slack, log_scale = (x.expand(shape).ravel() for x in affine[2:5])
        numbers = (x.numpy(force=True) for x in (offset, slack, log_scale))
        self._lines.append(Lines(np.repeat(member, size), targets.ravel(), *numbers))
        self.tensors[1].append(offset)
        self.tensors[2].append(log_scale)
        self._enter(line[..., None], sources[:, :, None], affine.slopes)
        if affine.whitener.ndim == 3:
            self._enter(line, targets, affine.whitener)
        else:
            below = np.tri(size, dtype=bool)
            self._enter(line[..., None], np.where(below, targets[:, :, None], -1), affine.whitener)

    def _enter(self, line: Ints, number: Ints, value: Tensor) -> None:
        shape, is_whole = np.broadcast(line, number).shape, number.min(initial=0) >= 0
        line, number = _filled(line, shape), _filled(number, shape)
        value = value.expand(shape).ravel()
        if not is_whole:
            (hidden,) = (number >= 0).nonzero()
            line, number, value = line[hidden], number[hidden], value[torch.from_numpy(hidden)]
        self._entries.append(Entries(line, number, value.numpy(force=True)))
        self.tensors[0].append(value)

    def _reserve(self, entries: Floats | float) -> None:
        self._room -= int(entries)
        if self._room < 0:
            raise TooLarge(f"its arcs have more than {ENTRIES:,} coefficients over all the rows")


def _filled(values: Any, shape: tuple[int, ...]) -> Any:
    """Broadcast to `shape`, and flat."""
    return np.full(shape, values).ravel()
