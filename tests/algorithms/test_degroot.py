"""DeGroot's opinion dynamics is a linear pool at every round."""

import numpy as np
import pytest
import torch
from running import printed_by
from typeguard import suppress_type_checks

import pdgl
from pdgl.algorithms.degroot import degroot

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("trust", "opinions"),
    [
        (RANDOM.dirichlet(np.ones(5), 5), RANDOM.dirichlet(np.ones(3), 5)),
        ([[0, 1], [1, 0]], [[1, 0], [0, 1]]),  # They swap for ever.
        ([[1, 0, 0], [0.5, 0.5, 0], [0, 1, 0]], [[1, 0, 0], [0, 1, 0], [0, 0, 1]]),
        (torch.tensor([[0.5, 0.5], [0.25, 0.75]]), [[0.5, 0.5], [0.5 + 1e-8, 0.5 - 1e-8]]),
        ([[1]], [[0.3, 0.7]]),
    ],
)
def test_each_round_is_the_textbook_update(trust, opinions):
    expected = [np.linalg.matrix_power(np.asarray(trust, float), t) @ opinions for t in range(7)]
    assert degroot(trust, opinions, 6).numpy() == pytest.approx(np.array(expected), 1e-12, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1]], [[1, 0]], -1), "rounds must"),
        (([[1]], np.eye(2), 1), "each of 2 people"),
        ((np.eye(2), [0.5, 0.5], 1), "opinions must be a matrix"),
        (([[1], [0, 1]], np.eye(2), 1), "trust must be a matrix"),
        (([[1, 1], [0, 1]], np.eye(2), 1), "trust: the row for"),
    ],
)
@suppress_type_checks
def test_bad_arguments(arguments, message):
    with pytest.raises(pdgl.Error, match=message):
        degroot(*arguments)


def test_the_example(tmp_path):
    assert printed_by("degroot", tmp_path).splitlines()[-1].split() == ["limit", *["0.5588"] * 4]
