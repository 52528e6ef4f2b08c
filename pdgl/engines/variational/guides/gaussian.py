"""A fitted distribution of real variables: Gaussian in their unconstrained entries."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, MultivariateNormal, Normal
from torch.distributions.transforms import ReshapeTransform, Transform, identity_transform
from torch.linalg import solve_triangular

from pdgl.engines.noise import drawing
from pdgl.engines.variational.evaluation.values import aligned, side_by_side, tiled
from pdgl.engines.variational.guides.adam import gaussian_units
from pdgl.engines.variational.guides.fitted import (
    Context,
    Fitted,
    features_of,
    moments,
    rows_as_array,
    transform_of,
)
from pdgl.engines.variational.guides.pushforward import Pushforward
from pdgl.engines.variational.lowering.shapes import Shape
from pdgl.ir import Variable
from pdgl.ir.arrays import Floats

_FIRST_LOG_SCALE, _LEAST_LOG_SCALE, _DIVERGED_LOG_SCALE = math.log(0.1), -30.0, 35.0
_STALE_LOG_SCALE = 3.0
_HALF_LOG_2PI = math.log(2 * math.pi) / 2


class Run(NamedTuple):
    """Like targets in a row: which of the targets, which entries, and one's unconstrained shape."""

    targets: slice
    entries: slice
    shape: tuple[int, ...]
    transform: Transform


