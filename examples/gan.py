"""A GAN learns a ring of 8 Gaussians, by the minimax game itself."""

from functools import partial

import torch
from matplotlib.figure import Figure
from torch import nn

from pdgl import cycle, run
from pdgl.algorithms.gan import deceive, discriminate, gan

NOISE, STD = 8, 0.1
ANGLES = torch.arange(8) * torch.pi / 4
CENTRES = 2 * torch.stack([ANGLES.cos(), ANGLES.sin()], 1)


def network(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


def main(small: bool = False):
    torch.manual_seed(0)
    ring = CENTRES[torch.randint(8, (20_000,))] + STD * torch.randn(20_000, 2)
    generator, discriminator = network(NOISE, 2), network(2, 1)

    m = gan(generator, discriminator, ring, NOISE, batch=256)
    adam = partial(torch.optim.Adam, betas=(0.5, 0.9))
    run(m, cycle(discriminate(0.003), deceive(0.001)), 10 if small else 8000, optimizer=adam)

    figure = Figure(figsize=(5, 5))
    axes = figure.subplots()
    fakes = generator(torch.randn(len(ring), NOISE)).detach()
    print("Share of the points within 3 standard deviations of each centre, and of any")
    for title, points in ("Data", ring), ("Generator", fakes):
        shares = (torch.cdist(points, CENTRES) < 3 * STD).float().mean(0)
        print(f"{title:<10}" + "".join(f"{share:7.3f}" for share in [*shares, shares.sum()]))
        axes.scatter(*points[:2000].numpy().T, s=2, label=title)
    axes.legend(loc="center")
    figure.savefig("gan.png")
    print("Saved gan.png")


if __name__ == "__main__":
    main()
