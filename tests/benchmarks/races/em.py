"""One iteration of EM. Each round goes on from the last, and the last iterates are compared."""

import logging
import os
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from racing import Race
from shared import DATA

STATES, SEQUENCES, STEPS, SYMBOLS = 8, 200, 100, 16


def iterated(clock, model, iterations):
    from pdgl import run
    from pdgl.algorithms.em import em

    with clock(iterations):
        run(model, em(model), steps=2 * iterations)


def joined(*arrays):
    return np.concatenate([np.asarray(array) for array in arrays], axis=None)


def clusters():
    """Rows from overlapping Gaussians, and the means to start from."""
    random = np.random.default_rng(0)
    means, roots = random.normal(size=(STATES, 10)), random.normal(0, 0.4, (STATES, 10, 10))
    parts = [m + random.normal(size=(12_500, 10)) @ r for m, r in zip(means, roots, strict=True)]
    return random.permutation(np.concatenate(parts)), random.normal(size=means.shape)


def our_mixture(clock):
    from pdgl import Gaussian
    from pdgl.algorithms.em import mixture

    rows, means = clusters()
    model = mixture(rows, np.full(STATES, 1 / STATES), emit := Gaussian(means, cov=1.0))
    while True:
        iterated(clock, model, 5)
        yield joined(model.arcs["share"].cpd.probs, emit.mean, emit.cov)


def their_mixture(clock):
    from sklearn.mixture import GaussianMixture

    warnings.simplefilter("ignore")  # It has not converged.
    rows, means = clusters()
    start = {"weights_init": np.full(STATES, 1 / STATES), "means_init": means}
    start["precisions_init"] = np.tile(np.eye(10), (STATES, 1, 1))
    peer = GaussianMixture(STATES, tol=0, reg_covar=0, warm_start=True, **start)
    while True:
        # A fit also checks the rows and ends with an E step, which an iteration does not need.
        with clock():
            peer.set_params(max_iter=1).fit(rows)
        with clock():
            peer.set_params(max_iter=4).fit(rows)
        clock.laps = [(clock.laps[1] - clock.laps[0]) / 3]
        yield joined(peer.weights_, peer.means_, peer.covariances_)


def chains(kind):
    """Sequences from a sticky chain, and `start`, `move` and the emissions to start from."""
    random = np.random.default_rng(0)

    def table(*shape, weight=3.0):
        return random.dirichlet(np.full(shape[-1], weight), shape[:-1])

    jumps = random.integers(STATES, size=(SEQUENCES, STEPS))
    states = (jumps * (random.random(jumps.shape) < 0.2)).cumsum(axis=1) % STATES
    if kind == "categorical":
        running = table(STATES, SYMBOLS, weight=0.5).cumsum(axis=1)[states, :-1]
        seen, emit = (running < random.random((*states.shape, 1))).sum(2), table(STATES, SYMBOLS)
    else:
        seen = random.normal(0, 2, (STATES, 4))[states] + random.normal(size=(*states.shape, 4))
        emit = random.normal(size=(STATES, 4))
    return seen, table(STATES), table(STATES, STATES), emit


def our_chain(kind, iterations, clock):
    from pdgl import Gaussian
    from pdgl.algorithms.em import hidden_markov

    seen, start, move, emit = chains(kind)
    if kind != "categorical":
        emit = Gaussian(emit, cov=1.0) if kind == "full" else Gaussian(emit, std=1.0)
    model = hidden_markov(seen, start, move, emit)
    while True:
        iterated(clock, model, iterations)
        emitted = [model.arcs["emit"].cpd.probs] if kind == "categorical" else [emit.mean, emit.cov]
        yield joined(*(model.arcs[name].cpd.probs for name in ("start", "move")), *emitted)


