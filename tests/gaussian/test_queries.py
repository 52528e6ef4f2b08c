"""Marginals and draws of linear-Gaussian models, against a Kalman smoother and closed forms."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import pdgl
from pdgl import Gaussian, Point, Points, Real, inconsistency
from pdgl.engines.gaussian import cliques, constraints

X, Y, Z = Real("X"), Real("Y"), Real("Z")


def smoothed(ys, design, transition, state_cov):
    size = len(transition)
    peer = KalmanSmoother(ys.shape[1], size, tolerance=0)
    peer.bind(ys)
    peer["design"], peer["obs_cov"] = design, np.eye(ys.shape[1]) / 4
    peer["transition"], peer["selection"], peer["state_cov"] = transition, np.eye(size), state_cov
    peer.initialize_known(np.ones(size), 9 * np.eye(size))
    return peer.smooth()


def test_gamma_1_is_a_kalman_smoother():
    rng = np.random.default_rng(0)
    transition, design, root = (
        rng.normal(size=(3, 3)) / 2,
        rng.normal(size=(2, 3)),
        rng.random((3, 3)),
    )
    ys, noise = rng.normal(size=(60, 2)), root @ root.T + np.eye(3) / 10
    states, seen, at = (
        Real("S", 3).array(60),
        Real("O", 2).array(60),
        np.flatnonzero(rng.random(60) < 0.8),
    )
    model = Gaussian(1.0, std=3.0) >> states[0]
    model += states[:-1] >> Gaussian(cov=noise, weights=transition) >> states[1:]
    model += states >> Gaussian(std=0.5, weights=design) >> seen
    result = inconsistency(model + (Point(ys[at]) >> seen[at]), 1)

    ys[np.delete(np.arange(60), at)] = math.nan
    peer, found = smoothed(ys, design, transition, noise), result.marginal(states)
    assert (result.kind, result.value.item()) == ("certified", approx(-peer.llf_obs.sum()))
    assert np.array([law.mean for law in found]) == approx(peer.smoothed_state.T)
    assert np.array([law.covariance_matrix for law in found]) == approx(peer.smoothed_state_cov.T)
    means, covariances = result.moments(states)
    assert means.numpy() == approx(peer.smoothed_state.T)
    assert covariances.numpy() == approx(peer.smoothed_state_cov.T)
    both = result.marginal(states[11], states[10]).covariance_matrix[:3, 3:]
    assert both.numpy() == approx(peer.smoothed_state_autocov[..., 10])


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 2)])
@pytest.mark.parametrize("rows", [0, 3])
def test_the_members_of_an_array_have_the_marginals_that_each_has_alone(shape, rows):
    random, size = np.random.default_rng(0), math.prod(shape)
    states, seen = Real("S", *shape).array(2, 3), Real("O", *shape).array(2, 3)
    root = random.random((size, size)) + np.eye(size)
    model = Gaussian() >> states[:, 0]
    model += states[:, :-1] >> Gaussian(cov=root @ root.T, weights=0.5) >> states[:, 1:]
    model += states >> Gaussian(weights=1.0) >> seen
    cells = random.normal(size=(rows or 1, 2, 3, *shape))
    result = inconsistency(model + ((Points(cells) if rows else Point(cells[0])) >> seen), 1)

    point, (means, covariances) = torch.ones(shape).double(), result.moments(states)
    assert (means.shape, covariances.shape) == ((2, 3, *shape), (2, 3, *shape, *shape))
    variances = covariances.reshape(6, size, size).diagonal(dim1=1, dim2=2)
    for i, (member, law) in enumerate(zip(states, result.marginal(states), strict=True)):
        alone = result.marginal(member)
        assert (type(law), law.event_shape) == (type(alone), alone.event_shape)
        assert law.log_prob(point) == alone.log_prob(point)
        assert means.flatten(0, 1)[i].numpy() == approx(alone.mean.numpy())
        assert variances[i].numpy() == approx(alone.variance.ravel().numpy())
    assert result.moments(seen)[0].numpy() == approx(cells.mean(0))


def test_moments_are_of_an_array_in_a_linear_gaussian_model():
    with pytest.raises(pdgl.Error, match="an array of real variables"):
        inconsistency(Gaussian() >> X).moments(pdgl.Var("A", 2).array(2))
    with pytest.raises(pdgl.Error, match="linear-Gaussian"):
        inconsistency(Gaussian() >> X.array(2) << Point([0.0, 1.0])).moments(X.array(2))


def test_a_query_goes_on_from_the_solve_and_leaves_its_blame_alone(monkeypatch):
    model = (Gaussian(1.0) >> X >> Gaussian(weights=2.0) >> Y) + (Gaussian(std=3.0) >> Y)
    result, blame = inconsistency(model, 0.3), inconsistency(model, 0.3).blame
    expected = inconsistency(model, 0.3, tol=1e-12).marginal(Y).variance.item()
    monkeypatch.setattr(cliques, "_fill", None)
    assert result.marginal(Y).variance.item() == approx(expected, rel=1e-7)
    assert result.blame == blame


def test_a_position_that_follows_exactly_from_its_speed_stays_sparse(monkeypatch):
    count = 400
    monkeypatch.setattr(constraints, "FILL", 20 * count)
    ys = np.random.default_rng(0).normal(size=(count, 1)).cumsum(0)
    position, speed, seen = X.array(count), Z.array(count), Y.array(count)
    start, move = Gaussian(1.0, std=3.0), Gaussian(std=0.0, weights=[1.0, 0.01])
    model = (start >> position[0]) + (start >> speed[0])
    model += (position[:-1], speed[:-1]) >> move >> position[1:]
    model += speed[:-1] >> Gaussian(weights=1.0) >> speed[1:]
    model += position >> Gaussian(std=0.5, weights=1.0) >> seen << Point(ys[:, 0])
    result = inconsistency(model, 1, engine="gaussian")
    peer = smoothed(ys, [[1.0, 0.0]], np.array([[1, 0.01], [0, 1]]), np.diag([0.0, 1.0]))
    assert result.value.item() == approx(-peer.llf_obs.sum())
    assert result.marginal(speed[200]).variance.item() == approx(peer.smoothed_state_cov[1, 1, 200])


def test_a_network_answers_with_its_own_distribution():
    result = inconsistency(Gaussian(1.0, std=2.0) >> X >> Gaussian(weights=3.0) >> Y)
    assert (result.kind, result.value.item()) == ("certified", 0)
    assert result.marginal(X, Y).covariance_matrix.tolist() == [approx([4, 12]), approx([12, 37])]
    assert {name: law.mean.item() for name, law in result.marginals().items()} == approx(
        {"X": 1, "Y": 3}
    )


def test_gamma_0_answers_with_the_limit_from_above():
    model = (Gaussian() >> X << Gaussian(2.0, std=3.0)) + (Gaussian() >> Y)
    model += (X, Y) >> Gaussian(weights=[1.0, 1.0]) >> Z << Gaussian(std=2.0)
    at_zero, near = (inconsistency(model, gamma).marginal(X, Y, Z) for gamma in (0, 1e-5))
    assert at_zero.covariance_matrix.numpy() == approx(near.covariance_matrix.numpy(), abs=1e-3)


def test_draws_keep_each_row_with_its_posterior_and_the_shared_variable():
    centre = Real("C", shared=True)
    model = Gaussian(std=3.0) >> centre >> Gaussian(weights=1.0) >> Z
    model += Z >> Gaussian(weights=1.0) >> X << Points(np.array([0.0, 4.0]), weights=[1, 3])
    result = inconsistency(model, 1, seed=0)
    draws, joint = result.sample(40_000), result.marginal(centre, Z, X)
    precision = 1 / 9 + 4 / 2
    assert result.marginal(centre).variance.item() == approx(1 / precision)
    assert result.marginal(Z).mean.item() == approx((6 / precision + 3) / 2)
    assert (draws["X"] == 4).double().mean().item() == approx(0.75, abs=0.01)
    own = torch.stack([draws["C"], draws["Z"]])[:, draws["X"] == 4]
    expected = joint.component_distribution
    assert own.mean(1).tolist() == approx(expected.mean[1, :2].tolist(), abs=0.02)
    assert own.cov().numpy() == approx(expected.covariance_matrix[1, :2, :2].numpy(), abs=0.02)
    assert len(result.sample(0)["Z"]) == 0


def test_marginals_take_the_variables_shape_and_the_models_type():
    grid = Real("G", 2, 3)
    mean = torch.arange(6.0).reshape(2, 3)
    result = inconsistency((Gaussian(mean) >> grid << Gaussian(mean + 2)).float())
    law = result.marginal(grid)
    assert law.mean.dtype == result.sample(2)["G"].dtype == torch.float32
    assert law.mean.numpy() == approx((mean + 1).numpy())
    assert law.variance.numpy() == approx(np.ones((2, 3)), abs=1e-5)
    assert law.sample((4,)).shape == (4, 2, 3)
    with pytest.raises(pdgl.Error, match="mode needs"):
        result.mode()


def test_a_network_too_wide_for_a_tree_is_still_queried_exactly(monkeypatch):
    monkeypatch.setattr(cliques, "CLIQUE_NUMBERS", 0)
    weights, wide = np.random.default_rng(0).normal(size=(4, 3)), Real("B", 4)
    model = Gaussian(1.0) >> Real("A", 3) >> Gaussian(weights=weights) >> wide
    result = inconsistency(model >> Gaussian(std=0.0, weights=np.ones(4)) >> X, seed=0)
    cov = weights @ weights.T + np.eye(4)
    assert result.marginal(wide).covariance_matrix.numpy() == approx(cov)
    assert (result.marginal(X).mean, result.marginal(X).variance) == approx(
        (weights.sum(), cov.sum())
    )
    assert result.sample(20_000)["X"].var().item() == approx(cov.sum(), rel=0.05)


def test_an_arc_that_costs_nothing_needs_no_newton_step_whatever_its_alpha():
    weights = np.random.default_rng(0).normal(size=(100, 100))
    step = Gaussian(weights=weights).weighted(alpha=0)
    result = inconsistency(Gaussian() >> Real("A", 100) >> step >> Real("B", 100))
    assert result.marginal("B").variance.numpy() == approx(1 + np.square(weights).sum(1))


def test_a_constraint_among_points_leaves_them_to_be_drawn():
    model = Point(1.0) >> X >> Gaussian(std=0.0, weights=2.0) >> Y << Point(2.0)
    assert inconsistency(model).sample(2)["Y"].tolist() == [2, 2]
