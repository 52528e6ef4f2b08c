"""A variational autoencoder and a β-VAE draw digits. Nobody writes down the ELBO."""

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn
from torch.distributions import Binomial, Normal

from pdgl import inconsistency, run
from pdgl.algorithms.vae import autoencode, generate, vae

CODE = 8


class Encoder(nn.Sequential):
    def forward(self, pixels):
        mean, log_std = super().forward(pixels / 16).chunk(2, -1)
        return Normal(mean, log_std.exp())


class Decoder(nn.Sequential):
    """Each pixel counts the inked dots among 16."""

    def forward(self, code):
        return Binomial(16, logits=super().forward(code))


def main(small: bool = False):
    torch.manual_seed(0)
    pixels = torch.tensor(load_digits().data).float()
    train, test = pixels[torch.randperm(len(pixels))].split(1500)
    figure = Figure(figsize=(8, 4.5), layout="constrained")

    print(f"{'β':>2}{'KL':>8}{'Reconstruction':>16}{'Negative ELBO':>15}   (nats a held-out digit)")
    for beta, axes in zip((1, 4), figure.subplots(2), strict=True):
        encoder = Encoder(nn.Linear(64, 128), nn.ELU(), nn.Linear(128, 2 * CODE))
        decoder = Decoder(nn.Linear(CODE, 128), nn.ELU(), nn.Linear(128, 64))
        m = vae(encoder, decoder, train, CODE, beta=beta, batch=100)
        run(m, autoencode(0.003), 20 if small else 3000, optimizer=torch.optim.Adam)

        r = inconsistency(vae(encoder, decoder, test, CODE), samples=2 if small else 50)
        print(f"{beta:2}{r.blame['prior']:8.1f}{r.blame['decoder']:16.1f}{r.value:15.1f}")
        tiles = nn.functional.pad(generate(m, 48).reshape(3, 16, 8, 8), (0, 0, 1, 1))
        axes.imshow(tiles.transpose(1, 2).reshape(30, 128).numpy(), "gray_r")
        axes.set(title=f"Samples from the decoder, β = {beta}", xticks=[], yticks=[])

    figure.savefig("vae.png")
    print("Saved vae.png")


if __name__ == "__main__":
    main()
