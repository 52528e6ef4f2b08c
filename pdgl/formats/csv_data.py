"""CSV files as people save them, read into columns of states and of numbers."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pdgl.formats import files, limits
from pdgl.formats.csv_blocks import Blocks, read_line
from pdgl.formats.csv_header import HEADER_WITHIN, Header, find_header
from pdgl.formats.csv_numbers import Numbers, check_marks, read_numbers
from pdgl.formats.spellings import Cells, Titles, is_gap, numerals
from pdgl.ir import Error, LimitError, Location, Reals, Rows, Space, Variable
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.errors import listed, suggestion
from pdgl.ir.names import member_name


@dataclass(frozen=True)
class Sheet:
    """`cells[row, column]` is a state of `variables[column]`, or −1 where it is missing.

    A real variable's cells are 0. Its values are `reals[name][row]`, with NaN where missing.
    """

    variables: list[Variable]
    cells: Ints
    weights: Floats | None
    unmatched: list[str]
    reals: dict[str, Floats]

    def rows(self, targets: Sequence[Variable], *, plate: bool) -> Rows:
        """The data of these variables, in their order."""
        columns = {variable.name: i for i, variable in enumerate(self.variables)}
        order = [columns[target.name] for target in targets]
        cells = self.cells if order == list(columns.values()) else self.cells.take(order, axis=1)
        return Rows(cells, self.weights, plate, grouped(targets, self.reals, axis=1))


def stacked_sheets(sheets: Sequence[Sheet]) -> Sheet:
    """The rows of each in turn. A column that one lacks is missing in its rows."""
    if len(sheets) == 1:
        return sheets[0]
    variables = list({v.name: v for sheet in sheets for v in sheet.variables}.values())
    columns = {variable.name: i for i, variable in enumerate(variables)}
    ends = np.cumsum([len(sheet.cells) for sheet in sheets])
    cells = np.full((ends[-1], len(columns)), [0 if v.space else -1 for v in variables], np.int32)
    reals = {v.name: np.full((ends[-1], *v.space.shape), math.nan) for v in variables if v.space}
    for end, sheet in zip(ends, sheets, strict=True):
        rows = slice(end - len(sheet.cells), end)
        cells[rows, [columns[variable.name] for variable in sheet.variables]] = sheet.cells
        for name, values in sheet.reals.items():
            reals[name][rows] = values
    weights = [sheet.weights for sheet in sheets if sheet.weights is not None]
    return Sheet(variables, cells, np.concatenate(weights) if weights else None, [], reals)


def grouped(
    targets: Sequence[Variable], values: Mapping[str, Floats], axis: int
) -> tuple[Reals, ...]:
    """The values of the real targets, with those of like ones stacked along `axis`."""
    alike: dict[Space, list[int]] = {}
    for column, target in enumerate(targets):
        if target.space is not None:
            alike.setdefault(target.space, []).append(column)
    groups = []
    for columns in alike.values():
        stack = np.stack([values[targets[column].name] for column in columns], axis)
        groups.append(Reals(np.array(columns), stack, not np.isnan(stack).any()))
    return tuple(groups)


def read_csv(path: Path, variables: Sequence[Variable], weights: str | None = None) -> Sheet:
    """The columns that name one of `variables`, and the column of weights if it is named."""
    file, by_name = str(path), {title: v for v in variables for title in _titles(v)}
    if weights in by_name:
        message = f"{weights} is a variable, so it cannot count the rows. Name another column."
        raise Error(message, Location(file))
    with files.opened(path, limits.CSV_BYTES) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig")
        top = [line for _ in range(HEADER_WITHIN) if (line := read_line(text, file))]
        names = Titles([*by_name, *([] if weights is None else [weights])])
        header = find_header(top, names, lambda name, cell: _fits(by_name.get(name), cell), file)
        where = Location(file, header.start + 1)
        columns = _columns(header, list(by_name), weights, where)
        matched = list({by_name[t].name: by_name[t] for t in columns if t in by_name}.values())
        titles = [title for v in matched if v.space for title in _real_titles(v, columns, where)]
        numbers = {title: Numbers(columns[title]) for title in titles}
        if weights is not None:
            numbers[weights] = Numbers(columns[weights], weights=True)
        start = "".join(top[header.stop :])
        blocks = Blocks(
            start, text, header, file, has_numbers=bool(numbers), has_reals=bool(titles)
        )
        cells = _read(blocks, matched, columns, list(numbers.values()), header.separator)
    if not len(cells):
        raise Error("There are no rows below the header.", where)
    reals = {
        v.name: np.stack([numbers.pop(t).values() for t in _titles(v)], 1).reshape(
            -1, *v.space.shape
        )
        for v in matched
        if v.space
    }
    used = set(columns.values())
    unmatched = [t.strip() for i, t in enumerate(header.titles) if i not in used and t.strip()]
    return Sheet(
        matched, cells, None if weights is None else numbers[weights].values(), unmatched, reals
    )


def _read(
    blocks: Blocks,
    variables: Sequence[Variable],
    columns: Mapping[str, int],
    numbers: Sequence[Numbers],
    separator: str,
) -> Ints:
    """The states by [row, variable]. Each of `numbers` reads its column on the way."""
    places = [place for place, variable in enumerate(variables) if variable.space is None]
    finite = [columns[variables[place].name] for place in places]
    marks = ".," if separator == ";" else "."
    readers = [_States(variables[place], marks).__getitem__ for place in places]
    narrow = np.min_scalar_type(-max(len(variable.states) for variable in variables))
    parts, rows = [np.zeros((0, len(variables)), narrow)], 0
    for block in blocks:
        if (rows := rows + len(block.lines)) * len(columns) > limits.CSV_CELLS:
            message = (
                f"The columns that are read hold more than the limit of {limits.CSV_CELLS:,} cells."
            )
            raise LimitError(message, block.where(-1))
        parts.append(np.zeros((len(block.lines), len(variables)), narrow))
        parts[-1][:, places] = block.states(finite, readers)
        read_numbers(block, numbers)
    check_marks(numbers, separator)
    return np.concatenate(parts, dtype=np.int32)


def _fits(variable: Variable | None, cell: str) -> bool:
    """Whether `cell` could be a value of the variable, or for None a weight."""
    if variable is None or variable.space:
        return bool(numerals(cell)) or not cell.strip() or is_gap(cell)
    return Cells(variable).find(cell) is not None


def _titles(variable: Variable) -> list[str]:
    """A variable's name, or for each number of a real tensor `X[0]` or `X[0,1]`."""
    if variable.space is None or not variable.space.shape:
        return [variable.name]
    return [member_name(variable.name, index) for index in np.ndindex(variable.space.shape)]


