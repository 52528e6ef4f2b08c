"""Problems that are not convex."""

import math

import dense
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from random_models import model_of, table
from scipy.special import entr, rel_entr

from pdgl import engines, ir


@given(st.floats(0.05, 0.95), st.floats(0.05, 0.95), st.floats(-0.9, 0.9), st.floats(1, 4))
def test_the_answer_is_a_local_minimum_on_a_fine_grid(p, q, beta, alpha):
    arcs = [table("p", [p, 1 - p], [], [0], beta, alpha), table("q", [q, 1 - q], [], [0])]
    solution = engines.solve(model_of([2], arcs, gamma=1.0))
    assert (solution.kind, solution.lower) == ("local", -math.inf)

    def score(x):
        joint = np.stack([x, 1 - x], axis=-1)
        terms = beta * rel_entr(joint, [p, 1 - p]) + rel_entr(joint, [q, 1 - q])
        return (terms + alpha * entr(joint)).sum(axis=-1)

    x = solution.belief().marginal([0], {})[0]
    assert score(x) == approx(solution.value, abs=1e-5)
    assert solution.value <= score(np.linspace(x - 1e-3, x + 1e-3).clip(0, 1)).min() + 1e-5


def test_a_symmetric_start_does_not_stop_at_the_maximum():
    solution = engines.solve(model_of([2], [table("p", [0.5, 0.5], [], [0], 1.0, 3.0)], 1.0))
    assert solution.value == approx(math.log(2), abs=1e-6)


def test_disbelief_in_a_zero_has_no_minimum():
    with pytest.raises(ir.Error, match=r"no finite minimum: sure"):
        engines.solve(model_of([2], [table("sure", [1, 0], [], [0], beta=-1.0)]))


def test_disbelief_in_what_the_data_decide_is_exact():
    data = ir.Arc.lone("data", ir.Rows(np.array([[0], [1]])), [1], [0], math.inf)
    solution = engines.solve(model_of([2, 2], [table("p", [0.2, 0.8], [], [0], -1.0), data]))
    assert solution.kind == "certified"
    assert solution.value == approx(-rel_entr([0.5, 0.5], [0.2, 0.8]).sum())


def test_a_limit_that_is_not_convex_says_so():
    arcs = [table(name, [0.5, 0.5], [], [0], beta=0.0) for name in "pq"]
    solution = engines.solve(model_of([2], arcs))
    assert (solution.kind, solution.value) == ("certified", 0)
    with pytest.warns(RuntimeWarning, match="local optimum"):
        assert solution.belief().marginal([0], {}).max() == approx(1, abs=1e-6)
    assert solution.belief().local


def test_masses_that_underflow_on_the_way_do_no_harm():
    random, pairs = np.random.default_rng(0), [(i, j) for i in range(6) for j in range(i)]
    arcs = [table(f"a{i}{j}", random.dirichlet([1] * 3, 3), [j], [i]) for i, j in pairs]
    solution = engines.solve(model_of([3] * 6, arcs, gamma=4.0))
    joint = solution.belief().marginal(range(6), {})
    assert solution.kind == "local"
    assert dense.score(solution.model, joint) == approx(solution.value, abs=1e-5)
