"""Surprisal attention against trajectory balance, written out one trajectory at a time."""

import copy
import math
import runpy
from functools import partial

import pytest
import torch
from running import EXAMPLES, printed_by

import pdgl
from pdgl import inconsistency, run
from pdgl.algorithms.gflownet import balance, gflownet, on_policy, trajectories

GRID = runpy.run_path(str(EXAMPLES / "gflownet.py"))
SIDE = 5
log_reward = partial(GRID["log_reward"], SIDE)


def walk(*actions):
    moves = torch.eye(3, 2, dtype=torch.float64)[[2, *actions]]
    return moves.cumsum(0), torch.tensor([*actions, 2])


WALKS = [walk(0, 1, 1), walk(), walk(1, 1, 1, 1, 0, 0, 0, 0), walk(0), walk(0, 1, 1), walk(1, 0)]


@pytest.fixture
def parts():
    torch.manual_seed(0)
    forward, backward = (GRID["Policy"](SIDE, ahead).double() for ahead in (True, False))
    m = gflownet(forward, backward, log_reward, [2], 3).double()
    (log_z,) = m["reward"].parameters()
    log_z.data.fill_(0.7)
    return m, forward, backward, log_z


def by_hand(forward, backward, log_z, walks, normalised):
    total = 0
    for states, actions in walks:
        delta = log_z - log_reward(states[-1:])[0]
        for t, action in enumerate(actions):
            delta = delta + forward(states[t, None])[0].log_softmax(0)[action]
            if t + 1 < len(actions):
                delta = delta - backward(states[t + 1, None])[0].log_softmax(0)[action]
        total = total + delta**2 / (len(actions) if normalised else 1)
    return total / len(walks)


def gradient(loss, m):
    parts = torch.autograd.grad(loss, list(m.parameters()), materialize_grads=True)
    return torch.cat([part.ravel() for part in parts])


@pytest.mark.parametrize("normalised", [True, False])
@pytest.mark.parametrize("walks", [WALKS, WALKS[1:2]], ids=["unequal", "one step"])
def test_the_loss_and_its_gradient(parts, normalised, walks):
    m, *own = parts
    focus = balance(m, walks, normalised=normalised)
    found = inconsistency(m + focus.context, 0, attend=focus.attend).value
    expected = by_hand(*own, walks, normalised)
    assert found.item() == pytest.approx(expected.item(), rel=1e-10)
    torch.testing.assert_close(gradient(found, m), gradient(expected, m))


def test_detached_attention_gives_half_the_gradient(parts):
    m, *own = parts
    focus = balance(m, WALKS)
    attend = {name: lambda logp, f=f: f(logp).detach() for name, f in focus.attend.items()}
    found = inconsistency(m + focus.context, 0, attend=attend).value
    torch.testing.assert_close(2 * gradient(found, m), gradient(by_hand(*own, WALKS, True), m))


def test_training_has_the_iterates_of_a_torch_loop(parts):
    m, *own = parts
    forward, backward, log_z = copy.deepcopy(own)
    policies = [*forward.parameters(), *backward.parameters()]
    adam = torch.optim.Adam([{"params": policies}, {"params": [log_z], "lr": 0.1}], lr=0.01)
    batches = [WALKS, WALKS[:3], WALKS[2:], WALKS[::2]]
    rates = {"forward": 0.01, "backward": 0.01, "reward": 0.1}
    schedule = on_policy(m, iter(batches + batches).__next__, rates)
    trace = run(m, schedule, len(batches), optimizer=torch.optim.Adam)
    for batch, value in zip(batches, trace.values, strict=True):
        adam.zero_grad()
        (loss := by_hand(forward, backward, log_z, batch, True)).backward()
        adam.step()
        assert value == pytest.approx(loss.item(), rel=1e-6)
    assert own[2].item() == pytest.approx(log_z.item(), rel=1e-6)


def test_the_attention_evaluates_each_policy_once(parts):
    m, forward, *_ = parts
    focus, calls = balance(m, WALKS), []
    whole = m + focus.context
    forward.register_forward_hook(lambda *_: calls.append(1))
    inconsistency(whole, 0)
    unattended = len(calls)
    inconsistency(whole, 0, attend=focus.attend)
    assert len(calls) == 2 * unattended + 1


