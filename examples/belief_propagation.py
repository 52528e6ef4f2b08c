"""Belief propagation on a spin glass: exact on a tree of clusters, and approximate on loops."""

import warnings

import numpy as np
import pandas as pd

from pdgl import Factor, Var, inconsistency
from pdgl.algorithms.belief_propagation import belief_propagation


def spin_glass(side, coupling):
    """A square grid of spins, with normal fields and couplings."""
    random, S = np.random.default_rng(0), Var("S", 2).array(side, side)
    spin = np.array([-1.0, 1.0])
    m = Factor(log=np.multiply.outer(random.normal(0, 0.5, S.shape), spin)) >> S
    for ends in (S[:-1], S[1:]), (S[:, :-1], S[:, 1:]):
        strengths = random.normal(0, coupling, ends[0].shape)
        m += Factor(log=np.multiply.outer(strengths, np.outer(spin, spin))) >> ends
    return m, S


def main(small: bool = False):
    side, rows = 2 if small else 4, []
    for coupling in [0.5] if small else [0.5, 2.0]:
        m, S = spin_glass(side, coupling)
        exact = inconsistency(m).marginals()
        squares = [S[i : i + 2, j : j + 2] for i in range(side - 1) for j in range(side - 1)]
        methods = {
            "flooding": {},
            "flooding, damped": {"damping": 0.5},
            "sequential": {"schedule": "sequential", "passes": 50},
            "random": {"schedule": "random", "passes": 50, "seed": 0},
            "residual": {"schedule": "residual", "passes": 50},
            "clusters of four spins": {"clusters": squares},
            "clusters of two rows": {"clusters": [S[i : i + 2] for i in range(side - 1)]},
        }
        for method, options in methods.items():
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                found = belief_propagation(m, **options, tol=0.1 if small else 1e-6)
            error = max((found.marginals[v] - exact[v]).abs().max().item() for v in exact)
            rows.append((coupling, method, found.kind, found.sent, error))
    table = pd.DataFrame(rows, columns=["coupling", "method", "kind", "sent", "largest error"])
    print(table.to_string(index=False, formatters={"largest error": "{:.6f}".format}))


if __name__ == "__main__":
    main()
