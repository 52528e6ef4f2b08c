"""What stands between braces in a .pdgl file: tables, factors and rows of data."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from pdgl.formats.csv_data import Sheet
from pdgl.formats.language import tree, words
from pdgl.formats.source import Source, counted
from pdgl.formats.spellings import Cells, is_gap
from pdgl.ir import Error, Factor, Numbered, Table, Variable
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.checks import check_table_size, log_probabilities, row_label
from pdgl.ir.errors import listed, suggestion

NO_CLAIM = "?"


class States:
    """Finds the states that a line of cells names, one for each of `variables`."""

    def __init__(
        self, source: Source, variables: Sequence[Variable], *, gaps: bool = False
    ) -> None:
        self.source, self.variables, self._gaps = source, variables, gaps
        self.size = math.prod(len(variable.states) for variable in variables)

    @cached_property
    def _known(self) -> list[dict[str, int]]:
        """For each variable, the position of each spelling that has been met or is likely."""
        each = [{NO_CLAIM: -1} if self._gaps else {} for _ in self.variables]
        for known, variable in zip(each, self.variables, strict=True):
            if isinstance(variable.states, tuple):
                known.update(zip(map(words.spell, variable.states), itertools.count()))
        return each

    @cached_property
    def labels(self) -> list[str]:
        """The usual spelling of each joint state."""
        spelled = [map(words.spell, variable.states) for variable in self.variables]
        return list(map(", ".join, itertools.product(*spelled)))

    @cached_property
    def _cells(self) -> list[Cells]:
        return [Cells(variable) for variable in self.variables]

    def is_else(self, label: tree.Text) -> bool:
        """`Else` is the keyword too, unless it can be a state."""
        if label.raw.lower() != "else":
            return False
        return label.raw == "else" or not any(
            cells.find(label.raw) is not None or cells.doubt(label.raw) for cells in self._cells
        )

    def each(self, line: tree.Text) -> list[int]:
        try:
            return [k[cell] for k, cell in zip(self._known, words.spellings(line), strict=True)]
        except (KeyError, ValueError):
            cells = words.cells(line)
        if len(cells) != len(self.variables):
            raise self.source.error(
                line.at,
                f"This names {counted(len(cells), 'state')} and needs one for each of: "
                f"{listed(variable.name for variable in self.variables)}.",
            )
        for i, (known, cell) in enumerate(zip(self._known, cells, strict=True)):
            if cell.raw not in known:
                known[cell.raw] = self._find(i, cell)
        return [known[cell.raw] for known, cell in zip(self._known, cells, strict=True)]

    def _find(self, i: int, cell: tree.Text) -> int:
        """A state may be spelled as in a CSV file."""
        variable, name = self.variables[i], words.name(self.source, cell)
        if not (name.isdecimal() and isinstance(variable.states, Numbered)):
            position = self._cells[i].find(name)
            if position is not None and (position >= 0 or (self._gaps and name.strip())):
                return position
        return find_state(self.source, variable, cell)

    def flat(self, line: tree.Text) -> int:
        """The position of the joint state, with the last variable varying fastest."""
        position = 0
        for variable, state in zip(self.variables, self.each(line), strict=True):
            position = position * len(variable.states) + state
        return position


def find_state(source: Source, variable: Variable, text: tree.Text) -> int:
    name, states = words.name(source, text), variable.states
    if isinstance(states, Numbered):
        if re.fullmatch("0|[1-9][0-9]{0,17}", name) and int(name) < len(states):
            return int(name)
    elif name in states:
        return states.index(name)
    hint = suggestion(name, states)
    hint += f" Its states: {listed(states)}." if hint.startswith("Did") else ""
    raise source.error(text.at, f"{variable.name} has no state {name!r}. {hint}")


def names_states(numbers: tree.Numbers) -> bool:
    """Whether any number is placed by a state's name and not by its position."""
    return any(
        (row.label is not None and row.label.raw != "else") or isinstance(row.body, list)
        for block in numbers.blocks
        for row in block.rows
    )


