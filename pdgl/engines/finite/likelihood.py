"""Models whose value is a negative log-likelihood, solved by parameter.

Where β = γα on every table, and the data is hard, the value is −γ·E log Σ Π pᵅ over the hidden
variables, and the slope in a table is −β times the posterior's mass. The general solvers give each
member and each row a copy of the numbers that it reads. Where many read the same, as in a mixture
or a hidden Markov model, `summation` finds these with no copies. Any other question about such a
solution goes to the general solvers.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pdgl.engines.finite.guides import decides, is_fitted, is_plain
from pdgl.engines.finite.lowering.observations import observe, sizes_of
from pdgl.engines.finite.memo import Memo, Same
from pdgl.engines.interface import Belief, Cases, Learner, Solution
from pdgl.engines.objective import bracket, times
from pdgl.ir import Arc, Factor, Guide, Model, Point, Rows, Table
from pdgl.ir.arrays import Floats

if TYPE_CHECKING:
    from pdgl.engines.finite.summation import Summation, Sums

_LEAST_MEMBERS = 64  # of a model, counting each row's
_MOST_SLOTS = 0.9  # for each member, where there is only one row


class Likelihoods:
    """Serves the models of one plan. It keeps the last sums, which an M step needs once more."""

    def __init__(self, model: Model, memo: Memo) -> None:
        self._memo = memo
        self._tables = [i for i, arc in enumerate(model.arcs) if _has_table(arc)]
        tables = [model.arcs[i] for i in self._tables]
        rows = max((len(a.cpd.cells) for a in model.arcs if isinstance(a.cpd, Rows)), default=1)
        members, slots = sum([len(arc.slots) for arc in tables]), sum(map(len, _logs(tables)))
        is_tied = rows > 1 or slots <= _MOST_SLOTS * members
        self._repeats = is_tied and rows * members >= _LEAST_MEMBERS
        self._last: tuple[object, Sums | None] = None, None

    def solve(self, model: Model, tol: float, general: Callable[[], Solution]) -> Solution | None:
        """None if the model is of another kind. `general` solves it all the same."""
        if not self._repeats:
            return None
        gamma, tables = float(model.effective_gamma), [model.arcs[i] for i in self._tables]
        if (powers := _powers(tables, gamma)) is None:
            return None
        others = [arc for arc in model.arcs if not _has_table(arc)]
        found = self._memo.recall(
            "summation", list(map(_observation, others)), partial(self._summation, model)
        )
        if found is None:
            return None
        summation, is_decided = found
        held, held_powers = tables, powers
        if guides := [arc for arc in others if is_fitted(arc)]:
            guide: Any = guides[0].cpd
            held = [arc for arc in guide.fit.arcs if _has_table(arc)]
            is_whole = len(guides) == 1 and is_decided[guides[0].name] and is_plain(guides[0])
            if not (is_whole and _are_alike(held, guide.fit, tables, model)):
                return None
            if (fitted := _powers(held, guide.fit.effective_gamma)) is None:
                return None
            held_powers = fitted
        logs, held_logs = _logs(tables), _logs(held)
        key = summation, list(map(Same, held_logs)), held_powers
        if key != self._last[0]:
            self._last = None, None  # Its memory can serve again.
            self._last = key, summation.sums(held_logs, held_powers)
        if (sums := self._last[1]) is None:
            return None
        value = summation.seen.offset - sums.mean
        for mass, now, then in zip(
            sums.masses,
            zip(logs, powers, strict=True),
            zip(held_logs, held_powers, strict=True),
            strict=True,
        ):
            if now[0] is not then[0] or now[1] != then[1]:
                value += _expected(mass, *then) - _expected(mass, *now)
        if not math.isfinite(value):
            return None
        return Likelihood(model, gamma * value, tol, summation, sums, bool(guides), general)

    def _summation(self, model: Model) -> "tuple[Summation, dict[str, bool]] | None":
        """With it, for each guide, whether it is over all that is hidden."""
        from pdgl.engines.finite.summation import summation_of  # It is slow to import.

        seen = observe(model, sizes_of(model, self._memo), self._memo)
        if not seen.hard or len(seen.arcs) > len(self._tables):
            return None
        if (summation := summation_of(seen, self._memo)) is None:
            return None
        guides = [arc for arc in model.arcs if isinstance(arc.cpd, Guide)]
        return summation, {g.name: decides(g, seen, model.arcs, len(seen.sizes)) for g in guides}


class Likelihood:
    """See `pdgl.engines.interface.Solution`. With `is_forced`, `sums` are of a guide's fit."""

    stderr = 0.0
    loss: Any = None
    learner: Learner | None = None

    def __init__(
        self,
        model: Model,
        value: float,
        tol: float,
        summation: "Summation",
        sums: "Sums",
        is_forced: bool,
        general: Callable[[], Solution],
    ) -> None:
        self.model, self.value, self.is_forced = model, value, is_forced
        self.lower, self.upper, self.kind = bracket(value, value, True, tol)
        self._seen, self._sums, self._solve = summation.seen, sums, general

    def slope(self, arc: int) -> Floats:
        if arc not in self._seen.place:
            return self._general.slope(arc)
        mass = self._sums.masses[self._seen.place[arc]]
        return np.multiply(mass, -self.model.arcs[arc].beta, order="C")

    def mass(self, arc: int) -> Floats:
        if arc not in self._seen.place:
            return self._general.mass(arc)
        return self._sums.masses[self._seen.place[arc]].copy()

    def rows(self) -> Floats | None:
        if self._seen.rows is None or not self._seen.plate:
            return None
        if self.is_forced:
            return self._general.rows()
        return -self.model.effective_gamma * self._sums.by_row[self._seen.rows.distinct]

    def blame(self) -> dict[str, float]:
        return self._general.blame()

    def row_blame(self, arc: int) -> Floats:
        return self._general.row_blame(arc)

    def cases(self, arc: int) -> Cases | None:
        return self._general.cases(arc)

    def divergence(self, arc: int) -> Floats:
        return self._general.divergence(arc)

    def entropy(self, arc: int) -> Floats:
        return self._general.entropy(arc)

    def belief(self) -> Belief:
        return self._general.belief()

    @cached_property
    def _general(self) -> Solution:
        return self._solve()


