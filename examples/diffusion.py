"""A denoising diffusion model draws digits."""

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn

from pdgl import Focus, run
from pdgl.algorithms.diffusion import diffusion, generate

WIDTH = 256


class Network(nn.Module):
    """Guesses the noise in an image."""

    def __init__(self, times):
        super().__init__()
        self.image, self.time = nn.Linear(64, WIDTH), nn.Embedding(times, WIDTH)
        self.layers = nn.Sequential(
            nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 64)
        )

    def forward(self, noisy, t):
        return self.layers(self.image(noisy) + self.time(t))


def main(small: bool = False):
    torch.manual_seed(0)
    pixels = torch.tensor(load_digits().data).float()
    train, test = (pixels[torch.randperm(len(pixels))] / 8 - 1).split(1500)
    betas = torch.linspace(0.001, 0.2, 20 if small else 100)
    network = Network(len(betas))

    m = diffusion(network, train, betas, batch=125)
    for rate in 0.003, 0.0003:
        run(m, Focus(control={"denoise": rate}), 10 if small else 5000, optimizer=torch.optim.Adam)
    samples = generate(network, [64], betas, len(test)).clamp(-1, 1)

    independent = train.gather(0, torch.randint(len(train), test.shape))
    figure = Figure(figsize=(8, 6.5), layout="constrained")
    rows = {"Held-out digits": test, "Samples": samples, "Independent pixels": independent}
    print("Mean distance to the nearest training digit")
    for (title, images), axes in zip(rows.items(), figure.subplots(3), strict=True):
        print(f"{title:<20}{torch.cdist(images, train).min(1).values.mean():.2f}")
        tiles = nn.functional.pad(images[:48].reshape(3, 16, 8, 8) + 1, (0, 0, 1, 1))
        axes.imshow(tiles.transpose(1, 2).reshape(30, 128).numpy(), "gray_r")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig("diffusion.png")
    print("Saved diffusion.png")


if __name__ == "__main__":
    main()
