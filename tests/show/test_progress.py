"""The progress bar, and the callback of a run."""

import sys
import time

import pytest
import torch
from rich.console import Console
from torch.distributions import Laplace, Normal
from typeguard import suppress_type_checks

from pdgl import Error, Focus, Real, Table, Var, cpd, cycle, inconsistency, loads, run
from pdgl.engines.progress import report
from pdgl.show import progress


@pytest.mark.parametrize(
    ("terminal", "quiet", "shown"), [(True, 0, True), (True, 60, False), (False, 0, False)]
)
def test_a_bar_appears_only_on_long_work_at_a_terminal(capsys, monkeypatch, terminal, quiet, shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    monkeypatch.setattr(progress, "_SECONDS_A_FRAME", 0.01)
    with progress.progress_bar("Working"):
        report("Solving [this]", 1, 2)
        time.sleep(0.3)
    out, err = capsys.readouterr()
    assert (out, "Solving [this]" in err) == ("", shown)


@pytest.fixture
def read():
    """What a meter says at some second, after some reports."""
    now = [0.0]
    meter = progress.Meter("Running", Console(get_time=lambda: now[0]))

    def read(second, *reports):
        now[0] = second
        for each in reports:
            meter.note(*each)
        (row,) = meter.read().tasks
        return f"{row.description}: {row.fields['words']}"

    return read


def test_the_time_left_follows_the_steps_and_not_what_came_before_or_within(read):
    assert read(30) == "Running: 0:30 so far"
    assert read(31, ("resuming", 90, 90)) == "Resuming: 90 of 90, 0:31 so far"
    assert read(60, ("steps", 91, 100)) == "Steps: 91 of 100, 1:00 so far"
    flow = "gradient flow", 0.5, 1.0
    said = "Steps: 92 of 100, 1:40 so far, about 5:20 left"
    assert read(100, ("steps", 92, 100), flow) == said
    assert read(100, flow) == f"{said}, gradient flow"


def test_work_of_no_known_length_promises_no_time(read):
    assert read(1, ("gradient flow", 0.25, 1.0)) == "Gradient flow: 25%, 0:01 so far"
    read(2, ("steps", 1000, None))
    assert read(3, ("steps", 2000, None)) == "Steps: 2,000, 0:03 so far"


def pair():
    return Table([0.9, 0.1], name="p") >> Var("X", 2) << Table([0.2, 0.8], name="q")


def filed(schedule):
    text = "var X: a, b; p >> X = uniform; focus f { attend p }"
    return loads(f"{text}; schedule {{ {schedule} }}").schedule


@pytest.mark.parametrize(
    ("schedule", "steps", "total"),
    [
        (Focus(), None, 1),
        (Focus(), 3, 3),
        ([Focus()] * 4, 9, 4),
        (cycle(Focus()), 5, 5),
        (cycle(Focus()), None, None),
        (filed("f repeat 2 { random { f f } together { f } }"), None, 7),
        (filed("f repeat until settled { f }"), None, None),
    ],
)
def test_a_run_reports_its_length_where_that_is_known(schedule, steps, total):
    heard = []
    trace = run(pair(), schedule, steps, progress=lambda *each: heard.append(each))
    assert heard[-1] == ("steps", len(trace), total)
    assert total in (None, len(trace))


def test_a_callback_gets_each_step_and_sees_the_model_as_that_step_left_it():
    def chain():
        X = Var("X", 2)
        return (Table([0.9, 0.1], name="p") >> X) + (Table(name="m").weighted(alpha=0) >> X)

    model, heard = chain(), []
    step = Focus(control=["m"], gamma=1, name="pass")

    def log(step):
        heard.append((step.index, step.focus, step.value, sorted(step.blame)))
        assert model["m"].probs.tolist() == pytest.approx(model["p"].probs.tolist())
        with torch.no_grad():
            model["p"].logits[0] += 1

    trace = run(model, step, 4, callback=log)
    assert heard == [(i, "pass", value, ["m", "p"]) for i, value in enumerate(trace.values)]


def noisy():
    return cpd(Normal(0.0, 1.0), name="p") >> Real("X") << cpd(Laplace(3.0, 1.0), name="q")


def test_a_callback_that_takes_draws_changes_nothing_and_is_not_repeated_on_resuming(tmp_path):
    step, options = Focus(control={"p": 0.1}), {"seed": 1, "optimizer": torch.optim.SGD}
    plain, drawn = run(noisy(), step, 4, **options), {}

    def log(step):
        assert step.index not in drawn
        drawn[step.index] = torch.rand(()).item()

    for steps in 2, 4:
        trace = run(noisy(), step, steps, callback=log, checkpoint=tmp_path / "run", **options)
    assert trace.values == plain.values
    assert len(set(drawn.values())) == 4


def test_a_callback_that_raises_stops_the_run_after_a_whole_step():
    model = pair()
    with pytest.raises(ZeroDivisionError):
        run(model, Focus(control=["p"]), 5, callback=lambda step: 1 / step.index)
    assert inconsistency(model).value.item() == pytest.approx(0, abs=1e-6)
    with suppress_type_checks(), pytest.raises(Error, match="function of a Step, not a list"):
        run(model, Focus(), callback=[print])
