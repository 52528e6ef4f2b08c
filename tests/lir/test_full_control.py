"""χ = inf moves to a minimiser, and among those to the nearest."""

import math

import numpy as np
import pytest
import torch
from dsl.helpers import array, rows, value
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import pdgl
from pdgl import PDG, Data, Factor, Focus, Guide, Point, Points, Table, Var, hard, run

X, Y = Var("X", 3), Var("Y", 2)
seeds = st.integers(0, 1000)


@given(seeds, st.floats(0.01, 100), st.floats(0.01, 100), st.booleans())
def test_a_belief_gives_way_to_the_pool_of_the_others(seed, first, second, is_hard):
    own, a, b = rows(seed, 3, 3)
    p = Table(own)
    use = hard(p) if is_hard else p
    model = use >> X << Table(a).weighted(beta=first) << Table(b).weighted(beta=second)
    run(model, Focus(control=[p]))
    pool = np.exp((first * np.log(a) + second * np.log(b)) / (first + second))
    assert array(p.probs) == pytest.approx(pool / pool.sum(), abs=1e-5)


@given(seeds)
def test_among_minimisers_it_takes_the_nearest(seed):
    joint, margin = rows(seed, 6).reshape(3, 2), rows(seed + 1, 3)
    p = Table(joint)
    run((p >> (X, Y)) + (Table(margin) >> X), Focus(control=[p]))
    projection = joint / joint.sum(1, keepdims=True) * margin[:, None]
    assert array(p.probs) == pytest.approx(projection, abs=1e-5)


@given(seeds, st.floats(0.1, 10))
def test_a_consistent_model_stays_as_it_is(seed, attention):
    link, prior = rows(seed, 3, 2), rows(seed + 1, 3)
    link[0] = 1, 0
    p, q = Table(link), Table(prior)
    model = q >> X >> p >> Y << Table(prior @ link)
    run(model, Focus({p: attention}, control=[p, q]))
    assert array(p.probs) == pytest.approx(link, abs=1e-5)
    assert array(q.probs) == pytest.approx(prior, abs=1e-5)
    assert p.probs[0, 1] == 0


@given(seeds)
def test_a_minimiser_stays_as_it_is_though_conflict_remains(seed):
    p, W = Table(rows(seed, 3, 2)), Var("W", 3)
    firm = [Table(belief).weighted(beta=1000) for belief in rows(seed + 1, 2, 3)]
    model = (firm[0] >> W << firm[1] >> Table(rows(seed + 2, 3, 3)) >> X >> p >> Y) << Table()
    assert run(model, Focus(control=[p]), steps=2).moved[1] == 0


@pytest.mark.parametrize("gamma", [0, 1])
@pytest.mark.parametrize("kind", [Data, Points])
def test_zeros_are_lifted_and_rows_without_mass_or_claim_are_kept(kind, gamma):
    p = Table([[1, 0], [0.3, 0.7], None])
    model = (kind([[0, 0], [0, 1], [0, 1], [2, 0]]) >> (X, Y)) + (X >> p >> Y)
    before = p.logits.clone()
    trace = run(model, Focus(control=[p], gamma=gamma))
    assert trace.values == [math.inf]
    assert array(p.probs)[0] == pytest.approx([1 / 3, 2 / 3], abs=1e-6)
    assert p.logits[1:].equal(before[1:])


def test_a_row_that_nothing_reaches_is_kept():
    p, rival = Table(rows(0, 3, 2)), rows(1, 3, 2)
    model = (Table([0.5, 0.5, 0]) >> X >> p >> Y) + (X >> Table(rival) >> Y)
    run(model, Focus(control=[p]))
    assert array(p.probs) == pytest.approx(np.vstack([rival[:2], rows(0, 3, 2)[2]]), abs=1e-5)


def test_a_tiny_probability_that_a_hard_arc_needs_is_lifted():
    p = Table([1, 0])
    model = p >> Y << hard(Table([1 - 1e-11, 1e-11]))
    run(model, Focus(control=[p]))
    assert value(model) == pytest.approx(0, abs=1e-8)


def test_a_tied_table_pools_its_counts_by_confidence():
    p, W = Table(), Var("W", 2)
    model = (p >> Y << hard(Table([0.9, 0.1]))) + (p.weighted(beta=3) >> W << Point(1))
    run(model, Focus(control=[p]))
    assert array(p.probs) == pytest.approx([0.225, 0.775], abs=1e-7)


