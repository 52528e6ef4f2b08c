"""Queries by scaled products, against the whole joint table in logs."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx
from random_models import model_of, table
from scipy.special import log_softmax, logsumexp, softmax

from pdgl import engines, ir
from pdgl.engines.finite.queries import ancestors
from pdgl.engines.finite.tree.junction import Junction

seeds = st.integers(0, 10**6)


def product_model(seed):
    """A network, perhaps with factors and a point. Its logs may be −inf, or far past underflow."""
    random = np.random.default_rng(seed)
    sizes, spread = random.integers(1, 5, random.integers(2, 11)), random.choice([1, 100, 900])
    zeros, arcs, v = random.choice([0, 0.3]), [], 0

    def logs(scope):
        log = random.normal(0, spread, (1, *sizes[scope]))
        log[random.random(log.shape) < zeros] = -math.inf
        return log

    while v < len(sizes):
        sources = random.permutation(v)[: random.integers(5)].tolist()
        targets = list(range(v, min(len(sizes), v + 1 + (random.random() < 0.2))))
        log = logs(sources + targets)
        rows = log.reshape(-1, sizes[targets].prod())
        rows[np.isinf(rows).all(axis=1)] = 0
        cpd = ir.Table(log_softmax(rows, axis=1).reshape(log.shape))
        arcs.append(ir.Arc.lone(f"t{v}", cpd, sources, targets))
        v += len(targets)
    for i in range(random.choice([0, 0, 1, 4])):
        scope = random.permutation(len(sizes))[: random.integers(1, 5)].tolist()
        arcs.append(ir.Arc.lone(f"f{i}", ir.Factor(logs(scope)), [], scope))
    if random.random() < 0.3:
        v = random.integers(len(sizes))
        point = ir.Point(random.integers(sizes[[v]]))
        arcs.append(ir.Arc.lone("seen", point, [], [v], math.inf))
    return model_of(sizes, arcs, gamma=1.0)


def log_joint(model, evidence):
    sizes = [len(variable.states) for variable in model.variables]
    states, log = np.indices(sizes), np.zeros(sizes)
    fixed = list(evidence.items())
    for arc in model.arcs:
        if isinstance(arc.cpd, ir.Point):
            fixed.append((arc.targets.item(), arc.cpd.states.item()))
        else:
            log += arc.cpd.log[0][tuple(states[[*arc.sources[0], *arc.targets[0]]])]
    for v, state in fixed:
        log[states[v] != state] = -math.inf
    return log


def check_a_query(model, belief, random):
    count = len(model.variables)
    observed = random.permutation(count)[: random.integers(4)].tolist()
    evidence = {v: int(random.integers(len(model.variables[v].states))) for v in observed}
    log, kind = log_joint(model, evidence), random.integers(4)
    asked = random.permutation(count)[: random.integers(1, 4)].tolist()

    def summed(onto):
        return approx(np.einsum(softmax(log), range(count), onto), rel=1e-8, abs=1e-250)

    if log.max() == -math.inf:
        with pytest.raises(ir.Error, match="impossible"):
            belief.marginals(evidence) if kind else belief.marginal(asked, evidence)
    elif kind == 0:
        assert belief.marginals(evidence) == {v: summed([v]) for v in range(count)}
    elif kind == 1:
        assert log[tuple(belief.mode(evidence).values())] == approx(log.max(), abs=1e-9)
    else:
        assert belief.marginal(asked, evidence) == summed(asked)
    if kind == 2:
        draws, log = belief.sample(20, random), log_joint(model, {})
        assert (log[tuple(draws.values())] > logsumexp(log) - 30).all()


@pytest.mark.parametrize("whole_tree_fits", [True, False])
@settings(max_examples=100)
@given(seeds)
def test_each_of_a_run_of_queries_is_exact_whatever_came_before(whole_tree_fits, seed):
    model, random = product_model(seed), np.random.default_rng(seed)
    assume(log_joint(model, {}).max() > -math.inf)
    solution = engines.solve(model)
    assert solution.value == approx(-logsumexp(log_joint(model, {})), rel=1e-9, abs=1e-9)
    with pytest.MonkeyPatch.context() as patches:
        if not whole_tree_fits and len(solution.problem.stripping):
            patches.setattr(ancestors.GraphBelief, "_whole_work", math.inf)
            patches.setattr(ancestors.GraphBelief, "_whole_if_quicker", None)
        for _ in range(8):
            check_a_query(model, solution.belief(), random)


def test_threads_may_share_a_belief():
    model = product_model(11)
    belief = engines.solve(model).belief()

    def ask(seed):
        check_a_query(model, belief, np.random.default_rng(seed))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(200)))


def test_answers_outlast_later_queries_and_later_solves():
    prior, link = table("a", [0.3, 0.7], [], [0]), table("b", [[0.9, 0.1], [0.2, 0.8]], [0], [1])
    model = model_of([2, 2], [prior, link])
    plan = engines.plan(model)
    first = plan.solve(model).belief()
    every, one = first.marginals({}), first.marginal([1], {})
    second = plan.solve(replace(model, arcs=(table("a", [1, 0], [], [0]), link))).belief()
    assert second.marginals({})[1] == approx([0.9, 0.1])
    assert first.marginals({0: 1})[1] == approx([0.2, 0.8])
    assert [every[1], one] == [approx([0.41, 0.59])] * 2


def test_a_large_clique_with_many_children_is_not_taken_for_a_cheap_one():
    """The whole tree has only 2²⁰ entries, but would pass over them for each of 500 signs."""
    random, arcs = (
        np.random.default_rng(0),
        [table(f"c{v}", [0.8, 0.2], [], [v]) for v in range(20)],
    )
    for v in range(20, 520):
        probs = random.dirichlet([1, 1], (2, 2, 2))
        arcs.append(table(f"s{v}", probs, random.permutation(20)[:3], [v]))
    belief = engines.solve(model_of([2] * 520, arcs)).belief()
    with patch.object(Junction, "of", side_effect=Junction.of) as made:
        found = belief.marginals({})
    assert found[519] == approx(np.einsum("a,b,c,abcs", *[[0.8, 0.2]] * 3, probs))
    assert max(np.diff(call.args[1].scope_start).max() for call in made.call_args_list) < 18
