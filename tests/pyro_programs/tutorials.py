"""Five plain Pyro programs, of the kinds in Pyro's tutorials. Each maker returns a `Case`."""

from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO, TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import AutoDelta, AutoNormal
from pyro.nn import PyroModule, PyroSample
from torch import nn
from torch.distributions import constraints


class Case(NamedTuple):
    model: Any
    guide: Any
    args: tuple
    elbo: Any


def eight_schools():
    effects = torch.tensor([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = torch.tensor([15.0, 10, 16, 11, 9, 11, 10, 18])

    def model(effects, errors):
        mu = pyro.sample("mu", dist.Normal(0.0, 10.0))
        tau = pyro.sample("tau", dist.HalfCauchy(25.0))
        with pyro.plate("schools", len(effects)):
            eta = pyro.sample("eta", dist.Normal(0.0, 1.0))
            pyro.sample("effect", dist.Normal(mu + tau * eta, errors), obs=effects)

    def normal(name, *shape):
        loc = pyro.param(f"{name}_loc", torch.full(shape, 0.5))
        return loc, pyro.param(f"{name}_scale", torch.full(shape, 0.3), constraints.positive)

    def guide(effects, errors):
        pyro.sample("mu", dist.Normal(*normal("mu")))
        pyro.sample("tau", dist.LogNormal(*normal("tau")))
        with pyro.plate("schools", len(effects)):
            pyro.sample("eta", dist.Normal(*normal("eta", len(effects))))

    return Case(model, guide, (effects, errors), Trace_ELBO())


class Regression(PyroModule):
    def __init__(self, features, batch):
        super().__init__()
        self.batch = batch
        self.linear = PyroModule[nn.Linear](features, 1)
        self.linear.weight = PyroSample(dist.Normal(0.0, 1.0).expand([1, features]).to_event(2))
        self.linear.bias = PyroSample(dist.Normal(0.0, 10.0).expand([1]).to_event(1))

    def forward(self, xs, ys):
        rows = pyro.plate("rows", len(xs), subsample_size=self.batch)
        sigma = pyro.sample("sigma", dist.Uniform(0.0, 10.0))
        mean = self.linear(xs[rows.indices]).squeeze(-1)
        with rows:
            pyro.sample("y", dist.Normal(mean, sigma), obs=pyro.subsample(ys, event_dim=0))


def regression(rows=200, batch=32):
    xs = torch.randn(rows, 3)
    ys = xs @ torch.tensor([1.0, -2.0, 0.5]) + 3 + 0.3 * torch.randn(rows)
    model = Regression(3, batch)
    guide = AutoNormal(model, create_plates=lambda xs, ys: pyro.plate("rows", len(xs), batch))
    return Case(model, guide, (xs, ys), Trace_ELBO())


def mixture(rows=60, batch=None):
    data = torch.randn(rows) + 4 * torch.randint(3, (rows,))

    @config_enumerate
    def model(data):
        weights = pyro.sample("weights", dist.Dirichlet(torch.full((3,), 2.0)))
        scale = pyro.sample("scale", dist.LogNormal(0.0, 2.0))
        with pyro.plate("components", 3):
            locs = pyro.sample("locs", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(data), batch) as at:
            assignment = pyro.sample("assignment", dist.Categorical(weights))
            pyro.sample("point", dist.Normal(locs[assignment], scale), obs=data[at])

    guide = AutoDelta(pyro.poutine.block(model, expose=["weights", "locs", "scale"]))
    return Case(model, guide, (data,), TraceEnum_ELBO(max_plate_nesting=1))


def hmm(count=6, length=8, states=3, tones=4):
    sequences = torch.randint(2, (count, length, tones)).to(torch.get_default_dtype())
    lengths = torch.randint(2, length + 1, (count,))

    def model(sequences, lengths):
        moves = pyro.sample("moves", dist.Dirichlet(0.9 * torch.eye(states) + 1).to_event(1))
        sounds = pyro.sample("sounds", dist.Beta(2.0, 3.0).expand([states, tones]).to_event(2))
        tone_plate = pyro.plate("tones", tones, dim=-1)
        with pyro.plate("sequences", count, dim=-2):
            x = 0
            for t in pyro.markov(range(length)):
                with pyro.poutine.mask(mask=(t < lengths).unsqueeze(-1)):
                    x = pyro.sample(
                        f"x_{t}", dist.Categorical(moves[x]), infer={"enumerate": "parallel"}
                    )
                    with tone_plate:
                        pyro.sample(
                            f"y_{t}", dist.Bernoulli(sounds[x.squeeze(-1)]), obs=sequences[:, t]
                        )

    guide = AutoDelta(pyro.poutine.block(model, expose=["moves", "sounds"]))
    return Case(model, guide, (sequences, lengths), TraceEnum_ELBO(max_plate_nesting=2))


def vae(pixels=20, hidden=12, code=3, batch=16):
    images = torch.rand(batch, pixels)
    encoder = nn.Sequential(nn.Linear(pixels, hidden), nn.Softplus(), nn.Linear(hidden, 2 * code))
    decoder = nn.Sequential(nn.Linear(code, hidden), nn.Softplus(), nn.Linear(hidden, pixels))

    def model(images):
        pyro.module("decoder", decoder)
        with pyro.plate("images", len(images)):
            prior = dist.Normal(images.new_zeros(len(images), code), 1.0)
            z = pyro.sample("z", prior.to_event(1))
            grey = dist.Bernoulli(logits=decoder(z), validate_args=False)
            pyro.sample("image", grey.to_event(1), obs=images)

    def guide(images):
        pyro.module("encoder", encoder)
        with pyro.plate("images", len(images)):
            loc, log_scale = encoder(images).chunk(2, -1)
            pyro.sample("z", dist.Normal(loc, log_scale.exp()).to_event(1))

    return Case(model, guide, (images,), Trace_ELBO())


TUTORIALS = [eight_schools, regression, mixture, hmm, vae]