def _real_titles(variable: Variable, columns: Mapping[str, int], where: Location) -> list[str]:
    titles = _titles(variable)
    for absent in (title for title in titles if title not in columns):
        message = (
            f"There is no column {absent!r}. {variable.name} needs one for each of its numbers."
        )
        raise Error(message, where)
    return titles


def _columns(
    header: Header, names: Sequence[str], weights: str | None, where: Location
) -> dict[str, int]:
    for name, (first, *others) in header.columns.items():
        if others:
            raise Error(
                f"Columns {first + 1} and {others[0] + 1} both name {name}. Keep one.", where
            )
    if weights is not None and weights not in header.columns:
        hint = suggestion(weights, header.titles)
        raise Error(f"There is no column {weights!r} of weights. {hint}", where)
    if list(header.columns) == [weights]:
        raise Error(f"No column is named after a variable. Add some of: {listed(names)}.", where)
    return {name: places[0] for name, places in header.columns.items()}


class _States(dict[str, int]):
    """Works out each spelling once; the rest of a column is looked up at C speed."""

    def __init__(self, variable: Variable, marks: str) -> None:
        self._variable, self._cells = variable, Cells(variable, marks)

    def __missing__(self, cell: str) -> int:
        if (state := self._cells.find(cell)) is None:
            advice = self._cells.doubt(cell) or "Leave a missing cell empty."
            raise Error(
                f"{self._variable.name} has no state {cell.strip()!r}. "
                f"Its states: {listed(self._variable.states)}. {advice}"
            )
        self[cell] = state
        return state
