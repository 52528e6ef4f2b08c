"""EM against scikit-learn and hmmlearn, and its variants against their textbook updates."""

import numpy as np
import pytest
import torch
from dsl.helpers import array, rows
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from running import printed_by
from scipy.integrate import solve_ivp
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import pdgl
from pdgl import Gaussian, Table, Var, run
from pdgl.algorithms.em import em, hidden_markov, mixture, online_em

FLOWERS = np.random.default_rng(0).permutation(load_iris().data)
SHARES, LENGTHS = np.array([0.5, 0.3, 0.2]), [17, 1, 40, 2, 25]


def close(expected, tolerance=1e-9):
    return pytest.approx(expected, abs=tolerance)


def never_rises(values):
    return (np.diff(values) <= 1e-10).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_gaussian_mixture_has_the_iterates_of_scikit_learn(kind):
    ones = np.tile(np.eye(4), (3, 1, 1)) if kind == "full" else np.ones((3, 4))
    emit = Gaussian(FLOWERS[:3], **{"cov" if kind == "full" else "std": ones})
    model, values = mixture(FLOWERS, SHARES, emit), []
    start = {"weights_init": SHARES, "means_init": FLOWERS[:3], "precisions_init": ones}
    peer = GaussianMixture(
        3, covariance_type=kind, reg_covar=0, max_iter=1, warm_start=True, **start
    )
    for _ in range(8):
        values += run(model, em(model), steps=2).values
        peer.fit(FLOWERS)
        assert values[-1] == close(-peer.lower_bound_)
        assert array(model["share"].probs) == close(peer.weights_)
        assert array(emit.mean) == close(peer.means_)
        assert array(emit.cov if kind == "full" else emit.std**2) == close(peer.covariances_)
    assert never_rises(values)


@pytest.mark.parametrize("kind", ["categorical", "gaussian"])
def test_a_hidden_markov_model_has_the_iterates_of_hmmlearn(kind):
    once = {"n_iter": 1, "init_params": ""}
    if kind == "categorical":
        seen = np.random.default_rng(1).integers(4, size=sum(LENGTHS))
        peer = CategoricalHMM(3, n_features=4, **once)
        emit = peer.emissionprob_ = rows(2, 3, 4)
    else:
        seen, emit = FLOWERS[: sum(LENGTHS), :2], Gaussian(FLOWERS[:3, :2], cov=1.0)
        peer = GaussianHMM(3, "full", covars_prior=0, covars_weight=2, **once)
        peer.means_, peer.covars_ = FLOWERS[:3, :2], np.tile(np.eye(2), (3, 1, 1))
    peer.startprob_, peer.transmat_ = SHARES, rows(3, 3, 3)
    sequences = np.split(seen, np.cumsum(LENGTHS)[:-1])
    model, values = hidden_markov(sequences, SHARES, peer.transmat_, emit), []
    for _ in range(6):
        values += run(model, em(model), steps=2).values
        peer.fit(seen.reshape(len(seen), -1), LENGTHS)
        assert values[-1] == close(-peer.monitor_.history[-1])
        assert array(model["start"].probs) == close(peer.startprob_)
        assert array(model["move"].probs) == close(peer.transmat_)
        if kind == "categorical":
            assert array(model["emit"].probs) == close(peer.emissionprob_)
        else:
            assert array(emit.mean) == close(peer.means_)
            assert array(emit.cov) == close(peer.covars_)
    assert never_rises(values)


