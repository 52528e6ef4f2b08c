"""Steps with attention or parameters for each row, against the routes that take any model."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.distributions import Laplace
from torch.optim import SGD, Adam

from pdgl import (
    Error,
    Focus,
    Gaussian,
    Point,
    Points,
    Real,
    Var,
    cpd,
    deterministic,
    factor,
    inconsistency,
    run,
)
from pdgl.lir.modules import gradients_of
from pdgl.lir.step import Move
from pdgl.lir.windows import Window

X, Y, Z, Shift = Real("X", 2), Var("Y", 3), Real("Z").array(2), Real("Shift")


def observed(seed, dtype, rows=7):
    torch.manual_seed(seed)
    net, line = nn.Linear(2, 3).to(dtype), nn.Linear(2, 1).to(dtype)
    columns = torch.randn(rows, 2).to(dtype), torch.randint(3, (rows,)), torch.randn(rows, 2)
    weights = torch.rand(rows) * (torch.arange(rows) != 2) if seed % 2 else None
    m = (Points(columns, weights) >> (X, Y, Z)) + (Point(0.5, name="shift") >> Shift)
    m += X >> cpd(net, name="label") >> Y
    m += (X, Shift) >> cpd(lambda x, s: Laplace(line(x)[:, 0] + s, 1.0), name="line") >> Z
    return m + (factor(lambda y: -y.to(dtype), name="tilt").weighted(beta=2) >> Y)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "attend",
    [
        {"label": lambda logp: logp["line"].exp(), "line": lambda logp: logp["label"]},
        {"tilt": lambda logp: logp["label"].mean()},
        {"line": (lambda logp: logp["tilt"].detach(), 0.5)},
        {"label": torch.arange(7.0) - 2, "line": torch.rand(7, 2, generator=torch.Generator())},
    ],
)
def test_a_step_has_the_value_blame_and_gradient_of_a_report(seed, dtype, attend):
    m, steps = observed(seed, dtype), []
    m["shift"].requires_grad_(seed > 1)
    moving = [p for p in m.parameters() if p.requires_grad]
    result = inconsistency(m, seed % 2, attend=attend)
    gradients = torch.autograd.grad(result.value, moving)
    expected = [p.detach() - 0.1 * g for p, g in zip(moving, gradients, strict=True)]

    def schedule():
        steps.append((yield Focus(attend, dict.fromkeys(moving, 0.1), seed % 2)))

    run(m, schedule(), optimizer=SGD)
    assert steps[0].value == pytest.approx(result.value.item(), rel=1e-5)
    assert steps[0].blame == pytest.approx(dict(result.blame), rel=1e-4, abs=1e-6)
    torch.testing.assert_close([p.detach() for p in moving], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("gamma", [0, 1])
def test_logp_follows_deterministic_arcs(gamma):
    torch.manual_seed(0)
    trunk, head, calls = nn.Linear(2, 2).double(), nn.Linear(2, 3).double(), []
    Features, Sign = Real("Features", 2), Var("Sign", 2)
    xs, ys = torch.randn(6, 2).double(), torch.arange(6) % 3
    m = (Points((xs, ys)) >> (X, Y)) + (X >> deterministic(trunk) >> Features)
    m += Features >> deterministic(lambda f: (f[:, 0] > 0).long()) >> Sign
    m += (Features, Sign) >> cpd(lambda f, sign: head(f) * (1 + sign[:, None]), name="p") >> Y
    logits = head(features := trunk(xs)) * (1 + (features[:, :1] > 0))
    loss = nn.functional.cross_entropy(logits, ys, reduction="none").square().mean()
    expected = trunk.weight.detach() - 0.1 * torch.autograd.grad(loss, trunk.weight)[0]
    attend = {"p": lambda logp: -logp["p"]}
    assert inconsistency(m, gamma, attend=attend).value.item() == pytest.approx(loss.item())
    trunk.register_forward_hook(lambda *_: calls.append(1))
    trace = run(m, Focus(attend, {trunk: 0.1}, gamma), optimizer=SGD)
    assert (trace.values, calls) == (pytest.approx([loss.item()]), [1])
    torch.testing.assert_close(trunk.weight.detach(), expected)


def test_logp_needs_the_sources_of_a_deterministic_arc():
    m = (Real("Hidden", 2) >> deterministic(torch.tanh) >> X) + (Points([0, 1]) >> Y)
    m += X >> cpd(nn.Linear(2, 3), name="p") >> Y
    with pytest.raises(Error, match="needs the value of X"):
        inconsistency(m, attend={"p": lambda logp: logp["p"]})


def test_a_row_of_no_weight_may_be_impossible():
    line = nn.Linear(2, 3)
    barred = cpd(lambda x: line(x) + torch.tensor([0.0, 1.0, 1.0]).log(), name="label")
    m = (Points((torch.ones(3, 2), torch.arange(3))) >> (X, Y)) + (X >> barred >> Y)
    attend = {"label": torch.arange(3.0)}
    expected = inconsistency(m, attend=attend).value.item()
    trace = run(m, Focus(attend, {"label": 0.1}), optimizer=SGD)
    assert trace.values == pytest.approx([expected])


def test_logp_counts_as_one_batch_for_batch_norm():
    net = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 3))
    m = (Points((torch.randn(4, 2), torch.arange(4) % 3)) >> (X, Y)) + (X >> cpd(net) >> Y)
    run(m, Focus({net: lambda logp: -logp[net]}, {net: 0.1}), 2, optimizer=SGD)
    assert net[0].num_batches_tracked == 2


@pytest.mark.parametrize("optimizer", [Adam, None])
@pytest.mark.parametrize("attend", [None, {"p": lambda logp: logp["p"].exp()}])
def test_a_focus_takes_over_the_move_of_one_like_it(optimizer, attend, monkeypatch):
    def program():
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 3)).double()

        def fresh(rows, rate=0.1):
            context = Points((torch.randn(rows, 2), torch.randint(3, (rows,)))) >> (X, Y)
            return Focus(attend, {"p": rate}, context=context)

        def schedule():
            yield (held := fresh(3))
            for rows in 4, 5, 3:
                yield fresh(rows)
            yield held
            net[0].requires_grad_(False)
            yield fresh(3)
            yield fresh(3, 0.2)
            net[1] = nn.Linear(3, 3).double()
            yield fresh(3, 0.2)

        trace = run(X >> cpd(net, name="p") >> Y, schedule(), optimizer=optimizer)
        return trace.values, net.state_dict()

    moves, start = [], Move.__init__
    monkeypatch.setattr(Move, "__init__", lambda *a, **k: moves.append(start(*a, **k)))
    found = program()
    assert len(moves) == (4 if attend else 5)
    monkeypatch.setattr("pdgl.lir.prepare.form_of", lambda *_: None)
    torch.testing.assert_close(found, program(), rtol=0, atol=0)


@pytest.mark.parametrize("repeats", [1, 6])
@pytest.mark.parametrize("keys", [lambda net, i: net, lambda net, i: net[i % 2 : i % 2 + 1]])
def test_each_of_many_contexts_trains_on_its_own_rows(repeats, keys):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 3)).double()
    twin, losses = copy.deepcopy(net), []
    batches = [(torch.randn(5, 2).double(), torch.randint(3, (5,))) for _ in range(12)]

    def schedule():
        for i, batch in enumerate(batches):
            yield from [Focus(None, {keys(net, i): 0.1}, context=Points(batch) >> (X, Y))] * repeats

    trace = run(X >> cpd(net) >> Y, schedule(), optimizer=SGD)
    for i, (inputs, labels) in enumerate(batches):
        for _ in range(repeats):
            twin.zero_grad()
            (loss := nn.functional.cross_entropy(twin(inputs), labels)).backward()
            SGD(keys(twin, i).parameters(), 0.1).step()
            losses.append(loss.item())
    assert trace.values == pytest.approx(losses, rel=1e-12)


def test_contexts_with_automatic_guides_resume_bit_for_bit(tmp_path):
    def program(steps, path):
        torch.manual_seed(0)
        line, Code = nn.Linear(1, 2), Real("Code", 1)
        m = cpd(Laplace(0.0, 1.0)) >> Code >> cpd(lambda z: Laplace(line(z), 1.0), name="p") >> X
        rows = [Points(torch.randn(count, 2)) for count in (3, 4, 3, 4)]
        foci = (Focus(None, {"p": 0.1}, 1, each >> X) for each in rows)
        return run(m, foci, steps, optimizer=SGD, seed=0, checkpoint=tmp_path / path)

    program(1, "parts")
    assert program(4, "parts") == program(4, "whole")


def coded(rows=10):
    torch.manual_seed(0)
    data = Points(torch.randn(rows, 2).double(), batch=4, name="data")
    code = Gaussian(torch.randn(rows, 2), std=0.5, name="code")
    return (data >> X) + (data.index >> code >> X)


@pytest.mark.parametrize(
    ("control", "optimizer"),
    [
        (lambda code: {code: 0.05}, SGD),
        (lambda code: {code: 0.05}, Adam),
        (lambda code: {code: 0.05}, partial(SGD, weight_decay=0.1)),
        (lambda code: {code: 0.05}, None),
        (lambda code: [code.mean], None),
    ],
)
def test_a_window_of_rows_moves_as_the_whole_does(control, optimizer, monkeypatch):
    def schedule(m):
        focus = Focus(control=control(m["code"]))
        for _ in range(4):
            yield focus
            m["data"].advance()

    m = coded()
    twin = copy.deepcopy(m)
    trace = run(m, schedule(m), optimizer=optimizer)
    monkeypatch.setattr("pdgl.lir.windows._batch_of", lambda *_: None)
    expected = run(twin, schedule(twin), optimizer=optimizer)
    assert trace.values == pytest.approx(expected.values, rel=1e-5)
    assert trace.moved == pytest.approx(expected.moved, rel=1e-5, abs=1e-9)
    error = 1e-12 if optimizer else 1e-5  # A flow's solver spreads its own over all that moves.
    torch.testing.assert_close(m.state_dict(), twin.state_dict(), rtol=0, atol=error)


def test_the_gradient_is_that_of_the_batch_alone(monkeypatch):
    sizes = []

    def measured(roots, seeds, leaves, keeps_graph):
        sizes.extend(leaf.numel() for leaf in leaves)
        return gradients_of(roots, seeds, leaves, keeps_graph)

    monkeypatch.setattr("pdgl.lir.problem.gradients_of", measured)
    run(coded(1000), Focus(control={"code": 0.1}), optimizer=SGD)
    assert sizes == [8, 8]


def test_a_step_that_fails_leaves_every_row_as_it_was():
    m = coded()
    before = copy.deepcopy(m.state_dict())
    with pytest.raises(Error, match="no minimum"):
        run(m, Focus(control=["code"]))
    torch.testing.assert_close(m.state_dict(), before, rtol=0, atol=0)


def test_an_interrupt_once_the_rows_are_stored_puts_them_back(monkeypatch):
    m, store = coded(), Window.store
    before = copy.deepcopy(m.state_dict())

    def interrupted(window):
        monkeypatch.undo()
        store(window)
        raise KeyboardInterrupt

    monkeypatch.setattr(Window, "store", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(m, Focus(control={"code": 0.1}), optimizer=SGD)
    torch.testing.assert_close(m.state_dict(), before, rtol=0, atol=0)
