"""load(save(m)) keeps every name and number of a continuous model."""

import math
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from formats.ir_models import AWKWARD, names
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pytest import approx
from torch import nn
from torch.distributions import constraints

import pdgl
from pdgl import Gaussian, Point, Points, Real, Table, Var, cpd, formats, inconsistency
from pdgl.formats.language.formula_writer import symbol
from pdgl.formats.language.words import quote, spell
from pdgl.formats.language.writer import pdgl_text
from pdgl.ir.formulas import ELEMENTWISE


def plain(value):
    """The IR as nested lists, without its places in the file."""
    if is_dataclass(value):
        kept = [field.name for field in fields(value) if field.name != "where"]
        return [type(value).__name__, *(plain(getattr(value, name)) for name in kept)]
    if isinstance(value, tuple | list):
        return list(map(plain, value))
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)


def test_the_frozen_file_is_saved_whole():
    model = formats.read(Path(__file__).with_name("frozen") / "continuous.pdgl")
    assert plain(formats.parse(pdgl_text(model))) == plain(model)


@st.composite
def files(draw):
    """A file with awkward names and one random formula, in more brackets than it needs."""
    words = ["member", "extern", "uniform", "normal", "exp", "shared", "point", "2x", *AWKWARD]
    free = (names | st.sampled_from(words)).filter(lambda name: "[" not in name and name != "row")
    x, y, z, k, a, b = draw(st.lists(free, min_size=6, max_size=6, unique=True))
    numbers = st.floats(allow_nan=False, allow_infinity=False).map(repr)
    leaves = [quote(x), quote(a), f"{quote(b)}[{quote(k)}]", f"{quote(b)}[member]", quote(k)]
    leaves += [f"{quote(z)}[:-1]", f"{symbol(b)}[::1][-1]"]

    def larger(parts):
        return (
            st.builds("({}) {} ({})".format, parts, st.sampled_from("+-*/^"), parts)
            | st.builds(
                "{} {} {}".format, parts, st.sampled_from(["+", "-", "*", "/", "**"]), parts
            )
            | st.builds("{}({})".format, st.sampled_from(["-", *ELEMENTWISE]), parts)
            | st.builds("([{}, {}] @ {})".format, parts, parts, st.just(quote(b)))
        )

    formula = draw(st.recursive(numbers | st.sampled_from(leaves), larger, max_leaves=8))
    form = draw(st.sampled_from(["{}", "normal({}, scale=1)", "log factor({})"]))
    return f"""
        real {spell(x)}, {spell(y)}[2], {spell(z)}[3]; var {spell(k)}: 5, 7
        param {spell(a)}: positive = 1; param {spell(b)} = [{draw(numbers)}, {draw(numbers)}]
        ({spell(x)}, {spell(k)}, {spell(z)}[:-1]) >> "f" >> {spell(y)} = {form.format(formula)}
        "seen" >> {spell(x)} = point({draw(numbers)})
        "rows" >> {spell(z)} = data {{ {draw(numbers)}, ?, {draw(numbers)} }}
    """


@settings(max_examples=100, phases=[Phase.generate])  # Shrinking a failure takes minutes.
@given(files())
def test_a_random_formula_reads_back_the_same(text):
    model = formats.parse(text)
    assert plain(formats.parse(pdgl_text(model))) == plain(model)


def test_a_source_twice_in_brackets_is_a_vector_even_in_a_family_of_two():
    m = pdgl.loads("real X, Y[2]; at >> X = point(3); X >> f >> Y = [X, X] @ [1, 2]")
    assert inconsistency(m).marginal("Y[1]").mean == 9


@pytest.fixture
def again(tmp_path):
    """Saves a model and loads it, and checks that the value and the names stay."""

    def again(m, **externs):
        pdgl.save(m, tmp_path / "m.pdgl")
        loaded = pdgl.load(tmp_path / "m.pdgl", **externs)
        assert (list(loaded.arcs), loaded.variables) == (list(m.arcs), m.variables)
        values = [inconsistency(each, gamma=1, seed=0).value.item() for each in (m, loaded)]
        assert math.isfinite(values[0])
        assert values[1] == approx(values[0], rel=1e-6)
        return (tmp_path / "m.pdgl").read_text("utf-8")

    return again


def observed(*variables):
    random = np.random.default_rng(0)
    return pdgl.PDG(Point(random.normal(size=v.ir.space.shape)) >> v for v in variables)


X, Y, V, W, K = Real("X"), Real("Y"), Real("V", 2), Real("W", 3), Var("K", ["a", "b"])
COV = [[2.0, 0.5], [0.5, 1.0]]


