"""The parts of a solve that no replay may skip: reading the model, and calling the user's code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, Protocol, TypeVar

Result = TypeVar("Result")

Role = Literal["reading", "rows", "code", "aside"]
"""A *reading* makes tensors of the model's numbers; one of *rows* has those of the data along each
tensor's second axis. *Code*, above all the user's, may do anything, and only compiling looks into
it. Work that is set *aside* has no bearing on later tensors, so a replay leaves it out."""


class Listener(Protocol):
    def call(self, role: Role, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any: ...


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def has_listener() -> bool:
    return _listener.get() is not None


def afresh(role: Role, function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`. A replay calls it too, with its own model and tensors as arguments.

    An engine must read through here all that can differ between the solves of one `situation`.
    """
    if (listener := _listener.get()) is None:
        return function(*arguments)
    with listening(None):
        return listener.call(role, function, arguments)
