"""A sum over hidden variables of a product of tables, as steps of bucket elimination.

A **bucket** multiplies its **operands**, which are `lines` and the messages of earlier buckets, and
sums out one variable. That is the last axis of each. A **vector** is an operand over that variable
alone, and a **matrix** also has some of the **separator**, which the bucket's message is over.

The steps serve every row of data, whose cells only choose among lines. Nothing is laid out for each
row, and a member takes a few integers whatever the size of its table.
"""

import math
from typing import NamedTuple

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.lowering.lines import GAPPED, HIDDEN, Lines
from pdgl.engines.finite.lowering.terms import joined
from pdgl.engines.finite.tree.elimination import best_elimination
from pdgl.engines.kernel import kernel
from pdgl.engines.quads import LANES, padded
from pdgl.ir.arrays import Ints

_BYTES_PER_ENTRY = 32
_MOST_NUMBERS = 2**31


class Family(NamedTuple):
    """The structure of an arc."""

    scopes: Ints  # [member, axis]
    slots: Ints
    shape: tuple[int, ...]


class Known(NamedTuple):
    """By variable."""

    sizes: Ints
    roles: Ints
    states: Ints  # of those that are the same in every row, else 0
    column: Ints  # of those that are not: its column, or ROW; for the rest NONE


ROW, NONE = -1, -2


class Buckets(NamedTuple):
    """Places are in one array: the lines, then the messages, and then the last three here."""

    steps: Ints
    """For each bucket: its first operand, first matrix and end; the states of its variable, and
    those padded; the states of its separator, and of the last variable in that; the place of its
    message; and its first map."""
    start: Ints  # by operand: its place, where every cell of the row is 0
    maps: Ints  # in a bucket of several matrices, [matrix, separator state]: the run to read
    reads: Ints
    """(operand, column or ROW, stride) for each cell that an operand reads. The operand is −1 in
    all but the last of its own."""
    ones: int
    product: int  # scratch for the product of the vectors
    joint: int  # and for that of the matrices


class Program(NamedTuple):
    buckets: Buckets
    lines: list[list[Lines]]  # by family
    runs: Ints  # for each of those in turn: its start, end and length of line
    numbers: int  # the length of the array
    constant: Ints  # the first quads of the lines that are the same in every row
    uses: Ints  # how many members read each
    work: int  # about how many quads a row takes


