"""Full control of cpds that are not tables, against closed forms."""

import math

import numpy as np
import pytest
import torch
from dsl.helpers import array
from lir.networks import changed, state
from scipy.special import softmax
from scipy.stats import norm
from torch import nn
from torch.distributions import Exponential, Laplace, Normal

import pdgl
from pdgl import PDG, Data, Focus, Gaussian, Guide, Point, Points, Real, Table, Var, cpd, run

X, Y, K = Real("X"), Real("Y"), Var("K", 2)
RANDOM = np.random.default_rng(0)
VALUES = np.concatenate([RANDOM.normal(-2, 0.7, 25), RANDOM.normal(1.5, 1, 55)])


@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
def test_a_gaussian_gets_the_mean_and_spread_of_its_data(scale):
    g, values = Gaussian(0.0, std=1.0), scale * (VALUES + 5)
    run(g >> X << Data(values), Focus(control=[g]))
    assert [g.mean.item(), g.std.item()] == pytest.approx([values.mean(), values.std()], rel=1e-5)


class Line(nn.Linear):
    def __init__(self, family):
        super().__init__(1, 1)
        self.family = family

    def forward(self, x):
        return self.family(super().forward(x[:, None])[:, 0], 1.0)


def test_a_float32_module_gets_least_squares():
    torch.manual_seed(0)
    line, ys = Line(Normal), 2 * VALUES + np.cos(7 * VALUES)
    run(Data(VALUES) >> X >> cpd(line) >> Y << Data(ys), Focus(control=[line]))
    found = [line.weight.item(), line.bias.item()]
    assert found == pytest.approx(np.polyfit(VALUES, ys, 1), abs=1e-3)


def test_a_kink_is_a_minimum():
    point, ys = Point(10.0), VALUES[:31]
    model = point >> X >> cpd(lambda x: Laplace(x, 1.0)) >> Y << Data(ys)
    run(model, Focus(control=[point]))
    assert point.value.item() == pytest.approx(np.median(ys), abs=1e-3)


def test_a_trial_outside_the_support_is_not_the_end():
    spread = nn.Parameter(torch.tensor(0.5, dtype=torch.float64))
    run(Gaussian(0.0, std=spread) >> X << Data(VALUES / 100), Focus(control=[spread]))
    assert spread.item() == pytest.approx(np.sqrt(np.mean(VALUES**2)) / 100, rel=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        lambda: Gaussian(0.0, std=1.0, name="p") >> X << Point(0.3),
        lambda: (Gaussian(0.0, std=1.0, name="p") >> X << Data([0.3, 0.3])).float(),
        lambda: Gaussian(0.0, std=1.0, name="p").weighted(beta=-1) >> X << Point(0.3),
        lambda: Point(1.0, name="p") >> X << pdgl.factor(lambda x: x),
        lambda: Point(1.0, name="p") >> X << cpd(Exponential(1.0)),
    ],
    ids=["collapse", "float32", "disbelief", "ramp", "edge"],
)
def test_where_there_is_no_minimum_it_says_so(model):
    model = model()
    model["p"].movable()
    before = state(model)
    with pytest.raises(pdgl.Error, match=r"Full control of p's .* has no minimum"):
        run(model, Focus(control=["p"]))
    assert changed(model, before) == []


def mixture(data, shares=(0.5, 0.5)):
    g = Gaussian([-1.0, 0.5], std=[1.0, 1.0], name="g")
    parts = [Table(shares, name="w") >> K >> g >> X << data(VALUES), X >> Guide(name="q") >> K]
    return PDG(parts, gamma=1)


def numbers(model):
    return np.stack([array(model["w"].probs), array(model["g"].mean), array(model["g"].std)])


def em_update(shares, means, spreads):
    posterior = softmax(np.log(shares) + norm.logpdf(VALUES[:, None], means, spreads), axis=1)
    weights = posterior / posterior.sum(0)
    means = VALUES @ weights
    spreads = np.sqrt(((VALUES[:, None] - means) ** 2 * weights).sum(0))
    return np.stack([posterior.mean(0), means, spreads])


E, M = Focus(control=["q"]), Focus(control=["w", "g"])


@pytest.mark.parametrize("data", [Data, Points])
def test_two_foci_are_em_for_a_gaussian_mixture(data):
    model = mixture(data)
    for schedule in [M], [E, M], [E, M]:
        expected = em_update(*numbers(model))
        run(model, schedule)
        assert numbers(model) == pytest.approx(expected, abs=1e-5)
    assert run(model, M).moved[0] < 1e-6  # The guide has stayed where it was.


def test_a_guide_moves_as_far_as_the_gaussians_have():
    model = mixture(Points)
    moved = run(model, [E, Focus(control=["g"])]).moved[1]
    assert moved > 0.1
    assert run(model, [E, E]).moved == pytest.approx([moved, 0])


def test_full_control_of_a_mixture_reaches_a_fixed_point():
    model = mixture(Points)
    run(model, Focus(control=["*"]))
    assert numbers(model) == pytest.approx(em_update(*numbers(model)), abs=1e-5)
    assert numbers(model)[:, 0] == pytest.approx([25 / 80, -2, 0.7], abs=0.2)


def test_a_table_beside_a_gaussian_keeps_its_closed_form():
    w, g, kinds = Table([1, 0, 0]), Gaussian([0.0] * 3, std=1.0), np.arange(80) // 25 > 0
    model = w >> Var("K", 3) >> g >> X
    run(model + (Data((kinds * 1, VALUES)) >> (Var("K", 3), X)), Focus(control=[w, g]))
    assert w.probs.tolist() == pytest.approx([25 / 80, 55 / 80, 0], abs=1e-7)
    assert w.probs[2] == 0
    assert g.mean.tolist() == pytest.approx([VALUES[:25].mean(), VALUES[25:].mean(), 0], abs=1e-6)


def test_full_control_keeps_up_with_the_flow():
    free, slow = Point(0.0), Point(4.0)
    model = Gaussian(0.0, std=1.0) >> X >> Gaussian(0.0, std=1.0, weights=1.0) >> Y << slow
    run(model + (free >> X), Focus(control={free: math.inf, slow: 2}))
    assert [free.value.item(), slow.value.item()] == pytest.approx([2 / math.e, 4 / math.e], 1e-5)
