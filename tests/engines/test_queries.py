"""Marginals, samples and modes, and the limit γ → 0⁺."""

import math
from dataclasses import replace

import dense
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx
from random_models import model_of, random_model, table

from pdgl import engines, ir
from pdgl.engines.finite.solvers import convex, effort

seeds = st.integers(0, 10**6)


def joint_of(model):
    solution = engines.solve(model)
    assume(solution.value < math.inf)
    return solution, solution.belief().marginal(dense.touched(model), {})


def sparse_model(seed):
    """More variables than `random_model` has, so that the tree branches."""
    random = np.random.default_rng(seed)
    sizes, arcs = random.integers(2, 4, 8), []
    for v in [*range(8), *random.integers(8, size=random.integers(4))]:
        sources = list(random.permutation(v)[: random.integers(3)])
        probs = random.dirichlet(np.ones(sizes[v]), tuple(sizes[sources]))
        arcs.append(table(f"a{len(arcs)}", probs, sources, [v]))
    if random.random() < 0.4:
        cells = random.integers(-1, 2, (6, 3))
        arcs.append(ir.Arc.lone("data", ir.Rows(cells), [8], [1, 4, 6], math.inf))
    return model_of([*sizes, 6], arcs, gamma=1.0)


any_model = st.one_of(seeds.map(random_model), seeds.map(sparse_model))


@given(seeds)
def test_the_joint_is_optimal(seed):
    model = random_model(seed)
    assume(not getattr(model.arcs[-1].cpd, "plate", False))
    solution, joint = joint_of(model)
    assert joint.sum() == approx(1)
    assert dense.score(model, joint) == approx(solution.value, rel=2e-6, abs=2e-6)


@given(any_model, seeds)
def test_marginals_and_modes_are_those_of_the_joint(model, seed):
    solution, joint = joint_of(model)
    belief, variables, random = solution.belief(), dense.touched(model), np.random.default_rng(seed)
    state = np.unravel_index(joint.argmax(), joint.shape)
    observed = random.permutation(len(variables))[: random.integers(3)]
    evidence = {variables[axis]: int(state[axis]) for axis in observed}
    for axis in observed:
        joint = joint * (np.indices(joint.shape)[axis] == state[axis])

    def summed(onto):
        axes = [variables.index(v) for v in onto]
        return np.einsum(joint, range(joint.ndim), axes) / joint.sum()

    asked = random.permutation(variables)[: random.integers(1, 4)].tolist()
    assert belief.marginal(asked, evidence) == approx(summed(asked), abs=1e-9)
    singles = belief.marginals(evidence)
    for v, found in singles.items():
        assert found == approx(summed([v]), abs=1e-9)
    mode = belief.mode(evidence)
    assert summed(list(mode))[tuple(mode.values())] == approx(summed(list(singles)).max())


@given(any_model)
def test_samples_follow_the_joint(model):
    solution, _ = joint_of(model)
    draws = solution.belief().sample(20_000, np.random.default_rng(0))
    asked = list(draws)[:: max(1, len(draws) - 1)]
    expected = solution.belief().marginal(asked, {})
    counts = np.zeros(expected.shape)
    np.add.at(counts, tuple(draws[v] for v in asked), 1 / 20_000)
    assert counts == approx(expected, abs=0.02)
    assert not counts[expected == 0].any()


@given(seeds)
def test_the_limit_is_where_small_gammas_lead(seed):
    model = random_model(seed, gamma=0.0)
    _, limit = joint_of(model)
    _, near = joint_of(replace(model, gamma=1e-5))
    assert limit == approx(near, abs=1e-3)


