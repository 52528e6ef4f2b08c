"""Dawid and Skene's (1979) model of workers who label items: EM, started from the vote shares."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pdgl import PDG, Error, Focus, Guide, Point, Table, Var, inconsistency, run
from pdgl.algorithms.em import em


class Consensus(NamedTuple):
    truth: pd.DataFrame
    """P(an item's class | all labels), with a row for each item and a column for each class."""
    confusion: pd.DataFrame
    """P(label | worker, class), with a row for each worker and class."""
    log_likelihood: float


def dawid_skene(labels: pd.DataFrame) -> Consensus:
    """A local maximum of the likelihood. `labels` has the columns item, worker and label.

    A worker may label an item any number of times, or not at all. Incomplete rows are an error.
    """
    columns = ["item", "worker", "label"]
    if not isinstance(labels, pd.DataFrame) or not labels.filter(columns).map(
        pd.api.types.is_hashable
    ).all(axis=None):
        raise Error("dawid_skene takes a DataFrame, with one value in each cell.")
    if not set(columns) <= set(labels) or labels.empty or labels[columns].isna().any(axis=None):
        raise Error("dawid_skene needs some rows, each with an item, a worker and a label.")
    (item, items), (worker, workers), (label, classes) = (
        pd.factorize(labels[column], sort=True) for column in columns
    )
    Truth = Var("Truth", len(classes)).array(len(items))
    Label = Var("Label", len(classes)).array(len(labels))
    skill, posterior = Table(name="skill"), Guide(name="posterior")
    model = PDG(
        [
            Table(name="share") >> Truth << posterior,
            Truth[item] >> skill[worker] >> Label << Point(label),
        ],
        gamma=1,
    )
    counts = np.zeros((len(items), len(classes)))
    np.add.at(counts, (item, label), 1)
    votes = Table(counts / counts.sum(axis=1, keepdims=True)) >> Truth
    run(model, Focus(attend=[posterior], control=[posterior], context=votes))
    run(model, Focus(control=["share", skill]))
    run(model, em(model))

    fit = inconsistency(model, attend={posterior: 0})
    pairs = pd.MultiIndex.from_product([workers, classes], names=["worker", "class"])
    return Consensus(
        pd.DataFrame(np.asarray(fit.marginal(Truth)), items.rename("item"), classes),
        pd.DataFrame(np.asarray(skill.probs).reshape(len(pairs), -1), pairs, classes),
        -fit.value.item(),
    )
