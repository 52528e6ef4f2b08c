"""The Gaussian engine's values, against closed forms, a conic solve and the variational bound."""

import math

import numpy as np
import pytest
import torch
from gaussian_models import built, conic, random_claims
from pytest import approx
from scipy.stats import multivariate_normal, norm
from torch.distributions import Laplace, MultivariateNormal, Normal

import pdgl
from pdgl import Data, Gaussian, Guide, Point, Points, Real, Table, Var, cpd, hard, inconsistency
from pdgl.engines.gaussian import limits

X, Y, Z = Real("X"), Real("Y"), Real("Z")


def value(model, gamma=None, **options):
    result = inconsistency(model, gamma, engine="gaussian", **options)
    assert result.kind == "certified"
    return result.value.item()


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("gamma", [0, 0.05, 1])
@pytest.mark.parametrize("features", ["", "hard", "exact", "hard exact"])
def test_random_models_match_a_conic_solve(gamma, features):
    compared = 0
    for seed in range(5):
        model = random_claims(seed, gamma, **dict.fromkeys(features.split(), True))
        result = inconsistency(built(*model), gamma)
        assert result.kind == "certified"
        if expected := conic(*model, gamma):
            assert result.value.item() == approx(expected[0], rel=2e-6, abs=2e-6)
            joint = result.marginal(*(f"X{i}" for i in range(4)))
            assert joint.mean.numpy() == approx(expected[1], abs=1e-3)
            if gamma == 1:  # Elsewhere the conic solve places the covariance too loosely.
                assert joint.covariance_matrix.numpy() == approx(expected[2], abs=3e-3)
            compared += 1
    assert compared >= 3


@pytest.mark.parametrize("seed", [12, 13, 32, 39, 55])
@pytest.mark.parametrize("gamma", [0, 0.01])
def test_confidences_that_span_three_orders_are_certified_beside_hard_arcs(seed, gamma):
    result = inconsistency(built(*random_claims(seed, gamma, hard=True, stiff=True)), gamma)
    assert result.kind == "certified"
    assert result.marginal("X0").variance.min() > 0


def test_the_barrier_waits_for_the_hard_arcs():
    assert value(built(*random_claims(27, 0, 7, hard=True, exact=True))) > 0


@pytest.mark.parametrize(("seed", "gamma"), [(2, 0), (1, 0.3), (2, 1)])
def test_the_variational_bound_meets_the_value(seed, gamma):
    model = built(*random_claims(seed, gamma, count=3))
    bound, exact = inconsistency(model, gamma, engine="variational", seed=0), value(model, gamma)
    assert exact - 4 * bound.stderr <= bound.value.item() <= exact * 1.01 + 4 * bound.stderr


def test_location_is_half_of_cochrans_q_and_gamma_1_pools_by_precision():
    effects, errors = np.array([0.3, -0.1, 0.8, 0.25]), np.array([0.2, 0.4, 0.3, 0.1])
    model = pdgl.PDG(Gaussian(e, std=s) >> X for e, s in zip(effects, errors, strict=True))
    weights = errors**-2
    pooled = weights @ effects / weights.sum()
    result = inconsistency(model)
    assert [*result.location.values()] == approx(weights * (effects - pooled) ** 2 / 2)
    variance = len(weights) / weights.sum()
    ratios = variance * weights
    assert [*result.spread.values()] == approx((ratios - 1 - np.log(ratios)) / 2, abs=1e-3)
    assert sum(result.blame.values()) == approx(result.value.item())
    fixed = inconsistency(model, 1).marginal(X)
    assert (fixed.mean.item(), fixed.variance.item()) == approx((pooled, 1 / weights.sum()))


def test_blame_splits_where_nothing_is_hidden():
    result = inconsistency(Gaussian(1.0, std=2.0, name="p") >> X << Point(5.0))
    assert result.location == {"p": approx(2)}
    assert result.spread == {"p": approx(math.log(8 * math.pi) / 2)}
    assert inconsistency(Table([0.5, 0.5]) >> Var("A", 2)).location == {}


def test_a_hard_arc_is_scored_by_the_divergence_from_it():
    result = inconsistency(hard(Gaussian(1.0, std=2.0)) >> X << Gaussian(0.0, std=1e-3))
    assert value(hard(Gaussian(1.0, std=2.0)) >> X << Gaussian()) == approx(2 - math.log(2))
    assert result.kind == "certified"
    assert result.value.item() == approx(5e6 / 2 - math.log(2e3) - 1 / 2)


