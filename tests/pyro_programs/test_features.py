"""Each construct of Pyro, against Pyro's own loss or a closed form."""

import itertools
import math
from contextlib import ExitStack

import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro import poutine
from pyro.contrib import gp
from pyro.infer import TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import (
    AutoDelta,
    AutoLowRankMultivariateNormal,
    AutoMultivariateNormal,
    AutoNormal,
    AutoNormalMessenger,
)
from pyro.infer.reparam import LocScaleReparam
from pyro.nn import PyroModule, PyroParam
from pyro_programs.peer import assert_matches_pyro
from pytest import approx
from torch import nn
from torch.distributions import constraints

import pdgl
from pdgl import Point, cpd, from_pyro, inconsistency
from pdgl.pyro import params
from pdgl.pyro.distributions import PerDraw

pytestmark = pytest.mark.usefixtures("fresh_pyro")

YS = torch.tensor([1.0, 2.0, 3.0, 2.0], dtype=torch.float64)


def normal(name, *shape):
    loc = pyro.param(f"{name}_loc", lambda: torch.randn(shape))
    return dist.Normal(loc, pyro.param(f"{name}_scale", torch.ones(shape), constraints.positive))


def conjugate():
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", 4):
        pyro.sample("y", dist.Normal(mean, 1.0), obs=YS)


def guide_of_mean():
    pyro.sample("mean", normal("mean"))


def negative_log_evidence(variance):
    return -dist.MultivariateNormal(torch.zeros(4), torch.eye(4) + variance).log_prob(YS).item()


def test_with_no_guide_the_bound_meets_the_evidence():
    r = inconsistency(from_pyro(conjugate), seed=0)
    assert r.value.item() == approx(negative_log_evidence(1.0), abs=0.02)
    assert r.marginal("mean").mean.item() == approx(1.6, abs=0.02)


def test_a_second_prior_can_be_added():
    m = from_pyro(conjugate)
    r = inconsistency(m + (cpd(dist.Normal(0.0, 1.0)) >> m.variables["mean"]), seed=0)
    # N(0, 1)² = N(0, ½) / √(4π)
    assert r.value.item() == approx(
        negative_log_evidence(0.5) + math.log(4 * math.pi) / 2, abs=0.02
    )


def test_a_model_body_takes_in_the_import_and_its_gamma():
    @pdgl.model
    def beliefs():
        cpd(dist.Normal(0.0, 1.0), name="expert") >> from_pyro(conjugate).variables["mean"]

    assert (list(beliefs().arcs), beliefs().gamma) == (["mean", "data.y", "y", "expert"], 1)


def test_arguments_reach_the_model_and_a_model_may_have_no_latent_site():
    def model(ys, *, scale):
        pyro.sample("y", dist.Normal(pyro.param("loc", torch.tensor(1.0)), scale), obs=ys)

    expected = -dist.Normal(1.0, 2.0).log_prob(YS).sum().item()
    assert inconsistency(from_pyro(model, YS, scale=2.0)).value.item() == approx(expected)


def test_nested_and_sequential_plates():
    data = torch.randn(2, 3, 4)

    def program(observe):
        for i in pyro.plate("groups", 2):
            with pyro.plate(f"columns_{i}", 4):
                z = pyro.sample(f"z_{i}", dist.Normal(0.0, 1.0) if observe else normal(f"{i}", 4))
                if observe:
                    with pyro.plate(f"rows_{i}", 3):
                        pyro.sample(f"y_{i}", dist.Normal(z, 1.0), obs=data[i])

    assert_matches_pyro(lambda: program(True), lambda: program(False))


@pytest.mark.parametrize("amortised", [False, True])
def test_local_latents_under_a_subsample(amortised):
    data, net = torch.randn(30), nn.Linear(1, 1)

    def model():
        with pyro.plate("rows", 30) as rows:
            z = pyro.sample("z", dist.Normal(0.0, 1.0))
            pyro.sample("y", dist.Normal(z, 0.5), obs=data[rows])

    def guide():
        with pyro.plate("rows", 30, subsample_size=5) as rows:
            if amortised:
                loc = pyro.module("net", net)(data[rows, None])[:, 0]
            else:
                loc = pyro.param("loc", lambda: torch.randn(30), event_dim=0)
            pyro.sample("z", dist.Normal(loc, 0.3))

    assert_matches_pyro(model, guide)


def test_a_given_subsample_stays_and_is_scaled():
    def model():
        loc = pyro.param("loc", torch.tensor(0.3))
        with pyro.plate("rows", 4, subsample=torch.tensor([0, 2])) as rows:
            pyro.sample("y", dist.Normal(loc, 1.0), obs=YS[rows])

    assert "rows" not in assert_matches_pyro(model)


