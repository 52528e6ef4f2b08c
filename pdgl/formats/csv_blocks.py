"""The rows of a CSV file, a block at a time.

A block whose rows are all plain is cut into cells by NumPy. Any other goes through `csv`, which
gives the same cells more slowly, and finds what is wrong with a row.
"""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TextIO

import numpy as np

from pdgl.formats import limits
from pdgl.formats.csv_header import SEPARATORS, Header
from pdgl.formats.source import counted
from pdgl.ir import Error, LimitError, Location
from pdgl.ir.arrays import Ints

BLOCK = 2**17
"""Characters. The arrays of a block stay in the processor's cache. Wide rows get more."""

LONGEST_KEY = 64
"""Bytes. Cells up to this long are compared as a few integers each."""

_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

Reader = Callable[[str], int]


class Block(ABC):
    """Some rows of `file`, which start on `lines`."""

    file: str
    lines: Sequence[int]

    @abstractmethod
    def column(self, column: int) -> list[str]: ...

    def columns(self, columns: Sequence[int]) -> Iterator[list[str]]:
        return map(self.column, columns)

    def reals(self, columns: Sequence[int], mark: str, gaps: Sequence[str]) -> dict[int, Any]:
        """These columns, if they can be read at once. Of those that hold only plain numbers with
        `mark` and gaps, the ones that are all whole have the type int64, and the rest float64."""
        return {}

    def where(self, row: int) -> Location:
        return Location(self.file, self.lines[row])

    def states(self, columns: Sequence[int], readers: Sequence[Reader]) -> Ints:
        """What each column's reader makes of its cells, by [row, column]."""
        states = np.empty((len(self.lines), len(columns)), np.int32)
        for place, (column, read) in enumerate(zip(columns, readers, strict=True)):
            cells = iter(self.column(column))
            try:
                states[:, place] = np.fromiter(map(read, cells), np.int32, len(states))
            except Error as error:
                error.where = self.where(-1 - len(list(cells)))
                raise
        return states


