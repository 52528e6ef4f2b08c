"""Variational inference, the VAE and the β-VAE, against losses that are written by hand."""

import runpy

import pytest
import torch
from algorithms.twins import IMAGES, LABELS, descend, table_in, twins
from lir.networks import assert_same
from running import EXAMPLES, printed_by
from torch import nn
from torch.distributions import Bernoulli, Normal
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim import SGD

from pdgl import Focus, Gaussian, inconsistency, run
from pdgl.algorithms.vae import autoencode, generate, vae

BITS = IMAGES[:24].round()


class Encoder(nn.Sequential):
    def forward(self, x):
        mean, log_std = super().forward(x).chunk(2, -1)
        return Normal(mean, log_std.exp())


class Decoder(nn.Sequential):
    def forward(self, z):
        return Bernoulli(logits=super().forward(z))


def divergence(mean, std):
    """From the standard normal."""
    return ((mean**2 + std**2 - 1) / 2 - std.log()).sum()


def surprise(logits, bits):
    return binary_cross_entropy_with_logits(logits, bits, reduction="sum")


@pytest.mark.parametrize("beta", [1, 4, 0.5])
def test_each_step_has_the_hand_written_loss_and_gradients(beta):
    (encoder, own_encoder), (decoder, own_decoder) = twins(64, 6, Encoder), twins(3, 64, Decoder)
    m = vae(encoder, decoder, BITS, 3, beta=beta, batch=8)
    for seed, x in enumerate(BITS.split(8) * 2):
        torch.manual_seed(seed)
        (value,) = run(m, autoencode(0.05), optimizer=SGD).values

        torch.manual_seed(seed)
        q = own_encoder(x)
        logits = own_decoder(q.mean + q.stddev * torch.randn_like(q.mean)).logits
        loss = (beta * divergence(q.mean, q.stddev) + surprise(logits, x)) / len(x)
        descend(loss, 0.05, own_encoder, own_decoder)

        assert value == pytest.approx(loss.item(), rel=1e-12)
        assert_same(encoder, own_encoder, 1e-12)
        assert_same(decoder, own_decoder, 1e-12)


def test_the_prior_is_blamed_for_the_divergence():
    encoder, decoder = twins(64, 6, Encoder)[0], twins(3, 64, Decoder)[0]
    r, q = inconsistency(vae(encoder, decoder, BITS, 3), samples=2), encoder(BITS)
    assert r.blame["prior"] == pytest.approx(divergence(q.mean, q.stddev).item() / len(BITS))


def test_samples_come_from_the_prior_and_the_decoder():
    mixing = torch.tensor([[1.0, 0.0], [2.0, 1.0]])
    m = vae(
        lambda x: Normal(x, 0.1), lambda z: Normal(z @ mixing + 3, 0.5), torch.ones(4, 2), 2, beta=4
    )
    samples = generate(m, 20_000, seed=0)
    torch.testing.assert_close(samples.mean(0), torch.full((2,), 3.0), atol=0.06, rtol=0)
    covariance = mixing.T @ mixing + 0.25 * torch.eye(2)
    torch.testing.assert_close(samples.T.cov(), covariance, atol=0, rtol=0.04)
    assert generate(m, 5, seed=1).equal(generate(m, 5, seed=1))
    assert not generate(m, 5).equal(generate(m, 5))


def test_variational_inference_has_the_hand_written_loss_and_gradients():
    example = runpy.run_path(str(EXAMPLES / "variational_inference.py"))
    images, is_odd, guide = IMAGES[:24], LABELS[:24] % 2, Gaussian(0.1, std=0.5)
    m = example["regression"](guide, images, is_odd, batch=8)
    own = nn.ParameterList([guide.mean.detach(), guide.std.detach().log()])
    for seed, (x, y) in enumerate(zip(images.split(8), is_odd.split(8), strict=True)):
        torch.manual_seed(seed)
        (value,) = run(m, Focus(control={guide: 0.1}), optimizer=SGD, samples=1).values

        torch.manual_seed(seed)
        mean, std = own[0], own[1].exp()
        weights = mean + std * torch.randn_like(mean)
        loss = divergence(mean, std) / len(images) + surprise(x @ weights, y.double()) / len(x)
        descend(loss, 0.1, own)

        assert value == pytest.approx(loss.item(), rel=1e-12)
        torch.testing.assert_close([guide.mean, guide.std.log()], list(own), atol=1e-12, rtol=0)


def test_the_variational_inference_example(tmp_path):
    first, last = printed_by("variational_inference", tmp_path).splitlines()[1:]
    assert float(last.split()[1]) < float(first.split()[1])
    assert float(last.split()[-1]) > 0.85


def test_the_vae_example(tmp_path):
    plain, confident = table_in(printed_by("vae", tmp_path), 3)
    assert confident[0] < plain[0]
    assert (tmp_path / "vae.png").stat().st_size
