"""What all cpds share, one use of a cpd, and the two cpds that hold no numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from torch import Tensor, nn

from pdgl import ir
from pdgl.dsl.arcs import Arc, Confidence
from pdgl.dsl.fits import pack, unpack
from pdgl.dsl.operands import Operand, kind_of
from pdgl.dsl.states import Spellings, State
from pdgl.dsl.tensors import Numbers, as_index, copy_numbers, copyable, is_live
from pdgl.dsl.variables import End, Scope, by_member
from pdgl.ir import Error
from pdgl.ir.errors import listed


class Cpd(Operand, nn.Module):
    """What an arc claims. A cpd on several arcs shares its parameters among them."""

    __iter__ = None  # Or Python would iterate by indexing, for ever.

    name: str | None
    default_beta: ClassVar[float] = 1.0
    default_alpha: ClassVar[float] = 1.0

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.__dict__["name"] = _checked_name(name)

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

    def needs_gradient(self) -> bool:
        return False

    def log_tensor(self, arc: Arc) -> Tensor:
        """The logs that a solution's `slope` is taken against, as a function of the parameters."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_buffers": {key: copyable(t) for key, t in self._buffers.items()}}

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
    if isinstance(cpd, Use):
        return cpd
    if not isinstance(cpd, Cpd):
        raise Error(f"Expected a cpd, such as Table([0.7, 0.3]), not {kind_of(cpd)}.")
    return Use(cpd, cpd.default_beta, cpd.default_alpha, cpd.name)


def hard(cpd: Cpd | Use) -> Use:
    """One use of `cpd` with β = inf: the joint distribution must agree with it."""
    return as_use(cpd).weighted(beta=math.inf)


class Point(Cpd):
    """An observation: a state, a state for each target, or a dict by variable. It is hard."""

    default_beta = math.inf

    def __init__(
        self,
        value: State | Sequence[Any] | Mapping[Any, Any] | pd.Series | np.ndarray | Tensor,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        if isinstance(value, Tensor):
            value = value.numpy(force=True)
        self.value: Any
        if isinstance(value, Mapping | pd.Series):
            self.value = {str(getattr(key, "name", key)): state for key, state in by_member(value)}
        else:
            self.value = list(
                np.ravel(value if isinstance(value, np.ndarray) else np.array(value, object))
            )

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        targets, values = scope.variables[scope.source_count :], self.value
        if isinstance(values, dict):
            if values.keys() != {target.name for target in targets}:
                raise Error(
                    f"{arc.name} gives states for {listed(values)}, but its targets are "
                    f"{listed(target.name for target in targets)}. Give one for each, and no more."
                )
            values = [values[target.name] for target in targets]
        if len(values) != len(targets):
            raise Error(
                f"{arc.name} observes {len(targets)} variables but gives {len(values)} states. "
                "Give one state for each."
            )
        states = [
            Spellings(target).position(value, f"{arc.name}: ")
            for target, value in zip(targets, values, strict=True)
        ]
        observed = ir.Point(np.array(states, dtype=np.int64))
        return super().attach(arc, scope, index).but(observed=observed)

    def lower(self, arc: Arc) -> ir.Cpd:
        assert arc.observed is not None
        return arc.observed


class Guide(Cpd):
    """A hard arc with α = 0, which approximates and asserts no mechanism.

    `Guide()` is the exact posterior of its targets until `run` fits it, and from then on the
    posterior of the model as it was at that step. `Guide(p)` is one such use of the cpd `p`.
    """

    default_beta, default_alpha = math.inf, 0.0

    def __new__(cls, cpd: Cpd | Use | None = None, *, name: str | None = None) -> Any:
        if cpd is None:
            return super().__new__(cls)
        use = hard(cpd).weighted(alpha=0)
        return replace(use, name=_checked_name(name) or use.name)

    def __init__(self, cpd: Cpd | Use | None = None, *, name: str | None = None) -> None:
        super().__init__(name)
        self.posterior = ir.Guide()

    def reset(self) -> None:
        """Forget the fit, and be the exact posterior again."""
        self.posterior = ir.Guide()

    def lower(self, arc: Arc) -> ir.Cpd:
        return self.posterior

    def get_extra_state(self) -> Tensor:
        return pack(self.posterior)

    def set_extra_state(self, state: Tensor) -> None:
        self.posterior = unpack(state)


def _checked_name(name: str | None) -> str | None:
    if name is not None and not (isinstance(name, str) and name):
        raise Error(f"A cpd's name must be some text, not {name!r}.")
    return name


def _confidence(value: Any, what: str) -> Confidence:
    if type(value) is float or is_live(value):
        return value
    numbers = copy_numbers(value, what)
    return numbers if numbers.ndim else float(numbers)
