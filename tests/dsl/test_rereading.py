"""A model that is solved again gives what a fresh copy of it gives, whatever has changed."""

import copy
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from pdgl import Data, Error, Factor, Gaussian, Point, Real, Table, Var, inconsistency
from pdgl.ir import LimitError

X, Y, Z = Var("X", 2), Var("Y", 3), Var("Z", 2)


def parts():
    return [Table.random(seed, name=name) for seed, name in enumerate("pqrs")]


def loop(p, q, r, s):
    return (p >> X) + (X >> q >> Y) + (Y >> r >> Z) + (Z >> s >> X)


def check(model, gamma=0.0):
    found, fresh = inconsistency(model, gamma), inconsistency(copy.deepcopy(model), gamma)
    assert found.value.item() == pytest.approx(fresh.value.item(), abs=2e-6)
    if fresh.value < math.inf:
        assert found.blame == pytest.approx(fresh.blame, abs=3e-3)
    for ours, theirs in zip(found.solution.model.arcs, fresh.solution.model.arcs, strict=True):
        if hasattr(theirs.cpd, "log"):
            np.testing.assert_allclose(ours.cpd.log, theirs.cpd.log, atol=1e-14)
    return found


def shake(model, seed):
    random = torch.Generator().manual_seed(seed)
    for logits in model.parameters():
        logits.data += torch.randn(logits.shape, generator=random, dtype=logits.dtype)


EXTRAS = {
    "nothing": lambda s: Table([0.5, 0.5]) >> Z,
    "point": lambda s: Point(1) >> Y,
    "doubted point": lambda s: Point(1).weighted(0.0) >> Y,
    "data": lambda s: Data([0, 1, 1, 2]) >> Y,
    "soft data": lambda s: Data([0, 1, 1, 2]).weighted(2.0) >> Y,
    "factor": lambda s: Factor([1.0, 2.0, 3.0]) >> Y,
    "hard": lambda s: Table([0.3, 0.7]).weighted(math.inf) >> Z,
    "no claim": lambda s: X >> Table([[0.1, 0.9], None]) >> Z,
    "tied": lambda s: X >> s >> Z,
    "tied in another order": lambda s: X >> s >> Var("Z", [1, 0]),
    "family": lambda s: Var("S", 2).array(3) >> Table.random(7) >> X,
}


@pytest.mark.parametrize("gamma", [0.0, 0.5])
@pytest.mark.parametrize("extra", EXTRAS)
def test_new_numbers_and_zeros_are_noticed(extra, gamma):
    p, q, r, s = parts()
    model = EXTRAS[extra](s) + loop(p, q, r, s)
    for seed in range(3):
        found = check(model, gamma)
        shake(model, seed)
    assert found.solution.model.refill or "another order" in extra
    for place, logit in ((0, 1), -math.inf), ((1, 1), -math.inf), ((0, 1), 0.0), ((1, 1), 1.0):
        q.logits.data[place] = logit
        check(model, gamma)


@pytest.mark.parametrize(
    "change",
    [
        lambda q: setattr(q, "logits", torch.nn.Parameter(q.logits * 2, False)),
        lambda q: setattr(q.logits, "data", q.logits.data.T.contiguous().T * 2),
        lambda q: setattr(q.logits, "data", q.logits.data.as_strided((2, 3), (1, 2))),
        lambda q: q.float(),
        lambda q: q.logits.numpy().fill(0),
    ],
)
def test_a_tensor_that_is_replaced_is_followed(change):
    p, q, r, s = parts()
    model = loop(p, q, r, s)
    check(model), check(model)
    change(q)
    for seed in range(3):
        check(model)
        shake(model, seed)


def test_new_confidences_gamma_and_attention_are_noticed():
    p, q, r, s = parts()
    beta = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    model = loop(p, q, r.weighted(beta, 1.0), s)
    for value, gamma in (2.0, 0.0), (2.0, 0.0), (0.0, 0.0), (math.inf, 0.0), (2.0, 0.5), (1.0, 0.5):
        beta.data.fill_(value)
        check(model, gamma)
    plain = loop(p, q, r, s)
    for seed, gamma in enumerate([0.0, 0.0, 0.5, 0.5, 0.0, 0.0]):
        shake(plain, seed)
        inconsistency(plain, gamma, attend={"q": 3.0})
        check(plain, gamma)


def test_a_table_that_goes_bad_is_named_and_can_be_mended():
    p, q, r, s = parts()
    model = loop(p, q, r, s)
    check(model), check(model)
    for bad in math.nan, math.inf, -math.inf:
        q.logits.data[0] = bad
        with pytest.raises(Error, match="q is no longer a table"):
            inconsistency(model)
    q.logits.data[0] = 0.0
    check(model)


def test_a_result_keeps_its_tables_and_gradients_follow_the_new_ones():
    model = loop(*parts()).requires_grad_()
    for seed in range(3):
        shake(model, seed)
        found, fresh = inconsistency(model), copy.deepcopy(model)
    shake(model, 5), inconsistency(model)
    expected = inconsistency(fresh)
    assert found.blame == pytest.approx(expected.blame, abs=1e-6)
    model.load_state_dict(fresh.state_dict())
    gradients = torch.autograd.grad(inconsistency(model).value, list(model.parameters()))
    torch.testing.assert_close(
        gradients, torch.autograd.grad(expected.value, list(fresh.parameters())), atol=1e-6, rtol=0
    )


def test_a_refilled_model_is_a_model_like_any_other():
    model = loop(*parts())
    inconsistency(model), shake(model, 0)
    lowered = inconsistency(model).solution.model
    assert inconsistency(model).solution.model is lowered
    assert replace(lowered, arcs=lowered.arcs[:1]).refill is None
    copied = pickle.loads(pickle.dumps(lowered))
    np.testing.assert_array_equal(copied.arcs[1].cpd.log, lowered.arcs[1].cpd.log)


@pytest.mark.parametrize(
    ("beta", "alpha", "gamma"), [(1e308, 1, 0), (-1e308, 1, 0), (1, 1, 1e308), (1, 1e150, 1e150)]
)
def test_confidences_that_could_overflow_are_refused(beta, alpha, gamma):
    p, q = (Table(probs).weighted(beta, alpha) for probs in ([0.9, 0.1], [0.1, 0.9]))
    with pytest.raises(LimitError, match=r"beyond 1e\+200"):
        inconsistency(p >> X << q, gamma)


def test_an_overflow_among_gaussians_does_not_pass_for_a_contradiction():
    with pytest.raises(LimitError, match=r"beyond 1e\+200"):
        inconsistency(Gaussian(mean=0.0).weighted(1e308, 1.0) >> Real("R") << Point(10.0))
