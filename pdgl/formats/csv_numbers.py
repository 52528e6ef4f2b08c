"""The columns of numbers in a CSV file, whose decimal mark may be a point or a comma."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdgl.formats.csv_blocks import Block
from pdgl.formats.spellings import GAPS, is_gap, numerals
from pdgl.ir import Error, Location
from pdgl.ir.arrays import Floats

_AS_NAN = {spelling: "nan" for gap in ("", *GAPS) for spelling in (gap, gap.lower())}
_NO_NUMBERS = str.maketrans("", "", "0123456789-+eE.,na \n")
_USUAL = {mark: re.compile(rf"-?[0-9]+(?:[{mark}][0-9]+)?") for mark in ".,"}
_CLEAR = re.compile(r"^(?! *[-+]?[1-9]\d{0,2}[.,]\d{3}(?!\d)).*[.,].*", re.MULTILINE)
_MARKED = re.compile(r"^.*[.,].*", re.MULTILINE)


class Numbers:
    """One column. A missing cell is NaN, except among weights, which have none.

    The mark in a cell such as `1,500` may group digits. It is read as a decimal mark, and
    `check_marks` refuses it unless the rest of the file bears that out.
    """

    def __init__(self, column: int, *, weights: bool = False) -> None:
        self.column, self.weights = column, weights
        self.marks: set[str] = set()
        self.doubts: dict[str, tuple[str, Location]] = {}
        self.blocks: list[Floats] = []

    def values(self) -> Floats:
        return np.concatenate(self.blocks)

    def read(self, block: Block, cells: list[str]) -> None:
        values = self._plain(block, cells)
        if values is None:
            values = np.array([self._number(cell, block, row) for row, cell in enumerate(cells)])
        bad = ~((values >= 0) & (values < math.inf)) if self.weights else np.isinf(values)
        if bad.any():
            raise self._error(cells[row := int(bad.argmax())], block.where(row))
        self.blocks.append(values)

    def _plain(self, block: Block, cells: list[str]) -> Floats | None:
        """The numbers, if they and those above have one mark at most, and no grouped digits."""
        cells = list(map(_AS_NAN.get, cells, cells))
        text = "\n".join(cells)
        marks = self.marks | {mark for mark in ".," if mark in text}
        if len(marks) > 1 or text.translate(_NO_NUMBERS) or text.count("\n") >= len(cells):
            return None
        plain = text.replace(",", ".").split("\n") if "," in marks else cells
        try:
            values = np.fromiter(map(float, plain), np.float64, len(plain))
        except ValueError:
            return None
        for pattern in (_MARKED, _CLEAR) if marks != self.marks else ():
            if telling := pattern.search(text):
                self._number(telling[0], block, text.count("\n", 0, telling.start()))
        return values

    def _number(self, cell: str, block: Block, row: int) -> float:
        """Read a cell, and note what it shows of the column's mark."""
        if (mark := "".join(self.marks)) in _USUAL and _USUAL[mark].fullmatch(cell):
            return float(cell.replace(",", "."))
        if not (readings := numerals(cell)):
            if is_gap(cell):
                return math.nan
            raise self._error(cell, block.where(row))
        mark = "," if "," in cell else "."
        if len(readings) == 1:
            self.marks.add(mark := next(iter(readings)))
        elif mark in cell and mark not in self.doubts:
            self.doubts[mark] = cell.strip(), block.where(row)
        return float(readings[mark])

    def _error(self, cell: str, where: Location) -> Error:
        if self.weights:
            message = f"The weight {cell!r} must be a number, 0 or more, such as 1500 or 1.5."
            return Error(message, where)
        message = f"{cell.strip()!r} is not a finite number, such as 1500 or 1.5."
        return Error(f"{message} Leave a missing cell empty.", where)


def read_numbers(block: Block, columns: Sequence[Numbers]) -> None:
    """A real column is read at once where its mark is settled, or it has none and stays whole. The
    others are read from their cells."""
    found: dict[int, Any] = {}
    for mark, fitting in (".", [{"."}, set()]), (",", [{","}]):
        if tried := [
            c.column for c in columns if c.blocks and c.marks in fitting and not c.weights
        ]:
            found |= block.reals(tried, mark, list(_AS_NAN))
    rest = []
    for column in columns:
        values, kinds = found.get(column.column), [np.int64] + [np.float64] * bool(column.marks)
        if values is None or values.dtype not in kinds or np.isinf(values).any():
            rest.append(column)
        else:
            column.blocks.append(values.astype(np.float64, copy=False))
    for column, cells in zip(rest, block.columns([c.column for c in rest]), strict=True):
        column.read(block, cells)


def check_marks(columns: Sequence[Numbers], separator: str) -> None:
    """The decimal mark is the one that a column's clear cells use, or else the file's."""
    in_file = {mark for column in columns for mark in column.marks}
    for column in columns:
        # Spreadsheets write semicolons where the decimal mark is a comma and a point groups digits.
        usual = {"."} if separator != ";" else set() if column.weights else {","}
        for mark, (cell, where) in column.doubts.items():
            if (column.marks or in_file or usual) != {mark}:
                raise Error(
                    f"{'The weight ' * column.weights}{cell!r} is ambiguous, since {mark!r} may "
                    f"group digits. Write {cell.replace(mark, '')} or {cell}0.",
                    where,
                )
