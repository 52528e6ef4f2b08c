"""Control with no optimiser, checkpoints, Pyro, the variational lowering, and the gallery."""

import io
import itertools
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO
from torch import nn
from torch.distributions import Laplace, Normal

import pdgl
from pdgl import PDG, Focus, Guide, Point, Points, Real, Table, Var, cpd, cycle, hard, run
from pdgl.algorithms import adversarial, diffusion, gan
from pdgl.cli import main

FOLDER, NUMBERS = tempfile.TemporaryDirectory(), itertools.count()


def mlp(*sizes):
    torch.manual_seed(0)
    layers = [
        layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair), nn.Tanh())
    ]
    return nn.Sequential(*layers[:-1])


def tables(length):
    """A chain with two opinions on each link, of which the first is called `own`."""
    Z, rows = (
        Var("Z", 3).array(length),
        torch.rand(2, length - 1, 3, 3, generator=torch.manual_seed(0)),
    )
    own, other = ((0.2 + rows) / (0.2 + rows).sum(3, keepdim=True)).double()
    return (Z[:-1] >> Table(own, name="own") >> Z[1:]) + (Z[:-1] >> Table(other) >> Z[1:])


def classifier(width, rows=200, batch=None):
    network = mlp(10, width, 3)
    inputs, labels = torch.randn(rows, 10), torch.randint(3, (rows,))
    examples = Points((inputs, labels), batch=batch) >> (X := Real("X", 10), Y := Var("Y", 3))
    return examples + (X >> cpd(network, name="own") >> Y)


def flow(build, size):
    return partial(run, build(size), Focus(control={"own": 1.0}))


def descent_of_tied_tables(length):
    """A hard table that is tied has no closed form."""
    Z, seen = Var("Z", 3).array(length), torch.rand(length, 3, generator=torch.manual_seed(0))
    m = Z[:-1] >> hard(Table.random(0, name="own")) >> Z[1:]
    m += Table((seen / seen.sum(1, keepdim=True)).double()) >> Z
    return partial(run, m, Focus(control=["own"]))


def descent_of_a_module(inputs):
    network = mlp(inputs, 3).double()
    rows = Points((torch.randn(20 * inputs, inputs), torch.randint(3, (20 * inputs,))))
    X, Y = Real("X", inputs), Var("Y", 3)
    return partial(run, (rows >> (X, Y)) + (X >> cpd(network) >> Y), Focus(control=[network]))


def checkpointed(width=16):
    """A function of the steps, which goes on from where its last call stopped."""
    path, focus = Path(FOLDER.name, f"{next(NUMBERS)}.pt"), Focus(control={"own": 1e-3})

    def generator():
        while True:
            yield focus

    def program(steps):
        run(
            classifier(width, batch=8),
            generator(),
            steps,
            optimizer=torch.optim.Adam,
            checkpoint=path,
        )

    return program


def resuming(program, steps):
    program(steps)
    return partial(program, steps)


def command(schedule, *options):
    """`pdgl run` on a file of `length` separate links, each with two opinions."""

    def prepare(length):
        path = Path(FOLDER.name, f"{next(NUMBERS)}.pdgl")
        lines = [f"var Z{i}: a, b" for i in range(length + 1)]
        for i in range(length):
            lines.append(f"Z{i} >> own{i} >> Z{i + 1} {{ a: 0.9, 0.1\n b: 0.4, 0.6 }}")
            lines.append(f"Z{i} >> other{i} >> Z{i + 1} {{ a: 0.7, 0.3\n b: 0.2, 0.8 }}")
        path.write_text("\n".join([*lines, schedule]))
        arguments = ["run", str(path), *(each.format(path) for each in options)]

        def work():
            with redirect_stdout(io.StringIO()):
                if status := main(arguments):
                    raise RuntimeError(f"pdgl run ended with the status {status}.")

        return work

    return prepare


FLOW = 'focus give { control "own*" = 0.5 }\nschedule { give }'


def markov(data):
    z = torch.zeros(())
    for i, value in enumerate(data):
        z = pyro.sample(f"z{i}", dist.Normal(z.tanh() * pyro.param("a", torch.ones(())), 1.0))
        pyro.sample(f"x{i}", dist.Laplace(z, 1.0), obs=value)


def mean_field(data):
    for i in range(len(data)):
        pyro.sample(f"z{i}", dist.Normal(pyro.param(f"q{i}", torch.zeros(())), 0.5))


def plated(data):
    mean = pyro.sample("z0", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(data)):
        pyro.sample("x", dist.Laplace(mean, 1.0), obs=data)


def importing(program, size):
    guide = (lambda data: mean_field(data[:1])) if program is plated else mean_field
    return partial(pdgl.from_pyro, program, torch.linspace(0, 1, size), guide=guide)


def imported_steps(program, size):
    m = importing(program, size)()
    focus = Focus(control={"guide.*": 0.01})
    return partial(run, m, focus, 5, optimizer=torch.optim.Adam, samples=1)


