"""A Bayesian network and a factor graph keep their own distributions, and score −log Z."""

import numpy as np
import pandas as pd

from pdgl import Factor, Point, Table, Var, inconsistency

A, B, C = Var("A", 2), Var("B", 3), Var("C", 2)


def models():
    """For each name: a model, its γ, and the product of its arcs, indexed [A, B, C]."""
    random = np.random.default_rng(0)
    a, b, c = (random.dirichlet(np.ones(k), rows) for k, rows in [(2, ()), (3, 2), (2, 3)])
    network, joint = (
        Table(a) >> A >> Table(b) >> B >> Table(c) >> C,
        np.einsum("a,ab,bc->abc", a, b, c),
    )
    ab, bc, ca = (random.uniform(0, 3, shape) for shape in [(2, 3), (3, 2), (2, 2)])
    loop = (Factor(ab) >> (A, B)) + (Factor(bc) >> (B, C)) + (Factor(ca) >> (C, A))
    product = np.einsum("ab,bc,ca->abc", ab, bc, ca)
    return {
        "network": (network, 0, joint),
        "network with evidence": (network + (Point(1) >> C), 1, joint * [0, 1]),
        "factor graph": (loop, 1, product),
        "network times factors": (network + loop, 1, joint * product),
    }


def main(small: bool = False):
    rows = {}
    for name, (m, gamma, product) in models().items():
        r = inconsistency(m, gamma)
        error = np.abs(r.marginal(A, B, C).numpy() - product / product.sum()).max()
        rows[name] = gamma, r.value.item(), -np.log(product.sum()), error
    columns = ["gamma", "inconsistency", "-log Z", "error in the joint"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    print(table.to_string(float_format="{:z.6f}".format))


if __name__ == "__main__":
    main()
