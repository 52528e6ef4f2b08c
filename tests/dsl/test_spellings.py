"""The many ways to write a state, an observation or rows all mean what they say."""

import numpy as np
import pandas as pd
import pytest

from pdgl import Data, Point, Table, Var, inconsistency

A, B, Z = Var("A", ["lo", "hi"]), Var("B", ["off", "on"]), Var("Z", 2).array(3)


@pytest.mark.parametrize(
    ("states", "cell", "named"),
    [
        (["yes", "no"], True, "yes"),
        (["TRUE", "FALSE"], False, "FALSE"),
        ([1, 0], True, "1"),
        (2, True, "1"),
        ([True, False], 1, "True"),
        (["yes", "no"], 1, "no"),
        ([1.0, 2.0], 1, "1.0"),
        (["0.50", "1"], 0.5, "0.50"),
        ([0.2, 0.1], np.float32(0.1), "0.1"),
        ([2**60, 2**60 + 1], 2**60 + 1, str(2**60 + 1)),
    ],
)
def test_a_number_or_truth_value_names_the_state_that_means_it(states, cell, named):
    X = Var("X", states)
    for seen in Point(cell), Data(np.array([cell])), Data(pd.Series([cell])):
        assert inconsistency(seen >> X).mode() == {"X": named}


@pytest.mark.parametrize(
    "seen",
    [
        lambda: Point(pd.Series({"B": 0, "A": 1})),
        lambda: Data([{"B": "off", A: "hi"}]),
        lambda: Data([{"B": "off", "A": "hi"}, {"B": "off"}]),
        lambda: Data(np.array([("off", "hi")], dtype=[("B", "U3"), ("A", "U3")])),
        lambda: Data({"a": ["hi"], "b": ["off"]}),
    ],
)
def test_labels_count_and_not_their_order(seen):
    assert inconsistency(seen() >> (A, B)).mode() == {"A": "hi", "B": "off"}


def test_an_array_takes_a_state_for_each_member():
    seen = inconsistency(Point({Z[1:]: [1, 0], Z[0]: 1}) >> Z)
    assert list(seen.mode().values()) == ["1", "1", "0"]
    chain = inconsistency(Z[:-1] >> Table([[0.9, 0.1], [0.2, 0.8]]) >> Z[1:])
    joint = chain.marginal(tuple(Z[1:]), given={Z[:1]: [1]})
    assert joint.numpy() == pytest.approx(np.array([[0.18, 0.02], [0.16, 0.64]]))


def test_later_edits_to_a_list_or_dict_do_not_reach_a_cpd():
    row, state = [0.1, 0.9], ["lo"]
    rows = {"lo": row, "hi": None}
    prior, conditional, seen = Table(row), Table(rows), Point(state)
    row[:], rows["lo"], state[0] = [0.5, 0.5], None, "hi"
    model = prior >> A << seen >> conditional >> B
    assert inconsistency(model).value.item() == pytest.approx(-np.log(0.1))
    assert conditional.probs[0].tolist() == pytest.approx([0.1, 0.9])


def test_an_index_picks_probabilities_from_leading_axes():
    own, shared = Table([[0.1, 0.9], [0.2, 0.8], [0.3, 0.7]]), Table([0.4, 0.6])
    own >> Z << shared
    assert own[1].probs.tolist() == pytest.approx([0.2, 0.8])
    assert shared[1].probs.tolist() == pytest.approx([0.4, 0.6])