def test_missing_cells_count_for_what_they_show():
    A, a, b = Var("A", 2), Table(), Table()
    cells = [[0, 0]] * 3 + [[0, 1], [1, 0]] + [[1, 1]] * 3 + [[1, None]] * 4
    model = PDG([a >> A >> b >> Y, Data(cells) >> (A, Y)], gamma=1)
    run(model, Focus(control=[a, b]))
    assert array(a.probs)[1] == pytest.approx(2 / 3)
    assert array(b.probs)[:, 1] == pytest.approx([0.25, 0.75], abs=1e-6)


def loop(p):
    return Table(rows(1, 3)) >> X >> p >> Y << Table([0.2, 0.8]).weighted(beta=2, alpha=0)


def tied_loop(p):
    W = Var("W", 2)
    return loop(p) + (X >> p >> W << Table([0.7, 0.3]).weighted(alpha=0))


@pytest.mark.parametrize(
    ("build", "gamma"),
    [
        (lambda p: loop(p.weighted(alpha=0)), 1),
        (lambda p: loop(p.weighted(alpha=0.5)), 0.5),
        (lambda p: loop(hard(p).weighted(alpha=0.5)), 0.5),
        (lambda p: loop(Guide(p)), 1),
        (tied_loop, 0),
        (lambda p: tied_loop(hard(p)), 0),
        (lambda p: tied_loop(Guide(p)), 1),
    ],
)
def test_no_search_finds_a_lower_value(build, gamma):
    def at(logits):
        return value(build(Table(logits=np.c_[logits, np.zeros(3)])), gamma, tol=1e-11)

    p = Table(rows(2, 3, 2))
    model = build(p)
    run(model, Focus(control=[p], gamma=gamma))
    searched = minimize(at, np.zeros(3), options={"eps": 1e-5, "gtol": 1e-4})
    assert value(model, gamma) == pytest.approx(searched.fun, abs=1e-6)


def test_only_the_controlled_slots_change():
    Z, p, q = X.array(4), Table(rows(0, 4, 3)), Table(rows(1, 4, 3))
    model = p >> Z << q
    before = p.logits.clone(), q.logits.clone()
    run(model, Focus(control=[p[[3, 1]]]))
    assert array(p.probs)[[1, 3]] == pytest.approx(rows(1, 4, 3)[[1, 3]], abs=1e-5)
    assert p.logits[[0, 2]].equal(before[0][[0, 2]])
    assert q.logits.equal(before[1])


def test_a_table_moves_in_its_own_order_of_states():
    p = Table()
    model = (Table([0.2, 0.3, 0.5]) >> X) + (p >> Var("X", ["2", "0", "1"]))
    run(model, Focus(control=[p]))
    assert array(p.probs) == pytest.approx([0.5, 0.2, 0.3], abs=1e-5)


def test_a_computed_table_gets_numbers_of_its_own():
    theta = torch.zeros(2, requires_grad=True)
    p = Table(theta.softmax(0))
    model = p >> Y << Table([0.2, 0.8])
    run(model, Focus(control=[p]))
    assert array(p.probs) == pytest.approx([0.2, 0.8], abs=1e-5)
    assert theta.tolist() == [0, 0]


def test_attention_that_carries_a_gradient_is_minimised_with_it():
    p, cells = Table(), [0, 0, 0, 1]
    run(p >> Y << Points(cells), Focus({p: lambda logp: -logp[p]}, control=[p]))
    grid = np.linspace(0.01, 0.99, 98_001)
    best = grid[np.argmin(3 * np.log(grid) ** 2 + np.log(1 - grid) ** 2)]
    assert p.probs[0].item() == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(
    ("focus", "message"),
    [
        (Focus(control=["factor"]), "factor is a factor.*no minimum"),
        (Focus({"p": -1}, control=["p"]), "p is disbelieved"),
        (Focus(control=["p"], context=Point(1, name="late") >> Y), "infinite.*seen, late"),
    ],
)
def test_no_finite_minimum(focus, message):
    model = Table(name="p") >> Y << Factor([1, 2], name="factor") << Point(0, name="seen")
    with pytest.raises(pdgl.Error, match=message):
        run(model, focus)
