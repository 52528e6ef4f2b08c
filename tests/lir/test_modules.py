"""Finite control of cpds that are not tables: what moves, how far, and what is left alone."""

import copy
import gc
import math
import weakref
from functools import partial

import pytest
import torch
from lir.networks import X, Y, assert_same, changed, classifier, examples, network, state, train
from scipy.integrate import solve_ivp
from torch import nn
from torch.distributions import Normal
from torch.nn.functional import cross_entropy
from torch.optim import LBFGS, SGD, Adagrad, Adam
from torch.utils.data import DataLoader, TensorDataset

import pdgl
from pdgl import PDG, Data, Focus, Gaussian, Guide, Point, Points, Real, Table, Var, cpd, run

XS, YS = examples()
Z = Real("Z")


def entropy_of(net, rows=slice(None)):
    return lambda: cross_entropy(net(XS[rows]), YS[rows])


def test_a_large_module_gets_adams_iterates_from_the_fused_kernel():
    net = network(nn.Linear(5, 30_000), nn.Linear(30_000, 5)).double()
    twin, start, xs = copy.deepcopy(net), state(net), XS.double()
    trace = run(classifier(net, xs, YS), Focus(control={"p": 1e-3}), optimizer=Adam)
    moved = max((t - start[name]).abs().max().item() for name, t in net.state_dict().items())
    train(Adam(twin.parameters(), lr=1e-3), [lambda: cross_entropy(twin(xs), YS)])
    assert_same(net, twin, 1e-9)
    assert trace.moved == [moved]


@pytest.mark.parametrize("optimizer", [SGD, Adam, Adagrad, partial(LBFGS, max_iter=3)])
def test_an_optimiser_gives_torchs_iterates(optimizer):
    net = network()
    twin, model = copy.deepcopy(net), classifier(net, XS, YS, batch=6)
    stepper = optimizer(twin.parameters(), lr=0.1)
    for rows in [slice(6), slice(6, 12)] * 2:
        expected, start = entropy_of(twin, rows)().item(), state(twin)
        trace = run(model, Focus(control={"p": 0.1}), optimizer=optimizer)
        train(stepper, [entropy_of(twin, rows)])
        assert_same(net, twin, 1e-5)
        moved = max((t - start[name]).abs().max().item() for name, t in twin.state_dict().items())
        assert (trace.values[0], trace.moved[0]) == pytest.approx((expected, moved), abs=1e-5)


def test_a_loader_gives_its_batches_in_turn():
    net = network()
    twin, loader = copy.deepcopy(net), DataLoader(TensorDataset(XS, YS), batch_size=5)
    model = (Data(loader) >> (X, Y)) + (X >> cpd(net) >> Y)
    run(model, Focus(control={net: 0.1}), steps=4, optimizer=SGD)
    batches = slice(5), slice(5, 10), slice(10, 12), slice(5)
    train(SGD(twin.parameters(), lr=0.1), [entropy_of(twin, rows) for rows in batches])
    assert_same(net, twin)


def test_each_parameter_keeps_its_state_from_one_focus_to_another():
    net = network()
    twin = copy.deepcopy(net)
    foci = [Focus(control={"p": 0.1}), Focus(control={net[0]: 0.1}), Focus(control={"p": 0.1})]
    run(classifier(net, XS, YS), foci, optimizer=Adam)
    stepper = Adam(twin.parameters(), lr=0.1)
    for last_layer_moves in True, False, True:
        twin[2].requires_grad_(last_layer_moves)
        train(stepper, [entropy_of(twin)])
    assert_same(net, twin, 1e-5)


def test_a_parameter_overrides_its_cpd_and_a_table_moves_beside_them():
    net, table = network(), Table()
    twin, logits = copy.deepcopy(net), torch.zeros(3, requires_grad=True)
    model = classifier(net, XS, YS) + (table >> Y)
    control = {net[0].weight: 0.3, net[0].bias: 0, "p": 0.1, table: 0.1}
    run(model, Focus(control=control, gamma=1), steps=2, optimizer=SGD)
    groups = [{"params": [twin[0].weight], "lr": 0.3}, {"params": [*twin[2].parameters(), logits]}]
    both = lambda: entropy_of(twin)() - logits.log_softmax(0)[YS].mean()  # noqa: E731
    train(SGD(groups, lr=0.1), [both] * 2)
    assert_same(net, twin)
    assert table.probs.tolist() == pytest.approx(logits.softmax(0).tolist())


