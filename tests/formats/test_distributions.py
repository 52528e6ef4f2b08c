"""Every distribution that a file can name works on a batch as it does on one row."""

import numpy as np
import pytest
import torch

import pdgl
from pdgl.ir.formulas import DISTRIBUTIONS

# A value, and distributions that can give it.
CASES = [
    (
        0.5,
        [
            "affine_beta(2, 2, 0, X + 1)",
            "asymmetric_laplace(X, 1, 1)",
            "beta(X, 1)",
            "continuous_bernoulli(X)",
            "kumaraswamy(X, 1)",
            "relaxed_bernoulli(1, X)",
            "relaxed_bernoulli_straight_through(1, X)",
        ],
    ),
    (
        [1, 1],
        [
            "avf_multivariate_normal([0, 0], eye, [[[0, 0]], [[0, 0]]])",
            "dirichlet_multinomial([X, 1], 2)",
            "low_rank_multivariate_normal([X, 0], [[1], [2]], [1, 1])",
            "mixture_of_diag_normals(eye * X, [[1, 1], [1, 1]], [0, 0])",
            "mixture_of_diag_normals_shared_covariance(eye * X, [1, 1], [0, 0])",
            "multinomial(2, [X, 1 - X])",
            "multivariate_normal([X, 0], scale_tril=eye)",
            "multivariate_student_t(3, [X, 0], eye)",
            "nan_masked_multivariate_normal([X, 0], eye)",
            "omt_multivariate_normal([0, 0], eye)",
            "sine_bivariate_von_mises(X, 0, 1, 1, 0.1)",
        ],
    ),
    (
        1,
        [
            "bernoulli(X)",
            "beta_binomial(X, 1, 3)",
            "binomial(3, X)",
            "categorical([X, 1 - X])",
            "cauchy(X, 1)",
            "chi2(X)",
            "exponential(X)",
            "extended_beta_binomial(X, 1, 3)",
            "extended_binomial(3, X)",
            "fisher_snedecor(X, 3)",
            "gamma(X, 1)",
            "gamma_poisson(X, 1)",
            "geometric(X)",
            "gumbel(X, 1)",
            "half_cauchy(X)",
            "half_normal(X)",
            "inverse_gamma(X, 1)",
            "laplace(X, 1)",
            "log_normal(X, 1)",
            "log_normal_negative_binomial(3, X, 1)",
            "logistic(X, 1)",
            "nan_masked_normal(X, 1)",
            "negative_binomial(3, X)",
            "normal(X, 1)",
            "ordered_logistic(X, [0, 1])",
            "pareto(X, 1)",
            "poisson(X)",
            "skew_logistic(X, 1)",
            "soft_asymmetric_laplace(X, 1)",
            "soft_laplace(X, 1)",
            "stable(1.5, X)",
            "stable_with_log_prob(1.5, X)",
            "student_t(3, X)",
            "uniform(0, X + 1)",
            "von_mises(X, 1)",
            "weibull(X, 1)",
            "zero_inflated_negative_binomial(3, probs=X, gate=0.1)",
            "zero_inflated_poisson(X, gate=0.1)",
        ],
    ),
    ([-2, -1], ["coalescent_times([0, 0, 0], X)"]),
    ([1, 2], ["coalescent_times_with_rate([5, 5, 5], [X, 1, 1, 1, 1, 1])"]),
    (
        [0.5, 0.5],
        [
            "dirichlet([X, 1])",
            "logistic_normal([X], 1)",
            "relaxed_one_hot_categorical(1, [X, 1 - X])",
            "relaxed_one_hot_categorical_straight_through(1, [X, 1 - X])",
        ],
    ),
    ([[1, 0], [0, 1]], ["lkj(2, X)", "lkj_cholesky(2, X)", "wishart(3 + X, eye)"]),
    (
        [0, 1],
        [
            "one_hot_categorical([X, 1 - X])",
            "one_hot_categorical_straight_through([X, 1 - X])",
            "projected_normal([X, 1])",
        ],
    ),
    ([0, 0, 1], ["von_mises_3d([X, 1, 1])"]),
]
EACH = [(formula, np.array(seen)) for seen, formulas in CASES for formula in formulas]


def test_each_has_a_case():
    assert sorted(formula.partition("(")[0] for formula, _ in EACH) == sorted(DISTRIBUTIONS)


@pytest.mark.parametrize(("formula", "seen"), EACH, ids=[formula for formula, _ in EACH])
def test_a_source_gives_what_its_value_written_out_gives(formula, seen):
    shape = f": shape({', '.join(map(str, seen.shape))})" if seen.ndim else ""
    rows = "; ".join(", ".join(map(str, [x, *seen.flat])) for x in (0.3, 0.8))
    m = pdgl.loads(f"""
        real X; real Y{shape}; param eye = [[1, 0], [0, 1]]
        X >> batch >> Y = {formula}
        first >> Y = {formula.replace("X", "0.3")}
        second >> Y = {formula.replace("X", "0.8")}
        rows >> (X, Y) = points {{ {rows} }}
    """)
    value = pdgl.inconsistency(m, attend=["batch", "rows"]).value.item()
    y = torch.tensor(seen, dtype=torch.float64)
    scores = [m[name]().log_prob(y).sum().item() for name in ("first", "second")]
    assert value == pytest.approx(-np.mean(scores))
