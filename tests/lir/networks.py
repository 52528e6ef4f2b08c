"""Small neural models, and a hand-written training loop to hold them against."""

import copy

import torch
from torch import nn

from pdgl import Data, Real, Var, cpd

X, Y = Real("X", 4), Var("Y", 3)


def examples(count=12, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    xs = torch.randn(count, 4, generator=generator, dtype=dtype)
    return xs, torch.randint(3, (count,), generator=generator)


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), *middle, nn.Tanh(), nn.Linear(5, 3))


def classifier(net, xs, ys, batch=None):
    return Data(xs, batch=batch) >> X >> cpd(net, name="p") >> Y << Data(ys)


def train(stepper, losses):
    """One step on each of `losses`, which are functions."""
    for loss in losses:

        def closure(loss=loss):
            stepper.zero_grad()
            found = loss()
            found.backward()
            return found

        stepper.step(closure)


def state(module):
    return copy.deepcopy(module.state_dict())


def changed(module, before):
    """The names of the tensors that differ in any bit."""
    return [name for name, tensor in module.state_dict().items() if not tensor.equal(before[name])]


def assert_same(module, twin, tolerance=1e-6):
    torch.testing.assert_close(module.state_dict(), twin.state_dict(), atol=tolerance, rtol=0)
