"""A result answers in the user's names and orders."""

import math

import numpy as np
import pytest
import torch
from dsl.helpers import array
from typeguard import suppress_type_checks

import pdgl
from pdgl import Data, Point, Table, Var, hard, inconsistency

A, B = Var("A", ["lo", "hi"]), Var("B", ["off", "on"])


def network():
    return Table([0.3, 0.7]) >> A >> Table([[0.9, 0.1], [0.2, 0.8]]) >> B


def test_marginals_have_their_axes_in_the_order_asked():
    r = inconsistency(network())
    assert array(r.marginal(B, "A")) == pytest.approx(np.array([[0.27, 0.14], [0.03, 0.56]]))
    assert array(r.marginal(A, given={B: "on"}))[1] == pytest.approx(0.56 / 0.59)
    assert array(r.marginals()["B"]) == pytest.approx([0.41, 0.59])


def test_a_variable_is_answered_in_its_own_order_of_states():
    r, flipped = inconsistency(network()), Var("A", ["hi", "lo"])
    assert array(r.marginal(flipped)) == pytest.approx([0.7, 0.3])
    for state in "hi", 0:
        assert array(r.marginal(B, given={flipped: state})) == pytest.approx([0.2, 0.8])


def test_an_array_gives_the_marginal_of_each_member():
    Z = Var("Z", 2).array(3)
    model = (Point(1) >> Z[0]) + (Z[:-1] >> Table([[1, 0], [0.5, 0.5]]) >> Z[1:])
    assert array(inconsistency(model).marginal(Z))[:, 1] == pytest.approx([1, 0.5, 0.25])


def test_the_mode_is_by_name():
    r = inconsistency(network())
    assert r.mode() == {"A": "hi", "B": "on"}
    assert r.mode(given={"B": "off"})["A"] == "lo"


def test_samples_follow_the_seed_and_leave_global_state_alone():
    def draw(seed):
        return inconsistency(network(), seed=seed).sample(4000)["B"]

    state = torch.get_rng_state()
    assert draw(0).equal(draw(0))
    assert not draw(0).equal(draw(1))
    assert not draw(None).equal(draw(None))
    assert draw(0).double().mean().item() == pytest.approx(0.59, abs=0.03)
    assert torch.get_rng_state().equal(state)


def test_blame_relief_and_suspects():
    odd = Table([0.99, 0.01], name="odd")
    r = inconsistency(Table(name="a") >> A << Table(name="b") << odd)
    assert sum(r.blame.values()) == pytest.approx(r.value.item(), abs=1e-6)
    assert r.relief(odd) == r.relief("odd") == pytest.approx(r.value.item(), abs=1e-5)
    assert (r.suspects, r.conflict, r.rows) == (["odd"], [], None)
    assert "certified" in repr(r)
    assert "most blame: odd" in repr(r)


def test_chance_is_the_degrees_of_freedom_over_twice_the_rows():
    r = inconsistency(Table(name="p") >> A << Data([0, 1] * 25))
    assert r.chance["p"] == pytest.approx(1 / 100)


def test_an_infinite_value_names_its_conflict():
    r = inconsistency(Table() >> A << hard(Table([1, 0], name="never")) << Point("hi", name="seen"))
    assert (r.value.item(), set(r.conflict)) == (math.inf, {"never", "seen"})
    assert "inf nats" in repr(r)


def test_a_result_keeps_the_numbers_it_was_solved_with():
    model = network()
    r = inconsistency(model)
    model["A"].logits.zero_()
    assert array(inconsistency(model).marginal(A)) == pytest.approx([0.5, 0.5])
    assert array(r.marginal(A)) == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda r: r.marginal("a"), "Did you mean A"),
        (lambda r: r.marginal(), "one or more"),
        (lambda r: r.marginal(A, "A"), "named once"),
        (lambda r: r.marginal(Var("A", 2)), "has the states lo, hi"),
        (lambda r: r.marginal(A, given={B: "On"}), "B has no state 'On'. Its states: off, on"),
        (lambda r: r.marginal(A, given="on"), "given maps"),
        (lambda r: r.mode(given={B: "on", "B": "off"}), "two states"),
        (lambda r: r.sample(-1), "number of draws"),
        (lambda r: r.relief("*"), "one whole arc"),
        (lambda r: inconsistency(network(), tol=0), "tol"),
        (lambda r: inconsistency(network(), seed=0.5), "seed"),
        (lambda r: inconsistency(network(), "1"), "gamma must be a number"),
        (lambda r: inconsistency(network(), engine="finit"), "Did you mean finite"),
    ],
)
@suppress_type_checks  # As a user runs it.
def test_bad_questions(ask, message):
    with pytest.raises(pdgl.Error, match=message):
        ask(inconsistency(network()))
