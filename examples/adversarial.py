"""Two foci in turn make a classifier of digits that is harder to fool."""

import torch
from sklearn.datasets import load_digits
from torch import nn

from pdgl import cycle, run
from pdgl.algorithms.adversarial import adversarial, attack, patch

RADII = 0.0, 0.25, 0.5, 0.75


def accuracy_under_attack(net, images, labels, radius):
    """After 30 steps of projected gradient ascent on the loss, within this Euclidean distance."""
    shift = torch.zeros_like(images)
    for _ in range(30 if radius else 0):
        logits = net(images + shift.requires_grad_())
        (slope,) = torch.autograd.grad(nn.functional.cross_entropy(logits, labels), shift)
        step = radius / 8 * nn.functional.normalize(slope, eps=1e-30)
        shift = (shift.detach() + step).renorm(2, 0, radius)
    return (net(images + shift).argmax(1) == labels).float().mean().item()


def main(small: bool = False):
    torch.manual_seed(0)
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = pixels.float() / 16
    train, test = torch.randperm(len(images)).split(1400)
    rate, batches = (0.05, 35) if small else (0.01, 700)

    print(f"{'Held-out accuracy, at the radius':<34}" + "".join(f"{r:7}" for r in RADII))
    for title, foci, prior_std in [
        ("Patches alone", [patch(rate)], None),
        ("Patches alone, with a prior", [patch(rate)], 1.0),
        ("Attacks and patches", [attack(0.125), patch(rate)], None),
        ("Attacks and patches, with a prior", [attack(0.125), patch(rate)], 1.0),
    ]:
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(64, 64), nn.ELU(), nn.Linear(64, 10))
        m = adversarial(
            net, images[train], labels[train], 10, spread=0.5, batch=100, prior_std=prior_std
        )
        run(m, cycle(*foci), len(foci) * batches, optimizer=torch.optim.Adam)
        scores = [accuracy_under_attack(net, images[test], labels[test], r) for r in RADII]
        print(f"{title:<34}" + "".join(f"{score:7.3f}" for score in scores))


if __name__ == "__main__":
    main()
