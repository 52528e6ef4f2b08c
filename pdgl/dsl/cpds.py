"""What all cpds share, one use of a cpd, and the guide, which holds no numbers."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor, nn
from torch.distributions import Distribution

from pdgl import ir
from pdgl.dsl.arcs import Arc, Confidence
from pdgl.dsl.arguments import kind_of
from pdgl.dsl.fits import Restore, pack, unpack
from pdgl.dsl.modules import Holder
from pdgl.dsl.operands import Operand
from pdgl.dsl.quantities import Quantity
from pdgl.dsl.scopes import End, Scope
from pdgl.dsl.tensors import Numbers, as_index, copy_numbers, is_live
from pdgl.ir import Error
from pdgl.ir.arrays import Ints


class Precedence(IntEnum):
    """Whose type and device the real values of a model take: those of the highest that it holds."""

    LITERAL = 0
    FUNCTION = 1
    TENSOR = 2
    MODULE = 3


def grid_of(leading: tuple[int, ...]) -> Ints:
    """The slot at each place along some leading axes."""
    return np.arange(math.prod(leading)).reshape(leading)


def reach_of(index: tuple[Any, ...] | None) -> tuple[int, ...]:
    """The leading axes that hold every place that `index` picks."""
    parts = [np.asarray(part) for part in index or ()]
    return tuple(max(1, int(part.max()) + 1) for part in parts if part.dtype.kind in "iu")


class Cpd(Operand, Holder):
    """What an arc claims. A cpd on several arcs shares its parameters among them."""

    # In the order in which they are called: an arrow calls `scope` and then `attach`, once; each
    # solve calls `lower`; the bridge calls `log_tensor`; and control calls `movable`.

    __iter__ = None  # Or Python would iterate by indexing, for ever.

    name: str | None
    default_beta = 1.0
    default_alpha = 1.0
    is_factor = False
    holds_batch = False
    """Whether its numbers for the rows of data are for just those at hand."""
    leading: tuple[int, ...] = ()
    """The axes of its numbers that run over the members of a family."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.__dict__["name"] = _checked_name(name)

    if TYPE_CHECKING:  # `m["study"].probs` is a tensor, which torch's own annotation would deny.

        def __getattr__(self, name: str) -> Any: ...

    def weighted(self, beta: Numbers | None = None, alpha: Numbers | None = None) -> "Use":
        """One use of this cpd, with confidence β in its numbers and α in the dependence."""
        return as_use(self).weighted(beta, alpha)

    def __getitem__(self, index: Any) -> "Use":
        """On an arc, each member's parameters. In a mask, part of a family."""
        return as_use(self)[index]

    def scope(self, sources: End, targets: End) -> Scope:
        """The variables of a new arc between these ends."""
        return Scope.joint(sources, targets)

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        """Complete a new arc with what this cpd says of its variables."""
        if index is not None:
            raise Error(f"{arc.name} is one joint arc, so it takes no index.")
        return arc

    def lower(self, arc: Arc) -> ir.Cpd:
        """The present numbers, in the state order of the model that holds `arc`."""
        raise NotImplementedError

    def stated(self, arc: Arc) -> ir.Cpd:
        """The cpd as `to_ir` gives it, and as a file would state it."""
        return self.lower(arc)

    def movable(self) -> list[nn.Parameter]:
        """The parameters that control moves. Numbers may have to become parameters first."""
        return list(self.parameters())

    def can_move(self) -> bool:
        """Whether control has anything to move. Unlike `movable`, it recasts no numbers."""
        held = [part for part in self.modules() if isinstance(part, Quantity)]
        return any(part.can_move() for part in held) if held else bool(self.movable())

    def typical(self) -> tuple[Precedence, Tensor] | None:
        """A tensor with the type and device of its real numbers, if it has any."""
        return None

    def stands_for(self, key: object) -> bool:
        """Whether it was made from `key`, which a mask may then name it by."""
        return False

    @cached_property
    def slot_grid(self) -> Ints:
        """The slot at each place along `leading`. A slot is one member's worth of numbers."""
        return grid_of(self.leading)

    def needs_gradient(self) -> bool:
        """Whether `log_tensor` requires one. A function gets its own from a solution's `loss`."""
        return False

    def log_tensor(self, arc: Arc) -> Tensor:
        """The logs that a solution's `slope` is taken against, as a function of the parameters."""
        raise NotImplementedError

    def __repr__(self) -> str:
        """One line, without the modules inside, since messages show it."""
        return f"{type(self).__name__}({self.extra_repr()})"

    def extra_repr(self) -> str:
        return "" if self.name is None else f"name={self.name!r}"


