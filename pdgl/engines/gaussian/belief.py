"""Queries of a linear-Gaussian model. Under data, μ is a mixture with one Gaussian for each row."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from pdgl.engines.gaussian.distributions import lower_root, mixture, mixtures
from pdgl.engines.gaussian.joint import Joint
from pdgl.engines.gaussian.reading import Reading
from pdgl.engines.interface import Belief
from pdgl.engines.variational.queries.drawn import NO_MODE
from pdgl.ir import Error
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.checks import check_table_size
from pdgl.ir.errors import listed

_MOST_IN_A_MATRIX = 256
"""A variable of more numbers than this, all independent, gets no covariance matrix."""


class GaussianBelief:
    """See `pdgl.engines.interface.Belief`. `observed` gives μ over the variables not hidden."""

    local = False

    def __init__(self, reading: Reading, joint: Joint, observed: Callable[[], Belief]) -> None:
        self._reading, self._joint, self._observed = reading, joint, observed
        self._model, self._outline = reading.model, reading.outline
        self._like = reading.arcs.like
        self._known = np.concatenate([np.zeros(0, dtype=np.int64), *reading.values.holds])
        if reading.data:
            self._known = self._known[self._known != reading.data.index]
        self._improper = np.zeros(len(self._model.variables), dtype=bool)
        self._improper[reading.variable_of[joint.improper]] = True
        self._alike: dict[tuple[int, bool], tuple[Ints, Tensor, Tensor]] = {}

    def marginal(self, variables: Sequence[int], given: Mapping[int, int]) -> Any:
        outline, asked = self._outline, np.array(variables)
        if len(variables) == 1 and outline.hidden[variables[0]]:
            self._check_proper(asked)
            return self._each(asked, self._masses(given))[0]
        if not outline.hidden[asked].any():
            return self._observed().marginal(variables, given)
        self._check_reals(asked)
        rows, ones = self._rows(asked), [np.array([v]) for v in variables]
        numbers = np.hstack([self._reading.numbers(one, rows)[:, 0] for one in ones])
        base = np.hstack([self._base(one, rows)[:, 0] for one in ones])
        mean, root = self._moments(numbers, base, full=True)
        return mixture(mean, root, (mean.shape[1],), self._masses(given))

    def marginals(self, given: Mapping[int, int]) -> dict[int, Any]:
        hidden, masses = self._outline.hidden, self._masses(given)
        self._check_proper(np.flatnonzero(hidden))
        found = {} if hidden[self._known].all() else self._observed().marginals(given)
        for alike in self._outline.by_shape(np.flatnonzero(hidden)).values():
            found |= zip(alike.tolist(), self._each(alike, masses), strict=True)
        return dict(sorted(found.items()))

    def each(self, variables: Ints, given: Mapping[int, int]) -> list[Any]:
        """The marginals of real variables of one shape."""
        hidden = variables[self._outline.hidden[variables]]
        self._check_proper(hidden)
        found = dict(zip(hidden.tolist(), self._each(hidden, self._masses(given)), strict=True))
        return [found.get(v) or self.marginal([v], given) for v in variables.tolist()]

    def moments(self, variables: Ints, given: Mapping[int, int]) -> tuple[Tensor, Tensor]:
        """Their means and covariances, by [variable, number] and [variable, number, number]."""
        self._check_reals(variables)
        rows, size = self._rows(variables), int(self._outline.sizes[variables[0]])
        check_table_size("The covariances", [len(rows), len(variables), size, size])
        numbers, masses = self._reading.numbers(variables, rows), self._masses(given)
        means = self._base(variables, rows) + np.append(self._joint.mean, 0.0)[numbers]
        within = self._joint.blocks(numbers.reshape(-1, size)).reshape(*numbers.shape, size)
        mean, covariance = means[0], within[0]
        if len(rows) > 1:
            mean = np.tensordot(masses, means, 1)
            between = np.einsum("r,rvi,rvj->vij", masses, means - mean, means - mean)
            covariance = np.tensordot(masses, within, 1) + between
        return torch.from_numpy(mean).to(self._like), torch.from_numpy(covariance).to(self._like)

    def sample(self, count: int, random: np.random.Generator) -> dict[int, Any]:
        reading, sizes = self._reading, self._outline.sizes
        check_table_size("The draws", [count, int(np.maximum(sizes[self._known], 1).sum())])
        hidden = np.flatnonzero(self._outline.hidden)
        self._check_proper(hidden)
        rows = random.choice(len(reading.masses), count, p=reading.masses)
        found: dict[int, Any] = {}
        for variables, block in zip(reading.values.holds, reading.values.blocks, strict=True):
            picked = block.detach()[0, torch.from_numpy(rows) % block.shape[1]]
            found |= zip(variables.tolist(), picked.unbind(1), strict=True)
        alike = [hidden[sizes[hidden] == size] for size in np.unique(sizes[hidden])]
        numbers = [reading.numbers(some, rows).reshape(count, sizes[some].sum()) for some in alike]
        draws = torch.from_numpy(self._joint.draws(np.hstack(numbers), rows, random)).to(self._like)
        order = np.concatenate(alike)
        for v, draw in zip(order.tolist(), draws.split(sizes[order].tolist(), 1), strict=True):
            found[v] = found[v] + draw.reshape(found[v].shape)
        return {v: found[v] for v in np.sort(self._known).tolist()}

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        raise Error(NO_MODE)

    def _masses(self, given: Mapping[int, int]) -> Floats:
        reading = self._reading
        if given and reading.data:
            return np.asarray(self._observed().marginal([reading.data.index], given))
        if given:  # What is observed is constant, so this only checks that it agrees.
            self._observed().marginals(given)
        return reading.masses

    def _rows(self, variables: Ints) -> Ints:
        return np.arange(1 if self._outline.common[variables].all() else len(self._reading.masses))

    def _base(self, variables: Ints, rows: Ints) -> Floats:
        """The observed numbers of like variables, or else 0, by [row, variable, number]."""
        data, outline = self._reading.data, self._outline
        observed = ~outline.hidden[variables] | np.isin(variables, [*data.partial] if data else [])
        found = np.zeros((len(rows), len(variables), outline.sizes[variables[0]]))
        for at in np.flatnonzero(observed).tolist():
            values = self._reading.values.one(variables[at].item())[0]
            found[:, at] = values.flatten(1).numpy(force=True)
        return found

    def _each(self, variables: Ints, masses: Floats) -> list[Distribution]:
        """The marginals of hidden variables of one shape."""
        found: dict[int, Distribution] = {}
        common = self._outline.common[variables]
        for some in filter(len, (variables[common], variables[~common])):
            space = self._model.variables[some[0]].space
            shape, (alike, means, roots) = space.shape if space else (), self._with_like(some[0])
            at = torch.from_numpy(alike.searchsorted(some))
            laws = mixtures(means[:, at], roots[:, at], shape, masses)
            found |= zip(some.tolist(), laws, strict=True)
        return [found[v] for v in variables.tolist()]

    def _with_like(self, variable: np.integer) -> tuple[Ints, Tensor, Tensor]:
        """All the hidden variables that are like this one, which cost no more, and their `_moments`
        by [row, variable]."""
        outline = self._outline
        size, common = key = int(outline.sizes[variable]), bool(outline.common[variable])
        if key not in self._alike:
            alike: Ints = np.flatnonzero(
                outline.hidden & (outline.sizes == size) & (outline.common == common)
            )
            rows = self._rows(alike)
            numbers, base = self._reading.numbers(alike, rows), self._base(alike, rows)
            moments = self._moments(numbers.reshape(-1, size), base.reshape(-1, size), full=False)
            mean, root = (moment.unflatten(0, (len(rows), -1)) for moment in moments)
            self._alike[key] = alike, mean, root
        return self._alike[key]

    def _moments(self, numbers: Ints, base: Floats, full: bool) -> tuple[Tensor, Tensor]:
        """Of each row of `numbers`: the mean, and a Cholesky root or the standard deviations."""
        count, size = numbers.shape
        mean = torch.from_numpy(base + np.append(self._joint.mean, 0.0)[numbers]).to(self._like)
        if size <= _MOST_IN_A_MATRIX:
            check_table_size("The covariances", [count, size, size])
            covariance = self._joint.blocks(numbers)
            if size == 1 and not full:
                return mean, torch.from_numpy(np.sqrt(covariance[:, 0].clip(0))).to(self._like)
        else:
            (row, i, j), values = self._joint.covariances(numbers)
            if not full and (i == j).all():
                variance = np.zeros((count, size))
                variance[row, i] = np.maximum(values, 0)
                return mean, torch.from_numpy(np.sqrt(variance)).to(self._like)
            check_table_size("The covariances", [count, size, size])
            covariance = np.zeros((count, size, size))
            covariance[row, i, j] = values
        return mean, lower_root(torch.from_numpy(covariance)).to(self._like)

    def _check_reals(self, variables: Ints) -> None:
        if not (self._outline.sizes[variables].all() and np.isin(variables, self._known).all()):
            raise Error(
                "A marginal takes real variables that arcs touch, or finite ones, not both."
            )
        self._check_proper(variables)

    def _check_proper(self, variables: Ints) -> None:
        if len(loose := variables[self._improper[variables]]):
            raise Error(
                f"No belief anchors {listed(self._model.variables[v].name for v in loose)}, so "
                "there is no distribution. Add a prior or a Point, or ask about others."
            )