def test_hard_arcs_that_agree_may_repeat_each_other():
    chain = hard(Gaussian()) >> X >> hard(Gaussian(weights=1.0)) >> Y
    assert value(chain + (hard(Gaussian(std=math.sqrt(2))) >> Y)) == approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "other", [Gaussian(1.0), Gaussian(std=1.01), Gaussian(std=30.0), Gaussian(std=0.0), Point(0.0)]
)
def test_hard_arcs_that_differ_are_a_conflict(other):
    model = (hard(Gaussian(name="one")) >> X << hard(other)) + (X >> Gaussian(weights=2.0) >> Y)
    result = inconsistency(model + (Gaussian() >> Y))
    assert (result.kind, result.lower) == ("certified", math.inf)
    assert len(result.conflict) == 2
    assert "one" in result.conflict


def test_an_exact_total_is_scored_by_its_density_and_shared_out_by_variance():
    total = (X, Y) >> Gaussian(std=0.0, weights=[1.0, 3.0]) >> Z << Point(10.0)
    result = inconsistency(total + (Gaussian(1.0) >> X) + (Gaussian(2.0, std=2.0) >> Y), 1)
    assert result.value.item() == approx(-norm(7, math.sqrt(37)).logpdf(10))
    joint = result.marginal(X, Y)
    assert joint.mean.tolist() == approx([1 + 3 / 37, 2 + 36 / 37])
    assert (joint.sample((5,)) @ joint.mean.new_tensor([1, 3])).tolist() == approx([10] * 5)


def test_exact_constraints_may_repeat_each_other_but_not_differ():
    twice = (Gaussian() >> X >> Gaussian(0.1, std=0.0, weights=2.0) >> Y) + (Gaussian() >> Y)
    back = Y >> Gaussian(-0.05, std=0.0, weights=0.5) >> X
    assert value(twice + back) == approx(value(twice), abs=1e-6)
    assert value(twice + (Y >> Gaussian(0.0, std=0.0, weights=0.5) >> X)) == math.inf
    with pytest.raises(pdgl.Error, match=r"Y\|X, X\|Y state one constraint twice"):
        inconsistency(twice + back, 1)


def test_margins_that_repeat_each_other_in_one_unit_have_a_value():
    cells, sums = X.array(2, 2), Y.array(4)
    lines = [cells[0], cells[1], cells[:, 0], cells[:, 1]]
    total = Gaussian(std=0.0, weights=[1.0, 1.0])
    arcs = [tuple(line) >> total >> sums[i] for i, line in enumerate(lines)]
    rest = (Gaussian() >> cells) + (Point([1.0, 2.0, 0.5, 2.5]) >> sums)
    assert value(pdgl.PDG(arcs) + rest, 1) == approx(value(pdgl.PDG(arcs[:3]) + rest, 1))


def test_what_cancels_but_for_rounding_cancels():
    tenth, ten = torch.tensor(0.1), torch.tensor(10.0)
    loop = (X >> Gaussian(weights=tenth) >> Y) + (Y >> Gaussian(50.0, std=10.0, weights=ten) >> X)
    assert value(loop) == approx(6.25, rel=1e-5)
    there, back = (Gaussian(std=0.0, weights=weight) for weight in (ten, tenth))
    assert value(Gaussian() >> X >> there >> Y >> back >> X) == approx(0, abs=1e-6)
    same = hard(Gaussian(std=torch.tensor(0.3))) >> X << hard(Gaussian(cov=torch.tensor(0.09)))
    assert value(same) == approx(0, abs=1e-6)
    sums = pdgl.loads("""
        real A, B, C, Gap
        a >> A = point(0.1); b >> B = point(0.2); c >> C = point(0.3); g >> Gap = point(0)
        (A, B, C) >> sum >> Gap = A + B - C
    """)
    assert value(sums) == 0


def test_hard_arcs_that_differ_in_a_late_digit_are_named():
    with pytest.raises(pdgl.Error, match="hard arcs p, q hold together only barely"):
        inconsistency(hard(Gaussian(name="p")) >> X << hard(Gaussian(std=1 + 1e-8, name="q")))


def test_a_row_of_weight_0_breaks_no_constraint():
    rows = Points((np.array([0.0, 1.0]), np.array([0.0, 2.0])), weights=[1, 0]) >> (X, Y)
    copy = Gaussian() >> X >> Gaussian(std=0.0, weights=1.0) >> Y
    assert value(copy + rows, 1) == approx(-norm.logpdf(0))


def test_units_thirty_orders_apart():
    model = Gaussian(2e30, std=1e29) >> X >> Gaussian(1.0, std=0.1, weights=1 / 2e30) >> Y
    assert value(model << Point(2.0), 1) == approx(-norm(0, math.sqrt(0.0125)).logpdf(0))


def test_two_slopes_agree_at_one_point():
    model = (X >> Gaussian(weights=1.0) >> Y) + (X >> Gaussian(1.0, weights=2.0) >> Y)
    result = inconsistency(model)
    assert (result.kind, result.value.item()) == ("certified", approx(0, abs=1e-6))
    assert result.marginal(X).mean.item() == approx(-1)
    assert result.marginal(X).variance.item() == approx(0, abs=1e-6)


