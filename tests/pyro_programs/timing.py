"""A training step of each tutorial program, imported, beside one of Pyro's `SVI`.

PYTHONPATH=tests OMP_NUM_THREADS=1 python -m pyro_programs.timing
"""

import time
import timeit

import pyro
import torch
from pyro.infer import SVI
from pyro_programs.tutorials import eight_schools, hmm, mixture, regression, vae

from pdgl import Focus, from_pyro, run

RACES = {
    "Eight schools": (eight_schools, (), 100),
    "Regression, 128 of 10,000 rows": (regression, (10_000, 128), 100),
    "Mixture, 1,000 rows": (mixture, (1000,), 50),
    "Mixture, 128 of 10,000 rows": (mixture, (10_000, 128), 20),
    "HMM, 20 sequences of 50 steps, 8 states": (hmm, (20, 50, 8, 20), 5),
    "VAE, 784-400-20, batch 128": (vae, (784, 400, 20, 128), 20),
}


def race(make, sizes, steps):
    """The least milliseconds a step, of Pyro and of pdgl, over five turns each."""
    torch.manual_seed(0)
    pyro.clear_param_store()
    model, guide, args, elbo = make(*sizes)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 1e-3}), elbo)
    m = from_pyro(model, *args, guide=guide)
    runners = (
        lambda: [svi.step(*args) for _ in range(steps)],
        lambda: run(m, Focus(control={"*": 1e-3}), steps, optimizer=torch.optim.Adam),
    )
    turns = [
        [timeit.timeit(runner, timer=time.process_time, number=1) for runner in runners]
        for _ in range(5)
    ]
    return [1000 * min(times) / steps for times in zip(*turns, strict=True)]


if __name__ == "__main__":
    for name, settings in RACES.items():
        theirs, ours = race(*settings)
        print(f"| {name} | {theirs:.1f} | {ours:.1f} |", flush=True)