class TableReader:
    """Reads the blocks of one arc. In its arrays, NaN marks a row that makes no claim."""

    def __init__(
        self,
        source: Source,
        name: str,
        numbers: tree.Numbers,
        sources: Sequence[Variable],
        targets: Sequence[Variable],
    ) -> None:
        self.source, self.name, self.numbers = source, name, numbers
        self.rows, self.columns = States(source, sources), States(source, targets)
        self._gaps_left = (self.rows.size + 1) * len(
            numbers.blocks
        )  # Each stands for many numbers.

    def cpd(self) -> Table | Factor:
        blocks, count, width = self.numbers.blocks, self.rows.size, self.columns.size
        values = np.empty((len(blocks), count, width))
        places = np.empty((len(blocks), count), dtype=np.int64)
        for slot, block in enumerate(blocks):
            if usual := self._as_usual(block.rows):
                values[slot].flat, places[slot] = usual
            else:
                self._read(block, values[slot], places[slot])
        rows, leading = values.reshape(-1, width), self._leading()
        sizes = [len(v.states) for v in (*self.rows.variables, *self.columns.variables)]

        def fault(row: int, what: str) -> Error:
            return self.source.error(int(places.flat[row]), f"{self._row(row % count)} {what}.")

        if self.numbers.factor:
            return Factor(self._potentials(rows, fault).reshape(len(blocks), *sizes), leading)
        silent = np.isnan(rows[:, 0])
        claims = None
        if np.count_nonzero(silent):
            rows[silent] = -math.log(width) if self.numbers.log else 1 / width
            claims = ~silent.reshape(len(blocks), *sizes[: len(self.rows.variables)])
        if self.numbers.log:
            with np.errstate(over="ignore"):
                probabilities = np.exp(rows)
            log_probabilities(probabilities, fault)
            log = rows - np.log(probabilities.sum(axis=1, keepdims=True))
        else:
            log = log_probabilities(rows, fault)
        return Table(log.reshape(len(blocks), *sizes), claims, leading)

    def _as_usual(self, rows: list[tree.Row]) -> tuple[list[float], list[int]] | None:
        """The numbers, and each row's place in the text, if the block is as `save` writes one: a
        line of decimals for each row, in order. They are read all at once."""
        if len(rows) != self.rows.size:
            return None
        labels = [label for label, _ in rows if label is not None]
        bodies = [body for _, body in rows if isinstance(body, tree.Text)]
        lines = [body.raw for body in bodies]
        if (
            [line.count(",") + 1 for line in lines] != [self.columns.size] * len(rows)
            or (labels and [label.raw for label in labels] != self.rows.labels)
            or (numbers := _decimals(",".join(lines))) is None
        ):
            return None
        return numbers, [text.at for text in labels or bodies]

    def _leading(self) -> tuple[int, ...]:
        if not (written := self.numbers.shape):
            return ()
        shape = tuple(words.integer(self.source, size, least=1) for size in written)
        check_table_size(
            self.name,
            [*shape, *(len(v.states) for v in (*self.rows.variables, *self.columns.variables))],
        )
        if math.prod(shape) != (count := len(self.numbers.blocks)):
            message = f"This shape needs {counted(math.prod(shape), 'table')}, and has {count}."
            raise self.source.error(written[0].at, message)
        return shape

    def _potentials(self, rows: Floats, fault: Callable[[int, str], Error]) -> Floats:
        if (silent := np.isnan(rows[:, 0])).any():
            raise fault(int(silent.argmax()), "is `?`, but a factor needs numbers in every row")
        with np.errstate(divide="ignore", invalid="ignore"):
            log = rows if self.numbers.log else np.log(rows)
        if not (valid := (log < math.inf).all(axis=1)).all():
            raise fault(int(valid.argmin()), "holds a potential that is negative or infinite")
        return log

    def _row(self, row: int) -> str:
        label = row_label(self.rows.variables, row)
        targets = listed(variable.name for variable in self.columns.variables)
        return f"In {self.name}, the row of {targets}" + (f" for {label}" if label else "")

    def _read(self, block: tree.Block, values: Floats, places: Ints) -> None:
        """Fill in `values[row, column]`, and the place in the text of each row."""
        entries: list[tuple[tree.Text, list[tree.Row]]] = []
        for row in block.rows:
            if row.label is not None:
                entries.append((row.label, [row]))
            elif entries:  # A line with no label carries on the row above it.
                entries[-1][1].append(row)
        if not entries:
            self._read_by_position(block, values, places)
        elif block.rows[0].label is None:
            raise self.source.error(entries[0][0].at, "Label every row of a table, or none.")
        else:
            self._read_by_label(block, entries, values, places)

    def _read_by_position(self, block: tree.Block, values: Floats, places: Ints) -> None:
        count, width = values.shape
        if any(isinstance(row.body, list) for row in block.rows):
            if count > 1:
                message = "Start each row with its sources' states and a colon, or with `else:`."
                raise self.source.error(block.at, message)
            values[0], places[0] = self._by_name(block.rows, block.at), block.at
            return
        lines = [self._line(row) for row in block.rows]
        ends = np.cumsum([len(line) for line in lines])
        if (found := sum(map(len, lines))) != values.size:
            shape = f": {counted(count, 'row')} of {width}" if count > 1 else ""
            message = (
                f"{self.name} has {counted(found, 'number')} and needs {values.size:,}{shape}."
            )
            raise self.source.error(block.at, message + _comma_hint(block.rows))
        values[:] = np.concatenate(lines).reshape(count, width)
        starts = np.array([row.body.at for row in block.rows if isinstance(row.body, tree.Text)])
        places[:] = starts[np.searchsorted(ends, np.arange(count) * width, side="right")]
        if (mixed := np.isnan(values).any(axis=1) != np.isnan(values).all(axis=1)).any():
            raise self.source.error(int(places[mixed.argmax()]), "A `?` stands for a whole row.")

    def _read_by_label(
        self,
        block: tree.Block,
        entries: list[tuple[tree.Text, list[tree.Row]]],
        values: Floats,
        places: Ints,
    ) -> None:
        given: dict[int | None, tuple[int, list[float]]] = {}
        for label, lines in entries:
            is_else = self.rows.is_else(label)
            if not (is_else or self.rows.variables):
                raise self.source.error(
                    label.at,
                    f"{self.name} has no sources, so its row takes no label. Write `state=0.2` to "
                    "name a state, or `Source >> name >> Target` for an arc with a source.",
                )
            row = None if is_else else self.rows.flat(label)
            if row in given:
                raise self.source.error(label.at, "This row is given twice. Remove one.")
            if any(isinstance(line.body, list) for line in lines):
                numbers = self._by_name(lines, label.at)
            else:
                numbers = [number for line in lines for number in self._line(line)]
            if len(numbers) != values.shape[1]:
                found = "a `?` among numbers" if any(map(math.isnan, numbers)) else len(numbers)
                message = f"This row needs {counted(values.shape[1], 'number')} and has {found}."
                raise self.source.error(label.at, message + _comma_hint(lines))
            given[row] = label.at, numbers
        if None in given:
            places[:], values[:] = given.pop(None)
        elif len(given) < len(values):
            missing = next(row for row in range(len(values)) if row not in given)
            message = f"{self._row(missing)} is missing. Add it, or an `else:` row."
            raise self.source.error(block.at, message)
        if given:
            rows = np.array(list(given))
            places[rows], values[rows] = zip(*given.values(), strict=True)

    def _line(self, row: tree.Row) -> list[float]:
        assert isinstance(row.body, tree.Text)
        if (numbers := _decimals(row.body.raw)) is not None:
            return numbers
        numbers = []
        for cell in words.cells(row.body):
            if cell.raw == NO_CLAIM:
                self._gaps_left -= 1
                if self._gaps_left < 0:
                    raise self.source.error(cell.at, "There are more `?` than the table has rows.")
                numbers += [math.nan] * self.columns.size
            else:
                numbers.append(words.number(self.source, cell))
        return numbers

    def _by_name(self, lines: list[tree.Row], at: int) -> list[float]:
        """A row written as `yes=0.2, no=0.8`."""
        given: dict[int | None, float] = {}
        for line in lines:
            if isinstance(line.body, tree.Text):
                raise self.source.error(line.body.at, "Name every state in a row, or none.")
            for states, value in line.body:
                column = None if self.columns.is_else(states) else self.columns.flat(states)
                if column in given:
                    raise self.source.error(states.at, f"{states.raw} is given twice. Remove one.")
                given[column] = words.number(self.source, value)
        width, plain = self.columns.size, not (self.numbers.factor or self.numbers.log)
        nothing_left = plain and math.isclose(sum(given.values()), 1)
        if None not in given and len(given) < width and not nothing_left:
            missing = next(column for column in range(width) if column not in given)
            label = row_label(self.columns.variables, missing)
            raise self.source.error(at, f"This row leaves out {label}. Add it, or `else=…`.")
        numbers = [given.get(None, 0.0)] * width
        for column, number in given.items():
            if column is not None:
                numbers[column] = number
        return numbers


