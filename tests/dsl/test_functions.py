"""Functions, modules and distributions as cpds; `independent`; `explicit`."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
import torch.distributions as dist
from dsl.helpers import array, value
from pytest import approx
from scipy.special import logsumexp
from scipy.stats import norm
from torch import nn
from torch.nn.functional import cross_entropy

from pdgl import (
    Data,
    Error,
    Factor,
    Focus,
    Gaussian,
    Guide,
    Point,
    Points,
    Real,
    Table,
    Var,
    cpd,
    deterministic,
    explicit,
    factor,
    hard,
    inconsistency,
    independent,
    model,
    run,
)
from pdgl.dsl.logp import LogProbabilities

X, Y, V = Real("X"), Real("Y"), Real("V", 2)
K, Backwards = Var("K", ["a", "b", "c"]), Var("K", ["c", "a", "b"])
RANDOM = torch.Generator().manual_seed(0)
XS, VS = torch.randn(6, generator=RANDOM).double(), torch.randn(6, 2, generator=RANDOM).double()
LABELS = torch.tensor([0, 1, 2, 2, 1, 2])
LINE = nn.Linear(2, 1).double()


@cpd
def regression(v):
    return dist.Normal(LINE(v)[:, 0], 1.0)


def linear(inputs=2, outputs=3):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Linear(inputs, outputs).double()


def classifier(p):
    return Data(VS) >> V >> p >> K << Data(LABELS)


def step(m, control):
    run(m, Focus(control=control), steps=1, optimizer=torch.optim.SGD)


def test_a_function_names_its_arc_and_can_still_be_called():
    @cpd(name="stated")
    def noise(x):
        return dist.Normal(x, 1.0)

    m = V >> regression >> X >> noise >> Y >> cpd(lambda y: dist.Normal(y, 1.0)) >> Real("Z")
    assert list(m.arcs) == ["regression", "stated", "Z|Y"]
    assert torch.equal(noise(XS).mean, XS)
    assert m.to_ir().arcs[0].cpd is m.to_ir().arcs[0].cpd


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits: logits,
        lambda logits: dist.Categorical(logits=logits),
        lambda logits: dist.Categorical(logits.softmax(-1)),
    ],
)
def test_logits_go_by_the_states_that_their_arc_stated(wrap):
    net = linear()
    m = (Table().weighted(0, 0) >> Backwards) + classifier(cpd(lambda v: wrap(net(v))))
    assert value(m) == approx(cross_entropy(net(VS), LABELS).item())


def test_sources_and_results_go_by_the_states_that_their_arc_stated():
    Next = Var("Next", ["a", "b", "c"])
    first = (Point("a") >> Backwards) + (Table([0.5, 0.3, 0.2]) >> Var("Next", ["c", "b", "a"]))
    m = first + (K >> deterministic(lambda k: (k + 2) % 3) >> Next)
    assert value(m) == approx(-math.log(0.5))


def test_a_tied_function_matches_states_by_name():
    p = cpd(dist.Categorical(torch.tensor([0.5, 0.5, 0.0]).double()))
    m = (p >> K) + (p >> Var("J", ["c", "b", "a"]))
    assert inconsistency(m).marginal("J").tolist() == approx([0, 0.5, 0.5], abs=1e-12)


def test_factors_of_functions_score_the_log_partition():
    S = Var("S", 2).array(3)
    m = factor(lambda a, b: 0.7 * (a == b).double()) >> (S[:-1], S[1:])
    assert value(m) == approx(-math.log(2 * (1 + math.exp(0.7)) ** 2))


def test_a_function_of_the_row_gets_its_number_in_the_whole_data():
    data = Points(XS, batch=4)
    m = (data >> X) + (data.index >> cpd(lambda row: dist.Normal(row.double(), 1.0)) >> X)
    data.advance()
    rows = np.array([4, 5, 0, 1])
    assert value(m) == approx(-norm.logpdf(array(XS)[rows] - rows).mean())


def test_control_leaves_frozen_parameters_unless_all_are():
    net = linear()
    net.bias.requires_grad_(False)
    m, before = classifier(cpd(net)), copy.deepcopy(net)
    step(m, {net: 0.1})
    assert torch.equal(net.bias, before.bias)
    assert not torch.equal(net.weight, before.weight)
    step(m.requires_grad_(False), {net: 0.1})
    assert not torch.equal(net.bias, before.bias)


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.others = linear(), nn.ModuleDict({"a": linear(), "b": linear()})
        self.shift = nn.Parameter(torch.zeros(3).double())

    def part(self, v):
        return self.others["a"](v) + self.shift.exp()


def test_a_function_owns_just_what_it_names():
    pair, nets = Pair(), [linear(), linear()]

    def helper(v):
        return pair.first(v)

    for function, wanted in [
        (pair.part, [pair.shift, *pair.others["a"].parameters()]),
        (lambda v: helper(v) + nets[1](v), [*pair.first.parameters(), *nets[1].parameters()]),
        (lambda v, net=nets[0]: net(v), nets[0].parameters()),
        (lambda v: sum(net(v) for net in nets), nn.ModuleList(nets).parameters()),
        (pair.first.forward, pair.first.parameters()),
    ]:
        assert set(cpd(function).movable()) == set(wanted)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_of_a_function_uses_its_own_modules(clone):
    m = Data(VS) >> V >> regression >> X << Data(XS)
    before, twin = value(m), clone(clone(m))
    assert value(twin) == before
    step(twin, {"regression": 0.1})
    assert value(twin) < before == value(m)


def test_helpers_that_share_helpers_are_read_once():
    def either(first, second):
        return lambda x: first(x) if x.sum() > 0 else second(x)

    function = net = nn.Linear(2, 2)
    for _ in range(40):  # 2⁴⁰ paths lead to the layer.
        function = either(function, function)
    assert list(cpd(function).parameters()) == list(net.parameters())


def test_a_copy_of_a_closure_uses_its_own_modules():
    net = linear()
    m = classifier(cpd(lambda v: 2 * net(v), name="p"))
    before, twin = value(m), copy.deepcopy(m)
    step(twin, {"p": 0.01})
    assert value(twin) < before == value(m)


def test_a_pyro_module_leaves_the_global_store_alone():
    import pyro
    from pyro.nn import PyroModule, PyroParam, PyroSample

    class Noise(PyroModule):
        def __init__(self, scale):
            super().__init__()
            self.scale = PyroParam(torch.tensor(scale).double(), dist.constraints.positive)

        def forward(self):
            return dist.Normal(0.0, self.scale)

    pyro.clear_param_store()
    first, second = Noise(1.0), Noise(2.0)
    m = (Points(XS) >> X << cpd(first)) + (Points(XS) >> Y << cpd(second))
    assert value(m) == approx(-(norm.logpdf(XS) + norm.logpdf(XS, 0, 2)).mean())
    run(m, Focus(control=first), steps=1)
    assert first.scale.item() == approx(XS.square().mean().sqrt().item(), rel=1e-4)
    assert not pyro.get_param_store().keys()
    assert value(copy.deepcopy(m)) == value(m)
    second.mean = PyroSample(dist.Normal(0.0, 1.0))
    with pytest.raises(Error, match="from_pyro"):
        cpd(second)


ONES = torch.ones(2)
DISTRIBUTIONS = [
    dist.Independent(dist.Normal(ONES, 2.0), 1),
    dist.Beta(ONES * 2, 3.0),
    dist.Gumbel(ONES, 2.0),
    dist.LogNormal(0.0, 1.0).expand([2]),
    dist.MultivariateNormal(ONES, precision_matrix=torch.tensor([[2.0, 1.0], [1.0, 2.0]])),
    dist.TransformedDistribution(dist.Exponential(ONES), dist.AffineTransform(-ONES, 2.0)),
    dist.MixtureSameFamily(dist.Categorical(ONES), dist.Normal(torch.tensor([0.0, 3.0]), 1.0)),
    dist.RelaxedBernoulli(torch.tensor(0.5), logits=ONES),
]


@pytest.mark.parametrize("law", DISTRIBUTIONS, ids=lambda law: type(law).__name__)
def test_a_distribution_follows_its_model(law):
    at = torch.tensor([0.25, 0.5])
    m = pickle.loads(pickle.dumps(copy.deepcopy(Point(at) >> V << cpd(law, name="p"))))
    assert value(m.double()) == approx(-law.log_prob(at).sum().item(), rel=1e-5)
    assert m["p"]().sample().dtype == torch.float64


def test_a_distribution_is_not_rebuilt_into_another():
    class Wide(dist.Normal):
        def __init__(self, loc, scale):
            super().__init__(loc, 2 * scale)

    assert cpd(Wide(0.0, 1.0))().stddev == 2
    assert cpd(dist.Bernoulli(0.5, validate_args=False))().log_prob(ONES / 3)[0] == -math.log(2)


def test_control_fits_the_literals_of_a_distribution():
    p = cpd(dist.Normal(5.0, 0.1)).double()
    run(Points(XS) >> X << p, Focus(control=p), steps=1)
    assert (p().mean.item(), p().stddev.item()) == approx(norm.fit(XS), abs=1e-4)


def test_control_moves_the_parameters_in_a_distribution():
    logits, loc = nn.Parameter(torch.ones(3).double()), nn.Parameter(torch.zeros(()).double())
    law = dist.Categorical(logits=logits)
    law.probs
    p, q = cpd(law), cpd(dist.Normal(loc, torch.ones(2).double()))
    run((Points(LABELS) >> K << p) + (Points(VS) >> V << q), Focus(control=[p, q]), steps=1)
    assert array(logits.softmax(0)) == approx(np.array([1, 2, 3]) / 6, abs=1e-4)
    assert loc.item() == approx(VS.mean().item(), abs=1e-4)
    assert q().stddev.tolist() == [1, 1]


def test_each_argument_finds_its_own_parameter():
    a, b, zero = (nn.Parameter(torch.tensor(number)) for number in (2.0, 2.0, 0.0))
    p = cpd(dist.Beta(a, b))
    b.data += 1
    assert p().mean.item() == approx(0.4)
    assert zero not in set(cpd(dist.Normal(zero.tanh(), 1.0)).parameters())


def test_logp_gives_each_rows_log_probability():
    net, gaps = linear(), XS.clone()
    gaps[2] = math.nan
    noise, data = Gaussian([0.0, 1.0, 2.0], std=2.0), Points(gaps, batch=4)
    m = (Points(VS) >> V >> cpd(net) >> K << Points(LABELS)) + (K >> noise >> X << data)
    logp = LogProbabilities(m.layout)
    assert array(logp[net]) == approx(array(-cross_entropy(net(VS), LABELS, reduction="none")[:4]))
    assert array(logp[noise]) == approx(np.nan_to_num(norm.logpdf(gaps, LABELS, 2)[:4]))


def test_attention_to_logp_gives_the_focal_loss():
    net = linear()
    m = Points(VS) >> V >> cpd(net) >> K << Points(LABELS)
    found = inconsistency(m, attend={net: lambda logp: (1 - logp[net].exp()) ** 2}).value
    losses = cross_entropy(net(VS), LABELS, reduction="none")
    wanted = ((1 - (-losses).exp()) ** 2 * losses).mean()
    assert found.item() == approx(wanted.item())
    slopes = (array(torch.autograd.grad(loss, net.weight)[0]) for loss in (found, wanted))
    assert next(slopes) == approx(next(slopes))


def test_a_bare_function_can_be_a_guide():
    guide = X >> Guide(lambda x: dist.Normal(x / 2, math.sqrt(0.5))) >> Y
    m = (Points(XS) >> X) + guide + (Gaussian() >> Y >> Gaussian(weights=1) >> X)
    r = inconsistency(m, seed=0)
    assert r.value.item() == approx(-norm.logpdf(XS, 0, 2**0.5).mean(), abs=4 * r.stderr + 1e-6)


A, B = Var("A", 2), Var("B", 2)
AGREE = Table([[0.4, 0.1], [0.1, 0.4]], name="agree")


def test_independence_fixes_the_joint_of_hard_arcs():
    @model
    def coins():
        independent(hard(Table(name="a")) >> A, hard(Table(name="b")) >> B)
        AGREE >> (A, B)

    m = coins()
    assert list(m.arcs) == ["a", "b", "independent", "agree"]
    assert value(m) == approx(math.log(0.25 / 0.2))
    for hidden in "independent", "a":
        assert value(m, attend={hidden: 0}) == approx(0, abs=1e-8)


def test_separate_data_sets_can_be_independent():
    parts = Data([0, 1], index="i") >> A, Data([0, 1, 1, 0], index="j", batch=2) >> B
    assert value(independent(parts) + (AGREE >> (A, B))) == approx(math.log(0.25 / 0.2))


def test_the_members_of_a_family_are_independent():
    S = A.array(2)
    m = independent(hard(Table()) >> S) + (AGREE >> tuple(S))
    assert value(m) == approx(math.log(0.25 / 0.2))


@pytest.mark.parametrize(("kind", "share"), [(Data, 1), (Points, 1 / 6)])
def test_a_prior_on_explicit_parameters_is_weight_decay(kind, share):
    net, twin = linear(), linear()
    m = explicit(kind(VS) >> V >> cpd(net, name="p") >> K << kind(LABELS), net)
    m = m + (Gaussian(0, std=2.0) >> m.variables["p.parameters"])
    run(m, Focus(control={"p.parameters": 0.1}), steps=3, optimizer=torch.optim.SGD)
    sgd = torch.optim.SGD(twin.parameters(), 0.1, weight_decay=share / 4)
    for _ in range(3):
        sgd.zero_grad()
        cross_entropy(twin(VS), LABELS).backward()
        sgd.step()
    assert array(net.weight) == approx(array(twin.weight))
    assert value(copy.deepcopy(m)) == value(m)


SHIFT = dist.AffineTransform(torch.ones(6), 1.0)


class Slope(nn.Module):
    def __init__(self, law):
        super().__init__()
        self.slope, self.law = nn.Parameter(torch.zeros(()).double()), law

    def forward(self, x):
        return self.law(self.slope * x)


@pytest.mark.parametrize(
    "law",
    [
        lambda mean: dist.Normal(mean, 1.0),
        lambda mean: dist.Normal(mean if mean.sum() > 0 else mean + 0, 1.0),
        lambda mean: dist.TransformedDistribution(dist.Normal(mean - 1, 1.0), SHIFT),
    ],
    ids=["vectorised", "branching", "transformed"],
)
def test_an_explicit_cpd_takes_many_draws_of_its_parameters(law):
    function = explicit(X >> cpd(Slope(law), name="p") >> Y, "p").to_ir().arcs[0].cpd.function
    slopes, xs = VS[:, :1].reshape(6, 1, 1, 1), XS.reshape(1, 3, 2)
    found, means = function(slopes, xs), array(slopes[..., 0] * xs)
    assert array(found.log_prob(torch.ones(6, 3, 2))) == approx(norm.logpdf(1, means))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        assert array(found.rsample((2000,)).mean(0)) == approx(means, abs=0.1)


def test_without_its_point_an_explicit_cpd_is_bayesian():
    ys, p = 2 * XS + VS[:, 0], cpd(Slope(lambda mean: dist.Normal(mean, 1.0)))
    m = explicit(Points(XS) >> X >> p >> Y << Points(ys), p, name="w")
    r = inconsistency(m + (Gaussian() >> m.variables["w"]), attend={"w": 0}, seed=0, samples=256)
    precision = 1 + XS.square().sum().item()
    posterior = r.marginal("w")
    assert posterior.mean.item() == approx((XS @ ys).item() / precision, abs=0.02)
    assert posterior.variance.item() == approx(1 / precision, rel=0.1)


def cpds_with_parameters():
    S, Z = K.array(2), X.array(6)
    table = Table(np.random.default_rng(0).dirichlet([3, 3, 3], (2, 3)))
    yield table, (Point("b") >> Backwards) + (K >> table >> S << Point(["a", "c"]))
    potential = Factor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    yield potential, potential >> (A, K)
    line = Gaussian(XS, std=2.0, weights=0.5)
    yield line, Point(1.0) >> Y >> line >> Z << Point(VS[:, 0])
    joint = Gaussian([0.0, 1.0], cov=[[2.0, 1.0], [1.0, 2.0]])
    yield joint, joint >> (X, Y) << Points(VS)
    fixed = cpd(dist.Laplace(0.0, 2.0)).double()
    yield fixed, fixed >> V << Points(VS)


@pytest.mark.parametrize(("p", "m"), list(cpds_with_parameters()), ids=lambda p: type(p).__name__)
def test_explicit_changes_no_value(p, m):
    assert value(explicit(m, p), 1) == approx(value(m, 1), rel=1e-6)


def test_an_explicit_table_is_averaged_over_its_prior():
    p = Table()
    m = explicit(Points([0, 0, 0, 1]) >> A << p, p, name="w")
    r = inconsistency(m + (Gaussian() >> m.variables["w"]), attend={"w": 0}, seed=0)
    gaps = np.linspace(-10, 10, 2001)
    logs = norm.logpdf(gaps, 0, 2**0.5) - 3 * np.logaddexp(0, -gaps) - np.logaddexp(0, gaps)
    assert 4 * r.value.item() == approx(-logsumexp(logs) - math.log(0.01), abs=0.02)


def test_explicit_replaces_its_arcs_in_a_model_body():
    @model
    def decayed():
        m = explicit(classifier(cpd(linear(), name="p")), "p")
        Gaussian(name="prior") >> m.variables["p.parameters"]

    assert list(decayed().arcs) == ["V", "p", "K", "p.parameters", "prior"]


LOOSE = nn.Parameter(torch.zeros(()))
INVALID = [
    (lambda: cpd(3), "not an int"),
    (lambda: cpd(nn.Linear), "not the class Linear"),
    (lambda: cpd(regression), "a cpd already"),
    (lambda: deterministic(dist.Normal(0.0, 1.0)), "a function or a module"),
    (lambda: X >> cpd(dist.Normal(0.0, 1.0)) >> Y, "takes no sources"),
    (lambda: V.array(2) >> regression[[0, 1]] >> X.array(2), "no index"),
    (lambda: value(classifier(cpd(linear())), attend={linear(): 0}), "on no arc"),
    (lambda: LogProbabilities((V >> regression >> X).layout)[regression], "hidden"),
    (lambda: independent(), "needs some arcs"),
    (lambda: independent(Table() >> A), "hard"),
    (lambda: independent(A >> hard(Table()) >> B), "no sources"),
    (lambda: independent(Point(0) >> A, hard(Table()) >> (A, B)), "both give A"),
    (lambda: independent(Data([0]) >> A, Data([1]) >> B), "line up"),
    (lambda: explicit(Point(1.0, name="p") >> X, "p"), "no parameters"),
    (lambda: explicit(Table([1, 0], name="p") >> A, "p"), "a zero"),
    (lambda: explicit(Gaussian(name="p") >> X, "p", name="X"), "already"),
    (lambda: explicit(X >> deterministic(lambda x: LOOSE * x) >> Y, "Y|X"), "outside any module"),
]


@pytest.mark.parametrize(("make", "message"), INVALID)
def test_bad_input_says_what_is_wrong(make, message):
    with pytest.raises(Error, match=message):
        make()
