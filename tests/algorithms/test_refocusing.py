"""Local foci, the policies that choose among them, and the work that they are charged."""

import math
import runpy

import numpy as np
import pytest
import torch
from running import EXAMPLES, printed_by
from sklearn.linear_model import LogisticRegression

import pdgl
from pdgl import PDG, Data, Factor, Focus, Gaussian, Guide, Point, Real, Table, Var, cpd, run
from pdgl.algorithms.refocusing import at_random, greedy, learned, local_foci
from pdgl.engines.finite.plan import FinitePlan

POLICIES = [at_random, greedy, learned]
V = Var("V", 2).array(6)


def chain(length=4):
    """A forward and a backward model, which disagree."""
    ahead = [V[i] >> Table.random(i, name=f"f{i}") >> V[i + 1] for i in range(length)]
    back = [V[i + 1] >> Table.random(9 + i, name=f"b{i}") >> V[i] for i in range(length)]
    return PDG(ahead + back)


def views(*args, **kwargs):
    return {each.name: set(each.attend) for each in local_foci(*args, **kwargs)}


def test_a_view_holds_the_neighbours():
    assert views(chain())["f0"] == {"f0", "b0", "f1", "b1"}
    m = chain()
    assert list(views(m, [m["b1"], "f2"])) == ["b1", "f2"]
    assert views(chain(), "f0", reach=2) == {"f0": {"f0", "b0", "f1", "b1", "f2", "b2"}}


def test_a_view_holds_what_settles_its_variables_and_every_use_of_a_tied_cpd():
    tied, rule = Table(name="tied"), pdgl.hard(Table(name="rule"))
    m = PDG(
        [
            Table(name="p") >> V[0] >> Table(name="q") >> V[1],
            Data([0, 1], name="data") >> V[2] >> rule >> V[1],
            tied >> V[3],
            tied >> V[4] << Table(name="other"),
        ]
    )
    found = views(m)
    assert found.keys() == {"p", "q", "tied", "other"}
    assert found["p"] == {"p", "q", "rule", "data"}
    assert found["tied"] == {"tied", "tied#2", "other"}


def test_what_can_move():
    X, source = Real("X"), torch.tensor([0.4, 0.6], requires_grad=True)
    computed = Gaussian(source[0] * 2)
    moving = [
        Table(source * 1) >> V[0],
        Factor([1, 2]) >> V[0],
        Guide() >> V[0],
        Point(1.0) >> X,
        computed >> X,
        cpd(torch.distributions.Normal(0.0, 1.0)) >> X,
        Real("W", 1) >> cpd(torch.nn.Linear(1, 2)) >> V[0],
    ]
    still = [
        Point(1) >> V[0],
        Data([0, 1]) >> V[0],
        V[0] >> pdgl.deterministic(lambda v: 1 - v) >> V[1],
    ]
    found = [arc.can_move for m in moving + still for arc in m.arcs.values()]
    assert found == [True] * len(moving) + [False] * len(still)
    assert computed.mean.grad_fn is not None, "Asking must not part it from its tensor."
    assert torch.autograd.grad(computed.mean, source)[0].tolist() == [2, 0]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_policy_resolves_a_chain_and_stops(policy):
    m = chain(2) + (Table([0.9, 0.1]) >> V[0])
    assert pdgl.inconsistency(m).value > 0.01
    run(m, policy(local_foci(m)), seed=0)
    assert pdgl.inconsistency(m).value < 1e-7


@pytest.mark.parametrize("policy", POLICIES)
def test_work_counts_every_solve(policy, monkeypatch):
    m, solved, solve = chain() + (Table() >> V[3:]), [], FinitePlan.solve

    def counting(plan, model, *args, **kwargs):
        solved.append(sum(len(arc.slots) for arc in model.arcs))
        return solve(plan, model, *args, **kwargs)

    monkeypatch.setattr(FinitePlan, "solve", counting)
    trace = run(m, policy(local_foci(m, rate=0.1)), 4, seed=0)
    assert len(trace) == 4
    assert sum(trace.work) == sum(solved)


