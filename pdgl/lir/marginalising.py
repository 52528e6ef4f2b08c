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
from pdgl.engines.objective import coefficients
from pdgl.engines.products import layout as products
from pdgl.engines.products.marginals import marginals
from pdgl.engines.products.tiles import differ, fill, transfer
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

    def __init__(self, cpd: Tabular, record: Any, layout: products.Layout) -> None:
        self.cpd, self.layout = cpd, layout
        self.width, self.columns, self.count, first, end, self._tile, *blocks, _ = record
        self._runs = layout.runs[first:end]
        self.blocks, self.sizes = layout.blocks[slice(*blocks)], layout.sizes[slice(*blocks)]
        self._faint = _DEEPEST / layout.depth + math.log(self.columns or 1)
        self.rows = _NOTHING
        """The logs as they were last read. Steps keep them for blame, so they never change."""
        self.scale, self.is_faint = 0.0, False

    @cached_property
    def slots(self) -> Ints:
        starts, counts = self._runs.T
        return np.arange(self.count) + np.repeat(starts + counts - counts.cumsum(), counts)

    def read(self, tiles: Floats) -> None:
        """Bring the tiles up to date. Every step looks, as a `.data` edit leaves no other sign."""
        stored, runs, rows = self.cpd.flat_logs(), self._runs, self.rows
        self._stored = stored
        if stored is None:
            stored, runs = self.cpd.logs((self.slots,)).ravel(), np.array([[0, self.count]])
        if rows is _NOTHING or differ(stored, rows, runs, self.width):
            self.rows, rows = _NOTHING, np.empty(self.count * self.width)
            transfer(stored, rows, runs, self.width, False)
            self.scale, self.is_faint = self.fill(rows, tiles, False)
            self.rows = rows

    def fill(self, rows: Floats, tiles: Floats, in_logs: bool) -> tuple[float, bool]:
        layout = self.layout
        shape = self._tile, self.width, self.columns, layout.terms, layout.picks, layout.weights
        return fill(rows, *shape, tiles, self._faint, in_logs)

    def write(self, rows: Floats) -> None:
        if self._stored is None:
            self.cpd.write(self.slots, rows.reshape(-1, *self.cpd.sizes))
        else:
            transfer(self._stored, rows, self._runs, self.width, True)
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
        layout: products.Layout,
        gamma: float,
        beta: float,
        problem: Callable[[], Problem],
        general: Callable[[Sequence[Problem]], Move],
    ) -> None:
        """`beta` is that of the tables that move."""
        self._layout, self._gamma, self._share = layout, gamma, gamma / (gamma + beta)
        self._problem, self._make_general = problem, general
        self._sources = [
            _Source(cpds[i % len(cpds)], record, layout)
            for i, record in enumerate(layout.sources.tolist())
            if record[2]
        ]
        self._moving = [source for source in self._sources if len(source.blocks)]
        self._tiles = np.empty(layout.size)
        self._general: Move | None = None
        self._is_writing = False

    @cached_property
    def problems(self) -> list[Problem]:
        return [self._problem()]

    @property
    def is_past_undoing(self) -> bool:
        return self._is_writing or (self._general is not None and self._general.is_past_undoing)

    def take(self, seed: int) -> Outcome:
        self._is_writing, tiles, scale, is_faint = False, self._tiles, 0.0, False
        for source in self._sources:
            source.read(tiles)
            scale, is_faint = scale + source.scale, is_faint or source.is_faint
        news, total, moved, is_tiny = self._marginals(tiles, False)
        if is_faint and self._share != 0.5:
            total = math.nan  # m^(1 − a) may count though m has underflowed.
        elif is_faint and is_tiny:
            logs = np.empty_like(tiles)
            for source in self._sources:
                source.fill(source.rows, logs, True)
            scale, (news, total, moved, _) = 0.0, self._marginals(logs, True)
        if not math.isfinite(value := -self._gamma * (scale + total)):
            self._general = self._general or self._make_general(self.problems)
            return self._general.take(seed)
        moved = self._write(news, moved)
        before = _Before(self, self._sources, [source.rows for source in self._sources])
        return Outcome(value, moved, len(self._layout.picks), before)

    def _marginals(self, tiles: Floats, in_logs: bool) -> tuple[list[Floats], float, float, bool]:
        layout, news, total, moved, is_tiny = self._layout, [], 0.0, 0.0, False
        for source in self._moving:
            news.append(np.empty(len(source.rows)))
            own = marginals(
                *(source.blocks, source.sizes, layout.terms, layout.steps, layout.picks),
                *(tiles, self._tiles, source.rows, news[-1]),
                *(source.width, source.columns, self._share, in_logs),
            )
            total, moved, is_tiny = total + own[0], max(moved, own[1]), is_tiny or own[2]
        return news, total, moved, is_tiny

    def _write(self, news: list[Floats], moved: float) -> float:
        self._is_writing = True
        try:
            for source, new in zip(self._moving, news, strict=True):
                source.write(new)
            if any(source._stored is None for source in self._moving):
                return max(source.moved() for source in self._moving)
        except BaseException:
            for source in self._moving:
                source.write(source.rows)
            raise
        pairs = zip(self._moving, news, strict=True)
        is_still = moved < 1e-12 and all(s.rows.tobytes() == new.tobytes() for s, new in pairs)
        return 0.0 if is_still else moved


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
    if (beta := _common_beta(moving)) is None:
        return None
    weights = np.ones(sum([len(arc.slots) for arc in arcs]))
    cpds = {cpd: i for i, cpd in enumerate(dict.fromkeys(arc.cpd for arc in arcs))}
    tables: list[Tabular] = list(cpds)  # type: ignore[arg-type]
    arity = max(len(cpd.sizes) for cpd in tables)
    members, at = np.full((len(weights), products.SCOPE + arity), -1), 0
    for i, arc in enumerate(arcs):
        own, at = slice(at, at + len(arc.slots)), at + len(arc.slots)
        if i >= len(moving):
            if (power := _power(arc, gamma)) is None:
                return None
            weights[own] = power
        _describe(members[own], arc, cpds[arc.cpd], i < len(moving))
    axes = np.array([cpd.sizes + (1,) * (arity - len(cpd.sizes)) for cpd in tables])
    columns = np.array([0 if p.is_factor else math.prod(p.sizes[p.source_count :]) for p in tables])
    if (laid_out := products.laid_out(members, weights, axes, columns)) is None:
        return None
    if not views.is_constant:
        seen = [Seen(a.but(beta=fixed(a.beta), alpha=fixed(a.alpha)), rates) for a, rates in seen]

    def problem() -> Problem:
        return Problem(seen, [], gamma, layout, home, None)

    return Marginalising(tables, laid_out, gamma, beta, problem, general)


