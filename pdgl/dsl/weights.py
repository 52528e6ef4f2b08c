"""The weights of an attention mask, and what they do to a confidence."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdgl.dsl.arcs import Confidence
from pdgl.dsl.layout import Layout
from pdgl.dsl.logp import LogProbabilities
from pdgl.dsl.masks import Part
from pdgl.dsl.tensors import as_array, as_tensor, copy_numbers
from pdgl.ir import Error

Scale = float | Tensor


class Weight(NamedTuple):
    """What an arc's β and its α are multiplied by."""

    beta: Scale
    alpha: Scale
    from_logp: bool = False
    """Whether a function of `logp` gave it, so that it changes with the parameters."""

    def is_exactly(self, number: float) -> bool:
        beta, alpha, _ = self
        return isinstance(beta, float) and isinstance(alpha, float) and beta == number == alpha


def as_weight(given: Any, logp: LogProbabilities, name: str) -> Weight:
    """Read a number, a pair, a tensor or a function of `logp`."""
    if type(given) in (int, float) and abs(given) < math.inf:
        return Weight(number := float(given), number)
    if callable(given):
        return as_weight(given(logp), logp, name)._replace(from_logp=True)
    if not isinstance(given, tuple):
        scale = _as_scale(given, name)
        return Weight(scale, 1.0 if isinstance(scale, float) and scale == math.inf else scale)
    if len(given) != 2 or any(isinstance(half, tuple) for half in given):
        raise Error(f"The attention to {name} is a tuple, so it must be (for beta, for alpha).")
    if isinstance(given[1], Real) and given[1] == math.inf:
        raise Error(f"The attention to the alpha of {name} must be finite.")
    first, second = (as_weight(half, logp, name) for half in given)
    return Weight(first.beta, second.alpha, first.from_logp or second.from_logp)


def follows_logp(given: Any) -> bool:
    """Whether a weight changes with the parameters."""
    return any(map(callable, given)) if isinstance(given, tuple) else callable(given)


def is_constant(given: Any) -> bool:
    """Whether a weight is plain numbers, which mean the same at every step."""
    return all(isinstance(half, Real) for half in (given if isinstance(given, tuple) else (given,)))


def spread(scale: Scale, part: Part, layout: Layout, name: str, by_row: bool) -> Scale:
    """The scale of each of the part's members: one number, [member] or [row, member].

    A tensor that fits the members is theirs, unless `by_row`. Otherwise its first axis is the rows.
    """
    if isinstance(scale, float) or scale.ndim == 0:
        return scale
    what = f"The attention to {name}"
    rows = layout.rows_at_hand(what) if by_row else None
    if rows is not None and not part.shape and scale.shape == rows.shape and len(part.places) == 1:
        return scale[:, None]
    fits = _broadcasts(tuple(scale.shape), part.shape or (1,))
    if not (by_row or fits):
        rows = layout.rows_at_hand(what)
    if rows is not None and _broadcasts(tuple(scale.shape[1:]), part.shape or (1,)):
        if len(scale) != len(rows) and len(scale) == len(layout.data[0].cpd):
            scale = scale[rows]
        if len(scale) == len(rows):
            shape = part.shape or (1,)
            padding = [1] * (len(shape) + 1 - scale.ndim)
            aligned = scale.reshape(len(rows), *padding, *scale.shape[1:])
            return aligned.expand(len(rows), *shape).reshape(len(rows), -1)[:, part.places]
    if fits:
        return scale.expand(part.shape or (1,)).reshape(-1)[part.places]
    raise Error(
        f"{what} has the shape {tuple(scale.shape)}. Give one number"
        + (f", or one for each member in the shape {part.shape}" if part.shape else "")
        + ("" if rows is None else f", or a first axis for the {len(rows)} rows")
        + "."
    )


def joined(scales: list[Scale], sizes: list[int]) -> Confidence:
    """The scales of several parts, of these sizes, end to end."""
    if all(isinstance(scale, float) for scale in scales):
        return scales[0] if len(set(scales)) == 1 else np.array(scales).repeat(sizes)
    tensors = [as_tensor(scale) for scale in scales]
    rows = max((tuple(tensor.shape[:-1]) for tensor in tensors), key=len)
    return torch.cat([t.expand(*rows, size) for t, size in zip(tensors, sizes, strict=True)], -1)


def scaled(confidence: Confidence, scale: Confidence) -> Confidence:
    """confidence · scale, where 0 · inf = 0. All but the last case are short cuts."""
    if isinstance(scale, float) and scale == 1:
        return confidence
    if isinstance(confidence, float) and isinstance(scale, float):
        return confidence * scale if confidence and scale else 0.0
    is_plain = isinstance(confidence, float) and 0 < abs(confidence) < math.inf
    if is_plain and isinstance(scale, Tensor) and scale.requires_grad and not scale.is_leaf:
        return scale if confidence == 1 else scale * confidence
    if is_plain and isinstance(scale, Tensor) and scale.ndim and not scale.requires_grad:
        return confidence * as_array(scale)
    if is_plain and isinstance(scale, np.ndarray) and scale.ndim:
        return confidence * scale
    left, right = as_tensor(confidence), as_tensor(scale)
    infinite = left.isinf() | right.isinf()
    finite = torch.where(infinite, 0.0, left) * torch.where(infinite, 0.0, right)
    limit = (left * right).detach().nan_to_num(0.0, math.inf, -math.inf)
    product = torch.where(infinite, limit, finite)
    if product.requires_grad or isinstance(confidence, Tensor):
        return product
    return product.numpy() if product.ndim else float(product)


def _as_scale(given: Any, name: str) -> Scale:
    if isinstance(given, Real):
        if not float(given) > -math.inf:
            raise Error(f"The attention to {name} is {given}; it must be finite, or inf.")
        return float(given)
    if given is None or isinstance(given, str):
        raise Error(f"The attention to {name} must be a number, not {given!r}.")
    if not isinstance(given, Tensor):
        given = copy_numbers(given, f"The attention to {name}")
    if not np.isfinite(as_array(scale := as_tensor(given))).all():
        raise Error(f"The attention to {name} holds a number that is infinite or NaN.")
    return scale


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    try:
        return np.broadcast_shapes(shape, target) == target
    except ValueError:
        return False
