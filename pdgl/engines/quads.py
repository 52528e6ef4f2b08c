"""Four doubles as one value in a kernel, with + − * / lane by lane.

The compiler vectorises only long loops. A loop over the states of a variable is short, so such a
kernel pads its arrays to whole quads and takes one at a time. A *strip* is four quads, for sums
that would otherwise wait on each other. Each function has the body that plain Python runs, and then
the instructions that numba emits in its place, which check no bounds.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from pdgl.ir.arrays import Floats

LANES, STRIP = 4, 16


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes({count})")
        self.count = count


register_model(_Lanes)(lambda owner, kind: models.PrimitiveModel(owner, kind, _vector(kind.count)))
_RUN = types.float64[::1]


def padded(count: Any) -> Any:
    """The length of the fewest quads that hold `count` numbers."""
    return -(-count // LANES) * LANES


def load(array: Floats, at: int) -> Any:
    return array[at : at + LANES].copy()


def load_strip(array: Floats, at: int) -> Any:
    return array[at : at + STRIP].copy()


def store(array: Floats, at: int, quad: Any) -> None:
    array[at : at + len(quad)] = quad


def spread(number: float) -> Any:
    return np.full(LANES, number)


def spread_strip(number: float) -> Any:
    return np.full(STRIP, number)


def total(quad: Any) -> float:
    return float(quad.sum())


def larger(one: Any, other: Any) -> Any:
    return np.maximum(one, other)


def largest(quad: Any) -> float:
    return float(quad.max())


def _compile(function: Any, signature: Any, emit: Callable[..., Any]) -> None:
    """`emit` takes a builder and the arguments, with each array as the address of its numbers."""

    def lower(context: Any, builder: Any, _: Any, given: Any) -> Any:
        numbers = (
            context.make_array(kind)(context, builder, value).data if kind == _RUN else value
            for kind, value in zip(signature.args, given, strict=True)
        )
        return emit(builder, *numbers)

    template = type("Template", (ConcreteTemplate,), {"key": function, "cases": [signature]})
    infer_global(function)(template)
    lower_builtin(function, *signature.args)(lower)


def _vector(count: int) -> Any:
    return ir.VectorType(ir.DoubleType(), count)


def _address(builder: Any, array: Any, at: Any, count: int) -> Any:
    return builder.bitcast(builder.gep(array, [at]), _vector(count).as_pointer())


def _picked(builder: Any, quad: Any, lanes: Sequence[int]) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(quad, quad, order)


def _load(count: int, builder: Any, array: Any, at: Any) -> Any:
    return builder.load(_address(builder, array, at, count), align=8)


def _store(builder: Any, array: Any, at: Any, quad: Any) -> None:
    builder.store(quad, _address(builder, array, at, quad.type.count), align=8)


def _spread(count: int, builder: Any, number: Any) -> Any:
    first = builder.insert_element(_vector(count)(ir.Undefined), number, ir.IntType(32)(0))
    return _picked(builder, first, [0] * count)


def _larger(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", one, other), one, other)


def _reduced(combine: Callable[..., Any], builder: Any, quad: Any) -> Any:
    while half := quad.type.count // 2:
        quad = combine(builder, *(_picked(builder, quad, range(i, i + half)) for i in (0, half)))
    return builder.extract_element(quad, ir.IntType(32)(0))


_OPERATIONS = {
    (operator.add, operator.iadd): ir.IRBuilder.fadd,
    (operator.sub, operator.isub): ir.IRBuilder.fsub,
    (operator.mul, operator.imul): ir.IRBuilder.fmul,
    (operator.truediv, operator.itruediv): ir.IRBuilder.fdiv,
    (larger,): _larger,
}
for _count, _loader, _spreader in (LANES, load, spread), (STRIP, load_strip, spread_strip):
    _kind = _Lanes(_count)
    _compile(_loader, _kind(_RUN, types.intp), partial(_load, _count))
    _compile(store, types.void(_RUN, types.intp, _kind), _store)
    _compile(_spreader, _kind(types.float64), partial(_spread, _count))
    _compile(total, types.float64(_kind), partial(_reduced, ir.IRBuilder.fadd))
    _compile(largest, types.float64(_kind), partial(_reduced, _larger))
    for _operators, _emit in _OPERATIONS.items():
        for _operator in _operators:
            _compile(_operator, _kind(_kind, _kind), _emit)
