"""EM and `fit`: each job builds its model and runs, so the first iteration's set-up counts."""

import contextlib
import io
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sampling import draw, write_csv
from shared import DATA

from pdgl import PDG, Data, Gaussian, Guide, Real, Table, Var, cli, formats, load, run, save
from pdgl.algorithms.dawid_skene import dawid_skene
from pdgl.algorithms.em import em, hidden_markov, mixture, online_em

FOLDER = tempfile.TemporaryDirectory()
ITERATIONS = 10


def iterated(build, **options):
    """A job's `prepare`, from a function of a generator and a size that returns a model's maker."""

    def prepare(size):
        make = build(np.random.default_rng(0), size)
        return lambda: run(model := make(), options.get("by", em)(model), steps=2 * ITERATIONS)

    return prepare


def table(random, *shape):
    return random.dirichlet(np.full(shape[-1], 2.0), shape[:-1])


def clusters(random, rows=5_000, size=4, count=4, spread="cov", batch=None):
    seen = random.normal(0, 2, (count, size))[random.integers(count, size=rows)]
    seen += random.normal(size=seen.shape)
    share = np.full(count, 1 / count)
    return lambda: mixture(seen, share, Gaussian(seen[:count], **{spread: 1.0}), batch=batch)


def chains(random, lengths, states=4, gaussian=False):
    draw = random.normal if gaussian else partial(random.integers, 10)
    seen = [draw(size=length) for length in lengths]
    start, move = table(random, states), table(random, states, states)
    emit = random.normal(size=states) if gaussian else table(random, states, 10)
    return lambda: hidden_markov(seen, start, move, Gaussian(emit) if gaussian else emit)


def chains_as_rows(random, rows):
    """Sequences of up to 50 steps, padded with missing cells."""
    seen = random.integers(10, size=(rows, 50)).astype(float)
    seen[np.arange(50) >= random.integers(10, 51, (rows, 1))] = np.nan
    Z, X = Var("Z", 4).array(50), Var("X", 10).array(50)
    start, move, emit = (Table(table(random, *shape)) for shape in ([4], [4, 4], [4, 10]))
    parts = start >> Z[0], Z[:-1] >> move >> Z[1:], Z >> emit >> X
    return lambda: PDG([*parts, Data(seen) >> X, Guide() >> Z], gamma=1)


def regressions(random, rows):
    given = random.normal(size=(rows, 3))
    seen = given[:, 0] * random.choice([-1, 1], rows) + random.normal(0, 0.3, rows)
    Z, X, Y = Var("Z", 3), Real("X", 3), Real("Y")
    line = (Z, X) >> Gaussian(weights=random.normal(size=(3, 3))) >> Y
    return lambda: PDG([Table() >> Z << Guide(), line, Data((given, seen)) >> (X, Y)], gamma=1)


def answers(random, rows, columns=12):
    chances = table(random, columns, 4, 3)[:, random.integers(4, size=rows)]
    seen = (chances.cumsum(2)[..., :-1] < random.random((columns, rows, 1))).sum(2).T.astype(float)
    seen[random.random(seen.shape) < 0.1] = np.nan
    return seen


def classes(random, rows, columns=12):
    return partial(
        mixture, answers(random, rows, columns), [0.25] * 4, table(random, columns, 4, 3)
    )


def crowd(items):
    random = np.random.default_rng(0)
    item = np.arange(items).repeat(5)
    label = np.where(random.random(len(item)) < 0.7, item % 3, random.integers(3, size=len(item)))
    worker = random.integers(items // 20, size=len(item))
    return partial(dawid_skene, pd.DataFrame({"item": item, "worker": worker, "label": label}))


@cache
def files(name, rows):
    network, path = DATA / f"bif/{name}.bif.gz", Path(FOLDER.name, f"{name}{rows}.csv")
    read = formats.read(network)
    write_csv(path, read, draw(read, rows, np.random.default_rng(0), missing=0.2))
    return network, path


def network(name, random, rows):
    paths = files(name, rows)
    return lambda: load(*paths) + (Guide() >> tuple(load(paths[0]).variables.values()))


@cache
def class_files(rows):
    model, path = Path(FOLDER.name, "classes.pdgl"), Path(FOLDER.name, f"classes{rows}.csv")
    Z, names = Var("Z", 4), [f"Q{i}" for i in range(12)]
    save(PDG([Table() >> Z, *(Z >> Table() >> Var(name, 3) for name in names)]), model)
    seen = pd.DataFrame(answers(np.random.default_rng(0), rows), columns=names)
    seen.astype("Int8").to_csv(path, index=False)
    return model, path


def command(paths, *options):
    def work():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert cli.main(["fit", *map(str, paths), *options]) == 0

    return work


_MODELS = [
    (
        "Gaussian mixture, diagonal, of 10 numbers: rows",
        10_000,
        partial(clusters, size=10, spread="std"),
    ),
    ("Gaussian mixture, few rows", 100, clusters),
    (
        "Gaussian mixture, 5,000 rows: components",
        10,
        lambda r, n: clusters(r, count=n, spread="std"),
    ),
    ("Gaussian mixture, 5,000 rows: numbers", 5, lambda r, n: clusters(r, size=n)),
    ("mixture of regressions: rows", 2_000, regressions),
    ("HMM, one sequence: steps", 3_000, lambda r, n: chains(r, [n])),
    ("HMM, Gaussian, one sequence: steps", 2_000, lambda r, n: chains(r, [n], gaussian=True)),
    ("HMM, lengths from 2 to 100: sequences", 50, lambda r, n: chains(r, r.integers(2, 101, n))),
    ("HMM, 2,000 steps: states", 10, lambda r, n: chains(r, [2_000], n)),
    ("HMM, a padded row for each sequence: rows", 200, chains_as_rows),
    ("latent classes, 12 answers: rows", 10_000, classes),
    ("latent classes, 1,000 rows: answers", 100, lambda r, n: classes(r, 1_000, n)),
    ("hepar2, 20% missing: rows", 1_000, partial(network, "hepar2")),
    ("andes, 20% missing: rows", 100, partial(network, "andes")),
]

JOBS = [
    *((f"10 iterations of {title}", size, iterated(build)) for title, size, build in _MODELS),
    (
        "20 steps of online EM: rows in a batch",
        100,
        iterated(lambda r, n: clusters(r, 20_000, batch=n), by=online_em),
    ),
    ("Dawid–Skene to convergence, 5 labels each: items", 400, crowd),
    ("pdgl fit, alarm, 20% missing: rows", 2_000, lambda n: command(files("alarm", n))),
    (
        "pdgl fit, latent classes, 2 restarts: rows",
        1_000,
        lambda n: command(class_files(n), "--restarts", "2"),
    ),
]
