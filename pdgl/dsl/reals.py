"""Matching blocks of observed numbers to the targets of an arc, some of which are real."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdgl.dsl.cells import Column, headings_for, positions_of
from pdgl.engines.sums import quick_sum
from pdgl.formats.spellings import is_gap, numerals
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.errors import listed, suggestion

_CHECKED_AT_ONCE = 2**18
"""Numbers. Checking a large data set in one go would need a large temporary."""


class Cut(NamedTuple):
    """Where the values of some like targets, the arc's at `columns`, lie in the user's data.

    The data is a list of *blocks*: lone columns, or arrays with a row for each row. The values are
    in those that `blocks` numbers. If a block holds other targets too, `span` is their part of it.
    """

    columns: Ints
    targets: Sequence[Variable]
    blocks: tuple[int, ...]
    span: slice | None = None

    @property
    def is_real(self) -> bool:
        return self.targets[0].space is not None

    @property
    def is_whole(self) -> bool:
        return len(self.blocks) == 1 and self.span is None

    def of(self, blocks: Sequence[Column]) -> Any:
        """The values as they were given, for a finite target; else numbers, a row for each row."""
        parts = [blocks[i][1] for i in self.blocks]
        if self.span is not None:
            parts = [parts[0][:, self.span]]
        if self.is_real:
            return parts
        values = parts[0].numpy(force=True) if isinstance(parts[0], Tensor) else parts[0]
        return values if values.ndim == 1 else values.reshape(-1)

    def shaped(self, values: Tensor, *rows: int) -> Tensor:
        """[*rows, column, *shape]"""
        return values.reshape(*rows, len(self.targets), *self.targets[0].shape)


_CUTS_KEPT = _MOST_TARGETS_KEPT = 64
_kept_cuts: dict[tuple[Any, ...], list[Cut]] = {}
"""Batches, and the contexts of one schedule, come in one form again and again."""


def cuts_of(
    name: str,
    blocks: Sequence[Column],
    targets: Sequence[Variable],
    arrays: dict[str, tuple[int, ...]],
) -> list[Cut]:
    """Each target's values: by heading, and otherwise in order. `arrays` has arrays' shapes."""
    if len(targets) > _MOST_TARGETS_KEPT:
        return _cuts(name, blocks, targets, arrays)
    forms = [(heading, type(values), values.shape[1:]) for heading, values in blocks]
    key = *forms, *map(id, targets), *arrays.items()  # The cuts hold the targets, and so their ids.
    if (cuts := _kept_cuts.get(key)) is None:
        if len(_kept_cuts) >= _CUTS_KEPT:
            _kept_cuts.clear()
        cuts = _kept_cuts[key] = _cuts(name, blocks, targets, arrays)
    return list(cuts)


def _cuts(
    name: str,
    blocks: Sequence[Column],
    targets: Sequence[Variable],
    arrays: dict[str, tuple[int, ...]],
) -> list[Cut]:
    """A cut for each finite target, and for each run of like real ones within a group."""
    cuts: list[Cut] = []
    for chosen, columns in _groups(name, blocks, targets):
        shapes = [tuple(blocks[i][1].shape[1:]) for i in chosen]
        variables = [targets[column] for column in columns]
        if not _fits(shapes, variables, arrays):
            raise _misfit(name, shapes, variables)
        runs = [list(run) for _, run in groupby(columns, lambda c: targets[c].space or c)]
        start = 0
        for run in runs:
            stop = start + len(run) * _size(targets[run[0]])
            span = slice(start, stop) if len(runs) > 1 else None
            cuts.append(Cut(np.array(run), [targets[c] for c in run], tuple(chosen), span))
            start = stop
    return list(_merged(cuts, blocks))


def finite_cells(name: str, cuts: Sequence[Cut], blocks: Sequence[Column]) -> Ints:
    """The position of each cell's state by [row, target], with 0 for a real target."""
    cells = np.zeros((len(blocks[0][1]), sum(len(cut.columns) for cut in cuts)), dtype=np.int32)
    for cut in cuts:
        if not cut.is_real:
            cells[:, cut.columns[0]] = positions_of(name, cut.of(blocks), cut.targets[0])
    return cells


