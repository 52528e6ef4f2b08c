"""Values and brackets, against a dense solve, a conic solver and closed forms."""

import math

import dense
import numpy as np
import pytest
from cvxpy import SolverError
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx
from random_models import from_problem, model_of, random_model, table
from shared import needs_shared, reference

from pdgl import engines, ir
from pdgl.engines.finite.lowering import forest
from pdgl.engines.finite.solvers import convex, effort, steps

seeds = st.integers(0, 10**6)


def dense_solve(model):
    try:
        return dense.solve(model)
    except SolverError:
        assume(False)


def assert_certifies(solution, truth, error=2e-6):
    """`error` is how far `truth` itself may be off."""
    assert solution.kind == "certified"
    if truth == math.inf:
        assert solution.value == solution.lower == math.inf
        return
    scale = max(1, abs(truth))
    assert solution.lower <= solution.value <= solution.upper <= solution.lower + 1.001e-6 * scale
    assert solution.lower - error * scale <= truth <= solution.upper + error * scale


@settings(max_examples=150)
@given(seeds)
def test_random_models_agree_with_a_dense_solve(seed):
    model = random_model(seed)
    truth, _ = dense_solve(model)
    solution = engines.solve(model)
    assert_certifies(solution, truth)
    if model.gamma == 0 and truth < math.inf:
        assert sum(solution.blame().values()) == approx(solution.value, abs=1e-8)


