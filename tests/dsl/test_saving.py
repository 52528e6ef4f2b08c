"""What a file or a pickle keeps of a model that was built in Python."""

import pickle

import pytest
from pytest import approx

from pdgl import PDG, Error, Table, Var, inconsistency, load, save

UP, DOWN = ["lo", "hi"], ["hi", "lo"]


def test_a_tie_outlasts_a_new_order_of_states(tmp_path):
    p = Table([0.2, 0.8], name="p")
    first = [Table() >> Var(name, DOWN) for name in "AB"]
    save(PDG([*first, p >> Var("A", UP), p >> Var("B", UP)]), tmp_path / "m.pdgl")
    loaded = load(tmp_path / "m.pdgl")
    assert loaded["p"] is loaded["p#2"]
    assert loaded["p"].probs.tolist() == approx([0.8, 0.2])


def test_a_tie_that_a_file_cannot_keep_is_refused(tmp_path):
    p = Table([0.2, 0.8], name="p")
    with pytest.raises(Error, match="cannot keep that tie"):
        save(PDG([p >> Var("A", UP), p >> Var("B", DOWN)]), tmp_path / "m.pdgl")
    assert not list(tmp_path.iterdir())


def test_a_result_can_be_pickled():
    result = inconsistency(Table([0.9, 0.1]) >> Var("A", UP) << Table([0.2, 0.8]))
    assert pickle.loads(pickle.dumps(result)).marginal("A").tolist() == approx([0.6, 0.4])