def test_comparisons_with_no_anchor_have_a_value_at_gamma_0_alone():
    def compared(source, target, by):
        return source >> Gaussian(by, weights=1.0) >> target

    loop = compared(X, Y, 1.0) + compared(Y, Z, 1.0) + compared(X, Z, 5.0)
    gap = (X, Z) >> Gaussian(std=0.0, weights=[-1.0, 1.0]) >> Real("Gap")
    result = inconsistency(loop + gap)
    assert (result.kind, result.value.item()) == ("certified", approx(3**2 / 6, abs=1e-5))
    assert result.marginal("Gap").mean.item() == approx(4)
    with pytest.raises(pdgl.Error, match="No belief anchors X"):
        result.marginal(X)
    with pytest.raises(pdgl.Error, match=r"no finite minimum: under Y\|X, Z\|Y, Z\|X, X, Y, Z can"):
        inconsistency(loop, 1)


def test_sources_that_drift_together_still_tell_their_difference():
    model = X >> Gaussian(weights=1.0) >> Y
    for weights in [2.0, -1.0], [-1.0, 2.0]:
        model += (X, Y) >> Gaussian(weights=weights) >> Z
    anchored = model + (Gaussian(std=1e4) >> X)
    assert value(model) == approx(value(anchored), abs=1e-5)
    assert value(model) > 0.1


def test_a_stiff_chain_keeps_its_digits():
    states, seen = X.array(200), Y.array(200)
    ys = 1e6 + np.random.default_rng(0).normal(size=200)
    model = Gaussian(1e6, std=1e3) >> states[0]
    model += states[:-1] >> Gaussian(std=1e-7, weights=1.0) >> states[1:]
    model += states >> Gaussian(weights=1.0) >> seen << Point(ys)
    result = inconsistency(model, 1)
    centred = ys - 1e6
    square = centred @ centred - centred.sum() ** 2 / (200 + 1e-6)
    expected = (square + math.log(1 + 200e6) + 200 * math.log(2 * math.pi)) / 2
    assert result.lower <= expected <= result.upper < expected + 0.1


def test_bayesian_regression_scores_its_evidence_under_any_weights():
    rng = np.random.default_rng(0)
    xs, ys, counts = rng.normal(size=(6, 2)), rng.normal(size=6), np.array([1, 2, 0, 1, 3, 1])
    model = pdgl.loads("""
        real W[2]: shared
        real X[2], Y
        prior >> W = normal(0, 2)
        (W[0], W[1], X[0], X[1]) >> fit >> Y = normal(W[0] * X[0] + W[1] * X[1], 0.5)
    """)
    model += Points((xs, ys), weights=counts) >> (*X.array(2), Y)
    xs, ys = xs.repeat(counts, 0), ys.repeat(counts)
    evidence = multivariate_normal(cov=4 * xs @ xs.T + np.eye(8) / 4).logpdf(ys)
    result = inconsistency(model, 1, engine="gaussian")
    assert result.value.item() == approx(-evidence / 8)
    assert result.rows.numpy() @ counts / 8 == approx(result.value.item())
    posterior = np.linalg.inv(np.eye(2) / 4 + 4 * xs.T @ xs)
    assert result.marginal("W[0]", "W[1]").covariance_matrix.numpy() == approx(posterior)


@pytest.mark.parametrize("kind", [Data, Points])
def test_factor_analysis_with_missing_numbers_scores_each_rows_likelihood(kind):
    rng = np.random.default_rng(0)
    loadings, xs = rng.normal(size=(3, 2)), rng.normal(size=(8, 3))
    xs[0, 1] = xs[3, :2] = xs[5] = math.nan
    latent, seen = Real("Z", 2), Real("X", 3)
    model = Gaussian() >> latent >> Gaussian(std=0.7, weights=loadings) >> seen << kind(xs)
    cov = loadings @ loadings.T + 0.49 * np.eye(3)
    each = [
        -multivariate_normal(cov=cov[at][:, at]).logpdf(x[at]) if at.any() else 0
        for x, at in zip(xs, ~np.isnan(xs), strict=True)
    ]
    result = inconsistency(model, 1)
    assert (result.kind, result.value.item()) == ("certified", approx(np.mean(each)))
    assert result.rows is None if kind is Data else result.rows.tolist() == approx(each)
    assert min(result.blame.values()) >= 0


def test_rows_of_a_plate_are_solved_apart_at_gamma_0():
    def model(seen):
        return (Gaussian() >> Z >> Gaussian(weights=2.0) >> X << seen) + (Gaussian(1.0) >> Z)

    xs = [0.0, 3.0, -1.0]
    rows = inconsistency(model(Points(np.array(xs), weights=[1.0, 5.0, 0.0]))).rows
    assert rows.tolist() == approx([value(model(Point(x))) for x in xs], abs=1e-5)


