"""`@kernel`: numba's compiler, with a disk cache that follows callees in other files."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.core.types.misc import unliteral

from pdgl.engines.compiler import EntryCompiler, RoutineCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    # Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile `function` on its first call. Dividing by 0 gives inf or NaN, as in NumPy."""
    if numba.config.DISABLE_JIT:
        return function
    _fingerprint(function.__module__)  # Now, while the file is the one that was imported.
    return _Kernel(function, targetoptions=_OPTIONS, pipeline_class=EntryCompiler)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """A kernel as Python calls it."""

    @cached_property
    def _routine(self) -> "_Routine":
        options = {**_OPTIONS, "no_cpython_wrapper": True}
        return _Routine(self.py_func, targetoptions=options, pipeline_class=RoutineCompiler)

    @property
    def _numba_type_(self) -> Any:
        return self._routine._numba_type_

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, suppress(RuntimeError):  # No folder is writable: keep nothing.
            if not self.overloads:
                self._cache = _Cache(self.py_func)
        return super().compile(signature)


class _Routine(CPUDispatcher):  # type: ignore[misc]
    """A kernel as other kernels call it. A constant argument does not get a copy of its own."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        keywords = {name: unliteral(kind) for name, kind in dict(keywords).items()}
        return super().get_call_template(tuple(map(unliteral, arguments)), keywords)


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        chosen = numba.config.CACHE_DIR
        root = Path(chosen or Path(__file__).with_name("__pycache__"))
        numba.config.CACHE_DIR = str(root / _fingerprint(function.__module__))
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_DIR = chosen

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Machine code needs numba's runtime alone. numba would first import all its compiler."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


@cache
def _fingerprint(name: str) -> str:
    """A digest of a module's source, and of each module whose kernels or engine code it uses."""
    module = sys.modules[name]
    digest = hashlib.sha256(Path(str(module.__file__)).read_bytes())
    used = {
        home
        for value in vars(module).values()
        if (home := str(getattr(value, "__module__", ""))).startswith(f"{__package__}.")
        or isinstance(value, _Kernel)
    }
    for home in sorted(used - {name}):
        digest.update(_fingerprint(home).encode())
    return digest.hexdigest()[:16]


class _Announcer(event.Listener):  # type: ignore[misc]
    """Explains the pause, once."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("pdgl."):
            self.said = True
            print("pdgl: compiling kernels; later runs will reuse them.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
