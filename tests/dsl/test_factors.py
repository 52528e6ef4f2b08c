"""The product of `m.factors()` is the model's distribution at γ = 1."""

import numpy as np
import pytest

import pdgl
from pdgl import PDG, Data, Factor, Gaussian, Point, Real, Table, Var, hard, inconsistency

A, S = Var("A", ["lo", "hi"]), Var("S", 3).array(3)


def test_the_product_has_the_model_s_distribution_and_value():
    random, flipped = np.random.default_rng(0), Var("A", ["hi", "lo"])
    model = PDG(
        [
            A >> Table([[0.2, 0.8, 0], None], name="p").weighted(beta=2, alpha=2) >> S[0],
            Factor([1, 4], name="flipped").weighted(beta=-0.5, alpha=-0.5) >> flipped,
            Factor(random.uniform(size=(2, 3, 3)), name="link") >> (S[:-1], S[1:]),
            S[1] >> hard(Table(np.eye(3)[[1, 2, 2]], name="next")) >> S[2],
            Table([1, 0], name="ignored").weighted(beta=0, alpha=0) >> A,
            Point([1, 2], name="seen") >> S[1:],
        ]
    )
    factors, axes = model.factors(), list(model.variables.values())
    names = ["p", "flipped", "link[0]", "link[1]", "next", "ignored", "seen[0]", "seen[1]"]
    assert [factor.name for factor in factors] == names
    operands = [x for f in factors for x in (f.log.exp(), [*map(axes.index, f.variables)])]
    product, r = np.einsum(*operands, range(4)), inconsistency(model, 1)
    assert r.marginal(*axes).numpy() == pytest.approx(product / product.sum())
    assert r.value.item() == pytest.approx(-np.log(product.sum()))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (hard(Table([0.2, 0.8])) >> A, "beta=inf and alpha=1"),
        (Factor([1, 2]).weighted(beta=2) >> A, "not a product"),
        (Table([1, 0]).weighted(beta=-1, alpha=-1) >> A, "holds a zero"),
        (Data(["lo"]) >> A, "no factor"),
        (Point(0.5) >> Real("X"), "no factor"),
        (Gaussian() >> Real("X"), "no factor"),
    ],
)
def test_other_arcs_are_refused(model, message):
    with pytest.raises(pdgl.Error, match=message):
        model.factors()
