"""A model as the solvers see it: blocks of rows, each with an objective over its possible cells."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.lowering.forest import Block, Forest
from pdgl.engines.finite.lowering.observations import observe, sizes_of
from pdgl.engines.finite.lowering.pieces import Piece
from pdgl.engines.finite.lowering.sharing import LEAST_ROWS, Sharing, block_rows
from pdgl.engines.finite.lowering.stripping import strip
from pdgl.engines.finite.lowering.terms import Numbers, Terms, numbers
from pdgl.engines.finite.memo import Memo, Same
from pdgl.engines.finite.solvers.certificate import FEASIBLE
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.support import Restriction, possible_entries, restrict
from pdgl.engines.objective import coefficients, log_ratio, times
from pdgl.ir import Error, Model
from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.ir.checks import check_magnitudes
from pdgl.ir.errors import listed

_KEPT_CELLS = 2**18  # A larger block takes far longer to solve than to presolve again.


class _Outline(NamedTuple):
    """What presolve finds from the structure, the evidence and the confidences alone."""

    stripping: Ints
    stripped: Bools
    beta: Floats
    by_row: Bools
    touched: Bools
    present: Bools
    forest_key: object
    all_divergences: bool  # whether all are tables, and no β of a whole term is negative


class Problem:
    """With `whole`, terms that can be met at no cost stay in the tree, as β = γ: then they still
    cost nothing, and add no curvature."""

    @shielded()
    def __init__(self, model: Model, memo: Memo | None = None, whole: bool = False) -> None:
        self.model, self.gamma, self.whole = model, float(model.effective_gamma), whole
        memo = memo or Memo()
        self.seen = seen = observe(model, sizes_of(model, memo), memo)
        derived = [arc.targets.tobytes() for arc in seen.arcs[seen.stated :]]
        shape = seen.stated, derived, seen.sizes.tobytes()
        self.terms = terms = memo.recall("terms", shape, lambda: Terms(seen.arcs, seen.sizes))
        rows = 1 if seen.rows is None else len(seen.rows.distinct)
        self.numbers = stated = numbers(seen.arcs, terms, rows)

        evidence = seen.hard, seen.plate, seen.fixed.tobytes(), seen.touched.tobytes()
        held = stated.beta, stated.alpha, stated.column, stated.claims, seen.columns
        confidences = [None if array is None else array.tobytes() for array in held]
        key = terms, Same(seen.rows), seen.index, evidence, confidences, self.gamma, whole
        self._outline = outline = memo.recall("outline", key, self._outlined)
        self.stripping, self.stripped, self._beta, self.by_row, self.touched = outline[:5]
        self.forest = memo.recall("forest", outline.forest_key, self._grown)
        self.memo = memo
        if stated.row_beta.size:
            check_magnitudes(self.gamma, stated.row_beta, stated.row_alpha)

    def sources(self, positions: Sequence[int]) -> Ints:
        """By place, where its log is among those of the arcs at `positions`, laid end to end and
        followed by `numbers.log`."""
        first, own = self.terms.first_parameter, [self.seen.place[i] for i in positions]
        is_given = np.zeros(len(first) - 1, dtype=bool)
        is_given[own] = True
        given = np.repeat(is_given, np.diff(first))
        rank, parameter = np.cumsum(given) - 1, self.terms.parameter
        others = np.count_nonzero(given) + np.arange(len(parameter))
        return np.where(given[parameter], rank[parameter], others)

    def with_logs(self, model: Model, log: Floats) -> "Problem":
        """The problem of `model`, which differs only in its tables' numbers, given by place.
        `seen.arcs` keep the old ones."""
        other = object.__new__(Problem)
        stated = Numbers(**{**vars(self.numbers), "log": log})
        vars(other).update(vars(self), model=model, numbers=stated)
        vars(other).pop("_needed", None)
        return other

    def _outlined(self) -> _Outline:
        seen, terms, stated = self.seen, self.terms, self.numbers
        check_magnitudes(self.gamma, stated.beta, stated.alpha)
        # At γ > 0 only α = 1 cancels the entropy that the term adds to H(all).
        free = terms.normalised & (stated.beta >= 0)
        if self.gamma > 0:
            free &= stated.alpha == 1
        if stated.claims is not None:
            free[terms.term[~stated.claims]] = False
        pinned = seen.fixed >= 0
        if seen.rows is not None:
            pinned[seen.columns] = pinned[seen.index] = True
        stripping, gone = strip(terms.scopes, free, pinned)
        stripped, beta = np.zeros(len(free), dtype=bool), stated.beta.copy()
        if not self.whole:
            stripped[stripping] = True
        elif self.gamma > 0:
            beta[stripping] = self.gamma
        by_row = (stated.column >= 0) | seen.plate

        touched = seen.touched.copy()
        touched[terms.scopes.scope] = True
        flags = seen.fixed.tobytes(), touched.tobytes(), stripped.tobytes(), by_row.tobytes()
        present = touched if self.whole else touched & ~gone
        key = terms, Same(seen.rows), seen.hard, flags
        others = np.count_nonzero(~terms.normalised | (stated.beta < 0))
        return _Outline(stripping, stripped, beta, by_row, touched, present, key, not others)

    def _grown(self) -> Forest:
        placed, present, variables = ~self.stripped, self._outline.present, self.model.variables
        return Forest(self.seen, self.terms, placed, present, self.by_row, variables)

    @property
    def nonnegative(self) -> bool:
        """Whether the value is a sum of divergences, and so at least 0."""
        row_beta = self.numbers.row_beta
        is_plain = self.gamma == 0 and self._outline.all_divergences
        return is_plain and not (row_beta.size and np.count_nonzero(row_beta < 0))

    def pieces(self) -> Iterator[Piece | None]:
        """The blocks, which are independent problems; None for an infeasible one."""
        if self.forest.counts is not None and self.breaks_hard_terms(self.forest.counts):
            return iter([None])
        return map(self._piece, self.forest.blocks(self._block_rows()))

    def shared(self) -> tuple[Sharing, Floats, Floats] | None:
        """Where many rows each need only one calibration: their nodes, and by place the weight of
        −log p and the whole cost."""
        forest, stated, term, rows = self.forest, self.numbers, self.terms.term, self.seen.rows
        many = len(forest.rows) >= LEAST_ROWS and rows is not None and rows.merged
        if not (many and self.seen.hard) or self.by_row.any() or block_rows(forest) < LEAST_ROWS:
            return None
        weight, curvature = coefficients(self._beta, stated.alpha, self.gamma)
        nonlinear = ((curvature != 0) | (self._beta == math.inf)) & ~self.stripped & ~forest.counted
        has_hidden = len(forest.tree.parent) > 1
        if nonlinear.any() or (self._beta < 0).any() or (has_hidden and not self.gamma):
            return None
        claims = True if stated.claims is None else stated.claims
        weight, curvature = weight[term] * claims, curvature[term] * claims
        forbidden = (stated.log == -math.inf) & (self._beta[term] > 0) & claims
        cost = curvature * np.nan_to_num(self._counted) - times(weight, stated.log)
        sharing = self.memo.recall("sharing", Same(forest), partial(Sharing, forest))
        return sharing, weight, np.where(forbidden, math.inf, cost)

    def _block_rows(self) -> int:
        """All the rows, if a nonlinear term pools them; else as many as suit the cache."""
        forest, stated = self.forest, self.numbers
        if len(forest.rows) == 1 or not self.seen.hard:
            return len(forest.rows)
        _, curvature = coefficients(self._beta, stated.alpha, self.gamma)
        nonlinear = (curvature != 0) | (self._beta == math.inf)
        uncertain = np.bincount(self.terms.term, self._needed > 1, len(nonlinear)) > 0
        nonlinear &= ~self.stripped & ~forest.counted & (uncertain | ~(stated.beta > 0))
        return len(forest.rows) if (nonlinear & ~self.by_row).any() else forest.block_rows

    @cached_property
    def _needed(self) -> Floats:
        """By place, how many states its row of the table allows."""
        allowed = self.numbers.log > -math.inf
        if self.numbers.claims is not None:
            allowed &= self.numbers.claims
        return self.terms.line_sums(allowed.astype(float))

    @cached_property
    def _counted(self) -> Floats:
        """By place, log μ(T|S) for the terms that hard rows observe in full, else NaN."""
        counts = self.forest.counts
        if counts is None:
            return np.full(len(self.terms.term), math.nan)
        conditional = log_ratio(counts, self.terms.line_sums(counts))
        return np.where(self.forest.counted[self.terms.term], conditional, math.nan)

    def breaks_hard_terms(self, mass: Floats) -> bool:
        """Whether these masses, by place, are at odds with a hard table."""
        hard = (self.numbers.beta == math.inf)[self.terms.term]
        if self.numbers.claims is not None:
            hard &= self.numbers.claims
        shares = np.exp(self.numbers.log[hard]) * self.terms.line_sums(mass)[hard]
        return bool((np.abs(mass[hard] - shares) > FEASIBLE).any())

    def _piece(self, block: Block) -> Piece | None:
        """Presolve reads only the zeros of the tables, so a lone block keeps what it found."""
        stated = self.numbers
        is_small = len(block.layout.source) <= _KEPT_CELLS
        if stated.row_beta.size or not is_small or len(block.rows) < len(self.forest.rows):
            return self._presolve(block)
        key = block, Same(self._outline), (stated.log == -math.inf).tobytes()
        kept = self.forest.memo.recall("piece", key, partial(self._presolve, block))
        return kept and kept.with_log(stated.log[kept.layout.source])

    def _presolve(self, block: Block) -> Piece | None:
        layout, alive, stated = block.layout, None, self.numbers
        term, log = self.terms.term[layout.source], stated.log[layout.source]
        beta, alpha = self._beta[term], stated.alpha[term]
        if stated.row_beta.size:
            varied = stated.column[term] >= 0
            where = block.rows[layout.datum[varied]], stated.column[term[varied]]
            beta[varied], alpha[varied] = stated.row_beta[where], stated.row_alpha[where]
        if stated.claims is not None:
            silent = ~stated.claims[layout.source]
            beta[silent] = alpha[silent] = 0
        known = self._counted[layout.source]

        zero, hard = log == -math.inf, (beta == math.inf) & np.isnan(known)
        if (has_zeros := np.count_nonzero(zero)) or np.count_nonzero(hard):
            forbidden = zero & (beta > 0)
            needed = self._needed[layout.source] * hard
            key = forbidden.tobytes(), needed.tobytes()
            kept = block.memo.recall("support", key, lambda: _support(layout, forbidden, needed))
            if kept is None:
                return None
            layout, alive = kept.layout, kept.entries
            beta, alpha, log, known = (array[kept.cells] for array in (beta, alpha, log, known))
        if has_zeros and np.count_nonzero(rewarded := (log == -math.inf) & (beta < 0)):
            arcs = np.unique(self.terms.arc[self.terms.term[layout.source[rewarded]]])
            names = listed(self.seen.arcs[i].name for i in arcs)
            raise Error(
                f"The inconsistency has no finite minimum: {names} gives probability 0 to "
                "something that can happen, and disbelief in that is worth −inf. Smooth those "
                "zeros, or use a confidence of 0 or more."
            )
        known[np.isnan(known) & (np.bincount(layout.line)[layout.line] == 1)] = 0
        return Piece(block, layout, alive, beta, alpha, log, known)


def _support(layout: Layout, forbidden: Bools, needed: Floats) -> Restriction | None:
    alive = possible_entries(layout, forbidden, needed)
    rows = alive[layout.entry_start[-2] :]
    if rows.sum() < len(layout.mass):
        return None
    if alive.all():
        return Restriction(layout, alive, np.ones(len(forbidden), dtype=bool))
    return restrict(layout, alive)
