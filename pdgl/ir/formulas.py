"""The cpds that a file states by a formula or leaves to Python, as plain data.

No engine sees these: `PDG.from_ir` raises them to modules, whose functions the engines call.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pdgl.ir.arrays import Floats
from pdgl.ir.errors import Location
from pdgl.ir.variables import Variable

_DISTRIBUTIONS = """
    affine_beta asymmetric_laplace avf_multivariate_normal bernoulli beta beta_binomial binomial
    categorical cauchy chi2 coalescent_times coalescent_times_with_rate continuous_bernoulli
    dirichlet dirichlet_multinomial exponential extended_beta_binomial extended_binomial
    fisher_snedecor gamma gamma_poisson geometric gumbel
    half_cauchy half_normal inverse_gamma kumaraswamy laplace lkj lkj_cholesky log_normal
    log_normal_negative_binomial logistic logistic_normal low_rank_multivariate_normal
    mixture_of_diag_normals mixture_of_diag_normals_shared_covariance multinomial
    multivariate_normal multivariate_student_t nan_masked_multivariate_normal nan_masked_normal
    negative_binomial normal omt_multivariate_normal one_hot_categorical
    one_hot_categorical_straight_through ordered_logistic pareto poisson projected_normal
    relaxed_bernoulli relaxed_bernoulli_straight_through relaxed_one_hot_categorical
    relaxed_one_hot_categorical_straight_through sine_bivariate_von_mises skew_logistic
    soft_asymmetric_laplace soft_laplace stable stable_with_log_prob student_t uniform von_mises
    von_mises_3d weibull wishart zero_inflated_negative_binomial zero_inflated_poisson
"""
DISTRIBUTIONS = tuple(_DISTRIBUTIONS.split())
"""Pyro's distributions that are made from tensors alone. A file can reach no others."""

ELEMENTWISE = ("abs", "cos", "exp", "log", "relu", "sigmoid", "sin", "softplus", "sqrt", "tanh")
FUNCTIONS = (*ELEMENTWISE, "diag", "mean", "softmax", "sum")
"""What a file can call, each on one argument."""

_LINEAR = "diag", "mean", "negative", "sum", "vector"
_GAUSSIANS = "low_rank_multivariate_normal", "multivariate_normal", "normal"


@dataclass(frozen=True, eq=False)
class Parameter:
    """Numbers that control can move. Formulas that hold one such object share it."""

    name: str
    value: Floats
    support: str = "real"
    where: Location | None = None


@dataclass(frozen=True, eq=False)
class Constant:
    """Numbers that are written out, and that control leaves alone."""

    value: Floats


@dataclass(frozen=True)
class Input:
    """The value of the variable at this place among the sources and then the targets. That of a
    finite one is the number that names its state."""

    place: int


@dataclass(frozen=True)
class Position:
    """The position of the state of the variable at this place; with None, the member's slot."""

    place: int | None


@dataclass(frozen=True)
class Pick:
    """`base[subscripts]`, with a subscript for each of its first axes."""

    base: "Expression"
    subscripts: tuple[int | slice | Position, ...]


@dataclass(frozen=True)
class Chain:
    """Operands with an operator between each two, from `+ - * / @ ^`, applied left to right."""

    operators: tuple[str, ...]
    operands: "tuple[Expression, ...]"


@dataclass(frozen=True)
class Call:
    """One of `FUNCTIONS`, or `negative`, or `vector`, which stacks its arguments."""

    function: str
    arguments: "tuple[Expression, ...]"


Expression = Parameter | Constant | Input | Pick | Chain | Call


@dataclass(frozen=True)
class Argument:
    """An argument of a distribution. One with no `keyword` goes by its position."""

    keyword: str | None
    value: Expression
    where: Location | None = None


