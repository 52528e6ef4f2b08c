"""Message passing in every order and on other graphs, and the other programs of many small foci."""

import io
import math
import tempfile
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pdgl import PDG, Factor, Focus, Table, Var, cli, run, together
from pdgl.algorithms.belief_propagation import belief_propagation
from pdgl.algorithms.degroot import degroot
from pdgl.algorithms.power_ep import power_ep
from pdgl.algorithms.refocusing import at_random, greedy, learned, local_foci
from pdgl.algorithms.self_attention import self_attention


def factors(scopes):
    random, shapes = np.random.default_rng(0), ([len(v.states) for v in each] for each in scopes)
    logs = (random.normal(0, 0.7, shape) for shape in shapes)
    return PDG(Factor(log=log) >> scope for log, scope in zip(logs, scopes, strict=True))


def mixed(count):
    """Factors of 1 to 3 variables, of 2 to 5 states, joined at random."""
    random = np.random.default_rng(0)
    variables = [Var(f"V{i}", int(k)) for i, k in enumerate(random.integers(2, 6, count))]
    picks = (random.choice(count, random.integers(1, 4), replace=False) for _ in range(count))
    return factors([tuple(variables[i] for i in pick) for pick in picks])


def tree(count):
    S, parents = Var("S", 3).array(count), np.random.default_rng(0).integers(range(1, count))
    return factors([(S[int(parent)], S[i + 1]) for i, parent in enumerate(parents)])


def passing(make, count, method=belief_propagation, **options):
    model = make(count)

    def work():
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            method(model, **options)

    return work


def clustered(count):
    S = Var("S", 2).array(4, count // 4)
    squares = [S[i : i + 2, j : j + 2] for i in range(3) for j in range(count // 4 - 1)]
    neighbours = (S[:-1], S[1:]), (S[:, :-1], S[:, 1:])
    pairs = [pair for a, b in neighbours for pair in zip(a, b, strict=True)]
    return passing(lambda _: factors(pairs), count, clusters=squares, passes=20)


def opinions(count):
    """Two tables on each variable, and the focus in which one of them adopts the other."""
    X, own, heard = Var("X", 3).array(count), *(Table.random(s)[range(count)] for s in (0, 1))
    model = PDG([own >> X, heard >> X], gamma=1)
    return model, lambda i: Focus({own.cpd[i]: (1, 0), heard.cpd[i]: 1, ...: 0}, [own.cpd[i]])


def fresh_foci(count, distinct):
    model, adopt = opinions(count)
    return lambda: run(model, (adopt(i % distinct) for i in range(200)))


def many_foci(count):
    model, adopt = opinions(count)
    return lambda: run(model, together(*map(adopt, range(count))), 5)


def pooling(people):
    random = np.random.default_rng(0)
    return partial(degroot, *(random.dirichlet(np.ones(k), people) for k in (people, 3)), 20)


def attending(pairs):
    return partial(self_attention, *torch.randn(3, math.isqrt(pairs), 32))


def refocusing(policy, count):
    Z = Var("Z", 3).array(count)
    links = ((Z[i], Z[i + 1]) for i in range(count - 1))
    both = (end for link in links for end in (link, link[::-1]))
    model = PDG(a >> Table.random(i, name=f"p{i}") >> b for i, (a, b) in enumerate(both))
    return lambda: run(model, policy(local_foci(model)), 30, seed=0)


def from_a_file(count):
    lines = [f"var {', '.join(f'X{i}' for i in range(count + 1))}: a, b", "m0 >> X0 { 0.9, 0.1 }"]
    for i in range(1, count + 1):
        lines += [
            f"f{i} >> (X{i - 1}, X{i}) = factor {{ 3, 1, 1, 2 }}",
            f"m{i} >> X{i} = uniform",
            f"focus send{i} {{ attend f{i}, m{i - 1}, m{i} = (1, 0)\n control m{i} }}",
        ]
    lines.append(f"schedule {{ repeat 3 {{ {' '.join(f'send{i + 1}' for i in range(count))} }} }}")

    def work():
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            (path := Path(folder, "chain.pdgl")).write_text("\n".join(lines), encoding="utf-8")
            assert cli.main(["run", str(path)]) == 0

    return work


JOBS = [
    ("Flooding, 20 passes, mixed arities: factors", 100, partial(passing, mixed, passes=20)),
    ("The same, damped", 100, partial(passing, mixed, passes=20, damping=0.5)),
    ("The same, by power EP", 100, partial(passing, mixed, method=power_ep, alpha=0.5, passes=20)),
    ("The same, on clusters of four: variables", 40, clustered),
    ("Sequential messages on a tree: variables", 20, partial(passing, tree, schedule="sequential")),
    (
        "Residual messages, 2 passes: factors",
        15,
        partial(passing, mixed, schedule="residual", passes=2),
    ),
    (
        "200 steps, each a focus never seen before: variables",
        200,
        partial(fresh_foci, distinct=200),
    ),
    ("200 steps, each a fresh copy of one focus: variables", 200, partial(fresh_foci, distinct=1)),
    ("together(*foci), 5 steps: foci", 50, many_foci),
    ("DeGroot, 20 rounds: people", 20, pooling),
    ("Self-attention: pairs of tokens", 4096, attending),
    ("Refocusing at random, 30 steps: variables", 30, partial(refocusing, at_random)),
    ("The same, greedy", 30, partial(refocusing, greedy)),
    ("The same, learned", 30, partial(refocusing, learned)),
    ("pdgl run, 3 sweeps along a chain: foci", 30, from_a_file),
]
