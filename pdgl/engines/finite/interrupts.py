"""Ctrl-C while compiled code runs."""

import _signal  # type: ignore[import-not-found]
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_shield = threading.Lock()  # held while the handler is in place, so that inner calls cost nothing


@contextmanager
def shielded() -> Iterator[None]:
    """Put Ctrl-C off while a kernel hands back its arrays: numba runs Python to do that, and
    crashes if it raises."""
    needed = not _shield.locked() and threading.current_thread() is threading.main_thread()
    if not needed or not callable(usual := _signal.getsignal(signal.SIGINT)):
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        if frame is not None and frame.f_globals.get("__name__") == "numba.core.serialize":
            threading.Timer(0.01, signal.raise_signal, [number]).start()
        else:
            usual(number, frame)

    # The `signal` module takes ten times as long, in trying to make each handler an enum.
    _signal.signal(signal.SIGINT, handle)
    try:
        with _shield:
            yield
    finally:
        _signal.signal(signal.SIGINT, usual)