@pytest.mark.parametrize("control", [["p"], ["p", "q"]])
def test_a_shared_layer_moves_once_on_its_whole_gradient(control):
    net = network()
    pair = nn.ModuleList([net, nn.Sequential(net[0], nn.Linear(5, 3))])
    twins = copy.deepcopy(pair)
    model = classifier(net, XS, YS) + (X >> cpd(pair[1], name="q") >> Y)
    run(model, Focus(control=dict.fromkeys(control, 0.1)), optimizer=SGD)
    stepper = SGD((twins if "q" in control else twins[0]).parameters(), lr=0.1)
    train(stepper, [lambda: entropy_of(twins[0])() + entropy_of(twins[1])()])
    assert_same(pair, twins)
    assert "q" in control or pair[1][1].weight.equal(twins[1][1].weight)


class Watched(nn.Linear):
    def forward(self, x):
        self.was_followed = self.weight.requires_grad
        return super().forward(x)


@pytest.mark.parametrize(
    ("optimizer", "mode"),
    [(None, torch.no_grad), (Adam, torch.enable_grad), (Adam, torch.inference_mode)],
)
def test_only_what_is_controlled_is_touched(optimizer, mode):
    net = network(Watched(5, 5))
    net[0].weight.requires_grad_(False)
    net[0].weight.grad = marker = torch.ones(5, 4)
    before, model = state(net), classifier(net, XS, YS)
    with mode():
        run(model, Focus(control={net[0].weight: 0.1}), steps=2, optimizer=optimizer)
    assert changed(net, before) == ["0.weight"]
    assert not net[1].was_followed
    assert [p.requires_grad for p in net.parameters()] == [False] + [True] * 5
    assert [p.grad is None for p in net.parameters()] == [False] + [True] * 5
    assert net[0].weight.grad is marker
    assert marker.eq(1).all()


@pytest.mark.parametrize("optimizer", [None, SGD, partial(LBFGS, max_iter=3)])
def test_batch_norm_learns_once_a_step_and_only_under_control(optimizer):
    net = network(nn.BatchNorm1d(5))
    twin, model, before = copy.deepcopy(net), classifier(net, XS, YS), state(net)
    surprise = Focus({"p": lambda logp: 1.0}, control={net[3]: 0.1})
    run(model, [Focus(), Focus(control={net[3]: 0.1}), surprise], optimizer=optimizer)
    assert changed(net, before) == ["3.weight", "3.bias"]
    run(model, Focus(control={"p": 0.5}), optimizer=optimizer)
    twin(XS)
    torch.testing.assert_close(list(net.buffers()), list(twin.buffers()))


@pytest.mark.parametrize(
    ("dtype", "rate", "error"),
    [(torch.float64, 3, 1e-5), (torch.float32, 30, 1e-3), (torch.float32, 1e6, 1e-3)],
)
def test_a_network_follows_the_flow(dtype, rate, error):
    xs, ys = examples(60, dtype)
    torch.manual_seed(0)
    net = nn.Linear(4, 3, bias=False).to(dtype)

    def field(_, weights):
        logits = xs.double() @ torch.tensor(weights).view(3, 4).T
        return -rate * ((logits.softmax(1) - torch.eye(3)[ys]).T @ xs.double()).ravel().numpy() / 60

    start = net.weight.detach().double().ravel().numpy().copy()
    end = solve_ivp(field, (0, 1), start, "LSODA", rtol=1e-9, atol=1e-10).y[:, -1]
    run(classifier(net, xs, ys), Focus(control={"p": rate}))
    assert net.weight.ravel().tolist() == pytest.approx(end, abs=error)


