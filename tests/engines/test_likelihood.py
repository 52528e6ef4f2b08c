"""Sums of products by parameter give what the general solvers do."""

import math
from dataclasses import replace

import numpy as np
import pytest
from counting import counted
from pytest import approx

from pdgl.engines import plan
from pdgl.engines.finite import likelihood, summation
from pdgl.ir import Arc, Factor, Guide, Model, Numbered, Point, Rows, Table, Variable

VARIABLES, ROWS = 12, 9


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(likelihood, "_LEAST_MEMBERS", 0)
    monkeypatch.setattr(likelihood, "_MOST_SLOTS", math.inf)


def random_logs(random, shape, seed):
    """With zeros in some models, and in others with ratios that exp cannot hold."""
    log = random.normal(size=shape) * [1, 1, 1, 150, 900][seed % 5]
    log[..., 1:][random.random(log[..., 1:].shape) < 0.15 * (seed % 3 == 0)] = -math.inf
    return log


def random_case(seed):
    """Families with shared slots, observations, weighted rows with gaps, and numbers by row."""
    random, gamma = np.random.default_rng(seed), [1.0, 0.5][seed % 2]
    sizes = np.repeat(random.choice([1, 2, 3, 4, 5, 9], 3, p=[0.1, 0.3, 0.2, 0.2, 0.1, 0.1]), 4)
    variables = [Variable(f"V{v}", Numbered(int(size))) for v, size in enumerate(sizes)]
    arcs = []
    for i in range(4):
        kinds, members = random.integers(3, size=random.integers(1, 4)), random.integers(1, 4)
        scopes = np.array([4 * kinds + random.permutation(4)[: len(kinds)] for _ in range(members)])
        log = random_logs(random, (3, *sizes[scopes[0]]), seed)
        alpha = float(random.choice([1.0, 1.0, 0.7, 0.0]))
        cpd = Factor(log) if i else Table(log - np.logaddexp.reduce(log, -1, keepdims=True))
        slots = random.integers(3, size=members)
        arcs.append(Arc(f"p{i}", cpd, scopes[:, :-1], scopes[:, -1:], slots, gamma * alpha, alpha))
    order = random.permutation(VARIABLES)
    arcs.append(Arc.lone("seen", Point(random.integers(sizes[order[:2]])), [], order[:2], math.inf))
    if seed % 4:
        columns = order[2:6]
        cells = random.integers(sizes[columns], size=(ROWS, 4))
        cells[:, :2][random.random((ROWS, 2)) < 0.3] = -1
        rows = Rows(cells, np.append(1.0, random.integers(3, size=ROWS - 1)), seed % 4 == 1)
        arcs.append(Arc.lone("data", rows, [VARIABLES], columns, math.inf, 0.5))
        variables.append(Variable("row", Numbered(ROWS)))
        if seed % 8 > 3:
            by_row = Factor(random_logs(random, (1, ROWS, sizes[order[6]]), seed))
            arcs.append(Arc.lone("by row", by_row, [VARIABLES], order[6:7], gamma))
    arcs.append(Arc.lone("guide", Guide(), [], order[2:], math.inf, 0.0))
    return Model(tuple(variables), tuple(arcs), gamma)


def moved(model, seed):
    """Other numbers and confidences, under the posterior of `model`."""
    random, arcs = np.random.default_rng(seed), list(model.arcs)
    log = arcs[1].cpd.log
    arcs[1] = replace(arcs[1], cpd=Factor(log + random.normal(size=log.shape)))
    arcs[2] = replace(arcs[2], beta=2 * arcs[2].beta, alpha=2 * arcs[2].alpha)
    arcs[-1] = replace(arcs[-1], cpd=Guide(model))
    return replace(model, arcs=tuple(arcs))


def statistics(solution):
    """But for those that would write a fitted guide out in full."""
    kinds = Table | Factor if solution.is_forced else Table | Factor | Rows
    arcs = [i for i, arc in enumerate(solution.model.arcs) if isinstance(arc.cpd, kinds)]
    found = [of(i) for i in arcs for of in (solution.slope, solution.mass)]
    rows = None if solution.is_forced else solution.rows()
    found += [[solution.value, solution.lower, solution.is_forced], [] if rows is None else rows]
    return np.concatenate(found, axis=None)


def on_tree(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(likelihood, "_LEAST_MEMBERS", math.inf)
        return plan(model).solve(model)


def test_random_models_have_the_statistics_of_the_tree(monkeypatch):
    in_logs, taken = counted(monkeypatch, summation, "sum_in_logs"), []
    for seed in range(80):
        first = random_case(seed)
        shared = plan(first)
        for model in first, moved(first, seed), first:
            solution, expected = shared.solve(model), on_tree(model, monkeypatch)
            assert statistics(solution) == approx(statistics(expected), rel=1e-10, abs=1e-10), seed
            taken.append(isinstance(solution, likelihood.Likelihood))
    assert 0.6 < np.mean(taken) < 1
    assert 10 < len(in_logs) < 60


def chain(move, emit):
    """A chain of two states, with the log-likelihoods `emit` of its steps."""
    steps = np.arange(len(emit))[:, None]
    variables = tuple(Variable(f"Z[{t}]", Numbered(2)) for t in range(len(emit)))
    with np.errstate(divide="ignore"):
        move = Table(np.log([move]))
    arcs = (
        Arc("move", move, steps[:-1], steps[1:], 0 * steps[1:, 0]),
        Arc("emit", Factor(np.array(emit, float)), steps[:, :0], steps, steps[:, 0]),
    )
    return Model(variables, arcs, 1.0)


@pytest.mark.parametrize("loss", [30, 300, 800])
def test_a_path_that_underflows_from_both_ends_is_still_found(loss):
    emit = [[-loss, 0]] * 12 + [[0, -loss]] * 25 + [[-loss, 0]] * 12
    solution = plan(model := chain(np.eye(2), emit)).solve(model)
    assert isinstance(solution, likelihood.Likelihood)
    assert solution.value == approx(24 * loss - math.log1p(math.exp(-loss)), rel=1e-14)
    assert solution.mass(1)[:, 1] == approx(
        1 / (1 + math.exp(min(loss, 700))), rel=1e-9, abs=1e-300
    )


def test_a_long_chain_with_zeros_needs_no_logs(monkeypatch):
    in_logs, emit = (
        counted(monkeypatch, summation, "sum_in_logs"),
        np.tile([[0, -1.0], [-1, 0]], (2000, 1)),
    )
    emit[::7, 0] = -math.inf
    model = chain([[0, 1], [0.5, 0.5]], emit)
    found = statistics(plan(model).solve(model))
    assert found == approx(statistics(on_tree(model, monkeypatch)), rel=1e-10)
    assert not in_logs


def test_an_impossible_row_gets_the_general_answer():
    model = chain(np.eye(2), [[0, -math.inf], [0, 0], [-math.inf, 0]])
    assert plan(model).solve(model).value == math.inf
