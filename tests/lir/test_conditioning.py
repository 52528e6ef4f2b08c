"""Full control of a Gaussian's weights, where the sources nearly or wholly repeat each other."""

import numpy as np
import pytest
import torch
from pytest import approx

from pdgl import Data, Focus, Gaussian, Real, run


@pytest.mark.parametrize(("first", "last", "degree"), [(1990, 2020, 4), (1, 2, 7), (0, 1, 10)])
def test_a_polynomial_is_fitted_as_well_as_by_numpy(first, last, degree):
    times, unit = np.linspace(first, last, 200), np.linspace(-1, 1, 200)
    ys = np.cos(degree * np.arccos(unit)) + 0.01 * np.random.default_rng(0).normal(size=200)
    p, xs = Gaussian(weights=np.zeros(degree)), times[:, None] ** np.arange(1, degree + 1)
    run(Data(xs) >> Real("X", degree) >> p >> Real("Y") << Data(ys), Focus(control=[p]))
    best = np.polynomial.Chebyshev.fit(times, ys, degree)
    assert p.std.item() == approx(np.std(ys - best(times)), rel=1e-3)


def test_the_rounding_of_one_quantity_in_two_units_is_not_fitted():
    torch.manual_seed(0)
    celsius = 300 + torch.randn(50)
    xs, ys = torch.stack([celsius, celsius * 1.8 + 32], 1), 2 * celsius + torch.randn(50)
    p = Gaussian(weights=torch.zeros(2))
    run(Data(xs) >> Real("X", 2) >> p >> Real("Y") << Data(ys), Focus(control=[p]))
    slopes = p.weights.flatten()
    assert slopes.abs().max() < 2
    assert (slopes[0] + 1.8 * slopes[1]).item() == approx(np.polyfit(celsius, ys, 1)[0], rel=1e-3)
