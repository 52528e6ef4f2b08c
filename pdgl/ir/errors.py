"""The errors that pdgl raises. Each says where, what is wrong and what to try."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice


@dataclass(frozen=True)
class Location:
    """A place in a file. Lines and columns count from 1; `text` is that line."""

    file: str
    line: int | None = None
    column: int | None = None
    text: str | None = None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)

    def excerpt(self, reach: int = 70) -> str:
        """The line, cut to `reach` characters either side of the column, above a caret."""
        if self.text is None or self.column is None:
            return ""
        before = self.text[max(0, self.column - 1 - reach) : self.column - 1].expandtabs(4)
        return f"\n    {before}{self.text[self.column - 1 :][:reach]}\n    {' ' * len(before)}^"


class Error(Exception):
    """Bad input: a model, a file, a focus or a query that has no meaning."""

    def __init__(self, message: str, where: Location | None = None) -> None:
        super().__init__(message)
        self.message, self.where = message, where

    def __str__(self) -> str:
        if self.where is None:
            return self.message
        return f"{self.where}: {self.message}{self.where.excerpt()}"


class LimitError(Error):
    """Input that has a meaning but is past a limit of memory or size."""


class InfiniteError(Error):
    """A step cannot be taken, since the inconsistency that it sees is infinite."""


def listed(names: Iterable[str], most: int = 8) -> str:
    """The first few names, for a message."""
    first = list(islice(names, most + 1))
    return ", ".join(first[:most]) + (", …" if len(first) > most else "")


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, or else lists some."""
    folded = {option.casefold(): option for option in islice(valid, 10_000)}
    if nearest := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[nearest[0]]}?"
    return f"Choose from: {listed(folded.values())}." if folded else "There are none."
