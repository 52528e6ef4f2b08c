"""CPU time of one EM iteration beside scikit-learn and hmmlearn, and of attention beside torch.

OMP_NUM_THREADS=1 python tests/benchmarks/em.py
"""

import logging
import time
import warnings

import numpy as np
import torch
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from sklearn.mixture import GaussianMixture
from torch.nn.functional import scaled_dot_product_attention

from pdgl import Gaussian, run
from pdgl.algorithms.em import em, hidden_markov, mixture
from pdgl.algorithms.self_attention import self_attention

ITERATIONS, RANDOM = 10, np.random.default_rng(0)


def milliseconds(work):
    """The least of three runs, after one that warms up."""
    times = []
    for _ in range(4):
        start = time.process_time()
        work()
        times.append(1e3 * (time.process_time() - start))
    return min(times[1:])


def by_iteration(model, fit_peer):
    ours = milliseconds(lambda: run(model, em(model), steps=2 * ITERATIONS))
    return ours / ITERATIONS, milliseconds(fit_peer) / ITERATIONS


def gaussian_mixture():
    rows = RANDOM.normal(size=(10_000, 8)) + RANDOM.integers(5, size=(10_000, 1))
    peer = GaussianMixture(5, max_iter=ITERATIONS, tol=0, warm_start=True, random_state=0)
    return by_iteration(mixture(rows, [0.2] * 5, Gaussian(cov=1.0)), lambda: peer.fit(rows))


def chains(peer, seen, emit):
    lengths = np.tile([50, 100, 150, 100], 25)
    sequences, uniform = np.split(seen, lengths.cumsum()[:-1]), np.full((4, 4), 0.25)
    seen = seen.reshape(len(seen), -1)
    peer.set_params(n_iter=ITERATIONS, tol=-np.inf, random_state=0).fit(seen, lengths)
    peer.init_params = ""
    model = hidden_markov(sequences, uniform[0], uniform, emit)
    return by_iteration(model, lambda: peer.fit(seen, lengths))


def attention():
    given = torch.randn(3, 128, 16)
    ours = milliseconds(lambda: self_attention(*given))
    return ours, milliseconds(lambda: scaled_dot_product_attention(*given))


def main():
    warnings.simplefilter("ignore")  # The peers warn that they have not converged.
    logging.disable()
    symbols, vectors = RANDOM.integers(6, size=10_000), RANDOM.normal(size=(10_000, 3))
    found = {
        "Gaussian mixture": gaussian_mixture(),
        "categorical HMM": chains(CategoricalHMM(4), symbols, np.full((4, 6), 1 / 6)),
        "Gaussian HMM": chains(GaussianHMM(4, "full"), vectors, Gaussian(cov=1.0)),
        "self-attention": attention(),
    }
    print(f"{'':<18}{'pdgl, ms':>10}{'peer, ms':>10}")
    for name, (ours, theirs) in found.items():
        print(f"{name:<18}{ours:>10.1f}{theirs:>10.1f}")


if __name__ == "__main__":
    main()