def program_of(families: list[Family], known: Known) -> Program | None:
    """None if it would not fit in memory. A last bucket, with nothing to sum out, takes the
    members that have nothing hidden."""
    sizes, is_hidden = known.sizes, known.roles == HIDDEN
    lengths = joined([np.full(len(f.slots), f.scopes.shape[1]) for f in families], np.int64)
    scope = joined([family.scopes for family in families], np.int64)
    most = min(allowance().memory / _BYTES_PER_ENTRY, _MOST_NUMBERS)
    placed = np.ones(len(lengths), dtype=bool)
    found = best_elimination(
        _starts(lengths), scope, placed, is_hidden, np.log(sizes), math.log(most)
    )
    if found.entries > most:
        return None
    count = len(found.order)
    rank = np.full(len(sizes), count)
    rank[found.order] = np.arange(count)
    size = np.append(sizes[found.order], 1)

    operands, end, lines = _Operands(), 0, list[list[Lines]]()
    for family in families:
        lines.append(operands.add_members(family, known, rank, end))
        end = lines[-1][-1].end
    members = operands.count

    widths = np.diff(found.near_start, append=found.near_start[-1])
    near = rank[found.near]
    near = near[np.lexsort((-near, np.repeat(np.arange(count + 1), widths)))]
    sends, near_start = widths > 0, _starts(widths)
    states, inner = np.ones((2, count + 1), np.int64)
    states[sends] = np.multiply.reduceat(size[near], near_start[:-1][sends])
    inner[sends] = size[near[near_start[1:][sends] - 1]]
    message = end + _starts(states // inner * padded(inner))
    operands.add(message[:-1][sends], widths[sends], near)

    start, axes, ranks = (joined(part, np.int64) for part in operands.parts)
    axis_start = _starts(axes)
    key = 2 * ranks[axis_start[1:] - 1] + (axes > 1)
    order = key.argsort(kind="stable")
    bounds = _starts(np.bincount(key, minlength=2 * count + 2))
    matrices = bounds[2::2] - bounds[1::2]
    mapped = _starts(matrices * states * (matrices > 1))
    width = padded(size)
    ones, widest = int(message[-1]), int(width.max())
    numbers = ones + 2 * widest + int((states * width)[matrices > 1].max(initial=0))
    if numbers + mapped[-1] > most:
        return None
    fields = bounds[:-1:2], bounds[1::2], bounds[2::2], size, width, states, inner
    steps = np.stack([*fields, message[:-1], mapped[:-1]], axis=1).astype(np.uint32)
    maps = np.zeros(mapped[-1], np.uint32)
    if len(maps):
        _fill_maps(steps, order, axis_start, ranks, near_start, near, maps)

    reads = joined(operands.reads, np.int64).reshape(-1, 3)
    is_last, is_constant = reads[:, 0] >= 0, np.ones(members, dtype=bool)
    is_constant[reads[is_last, 0]] = False
    reads[is_last, 0] = order.argsort()[reads[is_last, 0]]
    steps = steps if bounds[-3] < bounds[-1] else steps[:-1]
    scratch = ones, ones + widest, ones + 2 * widest
    buckets = Buckets(steps, start[order].astype(np.uint32), maps, reads, *scratch)
    runs = np.array([(own.start, own.end, own.length) for each in lines for own in each])
    constant = np.unique(start[:members][is_constant] // LANES, return_counts=True)
    work = operands.count + int(states @ width) // LANES
    return Program(buckets, lines, runs, numbers, *constant, work)


class _Operands:
    """Each one's place, its number of axes, and for each axis the bucket that sums it out."""

    def __init__(self) -> None:
        self.parts: tuple[list[Ints], ...] = [], [], []
        self.reads, self.count = list[Ints](), 0

    def add(self, starts: Ints, axes: Ints, ranks: Ints) -> None:
        for part, more in zip(self.parts, (starts, axes, ranks), strict=True):
            part.append(more)
        self.count += len(starts)

    def add_members(self, family: Family, known: Known, rank: Ints, start: int) -> list[Lines]:
        """Gives their lines, from `start` on. Members that read their tables alike share those."""
        orders = (-rank[family.scopes]).argsort(axis=1, kind="stable")
        scopes = np.take_along_axis(family.scopes, orders, 1)
        ways = np.hstack([orders, known.roles[scopes], known.column[scopes] == NONE])
        lines = []
        for members in _equal_rows(ways):
            own = scopes[members]
            order, roles, is_constant = ways[members[0]].reshape(3, -1).tolist()
            slots, slot = np.unique(family.slots[members], return_inverse=True)
            lines.append(Lines(family.shape, slots, order, roles, start))
            strides, seen = np.array(lines[-1].strides), len(roles) - roles.count(HIDDEN)
            states = known.states[own] + (np.array(roles) == GAPPED)
            varied = np.flatnonzero(np.logical_not(is_constant))
            if len(varied):
                reads = np.full((len(members), len(varied), 3), -1)
                reads[:, -1, 0] = self.count + np.arange(len(members))
                reads[..., 1], reads[..., 2] = known.column[own[:, varied]], strides[1 + varied]
                self.reads.append(reads)
            ranks = rank[own[:, min(seen, len(roles) - 1) :]]
            starts = start + slot * strides[0] + states @ strides[1:]
            self.add(starts, np.full(len(members), ranks.shape[1]), ranks)
            start = lines[-1].end
        return lines


def _equal_rows(array: Ints) -> list[Ints]:
    """The positions of the rows, in groups that are equal."""
    if (array == array[0]).all():
        return [np.arange(len(array))]
    order = np.lexsort(array.T)
    return np.split(order, 1 + np.flatnonzero(np.diff(array[order], axis=0).any(axis=1)))


def _starts(lengths: Ints) -> Ints:
    return np.append(0, lengths.cumsum())


@kernel
def _fill_maps(
    steps: Ints,
    order: Ints,
    axis_start: Ints,
    ranks: Ints,
    near_start: Ints,
    near: Ints,
    maps: Ints,
) -> None:
    """A matrix has its axes in the same order as the separator has them."""
    for b in range(len(steps)):
        middle, end, at = np.int64(steps[b, 1]), np.int64(steps[b, 2]), np.int64(steps[b, 8])
        for o in range(middle, end if end - middle > 1 else middle):
            first, axis = axis_start[order[o]], axis_start[order[o] + 1] - 2
            stride, count = int(np.int64(steps[b, 4])), 1
            for i in range(near_start[b + 1] - 1, near_start[b] - 1, -1):
                size, step = int(np.int64(steps[near[i], 3])), 0
                if axis >= first and ranks[axis] == near[i]:
                    step, stride, axis = stride, stride * size, axis - 1
                for j in range(at, at + count * (size - 1)):
                    maps[j + count] = maps[j] + step
                count *= size
            at += count