def _has_table(arc: Arc) -> bool:
    return isinstance(arc.cpd, (Table, Factor))


def _logs(tables: Sequence[Any]) -> list[Floats]:
    return [arc.cpd.log for arc in tables]


def _powers(tables: Sequence[Arc], gamma: float) -> list[float] | None:
    """β/γ for each table, if that is its α, and one number for all its members and rows."""
    powers = []
    for arc in tables:
        beta, alpha = arc.beta, arc.alpha
        if not (isinstance(beta, float) and isinstance(alpha, float) and 0 <= beta < math.inf):
            return None
        is_linear = gamma > 0 and math.isclose(beta, gamma * alpha, rel_tol=1e-12)
        if not is_linear or getattr(arc.cpd, "claims", None) is not None:
            return None
        powers.append(beta / gamma)
    return powers


def _observation(arc: Arc) -> object:
    """All that `observe` reads of an arc with no table, beyond its scopes."""
    confidences = np.asarray(arc.beta).tobytes(), np.asarray(arc.alpha).tobytes()
    if isinstance(arc.cpd, Rows):
        return confidences, Same(arc.cpd.cells), Same(arc.cpd.weights), arc.cpd.plate
    return (confidences, Same(arc.cpd.states)) if isinstance(arc.cpd, Point) else None


def _are_alike(these: Sequence[Arc], fit: Model, those: Sequence[Arc], model: Model) -> bool:
    """Whether a fit's tables are the model's but for their numbers."""
    if fit.variables is not model.variables and fit.variables != model.variables:
        return False
    return [log.shape for log in _logs(these)] == [log.shape for log in _logs(those)] and all(
        mine is other or np.array_equal(mine, other)
        for a, b in zip(these, those, strict=True)
        for mine, other in ((a.sources, b.sources), (a.targets, b.targets), (a.slots, b.slots))
    )


def _expected(mass: Floats, log: Floats, power: float) -> float:
    return power * float(times(mass, log).sum()) if power else 0.0
