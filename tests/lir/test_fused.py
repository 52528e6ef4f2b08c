"""A fused Adam that is called directly takes the steps that torch's own does."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import Adam, AdamW

from pdgl import Focus, Points, Real, Var, cpd, run
from pdgl.lir import optimisers
from pdgl.lir.fused import step_fused


def classifier(net):
    random = torch.Generator().manual_seed(0)
    rows = torch.randn(12, 3, generator=random), torch.randint(2, (12,), generator=random)
    X, Y = Real("X", 3), Var("Y", 2)
    return (Points(rows) >> (X, Y)) + (X >> cpd(net, name="net") >> Y)


@pytest.mark.parametrize(
    ("kind", "options", "direct_steps"),
    [
        (Adam, {}, 4),
        (Adam, {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1}, 4),
        (AdamW, {"weight_decay": 0.1}, 4),
        (Adam, {"amsgrad": True}, 0),
        (Adam, {"maximize": True}, 0),
    ],
)
def test_it_gives_the_same_bits(kind, options, direct_steps, monkeypatch):
    taken = []

    def counted(*arguments):
        taken.append(step_fused(*arguments))
        return taken[-1]

    monkeypatch.setattr(optimisers, "step_fused", counted)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    twin, recipe = copy.deepcopy(net), partial(kind, fused=True, **options)
    focus = Focus(control={"net": 0.1})
    run(classifier(net), focus, 5, optimizer=recipe)
    run(classifier(twin), focus, 5, optimizer=lambda parameters, lr: recipe(parameters, lr=lr))
    assert sum(taken) == direct_steps
    torch.testing.assert_close(net.state_dict(), twin.state_dict(), rtol=0, atol=0)
