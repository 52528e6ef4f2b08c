"""From the columns of a data set to the position of each cell's state."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdgl.dsl.arguments import kind_of
from pdgl.dsl.states import Spellings
from pdgl.dsl.tensors import is_live
from pdgl.formats.spellings import Cells, Titles
from pdgl.ir import Error, Numbered, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.errors import listed, suggestion

Dataset: TypeAlias = (
    pd.DataFrame | pd.Series | Mapping[Any, Any] | Sequence[Any] | np.ndarray | Tensor
)
"""A DataFrame, a dict of columns, a list of rows or of dicts, an array, or a tuple of them."""

Column = tuple[str | None, Any]
"""A heading, if there is one, and a value for each row, which may be an array."""

_LARGEST_COPY = 2**20
"""Bytes. Numbers that take more are shared with the user."""


def columns_of(rows: Dataset) -> list[Column]:
    """Each column, or block of columns."""
    if isinstance(rows, tuple):
        if not all(isinstance(part, Sized) and not isinstance(part, str) for part in rows):
            raise Error("A tuple of data holds columns or arrays side by side. Put rows in a list.")
        return [column for part in rows for column in columns_of(part)]
    if isinstance(rows, list) and rows and all(isinstance(row, Mapping) for row in rows):
        keys = dict.fromkeys(key for row in rows for key in row)
        rows = {key: [row.get(key) for row in rows] for key in keys}
    elif isinstance(rows, np.ndarray) and rows.dtype.names:
        rows = {key: rows[key] for key in rows.dtype.names}
    if isinstance(rows, pd.DataFrame | Mapping):
        return [(str(getattr(key, "name", key)), _lone(values)) for key, values in rows.items()]
    if isinstance(rows, pd.Series):
        return [(None if rows.name is None else str(rows.name), _lone(rows))]
    return [(None, _array(rows))]


def row_count(columns: Sequence[Column]) -> int:
    counts = sorted({len(values) for _, values in columns})
    if len(counts) != 1 or counts[0] == 0:
        raise Error(f"Data needs columns with one number of rows, above 0; it has {counts}.")
    return counts[0]


def _lone(values: Any) -> Any:
    return values.array.copy() if isinstance(values, pd.Series) else _array(values)


def _array(rows: Any) -> Any:
    """The rows as an array or tensor: a copy, unless they are large or have a gradient."""
    if isinstance(rows, list) and rows and all(isinstance(row, Tensor) for row in rows):
        if len({row.shape for row in rows}) > 1:
            raise Error("The rows of data have unequal lengths. Pad the short ones.")
        rows = torch.stack(rows)
    if isinstance(rows, Tensor) and rows.ndim and rows.numel():
        return rows if is_live(rows) or rows.nbytes > _LARGEST_COPY else rows.clone()
    if type(rows) is np.ndarray and rows.dtype.kind == "f" and rows.nbytes > _LARGEST_COPY:
        return rows
    if isinstance(rows, Tensor):
        rows = rows.numpy(force=True)
    if isinstance(rows, np.ma.MaskedArray):
        rows = np.where(np.ma.getmaskarray(rows), np.array(None), rows.data.astype(object))
    array = np.array(rows, dtype=None if isinstance(rows, np.ndarray) else object)
    if array.ndim == 0:
        raise Error(
            "Data needs rows: a DataFrame, a dict of columns, a list or an array. "
            f"It cannot read them from {kind_of(rows)}."
        )
    if not array.size:
        raise Error("Data needs rows, and was given none.")
    if array.dtype == object and isinstance(array.flat[0], list | tuple | np.ndarray | Tensor):
        raise Error("The rows of data have unequal lengths. Pad the short ones with None.")
    return array


def encode(name: str, columns: Sequence[Column], targets: Sequence[Variable]) -> Ints:
    """The position of each cell's state by [row, target], or −1 where it is missing."""
    matched = _matched(name, [part for column in columns for part in _split(column)], targets)
    cells = np.empty((len(matched[0]), len(targets)), dtype=np.int32)
    for position, (values, target) in enumerate(zip(matched, targets, strict=True)):
        cells[:, position] = positions_of(name, values, target)
    return cells


