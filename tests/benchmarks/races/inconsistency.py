"""The inconsistency of the reference families, beside Clarabel on the same junction tree.

pdgl's time is one `inconsistency(m)`: lowering, planning, solving and certifying to 1e-6.
Clarabel's is its solver alone, without building its matrices. It has no warm start. It keeps its
default tolerance of 1e-8, since at 1e-6 its values are off by far more than 1e-6.
"""

import itertools
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from racing import Race
from shared import DATA, reference

FAMILIES = "tangle", "ktree", "chain", "grid", "stiff", "second_opinions"
GAMMAS = 0.0, 0.01, 0.5, 1.0
USUAL = [(*pair, 100 + i) for i, pair in enumerate(itertools.product(FAMILIES, GAMMAS))]
TANGLES = [("tangle", 0.0, seed) for seed in range(200, 240)]
"""The least favourable: they are small, and some have one wide clique."""

CHANGE = 0.01
"""The standard deviation of the noise that each round adds to every logit of every table."""


def make_problem(family, gamma, seed):
    families = reference("families")
    if family == "second_opinions":
        from random_models import as_problem

        from pdgl.formats import read

        return families.second_opinions(seed, as_problem(read(DATA / "bif/alarm.bif.gz"), gamma))
    problem = getattr(families, family)(seed, gamma=gamma)
    # The oracle counts the entropy of a variable that no arc touches, and pdgl does not.
    used = {v for arc in problem["arcs"] for v in arc["sources"] + arc["targets"]}
    return {**problem, "variables": {v: n for v, n in problem["variables"].items() if v in used}}


def build(problem):
    import pdgl

    variables = {name: pdgl.Var(name, size) for name, size in problem["variables"].items()}
    parts = []
    for arc in problem["arcs"]:
        p = pdgl.Table(arc["table"], name=arc["name"]).weighted(arc["beta"], arc["alpha"])
        sources, targets = (tuple(variables[v] for v in arc[end]) for end in ("sources", "targets"))
        parts.append(sources >> p >> targets if sources else p >> targets)
    return pdgl.PDG(parts, gamma=problem["gamma"])


def certified(model, clock):
    import pdgl

    with clock():
        result = pdgl.inconsistency(model)
    if result.kind != "certified":
        raise RuntimeError(f"Not certified: {result}")
    return result.value.item()


def noise(problem, random):
    return [CHANGE * random.standard_normal(arc["table"].shape) for arc in problem["arcs"]]


def new_models(cases, clock):
    problems = [make_problem(*case) for case in cases]
    while True:
        yield [certified(model, clock) for model in [build(problem) for problem in problems]]


def changed_models(clock):
    import torch

    problems, random = [make_problem(*case) for case in USUAL], np.random.default_rng(0)
    models = [build(problem) for problem in problems]
    yield [certified(model, clock) for model in models]
    while True:
        values = []
        for problem, model in zip(problems, models, strict=True):
            for logits, change in zip(model.parameters(), noise(problem, random), strict=True):
                logits += torch.from_numpy(change)
            values.append(certified(model, clock))
        yield values


def conic(problem, clock):
    module = reference("conic")
    with patch.object(module, "time", SimpleNamespace(perf_counter=clock.now)):
        answer = module.solve(problem)
    clock.record(answer.solver_seconds)
    return answer.value


def clarabel(cases, changing, clock):
    problems, random = [make_problem(*case) for case in cases], np.random.default_rng(0)
    yield [conic(problems[0], clock)]
    while True:
        for problem in problems if changing else ():
            for arc, change in zip(problem["arcs"], noise(problem, random), strict=True):
                table, targets = arc["table"] * np.exp(change), range(-len(arc["targets"]), 0)
                arc["table"] = table / table.sum(tuple(targets), keepdims=True)
        yield [conic(problem, clock) for problem in problems]


def against_clarabel(work, target, ours, cases, changing=False):
    # Where Clarabel stops short of its own tolerance, it vouches only for this one.
    theirs = partial(clarabel, cases, changing)
    return Race(
        work, "Clarabel", target, ours, theirs, tolerance=5e-5, rounds=5, floor=0 if changing else 2
    )


RACES = [
    against_clarabel("Inconsistency of a new model", 20, partial(new_models, USUAL), USUAL),
    against_clarabel("The same, on 40 tangles at γ = 0", 2, partial(new_models, TANGLES), TANGLES),
    against_clarabel(
        "The same after a small change of every table", 50, changed_models, USUAL, True
    ),
]
