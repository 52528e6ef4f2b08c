"""Cluster the iris flowers (Fisher, 1936) by EM, fractional EM and online EM, from one start."""

from functools import partial

import numpy as np
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from pdgl import Gaussian, inconsistency, run
from pdgl.algorithms.em import em, mixture, online_em


def main(small: bool = False):
    iris, passes = load_iris(), 1 if small else 20
    order = np.random.default_rng(0).permutation(150)
    flowers, species = iris.data[order], iris.target[order]

    print(f"After {passes:>2} passes   nats a flower   adjusted Rand index")
    for name, schedule, batch, steps in [
        ("EM", em, None, 2),
        ("fractional EM", partial(em, control=1.0), None, 2),
        ("online EM", online_em, 50, 3),
    ]:
        emit = Gaussian(flowers[:3], cov=1.0)
        model = mixture(flowers, [1 / 3] * 3, emit, batch=batch)
        run(model, schedule(model), steps=steps * passes)

        fit = inconsistency(mixture(flowers, model["share"].probs, emit))  # On all the rows.
        agreement = adjusted_rand_score(species, fit.marginal("row", "Z").argmax(1))
        print(f"{name:<15}{fit.value:>16.4f}{agreement:>22.2f}")


if __name__ == "__main__":
    main()
