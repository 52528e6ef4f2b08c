"""A variational autoencoder learns points on a ring. Nobody writes down the ELBO."""

import torch
from torch import nn
from torch.distributions import Normal

from pdgl import Focus, Guide, Points, Real, cpd, inconsistency, model, run

torch.manual_seed(0)
angles = 2 * torch.pi * torch.rand(1024)
ring = 3 * torch.stack([angles.cos(), angles.sin()], 1) + 0.1 * torch.randn(1024, 2)


class Coder(nn.Module):
    """From two numbers to a Gaussian over two."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 4))

    def forward(self, values):
        mean, log_std = self.layers(values).chunk(2, -1)
        return Normal(mean, log_std.exp())


X, Z = Real("X", 2), Real("Z", 2)
encoder, decoder = cpd(Coder(), name="encoder"), cpd(Coder(), name="decoder")


@model
def vae():
    Points(ring, batch=128) >> X >> Guide(encoder) >> Z
    cpd(Normal(0.0, 1.0), name="prior") >> Z >> decoder >> X


m = vae()
trace = run(m, Focus(control={encoder: 0.01, decoder: 0.01}), 300, optimizer=torch.optim.Adam)
print(f"Negative ELBO: {trace.values[0]:.2f} nats a point at first")
print(f"and {inconsistency(m, seed=0).value:.2f} after {len(trace)} steps")

radius = decoder(torch.randn(4000, 2)).sample().norm(dim=1).median()
print(f"New points lie on a ring of radius {radius:.0f}")
