"""A user's program for `mypy --strict`, which also fails an `ignore` that is not needed."""

from collections.abc import Generator, Iterator
from functools import partial
from typing import assert_type

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal, constraints

from pdgl import (
    PDG,
    Cpd,
    Data,
    Factor,
    Focus,
    Gaussian,
    Guide,
    Point,
    Points,
    Real,
    Result,
    RunningAverage,
    Step,
    Table,
    Together,
    Trace,
    Var,
    cpd,
    cycle,
    deterministic,
    explain,
    explicit,
    factor,
    focus,
    hard,
    inconsistency,
    independent,
    load,
    model,
    run,
    save,
    shuffle,
    together,
)
from pdgl.algorithms.fit import fit

A, B, C = Var("A", ["no", "yes"]), Var("B", 2), Var("C", range(3))
X, Y = Real("X", 3), Real("Y", support=constraints.positive)
Z = Var("Z", 2).array(5)
p, q = Table([0.7, 0.3], name="p"), Table([[0.9, 0.1], [0.2, 0.8]], name="q")
Table({"yes": 0.2, "no": 0.8})
Table([[0.9, 0.1], None])
Table(torch.ones(2) / 2)
assert_type(p >> A, PDG)
assert_type(A << p, PDG)
assert_type(p >> A >> q.weighted(beta=2) >> B << hard(p), PDG)
assert_type((A, B) >> Table() >> C, PDG)
assert_type([A, B] >> Table() >> C, PDG)
assert_type(Table() >> (A, B) >> Table.random(1) >> (C, Z[0]), PDG)
assert_type((A, B) << Table(), PDG)
assert_type((A, X) >> Gaussian([0.0, 1.0], std=1.0) >> Y, PDG)
assert_type((A, Z) >> Table() >> Z, PDG)
assert_type(Z[:-1] >> q >> Z[1:], PDG)
assert_type(Z[0] >> q >> Z[1], PDG)
assert_type(p >> Z[0], PDG)
assert_type(Z[0], Var)
assert_type(tuple(Z) >> Table() >> A, PDG)
assert_type(Factor([[2, 1], [1, 2]]) >> (Z[:-1], Z[1:]), PDG)
assert_type((p >> A) + (A >> q >> B), PDG)
assert_type(PDG([p >> A, A >> q >> B], gamma=1), PDG)
assert_type(sum([p >> A, A >> q >> B], PDG()), PDG)
m = p >> A
m += A >> q >> B
assert_type(A >> Guide() >> B << Point("yes"), PDG)
assert_type(A >> Guide(q) >> B, PDG)
assert_type(
    Data(torch.randn(4, 3), batch=2) >> X >> cpd(torch.nn.Linear(3, 2)) >> A << Data([0, 1, 1, 0]),
    PDG,
)
assert_type(Points(torch.randn(4, 3)) >> X << cpd(Normal(0, 1), name="n"), PDG)
assert_type(A >> m["q"] >> B, PDG)
assert_type(m["p"] >> A, PDG)
assert_type(A >> q[0] >> B, PDG)
assert_type(independent(hard(p) >> A, hard(p) >> B), PDG)
assert_type(explicit(m, p), PDG)


@cpd
def like(x: Tensor) -> Distribution:
    return Normal(x, 1.0)


@cpd(name="named")
def named(x: Tensor) -> Normal:
    return Normal(x, 1.0)


@deterministic
def double(x: Tensor) -> Tensor:
    return 2 * x


@factor
def pull(x: Tensor) -> Tensor:
    return -x


assert_type(X >> like >> Y >> named.weighted(beta=0.5) >> X >> double >> Y << pull, PDG)
like(torch.zeros(1))


@model
def beliefs(strength: float) -> None:
    p >> A >> q.weighted(beta=strength) >> B


@model(gamma=1)
def network() -> PDG:
    return p >> A


assert_type(beliefs(2.0) + network(), PDG)


@focus
def give_way(rate: float) -> Generator[Focus, Step, None]:
    while True:
        step = yield Focus(control={q: rate})
        if step.value < 1e-4:
            return


@focus
def twice() -> Iterator[Focus]:
    yield from give_way(0.5)
    yield Focus(attend={p: (1, 0), ...: 0.5}, control=[q, "p"], gamma=1, context=p >> B)


@focus
def nested() -> Generator[Focus | Together, Step, None]:
    yield from give_way(0.5)
    yield together(Focus(), Focus())


assert_type(run(m, twice(), callback=lambda step: print(step.value)), Trace)
run(m, cycle(Focus(control=p), shuffle(twice())), 3, optimizer=torch.optim.SGD)
run(m, Focus(control={p: 0.1}), optimizer=partial(torch.optim.SGD, momentum=0.9))
run(m, m.schedule, optimizer=RunningAverage)
r = inconsistency(m)
assert_type(r, Result)
assert_type(r.value, Tensor)
assert_type(r.blame["p"], float)
r.marginal(A, given={B: 1})
assert_type(p.probs, Tensor)
assert_type(explain(m).text, str)
save(load("a.pdgl"), "b.pdgl")
fit(m)
assert_type(Gaussian(0.0, std=1.0).std, Tensor)
m["p"].probs.tolist()


def observed(rows: Data, prior: Cpd) -> PDG:
    return prior >> Z[0] >> m["q"] >> Z[1] << rows


# Slips that a run would refuse are caught beforehand.
A >> B  # type: ignore[operator]
p >> q  # type: ignore[operator]
p << q  # type: ignore[misc]
A << B  # type: ignore[operator]
p >> A + q >> B  # type: ignore[operator]
inconsistency(A >> q)  # type: ignore[arg-type]
beliefs("strong")  # type: ignore[arg-type]
give_way()  # type: ignore[call-arg]
