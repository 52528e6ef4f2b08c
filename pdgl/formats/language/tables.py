"""The tables and factors that stand between braces in a .pdgl file."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from pdgl.formats.language import tree, words
from pdgl.formats.language.states import NO_CLAIM, States
from pdgl.formats.source import Source, counted
from pdgl.ir import Error, Factor, Table, Variable
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.checks import check_table_size, log_probabilities, row_label
from pdgl.ir.errors import listed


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
        self.sizes = [len(variable.states) for variable in (*sources, *targets)]
        # Each `?` stands for many numbers, so they are counted.
        self._gaps_left = (self.rows.size + 1) * len(numbers.blocks)

    def cpd(self) -> Table | Factor:
        blocks, count, width = self.numbers.blocks, self.rows.size, self.columns.size
        values = np.empty((len(blocks), count, width))
        places = np.empty((len(blocks), count), dtype=np.int64)
        for slot, block in enumerate(blocks):
            if usual := self._as_usual(block.rows):
                values[slot].flat, places[slot] = usual
            else:
                self._read(block, values[slot], places[slot])
        rows, leading, sizes = values.reshape(-1, width), self._leading(), self.sizes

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
        check_table_size(self.name, [*shape, *self.sizes])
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
