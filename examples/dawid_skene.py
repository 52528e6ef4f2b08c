"""Pool the labels of unreliable workers, beside a majority vote.

    python examples/dawid_skene.py [labels.csv truth.csv]

The files have the columns item, worker, label and item, truth, as do those of the bluebird photos
that crowd workers labelled for Welinder et al. (2010). With no files, the workers are simulated.
"""

import sys

import numpy as np
import pandas as pd

from pdgl.algorithms.dawid_skene import dawid_skene


def simulated(items, workers=12):
    """Each worker is right 40% to 90% of the time, and labels about 70% of the items."""
    random = np.random.default_rng(0)
    truth, skill = random.integers(2, size=items), np.linspace(0.4, 0.9, workers)
    item, worker = np.nonzero(random.random((items, workers)) < 0.7)
    label = truth[item] ^ (random.random(len(item)) > skill[worker])
    return pd.DataFrame({"item": item, "worker": worker, "label": label}), pd.Series(truth)


def main(small: bool = False, files=()):
    if files:
        labels, truth = pd.read_csv(files[0]), pd.read_csv(files[1], index_col="item")["truth"]
    else:
        labels, truth = simulated(100 if small else 1000)
    shares = {
        "majority vote": pd.crosstab(labels["item"], labels["label"]),
        "Dawid-Skene": dawid_skene(labels).truth,
    }
    for name, share in shares.items():
        right = (share.idxmax(axis=1) == truth[share.index]).sum()
        print(f"{name:<15}{right} of {len(share)} right")


if __name__ == "__main__":
    main(files=sys.argv[1:])
