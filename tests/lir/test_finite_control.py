"""Finite χ: the gradient flow, and steps of torch's optimisers."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from dsl.helpers import array, leaf, rows
from scipy.integrate import solve_ivp
from scipy.special import softmax

import pdgl
from pdgl import PDG, Data, Factor, Focus, Guide, Point, Points, Table, Var, focus, run

X, Y = Var("X", 3), Var("Y", 2)
OWN, OTHER, THIRD = rows(0, 3, 3)
CELLS = [0, 2, 2, 1, 2, 0]


def integrate(field, start):
    return solve_ivp(lambda _, y: field(y), (0, 1), start, rtol=1e-10, atol=1e-10).y[:, -1]


@pytest.mark.parametrize("rates", [(0.01, 0.02), (1, 3), (200, 10), (1e6, 1e6)])
def test_two_beliefs_flow_towards_each_other(rates):
    p, q = Table(OWN), Table(OTHER)
    run(p >> X << q, Focus(control={p: rates[0], q.logits if rates[0] == 1 else q: rates[1]}))

    def field(logits):
        both, speeds = logits.reshape(2, 3), np.minimum(rates, 1000)[:, None]
        return (speeds * (softmax(both.mean(0)) - softmax(both, axis=1))).ravel()

    end = softmax(integrate(field, np.log([OWN, OTHER]).ravel()).reshape(2, 3), axis=1)
    assert array(torch.stack([p.probs, q.probs])) == pytest.approx(end, abs=1e-5)
    assert not p.logits.requires_grad
    assert p.logits.grad is None


def test_a_factor_flows_up_its_own_marginal():
    f = Factor(OWN)
    run(f >> X, Focus(control={f: 2}))
    assert array(f.log) == pytest.approx(integrate(lambda y: 2 * softmax(y), np.log(OWN)), abs=1e-5)


def test_what_has_full_control_keeps_up_with_the_flow():
    p, q = Table(OWN), Table(OTHER)
    run(p >> X << q << Table(THIRD), Focus(control={p: 2, q: math.inf}))
    end = integrate(lambda y: 2 * (softmax((y + np.log(THIRD)) / 2) - softmax(y)), np.log(OWN))
    assert array(p.probs) == pytest.approx(softmax(end), abs=1e-5)
    assert array(q.probs) == pytest.approx(softmax((end + np.log(THIRD)) / 2), abs=1e-5)


@pytest.mark.parametrize("optimizer", [None, partial(torch.optim.AdamW, weight_decay=0.1)])
def test_zeros_and_uncontrolled_slots_are_kept(optimizer):
    p = Table([[0.5, 0.5, 0], OWN, THIRD])
    model = p >> X.array(3) << Table(OTHER)
    before = p.logits.clone()
    run(model, Focus(control={p[0]: 0.1, p[2]: 0.2}), steps=3, optimizer=optimizer)
    assert p.probs[0, 2] == 0
    assert (p.logits != before).tolist() == [[True, True, False], [False] * 3, [True] * 3]


@pytest.mark.parametrize(
    "optimizer",
    [torch.optim.SGD, torch.optim.Adam, partial(torch.optim.SGD, momentum=0.9), torch.optim.LBFGS],
)
def test_an_optimiser_gives_torchs_iterates_over_batches_and_runs(optimizer):
    p, twin = Table(OWN), leaf(np.log(OWN))
    model = p >> X << Points(CELLS, batch=3)
    for _ in range(2):
        run(model, Focus({p: 2}, control={p: 0.05}), steps=2, optimizer=optimizer)

    stepper = optimizer([twin], lr=0.05)
    for batch in [CELLS[:3], CELLS[3:]] * 2:

        def loss(batch=batch):
            stepper.zero_grad()
            found = -2 * twin.log_softmax(0)[batch].mean()
            found.backward()
            return found

        stepper.step(loss)
    assert array(p.logits) == pytest.approx(array(twin), abs=1e-7)


def test_state_persists_though_each_focus_and_its_rate_are_new():
    p, twin = Table(OWN), leaf(np.log(OWN))

    @focus
    def annealed():
        for rate in 0.3, 0.2, 0.1:
            yield Focus(control={p: rate}, optimizer=partial(torch.optim.SGD, momentum=0.5))

    run(p >> X << Point(1), annealed())
    stepper = torch.optim.SGD([twin], momentum=0.5)
    for stepper.param_groups[0]["lr"] in 0.3, 0.2, 0.1:
        stepper.zero_grad()
        (-twin.log_softmax(0)[1]).backward()
        stepper.step()
    assert array(p.logits) == pytest.approx(array(twin))


def test_each_slot_has_its_own_learning_rate():
    p = Table(logits=np.zeros((2, 2)))
    model = p >> Y.array(2) << Point([0, 0])
    run(model, Focus(control={p: 0.2, p[1]: 0.6}, optimizer=torch.optim.SGD))
    assert array(p.logits) == pytest.approx(np.array([[0.1, -0.1], [0.3, -0.3]]))


def test_disbelief_climbs():
    p = Table()
    run(p >> Y << Point(0), Focus({p: -1}, control={p: 1}, optimizer=torch.optim.SGD))
    assert array(p.probs) == pytest.approx(softmax([-0.5, 0.5]))


@pytest.mark.parametrize("detach", [False, True])
def test_attention_follows_logp_along_the_flow(detach):
    p = Table(OWN)

    def surprisal(logp):
        return -logp[p].detach() if detach else -logp[p]

    run(p >> X << Points(CELLS), Focus({p: surprisal}, control={p: 1}))

    def field(logits):
        probs = softmax(logits)
        pull = -np.log(probs[CELLS]) @ (np.eye(3)[CELLS] - probs) / len(CELLS)
        return pull if detach else 2 * pull

    assert array(p.probs) == pytest.approx(softmax(integrate(field, np.log(OWN))), abs=1e-5)


@pytest.mark.parametrize("kind", [Data, Points])
def test_a_per_row_parameter_moves_on_its_own_row(kind):
    data, q, emit = kind([0, 2, 1, 1], weights=[1, 2, 3, 4], batch=2), Table(), rows(1, 2, 3)
    parts = [Table() >> Y >> Table(emit) >> X << data, data.index >> Guide(q) >> Y]
    data.advance()
    run(PDG(parts, gamma=1), Focus(control={q: 1}, optimizer=torch.optim.SGD))
    logs = np.log(emit[:, 1])
    moved = softmax((logs - logs.mean()) / 2)
    assert array(q.probs) == pytest.approx(np.array([[0.5, 0.5]] * 2 + [moved] * 2), abs=1e-6)
    assert data.batches_done == 1


@pytest.mark.parametrize("rate", [1, 1000])
def test_there_is_no_flow_from_an_infinite_value(rate):
    p = Table([1, 0], name="p")
    with pytest.raises(pdgl.Error, match=r"no gradient.*Full control"):
        run(p >> Y << Point(1), Focus(control={p: rate}))


def test_weights_count_across_batches():
    p = Table()
    model = p >> Var("Coin", 2) << Data([0, 1], weights=[1, 9], batch=1)
    run(model, Focus(control={p: 0.2}), steps=200, optimizer=torch.optim.SGD)
    assert p.probs[1].item() == pytest.approx(0.9, abs=0.01)
