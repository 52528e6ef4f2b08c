"""Which arcs are at fault. These solve the model again without some arcs, on any engine."""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

import numpy as np

from pdgl.engines import TOLERANCE, Budget, Solution, is_approximate, plan, solve, solve_within
from pdgl.engines.budget import WIDE_SECONDS, TooWideError, allowance
from pdgl.engines.finite.plan import FinitePlan
from pdgl.engines.finite.solution import FiniteSolution
from pdgl.engines.graph import connected_parts
from pdgl.engines.objective import by_row
from pdgl.engines.progress import report
from pdgl.ir import Arc, Error, Factor, Guide, LimitError, Model, Rows, Table
from pdgl.ir.errors import suggestion

_GLANCE = 0.05  # seconds for one proof that wide arcs cannot hold together


def relief(solution: Solution, name: str) -> float:
    """How far the value falls without that arc; 0 if it stays infinite."""
    model = solution.model
    rest = [arc for arc in model.arcs if arc.name != name]
    if len(rest) == len(model.arcs):
        names = (arc.name for arc in model.arcs)
        raise Error(f"The model has no arc {name!r} in view. {suggestion(name, names)}")
    with _exactly(solution, "Relief needs"):
        without = _value(_with(model, rest, model.effective_gamma), solution)
    return 0.0 if without == math.inf else solution.value - without


def conflict(solution: Solution) -> list[str]:
    """Where the value is proven infinite, a minimal set of arcs that cannot hold together.

    Where the solution is approximate, or some of the arcs are too wide without the others, an arc
    is dropped only on a quick proof that the rest still conflict, so the set need not be minimal.
    """
    if solution.lower < math.inf:
        return []
    model, budget = solution.model, _budget(solution)
    if not is_approximate(solution):
        with replace(budget, seconds=None).spending(), suppress(TooWideError):
            return [arc.name for arc in _conflict(model, model.arcs)]

    def is_infinite(some: Model) -> bool:
        glance = replace(budget, seconds=_GLANCE)
        if allowance().seconds > 0:
            with suppress(LimitError):
                return solve_within(glance, plan(some), some, 0.1).lower == math.inf
        return False

    with replace(budget, seconds=budget.seconds or WIDE_SECONDS).spending():
        return [arc.name for arc in _conflict(model, model.arcs, is_infinite)]


def unbounded(solution: Solution) -> list[str]:
    """Where a sampled bound is infinite, a minimal set of arcs for which it still is. They need
    not conflict: the guide may only draw what one of them rules out."""
    model = solution.model
    arcs = _conflict(model, model.arcs, lambda some: solve(some, tol=0.1).value == math.inf)
    return [arc.name for arc in arcs]


def suspects(solution: Solution) -> list[str]:
    """A small set of arcs, none of them needless, without which the rest are consistent at γ = 0.

    Drops the arc of greatest relief until the rest are consistent, then puts back any that were
    not needed. An arc's relief is measured afresh only when its last measure would win.
    """
    with _exactly(solution, "Suspects need"):
        return _suspects(solution)


def _budget(solution: Solution) -> Budget:
    return getattr(solution, "budget", None) or Budget()


def _exactly(solution: Solution, needs: str) -> AbstractContextManager[None]:
    """The solution's budget once more, for all the further solves of one question."""
    if is_approximate(solution):
        raise LimitError(
            f"{needs} exact solves, and this model got only bounds. Use blame to find the part in "
            "conflict and attend to that alone, or allow more seconds and memory."
        )
    return _budget(solution).spending()


def _value(model: Model, whole: Solution) -> float:
    """Of some of the arcs of `whole`."""
    planned = plan(model)
    if isinstance(planned, FinitePlan) and isinstance(whole, FiniteSolution):
        planned.borrow_rows(whole.problem)
    value = planned.solve(model).value
    if allowance().seconds <= 0:
        raise LimitError("The time ran out while solving without some arcs. Allow more seconds.")
    return value


def _suspects(solution: Solution) -> list[str]:
    model = solution.model
    if reals := [variable.name for variable in model.variables if variable.space]:
        raise Error(
            "Suspects need beliefs that score 0 when they agree, and those about the real "
            f"variable {reals[0]} need not. Use blame and relief."
        )
    kept, blame = [_as_claim(arc) for arc in model.arcs if _is_claim(arc)], solution.blame()
    # Of equal reliefs the first wins. Data comes early, since a solve without it is the quickest.
    kept.sort(key=lambda arc: -round(blame[arc.name], 4))
    kept[1:] = sorted(kept[1:], key=lambda arc: not isinstance(arc.cpd, Rows))

    is_whole = model.effective_gamma == 0 and set(kept) == set(model.arcs)
    if is_whole and solution.value <= TOLERANCE:
        return []
    solves = itertools.count(1)

    def value(some: Model) -> float:
        report("Finding suspects", next(solves))
        return _value(some, solution)

    parts = _independent_parts(_with(model, kept, 0.0))
    found = [
        _dropped(part, solution.value if is_whole and len(parts) == 1 else value(part), value)
        for part in parts
    ]
    return [name for name, _ in heapq.merge(*found, key=lambda suspect: -suspect[1])]


