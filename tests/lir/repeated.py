"""Small programs whose steps repeat, for the tests of replaying and compiling.

Each returns a model and a focus, and is built under a seed.
"""

import torch
from torch import nn
from torch.distributions import Bernoulli, HalfCauchy, Normal, constraints
from torch.optim import SGD, Adam, RMSprop

from pdgl import Data, Focus, Guide, Point, Points, Real, Table, Var, cpd


def mlp(inputs, outputs, *middle):
    return nn.Sequential(nn.Linear(inputs, 6), *middle, nn.Tanh(), nn.Linear(6, outputs))


def classifier(function=None, optimizer=SGD, xs=None, **options):
    net = cpd(mlp(3, 2) if function is None else function, name="net")
    xs = torch.randn(26, 3) if xs is None else xs
    data = Data(xs, batch=4, **options) >> Real("X", xs.shape[1])
    model = data >> net >> Var("Y", 2) << Data((xs[:, 0] > 0).long())
    return model, Focus(control={net: 0.1}, optimizer=optimizer)


def normalised():
    return classifier(mlp(3, 2, nn.BatchNorm1d(6), nn.Dropout(0.3)), Adam)


def weighted():
    return classifier(optimizer=RMSprop, weights=torch.rand(26) + 0.1)


def with_equal_rows():
    xs = torch.randn(26, 3)
    xs[13], xs[22] = xs[12], xs[21]
    return classifier(xs=xs)


def vae():
    encode, decode = mlp(5, 4), mlp(2, 5)

    @cpd
    def encoder(x):
        mean, log_std = encode(x).chunk(2, -1)
        return Normal(mean, log_std.exp())

    decoder = cpd(lambda z: Bernoulli(logits=decode(z)), name="decoder")
    X, Z = Real("X", 5), Real("Z", 2)
    model = Points((torch.rand(24, 5) < 0.4).float(), batch=8) >> X >> Guide(encoder) >> Z
    model += cpd(Normal(0.0, 1.0), name="prior") >> Z >> decoder >> X
    return model, Focus(control={encoder: 0.01, decoder: 0.01}, optimizer=Adam)


def hierarchy():
    Mean, Spread = Real("Mean"), Real("Spread", support=constraints.positive)
    noise = cpd(lambda mean, spread: Normal(mean, spread), name="noise")
    model = cpd(Normal(0.0, 5.0), name="mean") >> Mean
    model += cpd(HalfCauchy(5.0), name="spread") >> Spread
    model += (Mean, Spread) >> noise >> Real("Seen") << Point(torch.randn(()))
    return model, Focus(gamma=1)


def guided_by_row():
    decode = mlp(1, 2)
    decoder = cpd(lambda z: Normal(decode(z), 0.5), name="decoder")
    model = cpd(Normal(0.0, 1.0), name="prior") >> Real("Z", 1) >> decoder >> Real("X", 2)
    model += Points(torch.randn(8, 2), batch=4) >> Real("X", 2)
    return model, Focus(control={decoder: 0.01}, optimizer=Adam, gamma=1)


def with_a_table():
    model, step = classifier()
    prior = Table([0.2, 0.8], name="prior")
    model += prior >> Var("Y", 2)
    return model, Focus(control={**step.control, prior: 0.05}, optimizer=Adam)


def with_a_positive_point():
    scale, Scale = Point(torch.tensor(2.0)), Real("Scale", support=constraints.positive)
    model = scale >> Scale >> cpd(lambda s: Normal(0.0, s), name="noise") >> Real("X")
    model += Data(torch.randn(24), batch=4) >> Real("X")
    return model, Focus(control={scale: 0.05}, optimizer=SGD)


def with_a_table_by_row():
    model, step = classifier()
    labels = Table(torch.rand(26, 2, dtype=torch.float64).softmax(1), name="labels")
    return model + (Var("row", 26) >> labels >> Var("Y", 2)), step


def with_weights_out_of_sight():
    model, step = classifier()
    model += Data(torch.randn(26), weights=torch.rand(26), name="unseen") >> Real("W")
    return model, Focus({"unseen": 0, ...: 1}, control=step.control, optimizer=SGD)


def built(program, *arguments, **options):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return program(*arguments, **options)