WEIGHTS = {
    "a scale": lambda: poutine.scale(scale=0.25),
    "scales": lambda: poutine.scale(scale=torch.tensor([1.0, 2.0, 0.5, 3.0])),
    "a mask": lambda: poutine.mask(mask=torch.tensor([True, False, True, True])),
    "all masked": lambda: poutine.mask(mask=False),
}


@pytest.mark.parametrize("weight", WEIGHTS)
def test_scales_and_masks(weight):
    def model():
        with pyro.plate("rows", 4), WEIGHTS[weight]():
            z = pyro.sample("z", dist.StudentT(3.0, 0.0, 1.0))
            pyro.sample("y", dist.Normal(z, 1.0), obs=YS)

    def guide():
        with pyro.plate("rows", 4), WEIGHTS[weight]():
            pyro.sample("z", normal("z", 4))

    assert_matches_pyro(model, guide)


def test_partly_observed_data_scores_what_was_seen():
    seen = torch.tensor([True, False, True, False])

    def model():
        with pyro.plate("rows", 4):
            pyro.sample("y", dist.Normal(0.0, 1.0), obs=YS, obs_mask=seen)

    expected = -dist.Normal(0.0, 1.0).log_prob(YS[seen]).sum().item()
    assert inconsistency(from_pyro(model), seed=0).value.item() == approx(expected, abs=0.02)


def test_factors_and_deterministic_sites():
    def model():
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        double = pyro.deterministic("double", 2 * mean)
        pyro.factor("pull", -((double - YS) ** 2).sum())
        pyro.factor("decay", -(pyro.param("weight", torch.tensor(2.0)) ** 2))

    def guide():
        mean = pyro.sample("mean", normal("mean"))
        pyro.factor("push", mean.abs(), has_rsample=True)

    m = assert_matches_pyro(model, guide)
    draws = inconsistency(m, seed=0).sample(5)
    assert list(draws["double"]) == approx([2 * float(mean) for mean in draws["mean"]])


def hierarchy():
    scale = pyro.sample("scale", dist.Gamma(2.0, 2.0))
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(4)))
    with pyro.plate("rows", 4):
        z = pyro.sample("z", dist.Normal(shares, scale))
        pyro.sample("y", dist.Normal(z, 1.0), obs=YS)


@pytest.mark.parametrize(
    "auto", [AutoNormal, AutoDelta, AutoLowRankMultivariateNormal, AutoMultivariateNormal]
)
@pytest.mark.parametrize("config", [{}, {"z": LocScaleReparam()}], ids=["plain", "decentred"])
def test_pyros_automatic_guides(auto, config):
    model = poutine.reparam(hierarchy, config)
    assert_matches_pyro(model, auto(model))


def test_a_guide_that_is_a_messenger():
    def model():
        mean = pyro.sample("mean", dist.StudentT(3.0))
        pyro.sample("y", dist.Normal(mean, 1.0), obs=YS[0])

    assert_matches_pyro(model, AutoNormalMessenger(model))


def test_a_guide_draws_from_its_present_parameters():
    def program():
        with pyro.plate("rows", 4):
            pyro.sample("z", dist.Bernoulli(logits=pyro.param("logits", torch.full((4,), -40.0))))

    m = from_pyro(program, guide=program)
    params(m, unconstrained=True)["logits"].data.neg_()
    assert inconsistency(m, seed=0).sample(3)["z"].all()


def test_a_guide_may_condition_on_its_own_draws_and_hold_a_flow():
    flow = dist.transforms.spline(2)

    def model():
        a = pyro.sample("a", dist.StudentT(4.0))
        pyro.sample("b", dist.StudentT(4.0, a, 1.0).expand([2]).to_event(1))

    def guide():
        pyro.module("flow", flow)
        a = pyro.sample("a", normal("a"))
        base = dist.Normal(a, 1.0).expand([2]).to_event(1)
        pyro.sample("b", dist.TransformedDistribution(base, [flow]))

    assert_matches_pyro(model, guide, tolerance=1e-7)


@pytest.mark.parametrize("local", [False, True])
def test_a_pyro_module_shares_its_parameters(local):
    class Model(PyroModule):
        def __init__(self):
            super().__init__()
            self.scale = PyroParam(torch.tensor(2.0), constraints.positive)
            self.net = nn.Linear(1, 1)

        def forward(self):
            pyro.sample(
                "y", dist.Normal(self.net(YS[:, None])[:, 0], self.scale).to_event(1), obs=YS
            )

    with pyro.settings.context(module_local_params=local):
        model = Model()
        m = from_pyro(model)
    assert set(m.parameters()) == set(model.parameters())
    assert params(m).keys() == {"scale", "net.weight", "net.bias"}
    assert params(m)["scale"].item() == approx(2.0)