def test_dropout_is_fixed_along_a_flow():
    net, masks = network(nn.Dropout()), set()
    net[1].register_forward_hook(lambda _, __, out: masks.add((out == 0).numpy().tobytes()))
    run(classifier(net, XS, YS), Focus(control={"p": 1}), steps=2, seed=0)
    assert len(masks) == 2


def test_a_flow_slides_along_a_kink(monkeypatch):
    monkeypatch.setattr("pdgl.lir.flow._PATIENCE", 20)
    point, V = Point([0.1, 0.0]), Real("V", 2)
    valley = pdgl.factor(lambda v: v[:, 1] - (v[:, 0] - v[:, 1] / 2).abs())
    run(point >> V << valley, Focus(control={point: 0.2}))
    # It reaches the floor at time 2/7, and then moves along it at 0.2·(0.4, 0.8).
    assert point.value.tolist() == pytest.approx([0.1, 0.2], abs=0.003)


def test_a_flow_that_overshoots_into_nan_takes_shorter_steps():
    point = Point(1.0)
    barrier = pdgl.factor(lambda z: z.log() - 10 * z)
    run(point >> Z << barrier, Focus(control={point: 1}))
    assert point.value.item() == pytest.approx(0.1, abs=1e-5)


@pytest.mark.parametrize("optimizer", [None, partial(torch.optim.AdamW, weight_decay=0.5)])
def test_part_of_a_gaussian_moves_alone(optimizer):
    g = Gaussian([1.0, 2.0, 3.0], std=[1.0, 1.0, 1.0])
    model = g >> Z.array(3) << Point([0.0, 0.0, 0.0])
    run(model, Focus(control={g[0]: 0.1, g[2]: 0.2}), optimizer=optimizer)
    assert (g.mean != torch.tensor([1, 2, 3])).tolist() == [True, False, True]
    assert (g.std[1], g.mean[0] < 1, g.mean[2] < 3) == (1, True, True)


def test_problems_together_see_the_same_parameters():
    a, b = (Point(value, name=name) for value, name in [(1.0, "a"), (3.0, "b")])
    model = a >> Z >> Gaussian(0.0, std=1.0, weights=1.0) >> Real("W") << b
    pulls = [Focus(control={point: 0.25}, optimizer=SGD) for point in (a, b)]
    run(model, pdgl.together(*pulls))
    assert [a.value.item(), b.value.item()] == pytest.approx([1.5, 2.5])
    with pytest.raises(pdgl.Error, match="both control a's value"):
        run(model, pdgl.together(pulls[0], pulls[0]))


def test_members_of_a_gaussian_go_together():
    g = Gaussian([1.0, 2.0, 3.0], std=[1.0, 1.0, 1.0])
    model = g >> Z.array(3) << Point([0.0, 0.0, 0.0], name="seen")
    each = pdgl.together(lambda i: Focus([g[i], "seen"], {g[i]: 0.5}, optimizer=SGD), [0, 2])
    run(model, each)
    assert g.mean.tolist() == pytest.approx([0.5, 2, 1.5])


def test_a_gaussian_for_each_row_moves_on_its_own_row():
    data, means = Points([1.0, 2.0, 3.0, 4.0], batch=2), nn.Parameter(torch.zeros(4))
    model = (data >> Z) + (data.index >> Gaussian(means, std=1.0) >> Z)
    data.advance()
    run(model, Focus(control={means: 0.5}), optimizer=SGD)
    assert (means.tolist(), data.batches_done) == (pytest.approx([0, 0, 1.5, 2]), 1)


class Faulty(nn.Linear):
    fault = None

    def forward(self, x):
        out = super().forward(x)
        if self.fault == "raises":
            raise ValueError("out of order")
        return {None: out, "value": out * math.nan, "gradient": out + (0 * out).sqrt()}[self.fault]


