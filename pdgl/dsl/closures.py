"""What a plain function refers to, such as modules, and copies that refer to others."""

import dis
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial, reduce
from importlib import import_module
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

_LIBRARIES = "torch", "pyro", "numpy", "pdgl"
_LARGEST_CONTAINER = 1000

_Path = tuple[str, list[tuple[bool, Any]]]
"""A name, then steps: each a constant subscript (True) or an attribute (False)."""


def referred(value: Any, seen: dict[Any, Any] | None = None) -> Iterator[nn.Module | nn.Parameter]:
    """What `value` is, holds or names. Of `self.encoder(x)` that is the encoder, and not `self`."""
    seen = {} if seen is None else seen
    key = (id(value.__func__), id(value.__self__)) if isinstance(value, MethodType) else id(value)
    if key in seen:
        return
    seen[key] = value  # Held, so that its id stays its own.
    parts: list[Any] = []
    if isinstance(value, nn.Module | nn.Parameter):
        yield value
    elif isinstance(value, list | tuple | dict) and len(value) <= _LARGEST_CONTAINER:
        parts = list(value.values() if isinstance(value, dict) else value)
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, MethodType) and is_users(value.__func__):
        parts = _named(value.__func__, {value.__code__.co_varnames[0]: value.__self__})
    elif isinstance(value, MethodType):
        parts = [value.__self__] * isinstance(value.__self__, nn.Module)
    elif is_users(value):
        parts = _named(value, {})
    elif not isinstance(value, type) and is_users(
        call := inspect.getattr_static(value, "__call__", None)
    ):
        parts = [MethodType(call, value)]
    for part in parts:
        yield from referred(part, seen)


def values_read(
    function: Any, ends: tuple[type, ...], with_state: bool, *given: Any
) -> Iterator[Any]:
    """What `function` names. Its *state* is what it assigns or appends to, such as a count or a
    log. A value of a type in `ends` is taken whole. `given` are its first arguments."""
    code = function.__code__
    scope = _scope(function) | dict(zip(code.co_varnames, given, strict=False))
    for name, steps in _paths(code):
        is_state = not _written_to(code).isdisjoint([name, *(key for _, key in steps)])
        if name in scope and (with_state or not is_state):
            value = scope[name]
            while steps and isinstance(value, ModuleType | type) and not steps[0][0]:
                value, steps = inspect.getattr_static(value, steps[0][1], None), steps[1:]
            yield _followed(value, steps, ends)


@lru_cache(1024)
def _written_to(code: CodeType) -> set[str]:
    stores = "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"
    return {"append", *(s.argval for s in dis.get_instructions(code) if s.opname in stores)}


def portable(value: Any, seen: frozenset[int] = frozenset()) -> Any:
    """What to copy or pickle in place of `value`, so that its copy uses the copied modules."""
    if not is_users(value) or id(value) in seen:
        return value
    scope = _scope(value)
    paths = [path for path in _paths(value.__code__) if path[0] in scope]
    used = {name for name, steps in paths if _holds_module(_followed(scope[name], steps))}
    return _Call(
        _rebound,
        _Declared(value),
        {name: portable(scope[name], seen | {id(value)}) for name in used},
    )


def _holds_module(value: Any) -> bool:
    """Whether it refers to any module or parameter."""
    return next(referred(value), None) is not None


