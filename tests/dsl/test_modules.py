"""A model as a torch module, as IR and as a file."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from dsl.helpers import leaf, rows, value

import pdgl
from pdgl import (
    PDG,
    Data,
    Factor,
    Focus,
    Guide,
    Point,
    Table,
    Var,
    engines,
    hard,
    inconsistency,
    run,
)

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


@pytest.mark.parametrize("weight", [1, np.array([1.0, 2.0])])
def test_a_state_dict_holds_the_fit_of_a_guide(weight):
    def mixture():
        prior, says = Table([0.3, 0.7], name="prior"), Table([[0.9, 0.1], [0.2, 0.8]])
        seen = Data([[1, 1]]) >> Z[:2] >> Guide(name="q") >> A
        return PDG([prior >> A >> says.weighted(beta=weight) >> Z[:2], seen], gamma=1)

    model, fresh, stream = mixture(), mixture(), io.BytesIO()
    unfitted = copy.deepcopy(model.state_dict())
    run(model, Focus(control=["q"]))
    model["prior"].logits.zero_()
    torch.save({key: tensor.clone() for key, tensor in model.state_dict().items()}, stream)
    fresh.load_state_dict(torch.load(io.BytesIO(stream.getvalue())))

    likelihood = np.array([0.1, 0.8]) ** (weight * np.ones(2)).sum()
    evidence = likelihood @ [0.3, 0.7]
    posterior = likelihood * [0.3, 0.7] / evidence
    assert value(fresh) == pytest.approx(posterior @ np.log(posterior / (0.5 * likelihood)))
    fresh.load_state_dict(unfitted)
    assert fresh["q"].posterior.fit is None
    assert value(fresh) == pytest.approx(-np.log(evidence))


@pytest.mark.parametrize("form", ["probs", "logits"])
def test_a_state_dict_loads_on_either_side_of_control(form):
    def pair():
        given = leaf([0.3, 0.7]) if form == "probs" else leaf([0.3, 0.7]).log()
        return Table(**{form: given}, name="p") >> A << Table([0.6, 0.4])

    trained, fresh = pair(), pair()
    before = {key: tensor.clone() for key, tensor in trained.state_dict().items()}
    run(trained, Focus(control=["p"]))
    fresh.load_state_dict(trained.state_dict())
    trained.load_state_dict(before)
    assert fresh["p"].probs.tolist() == pytest.approx([0.6, 0.4])
    assert trained["p"].probs.tolist() == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize("written", [None, [0.5, 0.5], {"hi": 0.5, "lo": 0.5}])
def test_a_table_can_be_set_up_for_training_before_its_first_arc(written):
    p = Table(written).float().requires_grad_()
    optimizer = torch.optim.SGD(p.parameters(), lr=1)
    inconsistency(p >> A << Point("hi")).value.backward()
    optimizer.step()
    assert p.logits.dtype == torch.float32
    assert p.logits.diff().item() == pytest.approx(1, abs=1e-6)


def test_a_parameter_in_a_mask_is_found_without_a_search(monkeypatch):
    model = PDG(Table([0.3, 0.7]) >> member for member in A.array(100))
    keys, calls, parameters = list(model.parameters()), [], Table.parameters
    monkeypatch.setattr(Table, "parameters", lambda p: calls.append(1) or parameters(p))
    assert len(inconsistency(model, attend=keys).blame) == 100
    assert len(calls) <= 200
    model["A[3]"].logits = torch.nn.Parameter(torch.zeros(2))
    assert list(inconsistency(model, attend=[model["A[3]"].logits]).blame) == ["A[3]"]
    with pytest.raises(pdgl.Error, match="must be a parameter"):
        inconsistency(model, attend=[keys[3]])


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


def test_a_table_that_is_transposed_where_it_lies_is_read_afresh():
    f = Factor(log=[[0.0, 1.0], [2.0, 3.0]])
    model = Point("lo") >> A >> f >> Var("C", 2) << Point(1)
    for expected in -1, -2, -1:
        assert value(model) == pytest.approx(expected)
        f.log.data = f.log.data.T


def test_a_table_that_was_broken_is_named():
    model = Table(name="p") >> A
    model["p"].logits.fill_(np.nan)
    with pytest.raises(pdgl.Error, match="p is no longer a table"):
        inconsistency(model)
    model["p"].logits = torch.nn.Parameter(torch.zeros(3))
    with pytest.raises(pdgl.Error, match=r"'p'.* shape \(3,\)"):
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
