"""`@kernel`: numba's compiler, with a disk cache that follows callees in other files."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile `function` on its first call. Dividing by 0 gives inf or NaN, as in NumPy."""
    compiled = numba.njit(function, error_model="numpy", fastmath=_FAST_MATH, nogil=True)
    if numba.config.DISABLE_JIT:
        return function
    chosen = numba.config.CACHE_DIR
    root = Path(chosen or Path(__file__).with_name("__pycache__"))
    numba.config.CACHE_DIR = str(root / _fingerprint(function.__module__))
    try:
        with suppress(RuntimeError):  # No folder is writable: compile in each process.
            compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = chosen
    return compiled


@cache
def _fingerprint(name: str) -> str:
    """A digest of a module's source and that of the modules of this package that it uses."""
    module = sys.modules[name]
    digest = hashlib.sha256(Path(str(module.__file__)).read_bytes())
    for used in sorted({str(getattr(value, "__module__", "")) for value in vars(module).values()}):
        if used != name and used.startswith(f"{__package__}."):
            digest.update(_fingerprint(used).encode())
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
