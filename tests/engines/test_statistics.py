"""The statistics that gradients are made of, against finite differences."""

import math
from dataclasses import replace

import dense
import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx
from random_models import model_of, random_model, table
from scipy.special import logsumexp

from pdgl import engines, ir

seeds = st.integers(0, 10**6)


def solved(model):
    return engines.plan(model).solve(model, 1e-10, precise=True)


def with_arc(model, i, **changes):
    arcs = list(model.arcs)
    arcs[i] = replace(arcs[i], **changes)
    return replace(model, arcs=tuple(arcs))


def derivative(moved, step=1e-4):
    ahead, behind = solved(moved(step)).value, solved(moved(-step)).value
    assume(math.isfinite(ahead + behind))  # Other hard arcs may leave no room to move.
    return (ahead - behind) / (2 * step)


def normalised(arc, log):
    if isinstance(arc.cpd, ir.Factor):
        return log
    return log - logsumexp(log, tuple(range(-arc.targets.shape[1], 0)), keepdims=True)


@given(seeds)
def test_slopes_match_finite_differences(seed):
    model, random = random_model(seed), np.random.default_rng(seed)
    solution = solved(model)
    assume(solution.value < math.inf)
    for i, arc in enumerate(model.arcs):
        if isinstance(arc.cpd, ir.Point):
            continue
        slope = solution.slope(i)
        direction = random.normal(size=slope.shape)

        def logs(step, arc=arc, direction=direction):
            if not isinstance(arc.cpd, ir.Rows):
                return normalised(arc, arc.cpd.log + step * direction)
            log = step * direction + (0 if arc.cpd.weights is None else np.log(arc.cpd.weights))
            return log - logsumexp(log)

        def moved(step, i=i, cpd=arc.cpd, logs=logs):
            if isinstance(cpd, ir.Rows):
                return with_arc(model, i, cpd=replace(cpd, weights=np.exp(logs(step))))
            return with_arc(model, i, cpd=replace(cpd, log=logs(step)))

        live = logs(0) > -math.inf
        expected = slope[live] @ (logs(1e-5)[live] - logs(-1e-5)[live]) / 2e-5
        assert derivative(moved) == approx(expected, rel=1e-4, abs=1e-4)


@given(seeds)
def test_confidences_have_the_divergence_and_the_entropy_as_slopes(seed):
    model = random_model(seed, gamma=0.3)
    solution = solved(model)
    assume(solution.value < math.inf)
    for i, arc in enumerate(model.arcs):

        def moved(field, i=i, arc=arc):
            return lambda step: with_arc(model, i, **{field: getattr(arc, field) + step})

        expected = 0.3 * solution.entropy(i).sum()
        assert derivative(moved("alpha")) == approx(expected, rel=1e-4, abs=1e-4)
        if np.all(arc.beta < math.inf):
            expected = solution.divergence(i).sum()
            assert derivative(moved("beta")) == approx(expected, rel=1e-4, abs=1e-4)


@given(seeds)
def test_each_row_of_a_plate_has_its_own_inconsistency(seed):
    model = next(
        m
        for m in map(random_model, range(seed, seed + 1000))
        if getattr(m.arcs[-1].cpd, "plate", False) and engines.solve(m).value < math.inf
    )
    rows = engines.solve(model).rows()
    alone = [solved(dense.one_row(model, len(model.arcs) - 1, i)).value for i in range(len(rows))]
    assert rows == approx(alone, rel=2e-5, abs=2e-5)


def test_blame_splits_by_the_rows_of_a_table():
    cells = np.array([[0, 0], [0, 1], [1, 1], [1, 1]])
    data = ir.Arc.lone("data", ir.Rows(cells), [2], [0, 1], math.inf)
    link = table("link", [[0.5, 0.5], [0.2, 0.8]], [0], [1], beta=2.0)
    solution = engines.solve(model_of([2, 2, 4], [link, data]))
    assert solution.row_blame(0)[0] == approx([0, -math.log(0.8)])
    assert solution.blame() == approx({"link": -math.log(0.8), "data": 0})
    assert solution.mass(0)[0] == approx(np.array([[0.25, 0.25], [0, 0.5]]))
