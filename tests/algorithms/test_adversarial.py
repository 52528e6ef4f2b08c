"""Adversarial training, against a loop that is written by hand."""

import pytest
import torch
from algorithms.twins import IMAGES, LABELS, descend, table_in, twins
from lir.networks import assert_same
from running import printed_by
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import SGD

import pdgl
from pdgl import run
from pdgl.algorithms.adversarial import adversarial, attack, patch


@pytest.mark.parametrize("prior_std", [None, 0.5])
@pytest.mark.parametrize("shape", [(64,), (8, 8)])
def test_attacks_and_patches_are_those_of_a_hand_written_loop(prior_std, shape):
    net, twin = (nn.Sequential(nn.Flatten(), n) for n in twins(64, 10))
    images, labels = IMAGES[:20].reshape(-1, *shape), LABELS[:20]
    m = adversarial(net, images, labels, 10, spread=2.0, batch=8, prior_std=prior_std)
    attacked = images.clone()
    for rows in (torch.arange(40) % 20).split(8):
        for _ in range(2):
            x = attacked[rows].requires_grad_()
            cost = (x - images[rows]).square().sum() / (2 * 2.0**2)
            cost = cost - cross_entropy(twin(x), labels[rows], reduction="sum")
            attacked[rows] -= 1.5 * torch.autograd.grad(cost, x)[0]
            run(m, attack(1.5))
            torch.testing.assert_close(m["attack"].mean, attacked, atol=1e-12, rtol=0)

        loss = cross_entropy(twin(attacked[rows]), labels[rows])
        if prior_std:
            loss = loss + sum(p.square().sum() for p in twin.parameters()) / (2 * prior_std**2 * 20)
        descend(loss, 0.3, twin)
        run(m, patch(0.3), optimizer=SGD)
        assert_same(net, twin, 1e-12)
    assert ("weights" in m.variables) == bool(prior_std)


def test_the_example_is_more_accurate_under_attack(tmp_path):
    plain, plain_prior, robust, robust_prior = table_in(printed_by("adversarial", tmp_path), 4)
    assert robust[2] > plain[2] + 0.05
    assert robust_prior[2] > plain_prior[2] + 0.05


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spread": 0}, "spread"),
        ({"prior_std": -1}, "prior_std"),
        ({"inputs": torch.tensor(1.0)}, "a row for each example"),
        ({"classes": 3}, "Y"),
        ({"labels": LABELS[:5]}, "rows"),
    ],
)
def test_bad_arguments(changes, message):
    arguments = {"inputs": IMAGES[:8], "labels": LABELS[:8], "classes": 10, "spread": 1} | changes
    with pytest.raises(pdgl.Error, match=message):
        adversarial(nn.Linear(64, 10), **arguments)
