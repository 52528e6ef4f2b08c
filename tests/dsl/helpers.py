"""Small things that the tests of the language and the scheduler share."""

import numpy as np
import torch

from pdgl import inconsistency


def value(model, gamma=None, **options):
    return inconsistency(model, gamma, **{"tol": 1e-9, **options}).value.item()


def array(tensor):
    return tensor.detach().double().numpy()


def leaf(numbers):
    return torch.tensor(numbers, dtype=torch.float64, requires_grad=True)


def rows(seed, *shape):
    """A table of this shape with no entry near zero."""
    return np.random.default_rng(seed).dirichlet(np.full(shape[-1], 3.0), shape[:-1])


def pooled(beliefs, betas):
    """The inconsistency at γ = 0 of beliefs about one variable: −B·log Σ Π p^(β/B), B = Σβ."""
    total = sum(betas)
    product = np.prod([np.power(p, b / total) for p, b in zip(beliefs, betas, strict=True)], axis=0)
    return -total * np.log(product.sum())


def finite_difference(function, point, step=1e-5):
    point = np.array(point, dtype=float)
    slopes = np.zeros(point.shape)
    for place in np.ndindex(point.shape):
        nudge = np.zeros(point.shape)
        nudge[place] = step
        slopes[place] = (function(point + nudge) - function(point - nudge)) / (2 * step)
    return slopes
