"""What all cpds share, one use of a cpd, and the two cpds that hold no numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn
from torch.distributions import Distribution

from pdgl import ir
from pdgl.dsl.arcs import Arc, Confidence
from pdgl.dsl.cells import Column
from pdgl.dsl.fits import pack, unpack
from pdgl.dsl.operands import Operand, kind_of
from pdgl.dsl.quantities import Quantity
from pdgl.dsl.reals import Cut, check_values, cuts_of, floating, numbers_of
from pdgl.dsl.states import Spellings, State
from pdgl.dsl.tensors import (
    Holder,
    Numbers,
    as_index,
    copy_numbers,
    copyable,
    holds_live,
    is_live,
    stacked,
)
from pdgl.dsl.variables import End, Scope, by_member
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.errors import listed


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

    __iter__ = None  # Or Python would iterate by indexing, for ever.

    name: str | None
    default_beta = 1.0
    default_alpha = 1.0
    is_factor = False
    leading: tuple[int, ...] = ()
    """The axes of its numbers that run over the members of a family."""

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

    def stated(self, arc: Arc) -> ir.Cpd:
        """The cpd as `to_ir` gives it, and as a file would state it."""
        return self.lower(arc)

    def movable(self) -> list[nn.Parameter]:
        """The parameters that control moves. Numbers may have to become parameters first."""
        return list(self.parameters())

    def typical(self) -> tuple[Precedence, Tensor] | None:
        """A tensor with the type and device of its real numbers, if it has any."""
        return None

    def stands_for(self, key: object) -> bool:
        """Whether it was made from `key`, which a mask may then name it by."""
        return False

    @cached_property
    def slot_grid(self) -> Ints:
        return grid_of(self.leading)

    def needs_gradient(self) -> bool:
        return False

    def log_tensor(self, arc: Arc) -> Tensor:
        """The logs that a solution's `slope` is taken against, as a function of the parameters."""
        raise NotImplementedError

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
    """An observation: a value, a value for each target, or a dict by variable. It is hard.

    The values of real targets are its parameters.
    """

    default_beta = math.inf

    def __init__(
        self,
        value: State | Sequence[Any] | Mapping[Any, Any] | pd.Series | np.ndarray | Tensor,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        given: Any
        if isinstance(value, Mapping | pd.Series):
            given = {str(getattr(key, "name", key)): part for key, part in by_member(value)}
        else:
            given = value
        self.__dict__.update(given=_snapshot(given), cuts=[], states={})
        if isinstance(value, Tensor) and value.is_floating_point():
            self.real0 = Quantity(value)  # Now, for optimisers, `requires_grad_` and `to`.

    @staticmethod
    def from_ir(cpd: ir.Point, targets: Sequence[Variable], name: str) -> "Point":
        values: list[Any] = [v.states[s] for v, s in zip(targets, cpd.states.tolist(), strict=True)]
        for columns, numbers, _ in cpd.reals:
            for column, number in zip(columns.tolist(), numbers, strict=True):
                values[column] = number
        if not cpd.reals:
            return Point(values, name=name)
        return Point({v.name: value for v, value in zip(targets, values, strict=True)}, name=name)

    @property
    def value(self) -> Any:
        """A tensor for like real targets, a list of states, or a dict by variable."""
        parts: Any = list(self._modules.values())
        if len(parts) == 1 and not self.states:
            return parts[0].read()
        if not parts:
            return self._listed()
        return self.states | {
            target.name: numbers
            for cut, part in zip(self.cuts, parts, strict=True)
            for target, numbers in zip(cut.targets, cut.shaped(part.read()), strict=True)
        }

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        arc, targets = super().attach(arc, scope, index), scope.variables[scope.source_count :]
        if isinstance(self.given, dict) and self.given.keys() != {v.name for v in targets}:
            raise Error(
                f"{arc.name} gives states for {listed(self.given)}, but its targets are "
                f"{listed(target.name for target in targets)}. Give one for each, and no more."
            )
        if self.cuts or any(target.space for target in targets):
            return self._attach_reals(arc, targets, scope)
        self._modules.clear()
        if isinstance(values := self._listed(), dict):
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
        return arc.but(observed=ir.Point(np.array(states, dtype=np.int64)))

    def lower(self, arc: Arc) -> ir.Cpd:
        assert isinstance(arc.observed, ir.Point)
        if arc.reading is None:
            return arc.observed
        reals = []
        parts: Any = self._modules.values()
        for cut, part in zip(arc.reading, parts, strict=True):
            values = cut.shaped(part.read())
            check_values(arc.name, values[None], cut.targets, is_data=False)
            reals.append(ir.Reals(cut.columns, values))
        return ir.Point(arc.observed.states, tuple(reals))

    def movable(self) -> list[nn.Parameter]:
        parts: Any = self._modules.values()
        return [parameter for part in parts for parameter in part.movable()]

    def typical(self) -> tuple[Precedence, Tensor] | None:
        if not self.cuts:
            return None
        precedence = Precedence.TENSOR if self._from_tensor else Precedence.LITERAL
        return precedence, self.real0.stored()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"given": _snapshot(self.given, copyable)}

    def _listed(self) -> Any:
        given = self.given.numpy(force=True) if isinstance(self.given, Tensor) else self.given
        if isinstance(given, dict):
            return given
        return list(np.ravel(given if isinstance(given, np.ndarray) else np.array(given, object)))

    def _attach_reals(self, arc: Arc, targets: list[Variable], scope: Scope) -> Arc:
        blocks = self._blocks(arc.name, targets)
        states, reals, named = np.zeros(len(targets), dtype=np.int64), [], {}
        for cut in cuts_of(arc.name, blocks, targets, scope.arrays):
            if cut.is_real:
                reals.append(cut)
            else:
                (target,) = cut.targets
                state = Spellings(target).position(cut.of(blocks)[0], f"{arc.name}: ")
                states[cut.columns], named[target.name] = state, target.states[state]
        if not self.cuts:
            self._keep(arc.name, reals, blocks)
            self.__dict__.update(cuts=reals, states=named)
        elif list(map(_place, reals)) != list(map(_place, self.cuts)):
            raise Error(f"{arc.name} was made for other kinds of variable. Use a second Point.")
        return arc.but(observed=ir.Point(states), reading=reals)

    def _blocks(self, name: str, targets: list[Variable]) -> list[Column]:
        """The value as one row of data."""
        given = self.given
        if isinstance(given, dict):
            return [(key, _as_row(name, part)) for key, part in given.items()]
        unlike = len({target.space for target in targets}) > 1
        if (
            isinstance(given, list)
            and len(given) == len(targets) > 1
            and (unlike or holds_live(given))
        ):
            return [(None, _as_row(name, part)) for part in given]
        return [(None, _as_row(name, given))]

    def _keep(self, name: str, cuts: list[Cut], blocks: list[Column]) -> None:
        given = self.given
        written = list(given.values()) if isinstance(given, dict) else given
        written = written if len(blocks) > 1 or isinstance(given, dict) else [given]
        self._from_tensor = any(isinstance(p, Tensor) and p.is_floating_point() for p in written)
        parts: list[Any] = []
        for cut in cuts:
            numbers = floating(numbers_of(name, cut, blocks))
            check_values(name, cut.shaped(numbers, 1), cut.targets, is_data=False)
            own = written[cut.blocks[0]]
            if not cut.is_whole:
                parts.append(Quantity(cut.shaped(numbers)))
            elif own is given and self._modules:
                parts.append(self.real0)
            else:
                parts.append(Quantity(own if is_live(own) else numbers[0]))
        self._modules.clear()
        for i, (cut, part) in enumerate(zip(cuts, parts, strict=True)):
            part.support = getattr(cut.targets[0].space, "constraint", None)
            self.add_module(f"real{i}", part)


def _place(cut: Cut) -> tuple[Any, ...]:
    return cut.blocks, cut.span, len(cut.targets), cut.targets[0].space


def _snapshot(given: Any, live: Any = lambda tensor: tensor) -> Any:
    """A copy of all in it but the tensors with gradients, which go through `live`."""
    if isinstance(given, dict):
        return {key: _snapshot(part, live) for key, part in given.items()}
    if isinstance(given, list | tuple):
        return [_snapshot(part, live) for part in given]
    if isinstance(given, Tensor):
        return live(given) if is_live(given) else given.clone()
    return given.copy() if isinstance(given, np.ndarray) else given


def _as_row(name: str, value: Any) -> Any:
    if holds_live(value):
        value = stacked(value, f"The value of {name}")
    return (value if isinstance(value, Tensor | np.ndarray) else np.array(value, object))[None]


class Guide(Cpd):
    """A hard arc with α = 0, which approximates and asserts no mechanism.

    `Guide()` is the exact posterior of its targets until `run` fits it, and from then on the
    posterior of the model as it was at that step. `Guide(p)` is one such use of `p`, which is a cpd
    or anything that `cpd` takes.
    """

    default_beta, default_alpha = math.inf, 0.0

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
