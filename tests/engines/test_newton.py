"""Newton's method: thin cliques, and solves that begin where others ended."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from random_models import model_of, random_model, table

import pdgl
from pdgl import engines, ir
from pdgl.engines.finite.solvers import convex, effort, newton, systems

seeds = st.integers(0, 10**6)


@pytest.fixture
def steps(monkeypatch):
    """A list that gains an item with each of Newton's steps."""
    taken, step = [], newton.Path.step
    monkeypatch.setattr(newton.Path, "step", lambda *a: taken.append(1) or step(*a))
    return taken


def wide_model(seed, gamma, size=4):
    """Two cliques of `size`⁵ entries that hold only pairs, a few of them hard or with zeros."""
    random, arcs = np.random.default_rng(seed), []
    for clique in range(5), range(3, 8):
        for a, b in ((a, b) for a in clique for b in clique if a < b):
            probs = random.dirichlet(np.ones(size), size)
            if random.random() < 0.2:
                probs[probs == probs.min()] = 0
            beta = math.inf if b == a + 1 < 3 and seed % 2 else random.choice([1.0, 5.0])
            arcs.append(table(f"a{len(arcs)}", probs / probs.sum(1, keepdims=True), [a], [b], beta))
    return model_of([size] * 8, arcs, gamma)


@pytest.mark.parametrize("gamma", [0.0, 0.3])
@pytest.mark.parametrize("seed", range(4))
def test_thin_cliques_give_what_dense_ones_give(seed, gamma, monkeypatch):
    monkeypatch.setattr(convex, "sweeps", None)
    monkeypatch.setattr(convex, "TRIVIAL", math.inf)
    model, found, joints = wide_model(seed, gamma, size=3), [], []
    for worth, unused in (math.inf, "MixedSystem"), (-1.0, "TreeSystem"):
        with monkeypatch.context() as patch:
            patch.setattr(effort, "_WORTH_THINNING", worth)
            patch.setattr(effort, "_CALLS_OF_A_THIN_STEP", -1.0)
            patch.setattr(effort, unused, None)
            found.append(engines.plan(model).solve(model, 1e-9, precise=True))
            joints.append(found[-1].belief().marginal(range(5), {}))
    dense, thin = found
    assert dense.kind == thin.kind == "certified"
    assert thin.value == approx(dense.value, abs=1e-8)
    assert thin.blame() == approx(dense.blame(), abs=1e-6)
    assert joints[1] == approx(joints[0], abs=1e-5)


def test_newtons_method_reaches_a_clique_whose_matrix_would_not_fit(monkeypatch):
    monkeypatch.setattr(convex, "sweeps", None)
    monkeypatch.setattr(convex, "TRIVIAL", math.inf)
    monkeypatch.setattr(systems.TreeSystem, "factorise", None)
    assert engines.solve(wide_model(0, 0.0, size=7)).kind == "certified"


def shaken(model, random, size):
    def moved(arc):
        if not isinstance(arc.cpd, ir.Table):
            return arc
        probs = np.exp(arc.cpd.log + size * random.standard_normal(arc.cpd.log.shape))
        sums = probs.sum(tuple(range(-arc.targets.shape[1], 0)), keepdims=True)
        with np.errstate(divide="ignore"):
            return replace(arc, cpd=replace(arc.cpd, log=np.log(probs / sums)))

    return replace(model, arcs=tuple(map(moved, model.arcs)))


@settings(max_examples=100)
@given(seeds, st.sampled_from([1e-6, 1e-2, 3.0]), st.booleans())
def test_a_start_changes_no_answer(seed, size, precise):
    model, random = random_model(seed), np.random.default_rng(seed)
    plan, sampling = engines.plan(model), engines.Sampling(starts={})
    for turn in range(4):
        warm = plan.solve(model, precise=precise, sampling=sampling)
        cold = plan.solve(model, 1e-9, precise=precise)
        assert warm.kind == "certified"
        assert warm.lower - 1e-9 <= cold.upper
        assert cold.lower <= warm.upper + 1e-9
        if precise and cold.value < math.inf:
            assert warm.blame() == approx(cold.blame(), abs=1e-5)
        model = shaken(model, random, size)
        for label, start in sampling.starts.items() if turn == 2 else ():  # As another's would be.
            sampling.starts[label] = random.exponential(size=len(start))


