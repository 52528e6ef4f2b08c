"""Power EP on a loop of spins. A small α seeks one mode, and a large one covers both."""

import numpy as np
import pandas as pd

from pdgl import Factor, Var, inconsistency
from pdgl.algorithms.power_ep import power_ep


def main(small: bool = False):
    S = Var("S", ["down", "up"]).array(4)
    ring = (Factor([[6, 1], [1, 6]]) >> (S, S[np.roll(range(4), 1)])) + (Factor([2, 3]) >> S[0])
    rows = [("", "exact", inconsistency(ring).marginal(S[2])[1].item())]
    for alpha in [0.5, 2] if small else [0.1, 0.5, 1, 1.5, 2, 4]:
        found = power_ep(ring, alpha, damping=0.3, tol=0.05 if small else 1e-6)
        rows.append((alpha, found.kind, found.marginals["S[2]"][1].item()))
    table = pd.DataFrame(rows, columns=["alpha", "kind", "P(S[2] = up)"])
    print(table.to_string(index=False, formatters={"P(S[2] = up)": "{:.4f}".format}))


if __name__ == "__main__":
    main()
