"""A repeated step is replayed. It must give the very bits that the engine would."""

import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.distributions import Laplace

from pdgl import Data, Error, Focus, Guide, Point, Real, Table, cpd, focus, inconsistency, run
from pdgl.engines.replay import plan, routine

from . import repeated
from .repeated import built, classifier, mlp


@pytest.fixture
def alike(monkeypatch):
    """Calls `work` with replays and without, and gives the outcome that both must have."""

    def compare(work):
        replays, replay = [], routine.Routine.run
        with monkeypatch.context() as patch:
            patch.setattr(routine.Routine, "run", lambda *a: replays.append(1) or replay(*a))
            quick = work()
        with monkeypatch.context() as patch:
            patch.setattr(plan, "situation", lambda *_: None)
            torch.testing.assert_close(quick, work(), rtol=0, atol=0, equal_nan=True)
        assert replays
        return quick

    return compare


def outcome(model, trace):
    tensors = {k: v for k, v in model.state_dict().items() if isinstance(v, torch.Tensor)}
    return [list(trace.values), list(trace.moved), *tensors.values()]


@pytest.mark.parametrize(
    "program",
    [
        repeated.classifier,
        repeated.normalised,
        repeated.weighted,
        repeated.with_equal_rows,
        repeated.vae,
        repeated.hierarchy,
        repeated.guided_by_row,
        repeated.with_a_table,
        repeated.with_a_positive_point,
        repeated.with_a_table_by_row,
        repeated.with_weights_out_of_sight,
    ],
)
def test_a_replay_gives_the_same_values_parameters_and_blame(program, alike):
    def work():
        (model, step), blames = built(program), []

        @focus
        def watched():
            while True:
                blames.append(list((yield step).blame.values()))

        first = run(model, step, 16, seed=1)
        return [list(first.values), outcome(model, run(model, watched(), 6, seed=2)), blames]

    alike(work)


def test_blame_that_is_read_late_is_that_of_its_own_step(alike):
    def work():
        (model, step), steps = built(repeated.vae), []

        @focus
        def kept():
            while True:
                steps.append((yield step))

        run(model, kept(), 12, seed=1)
        return [list(step.blame.values()) for step in steps]

    alike(work)


def edit_rows(model):
    data = next(part for part in model.modules() if isinstance(part, Data))
    next(b for b in data.buffers() if b.is_floating_point() and b.numel() > 9).neg_().add_(1)


def edit_rows_unseen_by_torch(model):
    data = next(part for part in model.modules() if isinstance(part, Data))
    rows = next(b for b in data.buffers() if b.is_floating_point() and b.numel() > 9).numpy()
    rows[:] = 1 - rows


def freeze(model):
    next(model.parameters()).requires_grad_(False)


@pytest.mark.parametrize(
    "change", [edit_rows, edit_rows_unseen_by_torch, freeze, nn.Module.double, nn.Module.eval]
)
@pytest.mark.parametrize("program", [repeated.classifier, repeated.normalised, repeated.vae])
def test_a_schedule_may_change_the_model_between_steps(program, change, alike):
    def work():
        model, step = built(program)

        @focus
        def schedule():
            for i in range(14):
                if i == 9:
                    change(model)
                yield step

        return outcome(model, run(model, schedule(), seed=1))

    alike(work)


def test_a_table_that_is_edited_between_steps_is_read_again(alike):
    def work():
        model, step = built(classifier)
        prior = Table([0.5, 0.5])
        model += prior >> model.variables["Y"]

        @focus
        def schedule():
            for i in range(14):
                with torch.no_grad():
                    next(prior.parameters()).view(-1)[0] += i % 6 == 5
                yield step

        return outcome(model, run(model, schedule()))

    alike(work)


def test_a_confidence_that_is_a_tensor_is_read_at_every_step(alike):
    def work():
        (model, step), beta = built(classifier), torch.tensor(1.0, requires_grad=True)
        other = cpd(built(mlp, 3, 2), name="other").weighted(beta=beta)
        model += model.variables["X"] >> other >> model.variables["Y"]

        @focus
        def schedule():
            for i in range(14):
                beta.detach().fill_(1 if i < 9 else 3)
                yield step

        return outcome(model, run(model, schedule()))

    alike(work)


def test_a_guide_learns_between_steps_that_hold_it(alike):
    def work():
        Mean, guide, slope = Real("Mean"), Guide(), nn.Parameter(torch.tensor(0.5))
        noise = cpd(lambda mean: Laplace(mean * slope, 1.0), name="noise")
        model = cpd(Laplace(0.0, 5.0)) >> Mean >> noise >> Real("Seen") << Point(1.0)
        model += guide >> Mean
        learns = Focus(control={guide: 0.05}, gamma=1)
        holds = Focus(control={noise: 0.01}, optimizer=torch.optim.SGD, gamma=1)
        return outcome(model, run(model, [holds, holds, *[learns, holds] * 7], seed=1))

    assert min(alike(work)[1]) > 0


