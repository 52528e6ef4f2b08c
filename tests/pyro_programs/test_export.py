"""`to_pyro`, under Pyro's own inference."""

import math

import pyro
import pytest
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from pyro.infer.inspect import get_model_relations
from pytest import approx
from torch import nn
from torch.distributions import Bernoulli, Normal
from torch.nn.functional import cross_entropy

import pdgl
from pdgl import (
    PDG,
    Data,
    Gaussian,
    Guide,
    Point,
    Points,
    Real,
    Table,
    Var,
    cpd,
    deterministic,
    hard,
    inconsistency,
    to_pyro,
)

YS = torch.tensor([1.0, 2.0, 3.0, 2.0])


@pytest.fixture(autouse=True)
def fresh_store():
    with pyro.get_param_store().scope():
        torch.manual_seed(0)
        yield


class Affine(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer, self.kind = nn.Linear(1, 1), kind

    def forward(self, x):
        found = self.layer(x.float()[:, None])[:, 0]
        return Normal(found, 0.7) if self.kind is Normal else Bernoulli(logits=found)


def conjugate():
    noise = cpd(lambda mean: Normal(mean, 1.0))
    return (
        Gaussian(0.0, std=1.0)
        >> Real("Mean", shared=True)
        >> noise
        >> Real("Y")
        << Points(YS, name="ys")
    )


def beta_vae():
    X, Z = Real("X"), Real("Z")
    encoding = Points(YS, weights=[1, 2, 3, 4]) >> X >> Guide(cpd(Affine(Normal))) >> Z
    return encoding + (cpd(Normal(0.0, 1.0)).weighted(beta=3) >> Z >> cpd(Affine(Normal)) >> X)


def scored():
    X, Z, Noise = Real("X"), Var("Z", 2), Real("Noise")
    encoding = Points(YS) >> X >> Guide(cpd(Affine(Bernoulli))) >> Z
    decoding = Table([0.3, 0.7]) >> Z >> cpd(Affine(Normal)) >> Noise >> cpd(Affine(Normal)) >> X
    return encoding + decoding + (X >> Guide(cpd(Affine(Normal))) >> Noise)


def mixture(shared):
    Gap, Z, X = Real("Gap", shared=True), Var("Z", 2), Real("X")
    share = Table(logits=nn.Parameter(torch.tensor([0.0, 0.5])))
    gap = (
        Gaussian(1.0, std=1.0) >> Gap << Guide(cpd(Normal(2.0, 0.3)))
        if shared
        else Point(2.0) >> Gap
    )
    emit = (Gap, Z) >> cpd(lambda gap, z: Normal(gap * z, 1.0)) >> X
    return PDG([gap, share >> Z, emit, Points(YS) >> X], gamma=1)


def gan():
    Coin, Noise, X = Var("Coin", 2), Real("Noise"), Real("X")
    draws = (hard(Table()) >> Coin) + (hard(cpd(Normal(0.0, 1.0))) >> Noise)
    critic, even = cpd(Affine(Bernoulli)).weighted(-1), cpd(lambda x: Bernoulli(logits=0 * x))
    game = (Coin, Noise) >> deterministic(lambda coin, n: coin + n) >> X >> critic >> Coin
    return draws + game + (X >> even >> Coin)


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (conjugate, 4),
        (beta_vae, 10),
        (scored, 4),
        (lambda: mixture(True), 4),
        (lambda: mixture(False), 4),
        (gan, 1),
    ],
)
def test_the_elbo_loss_and_its_gradient_are_the_bound_summed_over_rows(make, rows):
    m = make()
    model, guide = to_pyro(m)
    elbo = Trace_ELBO(
        num_particles=10_000, vectorize_particles=True, max_plate_nesting=int(rows > 1)
    )
    loss, r = elbo.differentiable_loss(model, guide) / rows, inconsistency(m, seed=0)
    assert loss.item() == approx(r.value.item(), rel=0.02, abs=0.02)
    if learnt := [p for p in m.parameters() if p.requires_grad]:
        found, wanted = (torch.autograd.grad(value, learnt) for value in (loss, r.value))
        found, wanted = (torch.cat([g.flatten() for g in part]) for part in (found, wanted))
        assert (found - wanted).norm() <= 0.05 * wanted.norm()
    assert math.isfinite(Trace_ELBO().loss(model, guide))


