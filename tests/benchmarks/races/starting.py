"""Reading BIF files, and the whole process of `pdgl check`."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from racing import Race
from shared import DATA

NETWORKS = "alarm", "hepar2", "andes", "pigs"

SECOND_OPINIONS = """
import "child.bif"
survey >> LungParench { 0.6, 0.25, 0.15 }
BirthAsphyxia >> clinic >> Sick { 0.6, 0.4; 0.25, 0.75 }
"""


@contextmanager
def unzipped(names):
    """pyAgrum reads no gzip."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.bif") for name in names]
        for path in paths:
            path.write_bytes(gzip.decompress((DATA / "bif" / f"{path.name}.gz").read_bytes()))
        yield paths


def reading(clock, load, tables):
    with unzipped(NETWORKS) as paths:
        while True:
            found = []
            for path in paths:
                with clock():
                    network = load(str(path))
                found += [table.ravel() for _, table in sorted(tables(network))]
                del network
            yield np.concatenate(found)


def by_name(table, names):
    return table.transpose(np.argsort(names))


def pdgl_reading(clock):
    import pdgl

    def tables(model):
        names = np.array(list(model.variables))
        for name, arc in model.arcs.items():
            scope = names[[*arc.sources[0], *arc.targets[0]]]
            yield scope[-1], by_name(model[name].probs.numpy(), scope)

    yield from reading(clock, pdgl.load, tables)


def pyagrum_reading(clock):
    import pyagrum

    def tables(network):
        for name in network.names():
            table = network.cpt(name)
            yield name, by_name(table.toarray(), table.names[::-1])

    yield from reading(clock, pyagrum.loadBN, tables)


def output(clock, *arguments):
    """Of a new Python process. It may keep bytecode, as an installed package has."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *map(str, arguments)]
    with clock():
        return subprocess.run(command, check=True, capture_output=True, env=environment).stdout


def checking(clock, opinions):
    """Yields 1 if the value is certified, and is positive just where there are second opinions."""
    command = Path(sys.executable).with_name("pdgl"), "check"
    with unzipped(["child"]) as (path,):
        if opinions:
            (path := path.with_suffix(".pdgl")).write_text(opinions)
        found = json.loads(output(nullcontext, *command, path, "--json"))
        while True:
            output(clock, *command, path)
            yield found["kind"] == "certified" and (found["value"] > 1e-6) == bool(opinions)


def importing_torch(clock):
    while True:
        output(clock, "-c", "import torch")
        yield 1


RACES = [
    Race("Reading BIF files", "pyAgrum", 0.5, pdgl_reading, pyagrum_reading, floor=0.5),
    *(
        Race(work, "import torch", 1, partial(checking, opinions=text), importing_torch, rounds=3)
        for work, text in {
            "pdgl check on the child network, whole process": "",
            "pdgl check on child with second opinions, and suspects": SECOND_OPINIONS,
        }.items()
    ),
]
