"""Adding arcs up: one numbering of the variables, one order for each one's states, and names."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.batches import Batch
from pdgl.dsl.caches import Cache
from pdgl.dsl.cpds import Cpd
from pdgl.dsl.data import Data, Points
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.checks import check_rows, check_sharing
from pdgl.ir.merge import common_gamma
from pdgl.ir.names import unique_names
from pdgl.ir.schedule import Schedule, joined_schedule
from pdgl.ir.states import relabelled_columns, same_domain, state_order, two_domains


class Piece(NamedTuple):
    """Arcs whose `sources` and `targets` index `variables`."""

    variables: Sequence[Variable]
    arcs: Collection[Arc]
    gamma: float | None = None
    schedule: Schedule | None = None
    lines_up: bool = False
    """Whether its data has been checked to line up, as that of a layout has."""


class Layout:
    """The structure of a model: the arcs of `base`, then those of `pieces`. It never changes.

    Variables with one name become one, with their states in the order first given. `arcs` are
    copies that index `variables`, under names made distinct, and `added` are those from `pieces`.
    `uses` has the arcs of each cpd, `data` the arcs of data, and `batches` the `Batch` of each row
    variable that has one.
    """

    def __init__(self, pieces: Sequence[Piece], base: "Layout | None" = None) -> None:
        self.variables: list[Variable] = list(base.variables) if base else []
        self.positions: dict[str, int] = dict(base.positions) if base else {}
        self.arcs: dict[str, Arc] = dict(base.arcs) if base else {}
        self.uses: dict[Cpd, list[Arc]] = dict(base.uses) if base else {}
        self.data: list[Arc] = list(base.data) if base else []
        self.has_factor: bool = base.has_factor if base else False
        self.is_tabular: bool = base.is_tabular if base else True
        self.plans, self._owners = Cache(), Cache()

        parts = [base.piece(), *pieces] if base else pieces
        self.gamma = common_gamma(part.gamma for part in parts)
        self.added = self._add(pieces)
        self.schedule = _joined_schedule(parts)
        self.batches: dict[int, Batch] = base.batches if base else {}
        has_new_data = len(self.data) > (len(base.data) if base else 0)
        if has_new_data:
            self.batches = self._batches()
            self._check_rows(pieces, had_data=bool(base and base.data))
        if any(isinstance(arc.cpd, Points) for arc in self.data):
            for arc in self.arcs.values() if has_new_data else self.added:
                check_sharing(arc.lowered or arc.lower(), self.variables)

    @cached_property
    def steps(self) -> Cache:
        """What runs have worked out for steps in closed form. It serves later runs too."""
        return Cache()

    @cached_property
    def readings(self) -> Cache:
        """What `rereading` keeps from one solve to the next."""
        return Cache()

    @cached_property
    def all_variables(self) -> tuple[Variable, ...]:
        """One tuple for every selection, since engines remember work by its identity."""
        return tuple(self.variables)

    def piece(self) -> Piece:
        """All of it, to add to another."""
        return Piece(self.variables, self.arcs.values(), self.gamma, self.schedule, True)

    def resolved_gamma(self, gamma: float | None) -> float:
        """γ as given; else as the model states it; else 1 if it holds a factor; else 0."""
        stated = self.gamma if gamma is None else gamma
        return float(self.has_factor if stated is None else stated)

    def rows_at_hand(self, asker: str) -> Ints | None:
        """The rows of the one data set that are in its batch; None if there is no data. `asker`
        names what needs them, for the error if there are several data sets."""
        indexes = {arc.row_variable for arc in self.data}
        if len(indexes) > 1:
            raise Error(f"{asker} goes row by row, so it needs a model with one data set.")
        if not indexes:
            return None
        (index,) = indexes
        batch = self.batches.get(index)
        return np.arange(len(self.variables[index].states)) if batch is None else batch.rows()

    def like(self) -> Tensor:
        """An empty tensor with the type and device that the values of real variables take."""
        found = None if self._typical is None else self._typical.typical()
        return _empty(found[1].dtype, found[1].device) if found else _empty(torch.float64, "cpu")

    @cached_property
    def _typical(self) -> Cpd | None:
        """The cpd of the highest precedence, and among those the most precise."""
        ranks = {cpd: (t[0], t[1].element_size()) for cpd in self.uses if (t := cpd.typical())}
        return max(ranks, key=ranks.__getitem__, default=None)

    def owners(self, parameter: Tensor) -> list[Cpd]:
        """The cpds that hold `parameter`. The index is rebuilt when one has been replaced."""
        known = self._owners.get(id(parameter), [])
        if not (known and all(any(parameter is p for p in cpd.parameters()) for cpd in known)):
            self._owners.clear()
            for cpd in self.uses:
                for own in cpd.parameters():
                    self._owners.setdefault(id(own), []).append(cpd)
        return self._owners.get(id(parameter), [])

    def _add(self, pieces: Sequence[Piece]) -> list[Arc]:
        """Take in the variables and arcs of `pieces`. Returns the layout's copies of the arcs."""
        stated = [arc.stated_name for piece in pieces for arc in piece.arcs]
        if len(set(stated)) < len(stated) or any(name in self.arcs for name in stated):
            stated = unique_names([*self.arcs, *stated])[len(self.arcs) :]
        names, added = iter(stated), []
        for piece in pieces:
            moved, orders = self._declare(piece)
            for given in piece.arcs:
                in_order = _reordered(given, orders, piece.variables) if orders else given
                arc = in_order.but(
                    name=next(names),
                    position=len(self.arcs),
                    sources=moved[given.sources],
                    targets=moved[given.targets],
                )
                with suppress(Error):  # Numbers that have since gone bad are for a solve to refuse.
                    arc.lower()  # Now, so that a solve need only see that it is the same.
                cpd = (arc.lowered or given.lowered or arc.lower()).cpd
                self.is_tabular &= not isinstance(cpd, ir.Computed | ir.Independence)
                self.arcs[arc.name] = arc
                added.append(arc)
        uses: dict[Cpd, list[Arc]] = {}
        for arc in added:
            uses.setdefault(arc.cpd, []).append(arc)
        for used, arcs in uses.items():
            self.uses[used] = self.uses.get(used, []) + arcs
            self.has_factor |= used.is_factor
        self.data += [arc for arc in added if isinstance(arc.cpd, Data)]
        return added

    def _declare(self, piece: Piece) -> tuple[Ints, dict[int, Ints]]:
        """Where the piece's variables go, and the order of any whose states it lists otherwise."""
        moved, orders = [], {}
        for i, variable in enumerate(piece.variables):
            position = self.positions.setdefault(variable.name, len(self.variables))
            moved.append(position)
            if position == len(self.variables):
                self.variables.append(variable)
                self.is_tabular &= variable.space is None
                continue
            known = self.variables[position]
            if known.states is variable.states and known.space is variable.space:
                continue
            if not same_domain(known, variable):
                indices = (arc.row_variable for arc in piece.arcs if isinstance(arc.cpd, Data))
                raise two_domains(known, variable, i in indices)
            if (order := state_order(known.states, variable.states)) is not None:
                orders[i] = order
        return np.array(moved, dtype=np.int64), orders

    def _check_rows(self, pieces: Sequence[Piece], had_data: bool) -> None:
        """Check that the data lines up, unless all of it is from one piece where it does."""
        holders = [p for p in pieces if any(isinstance(arc.cpd, Data) for arc in p.arcs)]
        if had_data or len(holders) > 1 or not holders[0].lines_up:
            data = tuple([arc.lower() for arc in self.data])
            check_rows(ir.Model(tuple(self.variables), data))

    def _batches(self) -> dict[int, Batch]:
        """The batch of each row variable that has one."""
        sets: dict[int, list[Any]] = {}
        for arc in self.data:
            sets.setdefault(arc.row_variable, []).append(arc.cpd)
        return {row: Batch(parts) for row, parts in sets.items() if any(p.batch for p in parts)}


