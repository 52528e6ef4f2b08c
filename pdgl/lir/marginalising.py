"""Full control of one table in each of many small products: see `pdgl.engines.products`.

The step reads the tables' own memory and needs no model, plan or solve. Whatever it cannot do
exactly, such as an infinite value or a table that is no longer valid, it leaves to a `Move`.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch.autograd.graph import increment_version

from pdgl import ir
from pdgl.dsl.arcs import Arc, fixed
from pdgl.dsl.data import Batch
from pdgl.dsl.tables import Table
from pdgl.dsl.tabular import Tabular
from pdgl.engines.products import layout as products
from pdgl.engines.products.marginals import EMPTY, FAINT, TINY, marginals
from pdgl.engines.products.tiles import differ, fill, take_logs, transfer
from pdgl.ir.arrays import Floats, Ints
from pdgl.lir.control import Seen
from pdgl.lir.prepare import Views
from pdgl.lir.problem import Problem
from pdgl.lir.step import Move
from pdgl.lir.trace import Outcome, Solved

_DEEPEST = -690.0
"""No product whose log is above this underflows."""

_NOTHING = np.zeros(0)


class _Source:
    """The slots that a step reads of one cpd, either all moving or all still."""

    def __init__(self, cpd: Tabular, axes: Ints, record: Any, layout: products.Layout) -> None:
        self.cpd, self._layout = cpd, layout
        self.count, self._width, columns, first, end, self._tile, _ = record
        self._runs = layout.runs[first:end]
        self._shape = self._tile, columns, axes, layout.terms, layout.jumps, layout.picks
        self._faint = _DEEPEST / layout.depth + math.log(columns or 1)
        self.rows = _NOTHING
        """The logs as they were last read. Steps keep them for blame, so they never change."""
        self.memory: Floats | None = None
        self.scale, self.is_faint = 0.0, False

    @cached_property
    def slots(self) -> Ints:
        starts, counts = self._runs.T
        return np.arange(self.count) + np.repeat(starts + counts - counts.cumsum(), counts)

    def read(self, tiles: Floats, afresh: bool) -> None:
        """Bring the tiles up to date. It always looks, as a `.data` edit leaves no other sign."""
        self.memory = stored = self.cpd.flat_logs()
        runs, rows = self._runs, self.rows
        if stored is None:
            stored, runs = self.cpd.logs((self.slots,)).ravel(), np.array([[0, self.count]])
        if afresh or rows is _NOTHING or differ(stored, rows, runs, self._width):
            self.rows, rows = _NOTHING, np.empty(self.count * self._width)
            transfer(stored, rows, runs, self._width, False)
            self.scale, self.is_faint = self.fill(rows, tiles, False)
            self.rows = rows

    def fill(self, rows: Floats, tiles: Floats, in_logs: bool) -> tuple[float, bool]:
        return fill(rows, *self._shape, self._layout.weights, tiles, self._faint, in_logs)

    def logs_of(self, tiles: Floats) -> Floats:
        layout, new = self._layout, np.empty(len(self.rows))
        take_logs(tiles, self._tile, self._width, layout.terms, layout.picks, self.rows, new)
        return new

    def write(self, rows: Floats) -> None:
        if self.memory is None:
            self.cpd.write(self.slots, rows.reshape(-1, *self.cpd.sizes))
        else:
            transfer(self.memory, rows, self._runs, self._width, True)
            increment_version(self.cpd.stored())

    def moved(self) -> float:
        """As the logs were stored, which may be with fewer digits."""
        assert isinstance(self.cpd, Table)
        new = self.cpd.logs((self.slots,))
        old, new = (self.cpd.normalised(logs) for logs in (self.rows.reshape(new.shape), new))
        return float(np.abs(np.exp(new) - np.exp(old)).max())


class Marginalising:
    """It stands in for a `Move`."""

    batches: Sequence[Batch] = ()

    def __init__(
        self,
        cpds: Sequence[Tabular],
        axes: Ints,
        layout: products.Layout,
        gamma: float,
        beta: float,
        problem: Callable[[], Problem],
        general: Callable[[Sequence[Problem]], Move],
    ) -> None:
        """`beta` is that of the tables that move."""
        self._layout, self._gamma, self._share = layout, gamma, gamma / (gamma + beta)
        self._problem, self._make_general = problem, general
        records = layout.sources.tolist()
        self._moving, self._resting = (
            [_Source(*each, layout) for each in zip(cpds, axes, half, strict=True) if each[2][0]]
            for half in (records[: len(cpds)], records[len(cpds) :])
        )
        self._tiles = np.empty(layout.size)
        self._old, self._new = np.empty(layout.moving_size), np.empty(layout.moving_size)
        self._faint = math.exp(_DEEPEST / layout.depth)
        self._held: tuple[Floats, int] | None = None
        """The probabilities that `take_unseen` has yet to write, and their flags."""
        self._general: Move | None = None
        self._is_writing = False

    @cached_property
    def problems(self) -> list[Problem]:
        return [self._problem()]

    @property
    def is_past_undoing(self) -> bool:
        return self._is_writing or (self._general is not None and self._general.is_past_undoing)

    def take(self, seed: int) -> Outcome:
        self._is_writing = False
        value, moved, _ = self._solve()
        if not math.isfinite(value):
            self._general = self._general or self._make_general(self.problems)
            return self._general.take(seed)
        moved, sources = (
            0.0 if self._is_still(self._new, moved) else moved,
            self._moving + self._resting,
        )
        self._write(self._new)
        if any(source.memory is None for source in self._moving):
            moved = max(source.moved() for source in self._moving)
        before = _Before(self, sources, [source.rows for source in sources])
        return Outcome(value, moved, len(self._layout.picks), before)

    def take_unseen(self, seed: int) -> Outcome:
        """The same, where nothing reads or changes the model, or asks for blame, until `release`.

        One step then hands its probabilities to the next, and only the last takes their logs.
        """
        if self._held is None:
            if not self._can_hold:
                return self.take(seed)
            new, is_lost, (value, moved, flags) = self._new, False, self._solve()
            moved = 0.0 if self._is_still(new, moved) else moved
        else:
            old, old_flags = self._held
            new = self._old if old is self._new else self._new
            value, moved, flags = self._marginals(self._tiles, old, old, new)
            value -= self._gamma * self._scale
            is_faint = self._is_rest_faint or old_flags & FAINT
            is_lost = bool(is_faint and (flags & TINY or self._share != 0.5))
        if is_lost or flags & EMPTY or not math.isfinite(value):
            self.release()
            return self.take(seed)
        self._held = new, flags
        return Outcome(value, moved, len(self._layout.picks), _UNSEEN)

    @cached_property
    def _can_hold(self) -> bool:
        """Whether writing the rows that move would neither round them nor change any others."""
        homes: dict[int, _Source] = {}
        for i, source in enumerate(self._moving + self._resting):
            address = source.cpd.stored().untyped_storage().data_ptr()
            if (mover := homes.get(address)) is not None and (
                mover.cpd is not source.cpd or np.isin(source.slots, mover.slots).any()
            ):
                return False
            if i < len(self._moving):
                homes[address] = source
        return all(source.cpd.flat_logs() is not None for source in self._moving)

    def release(self) -> None:
        if self._held is not None:
            self._write(self._held[0])
            self._held = None

    def _solve(self) -> tuple[float, float, int]:
        """Read the tables, and find the value, `moved`, the flags and the new probabilities."""
        tiles, old, scale, is_faint = self._tiles, self._old, 0.0, False
        for source in self._resting:
            source.read(tiles, False)
            scale, is_faint = scale + source.scale, is_faint or source.is_faint
        self._scale, self._is_rest_faint = scale, is_faint
        for source in self._moving:
            source.read(old, True)
            is_faint = is_faint or source.is_faint
        value, moved, flags = self._marginals(tiles, old, old, self._new)
        if is_faint and self._share != 0.5:
            return math.nan, moved, flags  # m^(1 − a) may count though m has underflowed.
        if not (is_faint and flags & TINY):
            return value - self._gamma * scale, moved, flags
        logs, shared = np.empty_like(tiles), np.empty_like(old)
        for sources, into in (self._resting, logs), (self._moving, shared):
            for source in sources:
                source.fill(source.rows, into, True)
        return self._marginals(logs, shared, old, self._new)

    def _marginals(
        self, tiles: Floats, shared: Floats, old: Floats, new: Floats
    ) -> tuple[float, float, int]:
        layout = self._layout
        total, moved, flags = marginals(
            *(layout.blocks, layout.sizes, layout.terms, layout.steps, layout.picks),
            *(tiles, shared, old, new, self._share, self._faint, shared is not old),
        )
        return -self._gamma * total, moved, flags

    def _is_still(self, probabilities: Floats, moved: float) -> bool:
        """Whether `moved` is only the rounding of exp(log p)."""
        return moved < 1e-13 and all(
            source.logs_of(probabilities).tobytes() == source.rows.tobytes()
            for source in self._moving
        )

    def _write(self, probabilities: Floats) -> None:
        self._is_writing = True
        try:
            for source in self._moving:
                source.write(source.logs_of(probabilities))
        except BaseException:
            for source in self._moving:
                source.write(source.rows)
            raise


_UNSEEN = Solved((), ())


class _Before(NamedTuple):
    """The logs that a step read, from which the engine can find its blame."""

    move: Marginalising
    sources: list[_Source]
    rows: list[Floats]

    def is_noisy(self) -> bool:
        return False

    def blame(self) -> dict[str, float]:
        selection = self.move.problems[0].selection
        read: dict[Any, list[tuple[Ints, Floats]]] = {}
        for source, rows in zip(self.sources, self.rows, strict=True):
            read.setdefault(source.cpd, []).append((source.slots, rows.reshape(source.count, -1)))
        arcs = tuple(_as_it_was(arc, read[arc.cpd]) for arc in selection.arcs)
        model = ir.Model(selection.variables, arcs, selection.gamma)
        return Solved([selection.plan(model).solve(model)], [selection.names]).blame()


def _as_it_was(arc: Arc, read: list[tuple[Ints, Floats]]) -> ir.Arc:
    assert isinstance(arc.cpd, Tabular)
    wanted = arc.cpd.slot_grid.ravel() if arc.used is None else arc.used
    logs = np.zeros((len(wanted), math.prod(arc.cpd.sizes)))
    for slots, rows in read:
        places = slots.searchsorted(wanted).clip(max=len(slots) - 1)
        is_here = slots[places] == wanted
        logs[is_here] = rows[places[is_here]]
    cpd = arc.cpd.lowered(arc.name, logs.reshape(-1, *arc.cpd.sizes), None)
    return ir.Arc(
        arc.name, cpd, arc.sources, arc.targets, arc.slots, fixed(arc.beta), fixed(arc.alpha)
    )


def marginalising(
    views: Views, general: Callable[[Sequence[Problem]], Move]
) -> Marginalising | None:
    """The step's closed form, if it has this one."""
    if (found := views.as_one()) is None or not found[1] > 0:
        return None
    (seen, gamma, layout), home = found, views.home
    moving = [arc for arc, rates in seen if rates is not None and rates[0] == math.inf]
    still = [arc for arc, rates in seen if rates is None]
    arcs = moving + still
    if not moving or len(arcs) < len(seen) or not all(map(_is_plain, arcs)):
        return None
    if not all(not arc.cpd.is_factor and _may_be_free(arc) for arc in moving):
        return None
    cpds: dict[Any, int] = {}
    for arc in arcs:
        cpds.setdefault(arc.cpd, len(cpds))
    count, arity = sum([len(arc.slots) for arc in arcs]), max([len(cpd.sizes) for cpd in cpds])
    members, confidences = np.empty((products.SCOPE + arity, count), np.int32), np.empty((2, count))
    members[products.SCOPE :], end = -1, 0
    for i, arc in enumerate(arcs):
        own, end = slice(end, end + len(arc.slots)), end + len(arc.slots)
        confidences[0, own], confidences[1, own] = fixed(arc.beta), fixed(arc.alpha)
        _describe(members[:, own], arc, cpds[arc.cpd], i < len(moving))
    axes = np.array([cpd.sizes + (1,) * (arity - len(cpd.sizes)) for cpd in cpds])
    columns = np.array([0 if p.is_factor else math.prod(p.sizes[p.source_count :]) for p in cpds])
    if (laid_out := products.laid_out(members, confidences, gamma, axes, columns)) is None:
        return None
    if not views.is_constant:
        seen = [Seen(a.but(beta=fixed(a.beta), alpha=fixed(a.alpha)), rates) for a, rates in seen]

    def problem() -> Problem:
        return Problem(seen, [], gamma, layout, home, None)

    return Marginalising(list(cpds), axes, laid_out, gamma, confidences.item(0), problem, general)


def _is_plain(arc: Arc) -> bool:
    """Whether it is a table or a factor with a claim for every row, in the model's state order,
    and with no confidence for each row of data."""
    is_table = isinstance(arc.cpd, Tabular) and arc.cpd.claims is None and arc.orders is None
    return is_table and getattr(arc.beta, "ndim", 0) < 2 and getattr(arc.alpha, "ndim", 0) < 2


def _may_be_free(arc: Arc) -> bool:
    """A first look at α, so that a step of another kind loads no kernel."""
    alpha = fixed(arc.alpha)
    return (alpha if isinstance(alpha, float) else alpha.item(0)) == 0


def _describe(members: Any, arc: Arc, cpd: int, moves: bool) -> None:
    """Fill in the arc's part of a table of members."""
    members[products.PROBLEM] = 0 if arc.problems is None else arc.problems
    members[products.CPD], members[products.MOVES] = cpd, moves
    members[products.SLOT], targets = arc.read_slots(), products.SCOPE + arc.sources.shape[1]
    if arc.sources.size:
        members[products.SCOPE : targets] = arc.sources.T
    members[targets : targets + arc.targets.shape[1]] = arc.targets.T
