"""The generative adversarial network: two foci, each of which disbelieves the other's arc.

    independent(coin >> Coin, data >> Genuine, generator >> Fake)
    (Coin, Genuine, Fake) >> pick >> X >> discriminator >> Coin,   X >> fair >> Coin

`fair` says that X tells nothing of the coin. With L = E log D(genuine) + E log(1 − D(fake)), the
generator sees L/2 + log 2 and the discriminator its negative, so they play min_G max_D L.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Normal

from pdgl import PDG, Focus, Points, Real, Table, Var, cpd, deterministic, hard, independent
from pdgl.algorithms.tensor_variables import reals_like

Probabilities = Sequence[float] | np.ndarray | Tensor

Coin = Var("Coin", ["fake", "genuine"])


def gan(
    generator: nn.Module,
    discriminator: nn.Module,
    examples: Tensor,
    noise_size: int,
    *,
    batch: int | None = None,
) -> PDG:
    """`generator` maps standard normal noise to an example, and `discriminator` maps an example to
    one logit, that it is genuine."""
    Genuine, Fake, X = reals_like(examples, "Genuine", "Fake", "X")
    Noise = Real("Noise", noise_size)
    judge = cpd(lambda x: Bernoulli(logits=discriminator(x).squeeze(-1)), name="discriminator")
    fair = cpd(lambda x: x.new_zeros(len(x), 2), name="fair")
    return (
        _toss(
            Points(examples, batch=batch, name="data") >> Genuine,
            hard(cpd(Normal(0.0, 1.0), name="noise")) >> Noise,
        )
        + (Noise >> deterministic(generator, name="generator") >> Fake)
        + ((Coin, Genuine, Fake) >> deterministic(_pick, name="pick") >> X)
        + (X >> judge >> Coin)
        + (X >> fair >> Coin)
    )


def finite_gan(data: Probabilities, generator: Probabilities) -> PDG:
    """The same game between tables. Without the discriminator, its value is the Jensen–Shannon
    divergence between the two distributions."""
    Genuine, Fake, X = (Var(name, len(data)) for name in ("Genuine", "Fake", "X"))
    return (
        _toss(
            hard(Table(data, name="data")) >> Genuine,
            hard(Table(generator, name="generator")) >> Fake,
        )
        + ((Coin, Genuine, Fake) >> deterministic(_pick, name="pick") >> X)
        + (X >> Table(name="discriminator") >> Coin)
        + (X >> Table(name="fair") >> Coin)
    )


def discriminate(rate: float) -> Focus:
    """The discriminator climbs L."""
    return Focus({"fair": -1}, {"discriminator": rate}, name="discriminate")


def deceive(rate: float) -> Focus:
    """The generator descends L."""
    return Focus({"discriminator": -1}, {"generator": rate}, name="deceive")


def _toss(*draws: PDG) -> PDG:
    """The coin comes last, so that its two branches share one pass of the generator."""
    return independent(*draws, hard(Table(name="coin")) >> Coin)


def _pick(coin: Tensor, genuine: Tensor, fake: Tensor) -> Tensor:
    return torch.where(coin.reshape(-1, *[1] * (fake.ndim - 1)) == 1, genuine, fake)
