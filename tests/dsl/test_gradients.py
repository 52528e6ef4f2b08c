"""The value's gradient, against finite differences, in everything that can require one."""

import math

import numpy as np
import pytest
import torch
from dsl.helpers import array, finite_difference, leaf, rows, value

from pdgl import Data, Factor, Point, Points, Table, Var, hard, inconsistency

X, Y, Z = Var("X", ["a", "b", "c"]), Var("Y", 2), Var("Z", 2).array(3)
CELLS = [["a", 0], ["b", None], ["c", 1], ["a", 1]]


def cycle(link=None, prior=None):
    link = Table(rows(1, 3, 2)) if link is None else link
    prior = Table(rows(2, 3)) if prior is None else prior
    return prior >> X >> link >> Y >> Table(rows(3, 2, 3), name="back") >> X


def tied(theta):
    p = Table(logits=theta)
    return Table([0.2, 0.8]) >> Z[0] >> p >> Z[1] >> p.weighted(beta=2) >> Z[2] << Point(0)


def family(**confidences):
    p = Table(rows(4, 2, 2), name="p").weighted(**confidences)
    return (Z >> p >> Z[[1, 2, 0]]) + (Point(0) >> Z[0])


CASES = {
    "table": (rows(0, 3, 2), lambda t: (cycle(Table(t / t.sum(1, keepdim=True))), None)),
    "entries": (
        0.3,
        lambda t: (cycle(Table({"a": [t, 1 - t], "b": None, "c": [0.4, 0.6]})), None),
    ),
    "logits": (rows(0, 3, 2), lambda t: (cycle(Table(logits=t)), None)),
    "hard table": (rows(0, 3, 2), lambda t: (cycle(hard(Table(logits=t))), None)),
    "reordered": (
        rows(0, 3),
        lambda t: (cycle() + (Table(logits=t) >> Var("X", ["c", "a", "b"])), None),
    ),
    "tied": (rows(0, 2, 2), lambda t: (tied(t), None)),
    "factor": (rows(0, 3) * 4, lambda t: (cycle(prior=Factor(t)), None)),
    "slots": (rows(0, 2, 2), lambda t: (family() + (Factor(log=t)[[1, 0, 1]] >> Z), None)),
    "beta": (1.5, lambda t: (cycle(prior=Table(rows(2, 3)).weighted(beta=t)), None)),
    "alpha": (0.5, lambda t: (cycle(prior=Table(rows(2, 3)).weighted(alpha=t)), None)),
    "betas": ([1.5, 2, 3], lambda t: (family(beta=t), None)),
    "one beta for a family": (1.5, lambda t: (family(beta=t), None)),
    "attention": (1.5, lambda t: (cycle(), {"back": t})),
    "attention to members": ([1.5, 2, 3], lambda t: (family(beta=2), {"p": t})),
    "attention to rows": (
        [1.5, 2, 3, 1],
        lambda t: (cycle() + (Points(CELLS) >> (X, Y)), {"back": t}),
    ),
    "data weights": ([1.0, 2, 3, 4], lambda t: (cycle() + (Data(CELLS, t) >> (X, Y)), None)),
    "soft data weights": (
        [1.0, 2, 3, 4],
        lambda t: (cycle() + (Data(CELLS, t).weighted(beta=2) >> (X, Y)), None),
    ),
    "weights of lined-up data": (
        [1.0, 2, 3],
        lambda t: (cycle() + (Data([0, 1, 2], t) >> X) + (Data([0, 1, 1], t) >> Y), None),
    ),
}


@pytest.mark.parametrize("gamma", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("case", CASES)
def test_gradients_match_finite_differences(case, gamma):
    start, build = CASES[case]

    def at(numbers):
        model, attend = build(torch.tensor(numbers))
        return value(model, gamma, attend=attend, tol=1e-11)

    theta = leaf(start)
    model, attend = build(theta)
    inconsistency(model, gamma, attend=attend).value.backward()
    assert array(theta.grad) == pytest.approx(finite_difference(at, start, 1e-4), abs=1e-5)


@pytest.mark.parametrize("make", [Table, lambda t: hard(Table(t)), Factor])
def test_a_zero_entry_has_a_gradient_of_zero(make):
    theta = leaf([0.25, 0.75, 0.0])
    inconsistency(make(theta) >> X << Table(rows(0, 3))).value.backward()
    assert theta.grad.isfinite().all()
    assert theta.grad[2] == 0 != theta.grad[0]


def test_attention_of_zero_has_the_divergence_for_its_gradient():
    weight = leaf(0.0)
    model = Table([0.9, 0.1], name="p") >> Y << Point(1)
    inconsistency(model, attend={"p": weight}).value.backward()
    assert weight.grad.item() == pytest.approx(math.log(10))


@pytest.mark.parametrize(("detach", "share"), [(False, 1.0), (True, 0.5)])
def test_gradients_flow_through_logp_unless_detached(detach, share):
    theta, cells = leaf([0.3, -0.2, 1.0]), [0, 2, 2, 1]
    p = Table(logits=theta)

    def surprisal(logp):
        return -logp[p].detach() if detach else -logp[p]

    found = inconsistency(p >> X << Points(cells), attend={p: surprisal}).value
    squared = (theta.log_softmax(0)[cells] ** 2).mean()
    slopes = [array(torch.autograd.grad(loss, theta)[0]) for loss in (found, squared)]
    assert slopes[0] == pytest.approx(share * slopes[1])


def test_a_plain_optimiser_trains_only_what_asks_for_it():
    learner = Table(logits=torch.nn.Parameter(torch.zeros(3)))
    model = learner >> X << Table(rows(0, 3), name="teacher")
    optimiser = torch.optim.SGD(model.parameters(), lr=4)
    for _ in range(60):
        optimiser.zero_grad()
        inconsistency(model).value.backward()
        optimiser.step()
    assert array(learner.probs) == pytest.approx(rows(0, 3), abs=1e-4)
    assert array(model["teacher"].probs) == pytest.approx(rows(0, 3), abs=1e-15)


def test_an_infinite_value_has_a_finite_gradient():
    theta = leaf([0.0, 1.0])
    found = inconsistency(Table(theta) >> Y << Point(0)).value
    found.backward()
    assert found.item() == math.inf
    assert np.isfinite(array(theta.grad)).all()
