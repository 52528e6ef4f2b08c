"""Assemble what is known about handwritten digits, then train new cpds by random refocusing.

The model holds an old network that reads the top half of an image, two constraints, a prior on each
new cpd's weights, and rows that have the digit, only its parity, only its size, or no label. Each
new cpd is also trained alone: under the same prior, on every row that has its target.
"""

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import nn

from pdgl import PDG, Focus, Gaussian, Points, Real, Var, cpd, deterministic, explicit, run
from pdgl.algorithms.refocusing import at_random, local_foci

Top, Bottom = Real("Top", 32), Real("Bottom", 32)
Digit, Odd, High = Var("Digit", 10), Var("Odd", 2), Var("High", 2)
EVERYTHING = Top, Bottom, Digit, Odd, High
NEW = {
    "Digit | Top, Bottom": ((Top, Bottom), Digit),
    "Digit | Bottom": ((Bottom,), Digit),
    "Odd | Top, Bottom": ((Top, Bottom), Odd),
    "High | Bottom": ((Bottom,), High),
}
SHARES = {"old": 100, "Digit": 50, "Odd": 250, "High": 250, "unlabelled": 250, "held out": 897}


class Linear(nn.Linear):
    def forward(self, *sources):
        return super().forward(torch.cat(sources, 1))


def learner(name, sources, target):
    """A softmax regression, with a standard normal prior on its weights."""
    net = Linear(32 * len(sources), len(target.states)).double()
    m = explicit(sources >> cpd(net, name=name) >> target, name, name=f"weights of {name}")
    return net, m + (Gaussian(0, std=1.0) >> m.variables[f"weights of {name}"])


def alone(rows, name, sources, target):
    net, m = learner(name, sources, target)
    labelled = ~rows[target.name].isnan()
    seen = (*sources, target)
    data = Points(tuple(rows[v.name][labelled] for v in seen))
    run(m + (data >> seen), Focus(control=[name]))
    return net


def assembled(rows, old, gamma, steps, seed):
    nets, learners = zip(*(learner(name, *ends) for name, ends in NEW.items()), strict=True)
    known = [
        Top >> cpd(old, name="old network") >> Digit,
        Digit >> deterministic(lambda digit: digit % 2, name="parity") >> Odd,
        Digit >> deterministic(lambda digit: digit // 5, name="size") >> High,
        Points(tuple(rows[v.name] for v in EVERYTHING)) >> EVERYTHING,
    ]
    m = PDG([*known, *learners], gamma=gamma)
    foci = local_foci(m, control=NEW, rate=0.05)
    run(m, at_random(foci), steps, optimizer=torch.optim.Adam, seed=seed)
    return nets


def split(seed, shares):
    """The old network's rows, the model's rows with most labels blanked, and the held-out rows."""
    images, digits = map(torch.tensor, load_digits(return_X_y=True))
    order = np.random.default_rng(seed).permutation(len(digits))[: sum(shares.values())]
    images, digits = images[order] / 16, digits[order].double()
    use = np.repeat(list(shares), list(shares.values()))
    rows = {"Top": images[:, :32], "Bottom": images[:, 32:]}
    rows |= {"Digit": digits, "Odd": digits % 2, "High": digits // 5}
    old, held_out = ({k: v[use == part] for k, v in rows.items()} for part in ("old", "held out"))
    for label in "Digit", "Odd", "High":
        rows[label][~np.isin(use, ["Digit", label])] = np.nan
    return old, {k: v[~np.isin(use, ["old", "held out"])] for k, v in rows.items()}, held_out


@torch.no_grad()
def log_likelihood(net, rows, sources, target):
    logits = net(*(rows[v.name] for v in sources))
    return -nn.functional.cross_entropy(logits, rows[target.name].long()).item()


def scores(seed, shares, steps):
    torch.manual_seed(seed)
    earlier, rows, held_out = split(seed, shares)
    old = alone(earlier, "old network", (Top,), Digit)
    trained = {"alone": [alone(rows, name, *ends) for name, ends in NEW.items()]}
    trained |= {f"assembled, γ = {g}": assembled(rows, old, g, steps, seed) for g in (0, 1)}
    for method, nets in trained.items():
        for (name, ends), net in zip(NEW.items(), nets, strict=True):
            yield {"cpd": name, "method": method, "score": log_likelihood(net, held_out, *ends)}


def main(small: bool = False):
    splits, shares, steps = (1, dict.fromkeys(SHARES, 4), 4) if small else (3, SHARES, 400)
    found = pd.DataFrame(row for seed in range(splits) for row in scores(seed, shares, steps))
    print(f"Held-out log-likelihood of an image, in nats: mean and range over {splits} splits")
    table = found.groupby(["cpd", "method"], sort=False)["score"].agg(["mean", "min", "max"])
    print(table.loc[list(NEW)].round(3).to_string())


if __name__ == "__main__":
    main()
