"""Attention φ and control χ, over refreshed batches, are torch's SGD at the learning rate χ·φ."""

import copy

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.utils import parameters_to_vector

from pdgl import Focus, Points, Real, Var, cpd, run

BATCH = 64


def by_hand(net, images, labels, rate, steps):
    stepper = torch.optim.SGD(net.parameters(), lr=rate)
    for step in range(steps):
        rows = (step * BATCH + torch.arange(BATCH)) % len(images)
        stepper.zero_grad()
        nn.functional.cross_entropy(net(images[rows]), labels[rows]).backward()
        stepper.step()
    return parameters_to_vector(net.parameters())


def main(small: bool = False):
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    images, steps = pixels / 16, 10 if small else 500

    print(f"{'φ':>5}{'χ':>7}{'Last loss':>11}   Largest gap from torch after {steps} steps")
    for attention, control in (1, 0.2), (4, 0.05), (0.5, 0.1):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10)).double()
        expected = by_hand(copy.deepcopy(net), images, labels, control * attention, steps)

        p = cpd(net)
        m = Points(images, batch=BATCH) >> Real("X", 64) >> p >> Var("Y", 10) << Points(labels)
        trace = run(m, Focus({p: attention}, {p: control}), steps, optimizer=torch.optim.SGD)

        gap = (parameters_to_vector(net.parameters()) - expected).abs().max()
        print(f"{attention:5}{control:7}{trace.values[-1] / attention:11.3f}   {gap:.0e}")


if __name__ == "__main__":
    main()