def numbers_of(name: str, cut: Cut, blocks: Sequence[Column]) -> Tensor:
    """A real cut's values, with NaN where one is missing. One block of numbers is not copied."""
    parts = [_numeric(name, part, cut.targets[0]) for part in cut.of(blocks)]
    return parts[0] if len(parts) == 1 else torch.cat([p.reshape(len(p), -1) for p in parts], 1)


def floating(values: Tensor) -> Tensor:
    """The numbers in a floating type that holds them."""
    if values.is_floating_point():
        return values
    return values.to(torch.float32 if values.element_size() <= 2 else torch.float64)


def check_values(name: str, values: Tensor, targets: Sequence[Variable], is_data: bool) -> bool:
    """Check [row, column, *shape] against the support. Returns whether no number is missing."""
    space, complete = targets[0].space, True
    assert space is not None
    is_unbounded = space.support == "real" and values.is_floating_point()
    if values.is_meta or (is_unbounded and math.isfinite(quick_sum(values))):
        return True
    step = max(1, _CHECKED_AT_ONCE // values[0].numel())
    for start in range(0, len(values), step):
        chunk = floating(values[start : start + step].detach())
        finite = math.isfinite(quick_sum(chunk))
        if finite and space.support == "real":
            continue
        good = _throughout(space.constraint.check(chunk))
        if not finite:
            missing = ~_throughout(~chunk.isnan()) & is_data
            if not space.constraint.event_dim:
                good = _throughout(space.constraint.check(chunk) | (chunk.isnan() & is_data))
            else:
                good |= missing
            good &= _throughout(~chunk.isinf())
            complete = complete and not missing.any()
        if not good.all():
            row, column = (~good).nonzero()[0].tolist()
            shown = listed(f"{number:g}" for number in chunk[row, column].flatten()[:9].tolist())
            raise Error(
                f"{name}{f', row {start + row}' if is_data else ''}: {targets[column].name} is "
                f"{shown}, but it must be finite and within its support, {space.support}."
                + (" Write a missing number as NaN." if is_data else "")
            )
    return complete


def _throughout(truths: Tensor) -> Tensor:
    """By [row, column], whether it holds for every number of the value."""
    return truths.reshape(*truths.shape[:2], -1).all(2)


def _size(variable: Variable) -> int:
    return math.prod(variable.shape)


def _array_name(variable: Variable) -> str:
    return variable.name.rpartition("[")[0]


def _groups(
    name: str, blocks: Sequence[Column], targets: Sequence[Variable]
) -> Iterator[tuple[list[int], list[int]]]:
    """Pairs of some blocks and the targets that they give, by position.

    A heading gives its variable or array. The other blocks and targets are laid end to end, and
    parted wherever both a block and a target end.
    """
    headings = headings_for(name, blocks, targets)
    places = {heading: i for i, heading in enumerate(headings)}
    named: dict[int | None, list[int]] = {}
    for column, target in enumerate(targets):
        block = places.get(target.name, places.get(_array_name(target)))
        named.setdefault(block, []).append(column)
    for block, columns in named.items():
        if block is not None:
            if len(places) < len(blocks) and headings.count(headings[block]) > 1:
                raise Error(f"{name} has two columns called {headings[block]}. Keep one.")
            yield [block], columns
    if None not in named:
        return
    spare, rest = [i for i in range(len(blocks)) if i not in named], named[None]
    shapes = [tuple(blocks[i][1].shape[1:]) for i in spare]
    given = np.cumsum([0, *map(math.prod, shapes)])
    wanted = np.cumsum([0, *(_size(targets[column]) for column in rest)])
    folded = {targets[column].name.casefold(): column for column in rest}
    stated = [heading for i in spare if (heading := headings[i]) is not None]
    absent = f"{name} has no column {targets[rest[0]].name!r}. "
    if given[-1] != wanted[-1]:
        if stated or not spare:
            raise Error(absent + suggestion(targets[rest[0]].name, filter(None, headings)))
        raise _misfit(name, shapes, [targets[column] for column in rest])
    _, block_ends, target_ends = np.intersect1d(given, wanted, return_indices=True)
    for k in range(1, len(block_ends)):
        chosen = spare[block_ends[k - 1] : block_ends[k]]
        columns = rest[target_ends[k - 1] : target_ends[k]]
        # A heading that names another target, even in another case, rules out going by position.
        meant = (folded.get((headings[i] or "").strip().casefold(), columns[0]) for i in chosen)
        if any(column not in columns for column in meant):
            raise Error(absent + suggestion(targets[rest[0]].name, stated))
        yield chosen, columns


def _fits(
    shapes: list[tuple[int, ...]], targets: Sequence[Variable], arrays: dict[str, tuple[int, ...]]
) -> bool:
    """Whether blocks whose rows have these shapes can be read as the values of `targets`."""
    given, shape = shapes[0], targets[0].shape
    if sum(map(math.prod, shapes)) != sum(map(_size, targets)):
        return False
    if len(shapes) > 1:  # Columns side by side are a vector.
        return len(targets) == len(shape) == 1 and all(each in ((), (1,)) for each in shapes)
    if len(targets) == 1:
        return given == shape or {given, shape} == {(), (1,)}
    if any(target.space != targets[0].space for target in targets) or not targets[0].space:
        return all(len(target.shape) <= 1 for target in targets) and len(given) == 1
    members = [(len(targets),), arrays.get(_array_name(targets[0]), (len(targets),))]
    endings = [(), (1,)] if shape in ((), (1,)) else [shape]
    return any(given == each + ending for each in members for ending in endings)


def _misfit(name: str, shapes: list[tuple[int, ...]], targets: Sequence[Variable]) -> Error:
    wanted = listed(f"{target.name} of shape {target.shape}" for target in targets)
    return Error(
        f"{name} gives values of shape {listed(map(str, shapes))}, which do not fit {wanted}. "
        "Reshape them, or change the variable; data has one more axis in front, for its rows."
    )


def _merged(cuts: list[Cut], blocks: Sequence[Column]) -> Iterator[Cut]:
    """Like targets with a plain column each become one cut, so that a batch is one slice."""

    def kind(cut: Cut) -> object:
        values = blocks[cut.blocks[0]][1]
        is_column = cut.is_whole and not isinstance(values, Tensor) and values.ndim == 1
        return (is_column and cut.targets[0].space) or id(cut)

    for _, alike in groupby(cuts, kind):
        run = list(alike)
        yield Cut(
            np.concatenate([cut.columns for cut in run]),
            [target for cut in run for target in cut.targets],
            tuple(block for cut in run for block in cut.blocks),
            run[0].span,
        )


def _numeric(name: str, values: Any, target: Variable) -> Tensor:
    if not isinstance(values, Tensor):
        values = np.asarray(values)
        if values.dtype.kind in "OUS":
            values = _parsed(name, values.astype(object), target)
        if values.dtype.kind in "fiub":
            plain = values.dtype in (np.float32, np.uint8) and values.flags.writeable
            values = values if plain else np.require(values, np.float64, ["W"])
            values = torch.from_numpy(values.copy() if min(values.strides) < 0 else values)
    if not isinstance(values, Tensor) or values.is_complex():
        raise Error(f"{name} gives {target.name} values of type {values.dtype}. Give real numbers.")
    return values


def _parsed(name: str, cells: np.ndarray, target: Variable) -> np.ndarray:
    """Numbers from cells of any type, reading text as a CSV file's, with NaN for a gap."""
    if all(isinstance(cell, float) for cell in cells.flat):
        return cells.astype(np.float64)
    flat = pd.Series(cells.ravel(), dtype=object)
    numbers = pd.to_numeric(flat, errors="coerce").to_numpy(np.float64, na_value=np.nan, copy=True)
    has_comma = False
    for place in np.flatnonzero(np.isnan(numbers) & flat.notna().to_numpy()).tolist():
        cell = flat[place]
        if isinstance(cell, Tensor) and cell.ndim == 0:
            numbers[place] = cell.item()
        elif isinstance(cell, str) and len(readings := set(numerals(cell).values())) == 1:
            numbers[place], has_comma = float(readings.pop()), has_comma or "," in cell
        elif not (isinstance(cell, str) and is_gap(cell)):
            row = f", row {place * len(cells) // cells.size}" if len(cells) > 1 else ""
            raise Error(f"{name}{row}: {target.name} is real, but {cell!r} is not a number.")
    for cell in flat if has_comma else ():
        if isinstance(cell, str) and len(set(numerals(cell).values())) > 1:
            raise Error(f"{name}: {cell!r} is ambiguous in {target.name}. Use one decimal mark.")
    return numbers.reshape(cells.shape)
