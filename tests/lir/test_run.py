"""Schedules, traces, and what a run leaves behind when it fails."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch
from dsl.helpers import array, pooled, rows, value
from typeguard import suppress_type_checks

import pdgl
from pdgl import (
    PDG,
    Data,
    Focus,
    Guide,
    Point,
    Table,
    Var,
    cycle,
    engines,
    focus,
    run,
    shuffle,
)
from pdgl.dsl import schedules

X = Var("X", 3)
BELIEFS = rows(0, 2, 3)
a, b, c = (Focus(name=name) for name in "abc")


def pair():
    return Table(BELIEFS[0], name="p") >> X << Table(BELIEFS[1], name="q")


def test_a_generator_is_sent_each_step():
    model, steps = pair(), []

    @focus
    def forever():
        while True:
            steps.append((yield Focus(control=["p"])))

    trace = run(model, forever(), steps=2)
    assert [step.index for step in steps] == [0, 1]
    assert [step.value for step in steps] == trace.values
    assert trace.values == pytest.approx([pooled(BELIEFS, [1, 1]), 0], abs=1e-6)
    assert sum(steps[0].blame.values()) == pytest.approx(trace.values[0], abs=1e-6)
    assert trace.moved == pytest.approx([np.abs(BELIEFS[0] - BELIEFS[1]).max(), 0], abs=1e-5)


def test_blocks_nest_and_can_run_again():
    @focus
    def inner(which):
        return (yield which).index

    @focus
    def outer():
        assert (yield from inner(a)) == 0
        yield from [b, c]
        yield from itertools.islice(cycle(a), 2)
        yield from cycle(a, inner(b), [c])

    block = outer()
    for _ in range(2):
        assert "".join(run(pair(), block, steps=9).foci) == "abcaaabca"


def test_a_capped_iterator_loses_no_focus():
    foci = (one for one in (a, b, c))
    assert [run(pair(), foci, steps=2).foci for _ in range(2)] == [["a", "b"], ["c"]]


def test_one_focus_runs_once_or_as_often_as_asked():
    assert [len(run(pair(), a, steps)) for steps in (None, 0, 3)] == [1, 0, 3]


def test_a_cycle_with_no_cap_runs_until_it_settles(monkeypatch):
    model = pair()
    run(model, cycle(Focus(control={"p": 3}), Focus(control={"q": 3})))
    assert value(model) == pytest.approx(0, abs=1e-9)
    monkeypatch.setattr(schedules, "MOST_PASSES", 3)
    with pytest.raises(pdgl.LimitError, match="not settled after 3 passes"):
        run(pair(), cycle(Focus(control={"p": 0.01})))


def test_a_seed_fixes_the_order_and_leaves_global_state_alone():
    @focus
    def mixed():
        yield Focus(name=str(torch.rand(())))
        yield from shuffle(a, b, c)

    def order(seed):
        return run(pair(), mixed(), steps=31, seed=seed).foci

    state = torch.get_rng_state()
    first = order(0)
    assert torch.get_rng_state().equal(state)
    assert first == order(0) != order(1)
    assert order(None)[1:] != order(None)[1:]
    assert all(sorted(first[i : i + 3]) == ["a", "b", "c"] for i in range(1, 31, 3))


def test_context_is_for_one_step_and_needs_no_new_plan(monkeypatch):
    planned, plan = [], engines.plan
    monkeypatch.setattr(engines, "plan", lambda *args: planned.append(1) or plan(*args))
    model = pair()
    batches = [0, 0, 1, 2], [2, 2, 2, 1]
    run(model, (Focus(["p"], ["p"], context=Data(cells) >> X) for cells in batches))
    assert array(model["p"].probs) == pytest.approx([0, 0.25, 0.75], abs=1e-7)
    assert (list(model.arcs), len(planned)) == (["p", "q"], 1)


def test_a_tensor_of_attention_is_read_at_every_step():
    weight = torch.tensor(1.0)

    @focus
    def rising():
        look = Focus({"p": weight})
        yield look
        weight.add_(2)
        yield look

    expected = [pooled(BELIEFS, [beta, 1]) for beta in (1, 3)]
    assert run(pair(), rising()).values == pytest.approx(expected, abs=1e-6)


def test_a_focus_cannot_change_under_a_run():
    rates = {"p": 1.0}
    made = Focus(control=rates)
    rates["p"] = 2.0
    assert copy.deepcopy(made).control == made.control == {"p": 1.0}
    with pytest.raises(TypeError):
        made.control["p"] = 2.0


class Poison(torch.optim.SGD):
    def step(self):
        super().step()
        if self.param_groups[0]["lr"] == 0.2:
            self.param_groups[0]["params"][0].data.fill_(math.nan)


def test_a_step_that_gives_nan_changes_nothing():
    model = pair()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(pdgl.Error, match=r"Step 0 \(bad\): .* q infinite or NaN"):
        run(model, Focus(control={"p": 0.1, "q": 0.2}, optimizer=Poison, name="bad"))
    assert all(tensor.equal(before[key]) for key, tensor in model.state_dict().items())


@pytest.mark.parametrize("rate", [5, 500])
def test_an_interrupted_flow_keeps_the_last_whole_step(rate):
    model, twin = pair(), pair()
    move, finished = Focus(control={"p": rate}), []

    def interrupt(task, done, total):
        if task == "steps":
            finished.append((done, total))
        elif finished:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(model, move, steps=3, progress=interrupt)
    run(twin, move)
    assert finished == [(1, 3)]
    assert array(model["p"].probs) == pytest.approx(array(twin["p"].probs), abs=1e-9)


TEXT = """
var X: 0, 1, 2
one.p >> X { 0.7, 0.2, 0.1 }
one.q >> X { 0.1, 0.3, 0.6 }
two >> X { 0.3, 0.3, 0.4 }
focus near { control one.* = 2 }
focus doubt { attend one.p, two = 2; control two; gamma 0 }
focus agree { control one.* }
focus look { attend all, two = 0 }
schedule {
    repeat 2 { look } random { look look } together { near doubt }
    repeat until settled { agree }
}
"""


def test_a_files_schedule_is_the_same_program():
    loaded, twin = pdgl.loads(TEXT), pdgl.loads(TEXT)
    trace = run(loaded, loaded.schedule)
    near, look = Focus(control={"one.p": 2, "one.q": 2}), Focus({"two": 0})
    doubt = Focus({"one.p": 1, "two": 2, ...: 0}, control=["two"])
    same = run(twin, [look] * 4 + [pdgl.together(near, doubt)]).values
    assert trace.values == pytest.approx(
        same + run(twin, cycle(Focus(control="one.*"))).values, abs=1e-6
    )
    assert trace.foci[3:6] == ["look", "near, doubt", "agree"]
    assert value(loaded) == pytest.approx(0, abs=1e-8)
    assert len(run(loaded, loaded.schedule)) == 6


def test_a_schedule_follows_its_arcs_into_a_sum():
    text = "var X: 0, 1, 2\np >> X = uniform\nfocus f { control p }\nschedule { f }"
    model = (Table(BELIEFS[0], name="p") >> X) + pdgl.loads(text)
    run(model, model.schedule)
    assert array(model["p#2"].probs) == pytest.approx(BELIEFS[0], abs=1e-5)


def test_a_trace_is_a_frame_and_a_plot():
    from matplotlib.figure import Figure

    trace = run(pair(), cycle(a, b), steps=4)
    assert trace.to_frame()["focus"].tolist() == list("abab")
    lines = trace.plot(Figure().subplots()).lines
    assert [list(line.get_xdata()) for line in lines] == [[0, 2], [1, 3]]


def test_a_glob_passes_over_what_cannot_move():
    model = pair() << Point(1)
    run(model, Focus({"q": 0}, control=["*"]))
    assert array(model["p"].probs) == pytest.approx([0, 1, 0], abs=1e-7)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (lambda m: run(m, Focus(control=["r"])), "No arc matches 'r'"),
        (lambda m: run(m, Focus(["q"], control=["p"])), "controls p but does not see it"),
        (lambda m: run(m, Focus([m["own"][0]], [m["own"][1]])), r"controls own\[1\] but"),
        (lambda m: run(m, Focus(control=[m["shared"][0]])), "share their parameters"),
        (lambda m: run(m, Focus(control=["seen"])), "no parameters"),
        (lambda m: run(m, Focus(control={"p": -1})), "from 0 to inf"),
        (lambda m: run(m, Focus(control={"p": math.nan})), "from 0 to inf"),
        (lambda m: run(m, Focus(control={"guide": 1})), r"Guide\(Table\(\)\)"),
        (lambda m: run(m, Focus(control=["p"], optimizer=torch.optim.SGD)), "takes no optimizer"),
        (lambda m: run(m, Focus(control=["p"]), optimizer=torch.optim.SGD), "takes no optimizer"),
        (lambda m: run(m, a, optimizer=torch.optim.SGD(m.parameters())), "an instance of SGD"),
        (lambda m: run(m, Focus(control={"p": 1}, optimizer=dict)), "optimizer"),
        (lambda m: run(m, Focus(gamma=-1)), "0 or more"),
        (lambda m: run(m, Focus(context=Table())), "not a finished arc"),
        (lambda m: run(m, m.schedule), "no schedule"),
        (lambda m: run(m, focus(lambda: (yield a))), "Call it"),
        (lambda m: run(m, [a, [b]]), "Step 1 .* `yield from`"),
        (lambda m: run(m, a, steps=-1), "steps"),
        (lambda m: focus(lambda: a), "goes on a generator"),
        (lambda m: cycle(), "at least one"),
        (lambda m: shuffle("p"), "not a str"),
    ],
)
@suppress_type_checks  # As a user runs it.
def test_bad_runs(start, message):
    Z = X.array(2)
    families = Table(name="shared") >> Z << Table(name="own")[[0, 1]]
    model = PDG([pair() << Point(1, name="seen"), families, Guide(name="guide") >> Z])
    with pytest.raises(pdgl.Error, match=message):
        start(model)


def test_a_lone_list_is_the_foci_of_shuffle_and_together():
    orders = [run(pair(), foci, steps=20, seed=0).foci for foci in (shuffle([a, b]), shuffle(a, b))]
    assert orders[0] == orders[1] != list("ab" * 10)
    assert pdgl.together([a, b]).foci == (a, b)


def test_gradient_steps_work_in_inference_mode():
    inside, outside = pair(), pair()
    run(outside, Focus(control={"p": 1}))
    with torch.inference_mode():
        run(inside, Focus(control={"p": 1}))
    assert inside["p"].logits.equal(outside["p"].logits)


def test_a_cycle_over_batches_settles_only_after_all_the_rows():
    p = Table()
    model = p >> Var("Coin", 2) << Data([0, 1, 0, 1, 1, 1], batch=2)
    steps = []

    def watched():
        while len(steps) < 3:
            steps.append((yield Focus(control={p: 0.1})))

    run(model, watched())
    assert [(step.moved < 1e-9, step.settled) for step in steps] == [
        (True, False),
        (True, False),
        (False, False),
    ]
    agreeing = Table(name="p") >> Var("Coin", 2) << Data([0, 1] * 3, batch=2)
    assert len(run(agreeing, cycle(Focus(control={"p": 0.1})))) == 3


def test_a_context_from_a_generator_lasts():
    step = Focus(context=(Point(0) >> X for _ in range(1)))
    values = [run(Table() >> X, step).values[0] for _ in range(2)]
    assert values == pytest.approx([math.log(3)] * 2)


def test_one_parameter_in_two_cpds_is_not_moved():
    logits = torch.nn.Parameter(torch.zeros(3))
    model = Table(logits=logits, name="p") >> X << Table(logits=logits, name="q") << Point(0)
    with pytest.raises(pdgl.Error, match="p and q are separate cpds"):
        run(model, Focus(control=["q"]))
    assert logits.tolist() == [0, 0, 0]


def test_a_progress_bar_changes_nothing():
    assert run(pair(), a, progress=True).values == run(pair(), a).values


def test_em_from_gaussians_that_start_alike_is_warned_of():
    Z, emit, posterior = Var("Z", 2), pdgl.Gaussian([0.0, 0.0]), pdgl.Guide()
    rows = pdgl.Data([-2.0, -1.0, 1.5, 3.0])
    m = pdgl.PDG([Table() >> Z >> emit >> pdgl.Real("X") << rows, posterior >> Z], gamma=1)
    with pytest.warns(RuntimeWarning, match="Z hidden"):
        run(m, [Focus(control=[posterior]), Focus(control=[emit])])


def test_a_cycle_of_sampled_steps_needs_a_cap():
    p = pdgl.cpd(torch.distributions.Laplace(0.0, 1.0))
    with pytest.raises(pdgl.Error, match="never settle"):
        run(p >> pdgl.Real("X") << pdgl.Gaussian(1.0), pdgl.cycle(Focus()))
