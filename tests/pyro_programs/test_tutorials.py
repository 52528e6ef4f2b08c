"""Five programs of the kinds in Pyro's tutorials give the loss and gradients that Pyro gives."""

import copy
import io

import pyro
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro_programs.peer import assert_matches_pyro, paired
from pyro_programs.tutorials import TUTORIALS, eight_schools, hmm, mixture, regression, vae
from pytest import approx

from pdgl import Focus, from_pyro, inconsistency, run
from pdgl.pyro import params

pytestmark = pytest.mark.usefixtures("fresh_pyro")


def imported(case):
    return from_pyro(case.model, *case.args, guide=case.guide)


@pytest.mark.parametrize("make", TUTORIALS)
def test_the_loss_and_its_gradients_are_pyros(make):
    assert_matches_pyro(*make())


def test_a_subsampled_mixture_is_summed_out_at_its_scale():
    assert_matches_pyro(*mixture(batch=10), tolerance=1e-5)  # The finite engine iterates to 1e-6.


@pytest.mark.parametrize("make", [eight_schools, regression, vae])
def test_on_average_they_are_those_of_the_stock_estimate_too(make):
    _, found, expected = paired(*make(), seeds=25)
    differences = found - expected
    errors = differences.std(0) / len(differences) ** 0.5
    assert (differences.mean(0).abs() <= 5 * errors + 1e-9).all()


@pytest.mark.parametrize("make", [eight_schools, regression, vae])
def test_many_draws_at_once_give_the_mean_of_pyros_plain_estimate(make):
    model, guide, args, _ = make()
    losses = torch.tensor([Trace_ELBO().loss(model, guide, *args) for _ in range(100)])
    r = inconsistency(from_pyro(model, *args, guide=guide), samples=2000, seed=0)
    error = (losses.var().item() / len(losses) + r.stderr**2) ** 0.5
    assert r.value.item() == approx(losses.mean().item(), abs=4 * error)


@pytest.mark.parametrize("make", [mixture, hmm])
def test_training_follows_svi_where_nothing_is_drawn(make):
    model, guide, args, elbo = case = make()
    elbo.loss(model, guide, *args)
    m, start = imported(case), copy.deepcopy(guide.state_dict())
    trace = run(m, Focus(control={"*": 0.05}), steps=5, optimizer=torch.optim.Adam)
    trained = {name: value.detach().clone() for name, value in params(m).items()}

    guide.load_state_dict(start)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), elbo)
    assert list(trace.values) == approx([svi.step(*args) for _ in range(5)], rel=1e-8)
    torch.testing.assert_close(trained, dict(pyro.get_param_store().items()))


def test_subsampled_training_finds_the_regression():
    m = imported(regression())
    for rate in 0.2, 0.04:
        run(m, Focus(control={"guide.*": rate}), steps=40, optimizer=torch.optim.Adam, seed=0)
    found = params(m)
    assert found["AutoNormal.locs.linear.weight"][0].tolist() == approx([1, -2, 0.5], abs=0.1)
    assert found["AutoNormal.locs.linear.bias"].item() == approx(3, abs=0.1)
    assert not pyro.get_param_store()


def test_a_plate_of_hidden_states_is_one_family_with_its_true_sources():
    m = imported(hmm())
    names = [variable.name for variable in m.layout.variables]

    def scope(name, member):
        arc = m.arcs[name]
        return [names[v] for v in (*arc.sources[member], *arc.targets[member])]

    assert [len(m.arcs[name].slots) for name in ("x_3", "y_3")] == [6, 6]
    assert scope("x_3", 2) == ["moves", "x_2[2,0]", "x_3[2,0]"]
    assert scope("y_3", 2) == ["sounds", "x_3[2,0]"]


@pytest.mark.parametrize("make", TUTORIALS)
def test_an_import_can_be_copied_pickled_and_retyped(make):
    m, file = imported(make()), io.BytesIO()
    torch.save(m, file)
    file.seek(0)
    value = inconsistency(m, samples=2, seed=0).value.item()
    for twin in copy.deepcopy(m), torch.load(file, weights_only=False):
        assert inconsistency(twin, samples=2, seed=0).value.item() == value
        assert not set(twin.parameters()) & set(m.parameters())
    single = inconsistency(twin.float(), samples=2, seed=0).value
    assert single.dtype is torch.float32
    assert single.isfinite()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_an_import_moves_to_the_gpu():
    m = imported(hmm())
    value = inconsistency(m).value.item()
    moved = inconsistency(m.cuda()).value
    assert moved.is_cuda
    assert moved.item() == approx(value)
