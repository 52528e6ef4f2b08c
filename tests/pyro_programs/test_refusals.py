"""Programs that cannot be represented faithfully are refused by site name, and leave no trace."""

import itertools
import random

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoNormal
from pyro_programs.tutorials import TUTORIALS
from pytest import approx
from torch import nn
from torch.distributions import constraints

from pdgl import Error, Focus, from_pyro, inconsistency, run
from pdgl.pyro import params

pytestmark = pytest.mark.usefixtures("fresh_pyro")

YS = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64)


def with_mean(mean_of):
    """A program whose site `y` has a mean that depends on a real, a state and a parameter."""

    def model():
        x = pyro.sample("x", dist.Normal(0.0, 1.0))
        k = pyro.sample("k", dist.Categorical(torch.ones(3)))
        w = pyro.param("w", torch.tensor(1.0))
        pyro.sample("y", dist.Normal(mean_of(x, k, w), 1.0), obs=YS[0])

    return model


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def hooked(x, k, w):
    y = w * x
    y.register_hook(torch.neg)
    return y + 0


def through_a_view(x, k, w):
    grid = torch.zeros(2, 2)
    grid[k % 2][1] = x
    return grid.sum()


def counted(x, k, w, calls=itertools.count()):  # noqa: B008
    return x + next(calls)


def from_own_generator(x, k, w, generator=random.Random(0)):  # noqa: B008
    return x + generator.random()


MEANS = {
    "a rare branch": (lambda x, k, w: 5.0 if x > 50 else x, "'x' into a condition at test_ref"),
    "item": (lambda x, k, w: x.item(), r"'x' into plain Python with `\.item\(\)`"),
    "tolist": (lambda x, k, w: k.tolist() + 0.0, "'k' into plain Python"),
    "numpy": (lambda x, k, w: float(np.exp(x.detach().numpy())), "'x' into plain Python"),
    "math": (lambda x, k, w: float(x.detach()), "'x' into a Python float"),
    "a list": (lambda x, k, w: [0.0, 1.0, 5.0][k], "'k' into a Python index"),
    "a slice": (lambda x, k, w: YS[:k].sum(), "'k' into the end of a slice"),
    "a length": (lambda x, k, w: len(YS[x < YS]) + 0.0, "'x' into a shape"),
    "a parameter": (lambda x, k, w: x if w > 0 else -x, "a parameter into a condition"),
    "clamping": (lambda x, k, w: w.data.clamp_(0, 5) * w, "changes a parameter in place"),
    "noise": (lambda x, k, w: x + torch.randn(()), "random numbers .*`randn`"),
    "a coin": (lambda x, k, w: x if torch.rand(()) < 1e-9 else w, "random numbers"),
    "dropout": (lambda x, k, w: nn.functional.dropout(x, 1e-9), "random numbers .*`dropout`"),
    "Python's noise": (lambda x, k, w: x + (random.random() < 1e-9), "Python's or NumPy's"),
    "a hidden site": (
        lambda x, k, w: poutine.block(pyro.sample)("h", dist.Normal(x, 1.0)),
        "random numbers",
    ),
    "a generator": (from_own_generator, "another run gives it other numbers"),
    "a counter": (counted, "another run gives it other numbers"),
    "a custom gradient": (lambda x, k, w: Reversed.apply(x), "autograd.Function"),
    "a hook": (hooked, "register_hook|its gradient"),
    "a view": (through_a_view, "changed in place through a view"),
}


@pytest.mark.parametrize("case", MEANS)
def test_what_a_tape_cannot_follow_is_refused(case):
    mean_of, reason = MEANS[case]
    with pytest.raises(Error, match=f"the model's site 'y': .*({reason})"):
        from_pyro(with_mean(mean_of))


def geometric():
    for t in itertools.count():
        if pyro.sample(f"stop_{t}", dist.Bernoulli(0.5)):
            return


def every_other_time(calls=itertools.count()):  # noqa: B008
    pyro.sample("x", dist.Normal(0.0, 1.0))
    if next(calls) % 2:
        pyro.sample("extra", dist.Normal(0.0, 1.0))


def sequential_subsample():
    for i in pyro.plate("rows", 3, subsample_size=2):
        pyro.sample(f"y_{i}", dist.Normal(0.0, 1.0), obs=YS[i])


def annealed(calls=itertools.count(1)):  # noqa: B008
    with poutine.scale(scale=float(next(calls))):
        pyro.sample("x", dist.Normal(0.0, 1.0))


def unguided_local():
    with pyro.plate("rows", 3, subsample_size=2):
        pyro.sample("z", dist.Normal(0.0, 1.0))


def moving_support():
    pyro.sample("x", dist.Uniform(0.0, pyro.sample("top", dist.Gamma(2.0, 2.0))))


def mixing():
    with pyro.plate("rows", 40):
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("y", dist.Normal(z + z.amax(), 1.0), obs=torch.zeros(40))


def factorial():
    with pyro.plate("rows", 3, subsample_size=2) as rows:
        a, b = (pyro.sample(name, dist.Bernoulli(0.5)) for name in "ab")
        pyro.sample("y", dist.Normal(a + b, 1.0), obs=YS[rows])