def test_greedy_has_the_steps_of_a_loop_over_opinions():
    """Opinions on one variable pool by their geometric mean, and blame is KL from the pool."""
    opinions = np.random.default_rng(0).dirichlet([1] * 3, 5)
    m = PDG(Table(p, name=str(i)) >> Var("X", 3) for i, p in enumerate(opinions))
    trace = run(m, greedy(local_foci(m)), 8)

    def pool(rows):
        mean = np.exp(np.log(rows).mean(0))
        return mean / mean.sum()

    chosen = 0
    for name, value in zip(trace.foci, trace.values, strict=True):
        blame = np.log(pool(opinions) / opinions) @ pool(opinions)
        assert (name, value) == (str(chosen), pytest.approx(blame.sum(), abs=1e-5))
        opinions[chosen], blame[chosen] = pool(np.delete(opinions, chosen, 0)), 0
        chosen = blame.argmax()


def test_the_learned_policy_spends_its_steps_where_the_blame_is():
    """Each opinion has a rival of its own. The first conflict is by far the greatest."""
    gaps = [0.49, 0.01, 0.01]
    m = PDG(
        Table([0.5 + gap, 0.5 - gap], name=f"p{i}") >> V[i] << Table([0.5, 0.5])
        for i, gap in enumerate(gaps)
    )
    foci = local_foci(m, [f"p{i}" for i in range(3)], rate=0.01)
    chosen = run(m, learned(foci), 50, optimizer=torch.optim.SGD).foci
    assert chosen[10:].count("p0") > 32
    assert len(set(chosen[10:])) == 3, "No focus starves."


@pytest.mark.parametrize("policy", POLICIES)
def test_a_policy_trains_modules_and_gaussians_on_batches(policy):
    torch.manual_seed(0)
    xs, X = torch.randn(32, 2) + 1, Real("X", 2)
    m = Data(xs, batch=16) >> X >> cpd(torch.nn.Linear(2, 2)) >> V[0] << Data((xs[:, 0] > 1).long())
    m += Gaussian(0.0) >> X
    before = pdgl.inconsistency(m).blame
    run(m, policy(local_foci(m, rate=0.1)), 12, optimizer=torch.optim.Adam, seed=0)
    after = pdgl.inconsistency(m).blame
    assert sum(after[name] < before[name] - 0.02 for name in before) == 2


def test_a_policy_goes_on_in_another_run():
    m = chain()
    schedule = iter(greedy(local_foci(m)))
    assert [len(run(m, schedule, 3)) for _ in range(2)] == [3, 3]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: local_foci(chain(), ["f9"]), "no arc 'f9'"),
        (lambda: local_foci(chain(), reach=0), "reach"),
        (lambda: local_foci(Factor([1, 2]) >> V[0]), "give factors a `rate`"),
        (lambda: greedy([]), "local_foci"),
        (lambda: learned([Focus(["f0"], ["f0"])] * 2), "different"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(pdgl.Error, match=words):
        call()


def test_a_cpd_trained_alone_is_logistic_regression():
    example = runpy.run_path(str(EXAMPLES / "assembly.py"))
    _, rows, _ = example["split"](0, dict.fromkeys(example["SHARES"], 20))
    net = example["alone"](rows, "p", *example["NEW"]["High | Bottom"])
    labelled = ~rows["High"].isnan()
    xs = torch.nn.functional.pad(rows["Bottom"][labelled], (0, 1), value=1)
    # The difference of two logits has twice the prior's variance.
    peer = LogisticRegression(C=2, fit_intercept=False, tol=1e-10).fit(xs, rows["High"][labelled])
    found = net(xs[:, :-1]).softmax(1).detach().numpy()
    assert len(xs) == 40
    assert found == pytest.approx(peer.predict_proba(xs), abs=1e-4)


def test_the_assembly_example(tmp_path):
    rows = printed_by("assembly", tmp_path).splitlines()[3:]
    assert len(rows) == 12
    assert all(-math.inf < float(row.split()[-1]) < 0 for row in rows)


def test_a_first_layer_sees_the_loss_that_it_feeds():
    X, G, H = (pdgl.Real(name, 2) for name in "XGH")
    f, g = (pdgl.deterministic(torch.nn.Linear(2, 2), name=name) for name in "fg")
    head = pdgl.cpd(torch.nn.Linear(2, 2), name="head")
    m = pdgl.Data(torch.eye(2)) >> X >> f >> G >> g >> H >> head >> pdgl.Var("Y", 2)
    (first,) = local_foci(m << pdgl.Data([0, 1], name="labels"), ["f"], rate=0.1)
    assert {"head", "labels"} <= set(first.attend)


def test_a_guide_that_does_not_move_is_out_of_view():
    Z = pdgl.Var("Z", 2)
    m = pdgl.Table(name="p") >> Z << pdgl.Guide(name="posterior")
    assert [each.attend for each in local_foci(m)] == [("p",)]
