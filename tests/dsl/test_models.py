"""Tables, families, sums and `@model` mean what they say."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from dsl.helpers import array, pooled, rows, value
from hypothesis import given
from hypothesis import strategies as st

import pdgl
from pdgl import PDG, Data, Factor, Point, Table, Var, hard, inconsistency

A, B, C = Var("A", ["lo", "hi"]), Var("B", ["off", "on"]), Var("C", ["no", "yes"])
ROWS = np.array([[0.9, 0.1], [0.2, 0.8]])


def test_importing_the_package_leaves_torch_alone():
    code = "import sys, pdgl; pdgl.Error; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_export_is_what_it_is_called():
    assert [getattr(pdgl, name).__name__ for name in pdgl.__all__] == pdgl.__all__


@pytest.mark.parametrize(
    "written",
    [
        ROWS.tolist(),
        torch.tensor(ROWS),
        list(ROWS),
        {"hi": [0.2, 0.8], "lo": {"on": 0.1, "off": 0.9}},
        {("hi", "on"): 0.8, ("lo", "on"): 0.1, ("hi", "off"): 0.2, ("lo", "off"): 0.9},
        {"hi": [0.2, 0.8], ...: [0.9, 0.1]},
        pd.DataFrame(ROWS[::-1, ::-1], index=["hi", "lo"], columns=["on", "off"]),
    ],
)
def test_spellings_of_one_table(written):
    model = A >> Table(written, name="p") >> B
    assert array(model["p"].probs) == pytest.approx(ROWS, abs=1e-15)


def test_the_rest_of_the_rows_among_two_sources():
    p = Table({("hi", "no"): {"on": 1}, ("lo", "yes"): None, ...: [0.9, 0.1]})
    (A, C) >> p >> B
    assert array(p.probs)[..., 1] == pytest.approx(np.array([[0.1, 0.5], [1, 0.1]]))
    assert p.claims.tolist() == [[[True, False], [True, True]]]


def test_a_row_of_none_makes_no_claim():
    def observed(state):
        return value(Point(state) >> A >> Table([[0.9, 0.1], None]) >> B << Point("on"))

    assert (observed("lo"), observed("hi")) == pytest.approx((math.log(10), 0), abs=1e-8)


def test_a_table_keeps_no_tie_to_the_array_it_was_given():
    numbers = ROWS.copy()
    p = Table(numbers)
    numbers[0] = 0.5
    A >> p >> B
    assert array(p.probs) == pytest.approx(ROWS)


def test_a_table_is_unharmed_by_an_arc_that_it_does_not_fit():
    p = Table(ROWS)
    with pytest.raises(pdgl.Error):
        p >> B
    A >> p >> B
    assert array(p.probs) == pytest.approx(ROWS)


def test_random_tables_follow_their_seed():
    def drawn(seed):
        return array((A >> Table.random(seed) >> B)["B|A"].probs).tolist()

    assert drawn(0) == drawn(0) != drawn(1)
    assert drawn(None) != drawn(None)


@given(st.data())
def test_the_order_of_states_and_parts_is_of_no_account(data):
    states, seed = ["a", "b", "c"], data.draw(st.integers(0, 1000))
    link, prior, other = rows(seed, 3, 3), rows(seed + 1, 3), rows(seed + 2, 3)

    def build(order):
        def pair():
            x, y = order(), order()
            return Var("X", [states[i] for i in x]), Var("Y", [states[i] for i in y]), x, y

        X, Y, x, y = pair()
        written = [list(row) for row in link[np.ix_(x, y)]]
        written[x.index(2)] = None
        parts = [X >> Table(written) >> Y]
        X, Y, x, y = pair()
        parts += [(Table(prior[x]) >> X) + (Table(other[y]) >> Y)]
        X, Y, x, y = pair()
        cells = [["a", "b"], ["b", None], ["c", "c"], ["a", "a"]]
        return [*parts, Data(cells).weighted(beta=2) >> (X, Y)]

    plain = inconsistency(PDG(build(lambda: [0, 1, 2])), 0.5, tol=1e-9)
    parts = data.draw(st.permutations(build(lambda: data.draw(st.permutations(range(3))))))
    mixed = inconsistency(parts[0] + (parts[1] + parts[2]), 0.5, tol=1e-9)
    assert mixed.value.item() == pytest.approx(plain.value.item(), abs=1e-7)
    asked = Var("Y", states), Var("X", states)
    assert array(mixed.marginal(*asked)) == pytest.approx(array(plain.marginal(*asked)), abs=1e-5)


def test_an_observation_follows_the_order_of_the_sum():
    model = (Table([0.3, 0.7]) >> A) + (Point("hi") >> Var("A", ["hi", "lo"]))
    assert value(model) == pytest.approx(-math.log(0.7))


def test_a_tied_table_matches_states_by_name():
    p, D = Table([0.9, 0.1]), Var("D", ["hi", "lo"])
    r = inconsistency((p >> A) + (p >> D))
    assert array(r.marginal("D")) == pytest.approx([0.1, 0.9])


def test_a_count_of_states_is_the_states_numbered():
    model = Table([0.9, 0.1]) >> Var("X", 2)
    assert value(model + (Point(1) >> Var("X", ["1", "0"]))) == pytest.approx(math.log(10))


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.5, 1.0]))
def test_a_family_is_its_members(seed, gamma):
    random, Z = np.random.default_rng(seed), Var("Z", 2).array(4)
    left, right, slots = [0, 1, 2, 3, 0], [1, 2, 3, 0, 2], random.integers(3, size=5)
    tables, betas = rows(seed, 3, 2, 2), random.uniform(1, 3, 5)
    family = Z[left] >> Table(tables)[slots].weighted(beta=betas) >> Z[torch.tensor(right)]
    members = zip(left, right, slots, betas, strict=True)
    lone = PDG(Z[i] >> Table(tables[s]).weighted(beta=b) >> Z[j] for i, j, s, b in members)
    assert value(family, gamma) == pytest.approx(value(lone, gamma), abs=1e-7)


def test_a_grid_of_factors_scores_minus_log_z():
    S, coupling = Var("S", 2).array(2, 3), np.array([[2.0, 0.5], [1.0, 3.0]])
    field, edge = np.random.default_rng(0).normal(size=(2, 3, 2)), Factor(coupling)
    model = PDG([Factor(log=field) >> S, edge >> (S[:, :-1], S[:, 1:]), edge >> (S[0], S[1])])
    total = 0
    for flat in itertools.product(range(2), repeat=6):
        s = np.reshape(flat, (2, 3))
        local = np.take_along_axis(field, s[..., None], 2).sum()
        total += np.exp(local) * coupling[s[:, :-1], s[:, 1:]].prod() * coupling[s[0], s[1]].prod()
    assert value(model) == pytest.approx(-math.log(total))
    assert len(list(model.parameters())) == 2


def test_an_index_gives_a_shapeless_table_its_slots():
    p = Table.random(0)
    p[torch.arange(4)] >> Var("Z", 3).array(4)
    assert p.probs.shape == (4, 3)


@given(st.integers(0, 1000), st.lists(st.floats(0.1, 10), min_size=1, max_size=4))
def test_confidences_weigh_a_geometric_pool(seed, betas):
    X, beliefs = Var("X", 3), rows(seed, len(betas), 3)
    model = PDG(Table(p).weighted(beta=b) >> X for p, b in zip(beliefs, betas, strict=True))
    assert value(model) == pytest.approx(pooled(beliefs, betas), abs=1e-7)


def test_gamma_is_the_argument_or_stated_or_set_by_a_factor():
    soft, factor = Table() >> A, Factor([1, 2]) >> A
    assert [inconsistency(m).gamma for m in (soft, soft + factor)] == [0, 1]
    assert inconsistency(PDG(factor, gamma=0.5) + soft).gamma == 0.5
    assert inconsistency(PDG(factor, gamma=0.5), 0).gamma == 0
    assert inconsistency(soft + factor, attend=["A"]).gamma == 1


def test_a_body_collects_each_arc_once():
    @pdgl.model
    def inner(given):
        return given + (Table(name="c") >> C)

    @pdgl.model(gamma=1)
    def outer():
        start = Table(name="a") >> A
        start >> Table(name="b") >> B
        inner(start + start)

    assert list(outer().arcs) == ["a", "b", "c"]
    assert outer().gamma == 1


def test_a_returned_model_stands_alone():
    @pdgl.model
    def body():
        Table() >> A
        return hard(Table()) >> B

    assert list(body().variables) == ["B"]


def test_a_body_that_raises_leaves_nothing_behind():
    @pdgl.model
    def broken():
        A >> Table()
        raise ZeroDivisionError

    @pdgl.model
    def outer():
        with pytest.raises(ZeroDivisionError):
            broken()
        Table() >> B

    assert list(outer().arcs) == ["B"]
