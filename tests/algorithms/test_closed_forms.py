"""Graphical models, divergences and losses, as the examples state them, equal their peers."""

import math
import re
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx
from running import EXAMPLES, printed_by
from scipy.stats import entropy
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score

from pdgl import Focus, inconsistency, run

stated = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "divergences.py")))
P, Q = np.random.default_rng(0).dirichlet(np.ones(3), 2)
GAPPED = np.array([0.25, 0.75, 0])


def value(model):
    return inconsistency(model).value.item()


@pytest.mark.parametrize("order", [0.05, 0.5, 0.95, 1.5, 4])
@pytest.mark.parametrize("p", [P, GAPPED])
def test_renyi(p, order):
    expected = -np.log((p**order * Q ** (1 - order)).sum())
    assert value(stated.renyi(p, Q, order)) == approx(expected, abs=1e-6)


@pytest.mark.parametrize(("p", "q"), [(P, Q), (Q, P), (GAPPED, Q), (Q, GAPPED)])
def test_kl_both_ways(p, q):
    assert value(stated.kl(p, q)) == approx(entropy(p, q), abs=1e-6)


def test_conditional_kl():
    p, q = np.random.default_rng(1).dirichlet(np.ones(2), (2, 3))
    expected = GAPPED @ entropy(p, q, axis=1)
    assert value(stated.conditional_kl(GAPPED, p, q)) == approx(expected, abs=1e-6)


@pytest.fixture
def rows():
    random = np.random.default_rng(2)
    xs = random.normal(size=(40, 3))
    return torch.tensor(xs), torch.tensor(xs @ [1, -2, 0] + random.normal(size=40))


def test_log_accuracy(rows):
    xs, labels = rows[0], (rows[1] > 0).long()

    def classify(x):
        return (x[:, 1] < 0).long()

    expected = -math.log(accuracy_score(labels, classify(xs)))
    assert value(stated.log_accuracy(classify, xs, labels)) == approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("prior", "penalty"),
    [
        (None, lambda w: 0 * w),
        (stated.l2, lambda w: 0.3 * w**2 + math.log(math.pi / 0.3) / 2),
        (stated.l1, lambda w: 0.3 * w.abs() + math.log(2 / 0.3)),
    ],
)
def test_mse_and_its_regularisers_have_the_usual_values_and_gradients(rows, prior, penalty):
    (xs, ys), net = rows, torch.nn.Linear(3, 1, bias=False).double()
    model = stated.mse(net, xs, ys)
    found = inconsistency(stated.regularised(model, prior(0.3)) if prior else model).value
    loss = torch.nn.functional.mse_loss(net(xs)[:, 0], ys) + penalty(net.weight).sum()
    assert found.item() == approx(loss.item() + math.log(math.pi) / 2, abs=1e-9)
    torch.testing.assert_close(*(torch.autograd.grad(each, net.weight) for each in (found, loss)))


def test_control_under_a_gaussian_prior_is_ridge_regression(rows):
    (xs, ys), net = rows, torch.nn.Linear(3, 1, bias=False).double()
    run(stated.regularised(stated.mse(net, xs, ys), stated.l2(0.3)), Focus(control=["w"]))
    ridge = Ridge(alpha=0.3 * len(xs), fit_intercept=False).fit(xs.numpy(), ys.numpy())
    assert net.weight.detach().numpy()[0] == approx(ridge.coef_, abs=1e-5)


@pytest.mark.parametrize(("example", "count"), [("divergences", 9), ("graphical_models", 4)])
def test_each_row_of_an_example_equals_its_closed_form(example, count, tmp_path):
    rows = printed_by(example, tmp_path).splitlines()[1:]
    assert len(rows) == count
    for row in rows:
        found, expected, *errors = map(float, re.findall(r"-?\d+\.\d{6}", row))
        assert found == approx(expected, abs=2e-6)
        assert not any(errors)
