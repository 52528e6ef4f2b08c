"""A step of variational inference, of a VAE and of SGD. Each contestant yields its mean loss.

The libraries draw different noise, so sampled losses agree only to a tolerance. The classifier and
the VAE start from the same weights everywhere, and see the same batches.
"""

import itertools
import statistics
import warnings
from functools import partial

import numpy as np
from racing import Race

EFFECTS, ERRORS = [28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]
BATCH, SCHOOL_STEPS, VAE_STEPS, SGD_STEPS = 128, 1000, 100, 1000


def rounds(clock, count, take_steps):
    while True:
        with clock(count):
            losses = take_steps(count)
        yield statistics.fmean(losses)


def repeated(step):
    return lambda count: [step() for _ in range(count)]


def schools_model():
    import torch
    from torch.distributions import HalfCauchy, Normal, constraints

    from pdgl import Point, Real, cpd

    Mean, Spread = Real("Mean"), Real("Spread", support=constraints.positive)
    Offsets, Effects, errors = Real("Offsets", 8), Real("Effects", 8), torch.tensor(ERRORS)

    @cpd
    def noise(mean, spread, offsets):
        return Normal(mean[:, None] + spread[:, None] * offsets, errors)

    model = (cpd(Normal(0.0, 5.0)) >> Mean) + (cpd(HalfCauchy(5.0)) >> Spread)
    model += cpd(Normal(0.0, 1.0)) >> Offsets
    return model + ((Mean, Spread, Offsets) >> noise >> Effects << Point(torch.tensor(EFFECTS)))


def schools_in_pdgl(clock, compile=False):
    import torch

    from pdgl import Focus, run

    torch.manual_seed(0)
    model, step = schools_model(), Focus(gamma=1)
    yield from rounds(clock, SCHOOL_STEPS, lambda n: run(model, step, n, compile=compile).values)


def schools_program(library, dist, array):
    def program():
        mean = library.sample("mean", dist.Normal(0.0, 5.0))
        spread = library.sample("spread", dist.HalfCauchy(5.0))
        with library.plate("schools", 8):
            offsets = library.sample("offsets", dist.Normal(0.0, 1.0))
            library.sample("effects", dist.Normal(mean + spread * offsets, errors), obs=effects)

    effects, errors = array(EFFECTS), array(ERRORS)
    return program


def pyro_step(program, guide, rate):
    import pyro
    from pyro.infer import SVI, JitTrace_ELBO

    warnings.simplefilter("ignore")  # Of tracing.
    pyro.enable_validation(False)
    optimiser = pyro.optim.Adam({"lr": rate, "fused": True})
    return SVI(program, guide, optimiser, JitTrace_ELBO(ignore_jit_warnings=True)).step


def schools_in_pyro(clock):
    import pyro
    import torch
    from pyro.infer.autoguide import AutoNormal

    pyro.set_rng_seed(0)
    program = schools_program(pyro, pyro.distributions, torch.tensor)
    step = pyro_step(program, AutoNormal(program), 0.02)
    yield from rounds(clock, SCHOOL_STEPS, repeated(step))


def numpyro_step(program, guide, rate, *first):
    import jax
    from numpyro.infer import SVI, Trace_ELBO
    from numpyro.optim import Adam

    svi = SVI(program, guide, Adam(rate), Trace_ELBO())
    state, update = svi.init(jax.random.key(0), *first), jax.jit(svi.update)

    def step(*arguments):
        nonlocal state
        state, loss = update(state, *arguments)
        return float(loss)

    return step


def schools_in_numpyro(clock):
    import numpyro
    from jax.numpy import array
    from numpyro.infer.autoguide import AutoNormal

    program = schools_program(numpyro, numpyro.distributions, array)
    step = numpyro_step(program, AutoNormal(program), 0.02)
    yield from rounds(clock, SCHOOL_STEPS, repeated(step))


def images():
    return (np.random.default_rng(0).random((100 * BATCH, 784), "float32") < 0.13).astype("float32")


def weights(*sizes):
    """For each layer, its matrix and its bias, as torch would start them."""
    random = np.random.default_rng(sizes)
    return [
        random.uniform(-1, 1, shape).astype("float32") / inputs**0.5
        for inputs, outputs in itertools.pairwise(sizes)
        for shape in ((outputs, inputs), (outputs,))
    ]


def network(inputs, hidden, outputs):
    import torch
    from torch import nn

    net = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
    for parameter, start in zip(net.parameters(), weights(inputs, hidden, outputs), strict=True):
        parameter.data = torch.tensor(start)
    return net


def vae_model(pixels):
    """Torch's checks of the distributions are off, as they are for the peers."""
    from torch.distributions import Bernoulli, Normal
    from torch.optim import Adam

    from pdgl import Focus, Guide, Points, Real, cpd

    encode, decode = network(784, 400, 40), network(20, 400, 784)

    @cpd
    def encoder(x):
        mean, log_std = encode(x).chunk(2, -1)
        return Normal(mean, log_std.exp(), validate_args=False)

    decoder = cpd(lambda z: Bernoulli(logits=decode(z), validate_args=False))
    X, Z = Real("X", 784), Real("Z", 20)
    model = Points(pixels, batch=BATCH) >> X >> Guide(encoder) >> Z
    model += cpd(Normal(0.0, 1.0)) >> Z >> decoder >> X
    return model, Focus(control={encoder: 1e-3, decoder: 1e-3}, optimizer=Adam)


