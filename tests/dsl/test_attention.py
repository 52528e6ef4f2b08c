"""Every form of attention is the model with those confidences."""

import math

import numpy as np
import pytest
import torch
from dsl.helpers import pooled, rows, value
from hypothesis import given
from hypothesis import strategies as st
from typeguard import suppress_type_checks

import pdgl
from pdgl import PDG, Data, Factor, Point, Points, Table, Var, hard, inconsistency

X, Y = Var("X", 3), Var("Y", 3)
BELIEFS = rows(0, 3, 3)


def experts():
    return PDG(Table(p, name=f"expert.{i}") >> X for i, p in enumerate(BELIEFS))


@pytest.mark.parametrize(
    ("mask", "betas"),
    [
        (lambda m: [m["expert.0"], "expert.2"], [1, 0, 1]),
        (lambda m: {"expert.1": 3}, [1, 3, 1]),
        (lambda m: {m["expert.1"].logits: 3, ...: 0.5}, [0.5, 3, 0.5]),
        (lambda m: {"expert.*": 2, m.arcs["expert.0"]: 0}, [0, 2, 2]),
        (lambda m: {"expert.0": (4, 0)}, [4, 1, 1]),
        (lambda m: {"expert.0": torch.tensor(4.0)}, [4, 1, 1]),
        (lambda m: {"expert.0": -0.5}, [-0.5, 1, 1]),
    ],
)
def test_weights_scale_beta(mask, betas):
    model = experts()
    assert value(model, attend=mask(model)) == pytest.approx(pooled(BELIEFS, betas), abs=1e-6)


def test_infinite_attention_makes_an_arc_hard():
    expected = (BELIEFS[0] * np.log(BELIEFS[0] / BELIEFS[1:])).sum()
    assert value(experts(), attend={"expert.0": math.inf}) == pytest.approx(expected, abs=1e-7)


@given(st.floats(1, 3), st.floats(0, 1))
def test_a_pair_scales_beta_and_alpha_apart(beta, alpha):
    def build(**confidences):
        return Table(BELIEFS[0]) >> X >> Table(BELIEFS, name="p").weighted(**confidences) >> Y

    attended = value(build(beta=2), 1, attend={"p": (beta, alpha)})
    assert attended == pytest.approx(value(build(beta=2 * beta, alpha=alpha), 1), abs=1e-7)


def test_entropy_covers_only_the_variables_that_are_seen():
    model = Table(name="x") >> X >> Table() >> Y
    r = inconsistency(model, 1, attend="x")
    assert r.value.item() == pytest.approx(0, abs=1e-9)
    assert list(r.blame) == ["x"]
    with pytest.raises(pdgl.Error, match="attended to touches Y"):
        r.marginal(Y)


def test_attention_leaves_the_alpha_of_data_alone():
    model = Table(BELIEFS[0]) >> X << Data([0, 1, 1], name="data")
    assert value(model, 1, attend={"data": 5}) == pytest.approx(value(model, 1))


@given(st.lists(st.sampled_from([0.0, 0.5, 1.0, 2.0]), min_size=4, max_size=4), st.booleans())
def test_members_of_a_family_take_their_own_weights(weights, shared):
    Z, slots = Var("Z", 3).array(4), np.array([2, 0, 3, 1])
    numbers = rows(1, 3) if shared else rows(1, 4, 3)
    p = Table(numbers)
    model = (p if shared else p[slots]) >> Z << Point([0, 1, 2, 0])
    probs = numbers[[0, 1, 2, 0]] if shared else numbers[slots, [0, 1, 2, 0]]
    expected = pytest.approx(-np.log(probs) @ weights, abs=1e-8)
    keys = np.arange(4) if shared else slots
    assert value(model, attend={p: torch.tensor(weights)}) == expected
    assert value(model, attend={p[keys]: weights}) == expected
    singly = {p[int(key)]: weight for key, weight in zip(keys[1:], weights[1:], strict=True)}
    assert value(model, attend={**singly, p: weights[0]}) == expected


def test_a_slot_stands_for_all_the_members_that_read_it():
    p, Z = Table(BELIEFS[:2]), Var("Z", 3).array(3)
    model = p[[1, 0, 1]] >> Z << Point([0, 1, 2], name="seen")
    assert value(model, attend=["seen", p[1]]) == pytest.approx(-np.log(BELIEFS[1, [0, 2]]).sum())


@pytest.mark.parametrize("kind", [Data, Points])
def test_rows_take_their_own_weights(kind):
    p, cells, weights = Table(BELIEFS[0]), [0, 2, 2, 1], np.array([1.0, 0.0, 2.0, 0.5])
    expected = -(weights * np.log(BELIEFS[0, cells])).mean()
    assert value(p >> X << kind(cells), attend={p: weights}) == pytest.approx(expected)


def test_weights_for_all_the_rows_follow_the_batch():
    p, data = Table(BELIEFS[0]), Points([0, 2, 2, 1], batch=2)
    data.advance()
    expected = -np.log(BELIEFS[0, [2, 1]]) @ [3, 4] / 2
    assert value(p >> X << data, attend={p: [1, 2, 3, 4]}) == pytest.approx(expected)


def test_logp_sums_a_family_and_skips_what_is_missing():
    p, Z = Table(BELIEFS), Var("Z", 3).array(3)
    model = (Z[:-1] >> p >> Z[1:]) + (Points([[0, 1, 2], [2, 0, None]]) >> Z)
    logs = np.log([BELIEFS[0, 1] * BELIEFS[1, 2], BELIEFS[2, 0]])
    found = value(model, attend={p: lambda logp: -logp[p]})
    assert found == pytest.approx((logs**2).mean(), abs=1e-7)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (["sofd"], "Did you mean soft"),
        ([Table()], "on no arc"),
        ([X], "keyed by"),
        ({torch.ones(3): 1}, "must be a parameter"),
        ({"firm": -1}, "either seen or not"),
        ({"firm": torch.tensor(1.0)}, "either seen or not"),
        ({"factor": math.inf}, "cannot make it hard"),
        ({"soft": math.nan}, "finite"),
        ({"soft": "much"}, "must be a number"),
        ({"soft": (1, 2, 3)}, "for beta, for alpha"),
        ({"soft": (1, math.inf)}, "alpha of soft must be finite"),
        ({"soft": torch.tensor(math.inf)}, "infinite or NaN"),
        ({"soft": torch.ones(5)}, r"shape \(5,\)"),
        ({"soft": lambda logp: logp["soft"]}, "X in every row, but it is hidden"),
    ],
)
@suppress_type_checks  # As a user runs it.
def test_bad_masks(mask, message):
    model = Table(name="soft") >> X << hard(Table(name="firm")) << Factor([1] * 3, name="factor")
    with pytest.raises(pdgl.Error, match=message):
        inconsistency(model, attend=mask)
