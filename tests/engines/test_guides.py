"""Guides that are held to the posterior of an earlier model."""

import math
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from random_models import model_of, table
from scipy.special import entr

from pdgl import engines, ir
from pdgl.engines.finite import guides

CELLS = np.array([[0], [1], [1], [2], [0], [1]])


def network(seed):
    """Z → W → X, where the data give X."""
    random = np.random.default_rng(seed)
    return [random.dirichlet(np.ones(n), rows) for n, rows in [(2, ()), (2, 2), (3, 2)]]


def guided(tables, targets, fit=None, plate=False):
    arcs = [table(f"p{v}", p, range(v)[-1:], [v]) for v, p in enumerate(tables)]
    data = ir.Arc.lone("data", ir.Rows(CELLS, plate=plate), [3], [2], math.inf)
    guide = ir.Arc.lone("q", ir.Guide(fit), [2], targets, math.inf, 0.0)
    return model_of([2, 2, 3, 6], [*arcs, data, guide], gamma=1.0)


def likelihoods(tables):
    return np.einsum("z,zw,wx->xzw", *tables)[CELLS[:, 0]]


def test_an_unfitted_guide_is_the_exact_posterior():
    tables = network(0)
    truth = -np.log(likelihoods(tables).sum(axis=(1, 2))).mean()
    assert engines.solve(guided(tables, [0, 1])).value == approx(truth)


@pytest.mark.parametrize("plate", [False, True])
@pytest.mark.parametrize("targets", [[0, 1], [0]])
def test_a_fitted_guide_scores_the_negative_elbo(targets, plate):
    old, new = network(0), network(1)
    solution = engines.solve(guided(new, targets, guided(old, targets, plate=plate), plate))

    def over_targets(tables):
        return likelihoods(tables).reshape(len(CELLS), 2 ** len(targets), -1).sum(axis=2)

    q = over_targets(old) / over_targets(old).sum(axis=1, keepdims=True)
    rows = (-q * np.log(over_targets(new)) - entr(q)).sum(axis=1)
    prior = q.reshape(len(CELLS), 2, -1).sum(axis=2).mean(axis=0)
    assert solution.kind == "certified"
    assert solution.value == approx(rows.mean(), abs=1e-6)
    assert -solution.slope(0)[0] == approx(prior, abs=1e-6)
    assert solution.belief().marginal([0], {}) == approx(prior, abs=1e-6)
    if plate:
        assert solution.rows() == approx(rows, abs=1e-5)


def test_a_guide_holds_when_other_arcs_are_in_view():
    old, new = network(0), network(1)
    model = guided(new, [0, 1], guided(old, [0, 1]))
    only_the_middle = replace(model, arcs=(model.arcs[1], *model.arcs[3:]))
    q = likelihoods(old) / likelihoods(old).sum(axis=(1, 2), keepdims=True)
    truth = (-q * np.log(new[1]) - entr(q)).sum() / len(CELLS)
    assert engines.solve(only_the_middle).value == approx(truth)


def test_a_variable_that_only_the_fit_saw_adds_no_entropy():
    old, new = network(0), network(1)
    model = guided(new, [1], guided(old, [1]))
    only_the_last = replace(model, arcs=model.arcs[2:])
    q = likelihoods(old).sum(axis=1) / likelihoods(old).sum(axis=(1, 2))[:, None]
    truth = (-q * np.log(new[2].T[CELLS[:, 0]]) - entr(q)).sum() / len(CELLS)
    assert engines.solve(only_the_last).value == approx(truth, abs=1e-6)


@pytest.mark.parametrize("plate", [False, True])
def test_the_solve_before_a_fit_serves_as_its_posterior(plate, monkeypatch):
    old = guided(network(0), [0, 1], plate=plate)
    new = replace(guided(network(1), [0, 1], old, plate), variables=old.variables)
    new = replace(new, arcs=(*new.arcs[:3], old.arcs[3], new.arcs[4]))
    expected, plan = engines.solve(new), engines.plan(old)
    plan.solve(old)
    monkeypatch.setattr(guides, "tallied", None)
    found = plan.solve(new)
    assert found.value == approx(expected.value, abs=1e-12)
    assert found.blame() == approx(expected.blame(), abs=1e-12)
    for arc in range(3):
        assert found.slope(arc) == approx(expected.slope(arc), abs=1e-12)