def vae_in_pdgl(clock, compile=False):
    import torch

    from pdgl import run

    model, step = vae_model(torch.from_numpy(images()))
    yield from rounds(clock, VAE_STEPS, lambda n: run(model, step, n, compile=compile).values)


def vae_programs(library, dist, encode, decode, exp):
    def program(x):
        with library.plate("images", BATCH):
            z = library.sample("z", dist.Normal(0.0, 1.0).expand([20]).to_event(1))
            library.sample("x", dist.Bernoulli(logits=decode(z)).to_event(1), obs=x)

    def guide(x):
        code = encode(x)
        with library.plate("images", BATCH):
            library.sample("z", dist.Normal(code[:, :20], exp(code[:, 20:])).to_event(1))

    return program, guide


def vae_in_pyro(clock):
    import pyro
    import torch

    def registered(name, net):
        return lambda x: pyro.module(name, net)(x)

    nets = registered("encode", network(784, 400, 40)), registered("decode", network(20, 400, 784))
    step = pyro_step(*vae_programs(pyro, pyro.distributions, *nets, torch.exp), 1e-3)
    batches = itertools.cycle(torch.from_numpy(images()).split(BATCH))
    yield from rounds(clock, VAE_STEPS, repeated(lambda: step(next(batches)) / BATCH))


def vae_in_numpyro(clock):
    import jax
    import numpyro

    def net(name, *sizes):
        def apply(x):
            first, first_bias, last, last_bias = numpyro.param(name, start)
            return jax.nn.relu(x @ first + first_bias) @ last + last_bias

        start = [jax.numpy.array(numbers.T) for numbers in weights(*sizes)]
        return apply

    numpyro.enable_validation(False)
    nets = net("encode", 784, 400, 40), net("decode", 20, 400, 784)
    batches = itertools.cycle(pieces := list(map(jax.numpy.array, np.split(images(), 100))))
    programs = vae_programs(numpyro, numpyro.distributions, *nets, jax.numpy.exp)
    step = numpyro_step(*programs, 1e-3, pieces[0])
    yield from rounds(clock, VAE_STEPS, repeated(lambda: step(next(batches)) / BATCH))


def labelled():
    import torch

    features = torch.randn(100 * BATCH, 64, generator=torch.Generator().manual_seed(0))
    return features, features[:, :10].argmax(1)


def classifier_in_pdgl(clock, compile=False):
    from torch.optim import SGD

    from pdgl import Data, Focus, Real, Var, cpd, run

    (features, labels), net = labelled(), cpd(network(64, 128, 10))
    model = Data(features, batch=BATCH) >> Real("X", 64) >> net >> Var("Y", 10) << Data(labels)
    step = Focus(control={net: 0.1}, optimizer=SGD)
    yield from rounds(clock, SGD_STEPS, lambda n: run(model, step, n, compile=compile).values)


def loop(optimiser, loss, *data):
    batches = itertools.cycle(zip(*(tensor.split(BATCH) for tensor in data), strict=True))

    def step():
        optimiser.zero_grad()
        found = loss(*next(batches))
        found.backward()
        optimiser.step()
        return found.item()

    return repeated(step)


def classifier_by_hand(clock):
    from torch.nn.functional import cross_entropy
    from torch.optim import SGD

    net = network(64, 128, 10)
    steps = loop(SGD(net.parameters(), lr=0.1), lambda x, y: cross_entropy(net(x), y), *labelled())
    yield from rounds(clock, SGD_STEPS, steps)


def compiled(contestant):
    return partial(contestant, compile=True)


against_pyro = partial(Race, peer="Pyro", rounds=5)
schools = partial(against_pyro, theirs=schools_in_pyro, tolerance=0.02)
vae = partial(against_pyro, theirs=vae_in_pyro, tolerance=0.005, target=1.2)
sgd = partial(Race, peer="torch", theirs=classifier_by_hand, tolerance=1e-4, target=0.8)

RACES = [
    schools(
        "Eight schools, a step, compiled",
        target=5,
        ours=compiled(schools_in_pdgl),
        others={"NumPyro": schools_in_numpyro},
    ),
    schools("Eight schools, a step, not compiled", target=1, ours=schools_in_pdgl),
    vae(
        "VAE 784-400-20, a step, compiled",
        ours=compiled(vae_in_pdgl),
        others={"NumPyro": vae_in_numpyro},
    ),
    vae("VAE 784-400-20, a step, not compiled", ours=vae_in_pdgl),
    sgd("SGD on a 64-128-10 MLP, a step, compiled", ours=compiled(classifier_in_pdgl)),
    sgd("SGD on a 64-128-10 MLP, a step, not compiled", ours=classifier_in_pdgl),
]
