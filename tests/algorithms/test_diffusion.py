"""The diffusion model, against the training and sampling loops of DDPM."""

import math

import pytest
import torch
from algorithms.twins import IMAGES, descend, inputs_to, table_in, twins
from lir.networks import assert_same
from running import printed_by
from torch import nn
from torch.optim import SGD

import pdgl
from pdgl import Focus, run
from pdgl.algorithms.diffusion import diffusion, generate

BETAS = torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)


class Network(nn.Sequential):
    def forward(self, noisy, t):
        return super().forward(torch.cat([noisy.flatten(1), t[:, None] / 1000], 1)).view_as(noisy)


@pytest.mark.parametrize("shape", [(64,), (8, 8)])
def test_each_step_has_the_simple_loss_and_its_gradients(shape):
    (network, twin), images = twins(65, 64, Network), IMAGES[:24].reshape(-1, *shape)
    m, given = diffusion(network, images, BETAS, batch=8), inputs_to(network)
    for x in images.split(8):
        (value,) = run(m, Focus(control={"denoise": 0.01}), optimizer=SGD).values

        noisy, t = given
        kept = (1 - BETAS).cumprod(0)[t].reshape(-1, *[1] * len(shape))
        noise = (noisy - kept.sqrt() * x) / (1 - kept).sqrt()
        loss = (noise - twin(noisy, t)).square().sum() / len(x)
        descend(loss, 0.01, twin)

        constant = 64 / 2 * (math.pi * (1 - kept) / kept).log().mean()
        assert value == pytest.approx((loss + constant).item(), rel=1e-9)
        assert_same(network, twin, 1e-10)


def test_each_row_gets_a_uniform_time_and_standard_noise():
    network, betas = twins(2, 1, Network)[0], torch.tensor([0.1, 0.3, 0.5, 0.7])
    given = inputs_to(network)
    run(diffusion(network, torch.full((20_000, 1), 3.0), betas), Focus(), seed=0)
    noisy, t = given
    assert (t.bincount() / len(t)).tolist() == pytest.approx([0.25] * 4, abs=0.015)
    for time, kept in enumerate((1 - betas).cumprod(0).tolist()):
        noise = (noisy[t == time] - math.sqrt(kept) * 3) / math.sqrt(1 - kept)
        assert [noise.mean(), noise.std()] == pytest.approx([0, 1], abs=0.05)


@pytest.mark.parametrize("times", [1, 2, 6])
def test_each_reverse_step_is_the_textbooks(times):
    network, betas = twins(3, 2, Network)[0], torch.linspace(0.1, 0.6, times).double()
    path, kept = {}, (1 - betas).cumprod(0)
    network.register_forward_pre_hook(lambda _, given: path.update({int(given[1][0]): given[0]}))
    samples = generate(network, [2], betas, 5000, seed=0)

    def mean(t):
        guess = network(path[t], torch.full((5000,), t))
        return (path[t] - betas[t] / (1 - kept[t]).sqrt() * guess) / (1 - betas[t]).sqrt()

    torch.testing.assert_close(samples, mean(0))
    shocks = [(path[t - 1] - mean(t)) / betas[t].sqrt() for t in range(1, times)]
    noise = torch.cat([path[times - 1], *shocks], 1).detach()
    assert noise.mean(0).abs().max() < 0.06
    assert (noise.T.cov() - torch.eye(2 * times)).abs().max() < 0.08


def test_the_best_network_gives_back_the_distribution_of_the_data():
    betas = torch.linspace(1e-3, 0.1, 150)
    kept = (1 - betas).cumprod(0)

    def best(noisy, t):
        """E[ε | x_t], where the data is N(2, 0.5²)."""
        return (1 - kept[t]).sqrt() * (noisy - 2 * kept[t].sqrt()) / (1 - 0.75 * kept[t])

    samples = generate(best, [], betas, 4000, seed=0)
    assert [samples.mean(), samples.std()] == pytest.approx([2, 0.5], abs=0.03)


@pytest.mark.parametrize("betas", [[], [0.0, 0.1], [0.5, 1.0], [[0.1]], [math.nan]])
def test_bad_variances(betas):
    with pytest.raises(pdgl.Error, match="betas"):
        diffusion(Network(), IMAGES[:4], torch.tensor(betas))


def test_the_example(tmp_path):
    held_out, _, independent = table_in(printed_by("diffusion", tmp_path), 1)
    assert held_out < independent
    assert (tmp_path / "diffusion.png").stat().st_size
