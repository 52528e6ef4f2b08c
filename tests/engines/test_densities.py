"""Gaussian densities and moments by kernels, and an E step's tables serving the M step."""

import math

import numpy as np
import pytest
import torch
from counting import counted
from pytest import approx
from torch.distributions import Independent, MultivariateNormal, Normal

from pdgl import PDG, Data, Focus, Gaussian, Guide, Point, Real, Table, Var, cpd, inconsistency, run
from pdgl.algorithms.em import em, hidden_markov, mixture
from pdgl.engines.finite import summation
from pdgl.engines.normals import moments
from pdgl.engines.variational.tables import densities, exact, remembered, tabulation


def random_model(seed):
    """A model, and the tensors that it takes gradients in."""
    random, dtype = np.random.default_rng(seed), torch.float32 if seed == 7 else torch.float64
    count, size = int(random.choice([2, 17, 300])), int(random.integers(1, 5))

    def tensor(*shape):
        return torch.tensor(random.normal(size=shape), dtype=dtype)

    Z, X, kind, attention = Var("Z", 3), Real("X", size), seed % 5, 1.0
    mean, root = tensor(3, size).requires_grad_(), tensor(3, size, size).requires_grad_()
    seen = Data(3 * tensor(count, size))
    cov, std = root @ root.mT + torch.eye(size), root[..., 0].exp()

    def spread(z):  # Torch reads only the lower triangle of a root.
        return {"covariance_matrix" if seed % 2 else "scale_tril": cov[z]}

    emit = [
        Gaussian(mean, cov=cov),
        cpd(lambda z: Independent(Normal(mean[z], std[z]), 1)),
        cpd(lambda z: MultivariateNormal(mean[z], **spread(z), validate_args=False)),
        Gaussian(mean.T, std.T) if size > 1 else Gaussian(mean[:, 0], std[:, 0]),
        Gaussian(mean, std),
    ][kind]
    if kind == 2:  # Weights of both signs.
        attention = tensor(count, 1)
    elif kind == 3:  # A Gaussian for each column, with gaps.
        X, cells = Real("X").array(size), tensor(count, size)
        cells[1:][torch.tensor(random.random((count - 1, size)) < 0.3)] = math.nan
        seen = Data(cells)
    elif kind == 4:
        Z, X, seen = Z.array(count), X.array(count), Point(tensor(count, size))
    model = PDG([Table([0.2, 0.3, 0.5]) >> Z, Z >> emit >> X << seen], gamma=1)
    return model, {emit: attention}, (mean, root)


@pytest.mark.parametrize("seed", range(20))
def test_values_and_gradients_are_those_of_torch(seed, monkeypatch):
    def found():
        model, attention, tensors = random_model(seed)
        value = inconsistency(model, attend=attention if seed % 5 == 2 else None).value
        return np.concatenate([value.detach(), *torch.autograd.grad(value, tensors)], axis=None)

    calls = counted(monkeypatch, densities, "log_densities")
    by_kernel = found()
    assert calls
    monkeypatch.setattr(tabulation, "gaussian_table", lambda *given: None)
    tolerance = 1e-4 if seed == 7 else 1e-9
    assert by_kernel == approx(found(), rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("full", [True, False])
def test_moments_keep_their_digits_far_from_0(full):
    random = np.random.default_rng(0)
    gaps, weights = random.normal(size=(700, 3)).round(3), random.random((700, 3))
    weights[:300, 1] = weights[:, 2] = 0
    totals, means, scatter = (part[0] for part in moments(gaps[None] + 1e8, weights[None], full))
    for k in range(2):
        expected = np.cov(gaps.T, aweights=weights[:, k], ddof=0)
        assert scatter[k] / totals[k] == approx(expected if full else expected.diagonal(), abs=1e-7)
        assert means[k] - 1e8 == approx(np.average(gaps, 0, weights[:, k]), abs=1e-7)
    assert not totals[2] and not means[2].any() and not scatter[2].any()  # noqa: PT018


def clusters(rows):
    return mixture(rows, [0.5, 0.5], Gaussian([[-1.0, 0], [1, 0]], cov=1.0))


def test_an_iteration_finds_the_densities_and_the_posterior_once(monkeypatch):
    rows, half = np.random.default_rng(0).normal(size=(200, 2)), np.full((2, 2), 0.5)
    chain = hidden_markov([rows[:70], rows[70:]], half[0], half, Gaussian(rows[:2]))
    monkeypatch.setattr(exact.ExactSolution, "loss", None)  # Typeguard would ask for it.
    for model in clusters(rows), chain:
        tables = counted(monkeypatch, densities, "log_densities")
        passes = counted(monkeypatch, summation, "sum_scaled")
        run(model, em(model), steps=8)
        assert (len(tables), len(passes)) == (4, 4)


@pytest.mark.parametrize("control", [math.inf, 0.5])
@pytest.mark.parametrize("edited", ["nothing", "rows", "order", "mean", "share"])
def test_an_m_step_sees_what_was_edited_after_the_e_step(edited, control, monkeypatch):
    def found():
        rows = np.random.default_rng(0).normal(size=(200, 2))
        model = PDG(
            [
                (share := Table([0.5, 0.5])) >> (Z := Var("Z", 2)) << (guide := Guide()),
                Z >> (emit := Gaussian(rows[:2], cov=1.0)) >> Real("X", 2),
                Real("X", 2) << Data(torch.from_numpy(rows)),
            ],
            gamma=1,
        )
        run(model, Focus(control=[guide]))
        means = next(emit.parameters()).data.numpy()
        arrays = {"rows": rows, "mean": means, "share": share.logits.data.numpy()}
        arrays.get(edited, np.zeros(1)).flat[0] += 1
        rows[:2] = rows[[1, 0] if edited == "order" else [0, 1]]
        trace = run(model, Focus(control={share: control, emit: control}))
        return np.concatenate([trace.values, emit.mean, emit.cov, share.probs], axis=None)

    kept = found()
    monkeypatch.setattr(remembered.Remembered, "of", lambda *given: None)
    assert kept == approx(found(), abs=1e-12)
