"""DeGroot opinion dynamics. Four people pool their opinions until they agree."""

import numpy as np
import pandas as pd

from pdgl.algorithms.degroot import degroot

PEOPLE = ["Ada", "Ben", "Cy", "Di"]
TRUST = np.array([[0.8, 0.2, 0, 0], [0.3, 0.4, 0.3, 0], [0, 0.25, 0.5, 0.25], [0.1, 0, 0.4, 0.5]])
YES = np.array([0.9, 0.6, 0.2, 0.0])


def main(small: bool = False):
    shown = [0, 1, 2, 5] if small else [0, 1, 2, 5, 10, 20, 50]
    history = degroot(TRUST, np.column_stack([1 - YES, YES]), rounds=shown[-1])
    table = pd.DataFrame(history[:, :, 1].numpy(), columns=PEOPLE).rename_axis("round")
    table.loc["limit"] = np.linalg.matrix_power(TRUST, 1000) @ YES
    print("Each person's probability of yes")
    print(table.loc[[*shown, "limit"]].to_string(float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