@dataclass(frozen=True)
class Distribution:
    """One of `DISTRIBUTIONS`."""

    name: str
    arguments: tuple[Argument, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Stated:
    """A function that is not yet code.

    `variables` are the first member's sources and targets as they were when it was stated. The
    positions of states refer to these, in whatever order a sum of models lists them.
    """

    kind: Literal["density", "deterministic", "factor"]
    variables: tuple[Variable, ...]
    where: Location | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Formula(Stated):
    """A distribution for the target, the target's value, or the log of a potential."""

    body: Distribution | Expression
    slots: int = 1
    """The length of the axes that `Position(None)` picks from."""

    def nodes(self) -> Iterator[Expression | Position]:
        """Every part of the formula, in the order written."""
        if isinstance(self.body, Distribution):
            for argument in self.body.arguments:
                yield from nodes(argument.value)
        else:
            yield from nodes(self.body)

    def is_affine(self, varying: Sequence[bool]) -> bool:
        """See `Computed.is_affine`."""
        if not isinstance(self.body, Distribution):
            return self.kind == "deterministic" and _degree(self.body, varying) <= 1
        if self.body.name not in _GAUSSIANS:
            return False
        for place, given in enumerate(self.body.arguments):
            is_mean = given.keyword == "loc" if given.keyword else place == 0
            if _degree(given.value, varying) > (1 if is_mean else 0):
                return False
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class Extern(Stated):
    """What `load` is given under this name."""

    name: str


def nodes(expression: Expression) -> Iterator[Expression | Position]:
    """The expression and every part of it, in the order written."""
    yield expression
    match expression:
        case Pick(base, subscripts):
            yield from nodes(base)
            yield from (subscript for subscript in subscripts if isinstance(subscript, Position))
        case Chain(_, parts) | Call(_, parts):
            for part in parts:
                yield from nodes(part)


def varies(expression: Expression) -> bool:
    """Whether its value depends on a source or on the member."""
    return any(isinstance(node, Input | Position) for node in nodes(expression))


def _degree(expression: Expression, varying: Sequence[bool]) -> int:
    """In the varying sources: 0 if it is constant, 1 if it is affine, and otherwise more."""
    match expression:
        case Input(place):
            return int(varying[place])
        case Pick(base, _):
            return _degree(base, varying)
        case Call(function, arguments):
            most = max(_degree(argument, varying) for argument in arguments)
            return most if function in _LINEAR else 2 * most
        case Chain(operators, operands):
            left, *rest = (_degree(operand, varying) for operand in operands)
            for sign, right in zip(operators, rest, strict=True):
                if sign in "+-":
                    left = max(left, right)
                elif sign == "/":
                    left += 2 * right
                elif sign == "^":
                    left = 2 * (left + right)
                else:  # A product.
                    left += right
            return left
    return 0


def with_parameters(formula: Formula, new: Mapping[Parameter, Parameter]) -> Formula:
    """`formula`, with each of its params replaced by the `new` one."""

    def changed(expression: Expression) -> Expression:
        match expression:
            case Parameter():
                return new[expression]
            case Pick(base, subscripts):
                return Pick(changed(base), subscripts)
            case Chain(operators, operands):
                return Chain(operators, tuple(map(changed, operands)))
            case Call(function, arguments):
                return Call(function, tuple(map(changed, arguments)))
        return expression

    if not isinstance(body := formula.body, Distribution):
        return replace(formula, body=changed(body))
    arguments = tuple(replace(given, value=changed(given.value)) for given in body.arguments)
    return replace(formula, body=Distribution(body.name, arguments))


def parameters_of(cpds: Iterable[object]) -> list[Parameter]:
    """The params of the formulas among `cpds`, each once."""
    parts = (node for cpd in cpds if isinstance(cpd, Formula) for node in cpd.nodes())
    return list(dict.fromkeys(node for node in parts if isinstance(node, Parameter)))


def state_numbers(variable: Variable) -> Floats | None:
    """The number that names each state, if all are numbers."""
    try:
        numbers = np.fromiter(map(float, variable.states), np.float64, len(variable.states))
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None