def test_fractional_em_follows_the_flow_of_the_m_step():
    xs, numbers = FLOWERS[:, 2], np.array([np.log(SHARES), [1.0, 4.0, 6.0], np.zeros(3)])
    emit = Gaussian(numbers[1], std=1.0)
    model, values = mixture(xs, SHARES, emit), []

    def velocity(_, flat, posterior):
        logits, means, log_stds = flat.reshape(3, 3)
        z = (xs[:, None] - means) / np.exp(log_stds)
        slopes = [posterior - softmax(logits), posterior * z / np.exp(log_stds)]
        return 0.4 * np.concatenate([*slopes, posterior * (z**2 - 1)], 1).mean(0)

    for _ in range(2):
        joint = numbers[0] + norm.logpdf(xs[:, None], numbers[1], np.exp(numbers[2]))
        flow = solve_ivp(velocity, (0, 1), numbers.ravel(), args=[softmax(joint, 1)], rtol=1e-9)
        numbers = flow.y[:, -1].reshape(3, 3)
        values += run(model, em(model, control=0.4), steps=2).values
        found = [array(part) for part in (model["share"].probs, emit.mean, emit.std.log())]
        assert np.array(found) == close(np.array([softmax(numbers[0]), *numbers[1:]]), 1e-5)
    assert never_rises(values)


def test_online_em_has_the_iterates_of_cappe_and_moulines():
    shares, means, covs = SHARES, FLOWERS[:3], [np.eye(4)] * 3
    emit, average = Gaussian(means, cov=1.0), 0
    model = mixture(FLOWERS, shares, emit, batch=50)
    schedule = iter(online_em(model, decay=0.7))
    for t in range(7):
        batch = FLOWERS[t % 3 * 50 :][:50]
        logs = [
            multivariate_normal(*state).logpdf(batch) for state in zip(means, covs, strict=True)
        ]
        posterior = softmax(np.log(shares) + np.transpose(logs), 1)
        z = np.column_stack([np.ones(50), batch])
        average += (t + 1) ** -0.7 * (np.einsum("nk,ni,nj->kij", posterior, z, z) / 50 - average)
        shares = average[:, 0, 0]
        means = average[:, 0, 1:] / shares[:, None]
        covs = average[:, 1:, 1:] / shares[:, None, None] - means[:, :, None] * means[:, None]
        run(model, schedule, steps=1)
        assert array(model["share"].probs) == close(shares)
        assert array(emit.mean) == close(means)
        assert array(emit.cov) == close(covs)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(2))
def test_a_symmetric_start_is_no_trap(seed):
    answers = [[0, 0, 0]] * 70 + [[1, 1, 1]] * 30
    model = mixture(answers, [0.5, 0.5], np.full((3, 2, 2), 0.5), seed=seed)
    assert run(model, em(model)).values[-1] == close(0.610864, 1e-6)

    xs, emit = np.random.default_rng(seed).normal([-5, 5], size=(30, 2)), Gaussian()
    model = mixture(xs.ravel(), [0.5, 0.5], emit, seed=seed)
    run(model, em(model))
    assert sorted(emit.mean.tolist()) == close(xs.mean(0), 1e-6)

    half = np.full((2, 2), 0.5)
    model = hidden_markov([[0] * 9 + [1] * 9, [0] * 5 + [1] * 7], half[0], half, half, seed=seed)
    run(model, em(model))
    assert array(model["emit"].probs).max(1) == close([1, 1], 1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: em(Table() >> Var("X", 2)), "needs a posterior"),
        (lambda: next(iter(online_em(Table() >> Var("X", 2), decay=2))), "decay"),
        (lambda: mixture([["a", "b"]], [1], Gaussian()), "array of numbers"),
        (lambda: mixture([], [1], Gaussian()), "one or more"),
        (lambda: mixture([1, 2], SHARES, Gaussian(torch.nn.Parameter(torch.ones(())))), "alike"),
        (lambda: hidden_markov([[0, 1], []], [1], [[1]], [[0.5, 0.5]]), "one or more"),
        (lambda: hidden_markov([[0], [1]], [1], [[1]], [[0.5, 0.5]]), "two steps"),
        (lambda: hidden_markov([[0, 2]], [1], [[1]], [[0.5, 0.5]]), "2"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(pdgl.Error, match=message):
        call()


def test_the_example(tmp_path):
    nats = [float(line[15:].split()[0]) for line in printed_by("em", tmp_path).splitlines()[1:]]
    assert len(nats) == 3
    assert nats[0] < nats[1]  # A whole M step gains more than part of one.
