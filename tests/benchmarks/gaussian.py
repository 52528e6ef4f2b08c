"""The Gaussian engine on new models: long chains, and small models beside a conic solver."""

import time
import tracemalloc

import cvxpy as cp
import numpy as np
import torch
from gaussian_models import built, conic, random_claims

from pdgl import Gaussian, Point, Real, inconsistency


def best_of(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        found = work()
        times.append(time.perf_counter() - start)
    return min(times), found


def state_space(ys, transition):
    count, size = ys.shape
    states, seen = Real("S", size).array(count), Real("Y", size).array(count)
    model = (Gaussian() >> states[0]) + (states[:-1] >> Gaussian(weights=transition) >> states[1:])
    model += states >> Gaussian(weights=1.0) >> seen << Point(ys)
    assert model.arcs  # A sum is laid out when it is first used.
    return model


def chain(count, size):
    random = np.random.default_rng(0)
    ys = random.normal(size=(count, size))
    model = state_space(ys, 0.9 * np.linalg.qr(random.normal(size=(size, size)))[0])
    first, result = best_of(lambda: inconsistency(model, 1), 1)
    at_zero, other = best_of(lambda: inconsistency(model, 0), 1)
    assert result.kind == other.kind == "certified"
    tracemalloc.start()
    inconsistency(model, 0)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    print(f"{count:>8,}{size:>6}{first:>11.3f}{at_zero:>11.3f}{peak:>9.0f}")


def against_clarabel(count):
    ratios, solve = [], cp.Problem.solve

    def timed(problem, **options):
        solve(problem, **options)
        ratios.append(problem.solver_stats.solve_time)

    for seed in range(10):
        claims = random_claims(seed, 0.0, count)
        model = built(*claims)
        own, _ = best_of(lambda model=model: inconsistency(model, 0))
        cp.Problem.solve = timed
        conic(*claims, 0.0)
        cp.Problem.solve = solve
        ratios[-1] /= own
    print(f"{count} variables at gamma 0: {np.exp(np.log(ratios).mean()):.2g}× Clarabel's speed")


def main():
    torch.set_num_threads(1)
    inconsistency(state_space(np.zeros((3, 2)), np.eye(2)), 0)
    titles = "gamma 1", "gamma 0"
    print("State-space models, in seconds; peak MB of arrays at gamma 0")
    print(f"{'steps':>8}{'size':>6}" + "".join(f"{t:>11}" for t in titles) + f"{'MB':>9}")
    for count, size in (1000, 1), (10_000, 1), (100_000, 1), (1000, 4), (10_000, 4):
        chain(count, size)
    for count in 4, 30:
        against_clarabel(count)
