"""Where every real variable is observed, the answer is exact."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.distributions import Bernoulli, Categorical, Normal
from torch.nn.functional import cross_entropy, one_hot

import pdgl
from pdgl import (
    PDG,
    Data,
    Gaussian,
    Point,
    Points,
    Real,
    Table,
    Var,
    cpd,
    deterministic,
    factor,
    hard,
    inconsistency,
    independent,
)


def gradients(value, parameters):
    return torch.cat([g.flatten() for g in torch.autograd.grad(value, list(parameters))])


@pytest.mark.parametrize("engine", [None, "finite"])
def test_a_classifier_scores_its_cross_entropy_less_what_equal_inputs_leave_open(engine):
    torch.manual_seed(0)
    xs, ys, net = torch.randn(6, 20), torch.tensor([0, 1, 2, 0, 1, 2]), nn.Linear(20, 3)
    xs[1] = xs[0]
    m = Data(xs) >> Real("X", 20) >> cpd(net, name="p") >> Var("Y", 3) << Data(ys)
    r, loss = inconsistency(m, engine=engine), cross_entropy(net(xs), ys)
    assert r.kind == "certified"
    assert (r.value.item(), r.blame["p"]) == approx([loss.item() - math.log(2) / 3] * 2, abs=1e-6)
    assert torch.allclose(
        gradients(r.value, net.parameters()), gradients(loss, net.parameters()), atol=1e-6
    )
    assert inconsistency(m, 1, engine=engine).value.item() == approx(loss.item(), abs=1e-6)
    assert r.marginal("Y").tolist() == approx([1 / 3] * 3)


@pytest.mark.parametrize("seed", range(12))
def test_a_network_on_reals_equals_the_table_that_it_computes(seed):
    """A one-hot real with a linear layer is a finite variable with a table."""
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    states, labels = random.integers(3, size=8), random.integers(-1, 2, size=8).astype(float)
    labels[labels < 0] = math.nan
    net, gamma = nn.Linear(3, 2, bias=False).double(), float(random.choice([0, 0.5, 1]))
    rows, beta = (Data, Points)[seed % 2], float(random.choice([1, 3]))
    Y, Z = Var("Y", 2), Var("Z", 2)
    rest = (Y >> Table.random(seed) >> Z << Table([0.2, 0.8])) + (rows(labels) >> Y)
    neural = (
        rows(one_hot(torch.tensor(states), 3).double()) >> Real("X", 3) >> cpd(net).weighted(beta)
    )
    tabular = rows(states) >> Var("X", 3) >> Table(logits=net.weight.T).weighted(beta)
    found, wanted = (inconsistency((chain >> Y) + rest, gamma) for chain in (neural, tabular))
    assert found.kind == "certified"
    assert found.value.item() == approx(wanted.value.item(), abs=1e-5)
    assert torch.allclose(*(gradients(r.value, [net.weight]) for r in (found, wanted)), atol=1e-5)
    assert torch.allclose(found.marginal(Y, Z), wanted.marginal(Y, Z), atol=1e-5)


def test_a_hidden_markov_model_with_gaussian_emissions_scores_its_likelihood():
    torch.manual_seed(0)
    xs, means = (
        torch.randn(5, 30, dtype=torch.float64),
        nn.Parameter(torch.tensor([-1.0, 1.0]).double()),
    )
    move = torch.tensor([[0.9, 0.1], [0.3, 0.7]], dtype=torch.float64)
    Z, X = Var("Z", 2).array(30), Real("X").array(30)
    emit = cpd(lambda z: Normal(means[z], 0.8))
    m = PDG(
        [Table() >> Z[0], Z[:-1] >> Table(move) >> Z[1:], Z >> emit >> X, Data(xs) >> X], gamma=1
    )
    likely = Normal(means, 0.8).log_prob(xs[..., None]).exp()
    forward = likely[:, 0] / 2
    for t in range(1, 30):
        forward = forward @ move * likely[:, t]
    r, expected = inconsistency(m), -forward.sum(1).log().mean()
    assert r.kind == "certified"
    assert r.value.item() == approx(expected.item())
    assert torch.allclose(gradients(r.value, [means]), gradients(expected, [means]))


def test_queries_of_a_mixture_reach_its_reals_and_what_follows_from_them():
    xs = torch.tensor([-2.0, 0.5, 3.0], dtype=torch.float64)
    Z, X, Echo = Var("Z", 2), Real("X"), Real("Echo")
    m = Table() >> Z >> Gaussian([-1.0, 1.0], std=1.0) >> X << Data(xs)
    r = inconsistency(m + (X >> Gaussian(0.0, std=0.01, weights=1.0) >> Echo), gamma=1, seed=0)
    high = (2 * xs).sigmoid()
    assert r.marginal(Z)[1].item() == approx(high.mean().item())
    assert r.marginal(X, given={Z: 1}).mean.item() == approx((high @ xs / high.sum()).item())
    draws = r.sample(4000)
    assert (draws["Echo"] - draws["X"]).abs().max() < 0.1
    assert draws["Z"][draws["X"] == 0.5].double().mean().item() == approx(high[1].item(), abs=0.05)
    assert set(r.marginals()) == {"Z", "X", "Echo"}


def test_a_point_gives_the_forward_pass():
    torch.manual_seed(0)
    x, body, head = torch.randn(4), nn.Linear(4, 5), nn.Linear(5, 3)
    m = Point(x) >> Real("X", 4) >> deterministic(body) >> Real("H", 5) >> cpd(head) >> Var("Y", 3)
    r = inconsistency(m + (Real("H", 5) >> cpd(lambda h: Normal(h.sum(1), 2.0)) >> Real("S")))
    assert (r.value.item(), r.kind) == (0, "certified")
    assert torch.allclose(r.marginal("Y").float(), head(body(x)).softmax(0))
    assert torch.allclose(r.marginal("H").mean, body(x))
    assert torch.allclose(r.marginal("S").mean, body(x).sum())


def test_a_factor_that_is_a_function_equals_its_table():
    A, B = Var("A", 2), Var("B", 3)
    weight = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    r = inconsistency(A >> factor(lambda a, b: weight * a * b - b) >> B)
    log = weight * torch.outer(torch.arange(2), torch.arange(3)) - torch.arange(3)
    assert r.value.item() == approx(-log.logsumexp((0, 1)).item())
    assert torch.allclose(r.marginal(A, B), log.flatten().softmax(0).reshape(2, 3))
    assert gradients(r.value, [weight]) == approx(gradients(-log.logsumexp((0, 1)), [weight]))


@pytest.mark.parametrize("claim", [Categorical(torch.tensor([1.0, 0.0])), Bernoulli(0.0)])
def test_a_zero_is_not_clamped(claim):
    assert inconsistency(cpd(claim) >> Var("X", 2) << Point(1)).value == math.inf


def test_independence_stops_hard_arcs_from_conspiring():
    A, B, Same = Var("A", 2), Var("B", 2), Var("Same", 2)
    logits = torch.tensor([0.0, 0.5], dtype=torch.float64, requires_grad=True)
    coins = hard(Table([0.4, 0.6])) >> A, hard(cpd(lambda: logits)) >> B
    rest = (A, B) >> deterministic(torch.eq) >> Same << Table([0.1, 0.9])
    r = inconsistency(independent(*coins) + rest)
    same = logits.softmax(0) @ logits.new_tensor([0.4, 0.6])
    expected = same * (same / 0.9).log() + (1 - same) * ((1 - same) / 0.1).log()
    assert r.kind == "certified"
    assert r.value.item() == approx(expected.item(), abs=1e-6)
    assert torch.allclose(gradients(r.value, [logits]), gradients(expected, [logits]), atol=1e-5)
    assert inconsistency(PDG(coins) + rest).value.item() == approx(0, abs=1e-5)


def test_separate_data_sets_add_their_losses():
    torch.manual_seed(0)
    net, parts, losses = nn.Linear(2, 2), [], []
    for name, count in ("a", 5), ("b", 3):
        xs, ys = torch.randn(count, 2), torch.randint(2, (count,))
        X, Y = Real(f"X{name}", 2), Var(f"Y{name}", 2)
        parts.append(Data(xs, index=name) >> X >> cpd(net) >> Y << Data(ys, index=name))
        losses.append(cross_entropy(net(xs), ys).item())
    r = inconsistency(PDG(parts))
    assert (r.value.item(), r.kind) == (approx(sum(losses), abs=1e-5), "certified")


def test_soft_rows_of_reals_are_reweighted():
    xs = torch.tensor([0.0, 1.0, 3.0], dtype=torch.float64)
    data = Data(xs)
    r = inconsistency(data.weighted(beta=1) >> Real("X") << Gaussian(0.0, std=1.0))
    log = Normal(0.0, 1.0).log_prob(xs)
    assert r.value.item() == approx(math.log(3) - log.logsumexp(0).item(), abs=1e-6)
    assert torch.allclose(r.marginal(data.index), log.softmax(0), atol=1e-6)


def test_the_finite_engine_names_the_real_that_it_cannot_take():
    m = Gaussian(0.0, std=1.0) >> Real("Level") << Gaussian(1.0, std=1.0)
    with pytest.raises(pdgl.Error, match="Level is hidden"):
        inconsistency(m, engine="finite")


@pytest.mark.parametrize("gamma", [0, 1])
def test_a_missing_number_that_only_its_own_arc_touches_costs_nothing(gamma):
    xs, ys = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([2.0, 5.0, math.nan])
    slope = torch.tensor(2.0, requires_grad=True)
    m = Data(xs) >> Real("X") >> cpd(lambda x: Normal(slope * x, 0.5)) >> Real("Y") << Data(ys)
    r = inconsistency(m, gamma, seed=0)
    expected = -Normal(slope * xs[:2], 0.5).log_prob(ys[:2]).sum() / 3
    assert (r.value.item(), r.kind) == (approx(expected.item()), "certified")
    assert torch.allclose(gradients(r.value, [slope]), gradients(expected, [slope]))
    draws = r.sample(3000)
    assert draws["Y"][draws["X"] == 2].unique().tolist() == [5]
    assert draws["Y"][draws["X"] == 3].std().item() == approx(0.5, rel=0.1)


def test_a_mixture_with_missing_numbers_is_exact():
    xs = torch.tensor([[0.5, math.nan], [1.0, -2.0]], dtype=torch.float64)
    Z, X = Var("Z", 2), Real("X").array(2)
    r = inconsistency(Table() >> Z >> Gaussian([-1.0, 1.0], std=1.0) >> X << Data(xs), gamma=1)
    log = Normal(xs.new_tensor([-1, 1]), 1.0, validate_args=False).log_prob(xs[..., None]).nansum(1)
    assert r.kind == "certified"
    assert r.value.item() == approx(math.log(2) - log.logsumexp(1).mean().item())


@pytest.mark.parametrize("engine", [None, "variational"])
def test_a_prior_on_a_shared_point_counts_once_among_the_rows(engine):
    ys, mean = torch.tensor([1.0, 2.0, 3.0, 2.0]), torch.tensor(1.5, requires_grad=True)
    Mean, Z, Y = Real("Mean", shared=True), Var("Z", 2), Real("Y")
    m = (Point(mean) >> Mean << cpd(Normal(0.0, 1.0), name="prior")) + (Table() >> Z)
    m += (Mean, Z) >> cpd(lambda mean, z: Normal(mean, 1.0)) >> Y << Points(ys)
    r, prior = inconsistency(m, 1, engine=engine), -Normal(0.0, 1.0).log_prob(mean) / 4
    expected = prior - Normal(mean, 1.0).log_prob(ys).mean()
    assert (r.value.item(), r.blame["prior"]) == approx((expected.item(), prior.item()))
    assert torch.allclose(gradients(r.value, [mean]), gradients(expected, [mean]))


def test_a_function_may_return_a_constant():
    m = (
        Data(torch.ones(2, 3).cumsum(0))
        >> Real("X", 3)
        >> cpd(lambda x: torch.zeros(2))
        >> Var("Y", 2)
    )
    assert inconsistency(m << Data([0, 1])).value.item() == approx(math.log(2))
