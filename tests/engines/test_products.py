"""Scaled products, against sums of logs over the whole joint table."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx
from random_models import model_of, table
from scipy.special import logsumexp

from pdgl import engines, ir
from pdgl.engines.finite import gibbs
from pdgl.engines.finite.lowering import forest
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.tallies import tallied
from pdgl.engines.finite.tree import junction

seeds = st.integers(0, 10**6)


def harsh_model(seed):
    """A network with some factors and a point, whose logs reach −10,000 and −inf; and the logs of
    its joint table."""
    random = np.random.default_rng(seed)
    sizes, arcs = random.integers(1, 5, 9), []
    total, axes = np.zeros(sizes), np.indices(sizes, sparse=True)
    for i, v in enumerate([*range(9), *random.integers(9, size=random.integers(4))]):
        scope = [*random.permutation(v)[: random.integers(6)], v]
        log = random.normal(size=sizes[scope]) * random.choice([1, 1, 100, 300, 3000])
        log[..., 1:][random.random(log[..., 1:].shape) < 0.15] = -math.inf
        if i < 9:
            log -= logsumexp(log, axis=-1, keepdims=True)
            arcs.append(ir.Arc.lone(f"a{i}", ir.Table(log[None]), scope[:-1], [v]))
        else:
            arcs.append(ir.Arc.lone(f"a{i}", ir.Factor(log[None]), [], scope))
        total = total + log[tuple(axes[u] for u in scope)]
    if random.random() < 0.4:
        v = random.integers(9)
        arcs.append(ir.Arc.lone("seen", ir.Point(np.array([0])), [], [v], math.inf))
        total = np.where(axes[v] == 0, total, -math.inf)
    return model_of(sizes, arcs, gamma=1.0), total


def conditioned(total, evidence):
    for v, state in evidence.items():
        total = np.where(np.indices(total.shape, sparse=True)[v] == state, total, -math.inf)
    return total


@given(seeds, st.booleans())
def test_each_query_in_a_series_is_right_however_small_its_evidence(seed, by_ancestors):
    (model, total), random = harsh_model(seed), np.random.default_rng(seed)
    belief = engines.solve(model).belief()
    if by_ancestors:
        belief._is_whole_quicker = lambda: False
        belief._overhead, belief._work = 30, lambda graph, _: 1e9 * (graph is belief.graph)
    for _ in range(8):
        observed = random.permutation(9)[: random.integers(5)].tolist()
        evidence = {v: int(random.integers(total.shape[v])) for v in observed}
        logs = conditioned(total, evidence)
        if logs.max() == -math.inf:
            with pytest.raises(ir.Error, match="impossible"):
                belief.marginals(evidence)
            continue
        joint = np.exp(logs - logsumexp(logs))
        asked = random.permutation(9)[: random.integers(1, 5)].tolist()
        assert belief.marginal(asked, evidence) == approx(
            np.einsum(joint, range(9), asked), abs=1e-9
        )
        if random.random() < 0.3:
            assert logs[tuple(belief.mode(evidence).values())] == approx(logs.max(), rel=1e-12)
        found = belief.marginals(evidence)
        assert list(found) == list(range(9))
        for v, marginal in found.items():
            assert marginal == approx(np.einsum(joint, range(9), [v]), rel=1e-8, abs=1e-290)
            marginal[:] = -1  # An answer is the caller's own.


@given(seeds)
def test_the_value_and_the_draws_of_a_harsh_model(seed):
    model, total = harsh_model(seed)
    solution, joint = engines.solve(model), np.exp(total - logsumexp(total))
    assert solution.value == approx(-logsumexp(total), abs=1e-9)
    draws = solution.belief().sample(4000, np.random.default_rng(0))
    assert (joint[tuple(draws.values())] > 1e-14).all()
    for v, states in draws.items():
        shares = np.bincount(states, minlength=total.shape[v]) / 4000
        assert shares == approx(np.einsum(joint, range(9), [v]), abs=0.04)


@given(seeds, st.sampled_from([0.5, 1.0, 3.0]))
def test_a_junction_gives_the_statistics_that_a_layout_does(seed, gamma):
    model, random = harsh_model(seed)[0], np.random.default_rng(seed)
    arcs = [
        arc if arc.name == "seen" else replace(arc, beta=gamma * alpha, alpha=alpha)
        for arc, alpha in zip(
            model.arcs, random.choice([1, 1, 1, 0, 2.0], 13).tolist(), strict=False
        )
    ]
    if isinstance(arcs[4].cpd, ir.Table) and seed % 2:
        claims = random.random(arcs[4].cpd.log.shape[:-1]) < 0.7
        arcs[4] = replace(arcs[4], cpd=ir.Table(arcs[4].cpd.log, claims))
    model = replace(model, arcs=tuple(arcs), gamma=gamma)

    def statistics():
        found = engines.solve(model)
        whole = tallied(Problem(model, whole=True), found.request)
        tables = [i for i, arc in enumerate(arcs) if arc.name != "seen"]
        kinds = found.slope, found.mass, found.divergence, found.entropy
        parts = [kind(i) for kind in kinds for i in tables]
        return np.concatenate([[found.value, whole.entropy], *parts], axis=None)

    expected = statistics()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gibbs, "_LEAST_ENTRIES", -math.inf)
        assert statistics() == approx(expected, rel=1e-8, abs=1e-8)


def test_thousands_of_findings_on_one_variable_do_not_underflow():
    leaves = np.arange(1, 4002)[:, None]
    emits = ir.Table(np.log([[[0.9, 0.1], [0.1, 0.9]]]))
    arcs = [
        table("class", [0.5, 0.5], [], [0]),
        ir.Arc("e", emits, 0 * leaves, leaves, 0 * leaves[:, 0]),
    ]
    belief = engines.solve(model_of([2] * 4002, arcs)).belief()
    assert belief.marginal([0], {v: int(v > 2000) for v in range(1, 4002)}) == approx([0.1, 0.9])


@given(seeds)
@settings(max_examples=12)
def test_blocks_of_rows_answer_as_one(seed):
    (model, total), random = harsh_model(seed), np.random.default_rng(seed)
    cells = random.integers(-1, np.array(total.shape)[[2, 5, 8]], (7, 3))
    rows = ir.Arc.lone("data", ir.Rows(cells), [9], [2, 5, 8], math.inf)
    model = model_of([*total.shape, 7], [*model.arcs, rows], gamma=1.0)
    assume(engines.solve(model).value < math.inf)
    whole = engines.solve(model).belief()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forest, "_BLOCK", 1)
        split = engines.solve(model).belief()
    for evidence in {}, {9: 3}:
        for v, expected in whole.marginals(evidence).items():
            assert split.marginals(evidence)[v] == approx(expected, abs=1e-9)
        assert split.marginal([9, 1], evidence) == approx(
            whole.marginal([9, 1], evidence), abs=1e-9
        )
    draws = split.sample(4000, random)
    assert np.mean(draws[8] == 0) == approx(whole.marginal([8], {})[0], abs=0.04)


def test_single_marginals_in_turn_end_on_the_whole_tree(monkeypatch):
    made, of = [], junction.Junction.of
    monkeypatch.setattr(junction.Junction, "of", lambda *parts: made.append(1) or of(*parts))
    random, pairs = np.random.default_rng(0), [[i, j] for i in range(12) for j in range(i)]
    arcs = [table(f"r{v}", [0.3, 0.7], [], [v]) for v in range(12)]
    for v, pair in enumerate(pairs, 12):
        arcs.append(table(f"c{v}", random.dirichlet([1, 1], (2, 2)), pair, [v]))
    belief = engines.solve(model_of([2] * len(arcs), arcs)).belief()
    singles = [belief.marginal([v], {20: 1}) for v in range(len(arcs))]
    assert 2 < len(made) < len(arcs) / 4
    assert np.array(singles) == approx(np.array(list(belief.marginals({20: 1}).values())))


def test_threads_and_copies_share_a_belief_safely():
    members, step = np.arange(299)[:, None], np.log(0.01 + 0.96 * np.eye(4))[None]
    steps = ir.Arc("step", ir.Table(step), members, members + 1, 0 * members[:, 0])
    belief = engines.solve(model_of([4] * 300, [table("a", [0.25] * 4, [], [0]), steps])).belief()
    findings = [{v: v % 4} for v in range(200)]
    expected = [belief.marginals(evidence)[100].tolist() for evidence in findings]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda e: belief.marginals(e)[100].tolist(), findings)) == expected
    assert copy.deepcopy(belief).marginals(findings[7])[100].tolist() == expected[7]
