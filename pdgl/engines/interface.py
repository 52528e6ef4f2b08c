"""What every engine offers: `plan(model)`, a plan's `solve`, and a solution's statistics."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from pdgl.engines.derivation import Derivation
from pdgl.engines.objective import Kind
from pdgl.ir import Model
from pdgl.ir.arrays import Floats, Ints

TOLERANCE = 1e-6

MEMORY = 4 * 2**30
"""The bytes that one solve may need, unless a `Budget` says otherwise."""


Guides = dict[str, Any]
"""The automatic guides of a model, as far as they have been fitted. Each one's `state()` is a dict
of tensors, which may take its place."""


@dataclass(frozen=True, eq=False)
class Compiling:
    """Leave to compile the user's functions, for the solves that are given this very object.

    `stamp` tells of the Python values that a model's functions read. Unless `is_watched`, nothing
    but the functions themselves can change those.
    """

    stamp: Callable[[Model], Hashable]
    is_watched: bool

    def holds(self, model: Model, stamp: Hashable) -> bool:
        return not self.is_watched or self.stamp(model) == stamp


@dataclass(frozen=True)
class Sampling:
    """How to solve a model that needs draws. An exact solve ignores it.

    | `purpose` | Automatic guides | Draws by default |
    | --- | --- | --- |
    | report | fitted to convergence | thousands |
    | settle | as they are | hundreds |
    | step | as they are | one for each row, or a few |

    A guide that `guides` lacks is added, and fitted whatever the purpose. Those of the `Guide()`
    arcs at the positions in `held` then stay as they are. Equal seeds give equal noise and leave
    torch's generator alone; with None, the draws come from that generator. `controlled` has the
    positions of the arcs that will move, or is None if any may: an entropy whose only bound they
    cannot move is refused.
    """

    purpose: Literal["report", "settle", "step"] = "report"
    draws: int | None = None
    seed: int | None = 0
    guides: Guides = field(default_factory=dict)
    held: Collection[int] = ()
    controlled: frozenset[int] | None = None
    refit: bool = True
    """If not, as one batch would mislead them, guides that all rows share must be there already."""
    compiling: Compiling | None = None
    scored: Mapping[int, Any] = field(default_factory=dict)
    """For some arcs that observations decide, log p by [1, row, member], or the list of a
    deterministic one's targets. An engine may use these in place of calling the functions."""
    starts: dict[str, Floats] | None = None
    """Where iterative solves ended, for the next to begin. Its arrays are never changed."""


class Learner(Protocol):
    """The automatic guides that one solve used, but for those that are held."""

    parameters: Sequence[Any]
    """Tensors that the solution's `loss` depends on. They may be changed in place."""

    def step(self, gradients: Sequence[Any], rates: Mapping[int, float]) -> float:
        """Take one step against the gradients of `loss`, and say how far the guides moved.

        A gradient may be None. `rates` has the learning rate of any `Guide()` arc that states one.
        """


class Belief(Protocol):
    """The optimal joint distribution μ. Variables and states go by position.

    `given` conditions μ; an event of probability 0 is an `Error`. So is a variable that no arc
    touches.
    """

    local: bool
    """Whether μ is only a local optimum, as the limit γ → 0⁺ can be under a certified value."""

    def marginal(self, variables: Sequence[int], given: Mapping[int, int]) -> Any:
        """μ(variables | given): an array with axes in the order asked, or for one real variable a
        torch distribution."""

    def marginals(self, given: Mapping[int, int]) -> dict[int, Any]:
        """μ(X | given) for each variable X that an arc touches, row variables aside."""

    def sample(self, count: int, random: np.random.Generator) -> dict[int, Any]:
        """`count` joint draws of each variable of `marginals`: states, or a tensor of values."""

    def mode(self, given: Mapping[int, int]) -> dict[int, int]:
        """The most probable joint state of the variables of `marginals`."""


class Cases(NamedTuple):
    """An arc with real targets adds Σ weights·(−log p(targets | sources)) to the value.

    Tensors are indexed [state of the hidden sources, row, member, …]. In `values`, which has the
    sources and then the targets, any of those axes may have length 1. A NaN target has no weight.
    """

    members: Ints
    weights: Any
    values: list[Any]


class Solution(Protocol):
    """Bounds on a model's inconsistency, and statistics of the optimum μ that was found.

    Arcs go by their position in `model.arcs`. Where the value is infinite there is no μ:
    statistics are 0 and `belief` is an `Error`.
    """

    model: Model
    value: float
    loss: Any
    """None, or a torch scalar with the value's gradient in all that the model's functions and
    tensors depend on. It holds no gradient for tables or confidences, which `slope` and the rest
    give. Ask for those before going backwards through it."""

    @property
    def lower(self) -> float: ...

    @property
    def upper(self) -> float: ...

    @property
    def kind(self) -> Kind: ...

    @property
    def is_forced(self) -> bool:
        """Whether observations and guides are known to decide μ, whatever the soft arcs say."""

    @property
    def learner(self) -> Learner | None: ...

    @property
    def stderr(self) -> float:
        """Of a sampled value; 0 of any other, and NaN where the draws were too few to tell."""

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

    def cases(self, arc: int) -> Cases | None:
        """Of a soft arc with real targets, in a solution that is not variational; None if all its
        members are met at no cost."""

    def divergence(self, arc: int) -> Floats:
        """∂value/∂β = KL, by [member], or by [row, member] if a confidence is given so."""

    def entropy(self, arc: int) -> Floats:
        """H(T|S), shaped like `divergence`: ∂value/∂α is γ times this."""

    def belief(self) -> Belief:
        """μ to the accuracy of `precise`, and at γ = 0 in the limit γ → 0⁺. Computed on demand."""


def is_approximate(answer: Solution | Belief) -> bool:
    """Whether a solution's statistics, or what a belief has said, come from a μ that stands in for
    an optimum which was out of reach. The bounds are proven all the same."""
    return bool(getattr(answer, "approximate", False))


class Interruption(Exception):
    """A rerun could not go on. The step must solve in full, within `resumed`."""

    def __init__(self, resumed: AbstractContextManager[None]) -> None:
        self.resumed = resumed


class Rerun(Protocol):
    """A step's solve again, where nothing is new but the rows at hand and what functions read."""

    def feeds(self, ahead: Model, size: int | None) -> Sequence[Any] | None:
        """One for each batch of `size` rows of the data, or with None one for all. It gives None
        if they need a full solve."""

    def solve_again(self, feed: Any, leaves: Sequence[Any]) -> tuple[Solution, list[Any] | None]:
        """A solution with the value, learner and blame of those rows, but an earlier `model`; and
        the gradients in `leaves`, all finite, or None if they are to be had from its `loss`."""


def rerun_of(solution: Solution) -> Rerun | None:
    return getattr(solution, "rerun", None)


class Plan(Protocol):
    """The work that models of one structure share."""

    def solve(
        self,
        model: Model,
        tol: float = TOLERANCE,
        *,
        precise: bool = False,
        seed: int = 0,
        sampling: Sampling | None = None,
    ) -> Solution:
        """Solve at `model.effective_gamma` until upper − lower ≤ tol·max(1, |value|).

        `model` has the variables, scopes, slots and kinds of cpd that were planned for. Its
        numbers, confidences, rows and γ may be new. A bracket of width ε places μ only to about
        √ε; `precise` goes on until μ itself has settled, even where only a β of 1e-7 decides it.
        `seed` sets the starting points where the problem is not convex.
        """

    def derivation(self, model: Model, sampling: Sampling | None = None) -> Derivation:
        """How the value follows from the model. It fits and solves nothing."""
