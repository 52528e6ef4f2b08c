"""A file's text, and errors that point into it."""

from collections.abc import Iterator
from contextlib import contextmanager

from pdgl.ir import Error, Location


class Source:
    """Text with `\\n` for line ends. A place in it is an offset, in characters."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")

    def location(self, offset: int) -> Location:
        start = self.text.rfind("\n", 0, offset) + 1
        end = self.text.find("\n", offset)
        line = self.text[start : None if end < 0 else end]
        return Location(self.file, self.text.count("\n", 0, start) + 1, offset - start + 1, line)

    def error(self, offset: int, message: str) -> Error:
        return Error(message, self.location(offset))

    @contextmanager
    def blaming(self, offset: int) -> Iterator[None]:
        """Give this place to any error in the block that has none."""
        try:
            yield
        except Error as error:
            error.where = error.where or self.location(offset)
            raise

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