def walk(length):
    """A hidden random walk as three families."""
    Z, X = Real("Z").array(length), Real("X").array(length)
    step, noise = cpd(lambda z: Normal(z.tanh(), 1.0)), cpd(lambda z: Laplace(z, 1.0))
    seen = Point(torch.linspace(0, 1, length)) >> X
    return PDG([seen, Z[:-1] >> step >> Z[1:], Z >> noise >> X], gamma=1), Z, X


def guided_walk(length):
    m, Z, X = walk(length)
    loc = nn.Linear(1, 1)
    return m + (X >> Guide(lambda x: Normal(loc(x[:, None])[:, 0], 0.5), name="own") >> Z)


def drawn_chain(length):
    """Separate arcs, each of which draws from the last."""
    Z, gain = [Real(f"Z{i}") for i in range(length)], nn.Parameter(torch.ones(()))
    step = cpd(lambda z: Normal(gain * z.tanh(), 1.0), name="own")
    links = [a >> Guide(step) >> b for a, b in itertools.pairwise(Z)]
    beliefs = [cpd(Laplace(0.0, 1.0)) >> z for z in Z[1:]]
    return PDG([Point(0.0) >> Z[0], *links, *beliefs], gamma=1)


def first_step(build, size):
    return partial(run, build(size), Focus(control={"own": 0.01}), optimizer=torch.optim.SGD)


def exported_steps(build, size):
    pyro.clear_param_store()
    m = build(size)

    def steps():
        svi = SVI(*pdgl.to_pyro(m), pyro.optim.SGD({"lr": 1e-4}), Trace_ELBO())
        for _ in range(3):
            svi.step()

    return steps


def explaining(build, size):
    m = build(size)
    return lambda: str(pdgl.explain(m))


def attacks(rows):
    network, inputs = mlp(100, 32, 3), torch.randn(rows, 100)
    m = adversarial.adversarial(network, inputs, torch.randint(3, (rows,)), 3, spread=0.1, batch=32)
    return partial(
        run,
        m,
        cycle(adversarial.attack(0.01), adversarial.patch(0.01)),
        20,
        optimizer=torch.optim.SGD,
    )


def games(rows):
    m = gan.gan(mlp(4, 32, 8), mlp(8, 32, 1), torch.randn(rows, 8), 4, batch=64)
    turns = cycle(gan.discriminate(1e-3), gan.deceive(1e-3))
    return partial(run, m, turns, 20, optimizer=torch.optim.Adam)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp(9, 32, 8)

    def forward(self, noisy, times):
        return self.layers(torch.cat([noisy, times[:, None].to(noisy) / 100], 1))


def denoising(rows):
    m = diffusion.diffusion(Denoiser(), torch.randn(rows, 8), torch.full((100,), 0.01), batch=64)
    return partial(run, m, Focus(control={"denoise": 1e-3}), 20, optimizer=torch.optim.Adam)


def generating(times):
    return partial(diffusion.generate, Denoiser(), [8], torch.full((times,), 1 / times), 64)


JOBS = [
    ("Gradient flow of a chain's tables, by links", 20, partial(flow, tables)),
    ("Gradient flow of an MLP, by width", 30, partial(flow, classifier)),
    ("Full control of a tied hard table, by links", 6, descent_of_tied_tables),
    ("Full control of a linear classifier, by inputs", 20, descent_of_a_module),
    ("pdgl run, a flow of separate tables, by links", 10, command(FLOW)),
    ("The same, with a checkpoint", 10, command(FLOW, "--checkpoint", "{}.pt")),
    ("pdgl run, full control of separate tables, by links", 10, command("", "--control", "own*")),
    ("A generator's run with a checkpoint, by steps", 20, lambda n: partial(checkpointed(), n)),
    ("Resuming that, by steps", 20, lambda n: resuming(checkpointed(), n)),
    ("Two steps with a checkpoint, by width", 5_000, lambda n: partial(checkpointed(n), 2)),
    ("Resuming that, by width", 5_000, lambda n: resuming(checkpointed(n), 2)),
    ("from_pyro, by the length of a chain", 5, partial(importing, markov)),
    ("Five steps of that chain", 5, partial(imported_steps, markov)),
    ("from_pyro, by the size of a plate", 20_000, partial(importing, plated)),
    ("Five steps of that plate", 20_000, partial(imported_steps, plated)),
    ("to_pyro and three steps of SVI, by members", 5, partial(exported_steps, guided_walk)),
    ("to_pyro and three steps of SVI, by arcs", 5, partial(exported_steps, drawn_chain)),
    ("The first variational step, by members", 300, partial(first_step, guided_walk)),
    ("The first variational step, by arcs", 20, partial(first_step, drawn_chain)),
    ("explain, by members", 300, partial(explaining, guided_walk)),
    ("explain, by arcs", 20, partial(explaining, drawn_chain)),
    ("Ten attacks and patches of 32 rows, by all the rows", 2_000, attacks),
    ("Twenty steps of a GAN, by all the rows", 10_000, games),
    ("Twenty steps of diffusion, by all the rows", 10_000, denoising),
    ("Generating by diffusion, by times", 50, generating),
]