def _decimals(line: str) -> list[float] | None:
    if "n" not in line and "N" not in line and "_" not in line:  # `float` would take nan and 1_0.
        with suppress(ValueError):
            return list(map(float, line.split(",")))
    return None


def _comma_hint(rows: Sequence[tree.Row]) -> str:
    lines = (row.body.raw for row in rows if isinstance(row.body, tree.Text))
    spelled = any(re.search(r"(?<![\d.])\d++,\d++(?!\.)", line) for line in lines)
    return f" {words.DECIMAL_POINT}" if spelled else ""


def read_rows(source: Source, block: tree.Block, targets: Sequence[Variable]) -> Sheet:
    """Inline data. A real target has a cell for each of its numbers, the last axis fastest."""
    if not block.rows:
        raise source.error(block.at, "The data has no rows. Write one on each line.")
    lines, weights = [], np.ones(len(block.rows))
    for i, (label, body) in enumerate(block.rows):
        if isinstance(body, list):
            raise source.error(body[0].states.at, "A row of data lists states, as in `no, yes`.")
        lines.append(label or body)
        if label is not None:
            weights[i] = words.number(source, body)
    if any(target.space for target in targets):
        cells, reals = _mixed_rows(source, lines, targets)
    else:
        cells, reals = (
            np.array([*map(States(source, targets, gaps=True).each, lines)], np.int32),
            {},
        )
    weighted = any(row.label for row in block.rows)
    return Sheet(list(targets), cells, weights if weighted else None, [], reals)


def _mixed_rows(
    source: Source, lines: Sequence[tree.Text], targets: Sequence[Variable]
) -> tuple[Ints, dict[str, Floats]]:
    widths = [math.prod(target.space.shape) if target.space else 1 for target in targets]
    rows = [words.cells(line) for line in lines]
    for line, row in zip(lines, rows, strict=True):
        if len(row) != sum(widths):
            raise source.error(
                line.at,
                f"This row has {counted(len(row), 'cell')} and needs {sum(widths):,}, for: "
                f"{listed(target.name for target in targets)}.",
            )
    cells, reals = np.zeros((len(rows), len(targets)), dtype=np.int32), {}
    for i, (target, end) in enumerate(zip(targets, itertools.accumulate(widths), strict=True)):
        texts = (text for row in rows for text in row[end - widths[i] : end])
        if target.space is None:
            states = States(source, [target], gaps=True)
            cells[:, i] = [states.each(text)[0] for text in texts]
        else:
            numbers = [math.nan if is_gap(t.raw) else words.finite(source, t) for t in texts]
            reals[target.name] = np.reshape(numbers, (len(rows), *target.space.shape))
    return cells, reals