def _is_plain(arc: Arc) -> bool:
    """Whether it is a table or a factor with a claim for every row, in the model's state order."""
    return isinstance(arc.cpd, Tabular) and arc.cpd.claims is None and arc.orders is None


def _common_beta(moving: list[Arc]) -> float | None:
    """That of all the members, if they are of soft, believed tables with α = 0."""
    betas = set()
    for arc in moving:
        beta, alpha = fixed(arc.beta), fixed(arc.alpha)
        if arc.cpd.is_factor or (alpha if isinstance(alpha, float) else alpha.any()):
            return None
        betas.update([beta] if isinstance(beta, float) else np.unique(beta).tolist())
    return beta if len(betas) == 1 and 0 < (beta := betas.pop()) < math.inf else None


def _power(arc: Arc, gamma: float) -> float | Floats | None:
    """β/γ, if that is α and is not 0."""
    beta, alpha = fixed(arc.beta), fixed(arc.alpha)
    if isinstance(beta, float) and isinstance(alpha, float) and beta == gamma * alpha != 0:
        return alpha
    betas, alphas = np.broadcast_arrays(np.atleast_1d(beta), alpha)
    if betas.ndim > 1 or not (np.isfinite(betas) & np.isfinite(alphas) & (betas != 0)).all():
        return None
    return None if coefficients(betas, alphas, gamma)[1].any() else betas / gamma


def _describe(members: Ints, arc: Arc, cpd: int, moves: bool) -> None:
    """Fill in the arc's part of a table of members."""
    members[:, products.PROBLEM] = 0 if arc.problems is None else arc.problems
    members[:, products.CPD], members[:, products.MOVES] = cpd, moves
    members[:, products.SLOT] = arc.read_slots()
    targets = products.SCOPE + arc.sources.shape[1]
    members[:, products.SCOPE : targets] = arc.sources
    members[:, targets : targets + arc.targets.shape[1]] = arc.targets