@given(seeds)
def test_sweeps_reach_the_same_limit_as_newton(seed):
    model = random_model(seed, gamma=0.0, hard=False)
    _, by_newton = joint_of(model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(effort, "_NEWTON_MEMORY", 0)
        _, by_sweeps = joint_of(model)
    assert by_sweeps == approx(by_newton, abs=1e-4)


def test_two_copies_of_a_network_answer_with_its_distribution():
    a, b = np.array([0.3, 0.7]), np.array([0.6, 0.4])
    c = np.array([[[0.9, 0.1], [0.5, 0.5]], [[0.3, 0.7], [0.05, 0.95]]])
    arcs = [table("a", a, [], [0]), table("b", b, [], [1]), table("c", c, [0, 1], [2])]
    twice = arcs + [replace(arc, name=arc.name + "2", alpha=0.0) for arc in arcs]
    joint = engines.solve(model_of([2, 2, 2], twice)).belief().marginal([0, 1, 2], {})
    assert joint == approx(np.einsum("a,b,abc->abc", a, b, c), abs=1e-7)


def test_impossible_evidence_is_an_error_even_on_an_unconnected_variable():
    arcs = [
        table("a", [0.3, 0.7], [], [0]),
        table("b", [[1, 0], [0.2, 0.8]], [0], [1]),
        table("coin", [0.5, 0.5], [], [2]),
    ]
    with pytest.raises(ir.Error, match="V0=0, V1=1 is impossible"):
        engines.solve(model_of([2, 2, 2], arcs)).belief().marginal([2], {0: 0, 1: 1})


def test_an_event_that_the_optimum_rules_out_is_impossible():
    arcs = [
        table("p", [[0.5, 0.5], [0.9, 0.1]], [0], [1]),
        table("q", [[0.5, 0.5], [0.1, 0.9]], [0], [1]),
    ]
    belief = engines.solve(model_of([2, 2], arcs)).belief()
    assert belief.marginal([0], {}).tolist() == [1, 0]
    with pytest.raises(ir.Error, match="impossible"):
        belief.marginal([1], {0: 1})


def sticky_chain(n):
    members, step = np.arange(n - 1)[:, None], np.log(0.1 + 0.6 * np.eye(4))[None]
    steps = ir.Arc("step", ir.Table(step), members, members + 1, 0 * members[:, 0])
    return engines.solve(model_of([4] * n, [table("start", [0.25] * 4, [], [0]), steps])).belief()


def test_a_long_chain_has_a_mode_but_no_full_joint():
    belief = sticky_chain(24)
    assert set(belief.mode({0: 2}).values()) == {2}
    with pytest.raises(ir.LimitError, match="joint distribution"):
        belief.marginal(range(24), {})


def test_very_unlikely_evidence_does_not_underflow():
    evidence = {v: v % 2 for v in range(999)}
    assert sticky_chain(1000).marginal([999], evidence) == approx([0.7, 0.1, 0.1, 0.1])


def test_a_query_of_a_wide_network_needs_only_its_ancestors():
    pairs = np.array([(i, j) for i in range(40) for j in range(i)])
    xor = np.log(0.1 + 0.8 * np.array([[[[1, 0], [0, 1]], [[0, 1], [1, 0]]]]))
    roots, children = np.arange(40)[:, None], 40 + np.arange(len(pairs))[:, None]
    arcs = [
        ir.Arc("root", ir.Table(np.log([[0.8, 0.2]])), roots[:, :0], roots, 0 * roots[:, 0]),
        ir.Arc("child", ir.Table(xor), pairs, children, 0 * pairs[:, 0]),
    ]
    belief = engines.solve(model_of([2] * (40 + len(pairs)), arcs)).belief()
    assert belief.marginal([45], {})[1] == approx(0.1 + 0.8 * 0.32)
    assert belief.sample(4000, np.random.default_rng(0))[45].mean() == approx(0.356, abs=0.03)


def test_sweeps_do_not_mistake_a_slow_drift_for_the_optimum(monkeypatch):
    link = np.array([[0.9, 0.1], [0.4, 0.6]])
    arcs = [table("p", link, [0], [1]), table("q", link, [0], [1], alpha=0.5)]
    model, weights = model_of([2, 2], arcs, 1e-8), np.exp(0.5 * (link * np.log(link)).sum(axis=1))
    found = engines.solve(model).belief().marginal([0], {})
    assert found == approx(weights / weights.sum(), abs=1e-5)
    monkeypatch.setattr(effort, "_NEWTON_MEMORY", 0)
    monkeypatch.setattr(convex, "_MOST_SWEEPS", 300)
    with pytest.raises(ir.LimitError, match="did not settle"):
        engines.solve(model).belief()
