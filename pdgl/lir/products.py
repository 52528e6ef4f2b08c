"""A step's tables as the products of `pdgl.engines.products`, read from their own memory."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.autograd.graph import increment_version

from pdgl.dsl.arcs import Arc, fixed
from pdgl.dsl.tables import Table
from pdgl.dsl.tabular import Tabular
from pdgl.engines.interface import MEMORY
from pdgl.engines.products.layout import CPD, LINE, MOVES, PROBLEM, SCOPE, SLOT, Layout, laid_out
from pdgl.engines.products.marginals import EMPTY, FAINT, TINY, marginals
from pdgl.engines.products.tiles import differ, fill, take_logs, transfer
from pdgl.ir.arrays import Floats, Ints
from pdgl.lir.control import Seen


class Found(NamedTuple):
    """What one pass over the products gives. `probabilities` are the tiles of the moving rows."""

    value: float
    """It is not finite if it is out of reach."""
    moved: float
    probabilities: Floats
    flags: int

    @property
    def is_whole(self) -> bool:
        """Whether `Products.solve_after` can go on from it."""
        return math.isfinite(self.value) and not self.flags & EMPTY


_DEEPEST = -690.0
"""No product whose log is above this underflows."""

_ROUNDING = 1e-13

_COPIES = 4
"""Of the tiles, at most: as probabilities and as logs, and the rows before and after."""

_NOTHING = np.zeros(0)


class Source:
    """The slots that a step reads of one cpd, either all moving or all still."""

    def __init__(self, cpd: Tabular, axes: Ints, record: Any, layout: Layout) -> None:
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


class Products:
    """What a step has in common with any other of equal masks. `seen` are its arcs."""

    def __init__(
        self,
        seen: list[Seen],
        gamma: float,
        beta: float,
        cpds: Sequence[Tabular],
        axes: Ints,
        layout: Layout,
    ) -> None:
        """`beta` is that of the tables that move."""
        self.seen, self.gamma, self.work = seen, gamma, len(layout.picks)
        self._layout, self._share = layout, gamma / (gamma + beta)
        self._blocks = layout.blocks, layout.sizes, layout.terms, layout.steps, layout.picks
        records = layout.sources.tolist()
        self.moving, self._resting = (
            [Source(*each, layout) for each in zip(cpds, axes, half, strict=True) if each[2][0]]
            for half in (records[: len(cpds)], records[len(cpds) :])
        )
        self.sources = self.moving + self._resting
        room = np.empty(layout.size + LINE)
        self._tiles = room[-room.ctypes.data // room.itemsize % LINE :]
        self._old, self._new = np.empty(layout.moving_size), np.empty(layout.moving_size)
        self._faint = math.exp(_DEEPEST / layout.depth)
        self._scale, self._is_rest_faint = 0.0, False
        """Of the tiles that stay still, as `solve` last read them."""

    def solve(self) -> Found:
        """From the tables as they are. Products that could underflow are taken again in logs."""
        tiles, old, new, scale, is_faint = self._tiles, self._old, self._new, 0.0, False
        for source in self._resting:
            source.read(tiles, False)
            scale, is_faint = scale + source.scale, is_faint or source.is_faint
        self._scale, self._is_rest_faint = scale, is_faint
        for source in self.moving:
            source.read(old, True)
            is_faint = is_faint or source.is_faint
        value, moved, flags = self._marginals(tiles, old, old, new, scale)
        if is_faint and self._share != 0.5:
            value = math.nan  # m^(1 − a) may count though m has underflowed.
        elif is_faint and flags & TINY:
            logs, shared = np.empty_like(tiles), np.empty_like(old)
            for sources, into in (self._resting, logs), (self.moving, shared):
                for source in sources:
                    source.fill(source.rows, into, True)
            value, moved, flags = self._marginals(logs, shared, old, new, 0.0)
        return Found(value, moved, new, flags)

    def solve_after(self, last: Found) -> Found:
        """As `solve` would, if what was `last` found were written and nothing else had changed."""
        old, is_faint = last.probabilities, self._is_rest_faint or last.flags & FAINT
        new = self._old if old is self._new else self._new
        value, moved, flags = self._marginals(self._tiles, old, old, new, self._scale)
        is_lost = is_faint and (flags & TINY or self._share != 0.5)
        return Found(math.nan if is_lost else value, moved, new, flags)

    def can_wait(self) -> bool:
        """Whether writing the rows that move would neither round them nor change any others."""
        homes: dict[int, Source] = {}
        for i, source in enumerate(self.sources):
            address = source.cpd.stored().untyped_storage().data_ptr()
            if (mover := homes.get(address)) is not None and (
                mover.cpd is not source.cpd or np.isin(source.slots, mover.slots).any()
            ):
                return False
            if i < len(self.moving):
                homes[address] = source
        return all(source.cpd.flat_logs() is not None for source in self.moving)

    def logs_of(self, found: Found) -> list[Floats]:
        return [source.logs_of(found.probabilities) for source in self.moving]

    def moved(self, found: Found, logs: list[Floats] | None = None) -> float:
        """0 if the new `logs` are those that were read, though exp(log p) is not quite p."""
        if found.moved > _ROUNDING:
            return found.moved
        pairs = zip(self.moving, logs or self.logs_of(found), strict=True)
        return found.moved if any((source.rows != new).any() for source, new in pairs) else 0.0

    def write(self, logs: list[Floats]) -> None:
        """All of them, or none."""
        try:
            for source, new in zip(self.moving, logs, strict=True):
                source.write(new)
        except BaseException:
            for source in self.moving:
                source.write(source.rows)
            raise

    def _marginals(
        self, tiles: Floats, shared: Floats, old: Floats, new: Floats, scale: float
    ) -> tuple[float, float, int]:
        total, moved, flags = marginals(
            *self._blocks, tiles, shared, old, new, self._share, self._faint, shared is not old
        )
        return -self.gamma * (scale + total), moved, flags


def products_of(seen: list[Seen], gamma: float) -> Products | None:
    """None unless the step has this closed form."""
    moving = [arc for arc, rates in seen if rates is not None and rates[0] == math.inf]
    still = [arc for arc, rates in seen if rates is None]
    arcs = moving + still
    if not (moving and gamma > 0) or len(arcs) < len(seen) or not all(map(_is_plain, arcs)):
        return None
    if not all(not arc.cpd.is_factor and _may_be_free(arc) for arc in moving):
        return None
    cpds: dict[Any, int] = {}
    for arc in arcs:
        cpds.setdefault(arc.cpd, len(cpds))
    count, arity = sum([len(arc.slots) for arc in arcs]), max([len(cpd.sizes) for cpd in cpds])
    members, confidences = np.empty((SCOPE + arity, count), np.int32), np.empty((2, count))
    members[SCOPE:], end = -1, 0
    for i, arc in enumerate(arcs):
        own, end = slice(end, end + len(arc.slots)), end + len(arc.slots)
        confidences[0, own], confidences[1, own] = fixed(arc.beta), fixed(arc.alpha)
        _describe(members[:, own], arc, cpds[arc.cpd], i < len(moving))
    axes = np.array([cpd.sizes + (1,) * (arity - len(cpd.sizes)) for cpd in cpds])
    columns = np.array([0 if p.is_factor else math.prod(p.sizes[p.source_count :]) for p in cpds])
    if (layout := laid_out(members, confidences, gamma, axes, columns)) is None:
        return None
    if _COPIES * 8 * (layout.size + layout.moving_size) > MEMORY:
        return None
    if any(isinstance(c, Tensor) for arc in arcs for c in (arc.beta, arc.alpha)):
        seen = [Seen(a.but(beta=fixed(a.beta), alpha=fixed(a.alpha)), rates) for a, rates in seen]
    return Products(seen, gamma, confidences.item(0), list(cpds), axes, layout)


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
    members[PROBLEM] = 0 if arc.problems is None else arc.problems
    members[CPD], members[MOVES] = cpd, moves
    members[SLOT], targets = arc.read_slots(), SCOPE + arc.sources.shape[1]
    if arc.sources.size:
        members[SCOPE:targets] = arc.sources.T
    members[targets : targets + arc.targets.shape[1]] = arc.targets.T
