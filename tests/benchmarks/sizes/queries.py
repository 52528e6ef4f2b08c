"""Queries of finite and linear-Gaussian models. Each time includes the solve."""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import pdgl
from pdgl import PDG, Gaussian, Point, Real, cli, formats, inconsistency, ir

_FOLDER = tempfile.TemporaryDirectory()


def _model(sizes, arcs, gamma=None):
    variables = tuple(ir.Variable(f"V{i}", tuple("abcdefgh"[:n])) for i, n in enumerate(sizes))
    return ir.Model(variables, tuple(arcs), gamma)


def _family(name, sources, targets, states=3):
    shape = len(targets), *[states] * sources.shape[1]
    log = np.log(np.random.default_rng(0).dirichlet(np.ones(states), shape))
    return ir.Arc(name, ir.Table(log), sources, targets[:, None], np.arange(len(targets)))


def band(count):
    """A network in which each variable has two parents among the six before it."""
    random, children = np.random.default_rng(0), np.arange(6, count)
    back = 1 + random.random((len(children), 6)).argsort(axis=1)[:, :2]
    roots = _family("roots", np.zeros((6, 0), int), np.arange(6))
    return _model([3] * count, [roots, _family("links", children[:, None] - back, children)])


def star(count):
    """Naive Bayes."""
    leaves = np.arange(1, count)
    root = _family("root", np.zeros((1, 0), int), np.array([0]))
    return _model([3] * count, [root, _family("leaves", 0 * leaves[:, None], leaves)])


def strip(count):
    """A grid of factors, 8 wide."""
    cells = np.arange(count).reshape(-1, 8)
    pairs = np.hstack(
        [[cells[:-1].ravel(), cells[1:].ravel()], [cells[:, :-1].ravel(), cells[:, 1:].ravel()]]
    ).T.copy()
    log = np.random.default_rng(0).normal(size=(len(pairs), 2, 2))
    pulls = ir.Arc("pulls", ir.Factor(log), pairs[:, :0], pairs, np.arange(len(pairs)))
    return _model([2] * count, [pulls])


def layers(count):
    """Causes and symptoms, too wide for one tree."""
    causes, random = count // 5, np.random.default_rng(0)
    parents = random.random((count - causes, causes)).argsort(axis=1)[:, :3].copy()
    roots = _family("causes", np.zeros((causes, 0), int), np.arange(causes), 2)
    return _model([2] * count, [roots, _family("signs", parents, np.arange(causes, count), 2)])


def _findings(count, every=10):
    return {f"V{v}": "a" for v in range(5, count, every)}


def _asking(shape, question, count):
    model = PDG.from_ir(shape(count))
    return lambda: question(inconsistency(model, seed=0), count)


def all_marginals(result, count):
    return result.marginals(_findings(count))


def with_few_findings(result, count):
    return result.marginals(_findings(count, count // 3))


def one_by_one(result, count):
    return [result.marginal(f"V{v}", given={"V5": "a"}) for v in range(count)]


def new_evidence_each(result, count):
    return [result.marginal("V0", given={f"V{v}": "a"}) for v in range(1, count, count // 20)]


def far_joint(result, count):
    return result.marginal("V0", f"V{count // 2}", f"V{count - 1}", given={"V5": "a"})


def mode(result, count):
    return result.mode(_findings(count))


def draws(result, _):
    return result.sample(1000)


def many_draws(count):
    model = PDG.from_ir(strip(80))
    return lambda: inconsistency(model, seed=0).sample(count)


def as_points(count):
    model = PDG.from_ir(band(count))
    model += Point(["a"] * len(_findings(count))) >> tuple(
        map(model.variables.get, _findings(count))
    )
    assert model.arcs
    return lambda: inconsistency(model, gamma=1).marginals()


def series(question, count):
    states, seen = Real("S", 2).array(count), Real("Y", 2).array(count)
    step = Gaussian(weights=[[0.9, 0.1], [-0.1, 0.9]])
    model = (Gaussian() >> states[0]) + (states[:-1] >> step >> states[1:])
    model += states >> Gaussian(weights=1.0) >> seen << Point(np.ones((count, 2)))
    assert model.arcs
    return lambda: question(pdgl.inconsistency(model, gamma=1, seed=0), states)


def command(options, count):
    formats.write(band(count), path := Path(_FOLDER.name, "band.pdgl"))

    def work():
        with contextlib.redirect_stdout(io.StringIO()):
            assert cli.main(["query", str(path), "--given", "V5=a", *options(count)]) == 0

    return work


def _some(count):
    return [part for v in range(0, count, 4) for part in ("--of", f"V{v}")]


JOBS = [
    *(
        (f"{title}, {shape.__name__}", size, partial(_asking, shape, question))
        for title, question, size, shapes in [
            ("All marginals", all_marginals, 800, [band, star, strip]),
            ("All marginals", with_few_findings, 100, [layers]),
            ("Each marginal in turn", one_by_one, 400, [band, strip]),
            ("One marginal under 20 sets of evidence", new_evidence_each, 800, [band]),
            ("The joint of three distant variables", far_joint, 800, [band, strip]),
            ("The mode", mode, 800, [band, strip]),
            ("1,000 draws", draws, 400, [band, strip]),
        ]
        for shape in shapes
    ),
    ("Draws of 80 variables", 10_000, many_draws),
    ("All marginals under a Point, band", 800, as_points),
    ("A distribution for each state of a series", 1000, partial(series, pdgl.Result.marginal)),
    ("100 draws of a series", 1000, partial(series, lambda result, _: result.sample(100))),
    ("pdgl query", 100, partial(command, lambda _: [])),
    ("pdgl query --json, --of a quarter", 100, partial(command, lambda n: ["--json", *_some(n)])),
]
