"""Results as DataFrames."""

import math

import numpy as np
import pandas as pd
import pytest
from torch.distributions import Laplace, Normal

from pdgl import Data, Error, Gaussian, Point, Real, Table, Var, cpd, inconsistency

A, B = Var("A", ["lo", "hi"]), Var("B", ["z", "y", "x"])
PRIOR, ROWS = np.array([0.3, 0.7]), np.array([[0.5, 0.5, 0.0], [0.2, 0.8, 0.0]])


def network():
    return Table(PRIOR, name="a") >> A >> Table(ROWS, name="b") >> B


def test_blame_is_sorted_and_chance_stands_where_there_is_data():
    r = inconsistency(network() + (Data(["z", "z", "z", "y"], name="rows") >> B))
    frame = r.to_frame()
    assert (list(frame.index), frame.index.name) == (["b", "a", "rows"], "arc")
    assert frame["blame"].to_dict() == r.blame
    assert frame["chance"].dropna().to_dict() == r.chance
    assert (list(frame), frame.columns.name) == (["blame", "chance"], None)


def test_a_joint_is_labelled_in_the_order_asked():
    r = inconsistency(network())
    table = r.marginal_frame("B", A)["probability"].unstack()
    assert (table.index.name, list(table.index), list(table)) == ("B", [*"zyx"], ["lo", "hi"])
    assert table.to_numpy() == pytest.approx((PRIOR[:, None] * ROWS).T, abs=1e-6)
    reordered = r.marginal_frame(Var("A", ["hi", "lo"]), given={B: "z"})["probability"]
    assert list(reordered.index) == ["hi", "lo"]
    assert reordered.to_dict() == pytest.approx({"lo": 15 / 29, "hi": 14 / 29}, abs=1e-6)


def test_by_gives_a_conditional_and_no_number_for_an_impossible_condition():
    found = inconsistency(network()).marginal_frame(A, by=B)["probability"]
    assert found["z", "lo"] == pytest.approx(15 / 29, abs=1e-6)
    assert found["x"].isna().all()


def test_by_the_index_of_data_gives_each_rows_posterior():
    data = Data(["z", "y", "z"])
    r = inconsistency(network() + (data >> B), gamma=1)
    found = r.marginal_frame(A, by=data.index)["probability"].unstack()
    assert found["lo"].to_dict() == pytest.approx({0: 15 / 29, 1: 15 / 71, 2: 15 / 29}, abs=1e-6)


def test_all_marginals_and_those_of_an_array():
    S = Var("S", 2).array(2, 2)
    r = inconsistency(network() + (A >> Table([[1, 0], [0, 1]]) >> S))
    every = r.marginals_frame(given={B: "z"})["probability"]
    assert (every["A", "lo"], every["S[1,0]", 0]) == pytest.approx([15 / 29] * 2, abs=1e-6)
    assert every.groupby("variable").sum().to_numpy() == pytest.approx(np.ones(6))
    array = r.marginal_frame(S, given={B: "z"})["probability"]
    assert array.to_dict() == pytest.approx(every.drop(["A", "B"], level="variable").to_dict())


def test_reals_have_moments_and_quantiles_and_their_blame_is_split():
    X, V = Real("X"), Real("V", 2)
    m = Gaussian(0.0, std=1.0, name="p") >> X << Gaussian(3.0, std=1.0, name="q")
    r = inconsistency(m + (Gaussian([1.0, 2.0], std=[3.0, 4.0]) >> V))
    assert r.to_frame().loc["p"].to_dict() == pytest.approx(
        {"blame": 9 / 8, "location": 9 / 8, "spread": 0}, abs=1e-6
    )
    frame = r.marginals_frame()
    assert frame.loc["X"].tolist() == pytest.approx([1.5, 1, -0.144854, 1.5, 3.144854], abs=1e-5)
    assert frame.loc["V[1]", ["mean", "std"]].tolist() == pytest.approx([2, 4])
    assert (list(r.marginal_frame(V).index), frame.columns.name) == (["V[0]", "V[1]"], None)
    assert list(r.sample_frame(3)) == ["X", "V[0]", "V[1]"]
    with pytest.raises(Error, match="one real variable"):
        r.marginal_frame(X, V)


def test_samples_have_names_and_go_back_in_as_data():
    frame = inconsistency(network(), seed=0).sample_frame(4000)
    assert (frame["A"] == "lo").mean() == pytest.approx(0.3, abs=0.03)
    assert list(frame["B"].cat.categories) == [*"zyx"]
    assert inconsistency(network() + (Data(frame) >> (A, B))).value < 0.002


def test_numbers_that_are_not_exact_say_so():
    X = Real("X")
    sampled = inconsistency(cpd(Normal(0.0, 1.0)) >> X << cpd(Laplace(3.0, 1.0)), seed=0)
    local = inconsistency(Table([0.9, 0.1]) >> A << Table([0.5, 0.5]), gamma=5)
    for r, caveat in (sampled, "estimated"), (local, "local optimum"):
        frames = r.to_frame(), r.marginals_frame(), r.sample_frame(2)
        assert {frame.columns.name for frame in frames} == {caveat}


def test_an_infinite_value_has_no_marginals():
    r = inconsistency(network() + (Point("x") >> B))
    assert r.value == math.inf
    assert isinstance(r.to_frame(), pd.DataFrame)
    with pytest.raises(Error, match="infinite"):
        r.marginals_frame()
