"""Relief, suspects, conflicts and chance."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx
from random_models import model_of, random_model, table

from pdgl import engines, ir
from pdgl.engines import diagnosis
from pdgl.engines.diagnosis import conflict, relief, suspects
from pdgl.engines.finite.lowering import observations
from pdgl.engines.significance import chance

seeds = st.integers(0, 10**6)


def value_of(model, names):
    return engines.solve(replace(model, arcs=tuple(a for a in model.arcs if a.name in names))).value


@given(seeds)
def test_the_rest_are_consistent_and_no_suspect_is_needless(seed):
    model = random_model(seed, gamma=0.0, rows=False)
    accused = suspects(engines.solve(model))
    rest = {arc.name for arc in model.arcs} - set(accused)
    assert value_of(model, rest) <= 1e-6
    assert all(value_of(model, rest | {name}) > 1e-6 for name in accused)


@given(seeds)
def test_a_conflict_is_minimal(seed):
    model = next(
        m for m in map(random_model, range(seed, seed + 1000)) if engines.solve(m).value == math.inf
    )
    assume(np.ndim(model.arcs[0].beta) < 2)
    names = set(conflict(engines.solve(model)))
    assert value_of(model, names) == math.inf
    assert all(value_of(model, names - {name}) < math.inf for name in names)


def test_the_odd_one_out_is_the_suspect():
    opinions = {"a": [0.5, 0.5], "odd": [0.9, 0.1], "b": [0.5, 0.5]}
    solution = engines.solve(model_of([2], [table(k, p, [], [0]) for k, p in opinions.items()]))
    assert (suspects(solution), conflict(solution)) == (["odd"], [])
    assert relief(solution, "odd") == approx(solution.value, abs=1e-6)
    with pytest.raises(ir.Error, match="Did you mean odd"):
        relief(solution, "od")


def test_independent_parts_are_searched_apart_and_the_worst_comes_first(monkeypatch):
    arcs = [
        table(f"{name}{v}", [p, 1 - p], [], [v])
        for v, odd in enumerate([0.7, 0.5, 0.9])
        for name, p in (("a", 0.5), ("odd", odd), ("b", 0.5))
    ]
    solution, sizes, value = engines.solve(model_of([2] * 3, arcs)), [], diagnosis._value
    monkeypatch.setattr(diagnosis, "_value", lambda m, s: sizes.append(len(m.arcs)) or value(m, s))
    assert suspects(solution) == ["odd2", "odd0"]
    assert max(sizes) == 3


def test_suspects_merge_no_rows_again(monkeypatch):
    data = ir.Arc.lone(
        "data", ir.Rows(np.array([[0, 0], [0, 1], [1, 0], [1, 1]])), [2], [0, 1], math.inf
    )
    arcs = [table("fair", [0.5, 0.5], [], [0]), table("bent", [0.9, 0.1], [], [1]), data]
    solution = engines.solve(model_of([2, 2, 4], arcs))
    monkeypatch.setattr(observations, "data_set", pytest.fail)
    assert suspects(solution) == ["bent"]


def test_a_factor_is_judged_whatever_its_scale():
    factor = ir.Arc.lone("f", ir.Factor(np.log([[0.03, 0.07]])), [], [0])
    assert suspects(engines.solve(model_of([2], [factor, table("p", [0.3, 0.7], [], [0])]))) == []


def test_chance_is_the_mean_blame_on_data_drawn_from_the_table():
    random, link = np.random.default_rng(0), np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    cells, blames = np.indices((2, 3)).reshape(2, -1).T, []
    for _ in range(300):
        counts = random.multinomial(1000, link.ravel() / 2).astype(float)
        data = ir.Arc.lone("data", ir.Rows(cells, counts), [2], [0, 1], math.inf)
        solution = engines.solve(model_of([2, 3, 6], [table("link", link, [0], [1]), data]))
        blames.append(solution.value)
    assert chance(solution) == {"link": 4 / 2000}
    assert np.mean(blames) == approx(4 / 2000, rel=0.15)
