"""The value of an expression from a file. Every tensor has the same number of leading axes."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pdgl.ir.formulas import (
    ELEMENTWISE,
    Call,
    Chain,
    Constant,
    Expression,
    Input,
    Parameter,
    Pick,
    Position,
)

_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}
_ON_LAST_AXES: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: softplus if name == "softplus" else getattr(torch, name) for name in ELEMENTWISE},
    "negative": torch.negative,
    "diag": torch.diag_embed,
    "softmax": lambda vector: vector.softmax(-1),
}


def padded(value: Tensor, lead: int, axes: int) -> Tensor:
    """`value` with axes of length 1 after its leading ones, up to `axes` in all."""
    return value.reshape(value.shape[:lead] + (1,) * (axes - value.ndim) + value.shape[lead:])


@dataclass(frozen=True)
class Arithmetic:
    """`inputs` are the arc's values, each with `lead` leading axes, and `numbers` has the number of
    each state of the finite ones. The reader of the file has checked all other shapes."""

    inputs: Sequence[Tensor]
    numbers: Mapping[int, Any]
    params: Mapping[Parameter, Tensor]
    slots: Tensor | None
    lead: int
    like: Tensor

    def value(self, expression: Expression) -> Tensor:
        match expression:
            case Parameter():
                return self._fixed(self.params[expression])
            case Constant(value):
                return self._fixed(torch.tensor(value))
            case Input(place) if place in self.numbers:
                return torch.tensor(self.numbers[place]).to(self.like)[self.inputs[place]]
            case Input(place):
                return self.inputs[place].to(self.like)
            case Pick(base, subscripts):
                found = self.value(base)
                for axis, subscript in reversed(list(enumerate(subscripts, self.lead))):
                    found = self._picked(found, axis, subscript)
                return found
            case Chain(operators, (first, *rest)):
                found = self.value(first)
                for sign, operand in zip(operators, rest, strict=True):
                    found = self._combined(sign, found, self.value(operand))
                return found
        assert isinstance(expression, Call)
        return self._called(expression.function, [*map(self.value, expression.arguments)])

    def _fixed(self, value: Tensor) -> Tensor:
        return value.to(self.like)[(None,) * self.lead]

    def _called(self, function: str, arguments: list[Tensor]) -> Tensor:
        if function == "vector":
            return torch.stack(torch.broadcast_tensors(*arguments), self.lead)
        (value,) = arguments
        if function in _ON_LAST_AXES:
            return _ON_LAST_AXES[function](value)
        numbers = value.reshape(*value.shape[: self.lead], -1)
        return numbers.sum(-1) if function == "sum" else numbers.mean(-1)

    def _combined(self, sign: str, left: Tensor, right: Tensor) -> Tensor:
        if sign == "@":
            rows, columns = "i" * (left.ndim - self.lead - 1), "k" * (right.ndim - self.lead - 1)
            return torch.einsum(f"...{rows}j,...j{columns}->...{rows}{columns}", left, right)
        axes = max(left.ndim, right.ndim)
        return _OPERATORS[sign](padded(left, self.lead, axes), padded(right, self.lead, axes))

    def _picked(self, base: Tensor, axis: int, subscript: int | slice | Position) -> Tensor:
        if not isinstance(subscript, Position):
            return base[(*[slice(None)] * axis, subscript)]
        index = self.slots if subscript.place is None else self.inputs[subscript.place]
        assert index is not None
        batch = [
            torch.arange(size, device=base.device).reshape(-1, *[1] * (self.lead - 1 - i))
            for i, size in enumerate(base.shape[: self.lead])
        ]
        return base.movedim(axis, self.lead)[(*batch, index.to(base.device))]