def test_a_gaussian_is_saved_as_a_formula(again):
    line = Gaussian(1.0, std=0.5, weights=2.0, name="line")
    text = again((X >> line >> Y) + observed(X, Y))
    assert "param line.std: positive = 0.5\n" in text
    assert "X >> line >> Y = normal(line.mean + line.weights * X, line.std)\n" in text


def test_every_form_of_gaussian_keeps_its_value(again):
    numbers, zs = np.random.default_rng(1).normal, Real("Z").array(2, 2)
    models = [
        Gaussian([1.0, 2.0], cov=COV) >> V,
        (X, W) >> Gaussian([1.0, 2.0], cov=COV, weights=numbers(size=(2, 4))) >> V,
        (K, W) >> Gaussian([1.0, 2.0], std=[1.0, 3.0], weights=numbers(size=(2, 3))) >> Y,
        X >> Gaussian(numbers(size=(2, 2)), std=2.0, weights=1.0) >> zs,
        (X >> Gaussian(1.0, std=0.0, weights=3.0) >> Real("U"))
        + (Gaussian(0.0, std=2.0) >> Real("U")),
    ]
    for m in models:
        text = again(m + observed(X, Y, V, W, *zs) + (Table([0.3, 0.7]) >> K))
        assert "extern" not in text


def test_a_distribution_is_saved_as_a_formula(again):
    positive = Real("P", support=constraints.positive)
    cases = {
        "normal(loc=p.loc, scale=p.scale)": (torch.distributions.Normal(1.0, 2.0), V),
        "student_t(": (dist.StudentT(3.0, torch.ones(2), 2.0).to_event(1), V),
        "multivariate_normal(": (dist.MultivariateNormal(torch.ones(2), torch.tensor(COV)), V),
        "uniform(low=-5, high=5)": (dist.Uniform(-5.0, 5.0), X),
        "gamma(": (dist.Gamma(2.0, 3.0), positive),
        "poisson(": (dist.Poisson(2.0), positive),
        "categorical(probs=p.probs)": (dist.Categorical(torch.tensor([0.25, 0.75])), K),
    }
    rest = observed(X, V) + (Point(2.0) >> positive) + (Point("b") >> K)
    for spelled, (distribution, target) in cases.items():
        assert f"= {spelled}" in again((cpd(distribution, name="p") >> target) + rest)


def test_all_else_is_saved_as_extern(again):
    net, folded = nn.Linear(2, 2), dist.FoldedDistribution(dist.Normal(1.0, 1.0))
    tied, P = cpd(net, name="net"), Real("P", support="positive")
    m = pdgl.PDG(
        [
            V >> tied >> K << Point("a"),
            Real("U", 2) >> tied >> K,
            V >> pdgl.deterministic(torch.sin) >> Real("U", 2),
            pdgl.factor(torch.square) >> X,
            cpd(folded) >> P << Point(0.5, name="seen"),
            observed(X, V),
        ]
    )
    text = again(m, net=net, sin=torch.sin, square=torch.square, P=folded)
    for line in "K = extern\n", "= same(net)", "= extern deterministic", "= extern factor":
        assert line in text


def test_cpds_that_share_a_parameter_share_a_param(again):
    mean = nn.Parameter(torch.tensor(0.5, dtype=torch.float64))
    m = (Gaussian(mean, name="p") >> X) + (Gaussian(mean, std=2.0, name="q") >> Y)
    assert "q >> Y = normal(p.mean, q.std)" in again(m + observed(X, Y))


def test_params_of_one_name_stay_apart(again):
    parts = [pdgl.loads(f"real X; param a = {a}; p >> X = normal(a, 1)") for a in (1, 2)]
    assert 'param a = 1\nparam "a#2" = 2\n' in again(pdgl.PDG(parts) + observed(X))


def test_rows_of_tensors_keep_their_numbers(again):
    xs = torch.tensor([[0.1, 1e-30], [2.5, -3.0]], requires_grad=True)
    again(Point(xs[1]) >> V << Gaussian([0.0, 1.0]))
    again(Points(xs, weights=[1, 3]) >> V << Gaussian([0.0, 1.0]))


def test_what_a_file_cannot_hold_is_refused_by_name(tmp_path):
    box = Real("Box", 2, support=constraints.interval(torch.zeros(2), torch.tensor([1.0, 2.0])))
    with pytest.raises(pdgl.Error, match=r"Box has the support.*a file cannot hold"):
        pdgl.save(Point([0.5, 0.5]) >> box, tmp_path / "m.pdgl")
    assert not list(tmp_path.iterdir())
