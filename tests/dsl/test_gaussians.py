"""The conditional linear Gaussian, against SciPy."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from dsl.helpers import array, leaf, value
from pytest import approx
from scipy.stats import multivariate_normal, norm

from pdgl import (
    Error,
    Focus,
    Gaussian,
    Guide,
    Point,
    Points,
    Real,
    Table,
    Var,
    inconsistency,
    run,
)

X, Y, V, K = Real("X"), Real("Y"), Real("V", 2), Var("K", ["a", "b"])


@pytest.mark.parametrize("seed", range(24))
def test_a_random_family_scores_its_log_density(seed):
    random = np.random.default_rng(seed)
    shape, source = ([(), (2,), (2, 3)][i] for i in random.integers(3, size=2))
    size, width, rows = math.prod(shape), math.prod(source) + 1, 4
    mean, weights = random.normal(size=(5, 2, size)), random.normal(size=(5, 2, size, width))
    root = random.normal(size=(5, 2, size, size)) * (1 if seed % 2 else np.eye(size))
    cov = root @ root.swapaxes(2, 3) + np.eye(size)
    std = np.sqrt(cov.diagonal(0, 2, 3)).reshape(5, 2, *shape)
    spread = {"cov": cov} if seed % 2 else {"std": std}
    p = Gaussian(mean.reshape(std.shape), weights=weights.reshape(*std.shape, width), **spread)
    slots, states = random.integers(5, size=3), random.integers(2, size=rows)
    sources, targets = random.normal(size=(rows, width)), random.normal(size=(rows, 3, size))
    S, T = Real("S", *source), Real("T", *shape).array(3)
    data = sources[:, :-1].reshape(rows, *source), sources[:, -1], states
    m = Table().weighted(0, 0) >> Var("K", ["b", "a"])
    m += (Points(data) >> (S, X, K)) + (Points(targets.reshape(rows, 3, *shape)) >> T)
    m += (S, K, X) >> p[slots] >> T
    costs = np.array(
        [
            [
                -multivariate_normal.logpdf(t, mean[s, k] + weights[s, k] @ x, cov[s, k])
                for s, t in zip(slots, ts, strict=True)
            ]
            for k, x, ts in zip(states, sources, targets, strict=True)
        ]
    ).mean(0)
    assert value(pickle.loads(pickle.dumps(m))) == approx(costs.sum())
    assert value(m, attend={p[slots[0]]: 0}) == approx(costs[slots != slots[0]].sum())
    assert array(p.cov) == approx(cov)
    assert array(p.std) == approx(std)


def test_arguments_may_leave_out_axes():
    p = Gaussian([1.0, 2.0, 3.0], std=[4.0, 5.0], weights=2.0)
    (K, Real("U", 3)) >> p >> Real("W", 3)
    assert p.mean.tolist() == [[1, 2, 3]] * 2
    assert array(p.std) == approx(np.array([[4] * 3, [5] * 3]))
    assert p.weights.tolist() == [(2 * np.eye(3)).tolist()] * 2
    assert all(t.dtype == torch.float64 and not t.requires_grad for t in p.parameters())


@pytest.mark.parametrize("spread", [{"std": [1.0, 2.0, 3.0]}, {"cov": np.diag([1, 4, 9]) + 0.5}])
def test_several_targets_are_one_vector(spread):
    p = Gaussian([1.0, 2.0, 3.0], **spread)
    m = p >> (V, X) << Point([[0.0, 1.0], -1.0])
    assert value(m) == approx(-multivariate_normal.logpdf([0, 1, -1], [1, 2, 3], array(p.cov)))


def test_a_std_of_zero_is_an_exact_constraint():
    m = Point(2.0) >> X >> Gaussian(1.0, std=0, weights=3.0) >> Y << Gaussian(5.0)
    assert value(m) == approx(-norm.logpdf(7, 5))


def test_computed_tensors_keep_their_gradients():
    log_std, slope = leaf(0.5), leaf(2.0)
    p = Gaussian(0.0, std=log_std.exp(), weights=[slope, 1.0])
    inconsistency(Point([1.0, 3.0]) >> V >> p >> Y << Point(7.0)).value.backward()
    assert (log_std.grad.item(), slope.grad.item()) == approx((1 - 4 / math.e, -2 / math.e))


def test_control_is_least_squares_for_each_finite_value():
    random = np.random.default_rng(0)
    xs, ks = random.normal(size=40), np.arange(40) % 2
    ys = (1 + ks) * (xs + random.normal(size=40))
    p = Gaussian(leaf(0.0), std=leaf(1.0), weights=0)
    m = (Points((xs, ks, ys)) >> (X, K, Y)) + ((X, K) >> p >> Y)
    fresh, start = copy.deepcopy(m), copy.deepcopy(m.state_dict())
    run(m, Focus(control=p), steps=1)
    for k in 0, 1:
        line = np.polyfit(xs[k::2], ys[k::2], 1)
        std = np.std(ys[k::2] - np.polyval(line, xs[k::2]))
        assert (p.weights[k].item(), p.mean[k].item(), p.std[k].item()) == approx(
            (*line, std), abs=1e-4
        )
    before = value(fresh)
    fresh.load_state_dict(m.state_dict())
    assert value(fresh) == approx(value(m))
    m.load_state_dict(start)
    assert value(m) == approx(before)


def test_control_of_one_member_leaves_the_others():
    p, Z = Gaussian(std=1.0), X.array(3)
    m = p[[0, 1, 1]] >> Z << Points([[1.0, 2.0, 4.0], [3.0, 4.0, 6.0]])
    run(m, Focus(control=p[1]), steps=1)
    assert p.mean.tolist() == approx([0, 4], abs=1e-5)
    assert p.std.tolist() == approx([1, math.sqrt(2)], abs=1e-5)


def test_control_can_name_one_argument():
    p = Gaussian(0.0, std=1.0)
    run(p >> X << Points([1.0, 7.0]), Focus(control=[p.std]), steps=1)
    assert (p.mean.item(), p.std.item()) == (0, approx(5))


def test_an_optimiser_can_be_given_the_parameters_from_the_start():
    p = Gaussian(0.0, std=1.0).requires_grad_()
    sgd = torch.optim.SGD(p.parameters(), 0.1)
    inconsistency(p >> V << Point([2.0, 0.0])).value.backward()
    sgd.step()
    assert p.mean.tolist() == approx([0.2, 0])
    assert p.std.log().tolist() == approx([0.3, -0.1])


def test_a_guide_holds_its_posterior_while_a_mixture_moves():
    xs = np.array([-2.0, -1.0, 0.5, 2.0, 3.0])
    p, q, data = Gaussian([-1.0, 1.0]), Guide(), Points(xs)
    m = (Table() >> K >> p >> X << data) + (X >> q >> K)
    run(m, [Focus(control=q, gamma=1), Focus(control=p, gamma=1)])
    shares = norm.pdf(xs[:, None], [-1, 1])
    shares /= shares.sum(1, keepdims=True)
    assert array(p.mean) == approx(xs @ shares / shares.sum(0), abs=1e-4)
    twin = copy.deepcopy(m)
    twin["K|X"].reset()
    twin.load_state_dict(m.state_dict())
    assert value(twin, 1) == approx(value(m, 1))


INVALID = [
    (lambda: Gaussian(std=1, cov=1), "not both"),
    (lambda: Gaussian(math.nan), "finite"),
    (lambda: Gaussian("one"), "must be a number"),
    (lambda: Gaussian(std=[1, 0]) >> V, "above 0"),
    (lambda: Gaussian(std=-1) >> X, "above 0"),
    (lambda: Gaussian(cov=[[1, 2], [2, 1]]) >> V, "positive definite"),
    (lambda: Gaussian(cov=[[2, 1], [0, 2]]) >> V, "symmetric"),
    (lambda: Gaussian([0, 1, 2]) >> V, "does not fit"),
    (lambda: Gaussian([0, 1]) >> X, "leading axes"),
    (lambda: K >> Gaussian(std=[1, 2]) >> V, "more than one way"),
    (lambda: X >> Gaussian() >> Y, "needs weights"),
    (lambda: V >> Gaussian(weights=1) >> Y, "one number"),
    (lambda: Gaussian(weights=1) >> Y, "no real source"),
    (lambda: Gaussian() >> K, "must be a Real"),
    (lambda: Gaussian() >> Real("S", support="positive"), "must be a Real"),
    (lambda: ((p := Gaussian()) >> X) + (p >> V), "second cpd"),
    (lambda: Gaussian()(), "Put it on one"),
]


@pytest.mark.parametrize(("make", "message"), INVALID)
def test_bad_input_says_what_is_wrong(make, message):
    with pytest.raises(Error, match=message):
        make()
