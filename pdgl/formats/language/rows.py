"""Rows of data that stand between braces in a .pdgl file."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from pdgl.formats.csv_data import Sheet
from pdgl.formats.language import tree, words
from pdgl.formats.language.states import States
from pdgl.formats.source import Source, counted
from pdgl.formats.spellings import is_gap
from pdgl.ir import Variable
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.errors import listed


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
        states = States(source, targets, gaps=True)
        cells, reals = np.array([*map(states.each, lines)], np.int32), {}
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
