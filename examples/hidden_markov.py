"""Fit a hidden Markov model to generated sequences. EM is two foci in turn."""

import numpy as np

from pdgl import PDG, Data, Focus, Guide, Table, Var, cycle, run

LENGTH, SEQUENCES = 30, 100
random = np.random.default_rng(0)

# A coin that is swapped for the other 10% of the time. One lands heads 10% of the time, one 80%.
swaps = random.random((SEQUENCES, LENGTH)) < 0.1
coins = (random.integers(2, size=(SEQUENCES, 1)) + swaps.cumsum(axis=1)) % 2
tosses = (random.random(coins.shape) < np.where(coins, 0.8, 0.1)).astype(int)

Coin = Var("Coin", 2).array(LENGTH)
Toss = Var("Toss", ["tails", "heads"]).array(LENGTH)
first, swap, land = Table(), Table([[0.7, 0.3], [0.3, 0.7]]), Table([[0.6, 0.4], [0.4, 0.6]])
posterior = Guide()

m = PDG(
    [
        first >> Coin[0],
        Coin[:-1] >> swap >> Coin[1:],
        Coin >> land >> Toss,
        Data(tosses) >> Toss >> posterior >> Coin,
    ],
    gamma=1,
)
trace = run(m, cycle(Focus(control=[posterior]), Focus(control=[first, swap, land])), steps=100)

print(f"Negative log-likelihood a sequence: {trace.values[0]:.2f} to {trace.values[-1]:.2f} nats")
print(f"P(swap) = {swap.probs[0, 1]:.2f} and {swap.probs[1, 0]:.2f}")
print(f"P(heads) = {land.probs[0, 1]:.2f} and {land.probs[1, 1]:.2f}")
