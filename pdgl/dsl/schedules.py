"""Schedules: generators that yield foci and are sent a `Step` for each."""

import inspect
import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, ParamSpec

import numpy as np

from pdgl.dsl.arguments import kind_of
from pdgl.dsl.foci import Focus, Together, together
from pdgl.ir import Error, LimitError
from pdgl.ir import schedule as stated

Steps = Generator[Any, Any, Any]

Schedule = Focus | Together | Iterable[Any]
"""One step, or any iterable of them, such as a call of a `@focus` function."""

_Arguments = ParamSpec("_Arguments")

MOST_PASSES = 10_000

run_random: ContextVar[np.random.Generator | None] = ContextVar("run_random", default=None)
"""The random numbers of the `run` that is under way."""


class Block:
    """A schedule that starts afresh each time it is iterated. See `is_plain` and `length_of`."""

    def __init__(
        self, start: Callable[[], Steps], is_plain: bool = False, length: int | None = None
    ) -> None:
        self._start, self.is_plain, self.length = start, is_plain, length

    def __iter__(self) -> Steps:
        return self._start()


class Passes(Block):
    """A schedule that repeats one pass without end."""

    def __init__(self, one_pass: Callable[[], Steps], is_plain: bool) -> None:
        super().__init__(partial(_repeat, one_pass, None), is_plain)
        self._one_pass = one_pass

    def until_settled(self) -> Block:
        """The same, up to the first pass that changes nothing."""
        return Block(partial(_until_settled, self._one_pass), self.is_plain)


def focus(function: Callable[_Arguments, Iterator[Any]]) -> Callable[_Arguments, Block]:
    """Make a generator function return a schedule. Each `yield` of a focus gives back its `Step`.

    Schedules nest with `yield from`.
    """
    if not inspect.isgeneratorfunction(function):
        raise Error("@focus goes on a generator: a function that does `yield Focus(…)`.")

    @wraps(function)
    def schedule(*args: Any, **kwargs: Any) -> Block:
        return Block(partial(function, *args, **kwargs))

    return schedule


def cycle(*parts: Schedule) -> Passes:
    """The foci, or schedules, in turn and over again."""
    return Passes(partial(_in_turn, _repeatable(parts, "cycle")), is_plain(parts))


def shuffle(*parts: Schedule) -> Passes:
    """The foci, or schedules, over again, each pass in a new order drawn from the run's seed."""
    if len(parts) == 1 and isinstance(parts[0], list | tuple):
        parts = tuple(parts[0])  # As one part, the list would never change its order.
    return Passes(partial(_shuffled, _repeatable(parts, "shuffle")), is_plain(parts))


def from_file(schedule: stated.Schedule) -> Block:
    """The schedule that a file states."""
    made: dict[int, Focus] = {}

    def convert(block: stated.Block) -> Any:
        if isinstance(block, stated.Focus):
            attend: dict[Any, Any] = {**block.attend, ...: block.rest}
            new = Focus(attend, block.control, block.gamma, name=block.name)
            return made.setdefault(id(block), new)
        parts = tuple(map(convert, block.body))
        if isinstance(block, stated.Together):
            return together(*parts) if parts else ()
        lengths: list[Any] = list(map(length_of, parts))
        one_pass = None if None in lengths else sum(lengths)
        if isinstance(block, stated.Shuffle):
            return Block(partial(_shuffled, parts), True, one_pass)
        if block.times is None:
            return Block(partial(_until_settled, partial(_in_turn, parts)), True)
        length = one_pass and one_pass * block.times
        return Block(partial(_repeat, partial(_in_turn, parts), block.times), True, length)

    return convert(stated.Repeat(schedule.body))


def is_plain(schedule: object) -> bool:
    """Whether the schedule runs none of the user's code between steps."""
    if isinstance(schedule, list | tuple):
        return all(map(is_plain, schedule))
    return (
        schedule.is_plain if isinstance(schedule, Block) else isinstance(schedule, Focus | Together)
    )


def length_of(schedule: object) -> int | None:
    """The number of its steps, if that is known beforehand."""
    if isinstance(schedule, list | tuple):
        return len(schedule)
    if isinstance(schedule, Focus | Together):
        return 1
    return schedule.length if isinstance(schedule, Block) else None


def shuffle_state() -> str:
    """That of the run's random numbers, as text: its integers are too long for torch to load."""
    return json.dumps(_random().bit_generator.state)


def set_shuffle_state(state: str) -> None:
    _random().bit_generator.state = json.loads(state)


def next_focus(foci: Iterator[Any], step: Any) -> Any:
    """Send `step` to a schedule and get its next focus. A plain iterator cannot be sent to."""
    receiver = foci
    while (inner := getattr(receiver, "gi_yieldfrom", None)) is not None:
        receiver = inner
    if step is None or not (isinstance(foci, Generator) and hasattr(receiver, "send")):
        return next(foci)
    return foci.send(step)


def _in_turn(parts: Iterable[Any]) -> Generator[Any, Any, bool | None]:
    """One pass. It returns whether all its steps were settled, or None if it took none."""
    settled = None
    for part in parts:
        foci, step = iter([part] if isinstance(part, Focus | Together) else part), None
        while True:
            try:
                upcoming = next_focus(foci, step)
            except StopIteration:
                break
            step = yield upcoming
            settled = settled is not False and (step is None or step.settled)
    return settled


def _shuffled(parts: tuple[Any, ...]) -> Steps:
    return _in_turn(parts[i] for i in _random().permutation(len(parts)))


def _random() -> np.random.Generator:
    return run_random.get() or np.random.default_rng()


def _repeat(one_pass: Callable[[], Steps], times: int | None) -> Generator[Any, Any, None]:
    done = 0
    while done != times and (yield from one_pass()) is not None:
        done += 1


def _until_settled(one_pass: Callable[[], Steps]) -> Generator[Any, Any, None]:
    for _ in range(MOST_PASSES):
        if (yield from one_pass()) is not False:
            return
    raise LimitError(
        f"The schedule has not settled after {MOST_PASSES:,} passes. "
        "Give it a number of steps, or more control."
    )


def _repeatable(parts: tuple[Any, ...], caller: str) -> tuple[Any, ...]:
    if not parts:
        raise Error(f"{caller} needs at least one focus.")
    for part in parts:
        if isinstance(part, Iterator | str) or not isinstance(part, Focus | Together | Iterable):
            raise Error(
                f"{caller} takes foci, lists of them and calls of @focus functions, "
                f"not {kind_of(part)}."
            )
    return parts