@dataclass(frozen=True)
class _Parsed(Block):
    file: str
    lines: Sequence[int]
    cells: list[str]

    def column(self, column: int) -> list[str]:
        return self.cells[column :: len(self.cells) // len(self.lines)]


@dataclass(frozen=True)
class _Plain(Block):
    """A cell is `data[starts[row, column] : stops[row, column]]`."""

    file: str
    lines: Sequence[int]
    data: bytes
    separator: str
    starts: Ints
    stops: Ints

    def column(self, column: int) -> list[str]:
        spans = map(slice, self.starts[:, column].tolist(), self.stops[:, column].tolist())
        return b"\n".join(map(self.data.__getitem__, spans)).decode().split("\n")

    def columns(self, columns: Sequence[int]) -> Iterator[list[str]]:
        """Splitting a cell off takes a fifth as long as slicing it out."""
        if 5 * len(columns) < (length := self.starts.shape[1]):
            return super().columns(columns)
        text = self.data.decode().replace('"', "").replace("\n", self.separator)
        cells = text.split(self.separator)
        return (cells[column:-1:length] for column in columns)

    def reals(self, columns: Sequence[int], mark: str, gaps: Sequence[str]) -> dict[int, Any]:
        if self.separator not in SEPARATORS.replace(mark, "") or b"\0" in self.data:
            return {}
        import pandas as pd  # It is slow to import, but a model with reals loads it anyway.

        is_exact = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
        frame = pd.read_csv(
            io.BytesIO(self.data),
            sep=self.separator,
            header=None,
            usecols=columns,
            decimal=mark,
            na_values=gaps,
            keep_default_na=False,
            low_memory=False,
            float_precision=None if is_exact else "round_trip",
        )
        return {column: values.to_numpy() for column, values in frame.items()}

    def states(self, columns: Sequence[int], readers: Sequence[Reader]) -> Ints:
        """Reads only the first of each column's equal cells."""
        starts = self.starts.take(columns, axis=1).ravel()
        sizes = self.stops.take(columns, axis=1).ravel() - starts
        if not 0 < (longest := sizes.max(initial=0)) <= LONGEST_KEY:
            return super().states(columns, readers)
        padded = self.data + bytes(LONGEST_KEY + 8)
        words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))  # One from each byte on.
        places = np.arange(len(columns)) * (LONGEST_KEY + 1)
        keys = [(sizes.reshape(-1, len(columns)) + places).ravel().view(np.uint64)]
        for offset in range(0, longest, 8):
            keys.append(words[offset:][starts] & _LOW_BYTES.take(sizes - offset, mode="clip"))
        firsts = _firsts(keys)
        states = np.empty(len(starts), np.int32)
        distinct = np.flatnonzero(firsts == np.arange(len(firsts)))
        found = []
        for cell, start, size in np.column_stack(
            [a[distinct] for a in (firsts, starts, sizes)]
        ).tolist():
            try:
                found.append(readers[cell % len(columns)](padded[start : start + size].decode()))
            except Error as error:
                error.where = self.where(cell // len(columns))
                raise
        states[distinct] = found
        return states.take(firsts).reshape(-1, len(columns))


def _firsts(keys: Sequence[Ints]) -> Ints:
    """For each i, the first j with equal keys: by hashing, and again where hashes collide."""
    count, code = len(keys[0]), np.zeros_like(keys[0])
    for key in keys:
        code = (code ^ key) * _GOLDEN
    slots = (code >> np.uint64(64 - count.bit_length())).view(np.int64)
    table = np.empty(2 ** count.bit_length(), np.int64)
    table[slots[::-1]] = np.arange(count)[::-1]
    firsts = table.take(slots)
    left = np.flatnonzero(np.any([key != key.take(firsts) for key in keys], axis=0))
    if left.size:
        firsts[left] = left[_firsts([key[left] for key in keys])]
    return firsts


def read_line(text: TextIO, file: str) -> str:
    if len(line := text.readline(limits.CSV_LINE)) == limits.CSV_LINE:
        message = f"A line is longer than the limit of {limits.CSV_LINE:,} characters."
        raise LimitError(message, Location(file))
    return line


class Blocks:
    """The rows that are not blank. `start` is what was read of `text` beyond the header.

    With `has_numbers`, a stray comma may be a decimal mark, so rows cannot differ in length.
    """

    def __init__(
        self,
        start: str,
        text: TextIO,
        header: Header,
        file: str,
        *,
        has_numbers: bool,
        has_reals: bool,
    ) -> None:
        self._start, self._text, self._header, self._file = start, text, header, file
        self._width, self._separator = header.width, header.separator
        self._is_strict = has_numbers and header.separator == ","
        self._has_reals = has_reals
        self._blank = re.compile(rf'\n[\s"{re.escape(header.separator)}]*?\n')
        self._line, self._length = header.stop + 1, 0

    def __iter__(self) -> Iterator[Block]:
        start, size = self._start, min(BLOCK * (1 + self._width // 128), 16 * BLOCK)
        while chunk := start + self._text.read(size) + read_line(self._text, self._file):
            start, chunk = "", chunk.removesuffix("\n") + "\n"
            block = self._plain(chunk) or self._parsed(chunk)
            if self._line > limits.CSV_LINES:
                message = f"The file has more than the limit of {limits.CSV_LINES:,} lines."
                raise LimitError(message, Location(self._file))
            if isinstance(block, _Plain) and self._has_reals:  # pandas is slow to start on each.
                size = 16 * BLOCK
            if block.lines:
                yield block

    def _plain(self, chunk: str) -> Block | None:
        """None unless each line has the header's cells, and quotation marks only around them."""
        if (
            not self._separator.isascii()
            or self._separator == " "
            or self._blank.search("\n" + chunk)
        ):
            return None
        data, length = chunk.encode(), len(self._header.titles)
        codes = np.frombuffer(data, np.uint8)
        breaks = codes == ord("\n")
        stops = np.flatnonzero(breaks | (codes == ord(self._separator)))
        count = int(np.count_nonzero(breaks))
        if len(stops) != count * length or not breaks[stops[length - 1 :: length]].all():
            return None
        starts = np.append(0, stops[:-1] + 1)
        if '"' in chunk:
            quoted = (
                (codes[starts] == ord('"')) & (codes[stops - 1] == ord('"')) & (stops - starts > 1)
            )
            if 2 * np.count_nonzero(quoted) != np.count_nonzero(codes == ord('"')):
                return None
            starts, stops = starts + quoted, stops - quoted
        if self._is_strict and self._length > length:
            return None
        lines, self._length = range(self._line, self._line + count), length
        self._line += count
        spans = starts.reshape(count, -1), stops.reshape(count, -1)
        return _Plain(self._file, lines, data, self._separator, *spans)

    def _parsed(self, chunk: str) -> Block:
        count, first = chunk.count("\n"), self._line
        lines = chain(io.StringIO(chunk), self._rest_of_quotation())
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        cells: list[str] = []
        numbers: list[int] = []
        try:
            for row in reader:
                if row and (row[0].strip() or "".join(row).strip()):
                    if not len(row) == self._length == len(self._header.titles):
                        self._check_length(row)
                    cells.extend(row[: self._width])
                    numbers.append(self._line)
                self._line = first + reader.line_num
                if reader.line_num >= count:
                    break
        except csv.Error as error:
            raise self._error(
                f"This row is not CSV: {error}. Is a quotation mark left open?"
            ) from None
        return _Parsed(self._file, numbers, cells)

    def _rest_of_quotation(self) -> Iterator[str]:
        while line := read_line(self._text, self._file):
            yield line
        raise self._error("A quotation mark is left open. Close it.")

    def _check_length(self, row: list[str]) -> None:
        """A row may end in empty cells, or fill the header's untitled ones."""
        full, length = len(self._header.titles), len(row)
        fits = length == full or (length >= self._width and not "".join(row[self._width :]).strip())
        varies = self._length not in (0, length) and max(length, self._length) > full
        if not fits or (self._is_strict and varies):
            found = f"This row has {counted(length, 'cell')}"
            found += (
                f" and the one above has {self._length}" if fits else f" and the header has {full}"
            )
            advice = f"Give each column a cell, and quote any that holds {self._separator!r}."
            if length == full + 1 and not self._length:
                advice += (
                    " If the rows start with their names, as from R, give that column a title."
                )
            raise self._error(f"{found}. {advice}")
        self._length = length

    def _error(self, message: str) -> Error:
        return Error(message, Location(self._file, self._line))
