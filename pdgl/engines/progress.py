"""How long work tells a front end where it has got to. The library itself prints nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, float, float | None], None]
"""Called with a task's name, the work done and the total, if that is known."""

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Send the reports made in this block to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(task: str, done: float, total: float | None = None) -> None:
    if (watcher := _watcher.get()) is not None:
        watcher(task, done, total)
