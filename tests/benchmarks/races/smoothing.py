"""A state-space model's likelihood and smoothed states, beside statsmodels' Kalman smoother.

Each keeps its model from round to round, as it would while the parameters are fitted.
"""

from functools import partial

import numpy as np
from racing import Race

STEPS = 10_000


def series(size):
    """The observations, and the transition matrix."""
    random = np.random.default_rng(0)
    return random.normal(size=(STEPS, size)), 0.9 * np.linalg.qr(random.normal(size=(size,) * 2))[0]


def ours(size, clock):
    from pdgl import Gaussian, Point, Real, inconsistency

    ys, transition = series(size)
    states, seen = Real("S", size).array(STEPS), Real("Y", size).array(STEPS)
    model = (Gaussian() >> states[0]) + (states[:-1] >> Gaussian(weights=transition) >> states[1:])
    model += states >> Gaussian(weights=1.0) >> seen << Point(ys)
    while True:
        with clock():
            result = inconsistency(model, gamma=1)
            means, covariances = result.moments(states)
        yield np.concatenate([result.value, means, covariances], axis=None)


def theirs(size, clock):
    from statsmodels.tsa.statespace import kalman_smoother

    ys, transition = series(size)
    peer = kalman_smoother.KalmanSmoother(size, size)
    peer.bind(ys)
    peer["design"] = peer["obs_cov"] = peer["selection"] = peer["state_cov"] = np.eye(size)
    peer["transition"] = transition
    peer.initialize_known(np.zeros(size), np.eye(size))
    peer.set_smoother_output(kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV)
    while True:
        with clock():
            found = peer.smooth()
        moments = found.smoothed_state.T, found.smoothed_state_cov.T
        yield np.concatenate([-found.llf_obs.sum(), *moments], axis=None)


RACES = [
    Race(
        f"Kalman smoother, {STEPS:,} steps of size {size}",
        "statsmodels",
        1,
        partial(ours, size),
        partial(theirs, size),
    )
    for size in (1, 4)
]
