"""Digits, and the means to hold a network against a twin that is trained by hand."""

import copy

import torch
from sklearn.datasets import load_digits
from torch import nn

_PIXELS, LABELS = map(torch.tensor, load_digits(return_X_y=True))
IMAGES = _PIXELS / 16


def twins(inputs, outputs, kind=nn.Sequential):
    """Two equal networks, in float64."""
    torch.manual_seed(inputs)
    net = kind(nn.Linear(inputs, 12), nn.Tanh(), nn.Linear(12, outputs)).double()
    return net, copy.deepcopy(net)


def descend(loss, rate, *nets):
    """One step of gradient descent."""
    parameters = [parameter for net in nets for parameter in net.parameters()]
    for parameter, slope in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        parameter.data -= rate * slope


def inputs_to(net):
    """A list that holds the arguments of the last call of `net`."""
    last = []

    def keep(_, arguments):
        last[:] = [argument.detach() for argument in arguments]

    net.register_forward_pre_hook(keep)
    return last


def table_in(printed, columns):
    """The last numbers on each line below the heading."""
    lines = (line.split() for line in printed.splitlines()[1:] if not line.startswith("Saved"))
    return [[float(word) for word in words[-columns:]] for words in lines]
