"""Torch's constraints, and the text that spells each one in the IR and in files."""

import ast
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import torch
from torch.distributions import constraints
from torch.distributions.constraints import Constraint

from pdgl.dsl.arguments import kind_of
from pdgl.ir import Error
from pdgl.ir.errors import suggestion

_PLAIN = (
    *("real", "positive", "nonnegative", "unit_interval", "simplex"),
    *("boolean", "nonnegative_integer", "positive_integer", "one_hot"),
    *("lower_cholesky", "corr_cholesky", "lower_triangular", "square", "symmetric"),
    *("positive_definite", "positive_semidefinite"),
)
_BOUNDED = (
    *("interval", "half_open_interval", "integer_interval"),
    *("greater_than", "greater_than_eq", "less_than", "multinomial"),
)
_PYRO = (
    *("integer", "sphere", "corr_matrix", "ordered_vector", "positive_ordered_vector"),
    *("softplus_positive", "softplus_lower_cholesky", "unit_lower_cholesky"),
)
_PYRO_MODULE = "pyro.distributions.constraints"
_ENDS = "lower_bound", "upper_bound"


def constraint_of(text: str) -> Constraint:
    """The constraint that `text` spells. No code is run.

    >>> constraint_of("interval(-1, 2.5)")
    Interval(lower_bound=-1, upper_bound=2.5)
    """
    name, bracket, rest = (part.strip() for part in text.partition("("))
    if name not in (*_PLAIN, *_BOUNDED, *_PYRO):
        hint = suggestion(name, (*_PLAIN, *_BOUNDED, *_PYRO))
        raise Error(f"There is no support called {name!r}. {hint}")
    found = getattr(import_module(_PYRO_MODULE) if name in _PYRO else constraints, name)
    if name not in _BOUNDED and not bracket:
        return found
    with suppress(SyntaxError, TypeError, ValueError):
        bounds = ast.literal_eval(f"[{rest.removesuffix(')').replace('inf', '1e999')}]")
        tensors = [torch.tensor(bound, dtype=torch.float64) for bound in bounds]
        return found(*(t if t.ndim else b for b, t in zip(bounds, tensors, strict=True)))
    raise Error(f"Cannot read the support {text!r}. Write it like positive, or interval(0, 5).")


def spelling_of(constraint: Constraint) -> str:
    """One text for all constraints that mean the same. A user's own class is spelled by its repr.

    >>> spelling_of(constraints.interval(0.0, 1.0)), spelling_of(constraints.real_vector)
    ('unit_interval', 'real')
    """
    if (constraint := _unwrapped(constraint)) is constraints.real:
        return "real"
    bounds, pyro = _bounds(constraint), sys.modules.get(_PYRO_MODULE)
    for module, names in (constraints, _PLAIN), (pyro, _PYRO if pyro else ()):
        for name in names:
            known = getattr(module, name)
            if type(known) is type(constraint) and _bounds(known) == bounds:
                return name
    for name in _BOUNDED:
        if getattr(constraints, name) is type(constraint):
            return f"{name}({str(bounds)[1:-1]})"
    return repr(constraint)


def canonical(support: object, owner: str, shape: tuple[int, ...]) -> tuple[str, Constraint]:
    """The spelling and the constraint of a support that is given as either, checked."""
    constraint = constraint_of(support) if isinstance(support, str) else support
    if not isinstance(constraint, Constraint) or constraints.is_dependent(constraint):
        raise Error(
            f"The support of {owner} must be a fixed constraint, such as "
            f"torch.distributions.constraints.positive, not {kind_of(support)}."
        )
    constraint = _unwrapped(constraint)
    ends = [torch.as_tensor(end, dtype=torch.float64) for end in _bounds(constraint)]
    if constraint.event_dim > len(shape):
        needs = "a vector" if constraint.event_dim == 1 else "a matrix"
        raise Error(f"The support {spelling_of(constraint)} needs {needs}. Give {owner} a shape.")
    for end in ends:
        if end.ndim > len(shape) or any(
            n not in (1, m) for n, m in zip(end.shape[::-1], shape[::-1], strict=False)
        ):
            raise Error(f"{owner} has the shape {shape}, but a bound of shape {tuple(end.shape)}.")
    if len(ends) == 2 and not (ends[0] < ends[1] + constraint.is_discrete).all():
        raise Error(f"The support of {owner} is empty. Put the lower bound first.")
    text = spelling_of(constraint)
    return text, constraint_of(text) if text.partition("(")[0] in _PLAIN + _BOUNDED else constraint


def _unwrapped(constraint: Constraint) -> Constraint:
    """A variable's axes are all one event, so it does not matter which a constraint groups."""
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    return constraint


def _bounds(constraint: Constraint) -> list[Any]:
    """Each bound as one number, or as nested lists where it varies."""
    found: list[Any] = []
    for end in (getattr(constraint, name) for name in _ENDS if hasattr(constraint, name)):
        is_number = isinstance(end, float | int)
        numbers: Any = end if is_number else torch.as_tensor(end, dtype=torch.float64)
        if len(distinct := [float(end)] if is_number else numbers.unique().tolist()) > 1:
            found.append(numbers.tolist())
        else:
            found.append(int(distinct[0]) if distinct[0].is_integer() else distinct[0])
    return found
