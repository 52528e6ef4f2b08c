"""The variational autoencoder and the β-VAE.

    examples >> X >> Guide(encoder) >> Z,   prior >> Z >> decoder >> X

The inconsistency is the mean over rows of β·KL(encoder ‖ prior) − E[log decoder(x | Z)], which at
β = 1 is the negative ELBO.
"""

from collections.abc import Callable

from torch import Tensor
from torch.distributions import Distribution, Normal

from pdgl import PDG, Focus, Guide, Points, Real, cpd, inconsistency
from pdgl.algorithms.tensor_variables import reals_like


def vae(
    encoder: Callable[[Tensor], Distribution],
    decoder: Callable[[Tensor], Distribution],
    examples: Tensor,
    code_size: int,
    *,
    beta: float = 1.0,
    batch: int | None = None,
) -> PDG:
    """The model, with the confidence `beta` in a standard normal prior on the code."""
    (X,), Z = reals_like(examples, "X"), Real("Z", code_size)
    prior = cpd(Normal(0.0, 1.0), name="prior").weighted(beta=beta)
    rows = Points(examples, batch=batch, name="examples")
    return (rows >> X >> Guide(encoder, name="encoder") >> Z) + (
        prior >> Z >> cpd(decoder, name="decoder") >> X
    )


def autoencode(rate: float) -> Focus:
    """A step of both networks."""
    return Focus(control={"encoder": rate, "decoder": rate}, name="autoencode")


def generate(model: PDG, count: int, seed: int | None = None) -> Tensor:
    """New examples: draws of X, with only the prior and the decoder in view."""
    return inconsistency(model, attend=["prior", "decoder"], seed=seed).sample(count)["X"]
