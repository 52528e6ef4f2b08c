"""Solving finite models: diagnosis, the limit of γ, missing cells, local minima and gradients."""

import contextlib
import io
import math
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from races.inconsistency import build
from random_models import as_problem
from sampling import draw, write_csv
from shared import DATA, reference

import pdgl
from pdgl import cli, formats

FOLDER = tempfile.TemporaryDirectory()
ALARM = DATA / "bif/alarm.bif.gz"


def family(name, size, gamma=0.0):
    return getattr(reference("families"), name)(7, size, gamma=gamma)


def asking(question, problem_of):
    def prepare(size):
        model = build(problem_of(size))
        return lambda: question(pdgl.inconsistency(model))

    return prepare


def arc(name, table, sources, targets, beta=1.0):
    ends = {"sources": sources, "targets": targets}
    return {"name": name, "table": np.array(table), **ends, "beta": beta, "alpha": 1.0}


def separate_disputes(count):
    """Many small models side by side."""
    variables, arcs = {}, []
    for i in range(count):
        part = reference("families").chain(i, 2)
        variables |= {f"{v}_{i}": size for v, size in part["variables"].items()}
        for own in part["arcs"]:
            ends = ([f"{v}_{i}" for v in own[end]] for end in ("sources", "targets"))
            arcs.append(arc(f"{own['name']}_{i}", own["table"], *ends))
    return {"variables": variables, "arcs": arcs, "gamma": 0.0}


def one_claim_too_many(length):
    """A Markov chain, and a claim about its end."""
    problem = family("chain", length)
    last, size = [*problem["variables"].items()][-1]
    claim = arc("claim", np.arange(size) == 0, [], [last])
    return {**problem, "arcs": [*problem["arcs"][::2], claim]}


def impossible(length):
    problem = one_claim_too_many(length)
    claim = problem["arcs"][-1]
    denial = arc("denial", claim["table"][::-1], [], claim["targets"], math.inf)
    for own in problem["arcs"][:-1]:
        own["beta"] = math.inf
    return {**problem, "arcs": [*problem["arcs"], denial]}


def second_opinions(percent):
    network = as_problem(formats.read(ALARM), 0.0)
    return reference("families").second_opinions(0, network, percent / 100)


def gradient(size):
    model = build(family("ktree", size)).requires_grad_()
    return lambda: pdgl.inconsistency(model).value.backward()


def steps(size):
    model = build(family("ktree", size))
    focus = pdgl.Focus(control={f"a{i}": 0.01 for i in range(4)})
    return partial(pdgl.run, model, focus, 10)


@cache
def records(rows, missing):
    path, network = Path(FOLDER.name) / f"{rows}_{missing}.csv", formats.read(ALARM)
    write_csv(path, network, draw(network, rows, np.random.default_rng(0), missing))
    return path


def check(missing, options, rows):
    arguments = ["check", str(ALARM), str(records(rows, missing)), *options]

    def work():
        with contextlib.redirect_stdout(io.StringIO()):
            cli.main(arguments)

    return work


def suspects(result):
    return result.suspects


JOBS = [
    ("Inconsistency, variables of a chain", 100, asking(repr, partial(family, "chain"))),
    ("Its gradient in every table, variables of a k-tree", 30, gradient),
    ("Ten steps of run on four tables, variables of a k-tree", 30, steps),
    (
        "A local minimum at γ = 2, variables of a k-tree",
        10,
        asking(repr, partial(family, "ktree", gamma=2.0)),
    ),
    (
        "Marginals as γ → 0⁺, variables of a k-tree",
        30,
        asking(pdgl.Result.marginals, partial(family, "ktree")),
    ),
    (
        "The same, alarm with second opinions on this % of its arcs",
        2,
        asking(pdgl.Result.marginals, second_opinions),
    ),
    (
        "Relief, variables of a chain",
        100,
        asking(lambda r: r.relief("a5"), partial(family, "chain")),
    ),
    ("Suspects, separate disputes", 10, asking(suspects, separate_disputes)),
    (
        "Suspects, one false claim about a chain of this length",
        20,
        asking(suspects, one_claim_too_many),
    ),
    (
        "Suspects, a chain disputed at each of its links",
        4,
        asking(suspects, partial(family, "chain")),
    ),
    ("A conflict, hard arcs of a chain", 50, asking(lambda r: r.conflict, impossible)),
    ("pdgl check with suspects, alarm and this many rows", 2000, partial(check, 0.0, [])),
    (
        "pdgl check --gamma 0, alarm and rows with 20% missing",
        100,
        partial(check, 0.2, ["--gamma", "0", "--no-suspects"]),
    ),
]
