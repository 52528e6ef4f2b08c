"""Adversarial training: one focus moves the inputs, and the next one patches the classifier.

    inputs >> X >> nearby >> Attacked >> classifier >> Y << labels,   row >> attack >> Attacked

The attack disbelieves the classifier, so each row's x′ descends ‖x′ − x‖² / 2σ² + log p(y | x′).
The patch overlooks the distance, so the classifier descends the mean of −log p(y | x′).
"""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from pdgl import PDG, Error, Focus, Gaussian, Points, Var, cpd, explicit
from pdgl.algorithms.tensor_variables import reals_like


def adversarial(
    classifier: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    classes: int,
    *,
    spread: float,
    batch: int | None = None,
    prior_std: float | None = None,
) -> PDG:
    """The model, with σ = `spread`. `m["attack"].mean` holds each row's x′, which starts at x.

    With `prior_std`, the classifier's parameters are the variable `weights` under a Gaussian prior,
    which adds ‖θ‖² / (2·prior_std²·rows) to the patch's loss.
    """
    for name, std in ("spread", spread), ("prior_std", prior_std):
        if std is not None and not 0 < std < math.inf:
            raise Error(f"{name} is a standard deviation, so it must be above 0, not {std!r}.")
    X, Attacked = reals_like(inputs, "X", "Attacked")
    rows = Points(inputs, batch=batch, name="inputs")
    nearby = cpd(lambda x: Normal(x, spread), name="nearby")
    p, Y = cpd(classifier, name="classifier"), Var("Y", classes)

    m = rows >> X >> nearby >> Attacked >> p >> Y << Points(labels, name="labels")
    m += rows.index >> Gaussian(inputs, std=0, name="attack") >> Attacked
    if prior_std is not None:
        m = explicit(m, p, name="weights")
        m += cpd(Normal(0.0, prior_std), name="prior") >> m.variables["weights"]
    return m


def attack(rate: float) -> Focus:
    """A gradient step on x′ in the rows at hand. At the rate σ² it is x′ ← x + σ²·∇ loss(x′).

    The batch stays, and x′ is kept for the next pass through the rows.
    """
    return Focus({"classifier": -1}, {"attack": rate}, optimizer=torch.optim.SGD, name="attack")


def patch(rate: float) -> Focus:
    """A step of the classifier on the attacked rows. The batch then advances."""
    return Focus({"nearby": 0}, {"classifier": rate}, name="patch")
