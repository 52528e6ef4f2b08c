"""Rows that share their messages give what rows solved one by one do."""

import math
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from sampling import with_rows

from pdgl.engines import solve
from pdgl.engines.finite.lowering import problem, sharing
from pdgl.engines.finite.optima import Request
from pdgl.engines.finite.tallies import tallied
from pdgl.ir import Arc, Factor, Model, Numbered, Point, Table, Variable


def random_case(seed):
    """Tables and factors with zeros, rows of no claim, hidden and fixed variables, and weights."""
    random = np.random.default_rng(seed)
    sizes, complete = random.integers(1, 4, 9), seed % 4 == 0
    gamma, arcs = random.choice([0.0, 1.0] if complete else [1.0, 0.5]), []
    for v in range(9):
        sources = random.choice(v, min(v, random.integers(4)), replace=False)
        probs = random.dirichlet(np.ones(sizes[v]), (1, *sizes[sources]))
        probs[..., 1:] *= random.random(probs[..., 1:].shape) > 0.03 * (seed % 3 == 0)
        with np.errstate(divide="ignore"):
            log = np.log(probs / probs.sum(axis=-1, keepdims=True))
        claims = random.random(log.shape[:-1]) > 0.2 if v == 5 else None
        cpd = Factor(log + 1) if v == 4 else Table(log, claims)
        beta = random.uniform(0.5, 2)
        arcs.append(Arc.lone(f"p{v}", cpd, sources, [v], beta, 1.0 if complete else beta / gamma))
    arcs.append(Arc.lone("seen", Point(np.array([0])), [], [8], math.inf))
    variables = tuple(Variable(f"V{v}", Numbered(int(n))) for v, n in enumerate(sizes))
    cells = random.integers(sizes, size=(60, 9))
    cells[random.random(cells.shape) < (0 if complete else 0.5)] = -1
    columns = range(8) if complete else random.permutation(8)[:7]
    network = Model(variables, tuple(arcs), float(gamma))
    return with_rows(network, cells, random.integers(4, size=60).astype(float), columns)


def statistics(model):
    solution = solve(model)
    arcs = [i for i, arc in enumerate(model.arcs) if not isinstance(arc.cpd, Point)]
    found = [[solution.value], list(solution.blame().values())]
    found += [of(i) for i in arcs for of in (solution.slope, solution.mass)]
    whole = tallied(problem.Problem(model, whole=True), Request(1e-6, False, 0))
    return np.concatenate([*found, [whole.entropy], whole.mass], axis=None)


@pytest.mark.parametrize("seed", range(36))
def test_sharing_changes_no_statistic(seed, monkeypatch):
    model = random_case(seed)
    apart = statistics(model)
    monkeypatch.setattr(problem, "LEAST_ROWS", 1)
    if seed % 2:  # Several blocks, of which only some are kept.
        monkeypatch.setattr(sharing, "_BLOCK", problem.Problem(model).forest.bytes / 3)
        monkeypatch.setattr(sharing, "_KEPT", 5_000)
    assert problem.Problem(model).shared() is not None
    assert statistics(model) == approx(apart, abs=1e-10)


def test_evidence_that_turns_the_odds_does_not_underflow(monkeypatch):
    """The first 400 cells favour one class by e⁻¹⁸⁰⁰, and the last 401 favour the other."""
    monkeypatch.setattr(problem, "LEAST_ROWS", 1)
    emit = Table(np.log([[[0.99, 0.01], [0.01, 0.99]]]))
    children = np.arange(801)[:, None]
    family = Arc("emit", emit, np.full((801, 1), 801), children, np.zeros(801, dtype=int))
    variables = tuple(Variable(f"V{v}", Numbered(2)) for v in range(802))
    share = Arc.lone("share", Table(np.log([[0.5, 0.5]])), [], [801])
    cells = np.array([[0] * 400 + [1] * 401, [-1] * 801])
    model = replace(with_rows(Model(variables, (share, family)), cells), gamma=1.0)
    assert solve(model).mass(0)[0] == approx([(0.01 + 0.5) / 2, (0.99 + 0.5) / 2])