class _Call:
    """Its copy is the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class _Declared:
    """A function as it was written. Pickle finds it by name, which a decorator gave to its cpd."""

    def __init__(self, function: FunctionType) -> None:
        self._function = vars(function).get("_original", function)

    def __deepcopy__(self, memo: dict[int, Any]) -> FunctionType:
        return self._function

    def __reduce__(self) -> tuple[Any, ...]:
        place = self._function.__module__, self._function.__qualname__
        with suppress(AttributeError):
            if place[0] in sys.modules and _decorated(*place) is self._function:
                return _decorated, place
        return _rebound, (self._function, {})


def _decorated(module: str, name: str) -> Any:
    return reduce(getattr, [*name.split("."), "function"], import_module(module))


def _rebound(function: FunctionType, names: Mapping[str, Any]) -> FunctionType:
    """`function`, with new values for some of its free variables, defaults and globals."""
    if not names:
        return function
    code, defaults = function.__code__, function.__defaults__ or ()
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    optional = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
    outer = {k: v for k, v in names.items() if k not in code.co_freevars + code.co_varnames}
    made = FunctionType(
        code,
        function.__globals__ | outer if outer else function.__globals__,
        function.__name__,
        tuple(names.get(name, old) for name, old in zip(optional, defaults, strict=True)),
        tuple(CellType(names[name]) if name in names else cell for name, cell in cells),
    )
    made.__kwdefaults__ = {k: names.get(k, v) for k, v in (function.__kwdefaults__ or {}).items()}
    vars(made).update(vars(function), _original=function)
    return made


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def is_users(value: Any) -> bool:
    """Whether it is a plain function whose code is the user's, and so is worth looking into."""
    if not isinstance(value, FunctionType):
        return False
    module = value.__module__ or ""
    return (
        hasattr(value, "__wrapped__")
        or not is_library(module)
        or module.startswith("pdgl.algorithms.")  # They are programs like any user's.
    )


def _scope(function: FunctionType) -> dict[str, Any]:
    """The values that the function's names have before it is called."""
    code = function.__code__
    own = code.co_varnames + code.co_cellvars + code.co_freevars
    names = {name for name, _ in _paths(code)} - set(own)
    scope = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            scope[name] = cell.cell_contents
    optional = reversed(code.co_varnames[: code.co_argcount])
    scope.update(zip(optional, reversed(function.__defaults__ or ()), strict=False))
    return scope | (function.__kwdefaults__ or {})


def _named(function: Any, given: dict[str, Any]) -> list[Any]:
    """The end of each path in the function's code. `given` has values for more of its names."""
    scope = _scope(function) | given
    paths = _paths(function.__code__)
    return [_followed(scope[name], steps) for name, steps in paths if name in scope]


def _followed(value: Any, steps: list[tuple[bool, Any]], ends: Any = nn.Parameter) -> Any:
    """The end of a path, found without running the user's code. None if it leads to nothing."""
    for is_subscript, key in steps:
        if isinstance(value, ends):
            break
        if isinstance(value, ModuleType | type):
            return None
        if is_subscript:
            if not isinstance(value, list | tuple | dict | nn.Module):
                return None
            with suppress(LookupError, TypeError):
                value = value[key]  # type: ignore[index]
        elif isinstance(value, list | tuple | dict) and not hasattr(value, "_fields"):
            break
        else:
            value = _attribute(value, key)
    return value


def _attribute(owner: Any, name: str) -> Any:
    """`getattr` that runs no code. A property comes as its method, and a constrained parameter
    as the module that holds it."""
    if isinstance(owner, nn.Module):
        held = owner._modules | owner._parameters
        if name in held:
            return held[name]
        if f"{name}_unconstrained" in held or name in getattr(owner, "parametrizations", ()):
            return owner
    if isinstance(owner, tuple):
        return getattr(owner, name, None)
    found = inspect.getattr_static(owner, name, None)
    method: Any = found.fget if isinstance(found, property) else found
    is_bound = isinstance(method, FunctionType) and name not in getattr(owner, "__dict__", ())
    return MethodType(method, owner) if is_bound else found


@lru_cache(1024)
def _paths(code: CodeType) -> list[_Path]:
    """Each name that the code loads, with the attributes and constant subscripts that follow it."""
    paths: list[_Path] = []
    steps: list[tuple[bool, Any]] | None = None
    constants: list[Any] = []
    for step in dis.get_instructions(code):
        operation, argument = step.opname, step.argval
        if operation.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "STORE_FAST_LOAD")):
            for name in argument if isinstance(argument, tuple) else [argument]:
                paths.append((name, steps := []))
            constants = []
        elif steps is None or operation == "EXTENDED_ARG":
            continue
        elif operation in ("LOAD_ATTR", "LOAD_METHOD") and not constants:
            steps.append((False, argument))
        elif operation in ("LOAD_CONST", "LOAD_SMALL_INT") and not constants:
            constants = [argument]
        elif constants and (operation == "BINARY_SUBSCR" or step.argrepr == "[]"):
            steps.append((True, constants.pop()))
        else:
            steps = None
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return paths + [
        path for each in inner for path in _paths(each) if path[0] not in each.co_varnames
    ]