@cache
def _empty(dtype: torch.dtype, device: torch.device | str) -> Tensor:
    return torch.empty(0, dtype=dtype, device=device)


def _reordered(arc: Arc, orders: dict[int, Ints], variables: Sequence[Variable]) -> Arc:
    """`arc`, for a model that lists the states of some of its variables in another order."""
    by_axis = []
    for column in arc.scopes.T.tolist():
        distinct = {orders[v].tobytes() if v in orders else None for v in column}
        if len(distinct) > 1:
            odd = next(variables[v].name for v in column if v in orders)
            raise Error(
                f"The members of {arc.name} share axes, but another part of the model lists the "
                f"states of {odd} in its own order. Use one order, or put the family first."
            )
        by_axis.append(orders.get(column[0]))
    if all(order is None for order in by_axis):
        return arc
    if isinstance(arc.observed, ir.Rows) and by_axis[0] is not None:
        raise Error(f"The index of {arc.name} must list the rows in order. Use `data.index`.")
    of_targets = by_axis[arc.sources.shape[1] :]
    if isinstance(arc.observed, ir.Point):
        return arc.but(observed=ir.Point(relabelled_columns(arc.observed.states, of_targets)))
    if arc.observed is not None and arc.cpd.stream is None:  # A loader relabels each batch.
        cells = relabelled_columns(arc.observed.cells, of_targets)
        return arc.but(observed=replace(arc.observed, cells=cells))
    earlier = arc.picks() or [None] * len(by_axis)
    return arc.but(orders=tuple(starmap(_composed, zip(earlier, by_axis, strict=True))))


def _composed(old: Ints | None, new: Ints | None) -> Ints | None:
    """The order that is `old` and then `new`. None leaves the states as they are."""
    if old is None or new is None:
        return new if old is None else old
    return old[new]


def _joined_schedule(parts: Sequence[Piece]) -> Schedule | None:
    """The parts' schedules in turn, each still naming its own arcs."""
    if all(part.schedule is None for part in parts[1:]):
        return parts[0].schedule if parts else None
    return joined_schedule([([a.stated_name for a in p.arcs], p.schedule) for p in parts])
