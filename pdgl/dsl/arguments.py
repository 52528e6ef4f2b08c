"""Checks of the plain arguments of public functions: counts, seeds, γ and χ."""

from numbers import Integral, Real

from torch import Tensor

from pdgl.ir import Error
from pdgl.ir.checks import check_gamma


def kind_of(value: object) -> str:
    """What a wrong argument is, for a message: "a list", "an int" or "the class Table"."""
    if value is None:
        return "None"
    if isinstance(value, type):
        return f"the class {value.__name__}"
    name = type(value).__name__
    return f"{'an' if name[0] in 'AEIOaeio' else 'a'} {name}"


def is_count(value: object, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def checked_seed(seed: int | None) -> int | None:
    if seed is not None and not is_count(seed, least=0):
        raise Error(f"A seed must be a whole number, 0 or more, not {seed!r}.")
    return None if seed is None else int(seed)


def checked_gamma(gamma: object) -> float | None:
    if gamma is None:
        return None
    if not isinstance(gamma, Real):
        raise Error(f"gamma must be a number, not {kind_of(gamma)}.")
    check_gamma(float(gamma))
    return float(gamma)


def checked_rate(rate: object, arc: str) -> float:
    """χ for the arc of this name."""
    if isinstance(rate, Tensor) and rate.ndim == 0:
        rate = rate.item()
    if not (isinstance(rate, Real) and float(rate) >= 0):
        raise Error(f"The control of {arc} must be a number from 0 to inf, not {rate!r}.")
    return float(rate)