@dataclass(frozen=True, eq=False)
class Use(Operand):
    """A cpd with the confidences and the index of one use. In a mask it stands for its cpd."""

    __iter__ = None

    cpd: Cpd
    beta: Confidence
    alpha: Confidence
    name: str | None
    index: tuple[Any, ...] | None = None

    def weighted(self, beta: Numbers | None = None, alpha: Numbers | None = None) -> "Use":
        return replace(
            self,
            beta=self.beta if beta is None else _confidence(beta, "beta"),
            alpha=self.alpha if alpha is None else _confidence(alpha, "alpha"),
        )

    def __getitem__(self, index: Any) -> "Use":
        if self.index is not None:
            raise Error(f"{self!r} has an index already. Write p[i, j], not p[i][j].")
        return Use(self.cpd, self.beta, self.alpha, self.name, as_index(index))

    @property
    def probs(self) -> Tensor:
        """The cpd's, or those that the index picks from its leading axes."""
        probs: Any = self.cpd.probs
        return probs[self.index] if self.index is not None and self.cpd.leading else probs

    def __repr__(self) -> str:
        return f"{self.cpd!r}{'' if self.index is None else '[…]'}"


def as_use(cpd: Cpd | Use) -> Use:
    """A use as it is, or a cpd with its default confidences."""
    if isinstance(cpd, Use):
        return cpd
    if not isinstance(cpd, Cpd):
        raise Error(f"Expected a cpd, such as Table([0.7, 0.3]), not {kind_of(cpd)}.")
    return Use(cpd, cpd.default_beta, cpd.default_alpha, cpd.name)


def hard(cpd: Cpd | Use) -> Use:
    """One use of `cpd` with β = inf: the joint distribution must agree with it."""
    return as_use(cpd).weighted(beta=math.inf)


class Guide(Cpd):
    """A hard arc with α = 0, which approximates and asserts no mechanism.

    `Guide()` is the exact posterior of its targets until `run` fits it, and from then on the
    posterior of the model as it was at that step. `Guide(p)` is one such use of `p`, which is a cpd
    or anything that `cpd` takes.
    """

    default_beta, default_alpha = math.inf, 0.0
    restore: Restore
    """Lent by the model while it loads a state."""

    def __new__(cls, cpd: Any = None, *, name: str | None = None) -> Any:
        if cpd is None:
            return super().__new__(cls)
        if not isinstance(cpd, Operand) and (callable(cpd) or isinstance(cpd, Distribution)):
            cpd = import_module("pdgl.dsl.functions").cpd(cpd)  # It imports this module.
        use = hard(cpd).weighted(alpha=0)
        return replace(use, name=_checked_name(name) or use.name)

    def __init__(self, cpd: Any = None, *, name: str | None = None) -> None:
        super().__init__(name)
        self.posterior = ir.Guide()

    def reset(self) -> None:
        """Forget the fit, and be the exact posterior again."""
        self.posterior = ir.Guide()

    def lower(self, arc: Arc) -> ir.Cpd:
        return self.posterior

    def can_move(self) -> bool:
        return True

    def get_extra_state(self) -> Tensor:
        return pack(self.posterior)

    def set_extra_state(self, state: Tensor) -> None:
        self.posterior = unpack(state, vars(self).pop("restore", None))


def _checked_name(name: str | None) -> str | None:
    if name is not None and not (isinstance(name, str) and name):
        raise Error(f"A cpd's name must be some text, not {name!r}.")
    return name


def _confidence(value: Any, what: str) -> Confidence:
    if type(value) is float or is_live(value):
        return value
    numbers = copy_numbers(value, what)
    return numbers if numbers.ndim else float(numbers)