def test_a_module_that_pyro_was_not_told_of_is_read_live_but_not_owned():
    net = nn.Linear(1, 1)
    m = from_pyro(lambda: pyro.sample("y", dist.Normal(net(YS[:1]), 1.0), obs=YS[:1]))
    with torch.no_grad():
        net.bias += 1
    assert not list(m.parameters())
    expected = -dist.Normal(net(YS[:1]), 1.0).log_prob(YS[:1]).item()
    assert inconsistency(m).value.item() == approx(expected)


def filled(x):
    out = torch.zeros(4)
    before = out + x
    out[0] = x
    out[1] += x**2
    out[2:] = out[:2].exp()
    return out.mul_(0.5) + before


def through_views(x):
    grid = x * torch.ones(2, 2) + YS.view(2, 2)
    row = grid[0]
    grid.view(-1)[::3] += x
    grid.T[1][0] = x**2
    return grid.flatten() * row.sum()


def asserted(x):
    assert x.isfinite()
    return x * YS


def stopped(x):
    with torch.no_grad():
        frozen = 3 * x
    return (frozen + x.detach() * x).expand(4)


OPERATIONS = {
    "changes in place": filled,
    "changes through views": through_views,
    "an assertion": asserted,
    "stopped gradients": stopped,
    "several results": lambda x: torch.stack([x * YS, -YS]).T.max(1).values.float().to(x),
    "a branch by where": lambda x: torch.where(x > 0, x, YS),
    "an activation in place": lambda x: nn.ReLU(inplace=True)(x + YS),
    "a selection by value": lambda x: YS[x + YS > 1.5].sum() * x + YS,
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_tensor_operations(operation):
    def model():
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(OPERATIONS[operation](mean), 1.0).to_event(1), obs=YS)

    assert_matches_pyro(model, guide_of_mean)


