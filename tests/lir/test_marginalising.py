"""The closed form for a table beside a product does what the engine's solves do."""

import copy
import math
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from pytest import approx
from typeguard import suppress_type_checks

import pdgl
from pdgl import PDG, Factor, Focus, Table, Var, focus, run, together
from pdgl.engines.elementary import exp, log
from pdgl.lir import products, runner
from pdgl.lir.argmin import Argmin
from pdgl.lir.step import Move

X, Y = Var("X", 2), Var("Y", 3)


@pytest.fixture(autouse=True)
def _as_a_user_runs_it():
    with suppress_type_checks():
        yield


@pytest.fixture
def solved(monkeypatch):
    """A list that grows with each step that the engine has to solve."""
    steps, take = [], Move.take
    monkeypatch.setattr(Move, "take", lambda *given: steps.append(1) or take(*given))
    return steps


def steps_of(model, foci, between=lambda: None):
    steps = []

    @focus
    def schedule():
        for each in foci:
            steps.append((yield each))
            between()

    run(model, schedule())
    return steps


def assert_as_the_engine(model, make_foci, between=lambda model: None, tolerance=1e-9):
    """Blame is read last of all, when the tables have long since changed."""
    twin = copy.deepcopy(model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "products_of", lambda *_: None)
        patch.setattr(Argmin, "starts_from_solution", True)  # For blame that is precise.
        expected = steps_of(twin, make_foci(twin), lambda: between(twin))
    found = steps_of(model, make_foci(model), lambda: between(model))
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.value == approx(theirs.value, abs=3e-6, rel=3e-6)
        assert ours.moved == approx(theirs.moved, abs=tolerance)
        assert ours.blame == approx(theirs.blame, abs=1e-4, rel=1e-4)
    for name, arc in model.arcs.items():
        assert arc.cpd.logs() == approx(twin[name].logs(), abs=tolerance, rel=tolerance)
    return found


def random_step(seed):
    """Families of random scopes, and problems that each move one member and see a few others."""
    random = np.random.default_rng(seed)
    arrays = [Var(f"V{i}", int(k)).array(2) for i, k in enumerate(random.integers(1, 4, 3))]
    gamma, beta = random.choice([1, 1, 0.5]), random.choice([1, 1, 0.3, 4])
    zeros, count, parts = random.choice([0, 0.15]), int(random.choice([1, 3, 7])), []
    for name in "m", "p", "f", "g":
        ends = [arrays[i] for i in random.permutation(3)[: random.integers(1, 4)]]
        logs = random.normal(size=(8, *(len(end[0].states) for end in ends)))
        logs[..., 1:][random.random(logs[..., 1:].shape) < zeros] = -math.inf
        sources = random.integers(len(ends))
        ends = [end[random.integers(2, size=8)] for end in ends]
        cpd = Factor(log=logs, name=name) if name in "fg" else Table(logits=logs, name=name)
        start = tuple(ends[:sources]) >> cpd if sources else cpd
        parts.append(start >> tuple(ends[sources:]))
    own = random.permutation(8)[:count]
    seen = {name: random.integers(-1, 8, (count, 2)) for name in "mpfg"}
    powers = {name: random.choice([1, 1, 0.4, 2.5, 1 if zeros else -0.7]) for name in seen}
    each = torch.tensor(random.uniform(0.5, 2, (count, 2))) if random.random() < 0.3 else 1

    def foci(model):
        attend = {model[name][seen[name]]: (gamma * w, w) for name, w in powers.items()}
        attend[model["g"][seen["g"]]] = gamma * each, each
        attend |= {model["m"][own]: (beta, 0), ...: 0}
        return [together(lambda i: Focus(attend, [model["m"][i]], gamma), own)] * 2

    return PDG(parts), foci


@pytest.mark.parametrize("seed", range(40))
def test_random_products(seed):
    assert_as_the_engine(*random_step(seed))


