"""Divergences, losses and regularisers are the inconsistencies of small models."""

import math

import numpy as np
import pandas as pd
import torch
from torch.distributions import Laplace, Normal

from pdgl import Data, Gaussian, Real, Table, Var, cpd, deterministic, explicit, hard, inconsistency

X, Y = Var("X", 3), Var("Y", 2)
Features, Target = Real("Features", 3), Real("Target")


def renyi(p, q, order):
    """(1 − order) times the Rényi divergence. Above order 1, q is disbelieved."""
    return Table(p).weighted(beta=order) >> X << Table(q).weighted(beta=1 - order)


def kl(p, q):
    return hard(Table(p)) >> X << Table(q)


def conditional_kl(inputs, p, q):
    return (hard(Table(inputs)) >> X >> hard(Table(p)) >> Y) + (X >> Table(q) >> Y)


def log_accuracy(classify, xs, labels):
    """The labels and the classifier are both certain, so μ must drop the rows where they differ."""
    return (Data((xs, labels)).weighted(beta=1) >> (Features, Y)) + (
        Features >> deterministic(classify) >> Y
    )


def mse(net, xs, ys):
    """The mean squared error, plus log(π) / 2."""
    fit = cpd(lambda x: Normal(net(x)[:, 0], math.sqrt(0.5)), name="fit")
    return Data(xs) >> Features >> fit >> Target << Data(ys)


def regularised(m, prior):
    """Adds −log prior(w), for the parameters w of the arc `fit`."""
    m = explicit(m, m["fit"], name="w")
    return m + (prior >> m.variables["w"])


def l2(strength):
    """strength·w², plus log(π / strength) / 2, for each parameter."""
    return Gaussian(0, std=math.sqrt(0.5 / strength))


def l1(strength):
    """strength·|w|, plus log(2 / strength), for each parameter."""
    return cpd(Laplace(torch.tensor(0.0).double(), torch.tensor(1 / strength, dtype=torch.float64)))


def main(small: bool = False):
    torch.manual_seed(0)
    p, q = np.array([0.2, 0.5, 0.3]), np.array([0.6, 0.3, 0.1])
    rows_p, rows_q = np.column_stack([p, 1 - p]), np.column_stack([q, 1 - q])
    xs, net = torch.randn(50, 3).double(), torch.nn.Linear(3, 1, bias=False).double()
    ys, w = xs.sum(1), net.weight.detach()[0]
    regression, error = mse(net, xs, ys), (xs @ w - ys).square().mean() + math.log(math.pi) / 2

    cases = {
        "Rényi of order 1/2, times 1/2": (renyi(p, q, 0.5), -np.log(np.sqrt(p * q).sum())),
        "Rényi of order 2, times −1": (renyi(p, q, 2), -np.log((p**2 / q).sum())),
        "KL(p ‖ q)": (kl(p, q), p @ np.log(p / q)),
        "KL(q ‖ p)": (kl(q, p), q @ np.log(q / p)),
        "conditional KL": (
            conditional_kl(p, rows_p, rows_q),
            p @ (rows_p * np.log(rows_p / rows_q)).sum(1),
        ),
        "−log accuracy": (
            log_accuracy(lambda x: (x[:, 0] > 0).long(), xs, (ys > 0).long()),
            -((xs[:, 0] > 0) == (ys > 0)).double().mean().log(),
        ),
        "MSE": (regression, error),
        "MSE + L2": (
            regularised(regression, l2(2)),
            error + (2 * w**2 + math.log(math.pi / 2) / 2).sum(),
        ),
        "MSE + L1": (regularised(regression, l1(2)), error + 2 * w.abs().sum()),
    }
    rows = {}
    for name, (m, closed_form) in cases.items():
        r = inconsistency(m)
        rows[name] = r.value.item(), float(closed_form), r.kind
    columns = ["inconsistency", "closed form", "kind"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    print(table.to_string(float_format="{:.6f}".format))


if __name__ == "__main__":
    main()