def test_stock_svi_moves_the_models_own_parameters_on_replacement_rows():
    nets = nn.Linear(3, 2), nn.Linear(3, 2)
    for net in nets:  # The second has the first's names in Pyro's store.
        xs, ys = torch.randn(5, 3), torch.randint(2, (5,))
        m = Data(xs, name="xs") >> Real("X", 3) >> cpd(net) >> Var("Y", 2) << Data(ys, name="ys")
        xs, ys = torch.randn(9, 3), torch.randint(2, (9,))
        loss = cross_entropy(net(xs), ys, reduction="sum")
        expected = net.weight - 0.1 * torch.autograd.grad(loss, net.weight)[0]
        svi = SVI(*to_pyro(m), pyro.optim.SGD({"lr": 0.1}), Trace_ELBO())
        assert svi.step(xs=xs, ys=ys) == approx(loss.item(), rel=1e-5)
        assert torch.allclose(net.weight, expected, atol=1e-6)
    with pytest.raises(pdgl.Error, match="Did you mean xs"):
        svi.step(Xs=xs)
    with pytest.raises(pdgl.Error, match="line up"):
        svi.step(xs=xs)
    drawn = Predictive(to_pyro(m)[0], num_samples=2000, parallel=True)(xs=xs, ys=None)["Y"]
    assert torch.allclose(drawn.float().mean(0), net(xs).softmax(1)[:, 1], atol=0.05)


def test_predictive_draws_from_the_posterior():
    model, guide = to_pyro(conjugate())
    predict = Predictive(model, guide=guide, num_samples=1000, parallel=True)
    mean, ys = predict()["Mean"], predict(ys=None)["Y"]
    assert (mean.mean().item(), mean.var().item()) == approx((1.6, 0.2), abs=0.05)
    assert (ys.mean().item(), ys.var().item()) == approx((1.6, 1.2), abs=0.12)
    assert Predictive(model, guide=guide, num_samples=3)(ys=None)["Y"].shape == (3, 4)


def test_the_model_is_the_joint_density_so_any_guide_serves():
    model, _ = to_pyro(conjugate())
    trace = pyro.poutine.trace(pyro.condition(model, {"Mean": torch.tensor(0.5)})).get_trace()
    joint = Normal(0.0, 1.0).log_prob(torch.tensor(0.5)) + Normal(0.5, 1.0).log_prob(YS).sum()
    assert trace.log_prob_sum().item() == approx(joint.item())
    assert math.isfinite(Trace_ELBO().loss(model, AutoNormal(model)))


def test_batches_advance_and_stand_for_all_the_rows():
    m = Gaussian(0.0, std=1.0) >> Real("Y") << Points(YS, batch=2)
    model, guide = to_pyro(m)
    losses = [Trace_ELBO().differentiable_loss(model, guide).item() for _ in range(2)]
    assert losses == approx([-2 * Normal(0.0, 1.0).log_prob(y).sum().item() for y in YS.split(2)])
    alone = pyro.poutine.trace(model).get_trace().log_prob_sum()
    assert alone.item() == approx(Normal(0.0, 1.0).log_prob(YS).sum().item())


@pytest.mark.parametrize("make", [beta_vae, lambda: mixture(False)])
def test_a_rendered_model_has_the_arcs_for_edges(make):
    relations = get_model_relations(to_pyro(make())[0])
    assert "Z" in relations["sample_sample"]["X"]
    assert relations["sample_dist"]["X"] == "Normal"
    assert {"X", "Z"} <= set(relations["plate_sample"]["row"])


def test_a_draw_that_a_finite_function_reads_keeps_its_gradient():
    mean, sign = nn.Parameter(torch.tensor(0.3)), deterministic(lambda z: (z > 0).long())
    m = hard(cpd(lambda: Normal(mean, 1.0))) >> Real("Z") >> sign >> Var("C", 2)
    m = m >> cpd(lambda c: Normal(2.0 * c, 1.0)) >> Real("Y") << Point(0.0)
    elbo = Trace_ELBO(num_particles=100_000, vectorize_particles=True, max_plate_nesting=0)
    elbo.loss_and_grads(*to_pyro(m))
    density = Normal(0.0, 1.0).log_prob(mean).exp()  # The loss is 2·Φ(mean), and a constant.
    assert mean.grad.item() == approx(2 * density.item(), rel=0.05)