def column_in_a_plate():
    with pyro.plate("rows", 3):
        pyro.sample("y", dist.Normal(YS[:, None], 1.0), obs=YS)


def twice():
    for _ in range(2):
        pyro.sample("x", dist.Normal(0.0, 1.0))


PROGRAMS = {
    geometric: "'stop_[01]': the program turns 'stop_0' into a condition",
    every_other_time: "'extra': it comes and goes",
    sequential_subsample: "'y_[0-2]': the program turns 'rows' into plain Python",
    annealed: "'x': its kind, shape or scale changes",
    unguided_local: "'z': it is in a subsampled plate",
    moving_support: "'x': its support depends",
    mixing: "'y': it mixes the 40 entries of 'z'",
    factorial: "'y': it joins 'a' and 'b'",
    column_in_a_plate: "'y': axis -2 of its batch",
    twice: "'x': two sites",
    lambda: pyro.sample("n", dist.Poisson(3.0)): "'n': no guide draws it",
    poutine.scale(lambda: pyro.sample("k", dist.Bernoulli(0.5)), 0.5): "'k': it is summed out",
    lambda: pyro.sample("y", dist.Normal(YS, 1.0), obs=YS[:, None]): "'y': .* would broadcast",
    lambda: pyro.sample("y", dist.Gamma(1.0, 1.0), obs=-YS): "'y': .*within the support",
    lambda: pyro.sample("y", dist.Normal(0.0, 1.0), obs=1.0): "'y': its value is a float",
    lambda: pyro.sample("x", lambda: torch.ones(())): "'x': it needs a distribution",
    lambda: pyro.sample("x", dist.Normal(0.0, 1.0)) + None: "failed after the site 'x': TypeError",
    lambda: None: "no `pyro.sample` site",
}


@pytest.mark.parametrize("program", PROGRAMS, ids=PROGRAMS.values())
def test_a_program_is_refused(program):
    with pytest.raises(Error, match=PROGRAMS[program]):
        from_pyro(program)


@pytest.mark.parametrize(
    ("guide", "reason"),
    [
        (lambda: pyro.sample("y", dist.Normal(0.0, 1.0)), "'y': the model observes it"),
        (lambda: pyro.sample("x", dist.Normal(YS, 1.0)), r"'x': it has the shape \(\), its guide"),
        (lambda: pyro.sample("x", dist.Normal(torch.rand(()), 1.0)), "guide's site 'x': .*random"),
    ],
)
def test_a_guide_is_refused(guide, reason):
    with pytest.raises(Error, match=reason):
        from_pyro(with_mean(lambda x, k, w: x), guide=guide)


def global_state():
    store = pyro.get_param_store()
    return (
        [(name, id(tensor), tensor.tolist()) for name, tensor in store.named_parameters()],
        torch.get_rng_state().tolist(),
        random.getstate(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        dist.is_validation_enabled(),
        len(poutine.runtime._PYRO_STACK),
    )


@pytest.mark.parametrize("make", TUTORIALS)
def test_importing_and_training_leave_the_globals_alone(make):
    model, guide, args, _ = make()
    pyro.param("mu_loc", torch.tensor(7.0))
    before = global_state()
    m = from_pyro(model, *args, guide=guide)
    run(m, Focus(control={"*": 0.01}), steps=2, optimizer=torch.optim.Adam, seed=0)
    assert global_state() == before


@pytest.mark.parametrize("case", ["item", "Python's noise", "a counter"])
def test_a_refusal_leaves_the_globals_alone(case):
    pyro.param("w", torch.tensor(7.0))
    before = global_state()
    with pytest.raises(Error):
        from_pyro(with_mean(MEANS[case][0]))
    assert global_state() == before


def test_the_store_gives_the_starting_values():
    start = torch.tensor(0.0)

    def model():
        scale = pyro.param("scale")
        x = pyro.sample("x", dist.Normal(pyro.param("loc", start), scale))
        pyro.sample("y", dist.Normal(x, 1.0), obs=YS[0])

    pyro.param("scale", torch.tensor(3.0), constraints.positive)
    pyro.param("AutoNormal.locs.x", torch.tensor(5.0))
    m = from_pyro(model, guide=AutoNormal(model))
    assert [params(m)[name].item() for name in ("scale", "AutoNormal.locs.x")] == approx([3, 5])
    run(m, Focus(control={"*": 0.1}), steps=1, optimizer=torch.optim.SGD, seed=0)
    assert params(m)["loc"].item() > start.item() == 0


def test_a_bad_row_that_a_subsample_reaches_later_names_its_arc():
    ys = torch.ones(2000)
    ys[7] = -1

    def model():
        with pyro.plate("rows", len(ys), subsample_size=10) as rows:
            pyro.sample("y", dist.Exponential(1.0), obs=ys[rows])

    with pytest.raises(Error, match=r"y .*support"):
        inconsistency(from_pyro(model), samples=4000, seed=0)


def test_a_guide_site_that_the_model_lacks_is_refused():
    def draws(name):
        return lambda: pyro.sample(name, dist.Normal(0.0, 1.0))

    with pytest.raises(Error, match=r"ww.*no such site"):
        from_pyro(draws("w"), guide=draws("ww"))
