"""A file's formulas as cpds, and its params as their parameters."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.arithmetic import Arithmetic, padded
from pdgl.dsl.distributions import Law
from pdgl.dsl.functional import Functional
from pdgl.dsl.modules import module_key
from pdgl.dsl.quantities import Quantity
from pdgl.dsl.scopes import Scope
from pdgl.dsl.supports import constraint_of
from pdgl.dsl.tensors import as_array
from pdgl.ir import Error, Variable
from pdgl.ir.errors import listed
from pdgl.ir.formulas import (
    Distribution,
    Input,
    Parameter,
    Position,
    parameters_of,
    state_numbers,
    with_parameters,
)
from pdgl.ir.states import same_states

KINDS = {"density": ir.Density, "deterministic": ir.Deterministic, "factor": ir.Potential}


class Param(Quantity):
    """A `param`. All the formulas that use it hold this one module."""

    def __init__(self, stated: Parameter) -> None:
        value, support = torch.tensor(stated.value), constraint_of(stated.support)
        if not support.check(value).all():
            message = f"The value of {stated.name} is outside its support, {stated.support}."
            raise Error(message, stated.where)
        super().__init__(value, support)
        self._stated = stated

    def stated(self) -> Parameter:
        """The same object for as long as the numbers stay the same, which keeps ties."""
        old, value = self._stated, as_array(self.read())
        if not np.array_equal(value, old.value):
            self._stated = Parameter(old.name, value.copy(), old.support)
        return self._stated


class Formula(Functional):
    """A distribution, a value or a log potential that a file states. `params` has its params."""

    flat = False

    def __init__(self, formula: ir.Formula, params: dict[Parameter, Param], name: str) -> None:
        """`params` holds the modules made so far, and gains those that are new."""
        super().__init__(name)
        self.kind, self._formula, self._stated = KINDS[formula.kind], formula, formula
        self._parameters_used = parameters_of([formula])
        self.parts: Any = nn.ModuleDict()
        for param in self._parameters_used:
            if param not in params:
                params[param] = Param(param)
            self.parts[module_key("param", param.name)] = params[param]
        nodes, variables = list(formula.nodes()), formula.variables
        self.leading = (formula.slots,) if Position(None) in nodes else ()
        self._varies = any(isinstance(node, Input | Position) for node in nodes)
        places = {node.place for node in nodes if isinstance(node, Input)}
        self._numbers = {i: state_numbers(variables[i]) for i in places if not variables[i].space}
        self._law: Law | None = None
        if isinstance(formula.body, Distribution):
            self._law = Law(formula.body, variables[-1], name, formula.where)
            trial = self._arithmetic(torch.zeros(1).long(), [*map(_zeros, variables[:-1])], 1)
            self._law.check(trial.value, trial.lead)

    @property
    def params(self) -> dict[str, Tensor]:
        """The present value of each param, by name."""
        return {param.name: value for param, value in self._read().items()}

    def forward(self, *values: Any) -> Any:
        """The result at these values, which all start with the same batch axes."""
        if self.leading:
            raise Error(f"{self.name} differs from member to member, so only a model can call it.")
        tensors = [torch.as_tensor(value) for value in values]
        lead = tensors[0].ndim - len(self._formula.variables[0].shape) if tensors else 0
        return self._at(None, lead, *tensors)

    def function_for(self, arc: Arc) -> Callable[..., Any]:
        slots = torch.as_tensor(arc.read_slots())[None, None] if self.leading else None
        return partial(self._at, slots, 3)

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        own = self._formula.variables
        if len(own) != len(scope.axes) or not all(map(_alike, own, scope.axes)):
            raise Error(
                f"{arc.name} is a formula for variables like {listed(v.name for v in own)}, so it "
                f"cannot serve {listed(v.name for v in scope.axes)}."
            )
        return super().attach(arc, scope, index)

    def is_affine(self, varying: Sequence[bool]) -> bool:
        return self._formula.is_affine(varying)

    def movable(self) -> list[nn.Parameter]:
        return [parameter for part in self.parts.values() for parameter in part.movable()]

    def stated(self, arc: Arc) -> ir.Cpd:
        present = [part.stated() for part in self.parts.values()]
        if present != parameters_of([self._stated]):
            values = dict(zip(self._parameters_used, present, strict=True))
            self._stated = with_parameters(self._formula, values)
        return self._stated

    def _read(self) -> Mapping[Parameter, Tensor]:
        values = (part.read() for part in self.parts.values())
        return dict(zip(self._parameters_used, values, strict=True))

    def _arithmetic(self, slots: Tensor | None, inputs: list[Tensor], lead: int) -> Arithmetic:
        lead = lead if self._varies else 0
        return Arithmetic(inputs, self._numbers, self._read(), slots, lead, self.like)

    def _at(self, slots: Tensor | None, lead: int, *values: Tensor) -> Any:
        arithmetic, body = self._arithmetic(slots, list(values), lead), self._formula.body
        lead = arithmetic.lead
        if isinstance(body, Distribution):
            assert self._law is not None
            return self._law.at(arithmetic.value, lead)
        value = arithmetic.value(body)
        shape = () if self.is_factor else self._formula.variables[-1].shape
        return padded(value, lead, lead + len(shape)).expand(value.shape[:lead] + shape)


def _zeros(variable: Variable) -> Tensor:
    return torch.zeros(1, *variable.shape, dtype=torch.float64 if variable.space else torch.int64)


def _alike(one: Variable, other: Variable) -> bool:
    if one.space and other.space:
        return one.space.shape == other.space.shape
    return not (one.space or other.space) and same_states(one.states, other.states)