def test_a_function_may_not_change_its_argument():
    model, step = classifier(nn.Sequential(nn.ReLU(inplace=True), mlp(3, 2)))
    with pytest.raises(Error, match="net changed its argument in place"):
        run(model, step)


def test_a_result_knows_that_a_fused_optimiser_has_moved_its_parameters():
    model, step = classifier(nn.Linear(5000, 2), torch.optim.Adam, torch.randn(8, 5000))
    result = inconsistency(model)
    run(model, step)
    with pytest.raises(Error, match="parameters have changed"):
        result.sample(1)


def test_an_optimiser_may_scale_each_gradient_in_place():
    def halving(halve):
        def before_step(optimiser, *_):
            for parameter in optimiser.param_groups[0]["params"]:
                parameter.grad = halve(parameter.grad, 2)

        def optimizer(parameters, lr):
            made = torch.optim.SGD(parameters, lr)
            made.register_step_pre_hook(before_step)
            return made

        return optimizer

    def work(optimizer):
        first, second = (nn.Parameter(torch.zeros(3, 2)) for _ in range(2))
        model, step = built(classifier, lambda x: x @ (first + second), optimizer)
        return outcome(model, run(model, step, 2))

    torch.testing.assert_close(work(halving(torch.Tensor.div_)), work(halving(torch.div)))


def test_a_function_is_called_once_a_step_even_as_its_result_changes_form(alike):
    def work():
        net, calls = built(mlp, 3, 2), []

        def function(x):
            calls.append(torch.rand(()))
            logits = net(x) * len(calls) ** 0.1 + calls[-1]
            return torch.distributions.Categorical(logits=logits) if len(calls) % 7 == 0 else logits

        model, step = built(classifier, function)
        return [outcome(model, run(model, step, 24, seed=3)), calls]

    assert len(alike(work)[1]) == 24


def nan_value(logits):
    return logits * math.nan


def nan_gradient(logits):
    return logits + (logits - logits.detach()).abs().sqrt()


def own_error(logits):
    raise ValueError("mine")


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
@pytest.mark.parametrize(
    ("spoil", "message"), [(nan_value, "NaN"), (nan_gradient, "gradient"), (own_error, "mine")]
)
def test_a_step_that_fails_changes_nothing_and_the_run_can_go_on(spoil, message, optimizer, alike):
    def work(failing):
        net, calls = built(mlp, 3, 2), []

        def function(x):
            calls.append(1)
            return spoil(net(x)) if len(calls) == failing else net(x)

        model, step = built(classifier, function, optimizer)
        if failing:
            with pytest.raises(Error, match=f"Step 9.*{message}"):
                run(model, step, 12)
        else:
            run(model, step, 9)
        return outcome(model, run(model, step, 3))

    torch.testing.assert_close(alike(partial(work, 10)), work(None), rtol=0, atol=0)


def test_rows_that_must_be_copied_are_read_only_a_little_ahead(monkeypatch):
    lengths, read = [], Data.rows_in

    def counted(data, arc, window):
        lengths.append(window.stop - window.start)
        return read(data, arc, window)

    monkeypatch.setattr(Data, "rows_in", counted)
    pictures = torch.eye(100, 2**18, dtype=torch.uint8)
    run(*classifier(nn.Linear(2**18, 2), xs=pictures), 8)
    assert 4 < max(lengths) <= 20


def test_a_run_under_inference_mode_still_learns(alike):
    def work():
        model, step = built(classifier)
        with torch.inference_mode():
            return outcome(model, run(model, step, 12))

    assert min(alike(work)[1]) > 0


def test_rows_that_were_made_under_inference_mode_can_be_read(alike):
    def work():
        with torch.inference_mode():
            xs = torch.linspace(-1, 1, 78).reshape(26, 3)
        model, step = built(classifier, xs=xs)
        return outcome(model, run(model, step, 12))

    alike(work)


@pytest.mark.parametrize("program", [repeated.vae, repeated.hierarchy])
def test_a_checkpoint_resumes_in_the_midst_of_replays(program, tmp_path):
    model, step = built(program)
    whole = outcome(model, run(model, step, 15, seed=1))
    for steps in 8, 15:
        model, step = built(program)
        resumed = outcome(model, run(model, step, steps, seed=1, checkpoint=tmp_path / "run"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
