"""Torch distributions from moments. A *root* is a Cholesky root, or standard deviations."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import (
    Categorical,
    Distribution,
    Independent,
    MixtureSameFamily,
    MultivariateNormal,
    Normal,
    ReshapeTransform,
    TransformedDistribution,
)

from pdgl.ir.arrays import Floats


def mixture(mean: Tensor, root: Tensor, shape: tuple[int, ...], masses: Floats) -> Distribution:
    """Of a Gaussian for each row of `mean` and `root`; with one row, just that Gaussian."""
    rows = mean.shape[:1] if len(mean) > 1 else ()
    law: Distribution
    if root.ndim == 2:
        loc, scale = (x.reshape((*rows, *shape)) for x in (mean, root))
        law = Normal(loc.clone(), scale.clone(), validate_args=False)
        law = Independent(law, len(shape)) if shape else law
    else:
        loc, scale = (x.clone() if rows else x[0].clone() for x in (mean, root))
        law = MultivariateNormal(loc, scale_tril=scale, validate_args=False)
        if len(shape) > 1:
            law = _Reshaped(law, ReshapeTransform(law.event_shape, torch.Size(shape)))
    return MixtureSameFamily(Categorical(mean.new_tensor(masses)), law) if rows else law


def mixtures(
    means: Tensor, roots: Tensor, shape: tuple[int, ...], masses: Floats
) -> list[Distribution]:
    """`mixture` for each variable, where `means` and `roots` are by [row, variable]."""
    rows, count = means.shape[:2]
    if rows > 1 or count == 1:
        return [mixture(means[:, i], roots[:, i], shape, masses) for i in range(count)]
    first = mixture(means[:, 0], roots[:, 0], shape, masses)
    if roots.ndim == 3:
        return _copies(first, means.reshape(count, *shape), roots.reshape(count, *shape))
    return _copies(first, means[0], roots[0])


def lower_root(covariance: Tensor) -> Tensor:
    """A lower triangular root of each matrix. Exact constraints can make one singular."""
    root, faults = torch.linalg.cholesky_ex(covariance)
    values, vectors = torch.linalg.eigh(covariance[faults > 0])
    upper = torch.linalg.qr((vectors * values.clamp(min=0).sqrt()[:, None]).mT, mode="r").R
    root[faults > 0] = upper.mT * upper.diagonal(dim1=1, dim2=2).signbit().mul(-2).add(1)[:, None]
    return root


class _Reshaped(TransformedDistribution):
    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean.unflatten(-1, self.event_shape)

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance.unflatten(-1, self.event_shape)


def _copies(law: Distribution, locs: Tensor, roots: Tensor) -> list[Distribution]:
    """Copies of a Gaussian, or of what wraps one, with other numbers. Torch's constructors take ten
    times as long, in checks that `law` has passed for them all."""
    changes: dict[str, Sequence[object]]
    if isinstance(law, Normal | MultivariateNormal):
        scales = [name for name, value in vars(law).items() if isinstance(value, Tensor)]
        changes = dict.fromkeys(scales, roots.unbind()) | {"loc": locs.unbind()}
    else:
        changes = {"base_dist": _copies(vars(law)["base_dist"], locs, roots)}
    found = [object.__new__(type(law)) for _ in range(len(locs))]
    for made in found:
        made.__dict__ = law.__dict__.copy()
    for name, values in changes.items():
        for made, value in zip(found, values, strict=True):
            made.__dict__[name] = value
    return found
