"""The UAI files' stream of words, which line breaks do not divide."""

import re
from itertools import islice

from pdgl.formats.networks.scanning import uncommented
from pdgl.formats.source import Blame, Source
from pdgl.ir import Error, Location

_COMMENT = re.compile(r"#.*|^c\b.*", re.MULTILINE)


class Words:
    """Comments start with `#`, or with `c` at the start of a line."""

    def __init__(self, source: Source) -> None:
        text = source.text
        self.text = uncommented(text, _COMMENT) if "#" in text or "c" in text else text
        self._source, self._words = source, self.text.split()
        self._start = self._next = 0

    @property
    def left(self) -> int:
        return len(self._words) - self._next

    def take(self, count: int, what: str) -> list[str]:
        if count > self.left:
            raise self._source.error(len(self.text.rstrip()), f"The file ends before {what}.")
        self._start, self._next = self._next, self._next + count
        return self._words[self._start : self._next]

    def whole_numbers(self, count: int, what: str) -> list[int]:
        words = self.take(count, what)
        for i, word in enumerate(words):
            if not (word.isdecimal() and len(word) < 19):
                self._start += i
                raise Error(f"Expected a whole number for {what}, not {word[:40]!r}.")
        return list(map(int, words))

    def whole_number(self, what: str) -> int:
        return self.whole_numbers(1, what)[0]

    def finish(self, after: str) -> None:
        if self.left:
            raise Error(f"Expected the end after {after}, not {self.take(1, after)[0][:40]!r}.")

    def blamed(self) -> Blame:
        """Point any error in the block at the words that were taken last before the error."""
        return Blame(lambda _: self._locate(self._start), None)

    def here(self) -> Blame:
        """Point any error in the block at the words that have just been taken."""
        return Blame(self._locate, self._start)

    def _locate(self, place: int) -> Location:
        word = next(islice(re.finditer(r"\S+", self.text), place, None), None)
        return self._source.location(word.start() if word else 0)