def test_finite_sources_that_are_observed_pick_the_numbers():
    group, table = Var("G", ["a", "b"]), Table([0.25, 0.75])
    model = table >> group >> Gaussian([0.0, 5.0], std=[1.0, 2.0]) >> Z
    model += Z >> Gaussian(weights=1.0) >> X
    model += Points((["a", "b", "b"], np.array([1.0, 4.0, 7.0]))) >> (group, X)
    result = inconsistency(model, 1)
    logs = norm([0, 5, 5], np.sqrt([2, 5, 5])).logpdf([1, 4, 7]) + np.log([0.25, 0.75, 0.75])
    assert (result.kind, result.value.item()) == ("certified", approx(-logs.mean()))
    assert result.marginal(Z, given={group: "a"}).mean.item() == approx(0.5)
    assert result.marginal(group).tolist() == approx([1 / 3, 2 / 3])


def test_a_function_counts_if_no_hidden_value_enters_it():
    pair = Real("P", 2)
    cov = torch.tensor([[2.0, 1.0], [1.0, 2.0]], dtype=torch.float64)
    wavy = cpd(lambda x: MultivariateNormal(torch.stack([x.sin(), x.cos()], -1), cov))
    model = Point(1.0) >> X >> wavy >> pair << cpd(Normal(0.0, 1.0))
    direct = Gaussian([math.sin(1), math.cos(1)], cov=cov) >> pair << Gaussian()
    assert value(model) == approx(value(direct), abs=2e-6)


def test_independent_numbers_of_a_long_vector_are_solved_apart():
    long = Real("L", 2000)
    result = inconsistency(Gaussian() >> long << Gaussian(2.0))
    assert (result.kind, result.value.item()) == ("certified", approx(2000))
    assert result.marginal(long).variance.tolist() == approx([1] * 2000, abs=1e-5)


@pytest.mark.parametrize(
    ("formula", "is_exact"),
    [
        ("normal(-(2 * X - Y) / 3 + exp(1), sqrt(4))", True),
        ("normal(scale=2, loc=sum([X, Y] * [2, 3]))", True),
        ("normal(X * Y, 1)", False),
        ("normal(X ^ 2, 1)", False),
        ("normal(1 / (2 + X), 1)", False),
        ("normal(relu(X), 1)", False),
        ("normal(0, exp(X))", False),
        ("normal(scale=exp(X), loc=0)", False),
        ("laplace(X, 1)", False),
    ],
)
def test_a_formula_is_taken_only_if_it_is_affine(formula, is_exact):
    model = pdgl.loads(f"""
        real X, Y, Z
        x >> X = normal(0, 1); y >> Y = normal(0, 1)
        (X, Y) >> p >> Z = {formula}
        z >> Z = point(1)
    """)
    assert (pdgl.explain(model).derivation.engine == "gaussian") == is_exact


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (lambda: cpd(Laplace(0.0, 1.0), name="p") >> X, "p gives a Laplace"),
        (lambda: X >> cpd(lambda x: Normal(x, 1.0), name="p") >> Y, "p is not known to be"),
        (lambda: Gaussian(name="p").weighted(beta=0.5) >> X, "p needs a beta"),
        (lambda: Guide(name="q") >> X, "q restricts"),
        (lambda: Var("C", 2) >> Gaussian([0.0, 1.0]) >> X, "C is hidden"),
    ],
)
def test_other_models_are_refused_by_name_if_the_engine_is_forced(extra, reason):
    with pytest.raises(pdgl.Error, match=reason):
        inconsistency((Gaussian() >> X) + extra(), 1, engine="gaussian")


def test_a_model_past_a_limit_gets_a_bound(monkeypatch):
    monkeypatch.setattr(limits, "NEWTON_WORK", dict.fromkeys(limits.NEWTON_WORK, 0))
    model = Gaussian() >> X << Gaussian(3.0)
    with pytest.raises(pdgl.LimitError, match="too large for the Gaussian engine"):
        inconsistency(model, engine="gaussian")
    assert inconsistency(model, seed=0).kind == "variational"


def test_a_slope_that_leaves_or_reaches_zero_gets_a_new_tree():
    def chain(weight):
        states = Real("S").array(4)
        steps = states[:-1] >> Gaussian(weights=weight, name="step") >> states[1:]
        return steps + (Gaussian(1.0) >> states)

    model = chain(0.0)
    for weight in 0.0, 0.7, 0.0, -2.0:
        model.load_state_dict(chain(weight).state_dict())
        for gamma in 0.3, 1:
            found, expected = (inconsistency(m, gamma).value.item() for m in (model, chain(weight)))
            assert found == approx(expected, rel=1e-12)