def opinions(rows):
    x, y = pdgl.Var("X", 2), pdgl.Var("Y", 2)
    first, second = pdgl.Table(rows, name="first"), pdgl.Table([[0.5, 0.5], [0.1, 0.9]])
    return first, (x >> first >> y) + (x >> second >> y)


def test_solving_again_takes_no_steps_and_a_small_change_takes_few(steps):
    first, model = opinions([[0.8, 0.2], [0.5, 0.5]])
    before, cold = pdgl.inconsistency(model), len(steps)
    again = pdgl.inconsistency(model)
    assert (again.lower, again.upper, len(steps)) == (before.lower, before.upper, cold)
    first.logits.data[0, 0] += 0.01
    assert pdgl.inconsistency(model).value > before.value
    assert cold < len(steps) <= 1.5 * cold


def test_the_steps_of_a_run_begin_where_the_last_ended(steps):
    first, model = opinions([[0.8, 0.2], [0.5, 0.5]])
    focus = pdgl.Focus(control={first: 0.01})
    pdgl.run(model, focus)
    cold = len(steps)
    pdgl.run(model, focus, 10)
    assert len(steps) - cold < 0.8 * 10 * cold


def test_a_resumed_run_begins_its_solves_where_an_unbroken_one_would(tmp_path):
    def logits_after(*legs, **options):
        for steps in legs:
            first, model = opinions([[0.8, 0.2], [0.5, 0.5]])
            pdgl.run(model, pdgl.Focus(control={first: 0.1}), steps, **options)
        return first.logits.tolist()

    assert logits_after(2, 4, checkpoint=tmp_path / "run.pt") == logits_after(4)


@pytest.mark.parametrize("lean", [-0.3, 0.01])
def test_history_does_not_break_a_tie(lean):
    tied = [[0.9, 0.1], [0.5, 0.5]]
    first, model = opinions(tied)
    logits = first.logits.data.clone()
    first.logits.data[0, 0] += lean
    pdgl.inconsistency(model)
    first.logits.data.copy_(logits)
    fresh = pdgl.inconsistency(opinions(tied)[1])
    assert pdgl.inconsistency(model).blame == approx(fresh.blame, abs=1e-6)


@pytest.mark.parametrize("gamma", [0.0, 1e-8])
@pytest.mark.parametrize("seed", range(5))
def test_a_very_sure_arc_that_agrees_with_hard_ones_is_certified(seed, gamma):
    joint = np.random.default_rng(seed).dirichlet(np.ones(20)).reshape(5, 4)
    arcs = [
        table("rows", joint / joint.sum(1, keepdims=True), [0], [1], math.inf),
        table("columns", (joint / joint.sum(0)).T, [1], [0], math.inf),
        table("sure", joint, [], [0, 1], 3e6),
    ]
    found = engines.solve(model_of([5, 4], arcs, gamma))
    assert found.tallies.settled
    assert (found.kind, found.value) == ("certified", approx(0, abs=1e-6))


@pytest.mark.parametrize("length", [700, 1300])
def test_a_state_whose_mass_underflows_gives_no_false_certificate(length):
    """Two opinions of a chain that never leaves state 1. Its far end has no mass to speak of."""

    def solved(length):
        sites, slots = np.arange(length)[:, None], np.zeros(length - 1, int)
        links = (table(f"p{p}", [[p, 1 - p], [0, 1]], [0], [1]) for p in (0.5, 0.2))
        arcs = [replace(a, sources=sites[:-1], targets=sites[1:], slots=slots) for a in links]
        return engines.solve(model_of([2] * length, [*arcs, table("first", [0.9, 0.1], [], [0])]))

    found = solved(length)
    assert (found.kind, found.value) == ("certified", approx(solved(50).value, abs=2e-6))


@pytest.mark.parametrize("beta", [1e6, 1e8, 1e12])
@pytest.mark.parametrize("seed", range(5))
def test_the_bracket_covers_the_rounding_of_large_confidences(seed, beta):
    """β·KL(μ ‖ p) − H(μ) is least at −(β + 1)·log Σ p^(β / (β + 1))."""
    p = np.random.default_rng(seed).dirichlet(np.ones(4))
    truth = -(beta + 1) * math.log1p(p @ np.expm1(-np.log(p) / (beta + 1)))
    model = model_of([4], [table("p", p, [], [0], beta, alpha=0.0)], gamma=1.0)
    found = engines.plan(model).solve(model, precise=True)
    assert found.lower <= truth <= found.upper
    assert found.kind == ("certified" if beta < 1e9 else "bracket")
