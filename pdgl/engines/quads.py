"""Four doubles as one value in a kernel, with + − * / lane by lane.

The compiler vectorises only long loops. A loop over the states of a variable is short, so such a
kernel pads its arrays to whole quads and takes one at a time. Each function has the body that plain
Python runs, and then the instructions that numba emits in its place, which check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from pdgl.ir.arrays import Floats

LANES = 4


class _Quad(types.Type):  # type: ignore[misc]
    pass


_QUAD, _VECTOR, _RUN = _Quad("Quad"), ir.VectorType(ir.DoubleType(), LANES), types.float64[::1]
register_model(_Quad)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def padded(count: Any) -> Any:
    """The length of the fewest quads that hold `count` numbers."""
    return -(-count // LANES) * LANES


def load(array: Floats, at: int) -> Any:
    return array[at : at + LANES].copy()


def store(array: Floats, at: int, quad: Any) -> None:
    array[at : at + LANES] = quad


def spread(number: float) -> Any:
    return np.full(LANES, number)


def total(quad: Any) -> float:
    return float(quad.sum())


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


def _address(builder: Any, array: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(array, [at]), _VECTOR.as_pointer())


def _shuffled(builder: Any, quad: Any, lanes: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes)
    return builder.shuffle_vector(quad, quad, order)


def _load(builder: Any, array: Any, at: Any) -> Any:
    return builder.load(_address(builder, array, at), align=8)


def _store(builder: Any, array: Any, at: Any, quad: Any) -> None:
    builder.store(quad, _address(builder, array, at), align=8)


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return _shuffled(builder, first, [0] * LANES)


def _total(builder: Any, quad: Any) -> Any:
    for lanes in [2, 3, 2, 3], [1, 1, 1, 1]:
        quad = builder.fadd(quad, _shuffled(builder, quad, lanes))
    return builder.extract_element(quad, ir.IntType(32)(0))


_compile(load, _QUAD(_RUN, types.intp), _load)
_compile(store, types.void(_RUN, types.intp, _QUAD), _store)
_compile(spread, _QUAD(types.float64), _spread)
_compile(total, types.float64(_QUAD), _total)
for _name, _emit in {
    "add": ir.IRBuilder.fadd,
    "sub": ir.IRBuilder.fsub,
    "mul": ir.IRBuilder.fmul,
    "truediv": ir.IRBuilder.fdiv,
}.items():
    for _operator in getattr(operator, _name), getattr(operator, f"i{_name}"):
        _compile(_operator, _QUAD(_QUAD, _QUAD), _emit)
