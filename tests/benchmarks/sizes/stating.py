"""Building, copying, reading, saving and showing models."""

import contextlib
import copy
import io
import pickle
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import pdgl
from pdgl import Data, Gaussian, Real, Table, Var, cli

FOLDER = tempfile.TemporaryDirectory()


def lone_arcs(count, states=3, parents=2):
    """Makes each arc of a random network as it is asked for."""
    random = np.random.default_rng(0)
    variables = [Var(f"V{i}", [f"s{j}" for j in range(states)]) for i in range(count)]
    steps = np.cumsum(random.integers(1, 3, (count, parents)), axis=1).tolist()
    tables = random.dirichlet(np.ones(states), (count, *[states] * parents))
    for i, (target, table) in enumerate(zip(variables, tables, strict=True)):
        sources = [variables[i - step] for step in steps[i] if step <= i]
        yield sources >> Table(table[(0,) * (parents - len(sources))]) >> target


@cache
def network(count):
    return pdgl.PDG(lone_arcs(count))


def in_a_loop(arcs):
    model = pdgl.PDG()
    for arc in arcs:
        model += arc
    return model.arcs


def adding(add):
    return lambda count: partial(add, list(lone_arcs(count)))


def decorated(count):
    @pdgl.model
    def beliefs():
        for _ in lone_arcs(count):
            pass

    return lambda: beliefs().arcs


def one_chain(count):
    def build():
        step, chain = Table([[0.9, 0.1], [0.2, 0.8]]), Table() >> Var("X0", 2)
        for i in range(1, count):
            chain = chain >> step >> Var(f"X{i}", 2)
        return chain.arcs

    return build


def gaussian_arcs(count):
    xs = Real("X").array(count + 1)
    return lambda: (
        pdgl.PDG(xs[i] >> Gaussian(0.0, 1.0, weights=[0.9]) >> xs[i + 1] for i in range(count)).arcs
    )


def data_columns(count):
    return partial(in_a_loop, [Data([0, 1, 1]) >> Var(f"V{i}", 2) for i in range(count)])


def imports(count):
    for i in range(count):
        path(f"part{i}.pdgl").write_text(f"var X{i}[5]: a, b\np >> X{i} = uniform")
    text = "\n".join(f'import "{FOLDER.name}/part{i}.pdgl" as m{i}' for i in range(count))
    return partial(pdgl.loads, text)


def family(count):
    xs = Var("X", 3).array(count)
    return xs[:-1] >> Table(np.random.default_rng(0).dirichlet([1] * 3, (count - 1, 3))) >> xs[1:]


def copying(clone):
    return lambda count: partial(clone, network(count))


def path(name):
    return Path(FOLDER.name, name)


def saved(suffix, count, make=network):
    if not (file := path(f"{make.__name__}{count}{suffix}")).exists():
        pdgl.save(make(count), file)
    return file


def saving(suffix, make=network):
    return lambda count: partial(pdgl.save, make(count), path(f"out{suffix}"))


def loading(suffix, make=network):
    return lambda count: partial(pdgl.load, saved(suffix, count, make))


@cache
def sheet(rows, real):
    random, names = np.random.default_rng(0), [f"V{i}" for i in range(10)]
    cells = random.normal(size=(rows, 10)) if real else random.choice(["no", "yes"], (rows, 10))
    pd.DataFrame(cells, columns=names).to_csv(file := path(f"{rows}{real}.csv"), index=False)
    declared = f"real {', '.join(names)}" if real else f"var {', '.join(names)}: no, yes"
    return partial(pdgl.loads, f'{declared}\nseen >> ({", ".join(names)}) = data("{file}")')


def command(name, *options):
    def run(file):
        with contextlib.redirect_stdout(io.StringIO()):
            cli.main([name, str(file), *options])

    return lambda count: partial(run, saved(".bif", count))


JOBS = [
    ("stating lone tables", 100, lambda count: lambda: list(lone_arcs(count))),
    ("stating lone Gaussians", 25, gaussian_arcs),
    ("stating them in a @model", 100, decorated),
    ("stating one long chain of arrows", 200, one_chain),
    ("stating a family, by member", 5000, lambda count: partial(family, count)),
    ("adding arcs with PDG(parts)", 100, adding(lambda arcs: pdgl.PDG(arcs).arcs)),
    ("adding arcs with += in a loop", 100, adding(in_a_loop)),
    ("adding columns of data with +=", 100, data_columns),
    ("deepcopy, by arc", 100, copying(copy.deepcopy)),
    ("pickling and unpickling", 100, copying(lambda m: pickle.loads(pickle.dumps(m)))),
    ("state_dict and load_state_dict", 100, copying(lambda m: m.load_state_dict(m.state_dict()))),
    *(
        (f"{verb} lone tables as {suffix}", 100, job(suffix))
        for suffix in (".pdgl", ".bif", ".xmlbif", ".net", ".uai")
        for verb, job in {"saving": saving, "loading": loading}.items()
    ),
    ("loading a .pdgl file of imports", 25, imports),
    ("saving a family as .pdgl", 500, saving(".pdgl", family)),
    ("loading a family as .pdgl", 500, loading(".pdgl", family)),
    ("reading a CSV of 10 finite columns, by row", 10_000, partial(sheet, real=False)),
    ("reading a CSV of 10 real columns", 5000, partial(sheet, real=True)),
    ("pdgl query, with its printing, by variable", 100, command("query")),
    ("pdgl check", 100, command("check", "--no-suspects")),
    ("pdgl explain", 100, command("explain")),
]