def test_a_step_calls_each_policy_once_and_lowers_no_program(parts, monkeypatch):
    m, forward, backward, _ = parts
    calls = []
    for policy in forward, backward:
        policy.register_forward_hook(lambda policy, *_: calls.append(policy))
    monkeypatch.delattr("pdgl.engines.variational.plan.Survey")
    foci = [balance(m, walks, {"*ward": 0.01}) for walks in (WALKS, WALKS[:3])]
    run(m, foci, optimizer=torch.optim.Adam)
    assert calls == [forward, backward] * 2


def test_a_shared_trunk_is_that_of_both_policies():
    torch.manual_seed(0)
    trunk, *heads = (torch.nn.Linear(*sizes).double() for sizes in [(2, 4), (4, 3), (4, 3)])
    policies = [lambda _, features, head=head: head(features) for head in heads]
    shared = gflownet(*policies, log_reward, [2], 3, trunk=(trunk, 4)).double()
    apart = gflownet(*(torch.nn.Sequential(trunk, head) for head in heads), log_reward, [2], 3)
    found = []
    for m in shared, apart.double():
        focus = balance(m, WALKS)
        value = inconsistency(m + focus.context, 0, attend=focus.attend).value
        found.append((value, *torch.autograd.grad(value, list(trunk.parameters()))))
    torch.testing.assert_close(*found)


def test_the_exact_error_is_that_of_the_sampler():
    torch.manual_seed(0)
    policy = GRID["Policy"](3, True)
    ends = torch.stack([states[-1] for states, _ in GRID["walks"](policy, 10_000)])
    shares = torch.bincount((3 * ends[:, 0] + ends[:, 1]).long(), minlength=9) / len(ends)
    target = GRID["log_reward"](3, torch.cartesian_prod(*[torch.arange(3.0)] * 2)).softmax(0)
    sampled = (shares - target).abs().sum().item()
    assert GRID["l1_error"](policy) == pytest.approx(sampled, abs=0.04)


@pytest.mark.parametrize(
    "walks",
    [
        [],
        [(WALKS[0][0][:-1], WALKS[0][1][:-1])],
        [(WALKS[0][0][:-1], WALKS[0][1])],
        [(WALKS[3][0], torch.tensor([2, 2]))],
    ],
    ids=["none", "no stop", "too few states", "two stops"],
)
def test_bad_trajectories_are_refused(parts, walks):
    with pytest.raises(pdgl.Error, match="rajector"):
        balance(parts[0], walks)


def step_along(cells, actions):
    return cells + torch.eye(2)[actions]


def test_trajectories_follow_the_moves_from_their_own_starts():
    torch.manual_seed(0)
    starts = torch.randint(SIDE, (50, 2)).float()
    drawn = trajectories(GRID["Policy"](SIDE, True), step_along, starts)
    assert len({len(actions) for _, actions in drawn}) > 2
    for start, (states, actions) in zip(starts, drawn, strict=True):
        assert actions.tolist().index(2) == len(actions) - 1
        assert states.equal(torch.cat([start[None], step_along(states[:-1], actions[:-1])]))
        assert states.max() < SIDE


@pytest.mark.parametrize(
    ("policy", "count", "message"),
    [
        (lambda cells: torch.full((len(cells), 3), -math.inf), 2, "allow no action"),
        (lambda cells: torch.tensor([[0.0, math.nan, 0.0]]), 1, "NaN"),
        (lambda cells: torch.zeros(3), 2, "row of logits"),
        (lambda cells: torch.zeros(len(cells), 3), 0, "at least one"),
    ],
)
def test_a_bad_policy_is_refused(policy, count, message):
    with pytest.raises(pdgl.Error, match=message):
        trajectories(policy, step_along, torch.zeros(count, 2))


def test_a_move_in_place_is_refused():
    with pytest.raises(pdgl.Error, match="move must give a new tensor"):
        trajectories(
            lambda states: torch.tensor([[0, -math.inf]]),
            lambda states, actions: states.add_(1),
            torch.zeros(1, 1),
        )


def test_another_model_is_refused():
    with pytest.raises(pdgl.Error, match="gflownet"):
        balance(pdgl.Table() >> pdgl.Var("X", 2), WALKS)


def test_the_example(tmp_path):
    rows = [line.split() for line in printed_by("gflownet", tmp_path).splitlines()[-2:]]
    assert [row[-3] for row in rows] == ["normalised", "plain"]
    assert all(0 < float(row[-1]) < 2 for row in rows)