def _independent_parts(model: Model) -> list[Model]:
    """Models whose values add up to this one's, each over just its own variables."""
    has_rows = any(isinstance(arc.cpd, Rows) for arc in model.arcs)  # They may weigh any arc.
    if has_rows or not model.is_tabular or len(parts := connected_parts(model.arcs)) < 2:
        return [model]

    def alone(arcs: list[Arc]) -> Model:
        used = np.unique(np.concatenate([e for a in arcs for e in (a.sources, a.targets)], None))
        moved = (
            replace(a, sources=used.searchsorted(a.sources), targets=used.searchsorted(a.targets))
            for a in arcs
        )
        return Model(tuple(model.variables[v] for v in used), tuple(moved), model.gamma)

    return [alone(arcs) for arcs in parts]


def _dropped(
    model: Model, left: float, value_of: Callable[[Model], float]
) -> list[tuple[str, float]]:
    """The suspects of a model whose value is `left`, in turn, each with the relief that it gave."""
    kept = list(model.arcs)

    def value(arcs: Sequence[Arc]) -> float:
        return value_of(_with(model, arcs, 0.0))

    def without(arc: Arc) -> list[Arc]:
        return [other for other in kept if other is not arc]

    dropped: dict[Arc, float] = {}
    reliefs = dict.fromkeys(kept, math.inf)
    while left > TOLERANCE:
        after: dict[Arc, float] = {}
        if left == math.inf:
            after = {arc: value(without(arc)) for arc in _conflict(model, kept)}
            worst = min(after, key=after.__getitem__)
        else:
            while (worst := max(kept, key=reliefs.__getitem__)) not in after:
                after[worst] = value(without(worst))
                reliefs[worst] = round((left - after[worst]) / TOLERANCE / 10)  # so that ties tie
                if after[worst] <= TOLERANCE:  # No relief could be greater.
                    break
        kept, left, dropped[worst] = without(worst), after[worst], reliefs[worst]
    for arc in list(dropped)[-2::-1]:
        if value([*kept, arc]) <= TOLERANCE:
            kept.append(arc)
            del dropped[arc]
    return [(arc.name, relief) for arc, relief in dropped.items()]


def _with(model: Model, arcs: Sequence[Arc], gamma: float) -> Model:
    if not any(isinstance(arc.cpd, Rows) for arc in arcs):  # Weights by row have no rows left.
        arcs = [_averaged(arc) if by_row(arc) else arc for arc in arcs]
    return replace(model, arcs=tuple(arcs), gamma=gamma)


def _averaged(arc: Arc) -> Arc:
    beta, alpha = (np.atleast_2d(c).mean(axis=0) for c in (arc.beta, arc.alpha))
    return replace(arc, beta=beta, alpha=alpha)


def _is_claim(arc: Arc) -> bool:
    return not isinstance(arc.cpd, Guide) and bool(np.any(arc.beta > 0))


def _as_claim(arc: Arc) -> Arc:
    """The arc without disbelief, and normalised, so that agreement scores 0."""
    if np.any(arc.beta < 0):
        arc = replace(arc, beta=np.maximum(arc.beta, 0))
    if not isinstance(arc.cpd, Factor):
        return arc
    log = arc.cpd.log
    flat = log.reshape(*log.shape[: 1 + arc.sources.shape[1]], -1)
    total = np.nan_to_num(np.logaddexp.reduce(flat, axis=-1, keepdims=True), neginf=0)
    return replace(arc, cpd=Factor((flat - total).reshape(log.shape)))


def _is_infinite(model: Model) -> bool:
    return solve(model, tol=0.1).lower == math.inf


def _conflict(
    model: Model, arcs: Sequence[Arc], is_infinite: Callable[[Model], bool] = _is_infinite
) -> list[Arc]:
    def is_soft_table(arc: Arc) -> bool:
        soft = np.all((arc.beta > 0) & (arc.beta < math.inf))
        return isinstance(arc.cpd, Table | Factor) and bool(soft)

    def forbids(arc: Arc) -> bool:
        if isinstance(arc.cpd, Table | Factor) and np.all(arc.beta < math.inf):
            return bool(np.any(arc.beta > 0) and (arc.cpd.log == -math.inf).any())
        return bool(np.any(arc.beta > 0))

    def infeasible(some: list[Arc]) -> bool:
        report("Finding the conflict", len(some))
        if not model.is_tabular:
            return is_infinite(_with(model, some, 0.0))
        # Only zeros matter, and at γ = β = α = 1 one calibration finds those.
        plain = [replace(a, beta=1.0, alpha=1.0) if is_soft_table(a) else a for a in some]
        return is_infinite(_with(model, plain, 1.0))

    candidates = [_as_claim(arc) for arc in arcs if forbids(arc)]
    names = {arc.name for arc in _minimal([], candidates, infeasible)}
    return [arc for arc in arcs if arc.name in names]


def _minimal(kept: list[Arc], arcs: list[Arc], fails: Callable[[list[Arc]], bool]) -> list[Arc]:
    """A minimal part of `arcs` that fails together with `kept`, by halving (QuickXplain).
    All of them do, and `kept` alone does not. Once the time is up, no more are dropped."""
    if len(arcs) <= 1 or allowance().seconds <= 0:
        return arcs
    first, second = arcs[: len(arcs) // 2], arcs[len(arcs) // 2 :]
    if fails(kept + first):
        return _minimal(kept, first, fails)
    needed = _minimal(kept + first, second, fails)
    return needed if fails(kept + needed) else _minimal(kept + needed, first, fails) + needed
