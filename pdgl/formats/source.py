"""A file's text, and errors that point into it."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from typing import Any

from pdgl.ir import Error, Location


class Blame:
    """A block whose errors point at `locate(place)`, unless they have a place."""

    def __init__(self, locate: Callable[[Any], Location], place: Any) -> None:
        self._locate, self._place = locate, place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error) and error.where is None:
            error.where = self._locate(self._place)


class Source:
    """Text with `\\n` for line ends. A place in it is an offset, in characters."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text

    @cached_property
    def _lines(self) -> tuple[list[str], list[int]]:
        """Each line, and where each starts."""
        lines = self.text.split("\n")
        return lines, list(accumulate((len(line) + 1 for line in lines[:-1]), initial=0))

    def location(self, offset: int) -> Location:
        lines, starts = self._lines
        number = bisect_right(starts, offset)
        return Location(self.file, number, offset - starts[number - 1] + 1, lines[number - 1])

    def error(self, offset: int, message: str) -> Error:
        return Error(message, self.location(offset))

    def blaming(self, offset: int) -> Blame:
        """Give this place to any error in the block that has none."""
        return Blame(self.location, offset)

    @contextmanager
    def naming_file(self, offset: int) -> Iterator[None]:
        """Report here an error about the whole of another file, such as its absence."""
        try:
            yield
        except Error as error:
            if error.where is None or error.where.line is None:
                raise type(error)(str(error), self.location(offset)) from None
            raise


def counted(count: int, noun: str) -> str:
    """`1 number`, `2 numbers`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
