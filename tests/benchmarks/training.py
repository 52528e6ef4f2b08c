"""A step of `run` beside one of Pyro's SVI, and beside hand-written torch loops.

Each contestant is a function of the data, and returns a function that takes some steps and gives
their losses. Times are CPU time on one thread: the median over ROUNDS in which the two take turns.
Memory is measured with each in a process of its own, which has the same imports and the same data.
"""

import itertools
import statistics
import time
from functools import partial

import pyro
import pyro.distributions as dist
import torch
from processes import in_new_process, peak_megabytes
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from torch import nn
from torch.distributions import Bernoulli, HalfCauchy, Normal, constraints
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.optim import SGD, Adam
from torch.profiler import profile

from pdgl import Data, Focus, Guide, Point, Points, Real, Var, cpd, run

ROUNDS, STEPS, BATCH = 30, 40, 128


def schools():
    effects = torch.tensor([28.0, 8, -3, 7, -1, 1, 18, 12])
    return effects, torch.tensor([15.0, 10, 16, 11, 9, 11, 10, 18])


def schools_in_pyro(effects, errors):
    def program():
        mean = pyro.sample("mean", dist.Normal(0.0, 5.0))
        spread = pyro.sample("spread", dist.HalfCauchy(5.0))
        with pyro.plate("schools", 8):
            offsets = pyro.sample("offsets", dist.Normal(0.0, 1.0))
            pyro.sample("effects", dist.Normal(mean + spread * offsets, errors), obs=effects)

    svi = SVI(program, AutoNormal(program), pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    return lambda steps: [svi.step() for _ in range(steps)]


def schools_in_pdgl(effects, errors):
    Mean, Spread = Real("Mean"), Real("Spread", support=constraints.positive)
    Offsets, Effects = Real("Offsets", 8), Real("Effects", 8)

    @cpd
    def noise(mean, spread, offsets):
        return Normal(mean[:, None] + spread[:, None] * offsets, errors)

    model = (cpd(Normal(0.0, 5.0)) >> Mean) + (cpd(HalfCauchy(5.0)) >> Spread)
    model += cpd(Normal(0.0, 1.0)) >> Offsets
    model += (Mean, Spread, Offsets) >> noise >> Effects << Point(effects)
    return lambda steps: run(model, Focus(gamma=1), steps).values


def images():
    """As many binary images as MNIST has, and as large."""
    return (torch.empty(60_000 // BATCH * BATCH, 784).bernoulli_(0.13),)


def layers(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def loop(stepper, loss, *data):
    batches = itertools.cycle(zip(*(tensor.split(BATCH) for tensor in data), strict=True))

    def step():
        stepper.zero_grad()
        found = loss(*next(batches))
        found.backward()
        stepper.step()
        return found.item()

    return lambda steps: [step() for _ in range(steps)]


def vae_by_hand(pixels, **options):
    encoder, decoder = layers(784, 400, 40), layers(20, 400, 784)

    def loss(x):
        mean, log_std = encoder(x).chunk(2, -1)
        std = log_std.exp()
        logits = decoder(mean + std * torch.randn_like(std))
        divergence = ((mean.square() + std.square() - 1) / 2 - log_std).sum()
        return (binary_cross_entropy_with_logits(logits, x, reduction="sum") + divergence) / len(x)

    return loop(Adam([*encoder.parameters(), *decoder.parameters()], 1e-3, **options), loss, pixels)


fused_vae_by_hand = partial(vae_by_hand, fused=True)


class Encoder(nn.Module):
    """Here and in the decoder torch's own checks are off, since the loop by hand makes none."""

    def __init__(self):
        super().__init__()
        self.layers = layers(784, 400, 40)

    def forward(self, x):
        mean, log_std = self.layers(x).chunk(2, -1)
        return Normal(mean, log_std.exp(), validate_args=False)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = layers(20, 400, 784)

    def forward(self, z):
        return Bernoulli(logits=self.layers(z), validate_args=False)


def vae_in_pdgl(pixels):
    X, Z, encoder, decoder = Real("X", 784), Real("Z", 20), cpd(Encoder()), cpd(Decoder())
    model = Points(pixels, batch=BATCH) >> X >> Guide(encoder) >> Z
    model += cpd(Normal(0.0, 1.0)) >> Z >> decoder >> X
    step = Focus(control={encoder: 1e-3, decoder: 1e-3}, optimizer=Adam)
    return lambda steps: run(model, step, steps).values


def labelled():
    features = torch.randn(100 * BATCH, 64)
    return features, features[:, :10].argmax(1)


def classifier_by_hand(features, labels):
    net = layers(64, 128, 10)
    return loop(
        SGD(net.parameters(), lr=0.1), lambda x, y: cross_entropy(net(x), y), features, labels
    )


def classifier_in_pdgl(features, labels):
    net = cpd(layers(64, 128, 10))
    model = Data(features, batch=BATCH) >> Real("X", 64) >> net >> Var("Y", 10) << Data(labels)
    step = Focus(control={net: 0.1}, optimizer=SGD)
    return lambda steps: run(model, step, steps).values


def seeded(make, *arguments):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    return make(*arguments)


def race(make_data, *contestants):
    """For each contestant, the milliseconds of a step and the mean loss of its last round."""
    data = seeded(make_data)
    steppers = [seeded(contestant, *data) for contestant in contestants]
    times, losses = [[] for _ in steppers], [0.0 for _ in steppers]
    for turn, (i, stepper) in itertools.product(range(1 + ROUNDS), enumerate(steppers)):
        torch.manual_seed(turn)
        start = time.process_time()
        losses[i] = statistics.mean(stepper(STEPS))
        times[i].append(1e3 * (time.process_time() - start) / STEPS)
    return [statistics.median(own[1:]) for own in times], losses


def memory(make_data, contestant):
    """The peak megabytes of the process, and of the tensors that are not the data."""
    data = seeded(make_data)
    contestant(*data)(STEPS)
    resident = peak_megabytes()
    with profile(profile_memory=True) as building:
        stepper = contestant(*data)
    with profile(profile_memory=True) as stepping:
        stepper(4)
    held = itertools.accumulate(allocations(stepping), initial=sum(allocations(building)))
    return resident, max(held) / 2**20


def allocations(profiler):
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return [event.nbytes() for event in events if event.name() == "[memory]"]


def show(title, ours, theirs):
    print(f"{title:48}{ours:10.2f}{theirs:10.2f}{ours / theirs:8.2f}", flush=True)


def main():
    print(f"{'':48}{'pdgl':>10}{'peer':>10}{'ratio':>8}")
    for title, *entry in [
        ("eight schools, beside Pyro", schools, schools_in_pdgl, schools_in_pyro),
        ("VAE, beside torch", images, vae_in_pdgl, vae_by_hand),
        ("VAE, beside torch with fused Adam", images, vae_in_pdgl, fused_vae_by_hand),
        ("classifier, beside torch", labelled, classifier_in_pdgl, classifier_by_hand),
    ]:
        times, losses = in_new_process(race, *entry)
        show(f"{title}: ms a step", *times)
        show("    the loss at the end", *losses)
    ours = in_new_process(memory, images, vae_in_pdgl)
    for title, peer in ("VAE", vae_by_hand), ("VAE, fused", fused_vae_by_hand):
        theirs = in_new_process(memory, images, peer)
        show(f"{title}: peak MB of the process", ours[0], theirs[0])
        show(f"{title}: peak MB of tensors, but for data", ours[1], theirs[1])
