"""Observations, of finite and of real variables."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.cells import Column
from pdgl.dsl.cpds import Cpd, Precedence
from pdgl.dsl.quantities import Quantity
from pdgl.dsl.reals import Cut, check_values, cuts_of, floating, numbers_of
from pdgl.dsl.scopes import Scope
from pdgl.dsl.states import Spellings, State, numbered
from pdgl.dsl.tensors import (
    copyable,
    holds_live,
    is_live,
    stacked,
)
from pdgl.dsl.variables import by_member
from pdgl.ir import Error, Variable
from pdgl.ir.errors import listed


class Point(Cpd):
    """An observation: a value, a value for each target, or a dict by variable. It is hard.

    The values of real targets are its parameters.
    """

    default_beta = math.inf
    given: Any
    cuts: list[Cut]
    """The real targets of the first arc. Each cut's value is a submodule."""
    states: dict[str, str]
    """The states of its finite targets, if it has real ones too."""
    real0: Quantity

    def __init__(
        self,
        value: State | Sequence[Any] | Mapping[Any, Any] | pd.Series | np.ndarray | Tensor,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        given: Any = value
        if isinstance(value, Mapping | pd.Series):
            given = {str(getattr(key, "name", key)): part for key, part in by_member(value)}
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
            return parts[0].shown(parts[0].read()) if parts[0].is_free else parts[0].read()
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
        states = numbered(self.given, targets) or [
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
        """The states as they were given: a dict by variable, or else a flat list."""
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
        """Hold the value of each real cut as a `Quantity`: the user's own tensor, where it can."""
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
    """Equal for cuts that one stored value can serve."""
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
