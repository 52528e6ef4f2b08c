"""All the marginals of a public network under evidence, beside pyAgrum's LazyPropagation."""

import gzip
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from racing import Race
from shared import DATA

NETWORKS = {"alarm": 40, "hepar2": 20, "andes": 3, "pigs": 3}
"""With the number of queries in a round."""

_ROUNDS = 5
_OBSERVED = 5


def _path(name):
    return DATA / "bif" / f"{name}.bif.gz"


def _evidence(name, count):
    """For each round, `count` sets of findings. Each is part of a draw from the network."""
    from pdgl import engines, formats

    network, random = formats.read(_path(name)), np.random.default_rng(0)
    draws = engines.solve(network).belief().sample((1 + _ROUNDS) * count, random)
    sets = [
        {
            network.variables[v].name: network.variables[v].states[draws[v][i]]
            for v in random.choice(len(draws), _OBSERVED, replace=False).tolist()
        }
        for i in range((1 + _ROUNDS) * count)
    ]
    return [sets[first : first + count] for first in range(0, len(sets), count)]


def ours(name, rounds, fresh, clock):
    import pdgl

    result = pdgl.inconsistency(pdgl.load(_path(name)))
    for findings in rounds:
        models = [pdgl.load(_path(name)) for _ in findings if fresh]
        with clock(len(findings)):
            for i, given in enumerate(findings):
                found = (pdgl.inconsistency(models[i]) if fresh else result).marginals(given=given)
        yield np.concatenate([found[variable] for variable in sorted(found)])


def theirs(name, rounds, fresh, clock):
    import pyagrum

    pyagrum.setNumberOfThreads(len(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory() as folder:
        (plain := Path(folder, f"{name}.bif")).write_bytes(
            gzip.decompress(_path(name).read_bytes())
        )
        network = pyagrum.loadBN(str(plain))
    engine, nodes = (
        pyagrum.LazyPropagation(network),
        [*map(network.idFromName, sorted(network.names()))],
    )
    for findings in rounds:
        with clock(len(findings)):
            for given in findings:
                engine = pyagrum.LazyPropagation(network) if fresh else engine
                engine.setEvidence(given)
                engine.makeInference()
                found = [engine.posterior(node) for node in nodes]
        yield np.concatenate([marginal.toarray() for marginal in found])


def _race(name, fresh):
    rounds = _evidence(name, min(NETWORKS[name], 5) if fresh else NETWORKS[name])
    return Race(
        f"First marginals of {name}, with planning"
        if fresh
        else f"Marginals of {name}, new evidence",
        "pyAgrum, fresh" if fresh else "pyAgrum, reused",
        2 if fresh else 10,
        partial(ours, name, rounds, fresh),
        partial(theirs, name, rounds, fresh),
        rounds=_ROUNDS,
    )


def __getattr__(attribute):
    """`RACES` is made on demand: drawing the evidence would load pdgl in the peer's process."""
    if attribute != "RACES":
        raise AttributeError(attribute)
    return [_race(name, fresh) for fresh in (False, True) for name in NETWORKS]