def _split(column: Column) -> list[Column]:
    heading, values = column
    values = values.numpy(force=True) if isinstance(values, Tensor) else values
    if values.ndim == 1:
        return [(heading, values)]
    if heading is not None:
        raise Error(f"A column of data must have one value a row, not the shape {values.shape}.")
    return [(None, part) for part in values.reshape(len(values), -1).T]


def headings_for(
    name: str, columns: Sequence[Column], targets: Sequence[Variable]
) -> list[str | None]:
    """The headings, each spelled as the target with one value that it stands for in a CSV file."""
    headings = [heading for heading, _ in columns]
    stated = set(headings) - {None}
    lone = (t.name for t in targets if not t.shape)
    if stated and (absent := [wanted for wanted in lone if wanted not in stated]):
        exact = {each for t in targets for each in (t.name, t.name.rpartition("[")[0])}
        spare = [(i, h) for i, h in enumerate(headings) if h is not None and h not in exact]
        for wanted, (first, *others) in Titles(absent).columns([h for _, h in spare]).items():
            if others:
                raise Error(f"{name} has two columns called {wanted}. Keep one.")
            headings[spare[first][0]] = wanted
    return headings


def _matched(name: str, columns: Sequence[Column], targets: Sequence[Variable]) -> list[Any]:
    """Each target's column: by heading, or in order where no heading says otherwise."""
    names = [target.name for target in targets]
    headings = headings_for(name, columns, targets)
    by_heading = {heading: values for heading, (_, values) in zip(headings, columns, strict=True)}
    if all(target in by_heading for target in names):
        if len(by_heading) < len(columns) and (
            twice := [n for n in names if headings.count(n) > 1]
        ):
            raise Error(f"{name} has two columns called {twice[0]}. Keep one.")
        return [by_heading[target] for target in names]
    # A heading that names another target, even in another case, rules out going by position.
    wanted = {name.casefold() for name in names}
    folded = [heading and heading.strip().casefold() for heading in headings]
    in_place = (h == n.casefold() or h not in wanted for h, n in zip(folded, names, strict=False))
    if len(columns) == len(targets) and all(in_place):
        return [values for _, values in columns]
    if stated := [heading for heading in headings if heading is not None]:
        absent = next(target for target in names if target not in by_heading)
        raise Error(f"{name} has no column {absent!r}. {suggestion(absent, stated)}")
    raise Error(
        f"{name} has {len(columns)} columns for {len(targets)} variables ({listed(names)}). "
        "Give each variable one column, and each example one row."
    )


def positions_of(name: str, values: Any, variable: Variable) -> Ints:
    """The position of the state that each cell of one column names, or −1 where it is missing."""
    integers = isinstance(values, np.ndarray) and values.dtype.kind in "iu"
    numbered = integers and isinstance(variable.states, Numbered)
    if numbered and 0 <= values.min() <= values.max() < len(variable.states):
        return values
    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise Error(f"{name}: each cell of {variable.name} must be one state ({error}).") from None
    positions = np.full(len(distinct) + 1, -1)  # The last is for the code of a missing cell, −1.
    spellings, texts = Spellings(variable), Cells(variable)
    for code, (cell, value) in enumerate(zip(distinct, distinct.tolist(), strict=True)):
        if (position := spellings.find(cell)) is None and isinstance(value, str):
            position = texts.find(value)
        if position is None:
            advice = isinstance(value, str) and texts.doubt(value)
            raise Error(
                f"{name}, row {np.argmax(codes == code)}: {variable.name} has no state {value!r}. "
                f"Its states: {listed(variable.states)}. "
                + (advice or "Write a missing cell as None or NaN.")
            )
        positions[code] = position
    return positions[codes]
