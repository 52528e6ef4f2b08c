"""Values and bounds, in words."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from pdgl.engines.interface import Solution, is_approximate


def nats(value: float) -> str:
    return f"{round(value, 6) + 0.0:.6f}"


def probability(p: float) -> str:
    """Six decimals, unless that would show a possible state as impossible."""
    return f"{p:.2e}" if 0 < p < 1e-6 else f"{p:.6f}"


def brief(value: float) -> str:
    """Four digits, and the unit."""
    return f"{round(value, 6) + 0.0:.4g} nats" if value < math.inf else "infinite"


def rounded(bound: float, digits: int, *, up: bool) -> str:
    found = Context(digits, ROUND_CEILING if up else ROUND_FLOOR).create_decimal(bound)
    return f"{float(found) + 0.0:.{digits}g}"


def bracket(solution: Solution, digits: int = 8) -> str:
    """The proven bounds, rounded outwards so that they still hold."""
    lower = rounded(solution.lower, digits, up=False)
    return f"between {lower} and {rounded(solution.upper, digits, up=True)}"


def sampled(solution: Solution) -> str:
    """A value and its standard error, to two digits of that error."""
    if not math.isfinite(solution.stderr):
        return f"{nats(solution.value)} ± an unknown amount"
    if solution.stderr < 1e-5:
        return f"{nats(solution.value)} ± {solution.stderr:.1g}"
    places = max(0, 1 - math.floor(math.log10(solution.stderr)))
    return f"{round(solution.value, places) + 0.0:.{places}f} ± {solution.stderr:.{places}f}"


def is_unknown(solution: Solution) -> bool:
    """An infinite sampled bound proves nothing: other draws might have suited every belief."""
    return solution.kind == "variational" and solution.value == math.inf


def headline(solution: Solution) -> str:
    return f"Inconsistency at gamma {solution.model.effective_gamma:g}: {verdict(solution)}"


def verdict(solution: Solution) -> str:
    """The value, and how far it can be trusted."""
    if is_unknown(solution):
        return "unknown (a belief rules out some draws, so the sampled upper bound is infinite)"
    if solution.kind == "variational":
        return f"at most {sampled(solution)} nats (a sampled upper bound, ± its standard error)"
    if is_approximate(solution) and solution.kind != "certified":
        reason = "the problem is not convex, so the bounds may never meet"
        if solution.kind == "bracket":
            reason = "proven bounds; more seconds or memory may narrow them"
        return f"{bracket(solution)} nats ({reason})"
    if solution.kind == "local":
        proven = f"; the true value is {bracket(solution)}" if solution.lower > -math.inf else ""
        return (
            f"at most {nats(solution.upper)} nats "
            f"(a local optimum, as the problem is not convex{proven})"
        )
    if solution.kind == "bracket":
        return f"{bracket(solution)} nats (not certified: the bounds did not meet)"
    if solution.value == math.inf:
        return "infinite"
    return f"{nats(solution.value)} nats (certified: {bracket(solution)})"


def move(old: float, new: float) -> str:
    """Two numbers in four digits, or in as many as tell them apart.

    >>> move(0.1, 0.37891), move(0.1, 0.100022)
    ('0.1 -> 0.3789', '0.1 -> 0.10002')
    """
    digits = next((n for n in range(4, 12) if f"{old:.{n}g}" != f"{new:.{n}g}"), 12)
    return f"{old:.{digits}g} -> {new:.{digits}g}"