@given(seeds)
def test_sweeps_alone_agree_with_a_dense_solve(seed):
    model = random_model(seed)
    truth, _ = dense_solve(model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(effort, "_NEWTON_MEMORY", 0)
        assert_certifies(engines.solve(model), truth)


@settings(max_examples=150)
@given(seeds)
def test_newton_row_by_row_agrees_with_a_dense_solve(seed):
    model = next(m for m in map(random_model, range(seed, seed + 99)) if m.arcs[-1].name == "data")
    truth, _ = dense_solve(model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(effort, "TRIVIAL", 0.0)
        patch.setattr(convex, "sweeps", None)
        assert_certifies(engines.solve(model), truth)


@needs_shared
@pytest.mark.parametrize("gamma", [0.0, 0.01, 0.5, 1.0])
@pytest.mark.parametrize(
    ("family", "size"),
    [("tangle", {}), ("ktree", {}), ("chain", {"n": 40}), ("grid", {"side": 4}), ("stiff", {})],
)
def test_the_reference_families_agree_with_the_conic_oracle(family, size, gamma):
    for seed in range(4):
        problem = getattr(reference("families"), family)(seed, gamma=gamma, **size)
        solution = engines.solve(from_problem(problem))
        answer = reference("conic").solve(problem)
        # Clarabel vouches for an "AlmostSolved" answer only to its reduced tolerance.
        assert_certifies(solution, answer.value, 2e-6 if answer.status == "Solved" else 5e-5)


def two_opinions(p, q, first, beta=1.0):
    return [table(f"p{first}", p, [], [first], beta), table(f"q{first}", q, [], [first])]


def test_two_opinions_cost_a_renyi_divergence():
    p, q = np.array([0.2, 0.5, 0.3]), np.array([0.6, 0.1, 0.3])
    solution = engines.solve(model_of([3], two_opinions(p, q, 0, beta=3.0)))
    assert_certifies(solution, -4 * math.log((p**0.75 * q**0.25).sum()))


def test_independent_parts_each_take_their_own_method():
    random = np.random.default_rng(0)
    p, q = random.dirichlet(np.ones(5000), 2)
    values = random.random(4)
    factor = ir.Arc.lone("factor", ir.Factor(np.log(values)[None]), [], [2], 0.5)
    arcs = [*two_opinions(p, q, 0), *two_opinions([0.9, 0.1], [0.2, 0.8], 1), factor]
    solution = engines.solve(model_of([5000, 2, 4], arcs, gamma=0.5))

    def pooled(product):
        return product ** (2 / 3)

    small = pooled(np.array([0.18, 0.08]))
    truth = -1.5 * math.log(pooled(p * q).sum() * small.sum()) - 0.5 * math.log(values.sum())
    assert_certifies(solution, truth)
    found = solution.belief().marginals({})
    assert found[0] == approx(pooled(p * q) / pooled(p * q).sum(), rel=1e-4)
    assert found[1] == approx(small / small.sum(), abs=1e-7)
    assert found[2] == approx(values / values.sum())


def test_an_unconverged_solve_is_a_bracket(monkeypatch):
    monkeypatch.setattr(effort, "_NEWTON_MEMORY", 0)
    monkeypatch.setattr(convex, "_MOST_SWEEPS", 1)
    solution = engines.solve(model_of([2], two_opinions([0.9, 0.1], [0.2, 0.8], 0)))
    assert solution.kind == "bracket"
    assert solution.lower < math.log(2) < solution.upper


@pytest.mark.parametrize("apart", [0.3, 1e-3, 1e-6])
def test_hard_arcs_that_differ_at_all_cannot_hold(apart):
    arcs = [
        table("a", [0.5, 0.5], [], [0], math.inf),
        table("b", [0.5 + apart, 0.5 - apart], [], [0], math.inf),
    ]
    assert_certifies(engines.solve(model_of([2], arcs)), math.inf)


def test_hard_arcs_that_hold_only_on_the_boundary():
    arcs = [
        table("prior", [0.5, 0.5], [], [0]),
        table("link", [[0.7, 0.3], [0.3, 0.7]], [0], [1], math.inf),
        table("margin", [0.3, 0.7], [], [1], math.inf),
    ]
    assert_certifies(engines.solve(model_of([2, 2], arcs)), math.log(2))


def test_a_model_without_arcs_is_consistent():
    assert_certifies(engines.solve(model_of([2], [])), 0.0)


def test_a_long_chain_of_factors_neither_overflows_nor_underflows():
    n, members = 3000, np.arange(2999)[:, None]
    factor = ir.Factor(np.array([[[700.0, 699.0], [699.0, 700.0]]]))
    arc = ir.Arc("f", factor, members[:, :0], members + np.array([0, 1]), 0 * members[:, 0])
    truth = -math.log(2) - (n - 1) * np.logaddexp(700, 699)
    assert_certifies(engines.solve(model_of([2] * n, [arc], gamma=None)), truth)


def test_a_model_that_is_too_wide_is_refused_by_name():
    pairs = np.array([(i, j) for i in range(60) for j in range(i)])
    arc = ir.Arc("f", ir.Factor(np.zeros((1, 2, 2))), pairs[:, :0], pairs, 0 * pairs[:, 0])
    with pytest.raises(ir.LimitError, match=r"too wide.*60 variables \(V"):
        engines.solve(model_of([2] * 60, [arc]))


def test_a_huge_family_is_refused_before_its_members_get_tables():
    members = np.arange(10**5)[:, None]
    step = ir.Table(np.full((1, 500, 500), -math.log(500)))
    arc = ir.Arc("step", step, members, members + 1, 0 * members[:, 0])
    with pytest.raises(ir.LimitError, match="step holds the most"):
        engines.solve(model_of([500] * (10**5 + 1), [arc]))


@given(seeds)
def test_rows_in_blocks_give_what_all_rows_at_once_give(seed):
    model = random_model(seed, gamma=1.0)
    at_once = engines.solve(model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forest, "_BLOCK", 1)
        in_blocks = engines.solve(model)
    assert in_blocks.value == approx(at_once.value, rel=2e-6, abs=2e-6)


def test_a_plan_follows_new_numbers_without_compiling_again():
    def opinions(p, gamma):
        return model_of([2], two_opinions(p, [0.2, 0.8], 0), gamma)

    plan = engines.plan(opinions([0.9, 0.1], 0.0))
    assert_certifies(plan.solve(opinions([0.9, 0.1], 0.0)), math.log(2))
    compiled = steps.measure.signatures
    assert_certifies(plan.solve(opinions([1.0, 0.0], 0.0)), -math.log(0.2))
    assert_certifies(plan.solve(opinions([0.9, 0.1], 1)), -math.log(0.26))
    assert_certifies(plan.solve(opinions([0.2, 0.8], 0)), 0.0)
    assert steps.measure.signatures == compiled
