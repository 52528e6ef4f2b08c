"""Bayesian logistic regression tells 3 from 8. Control of a guide is variational inference."""

import torch
from sklearn.datasets import load_digits
from torch.distributions import Bernoulli

from pdgl import Focus, Gaussian, Guide, Points, Real, Var, cpd, inconsistency, run

Weights, X, Eight = Real("Weights", 64, shared=True), Real("X", 64), Var("Eight", 2)


@cpd
def likelihood(weights, x):
    return Bernoulli(logits=(weights * x).sum(-1))


def regression(guide, images, is_eight, batch=None):
    """Its inconsistency is the negative ELBO, over the number of rows."""
    return (
        (Gaussian(0, std=1.0, name="prior") >> Weights << Guide(guide))
        + (Points(images, batch=batch) >> X)
        + ((Weights, X) >> likelihood >> Eight << Points(is_eight))
    )


def main(small: bool = False):
    torch.manual_seed(0)
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    kept = (labels == 3) | (labels == 8)
    images, is_eight = pixels[kept] / 16, (labels[kept] == 8).long()
    train, test = torch.randperm(len(images)).split(250)

    guide = Gaussian(0, std=1.0)
    m = regression(guide, images[train], is_eight[train], batch=50)
    whole = regression(guide, images[train], is_eight[train])

    print(f"{'Steps':>5}{'Negative ELBO':>18}{'Mean std':>10}{'Held-out accuracy':>19}")
    done = 0
    for steps in (10, 40) if small else (10, 90, 900):
        done += len(run(m, Focus(control={guide: 0.02}), steps, optimizer=torch.optim.Adam))
        r = inconsistency(whole, samples=50 if small else 400)
        belief = (images[test] @ guide().sample((1000,)).T).sigmoid().mean(1)
        accuracy = ((belief > 0.5) == is_eight[test]).float().mean()
        bound = f"{len(train) * r.value:.1f} ± {len(train) * r.stderr:.1f}"
        print(f"{done:5}{bound:>18}{guide.std.mean():10.2f}{accuracy:19.3f}")


if __name__ == "__main__":
    main()
