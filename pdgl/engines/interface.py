"""What every engine offers: `plan(model)`, a plan's `solve`, and a solution's statistics."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

import numpy as np

from pdgl.ir import Model
from pdgl.ir.arrays import Floats, Ints

Kind = Literal["certified", "bracket", "local"]

TOLERANCE = 1e-6

MEMORY = 4 * 2**30
"""The bytes that one solve may need. A model that needs more is a `LimitError`."""


class Belief(Protocol):
    """The optimal joint distribution μ. Variables and states go by position.

    `given` conditions μ; an event of probability 0 is an `Error`. So is a variable that no arc
    touches.
    """

    local: bool
    """Whether μ is only a local optimum, as the limit γ → 0⁺ can be under a certified value."""

    def marginal(self, variables: Sequence[int], given: Mapping[int, int]) -> Floats:
        """μ(variables | given), with axes in the order asked."""

    def marginals(self, given: Mapping[int, int]) -> dict[int, Floats]:
        """μ(X | given) for each variable X that an arc touches, row variables aside."""

    def sample(self, count: int, random: np.random.Generator) -> dict[int, Ints]:
        """`count` joint draws, as a column of states for each variable of `marginals`."""

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        """The most probable joint state of the variables of `marginals`."""


class Solution(Protocol):
    """Bounds on a model's inconsistency, and statistics of the optimum μ that was found.

    Arcs go by their position in `model.arcs`. Where the value is infinite there is no μ:
    statistics are 0 and `belief` is an `Error`.
    """

    model: Model
    value: float
    lower: float
    upper: float
    kind: Kind

    def blame(self) -> dict[str, float]:
        """β·KL(μ(T|S) ‖ p(T|S)) for each arc, by name; 0 for a hard arc."""

    def row_blame(self, arc: int) -> Floats:
        """A table's or a factor's blame, split by [slot, *sources]."""

    def rows(self) -> Floats | None:
        """Under `Points`, each row's own inconsistency."""

    def slope(self, arc: int) -> Floats:
        """∂value/∂cpd.log, or for `Rows` ∂value/∂log(weights / their sum).

        Where the numbers are normalised it holds only along changes that keep them so. On a soft
        table it is −β·μ(S, T), summed over each slot's members, so −slope is EM's expected counts;
        members that are met at no cost whatever their numbers add nothing to it.
        """

    def mass(self, arc: int) -> Floats:
        """μ(S, T) in the shape of `slope`, summed over the same members."""

    def divergence(self, arc: int) -> Floats:
        """∂value/∂β = KL, by [member], or by [row, member] if a confidence is given so."""

    def entropy(self, arc: int) -> Floats:
        """H(T|S), shaped like `divergence`: ∂value/∂α is γ times this."""

    def belief(self) -> Belief:
        """μ to the accuracy of `precise`, and at γ = 0 in the limit γ → 0⁺. Computed on demand."""


class Plan(Protocol):
    """The work that models of one structure share."""

    def solve(
        self, model: Model, tol: float = TOLERANCE, *, precise: bool = False, seed: int = 0
    ) -> Solution:
        """Solve at `model.effective_gamma` until upper − lower ≤ tol·max(1, |value|).

        `model` has the variables, scopes, slots and kinds of cpd that were planned for. Its
        numbers, confidences, rows and γ may be new. A bracket of width ε places μ only to about
        √ε; `precise` goes on until μ itself has settled, even where only a β of 1e-7 decides it.
        `seed` sets the starting points where the problem is not convex.
        """