def assert_repeats_alike(model, step, times=6):
    """With no code between them, steps hand on their probabilities and write them once."""
    twin = copy.deepcopy(model)
    expected, trace = steps_of(twin, [step(twin)] * times), run(model, step(model), times)
    assert trace.values == approx([each.value for each in expected], abs=1e-9, rel=1e-9)
    assert trace.moved == approx([each.moved for each in expected], abs=1e-9)
    for name, arc in model.arcs.items():
        assert arc.cpd.logs() == approx(twin[name].logs(), abs=1e-9, rel=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_random_products_repeated(seed):
    model, foci = random_step(seed)
    assert_repeats_alike(model, lambda each: foci(each)[0])


def echo(power=1, logs=(0, -1)):
    """Three tables that each become the product of the other two, and a factor."""
    model = (Table.random(0, name="m")[range(3)] >> X.array(1)[[0] * 3]) + (
        Factor(log=logs, name="tilt") >> X.array(1)
    )

    def step(model):
        def listen(i, j):
            m = model["m"]
            return Focus({m[j]: power, m[i]: (1, 0)}, [m[i]])

        return together(listen, range(3), [[1, 2], [0, 2], [0, 1]])

    return model, step


@pytest.mark.parametrize("power", [1, 0.5])
def test_repeats_that_read_what_they_move_and_end_in_underflow(power):
    assert_repeats_alike(*echo(power), times=14)


def test_repeats_write_once_and_also_when_they_are_interrupted(monkeypatch):
    (model, step), (twin, _), calls = echo(), echo(), []
    run(twin, step(twin), 4)

    def counted(name, kernel, *given):
        calls.append(name)
        if name == "marginals" and calls.count(name) == 5:
            raise KeyboardInterrupt
        return kernel(*given)

    for name in "take_logs", "marginals":
        kernel = getattr(products, name)
        monkeypatch.setattr(products, name, partial(counted, name, kernel))
    with pytest.raises(KeyboardInterrupt):
        run(model, step(model), 9)
    assert model["m"].logits.equal(twin["m"].logits)
    assert calls.count("take_logs") == 2


def interrupt_second_write(monkeypatch):
    write, calls = products.Source.write, []

    def interrupted(*given):
        calls.append(given)
        if len(calls) == 2:
            raise KeyboardInterrupt
        write(*given)

    monkeypatch.setattr(products.Source, "write", interrupted)


def test_an_interrupt_of_the_last_write_loses_no_step(monkeypatch):
    (model, step), (twin, _) = echo(), echo()
    run(twin, step(twin), 5)
    interrupt_second_write(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        run(model, step(model), 5)
    assert model["m"].logits.equal(twin["m"].logits)


def test_a_run_resumes_from_a_checkpoint_bit_for_bit(tmp_path):
    whole, step = echo(0.5)
    expected = run(whole, step(whole), 7, checkpoint=tmp_path / "whole")
    for steps in 2, 5, 7:
        model, _ = echo(0.5)
        trace = run(model, step(model), steps, checkpoint=tmp_path / "parts")
    assert trace == expected
    assert model["m"].logits.equal(whole["m"].logits)


def test_a_kept_step_sees_what_changed_between_runs():
    (model, step), changes = echo(0.5), [PDG.float, PDG.double]
    changes += [lambda m: m["m"].logits.data.mul_(2), lambda m: m["tilt"].log.numpy().fill(3)]
    for change in changes:
        run(model, step(model), 3)
        change(model)
        twin = copy.deepcopy(model)
        assert run(model, step(model), 3) == run(twin, step(twin), 3)


def test_another_focus_or_a_progress_function_sees_what_repeats_have_moved():
    (model, step), (twin, _), seen = echo(), echo(), []
    run(twin, step(twin), 3, progress=lambda *_: seen.append(twin["m"].logits[0, 1].item()))
    assert len(set(seen)) == 3
    trace = run(model, [*[step(model)] * 3, Focus()])
    assert trace.values[-1] == approx(run(twin, Focus()).values[0])


def test_an_equal_focus_is_read_once(monkeypatch):
    (model, step), views, read = echo(), runner.Views, []
    monkeypatch.setattr(runner, "Views", lambda *given: read.append(1) or views(*given))
    m = model["m"]
    foci = [
        lambda: step(model),
        lambda: Focus([m[:2]], {m[0]: 0.5}),
        lambda: Focus([m[:2]], [m[1]]),
    ]
    run(model, (make() for make in foci * 3))
    run(model, step(model))
    assert len(read) == 3


def test_a_model_that_has_taken_such_steps_is_freed_at_once():
    model = message()
    run(model, send(model, 3))
    layout = weakref.ref(model.layout)
    del model
    assert layout() is None


def message(**names):
    link = Factor(log=names.get("link", [[0.7, 0, -0.7], [-2, 1, 0]]), name="link")
    heard = Table(logits=names.get("heard", [0.2, 0.5, -0.3]), name="heard")
    sent = Table(logits=names.get("sent", [0, 0.0]), name="sent")
    return PDG([link >> (X, Y), heard >> Y, sent >> X])


def send(model, times=1):
    return [Focus({model["sent"]: (1, 0)}, [model["sent"]])] * times


def test_a_message_takes_no_solve_and_then_stays_exactly_still(solved):
    trace = run(model := message(), send(model, 2))
    assert (solved, trace.work, trace.moved[1]) == ([], [3, 3], 0)


def test_more_problems_than_fit_in_a_block(solved):
    random, S = np.random.default_rng(0), Var("S", 2).array(700)
    logs, heard = random.normal(size=(700, 2)), random.integers(-1, 700, (700, 1))
    model = Table(logits=logs, name="m") >> S[np.zeros(700, dtype=int)]
    heard[heard[:, 0] == np.arange(700)] = -1
    m = model["m"]
    step = together(
        lambda i, j: Focus({m[j]: 1, m[i]: (1, 0), ...: 0}, [m[i]], 1), range(700), heard
    )
    run(model, step)
    assert m.probs.numpy() == approx(torch.tensor(logs[heard[:, 0]] * (heard >= 0)).softmax(1))
    assert not solved


@pytest.mark.parametrize(
    "numbers",
    [
        {"link": [[0, -500, -500], [-400, -400, -400]], "heard": [-600, 0, 0]},
        {"link": [[-900, -950, 0], [-910, -990, -3]], "heard": [0, 0, -math.inf]},
        {"link": [[0, 0, 0], [-800, -800, -800]]},
        {"link": [[5000, 5001, 5002], [5000, 5000, 5000]], "sent": [-2000, 0]},
    ],
)
def test_products_that_would_underflow(numbers, solved):
    assert_as_the_engine(message(**numbers), send)
    assert len(solved) == 1  # The twin's.


def test_a_variable_with_a_thousand_neighbours(solved):
    logs = np.random.default_rng(0).normal(size=(1500, 2))
    model = (Table(logits=logs) >> X.array(1)[[0] * 1500]) + (Table(name="sent") >> X.array(1))
    run(PDG(model, gamma=1), send(model))
    assert model["sent"].probs.log().diff().item() == approx(np.diff(logs.sum(0)).item())
    assert not solved


def test_tiles_that_would_not_fit_are_left_to_the_engine(monkeypatch, solved):
    monkeypatch.setattr(products, "MEMORY", 100)
    run(model := message(), send(model))
    assert solved


def test_an_infinite_value_is_left_to_the_engine():
    zeros = {"link": [[0, 0, 0], [-math.inf] * 3], "sent": [-math.inf, 0]}
    first, second = assert_as_the_engine(message(**zeros), lambda model: send(model, 2))
    assert first.value == math.inf > second.value
    model = message(link=[[0, -math.inf, -math.inf]] * 2, heard=[-math.inf, 0, 0], sent=[1, 2])
    with pytest.raises(pdgl.InfiniteError, match="whatever the controlled arcs say"):
        run(model, send(model))
    assert model["sent"].logits.tolist() == [1, 2]


def test_a_row_with_no_mass_keeps_its_numbers():
    model = PDG([Table([0.4, 0, 0.6]) >> Y >> Table.random(0, name="sent") >> X], gamma=1)
    row = model["sent"].logits[1].clone()
    assert_as_the_engine(model + (Factor([1, 3]) >> X), send)
    assert model["sent"].logits[1].equal(row)


def edit_in_place(model):
    model["link"].log.data[0, 1] += 0.3
    model["sent"].logits.numpy()[0] -= 1


def replace_memory(model):
    model["heard"].logits.data = model["heard"].logits.flip(0)
    model["link"].log.data = model["link"].log.T.contiguous().T * 1.5


@pytest.mark.parametrize("change", [edit_in_place, replace_memory, PDG.float, PDG.requires_grad_])
def test_changes_between_steps_are_seen(change, solved):
    assert_as_the_engine(message(), lambda model: send(model, 3), change, 1e-7)
    assert len(solved) == 3  # The twin's.


@pytest.mark.parametrize("name", ["link", "heard", "sent"])
@pytest.mark.parametrize("number", [math.nan, math.inf])
def test_numbers_that_were_spoilt_are_named(name, number):
    model = message()
    with pytest.raises(pdgl.Error, match=f"Step 1: {name} (holds a value|is no longer)"):
        steps_of(model, send(model, 2), lambda: model[name].stored().view(-1)[1:2].fill_(number))


def test_computed_tables_are_read_afresh_and_get_their_own_numbers():
    source = torch.tensor([0.2, 0.5, 0.3], requires_grad=True)
    sent = Table(torch.tensor([0.1, 0.8, 0.1], requires_grad=True), name="sent")
    model, seen = PDG([Table(source) >> Y << sent], gamma=1), []

    def roll():
        seen.append(sent.probs.tolist())
        source.data = source.data.roll(1)

    steps_of(model, send(model, 2), roll)
    assert np.array(seen) == approx(np.array([[0.2, 0.5, 0.3], [0.3, 0.2, 0.5]]))


def test_autograd_notices_the_write():
    model = message()
    loss = model["sent"].logits.requires_grad_().square().sum()
    run(model, send(model))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_interrupt_between_two_writes_undoes_the_first(monkeypatch):
    model = message() + (Table.random(0, name="back") >> Y)
    before = copy.deepcopy(model.state_dict())
    interrupt_second_write(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        run(model, together(*send(model), Focus({"back": (1, 0)}, ["back"])))
    assert all(tensor.equal(before[key]) for key, tensor in model.state_dict().items())


def test_exp_and_log():
    xs = np.concatenate([np.linspace(-708, 709, 2001), np.linspace(-1, 1, 2001)])
    assert (abs([exp(x) for x in xs] / np.exp(xs) - 1) < (4 + 1.5 * abs(xs)) * 1e-16).all()
    assert [log(y) for y in np.exp(xs)] == approx(np.log(np.exp(xs)), rel=1e-15, abs=0)
    assert (exp(0.0), exp(-math.inf), log(1.0), log(0.0)) == (1, 0, 0, -math.inf)
    assert math.isnan(exp(math.nan))
