"""A model as a torch module, as IR and as a file."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from dsl.helpers import leaf, rows, value

import pdgl
from pdgl import PDG, Data, Factor, Guide, Point, Table, Var, engines, hard, inconsistency

A, Z = Var("A", ["lo", "hi"]), Var("Z", 2).array(3)


def everything():
    step = Table(rows(0, 2, 2), name="clinic.step")
    data = Data([["lo", 0], ["hi", None], ["hi", 1]], weights=[1, 2, 3], name="train")
    parts = [
        A >> step >> Z[0],
        Z[:-1] >> step.weighted(beta=[2, 3]) >> Z[1:],
        Factor(rows(1, 3, 2), name="field") >> Z,
        Z[1] >> Table([[0.4, 0.6], None], name="partial") >> Var("A", ["hi", "lo"]),
        data >> (A, Z[2]),
        hard(Table()) >> Var("B", 2) >> Table(rows(2, 2, 2)) >> Var("C", 2) << Point(1),
        A >> Guide(name="q") >> Z[:2],
    ]
    return PDG(parts, gamma=1)


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: PDG.from_ir(m.to_ir())],
)
def test_a_copy_has_the_same_value_and_ties_but_its_own_numbers(duplicate):
    model = everything()
    before = value(model)
    twin = duplicate(model)
    assert value(twin) == pytest.approx(before, abs=1e-8)
    assert twin["clinic.step"] is twin["clinic.step#2"]
    twin["field"].log.add_(1)
    assert (value(model), value(twin)) == pytest.approx((before, before - 3), abs=1e-8)


def test_a_model_of_computed_tensors_can_be_copied():
    theta = leaf([0.0, 1.0])
    model = Table(theta.softmax(0)).weighted(beta=theta.sum() * 2) >> A << Table()
    assert value(copy.deepcopy(model)) == pytest.approx(value(model))


def test_a_state_dict_survives_torch_save():
    model, changed, stream = everything(), everything(), io.BytesIO()
    changed["clinic.step"].logits.zero_()
    assert value(changed) != pytest.approx(value(model))
    torch.save(model.state_dict(), stream)
    changed.load_state_dict(torch.load(io.BytesIO(stream.getvalue())))
    assert value(changed) == pytest.approx(value(model))


def test_a_change_of_dtype_keeps_the_model_live():
    model = everything()
    before = value(model)
    assert {p.dtype for p in model.parameters()} == {torch.float64}
    assert not any(p.requires_grad for p in model.parameters())
    assert value(model.to(torch.float32)) == pytest.approx(before, abs=1e-5)
    model["field"].log.add_(1)
    assert value(model) == pytest.approx(before - 3, abs=1e-5)
    assert model["partial"].probs.dtype == torch.float32


def test_every_way_of_editing_a_tensor_is_seen():
    f, beta = Factor(log=[0.0, 0.0]), torch.nn.Parameter(torch.tensor(1.0))
    model = f.weighted(beta=beta) >> A << Point("lo")
    assert any(parameter is beta for parameter in model.parameters())
    edits = [
        lambda: f.log.data.add_(1),
        lambda: f.log.numpy().fill(2),
        lambda: setattr(f.log, "data", torch.full((2,), 3.0, dtype=torch.float64)),
        lambda: setattr(f, "log", torch.nn.Parameter(torch.full((2,), 4.0))),
        lambda: beta.data.fill_(1.25),
    ]
    for done, edit in enumerate(edits):
        assert value(model) == pytest.approx(-done)
        edit()
    assert value(model) == pytest.approx(-5)


def test_a_table_that_was_broken_is_named():
    model = Table(name="p") >> A
    model["p"].logits.fill_(np.nan)
    with pytest.raises(pdgl.Error, match="p is no longer a table"):
        inconsistency(model)


def test_a_sum_shares_its_cpds():
    part = Table(name="p") >> A
    assert (part + (Table() >> A))["p"] is part["p"]


def test_a_structure_is_planned_once(monkeypatch):
    planned, plan = [], engines.plan
    monkeypatch.setattr(engines, "plan", lambda *args: planned.append(1) or plan(*args))
    model = everything()
    for weight in 1, 2:
        inconsistency(model)
        inconsistency(model, attend={"partial": weight})
        inconsistency(model, attend={model["field"][[0, 2]]: weight, ...: 0})
        model["field"].log.add_(1)
    assert len(planned) == 2


def test_saving_and_loading_keeps_names_and_numbers(tmp_path):
    model = everything()
    pdgl.save(model, tmp_path / "model.pdgl")
    loaded = pdgl.load(tmp_path / "model.pdgl")
    assert (list(loaded.arcs), loaded.variables) == (list(model.arcs), model.variables)
    assert value(loaded) == pytest.approx(value(model), abs=1e-8)
    assert loaded.schedule is None


def test_loaded_cpds_serve_on_new_arcs():
    loaded = PDG.from_ir(everything().to_ir())
    flipped = Var("A", ["hi", "lo"])
    model = Table([0.9, 0.1]) >> flipped << loaded["train"]
    assert value(model, 1) == pytest.approx(-np.log([0.1, 0.9]) @ [1, 5] / 6)