def their_chain(kind, iterations, clock):
    from hmmlearn.hmm import CategoricalHMM, GaussianHMM

    logging.disable()
    seen, start, move, emit = chains(kind)
    options = {"implementation": "scaling", "n_iter": iterations, "tol": -np.inf, "init_params": ""}
    if kind == "categorical":
        peer = CategoricalHMM(STATES, n_features=SYMBOLS, **options)
        peer.emissionprob_ = emit
    else:
        peer = GaussianHMM(STATES, kind, covars_prior=0, **options)
        peer.means_ = emit
        peer.covars_ = np.tile(np.eye(4), (STATES, 1, 1)) if kind == "full" else np.ones(emit.shape)
    peer.startprob_, peer.transmat_ = start, move
    while True:
        with clock(iterations):
            peer.fit(seen.reshape(SEQUENCES * STEPS, -1), [STEPS] * SEQUENCES)
        emitted = [peer.emissionprob_] if kind == "categorical" else [peer.means_, peer.covars_]
        yield joined(peer.startprob_, peer.transmat_, *emitted)


def write_alarm(folder):
    """Records of alarm, and the network with each row moved a fifth of the way to uniform."""
    from sampling import draw, write_csv

    from pdgl import formats, ir

    network, start = formats.read(DATA / "bif/alarm.bif.gz"), Path(folder, "start.bif")
    cells = draw(network, 5_000, np.random.default_rng(0), missing=0.2)
    logs = (np.log(0.8 * np.exp(a.cpd.log) + 0.2 / a.cpd.log.shape[-1]) for a in network.arcs)
    arcs = (replace(arc, cpd=ir.Table(log)) for arc, log in zip(network.arcs, logs, strict=True))
    formats.write(replace(network, arcs=tuple(arcs)), start)
    write_csv(start.with_name("rows.csv"), network, cells)
    return start, start.with_name("rows.csv")


def our_network(clock):
    from pdgl import Guide, load, run
    from pdgl.algorithms.em import em

    with tempfile.TemporaryDirectory() as folder:
        network, rows = write_alarm(folder)
        model = load(network, rows) + (Guide() >> tuple(load(network).variables.values()))
    tables = [arc.cpd for name, arc in sorted(model.arcs.items()) if name.startswith("start.")]
    run(model, em(model), steps=2)
    first = joined(*(table.probs for table in tables))
    while True:
        iterated(clock, model, 20)
        yield first


def their_network(clock):
    import pyagrum
    from processes import in_new_process

    yield []  # It has nothing to warm up.
    with tempfile.TemporaryDirectory() as folder:
        network, rows = map(str, in_new_process(write_alarm, folder))
        start = pyagrum.loadBN(network)
        learner = pyagrum.BNLearner(rows, start, [""])
    learner.setNumberOfThreads(len(os.sched_getaffinity(0)))
    learner.useEMWithDiffCriterion(1e-12, 0.0)
    learner.useSmoothingPrior(1e-100)
    learner.EMsetMaxIter(1)
    with clock(2):  # n iterations take as long as n + 1 passes over the rows.
        found = learner.learnParameters(start)
    tables = []
    for name in sorted(start.names()):
        order = [name, *start.cpt(name).names[:0:-1]]
        tables.append(found.cpt(name).reorganize(order).toarray())
    yield joined(*tables)


RACES = [
    Race(
        "EM, Gaussian mixture, 100,000 × 10, 8 full covariances",
        "scikit-learn",
        3,
        our_mixture,
        their_mixture,
        tolerance=1e-9,
        rounds=5,
    ),
    *(
        Race(
            f"EM, HMM, 200 sequences of 100, 8 states, {title}",
            "hmmlearn",
            4,
            partial(our_chain, kind, iterations),
            partial(their_chain, kind, iterations),
            tolerance=1e-8,
            rounds=rounds,
        )
        for kind, title, iterations, rounds in [
            ("categorical", "16 symbols", 30, 5),
            ("diag", "4 numbers, diagonal covariances", 20, 3),
            ("full", "4 numbers, full covariances", 6, 3),
        ]
    ),
    Race(
        "EM, alarm, 5,000 rows, 20% of cells missing",
        "pyAgrum",
        100,
        our_network,
        their_network,
        rounds=1,
    ),
]
