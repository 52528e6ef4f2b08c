"""`run(..., compile=True)` takes the same steps, up to rounding."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from typeguard import suppress_type_checks

from pdgl import Error, focus, run
from pdgl.engines.replay import compiled

from . import repeated
from .repeated import built, classifier, mlp

pytestmark = pytest.mark.filterwarnings("error:A step runs without being compiled")


@pytest.fixture
def runs(monkeypatch):
    """One entry for each call of a compiled step that got to its end."""
    ended, original = [], compiled.Compiled.run

    def counted(*arguments):
        ended.append(original(*arguments))
        return ended[-1]

    monkeypatch.setattr(compiled.Compiled, "run", counted)
    return ended


@pytest.fixture
def traced_only(monkeypatch):
    """The traced graph in place of machine code, which takes seconds to make."""
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: torch.no_grad()(graph))
    monkeypatch.setattr(compiled, "_kernels", type(compiled._kernels)())


def assert_alike(work):
    def outcome(compile):
        model, trace, *rest = work(compile)
        return [list(trace.values), [*model.parameters(), *model.buffers()], *rest]

    torch.testing.assert_close(outcome(True), outcome(False), rtol=1e-4, atol=1e-5)


def plain_run(program):
    def work(compile):
        model, step = built(program)
        return model, run(model, step, 12, seed=1, compile=compile)

    return work


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def reversing():
    net = mlp(3, 2)
    return classifier(lambda x: Reversal.apply(net(x)))


def with_python_coins():
    net, toss = mlp(3, 2), random.Random(0).random
    return classifier(lambda x: net(x) * (2 if toss() < 0.3 else 1))


def with_numpy_coins():
    net, generator = mlp(3, 2), np.random.default_rng(4)
    return classifier(lambda x: net(x) * (2 if generator.random() < 0.3 else 1))


def with_its_own_noise():
    net, generator = mlp(3, 2), torch.Generator().manual_seed(1)
    return classifier(lambda x: net(x + torch.randn(x.shape, generator=generator)))


def wide():
    net = nn.Sequential(nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 2))
    return classifier(net, xs=torch.randn(24, 1024) / 10)


@pytest.mark.parametrize("program", [repeated.hierarchy, wide])
def test_machine_code_takes_the_same_steps(program, runs):
    assert_alike(plain_run(program))
    assert len(runs) >= 8


@pytest.mark.usefixtures("traced_only")
class TestTracing:
    @pytest.mark.parametrize(
        "program",
        [
            repeated.weighted,
            repeated.with_equal_rows,
            repeated.vae,
            repeated.guided_by_row,
            repeated.with_a_table,
        ],
    )
    def test_it_takes_the_same_steps(self, program, runs):
        assert_alike(plain_run(program))
        assert runs

    def test_buffers_and_dropout_follow(self, runs):
        def program():
            return classifier(mlp(3, 2, nn.Tanh(), nn.BatchNorm1d(6), nn.Dropout(0.3)))

        assert_alike(plain_run(program))
        assert runs

    def test_it_follows_values_that_a_schedule_changes_and_keeps_blame(self, runs):
        def work(compile):
            net, blames = built(mlp, 3, 2, nn.Dropout(0.3)), []
            heat, shift = 1.0, torch.zeros(2)
            model, step = built(classifier, lambda x: net(x) / heat + shift)

            @focus
            def schedule():
                nonlocal heat
                for i in range(24):
                    heat = 1.0 if i < 8 else 3.0
                    net.train(i < 16)
                    shift[0] = i / 10
                    blames.append((yield step).blame["net"])

            return model, run(model, schedule(), seed=1, compile=compile), blames

        assert_alike(work)
        assert len(runs) >= 12

    def test_it_follows_a_tensor_that_takes_the_place_of_another_and_a_new_hook(self, runs):
        def work(compile):
            net, shift = built(mlp, 3, 2, nn.BatchNorm1d(6).eval()), torch.zeros(2)
            model, step = built(classifier, lambda x: net(x) + shift)

            @focus
            def schedule():
                nonlocal shift
                yield from [step] * 6
                shift = torch.tensor([1.0, 0.0])
                yield from [step] * 6
                net[1].running_mean = torch.ones(6)
                yield from [step] * 6
                net[0].register_forward_hook(lambda module, inputs, output: 2 * output)
                yield from [step] * 6

            return model, run(model, schedule(), compile=compile)

        assert_alike(work)
        assert runs

    def test_a_hook_on_a_parameter_changes_its_gradient(self, runs):
        def program():
            net = mlp(3, 2)
            net[0].weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
            return classifier(net)

        assert_alike(plain_run(program))
        assert runs

    @pytest.mark.parametrize(
        ("program", "reason"),
        [
            (reversing, "custom autograd function"),
            (with_python_coins, "keeps changing"),
            (with_numpy_coins, "keeps changing"),
            (with_its_own_noise, "generator of its own"),
        ],
    )
    def test_what_a_tape_cannot_see_is_never_compiled(self, program, reason, runs):
        with pytest.warns(RuntimeWarning, match=reason):
            assert_alike(plain_run(program))
        assert not runs

    def test_it_follows_a_branch_on_a_tensor(self, runs):
        def program():
            net = mlp(3, 2)
            return classifier(lambda x: net(x) if x.sum() > -2 else -net(x))

        assert_alike(plain_run(program))
        assert runs

    def test_a_gradient_that_is_nan_is_refused_and_changes_nothing(self, runs):
        net, xs = built(mlp, 3, 2), torch.linspace(1, 2, 120).reshape(40, 3)
        xs[33, 1] = 0
        model, step = built(classifier, lambda x: (net(x) * x[:, 1:2]).abs().sqrt(), xs=xs)
        before = []

        @focus
        def schedule():
            while True:
                before[:] = [p.clone() for p in net.parameters()]
                yield step

        with pytest.raises(Error, match=r"Step 8.*gradient"):
            run(model, schedule(), 10, compile=True)
        assert runs
        assert all(map(torch.equal, before, net.parameters()))

    @pytest.mark.parametrize(
        ("scale", "reason"),
        [(lambda x: float(x.numpy().std()), "numpy"), (lambda x: x[x > 0].sum(), "shapes")],
    )
    def test_it_says_why_it_cannot_compile_and_goes_on(self, scale, reason, runs):
        def program():
            net = mlp(3, 2)
            return classifier(lambda x: net(x) * scale(x))

        with pytest.warns(RuntimeWarning, match=f"without being compiled.*{reason}"):
            assert_alike(plain_run(program))
        assert not runs

    def test_a_function_that_keeps_a_log_is_never_compiled(self):
        net, log = mlp(3, 2), []
        model, step = classifier(lambda x: log.append(x) or net(x))
        with pytest.warns(RuntimeWarning, match="keeps changing"):
            run(model, step, 14, compile=True)
        assert len(log) == 14

    def test_a_function_that_counts_its_calls_is_never_compiled(self, runs):
        def program():
            net, calls = mlp(3, 2), 0

            def function(x):
                nonlocal calls
                calls += 1
                return net(x) * (1 + calls // 9)

            return classifier(function)

        with pytest.warns(RuntimeWarning, match="keeps changing"):
            assert_alike(plain_run(program))
        assert not runs


@suppress_type_checks
def test_the_option_is_true_or_false():
    with pytest.raises(Error, match="compile must be True or False"):
        run(*built(classifier), compile="max-autotune")
