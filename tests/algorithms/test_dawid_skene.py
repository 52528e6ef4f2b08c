"""Dawid–Skene against known answers, and against EM written by hand."""

import numpy as np
import pandas as pd
import pytest
from running import printed_by
from scipy.special import softmax
from shared import DATA, needs_shared

import pdgl
from pdgl.algorithms.dawid_skene import dawid_skene


@needs_shared
def test_the_bluebirds(tmp_path):
    files = [DATA / "conflict" / f"bluebirds_{part}.csv" for part in ("labels", "truth")]
    assert printed_by("dawid_skene", tmp_path, files=files).splitlines() == [
        "majority vote  82 of 108 right",
        "Dawid-Skene    97 of 108 right",
    ]
    assert dawid_skene(pd.read_csv(files[0])).log_likelihood == pytest.approx(-1888.1168, abs=1e-4)


def test_named_repeated_and_absent_labels_give_the_textbook_fit():
    random = np.random.default_rng(0)
    item, worker = random.permutation(np.arange(300) % 30), random.integers(5, size=300)
    label = np.where(random.random(300) < 0.6, item % 3, random.integers(3, size=300))
    counts = np.zeros((30, 5, 3))
    np.add.at(counts, (item, worker, label), 1)
    truth = counts.sum(1) / 10
    for _ in range(500):
        skill = np.einsum("ik,iwl->wkl", truth, counts)
        skill /= skill.sum(2, keepdims=True)
        truth = softmax(np.log(truth.mean(0) * (skill ** counts[:, :, None]).prod((1, 3))), 1)

    names = np.array(["cat", "dog", "fox"])
    found = dawid_skene(pd.DataFrame({"label": names[label], "item": item * 7, "worker": worker}))
    assert found.truth.loc[np.arange(30) * 7, names].to_numpy() == pytest.approx(truth, abs=1e-4)
    assert found.confusion.loc[3].to_numpy() == pytest.approx(skill[3], abs=1e-4)


@pytest.mark.parametrize("label", [{}, {"label": [None]}])
def test_incomplete_labels_are_refused(label):
    with pytest.raises(pdgl.Error, match="an item, a worker and a label"):
        dawid_skene(pd.DataFrame({"item": [0], "worker": [0], **label}))


def test_one_label_is_believed():
    found = dawid_skene(pd.DataFrame({"item": ["a"], "worker": ["b"], "label": ["c"]}))
    assert found.truth.loc["a", "c"] == 1


def test_the_example_beats_the_vote_of_simulated_workers(tmp_path):
    vote, pooled = (
        int(s[15:].split()[0]) for s in printed_by("dawid_skene", tmp_path).splitlines()
    )
    assert pooled > vote
