"""Long sums, which are laid out only when they are used."""

import copy
import pickle
from unittest.mock import patch

import numpy as np
import pytest
import torch

from pdgl import PDG, Data, Error, Table, Var, inconsistency
from pdgl.dsl.layout import Layout


def described(model):
    arcs = [
        (a.name, a.sources.tolist(), a.targets.tolist(), getattr(a.cpd, "log", np.ones(1)).tolist())
        for a in model.to_ir().arcs
    ]
    return model.to_ir().variables, arcs, list(model.state_dict()), model.gamma


def random_sums(seed):
    """Each adds to an earlier one. Names repeat, states come in any order, and some clash."""
    random, sums = np.random.default_rng(seed), [PDG()]

    def variable():
        states = [["a", "b"], ["b", "a"], ["a", "c"]][random.choice(3, p=[0.9, 0.07, 0.03])]
        return Var(f"V{random.integers(6)}", states)

    for i in range(40):
        base = sums[-1 if random.random() < 0.8 else random.integers(len(sums))]
        table = Table.random(i, name=[None, "p", "p#2"][random.choice(3, p=[0.5, 0.45, 0.05])])
        try:
            if (kind := random.random()) < 0.15:
                rows = ["a"] * random.choice([2, 2, 2, 3])
                weights = random.random(len(rows)) if kind < 0.03 else None
                sums.append(base + (Data(rows, weights) >> variable()))
            elif kind < 0.2:
                sums.append(base + PDG(gamma=i % 2))
            elif kind < 0.3:
                sums.append(base + sums[random.integers(len(sums) // 2 + 1)])
            else:
                sums.append(base + (variable() >> table >> variable() << Table()))
        except Error as error:
            yield str(error).partition(" ")[2]
    yield from map(described, sums)


@pytest.mark.parametrize("seed", range(8))
def test_sums_that_wait_are_those_that_do_not(seed):
    with patch.object(PDG, "deferred", PDG.laid_out):
        at_once = list(random_sums(seed))
    assert list(random_sums(seed)) == at_once


def test_a_loop_lays_its_sum_out_once():
    xs, step, model = Var("X", 2).array(50), Table(name="step"), PDG()
    with patch.object(Layout, "__init__", autospec=True, side_effect=Layout.__init__) as made:
        for i in range(49):
            model += xs[i] >> step >> xs[i + 1]
        assert list(model.arcs)[-1] == "step#49"
    assert made.call_count == 1


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_sum_that_waits_is_a_module_like_any_other(clone):
    def waiting():
        return (Table() >> Var("A", 2)) + (Table() >> Var("B", 2))

    assert list(clone(waiting()).arcs) == ["A", "B"]
    assert len(list(torch.nn.ModuleList([waiting()]).parameters())) == 2
    (model := waiting()).extra = torch.nn.Linear(1, 1)
    assert len(model.state_dict()) == 4


def test_a_large_model_loads_its_state_and_names_what_does_not_fit():
    def made(seed):
        beta = torch.nn.Parameter(torch.tensor(seed + 1.0))
        return PDG(Table.random(seed + i).weighted(beta) >> Var(f"V.{i}", 2) for i in range(70))

    model, state = made(0), made(100).state_dict()
    assert tuple(model.load_state_dict(state)) == ([], [])
    assert all(torch.equal(state[key], value) for key, value in model.state_dict().items())
    state["stray"] = state.pop("arc:V%2E40.logits")
    assert tuple(model.load_state_dict(state, strict=False)) == (["arc:V%2E40.logits"], ["stray"])
    with pytest.raises(RuntimeError, match=r"(?s)for PDG.*Missing.*V%2E40.*Unexpected.*stray"):
        model.load_state_dict(state)


def test_what_a_part_gains_afterwards_is_not_in_the_sum():
    part = PDG([Table() >> Var("A", 2)])
    total = part + (Table() >> Var("B", 2))
    part.head, part.weight = torch.nn.Linear(1, 1), torch.nn.Parameter(torch.ones(1))
    assert list(total.state_dict()) == ["arc:A.logits", "arc:B.logits"]


def test_a_sum_that_waits_can_be_restored_after_its_numbers_go_bad():
    table = Table([0.3, 0.7])
    model = (table >> Var("A", 2)) + (Table() >> Var("B", 2))
    good = copy.deepcopy(table.state_dict())
    torch.nn.init.constant_(*table.parameters(), torch.nan)
    assert list(model.arcs) == ["A", "B"]
    with pytest.raises(Error, match="no longer a table"):
        inconsistency(model)
    model["A"].load_state_dict(good)
    assert inconsistency(model).marginal("A").tolist() == pytest.approx([0.3, 0.7])
