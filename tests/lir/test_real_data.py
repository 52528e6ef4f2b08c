"""Classic fits to public data sets, against known answers and hand-written loops."""

import math

import numpy as np
import pandas as pd
import pytest
from dsl.helpers import array, rows
from shared import DATA, needs_shared

from pdgl import PDG, Data, Focus, Guide, Table, Var, cycle, hard, inconsistency, run

pytestmark = needs_shared


def test_em_on_house_votes_fills_in_the_missing_cells():
    votes = pd.read_csv(DATA / "missing" / "house_votes_84.csv").drop(columns="Class")
    Bloc, Vote = Var("Bloc", 2), Var("Vote", ["n", "y"]).array(16)
    shares, tables = np.full(2, 0.5), rows(0, 16, 2, 2)
    share, says, q = Table(shares), Table(tables), Guide()
    model = PDG([share >> Bloc >> says >> Vote, Data(votes) >> Vote >> q >> Bloc], gamma=1)
    trace = run(model, cycle(Focus(control=[q]), Focus(control=[share, says])), steps=10)

    seen = np.stack([votes == "n", votes == "y"], axis=-1).astype(float)
    for value in trace.values[1::2]:
        joint = shares * np.exp(np.einsum("nvs,vks->nk", seen, np.log(tables)))
        assert value == pytest.approx(-np.log(joint.sum(1)).mean(), abs=1e-8)
        posterior = joint / joint.sum(1, keepdims=True)
        counts = np.einsum("nk,nvs->vks", posterior, seen)
        counts += np.einsum("nk,nv,vks->vks", posterior, 1 - seen.sum(-1), tables)
        shares, tables = posterior.mean(0), counts / counts.sum(-1, keepdims=True)
    assert array(says.probs) == pytest.approx(tables, abs=1e-8)


def test_dawid_skene_on_bluebirds():
    labels = pd.read_csv(DATA / "conflict" / "bluebirds_labels.csv")
    labels = labels.pivot(index="item", columns="worker", values="label")
    truth = pd.read_csv(DATA / "conflict" / "bluebirds_truth.csv", index_col="item")["truth"]
    Bird, Label = Var("Bird", 2), Var("Label", 2).array(39)
    share, skill, data = Table(), Table([[[0.7, 0.3], [0.3, 0.7]]] * 39), Data(labels)
    model = PDG([share >> Bird >> skill >> Label << data], gamma=1)
    run(model, Focus(control=[share, skill]))

    fit = inconsistency(model)
    assert fit.value.item() * 108 == pytest.approx(1888.1168, abs=1e-4)
    assert (array(fit.marginal(data.index, Bird)).argmax(1) == truth[labels.index]).sum() == 97


def test_raking_fits_all_but_three_wards_of_leeds():
    people = pd.read_csv(DATA / "conflict" / "cakemap_ind.csv")
    wards = pd.read_csv(DATA / "conflict" / "cakemap_cons.csv")
    people["Group"] = people["Sex"].map({1: "m", 2: "f"}) + people["ageband4"].str.replace("-", "_")
    jobs = Var("NSSEC8", [1.1, 1.2, 2, 3, 4, 5, 6, 7, 8, 97])
    variables = Var("Group", wards.columns[:12]), Var("Car", [1, 2]), jobs
    survey = Data(people).weighted(beta=1) >> variables

    def value(counts):
        margins = zip(np.split(counts, [12, 14]), variables, strict=True)
        return inconsistency(survey + PDG(hard(Table(n / n.sum())) >> v for n, v in margins)).value

    assert [i for i, n in enumerate(wards.to_numpy(), 1) if value(n) == math.inf] == [7, 82, 84]
