"""Steps on models that need draws, and their automatic guides."""

import copy
import math

import pytest
import torch
from lir.networks import assert_same, changed, state, train
from torch import nn
from torch.distributions import Normal, Poisson, constraints, kl_divergence
from torch.optim import LBFGS, SGD, Adam

import pdgl
from pdgl import PDG, Focus, Gaussian, Guide, Points, Real, Table, Var, cpd, run

X, Z = Real("X", 3), Real("Z", 2)
XS = torch.randn(8, 3, generator=torch.Generator().manual_seed(0))
YS = torch.tensor([1.0, 2.0, 3.0, 2.0], dtype=torch.float64)


class Coder(nn.Linear):
    def forward(self, x):
        mean, log_spread = super().forward(x).chunk(2, -1)
        return Normal(mean, log_spread.exp())


def autoencoder(batch=None):
    torch.manual_seed(0)
    nets = nn.ModuleList([Coder(3, 4), Coder(2, 6)])
    encoding = Points(XS, batch=batch) >> X >> Guide(nets[0], name="encoder") >> Z
    return encoding + (cpd(Normal(0.0, 1.0)) >> Z >> cpd(nets[1], name="decoder") >> X), nets


def both(rate):
    return Focus(control={"encoder": rate, "decoder": rate})


def test_a_vae_draws_and_steps_as_a_hand_written_loop_does():
    model, nets = autoencoder(batch=4)
    encoder, decoder = twins = copy.deepcopy(nets)

    def negative_elbo(xs):
        posterior = encoder(xs)
        reconstruction = decoder(posterior.rsample()).log_prob(xs).sum()
        return (kl_divergence(posterior, Normal(0.0, 1.0)).sum() - reconstruction) / len(xs)

    torch.manual_seed(1)
    run(model, both(0.05), steps=4, optimizer=Adam)
    torch.manual_seed(1)
    losses = [lambda xs=xs: negative_elbo(xs) for xs in XS.split(4) * 2]
    train(Adam(twins.parameters(), lr=0.05), losses)
    assert_same(nets, twins, 1e-5)


@pytest.mark.parametrize("optimizer", [None, SGD])
def test_a_seed_fixes_the_draws_and_leaves_global_state_alone(optimizer):
    models = [autoencoder()[0] for _ in range(3)]
    generator = torch.get_rng_state()
    values = [
        run(model, both(0.02), steps=2, optimizer=optimizer, seed=seed, samples=2).values
        for model, seed in zip(models, [0, 0, 1], strict=True)
    ]
    assert values[0] == values[1] != values[2]
    assert torch.get_rng_state().equal(generator)


@pytest.mark.parametrize("optimizer", [None, LBFGS])
def test_rows_and_noise_are_fixed_within_a_step(optimizer):
    (model, nets), inputs = autoencoder(batch=4), []
    nets[1].register_forward_hook(lambda _, given, __: inputs.append(given[0].numpy().tobytes()))
    run(model, Focus(control={"decoder": 0.1}), steps=2, optimizer=optimizer, samples=5, seed=0)
    assert len(inputs) > len(set(inputs)) == 2
    assert len(inputs[0]) == 5 * 4 * 2 * XS.element_size()


def conjugate(batch=None, guide=False):
    Mean, Y = Real("Mean", shared=True), Real("Y")
    prior = Gaussian(nn.Parameter(YS.new_zeros(())), std=1.0, name="prior")
    noise = cpd(lambda mean: Normal(mean, 1.0))
    model = prior >> Mean >> noise >> Y << Points(YS, batch=batch, name="ys")
    return model + (Guide(name="q") >> Mean) if guide else model


def negative_log_evidence(centre):
    joint = torch.distributions.MultivariateNormal(YS * 0 + centre, 1 + torch.eye(4).double())
    return -joint.log_prob(YS).item() / 4


def bound(model):
    """The value under the guides as they are."""
    return run(copy.deepcopy(model), Focus(), samples=20_000, seed=0).values[0]


def prior_mean(model):
    return next(model["prior"].parameters())


def shift_prior(model, mean):
    prior_mean(model).data.fill_(mean)