DISTRIBUTIONS = {
    "Beta": lambda a: dist.Beta(a, 2.0),
    "Dirichlet": lambda a: dist.Dirichlet(a + YS),
    "HalfCauchy": lambda a: dist.HalfCauchy(a),
    "LogNormal": lambda a: dist.LogNormal(a, 0.5),
    "MultivariateNormal": lambda a: dist.MultivariateNormal(a * YS, torch.eye(4) + a),
    "Uniform": lambda a: dist.Uniform(-a, 2 * a),
    "Weibull": lambda a: dist.Weibull(a, 2.0),
    "Poisson": lambda a: dist.Poisson(a),
    "affine": lambda a: dist.TransformedDistribution(
        dist.Normal(0.0, 1.0), dist.transforms.AffineTransform(a, a)
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_batch_of_draws_has_each_draws_own_distribution(name):
    def program():
        a = pyro.sample("a", dist.Gamma(2.0, 2.0))
        with pyro.plate("copies", 4):
            pyro.sample("b", DISTRIBUTIONS[name](a))

    points = torch.tensor([0.5, 1.0, 3.0, 9.0])
    batch = from_pyro(program, guide=program)["guide.b"](points.reshape(4, 1, 1))
    assert isinstance(batch, PerDraw) == (name in ("Weibull", "affine"))
    draws = batch.sample((400,))
    scores = batch.log_prob(draws).flatten(2).sum(2)
    for i, point in enumerate(points):
        alone = DISTRIBUTIONS[name](point).expand([4])
        torch.testing.assert_close(scores[:, i], alone.log_prob(draws[:, i, 0, 0]).sum(1))
        reference = alone.log_prob(alone.sample((400,))).sum(1)
        error = reference.std().item() / 200**0.5  # Of the difference of two means of 400.
        assert scores[:, i].mean().item() == approx(reference.mean().item(), abs=4 * error + 1e-9)


def test_an_enumerated_guide_is_exact():
    def model():
        with pyro.plate("rows", 4):
            z = pyro.sample("z", dist.Bernoulli(0.3))
            pyro.sample("y", dist.Normal(2 * z, 1.0), obs=YS)

    @config_enumerate
    def guide():
        with pyro.plate("rows", 4):
            pyro.sample("z", dist.Bernoulli(logits=pyro.param("logits", torch.randn(4))))

    assert_matches_pyro(model, guide, elbo=TraceEnum_ELBO(max_plate_nesting=1))


def test_a_drawn_discrete_guide_has_the_right_loss_and_gradient_on_average():
    def model():
        with pyro.plate("rows", 4):
            z = pyro.sample("z", dist.Categorical(torch.ones(3)))
            pyro.sample("y", dist.Normal(YS[z], 1.0), obs=YS)

    def guide():
        with pyro.plate("rows", 4):
            pyro.sample("z", dist.Categorical(logits=pyro.param("logits", torch.randn(4, 3))))

    exact = TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(model, config_enumerate(guide))
    m = from_pyro(model, guide=guide)
    r = inconsistency(m, samples=40_000, seed=0)
    assert r.value.item() == approx(exact.item(), abs=4 * r.stderr)
    (found,) = torch.autograd.grad(r.value, params(m, unconstrained=True)["logits"])
    (expected,) = torch.autograd.grad(exact, pyro.param("logits").unconstrained())
    # A score is at most 1, so an entry's error is at most that of the centred cost.
    torch.testing.assert_close(found, expected, rtol=0, atol=4 * r.stderr)


def test_a_site_that_mixes_a_few_hidden_entries_takes_them_all():
    def model():
        with pyro.plate("coins", 3):
            coins = pyro.sample("coins_up", dist.Bernoulli(0.4))
        pyro.sample("y", dist.Normal(coins.sum() + coins.flip(0)[:1] * YS, 1.0).to_event(1), obs=YS)

    def log_joint(coins):
        given = poutine.condition(model, {"coins_up": torch.tensor(coins)})
        return poutine.trace(given).get_trace().log_prob_sum()

    evidence = torch.stack([*map(log_joint, itertools.product([0.0, 1.0], repeat=3))]).logsumexp(0)
    assert inconsistency(from_pyro(model)).value.item() == approx(-evidence.item())


def test_rows_may_index_the_hidden_state_of_their_group():
    groups, ys = torch.randint(29, (90,)), torch.randn(90)

    def model():
        with pyro.plate("groups", 30):
            z = pyro.sample("z", dist.Categorical(torch.ones(3)))
        with pyro.plate("rows", 90):
            pyro.sample("y", dist.Normal(YS[z][groups], 1.0), obs=ys)

    by_row = dist.Normal(YS[:3], 1.0).log_prob(ys[:, None])
    evidence = (torch.zeros(30, 3).index_add(0, groups, by_row) - math.log(3)).logsumexp(1).sum()
    assert inconsistency(from_pyro(model)).value.item() == approx(-evidence.item())


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_distributions_with_inner_structure():
    def model():
        moves = pyro.sample("moves", dist.Dirichlet(torch.ones(2, 2)).to_event(1))
        sounds = dist.Normal(pyro.param("locs", torch.tensor([0.0, 2.0])), 1.0)
        pyro.sample("chain", dist.DiscreteHMM(torch.zeros(2), moves.log(), sounds), obs=YS)
        with pyro.plate("rows", 4):
            pyro.sample("mixed", dist.MixtureSameFamily(dist.Categorical(moves[0]), sounds), obs=YS)

    assert_matches_pyro(model, AutoLowRankMultivariateNormal(model))


def test_a_gaussian_process_from_pyros_own_library():
    process = gp.models.GPRegression(torch.linspace(0, 1, 4), YS, gp.kernels.RBF(1))
    assert_matches_pyro(process.model, process.guide)


def coin_mixture():
    with pyro.plate("rows", 4):
        z = pyro.sample("z", dist.Bernoulli(0.3))
        pyro.sample("y", dist.Normal(2 * z, 1.0), obs=YS)
    pyro.deterministic("count", z.sum())


def test_hidden_members_can_be_queried_and_observed():
    m = from_pyro(coin_mixture)
    joint = dist.Normal(torch.tensor([[0.0], [2.0]]), 1.0).log_prob(YS).exp()
    joint *= torch.tensor([[0.7], [0.3]])
    r = inconsistency(m)
    assert r.value.item() == approx(-joint.sum(0).log().sum().item())
    assert r.marginal("z[2]").tolist() == approx((joint[:, 2] / joint[:, 2].sum()).tolist())
    seen = inconsistency(m + (Point(1) >> m.variables["z[0]"])).value.item()
    assert seen == approx(-(joint[1, 0].log() + joint[:, 1:].sum(0).log().sum()).item())


@settings(max_examples=10)
@given(st.integers(0, 2**31), st.lists(st.sampled_from([2, 3]), min_size=1, max_size=3))
def test_random_programs_with_hidden_states_match_enumeration(seed, sizes):
    """Each finite site reads all those before it, and lies in one more plate."""
    torch.manual_seed(seed)
    pyro.clear_param_store()
    data = torch.randn(sizes[:0:-1])

    @config_enumerate
    def model():
        shift = torch.zeros(())
        with ExitStack() as plates:
            for i, size in enumerate(sizes):
                if i:
                    plates.enter_context(pyro.plate(f"plate_{i}", size))
                slope = pyro.param(f"slope_{i}", torch.randn(size))
                z = pyro.sample(f"z_{i}", dist.Categorical(logits=(1 + shift[..., None]) * slope))
                shift = shift + slope[z]
            pyro.sample("y", dist.Normal(shift, 1.0), obs=data)

    assert_matches_pyro(model, elbo=TraceEnum_ELBO(max_plate_nesting=2))
