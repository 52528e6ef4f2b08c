"""Rows of data: spellings, missing cells, weights, batches and plates."""

import gc
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from dsl.helpers import array, value
from torch.utils.data import DataLoader

from pdgl import PDG, Data, Gaussian, Point, Points, Real, Table, Var, hard, inconsistency

A, B = Var("A", ["lo", "hi"]), Var("B", ["off", "on"])
JOINT = np.array([[0.27, 0.03], [0.14, 0.56]])


def network():
    return PDG(Table([0.3, 0.7]) >> A >> Table([[0.9, 0.1], [0.2, 0.8]]) >> B, gamma=1)


@pytest.mark.parametrize(
    "cells",
    [
        pd.DataFrame({"extra": [7, 8, 9], "B": ["on", "on", None], "A": ["lo", "?", "hi"]}),
        pd.DataFrame({"x": pd.array([0, None, 1], dtype="Int64"), "y": [True, True, None]}),
        pd.DataFrame({"A": ["lo", None, "hi"], "B": ["on", "on", ""]}).astype("category"),
        {A: ["lo", "NA", "hi"], "B": torch.tensor([1, 1, math.nan])},
        [["lo", "on"], [None, "on"], ["hi", None]],
        np.array([[0, 1], [math.nan, 1], [1, math.nan]]),
        np.ma.masked_equal([[0, 1], [9, 1], [1, 9]], 9),
        (["lo", None, "hi"], pd.Series([1, 1, None])),
    ],
)
def test_a_network_scores_its_mean_negative_log_likelihood(cells):
    expected = -np.log([0.03, 0.59, 0.7]).mean()
    assert value(network() + (Data(cells) >> (A, B))) == pytest.approx(expected)


def test_a_number_names_the_state_that_spells_it():
    N = Var("N", [2, 1])
    assert value(Table([0.9, 0.1]) >> N << Data([1.0, 1.0])) == pytest.approx(math.log(10))


def test_a_state_called_na_is_not_missing():
    N = Var("N", ["NA", "EU"])
    assert value(Table([0.1, 0.9]) >> N << Data(["NA"])) == pytest.approx(math.log(10))


def test_rows_line_up_across_arcs():
    model = network() + (Data([0, 1, 1], weights=[1, 2, 5]) >> A) + (Data([1, 0, 1]) >> B)
    assert value(model) == pytest.approx(-np.log([0.03, 0.14, 0.56]) @ [1, 2, 5] / 8)


def test_soft_data_under_a_hard_margin_is_reweighted():
    data = Data(["lo", "lo", "lo", "hi"])
    r = inconsistency(data.weighted(beta=1) >> A << hard(Table([0.6, 0.4])))
    assert array(r.marginal(data.index)) == pytest.approx([0.2, 0.2, 0.2, 0.4], abs=1e-6)


def test_a_plate_scores_each_row():
    cells = np.array([[0, 1], [1, 1], [1, 0]])
    r = inconsistency(network() + (Points(cells) >> (A, B)), 0)
    losses = -np.log(JOINT[cells[:, 0], cells[:, 1]])
    assert array(r.rows) == pytest.approx(losses)
    assert r.value.item() == pytest.approx(losses.mean())


def test_batches_wrap_round_and_stay_lined_up():
    xs, ys = Data([0, 1, 1], batch=2), Data([1, 0, 1])
    model, losses = network() + (xs >> A) + (ys >> B), -np.log([0.03, 0.14, 0.56])
    found = []
    for advanced in [xs], [ys], []:
        found.append(value(model))
        for data in advanced:
            data.advance()
    assert found == pytest.approx([losses[rows].mean() for rows in ([0, 1], [2, 0], [1, 2])])
    assert len(model.to_ir().arcs[-1].cpd.cells) == 3


def test_advancing_all_the_data_that_lines_up_moves_on_one_batch():
    xs, ys = Data([0, 1, 1], batch=1), Data([1, 0, 1])
    model = network() + (xs >> A) + (ys >> B)
    xs.advance()
    ys.advance()
    assert value(model) == pytest.approx(-math.log(0.14))


@pytest.mark.parametrize("loaded", [False, True])
def test_data_holds_nothing_for_models_that_are_gone(loaded):
    rows = torch.zeros(50_000)
    data, model = Data(DataLoader([rows], None) if loaded else rows), None
    tracemalloc.start()
    try:
        for _ in range(20):
            model = data >> Real("X")
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(model.arcs) == 1
    assert held < 5 * rows.nbytes


def test_a_table_over_the_rows_follows_the_batch():
    data = Data(["on", "on", "off"], batch=1)
    per_row = hard(Table([[1, 0], [0, 1], [0, 1]]))
    model = network() + (data >> B) + (data.index >> per_row >> A)
    data.advance()
    assert value(model) == pytest.approx(-math.log(0.56))


def test_the_engine_is_shown_the_same_rows_until_they_change():
    data = Data([0, 1, 1, 0], weights=[1, 2, 3, 4], batch=2, name="data")
    model = network() + (data >> A)

    def shown():
        return inconsistency(model)._solution.model.arcs[-1].cpd

    first = shown()
    assert shown() is first
    data.advance()
    assert shown().weights.tolist() == [3, 4]


def test_a_weight_that_changes_outside_the_batch_counts_against_a_shared_prior():
    def stated(weights):
        rows, Mean = Points(torch.arange(4.0), weights=weights, batch=2), Real("Mean", shared=True)
        model = Gaussian(0, std=1) >> Mean >> Gaussian(0, std=1, weights=1) >> Real("X") << rows
        return rows, model + (Point(2.0) >> Mean)

    rows, model = stated([1.0, 1, 1, 1])
    before = inconsistency(model).value
    rows.weights[3] = 5
    assert inconsistency(model).value == inconsistency(stated([1.0, 1, 1, 5])[1]).value != before