def test_a_focus_that_controls_nothing_is_svi():
    model = conjugate(batch=2)
    run(model, Focus(), seed=0)
    shift_prior(model, 10.0)
    before = state(model["prior"])
    values = run(model, Focus(), steps=150, seed=0, samples=16).values
    assert sum(values[-50:]) / 50 == pytest.approx(negative_log_evidence(10), abs=0.1)
    assert values[0] > negative_log_evidence(10) + 1
    assert (model["ys"].batches_done, changed(model["prior"], before)) == (151, [])


def test_guides_step_from_the_same_pass_as_the_parameters():
    model, passes = conjugate(), []
    mean = prior_mean(model)
    step = Focus(control={mean: 0.5}, optimizer=SGD)
    run(model, step, seed=0)
    mean.register_hook(passes.append)
    run(model, step, steps=100, seed=0, samples=200)
    assert (len(passes), mean.item()) == (100, pytest.approx(2, abs=0.15))
    assert bound(model) == pytest.approx(negative_log_evidence(2), abs=0.02)


def test_full_control_fits_parameters_and_guides_jointly():
    model = conjugate()
    run(model, Focus(control=[prior_mean(model)]), seed=0)
    assert model["prior"].mean.item() == pytest.approx(2, abs=0.01)
    assert bound(model) == pytest.approx(negative_log_evidence(2), abs=0.01)


def test_a_guide_arc_is_held_stepped_or_fitted():
    model = conjugate(guide=True)
    run(model, Focus(), seed=0)
    shift_prior(model, 10.0)
    stale = bound(model)
    assert run(model, Focus(), steps=3, seed=0).moved == [0, 0, 0]
    assert bound(model) == stale
    slow, fast = (run(copy.deepcopy(model), Focus(control={"q": r}), seed=0) for r in (0.01, 0.1))
    assert 0 < 10 * slow.moved[0] == pytest.approx(fast.moved[0])
    assert run(model, Focus(control=["q"]), seed=0).moved[0] == pytest.approx(2, abs=0.05)
    assert bound(model) == pytest.approx(negative_log_evidence(10), abs=0.02)
    with pytest.raises(pdgl.Error, match="q cannot take one step while full control"):
        run(model, Focus(control={"q": 0.1, "prior": math.inf}))


def test_a_table_moves_in_a_sampled_model():
    Sign, W, table = Var("Sign", 2), Real("W"), Table()
    sign = pdgl.deterministic(lambda w: (w > 1).long())
    model = PDG([pdgl.hard(Gaussian(0.0, std=1.0)) >> W >> sign >> Sign, table >> Sign])
    run(model, Focus(control=[table]), samples=20_000, seed=0)
    assert table.probs[1].item() == pytest.approx(0.158655, abs=0.01)


def test_full_control_of_discrete_draws_says_that_it_stopped_short():
    Count, q = Real("Count", support=constraints.nonnegative_integer), cpd(Poisson(1.0))
    model = Guide(q) >> Count << pdgl.factor(lambda count: -((count - 5) ** 2))
    with pytest.warns(RuntimeWarning, match="discrete draws"):
        run(model, Focus(control=[q]), samples=8, seed=0)


def test_a_failed_step_leaves_the_guides_as_they_were():
    model = conjugate()
    run(model, Focus(), seed=0)
    rough = pdgl.factor(lambda mean: (0 * mean).sqrt(), name="root")
    twin, mean = copy.deepcopy(model), prior_mean(model)
    with pytest.raises(pdgl.Error, match="made prior's mean infinite"):
        run(model, Focus({"prior": 100}, control={mean: 1e308}), optimizer=SGD, seed=0)
    with pytest.raises(pdgl.Error, match=r"gradient in the automatic guides of .*root"):
        run(model, Focus(context=rough >> model.variables["Mean"]), seed=0)
    assert run(model, Focus(), 3, seed=1).values == run(twin, Focus(), 3, seed=1).values


@pytest.mark.parametrize(
    ("options", "message"),
    [({"samples": 0}, "samples must be"), ({"optimizer": Adam}, "controls nothing")],
)
def test_bad_options(options, message):
    with pytest.raises(pdgl.Error, match=message):
        run(conjugate(), Focus(), **options)
