"""An arc's coefficients, read off its function as tensors that keep their gradients."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import (
    Independent,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Normal,
    ReshapeTransform,
    TransformedDistribution,
)

from pdgl.engines.gaussian.outline import NotGaussian
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.heads import Certain, Continuous
from pdgl.engines.variational.evaluation.laws import Concatenated, Product, blaming, end_to_end
from pdgl.engines.variational.evaluation.values import Values, batch_of
from pdgl.engines.variational.lowering.members import Group
from pdgl.ir import Computed, Deterministic, Error

_ULPS = 16
"""Rounding may move a number by this many units in its last place."""

_NUDGES, _NUDGE = 4, 2.0**-8


class Affine(NamedTuple):
    """The lines of `system`, as slopes·(hidden sources) + whitener·(hidden targets) + offset.

    Each is indexed [row, member, line, …], where the first two axes may have length 1.
    """

    slopes: Tensor
    whitener: Tensor
    """With no last axis if it is diagonal."""
    offset: Tensor
    slack: Tensor
    log_scale: Tensor
    precision: float
    """The share of a coefficient that may be rounding."""


def affine_of(arcs: Arcs, position: int, varying: Sequence[bool], values: Values) -> Affine:
    """`values` has what is observed, and 0 for each hidden number."""
    arc = arcs.model.arcs[position]
    group = Group.whole(position, arc)
    cpd = arc.cpd
    assert isinstance(cpd, Computed)
    # An affine function has one slope over any stride, and a long one loses none to the offset.
    stride = 2.0 ** (math.frexp(torch.finfo(arcs.like.dtype).max)[1] // 2)
    known = values.each(group.sources)
    sources = _probes(known, varying, arcs.like.new_tensor(stride))
    means, root = _evaluated(arcs, group, sources)
    precision = _ULPS * max(torch.finfo(means.dtype).eps, cpd.precision() if cpd.precision else 0)
    means = means.double().expand(max(len(means), batch_of(sources)[0]), -1, -1, -1)
    targets = end_to_end(values.each(group.targets))[0]
    slopes, offset = (means[0] - means[1:]).movedim(0, -1) / stride, targets - means[0]
    with torch.no_grad():
        slack = targets.abs() + means[0].abs()
        if isinstance(cpd, Deterministic) and cpd.is_affine and cpd.is_affine(varying):
            slack = slack + _cancelled(arcs, group, known, means[0])
        slack = slack * precision
    root = root[0].double()
    if root.ndim == 3:
        found = slopes / root[..., None], 1 / root, offset / root, slack / root, root.log()
    else:
        identity = torch.eye(root.shape[-1]).to(root)
        whitener = torch.linalg.solve_triangular(root, identity, upper=False)
        found = (
            whitener @ slopes,
            whitener,
            (whitener @ offset[..., None])[..., 0],
            (whitener.abs() @ slack[..., None])[..., 0],
            root.diagonal(dim1=-2, dim2=-1).log(),
        )
    if not math.isfinite(sum(part.detach().square().sum().item() for part in found)):
        raise Error(f"{arc.name} has a mean or a spread that is NaN, or past the range of a float.")
    return Affine(*found, precision)


def _probes(sources: list[Tensor], varying: Sequence[bool], stride: Tensor) -> list[Tensor]:
    """As draws: the sources as they are, and then with each varying number moved in turn."""
    sizes = [math.prod(s.shape[3:]) * moves for s, moves in zip(sources, varying, strict=True)]
    moves = (stride * torch.eye(1 + sum(sizes)).to(stride)).split([1, *sizes], 1)[1:]
    return [
        source + move.reshape(-1, 1, 1, *source.shape[3:]) if size else source
        for source, size, move in zip(sources, sizes, moves, strict=True)
    ]


def _cancelled(arcs: Arcs, group: Group, sources: list[Tensor], mean: Tensor) -> Tensor:
    """About how large the terms of a sum such as A + B − C are, from nudges to the sources."""
    random = np.random.default_rng(0)

    def nudged(source: Tensor) -> Tensor:
        shares = random.uniform(-_NUDGE, _NUDGE, (_NUDGES, 1, 1, *source.shape[3:]))
        return source * source.new_tensor(1 + shares) if source.is_floating_point() else source

    moved = _evaluated(arcs, group, list(map(nudged, sources)))[0]
    return ((moved - mean).abs() / _NUDGE).nan_to_num(0, 0).amax(0)


def _evaluated(arcs: Arcs, group: Group, sources: list[Tensor]) -> tuple[Tensor, Tensor]:
    """`_mean_and_root` of all the targets, end to end."""
    name, law = arcs.model.arcs[group.arc].name, arcs.law(group, sources)
    with blaming(name):
        if isinstance(law, Concatenated):
            return _mean_and_root(name, law.whole)
        assert isinstance(law, Product)
        means, roots = zip(*(_mean_and_root(name, head) for head in law.heads), strict=True)
    if len(roots) > 1 and any(root.ndim > 4 for root in roots):
        raise NotGaussian(f"{name} has a covariance for each target, and not one in all")
    return end_to_end(means), roots[0] if len(roots) == 1 else end_to_end(roots)


def _mean_and_root(name: str, head: object) -> tuple[Tensor, Tensor]:
    """By [draw, row, member, number]. The root has one draw, and one more axis unless diagonal."""
    if isinstance(head, Certain):
        mean = head.value.reshape(*head.value.shape[:3], -1)
        return mean, torch.ones_like(mean[:1, :1, :1])
    assert isinstance(head, Continuous)
    law: Any = head.distribution
    while isinstance(law, Independent) or _only_reshapes(law):
        law = law.base_dist
    size, kind = math.prod(head.shape), type(law)
    if _is_stock(kind, Normal):
        return law.loc.reshape(*head.batch, size), law.scale.reshape(*head.batch, size)[:1]
    joint = _is_stock(kind, MultivariateNormal) or _is_stock(kind, LowRankMultivariateNormal)
    if not joint or law.event_shape != (size,):
        raise NotGaussian(f"{name} gives a {kind.__name__}")
    root = law.scale_tril.reshape(*head.batch, size, size)[:1]
    # Members and rows that share one root often have it only as a view.
    root = root[:, : 1 if not root.stride(1) else None, : 1 if not root.stride(2) else None]
    return law.loc.reshape(*head.batch, size), root.tril()


def _is_stock(kind: Any, family: Any) -> bool:
    """A subclass may score values in a way of its own."""
    return kind.log_prob is family.log_prob


def _only_reshapes(law: object) -> bool:
    return type(law) is TransformedDistribution and all(
        isinstance(transform, ReshapeTransform) for transform in law.transforms
    )
