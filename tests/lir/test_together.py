"""Problems that go together do what each would do alone from the same start."""

import copy
import math

import numpy as np
import pytest
import torch
from dsl.helpers import array, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from typeguard import suppress_type_checks

import pdgl
from pdgl import PDG, Data, Focus, Table, Var, engines, focus, run, together

X = Var("X", 3)


def panel(seed=0):
    """Four opinions about one variable, as one family."""
    return Table(rows(seed, 4, 3), name="p") >> X.array(1)[[0, 0, 0, 0]]


def alone(model, make_foci):
    """The table that results when each focus moves its own copy of the model."""
    start = array(model["p"].probs)
    total, values = start.copy(), []
    for number in range(len(make_foci(model["p"]))):
        twin = copy.deepcopy(model)
        values += run(twin, make_foci(twin["p"])[number]).values
        total += array(twin["p"].probs) - start
    return total, sum(values)


@settings(max_examples=20)
@given(
    st.integers(0, 1000),
    st.sampled_from([math.inf, 0.7]),
    st.sampled_from([0.0, 0.2]),
    st.booleans(),
)
def test_padded_indices_and_weights_for_each_problem(seed, rate, gamma, with_data):
    model = panel(seed)
    if with_data:
        model += Data([0, 1, 2, 2], name="data").weighted(beta=1) >> X.array(1)
    heard = torch.tensor([[1, 2, 3], [0, -1, -1], [3, -1, 0]])
    trust = torch.tensor(np.random.default_rng(seed).uniform(0.5, 2, (3, 3)))

    def listen(p, speaker, others, weights):
        attend = {p: 0, p[others]: weights, p[speaker]: (1, 0)}
        return Focus(attend, control={p[speaker]: rate}, gamma=gamma)

    def foci(p):
        return [listen(p, i, heard[i][heard[i] >= 0], trust[i][heard[i] >= 0]) for i in range(3)]

    expected, total = alone(model, foci)
    step = together(lambda i, j: listen(model["p"], i, j, trust), range(3), heard)
    assert run(model, step).values == pytest.approx([total], abs=1e-5)
    assert array(model["p"].probs) == pytest.approx(expected, abs=1e-5)


def test_foci_of_different_kinds_go_together():
    def foci(p):
        return [
            Focus(control=[p[0]]),
            Focus([p[:2]], control={p[1]: 2}, gamma=0.3),
            Focus(control={p[2]: 0.5}, optimizer=torch.optim.SGD),
            Focus([p[3]], control=[p[3]], context=Table([0.1, 0.1, 0.8]) >> X.array(1)),
        ]

    model = panel()
    expected, total = alone(model, foci)
    assert run(model, together(*foci(model["p"]))).values == pytest.approx([total], abs=1e-5)
    assert array(model["p"].probs) == pytest.approx(expected, abs=1e-5)


def test_like_problems_are_one_model_with_an_arc_or_two_for_each_family(monkeypatch):
    planned, plan = [], engines.plan
    monkeypatch.setattr(engines, "plan", lambda m, e: planned.append(m) or plan(m, e))
    model, steps = panel(), []

    @focus
    def rounds():
        for _ in range(3):
            step = together(lambda i: Focus(control=[model["p"][i]]), torch.arange(4))
            steps.append((yield step))

    run(model, rounds())
    assert [(len(m.variables), len(m.arcs)) for m in planned] == [(4, 2)]
    assert steps[0].blame == pytest.approx({"p": steps[0].value}, abs=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: together(Focus(control=[p]), Focus(control=[p[1]])), r"both control p\[1\]"),
        (lambda p: together(lambda i: Focus(control=[p[i]]), [2, 2]), r"both control p\[2\]"),
        (lambda p: together(lambda i: Focus([p[[0, 1, 2]]]), [0, 1]), "has 2 problems"),
        (lambda p: together(lambda i: Focus([p[i]]), [0, 9]), "out of bounds"),
        (lambda p: together(lambda i, j: Focus(), [0], [0, 1]), "one row for each problem"),
        (lambda p: together(lambda i: Focus(), [[0], [0, 1]]), "Pad them"),
        (lambda p: together(lambda i: Focus(), [0.5]), "integers"),
        (lambda p: together(lambda i: None, [0]), "must return a Focus"),
        (lambda p: together(), "Write together"),
    ],
)
@suppress_type_checks  # As a user runs it.
def test_bad_steps(make, message):
    model = PDG(panel())
    with pytest.raises(pdgl.Error, match=message):
        run(model, make(model["p"]))
