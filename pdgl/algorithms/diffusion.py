"""The denoising diffusion model (DDPM): an autoencoder whose encoder only adds noise.

    examples >> X,   clock >> T,   (X, T) >> Guide(corrupt) >> Noisy,   (Noisy, T) >> denoise >> X

With ᾱ = ∏(1 − β) up to the time t, `corrupt` draws x_t = √ᾱ·x + √(1 − ᾱ)·ε. `denoise` is a Gaussian
of variance (1 − ᾱ) / 2ᾱ around the x that the network's guess ε̂ implies. So the inconsistency is
DDPM's simple loss E‖ε − ε̂(x_t, t)‖², plus a normalising constant.
"""

from collections.abc import Callable, Sequence

from torch import Tensor
from torch.distributions import Normal, Uniform

from pdgl import PDG, Error, Guide, Point, Points, Real, cpd, deterministic, hard, inconsistency
from pdgl.algorithms.tensor_variables import reals_like

Network = Callable[[Tensor, Tensor], Tensor]
"""From x_t and the whole numbers t, which count from 0, to a guess of ε."""

T = Real("T")
"""Its whole part is the time. A real is drawn, where a finite variable would be summed over."""


def diffusion(
    network: Network, examples: Tensor, betas: Tensor, *, batch: int | None = None
) -> PDG:
    """The model to train, by control of `denoise`. `betas` is the variance that each time adds."""
    X, Noisy = reals_like(examples, "X", "Noisy")
    signal, noise = _scales(betas)

    @cpd
    def corrupt(x: Tensor, t: Tensor) -> Normal:
        return Normal(_at(signal, t, x) * x, _at(noise, t, x))

    @cpd
    def denoise(noisy: Tensor, t: Tensor) -> Normal:
        kept, added = _at(signal, t, noisy), _at(noise, t, noisy)
        return Normal((noisy - added * network(noisy, t.long())) / kept, added / kept / 2**0.5)

    clock = cpd(Uniform(0.0, len(betas)), name="clock")
    draws = (Points(examples, batch=batch, name="examples") >> X) + (hard(clock) >> T)
    return draws + ((X, T) >> Guide(corrupt) >> Noisy) + ((Noisy, T) >> denoise >> X)


def generate(
    network: Network, shape: Sequence[int], betas: Tensor, count: int, seed: int | None = None
) -> Tensor:
    """New examples, from the chain that starts at pure noise and takes DDPM's reverse steps:

    x_{t−1} ~ N((x_t − β·ε̂ / √(1 − ᾱ)) / √(1 − β), β), but the last step adds no noise.
    """
    noise = _scales(betas)[1]
    Noisy, Times = Real("Noisy", *shape).array(len(betas)), T.array(len(betas))

    def cleaner(noisy: Tensor, t: Tensor) -> Tensor:
        beta, guess = _at(betas, t, noisy), network(noisy, t.long())
        return (noisy - beta * guess / _at(noise, t, noisy)) / (1 - beta).sqrt()

    @cpd
    def reverse(noisy: Tensor, t: Tensor) -> Normal:
        return Normal(cleaner(noisy, t), _at(betas, t, noisy).sqrt())

    chain = (Point(list(range(len(betas)))) >> Times) + (cpd(Normal(0.0, 1.0)) >> Noisy[-1])
    if len(betas) > 1:
        chain += (Noisy[1:], Times[1:]) >> reverse >> Noisy[:-1]
    chain += (Noisy[0], Times[0]) >> deterministic(cleaner) >> Real("X", *shape)
    return inconsistency(chain, seed=seed).sample(count)["X"]


def _scales(betas: Tensor) -> tuple[Tensor, Tensor]:
    """√ᾱ and √(1 − ᾱ), for each time."""
    is_vector = isinstance(betas, Tensor) and betas.ndim == 1 and len(betas) > 0
    if not (is_vector and ((betas > 0) & (betas < 1)).all()):
        raise Error("betas must be a 1-D tensor, with a variance between 0 and 1 for each time.")
    kept = (1 - betas.double()).cumprod(0)
    return kept.sqrt(), (1 - kept).sqrt()


def _at(numbers: Tensor, t: Tensor, like: Tensor) -> Tensor:
    """Each example's number, shaped to multiply `like`."""
    return numbers.to(like)[t.long()].reshape(-1, *[1] * (like.ndim - 1))