@pytest.mark.parametrize("optimizer", [None, Adam])
@pytest.mark.parametrize(
    ("fault", "message"),
    [("raises", r"\bp\b.*out of order"), ("value", r"\bp\b.*NaN"), ("gradient", "p's 0.weight")],
)
def test_a_failed_step_might_never_have_happened(fault, message, optimizer):
    net = network(nn.BatchNorm1d(5), Faulty(5, 5))
    model, step = classifier(net, XS, YS, batch=6), Focus(control={"p": 0.1}, optimizer=optimizer)
    twin = copy.deepcopy(model)
    run(model, step)
    net[2].fault, before = fault, state(model)
    with pytest.raises(pdgl.Error, match=message):
        run(model, step)
    assert changed(model, before) == []
    net[2].fault = None
    run(model, step)
    run(twin, step, steps=2)
    assert_same(model, twin, 0)


def test_an_update_that_overflows_is_undone_and_forgotten():
    net, table, heavy = network(), Table(), partial(SGD, momentum=0.9)
    model = (table >> Y) + classifier(net, XS, YS)
    before, twin = state(model), copy.deepcopy(net)
    with pytest.raises(pdgl.Error, match=r"made p's \d.\w+ infinite or NaN"):
        run(model, Focus({"p": 1e4}, control={table: 0.1, "p": 1e38}), optimizer=heavy)
    assert changed(model, before) == []
    run(model, Focus(control={"p": 0.1}), optimizer=heavy)
    train(heavy(twin.parameters(), lr=0.1), [entropy_of(twin)])
    assert_same(net, twin)


@pytest.mark.parametrize("control", [{}, {"p": 0.1}])
def test_a_step_has_blame_but_no_graph(control):
    class Witness:
        """It lives as long as the node of the graph that it is put on."""

    def mark(_, __, out):
        if out.grad_fn is not None:
            out.grad_fn.metadata["witness"] = witness = Witness()
            witnesses.append(weakref.ref(witness))

    def watched():
        steps.append((yield Focus(control=control, optimizer=SGD)))

    net, steps, witnesses = network(), [], []
    expected, model = entropy_of(net)().item(), classifier(net, XS, YS)
    net.register_forward_hook(mark)
    run(model, watched())
    gc.collect()
    assert [witness() for witness in witnesses] == [None] * len(control)
    assert steps[0].blame["p"] == pytest.approx(expected, abs=1e-6)
    assert steps[0].settled == (not control)


def shares_with_a_table():
    net = nn.Linear(4, 3)
    return classifier(net, XS, YS) + (Table(logits=net.bias, name="t") >> Y)


@pytest.mark.parametrize(
    ("model", "control", "message"),
    [
        (lambda: Point(1.0) >> Z << cpd(lambda: Normal(0, 1), name="f"), ["f"], "no parameters"),
        (lambda: classifier(network(), XS, YS), [nn.Linear(1, 1)], "must be a parameter"),
        (lambda: classifier(nn.LazyLinear(3), XS, YS), {"p": 1}, "lazy layer"),
        (shares_with_a_table, {"p": 1}, "hold one parameter"),
        (shares_with_a_table, {"t": 1}, "hold one parameter"),
        (lambda: classifier(network(), XS, YS) + (Guide(name="q") >> Y), {"q": 1}, "exact"),
    ],
)
def test_bad_control(model, control, message):
    with pytest.raises(pdgl.Error, match=message):
        run(model(), Focus(control=control))


def test_only_hidden_finite_values_need_a_stated_gamma():
    K, g = Var("K", 2), Gaussian([-1.0, 1.0], std=1.0, name="g")
    likelihood, step = K >> g >> Z << Points([0.5, 1.5]), Focus(control={g: 0.1}, optimizer=SGD)
    with pytest.raises(pdgl.Error, match="leaves K hidden"):
        run(PDG([Table() >> K, likelihood]), step)
    encoder = Z >> Guide(lambda z: torch.stack([-z, z], -1)) >> K
    assert run(PDG([Table() >> K, likelihood, encoder]), step).moved[0] > 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_seeded_run_on_cuda_leaves_its_generator_alone():
    nets, generator = [network(nn.Dropout()) for _ in range(2)], torch.cuda.get_rng_state()
    for net in nets:
        run(classifier(net, XS, YS).cuda(), Focus(control={"p": 0.1}), 3, optimizer=Adam, seed=0)
    assert torch.cuda.get_rng_state().equal(generator)
    assert_same(*nets)
