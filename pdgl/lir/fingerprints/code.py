"""What tells one of the user's functions from another: its code, and the values that it reads."""

import dis
import inspect
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.distributions import Distribution, Transform
from torch.distributions.utils import lazy_property

from pdgl.dsl.closures import is_library, is_users, values_read
from pdgl.lir.fingerprints.digests import ARRAYS, digest

Kinds = tuple[type, ...]
"""The kinds of value that count, of those that a function reads."""

FLOATS: Kinds = (float, np.floating)
NUMBERS: Kinds = (*FLOATS, *ARRAYS)
"""Whole numbers and text may differ between processes, as a rank or a device does."""
SCALARS: Kinds = (float, int, str, np.generic, np.ndarray)
"""For compiled code, which reads a tensor's numbers afresh, so that only its identity counts. It
would not keep up a function's own state, or its generators of random numbers, so those count."""
VALUES: Kinds = (*NUMBERS, *SCALARS)

_WHOLE = (*VALUES, Distribution, Transform)
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState


def code_digest(value: Any, kinds: Kinds) -> str:
    """Of a function or a module, and of all that it calls. Parameters and buffers are left out."""
    return digest(list(_facts(value, kinds, {})))


def _facts(value: Any, kinds: Kinds, seen: dict[Any, Any]) -> Iterator[Any]:
    if isinstance(value, VALUES):
        is_state = isinstance(value, nn.Parameter) or getattr(value, "requires_grad", False) is True
        if isinstance(value, kinds) and not is_state:
            yield value
        elif kinds is SCALARS and isinstance(value, Tensor):
            yield id(value)
        return
    if kinds is SCALARS and isinstance(owner := getattr(value, "__self__", value), _GENERATORS):
        yield owner.random() if isinstance(owner, random.SystemRandom) else pickle.dumps(owner)
        return
    is_method = isinstance(value, MethodType)
    key = (id(value.__func__), id(value.__self__)) if is_method else id(value)
    if value is None or key in seen:
        return
    seen[key] = value  # Held, so that its id stays its own.
    if isinstance(value, nn.Module):
        yield type(value).__name__, value.training, _settings(value)
    elif isinstance(function := value.__func__ if is_method else value, FunctionType):
        is_fixed = _is_fixed(function.__globals__.get("__name__"))
        yield function.__name__ if is_fixed else _written(function.__code__)
    elif callable(value):
        yield getattr(value, "__name__", type(value).__name__)
    elif kinds is SCALARS and isinstance(value, list | dict):
        yield len(value)
    for part in _parts(value, kinds is SCALARS):
        yield from _facts(part, kinds, seen)


def _parts(value: Any, with_state: bool) -> Iterable[Any]:
    ends = (*_WHOLE, *_GENERATORS) if with_state else _WHOLE
    if isinstance(value, nn.Module):
        own: list[Any] = [vars(kind).get("forward") for kind in type(value).__mro__]
        given = [part for part in vars(value).values() if inspect.isroutine(part)]
        return [*value.children(), *given, *(MethodType(f, value) for f in own if _is_followed(f))]
    if isinstance(value, list | tuple | dict):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType) and _is_followed(value.__func__):
        return values_read(value.__func__, ends, with_state, value.__self__)
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, FunctionType):
        return values_read(value, ends, with_state) if _is_followed(value) else ()
    if isinstance(value, type):
        return () if _is_fixed(value.__module__) else filter(_is_followed, vars(value).values())
    if isinstance(value, Distribution | Transform):
        lazy = [k for k in vars(value) if isinstance(getattr(type(value), k, 0), lazy_property)]
        caches = {*lazy, "_inv", "_cached_x_y"}
        return type(value), *(part for k, part in vars(value).items() if k not in caches)
    call: Any = inspect.getattr_static(value, "__call__", None)
    return [MethodType(call, value)] if _is_followed(call) else ()


def _is_fixed(module: str | None) -> bool:
    """Whether it is a library, which can be upgraded without making another model."""
    return is_library(module) or (module or "").partition(".")[0] in sys.stdlib_module_names


def _is_followed(function: Any) -> bool:
    """`pdgl.algorithms` and decorators hold the user's values."""
    return is_users(function) and (
        is_library(function.__module__) or not _is_fixed(function.__module__)
    )


def _settings(module: nn.Module) -> list[Any]:
    """Those of torch's own layers, such as a stride, whose code is not followed."""
    stated, is_fixed = getattr(module, "__constants__", ()), _is_fixed(type(module).__module__)
    own = vars(module).items()
    return sorted((k, v) for k, v in own if k in stated or (is_fixed and isinstance(v, float)))


@lru_cache(1024)
def _written(code: CodeType) -> str:
    """Comments, docstrings, layout and the names of its own variables do not count."""

    def operand(step: dis.Instruction) -> Any:
        if isinstance(step.argval, CodeType):
            return _written(step.argval)
        if isinstance(step.argval, frozenset):
            return sorted(map(repr, step.argval))
        return step.arg if step.opcode in dis.haslocal else repr(step.argval)

    steps = (step for step in dis.get_instructions(code) if step.opname != "NOP")
    return digest([(step.opname, operand(step)) for step in steps])