class FittedGaussian(Fitted):
    """Each entry is Gaussian given the earlier ones and the inputs f, with finite ones one-hot:

        (I + A)·(u − loc) = B·f + exp(log_scale + C·f)·ε,      value = transform(u)

    A is strictly lower triangular, and C reads only finite inputs. The entries of [[A, B], [0, C]]
    that the shape allows are parameters; `links` has their rows and columns.
    """

    def __init__(self, shape: Shape, variables: Sequence[Variable]) -> None:
        self.runs = _runs([variables[v] for v in shape.targets])
        self.size = size = self.runs[-1].entries.stop
        sizes = [math.prod(run.shape) for run in self.runs for _ in shape.targets[run.targets]]
        sizes += [_feature_count(variables[v]) for v in shape.inputs]
        columns = dict(
            zip([*shape.targets, *shape.inputs], torch.arange(sum(sizes)).split(sizes), strict=True)
        )
        links = [torch.zeros(0, 2, dtype=torch.long)]
        for v, parents in zip(shape.targets, shape.parents, strict=True):
            links += [torch.cartesian_prod(columns[v], columns[u]) for u in parents]
            links += [
                torch.cartesian_prod(columns[v] + size, columns[u])
                for u in parents
                if not variables[u].space
            ]
            if shape.coupled:
                links.append(columns[v][torch.tril_indices(len(columns[v]), len(columns[v]), -1).T])
        self.links = torch.cat(links).T
        self.is_coupled, self.has_spread = (
            bool((self.links[1] < size).any()),
            bool((self.links[0] >= size).any()),
        )
        inputs = [variables[v] for v in shape.inputs]
        super().__init__(shape, inputs, 2 * size + self.links.shape[1], sum(sizes) - size)
        self.parameters[:, size : 2 * size] = _FIRST_LOG_SCALE
        self.paces[1, :size], self.paces[2, size : 2 * size] = 1e6, _LEAST_LOG_SCALE
        self.paces[0, 2 * size :] = self.links[0].bincount()[self.links[0]].numpy() ** -0.5
        ones = torch.full((size,), sum(sizes))
        own = torch.cat([torch.arange(size), ones])
        self.unit_ratios = torch.cat(
            [torch.stack([own, ones.repeat(2)]), torch.stack([own[self.links[0]], self.links[1]])],
            1,
        ).numpy()
        self.places = self.links[0] * sum(sizes) + self.links[1]

    def draw(
        self, inputs: Sequence[Tensor], draws: int, rows: int, context: Context, dtype: torch.dtype
    ) -> list[tuple[Tensor, Tensor]]:
        """For each run, its values, and −log q of each entry (or of each target, where a transform
        joins its entries), given all that came earlier."""
        loc, log_scale, coupling, pull = self._given(inputs, context)
        noise = _noise(draws, rows, self.size, self.parameters, context.matched)
        noise = noise if pull is None else tiled(noise, len(pull))
        if coupling is None:
            entries = torch.addcmul(loc if pull is None else loc + pull, noise, log_scale.exp())
        else:
            deviation = noise * log_scale.exp()
            entries = loc + _solved(coupling, deviation if pull is None else deviation + pull)
        surprise = log_scale + noise.square().div_(2).add_(_HALF_LOG_2PI)
        found = []
        for run, free, own in zip(
            self.runs,
            self._by_run(entries.to(dtype)),
            self._by_run(surprise.to(dtype)),
            strict=True,
        ):
            value = run.transform(free)
            found.append((value, _with_jacobian(own, run.transform, free, value)))
        return found

    def _by_run(self, entries: Tensor) -> list[Tensor]:
        """Each run's entries, by [draw, row, target, *shape]."""
        sizes = [run.entries.stop - run.entries.start for run in self.runs]
        parts = entries.split(sizes, 2) if len(sizes) > 1 else [entries]
        return [
            part.unflatten(2, (-1, *run.shape)) if run.shape else part
            for run, part in zip(self.runs, parts, strict=True)
        ]

    def log_prob(
        self, targets: Sequence[Tensor], inputs: Sequence[Tensor], context: Context
    ) -> Tensor:
        """`targets` has the values of each run."""
        free = [
            run.transform.inv(value.double()) for run, value in zip(self.runs, targets, strict=True)
        ]
        entries = side_by_side([u.flatten(2) for u in free])
        if context.recentre and self.is_new:
            with torch.no_grad():
                spread, mean = moments(entries, self.by_row)
                self.parameters[self.rows(context), : 2 * self.size] = torch.cat(
                    [mean, spread.log()], 1
                )
        loc, log_scale, coupling, pull = self._given(inputs, context)
        residual = entries - loc
        if coupling is not None:
            residual = residual + _applied(coupling, residual)
        if pull is not None:
            residual, pull, log_scale = aligned(residual, pull, log_scale.expand_as(pull))
            residual = residual - pull
        surprise = log_scale + (residual / log_scale.exp()).square() / 2 + _HALF_LOG_2PI
        parts = [surprise.sum(2)]
        for run, u, value in zip(self.runs, free, targets, strict=True):
            if run.transform != identity_transform:
                parts.append(run.transform.log_abs_det_jacobian(u, value).flatten(2).sum(2))
        return -torch.stack(torch.broadcast_tensors(*aligned(*parts))).sum(0)[..., None]

    def marginal(self, target: int, like: Tensor) -> Distribution:
        """Of one target, by its place, where there are no inputs and no rows."""
        run = next(run for run in self.runs if target < run.targets.stop)
        count = math.prod(run.shape)
        first = run.entries.start + count * (target - run.targets.start)
        own = slice(first, first + count)
        loc, log_scale, coupling, _ = self._given([], Context())
        found: Distribution
        if coupling is None:
            mean, scale = (
                t.flatten()[own].reshape(run.shape).to(like) for t in (loc, log_scale.exp())
            )
            found = Normal(mean, scale)
        else:
            root = _solved(coupling, log_scale.exp().flatten().diag()[:, None])[:, 0, own]
            mean, root = loc[0, own].to(like), torch.linalg.qr(root, mode="r").R.T.to(like)
            root = root * root.diag().sign()
            if count == 1:
                found = Normal(mean.reshape(run.shape), root.reshape(run.shape))
            else:
                found = MultivariateNormal(mean, scale_tril=root)
                if len(run.shape) > 1:
                    found = Pushforward(
                        found, ReshapeTransform(torch.Size([count]), torch.Size(run.shape))
                    )
        return found if run.transform == identity_transform else Pushforward(found, run.transform)

    def units(self, rows: Tensor | slice) -> Floats:
        parameters, spread = rows_as_array(self.parameters, rows), rows_as_array(self.spread, rows)
        units = np.empty_like(parameters)
        gaussian_units(parameters, spread, self.size, self.unit_ratios, units)
        return units

    def scatter(self, reach: float) -> None:
        for run in () if self.by_row else self.runs:
            width = reach if run.transform == identity_transform else 1
            self.parameters.detach()[:, run.entries].uniform_(-width, width)

    def outgrows_units(self, displacement: Tensor) -> bool:
        return bool(displacement[:, self.size : 2 * self.size].abs().max() > _STALE_LOG_SCALE)

    def diverged(self) -> bool:
        loc, log_scale = self.parameters.detach()[:, : 2 * self.size].chunk(2, 1)
        return bool(
            log_scale.max() > _DIVERGED_LOG_SCALE or loc.abs().max().log() > _DIVERGED_LOG_SCALE + 5
        )

    def _given(
        self, inputs: Sequence[Tensor], context: Context
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """loc, the log of the scale, A and B·f."""
        features = [features_of(v, value) for v, value in zip(self.inputs, inputs, strict=True)]
        centred = self._centred(features, context) if features else None
        size, parameters = self.size, self.at_hand(context)
        loc, log_scale, links = parameters.split_with_sizes([size, size, self.links.shape[1]], 1)
        coupling = pull = None
        if self.links.numel():
            matrix = self._matrix(links)
            if self.is_coupled:
                coupling = matrix if centred is None else matrix[:, :size, :size]
            if centred is not None:
                pull = _applied(matrix[:, :size, size:], centred)
                if self.has_spread:
                    log_scale = log_scale + _applied(matrix[:, size:, size:], centred)
        return loc, log_scale, coupling, pull

    def _matrix(self, links: Tensor) -> Tensor:
        height, width = self.size * (1 + self.has_spread), self.size + self.centre.shape[1]
        flat = links.new_zeros(len(links), height * width)
        return flat.index_copy_(1, self.places, links).view(-1, height, width)

    def _shift(self, change: Tensor, rows: Tensor | slice) -> None:
        size = self.size
        matrix = self._matrix(self.parameters[rows, 2 * size :])
        moved = _applied(matrix[:, :, size:], change[None])
        moved[:, :, :size] = _solved(matrix[:, :size, :size], moved[:, :, :size])
        self.parameters[rows, : moved.shape[2]] += moved[0]


def _runs(targets: list[Variable]) -> list[Run]:
    runs, target, entry = [], 0, 0
    for space, group in groupby(targets, lambda variable: variable.space):
        assert space is not None
        alike = list(group)
        transform = transform_of(alike[0])
        shape = tuple(transform.inverse_shape(torch.Size(space.shape)))
        stops = target + len(alike), entry + len(alike) * math.prod(shape)
        runs.append(Run(slice(target, stops[0]), slice(entry, stops[1]), shape, transform))
        target, entry = stops
    return runs


def _feature_count(variable: Variable) -> int:
    return math.prod(variable.space.shape) if variable.space else len(variable.states)


def _with_jacobian(surprise: Tensor, transform: Transform, free: Tensor, value: Tensor) -> Tensor:
    if transform == identity_transform:
        return surprise
    jacobian = transform.log_abs_det_jacobian(free, value)
    if jacobian.shape == surprise.shape:
        return surprise + jacobian
    return surprise.flatten(3).sum(3) + jacobian.reshape(*jacobian.shape[:3], -1).sum(3)


def _applied(matrix: Tensor, vectors: Tensor) -> Tensor:
    """matrix[row] · vectors[draw, row]."""
    if len(matrix) == 1:
        return vectors @ matrix[0].T
    return (vectors.transpose(0, 1) @ matrix.mT).transpose(0, 1)


def _solved(coupling: Tensor, vectors: Tensor) -> Tensor:
    """(I + coupling[row])⁻¹ · vectors[draw, row]."""
    if len(coupling) == 1 and vectors.shape[1] > 1:
        return _solved(coupling, vectors.flatten(0, 1)[:, None]).view(vectors.shape)
    solved = solve_triangular(coupling, vectors.permute(1, 2, 0), upper=False, unitriangular=True)
    return solved.permute(2, 0, 1).contiguous()


def _noise(draws: int, rows: int, size: int, like: Tensor, matched: bool) -> Tensor:
    """Standard Gaussian noise. Matched, it has mean 0 and covariance I exactly in each row (or
    variance 1, with too few draws), so the mean of a quadratic cost has no sampling error."""
    if not matched or draws % 2:
        with drawing(draws, rows):
            return torch.randn(draws, rows, size, dtype=like.dtype, device=like.device)
    with drawing(1, rows):
        half = torch.randn(rows, draws // 2, size, dtype=like.dtype, device=like.device)
    if draws // 2 > size > 1:
        root = torch.linalg.cholesky(half.mT @ half / half.shape[1], upper=True)
        half = solve_triangular(root, half, upper=True, left=False)
    else:
        half = half / half.square().mean(1, keepdim=True).sqrt()
    return torch.cat([half, -half], 1).transpose(0, 1)
