"""From the members of many problems to blocks of like problems, and the place of every number."""

from typing import Any, NamedTuple

import numpy as np

from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints


def _record(*names: str) -> Any:
    return np.dtype([(name, np.int64) for name in names])


PROBLEM, CPD, SLOT, MOVES, SCOPE = range(5)
"""The columns of a table of members. From `SCOPE` on are its variables, and −1 pads."""

SOURCE = _record(
    "width", "columns", "rows", "first_run", "end_run", "tile", "first_block", "end_block", "base"
)
"""The slots that are read of one cpd, as `rows` of `width` numbers: first those that move, for each
cpd, and then the others. A table sums to 1 over `columns` numbers; for a factor that is 0. `tile`
is the first of a chain of terms, or −1. Rows that move lie from `base` on, by [entry, problem]."""

TERM = _record("base", "stride", "lanes", "first_lane", "level", "is_shared", "is_weighted", "next")
"""An entry's numbers start at base + entry·stride. A term that `is_shared` has no tile, and picks
from those of the rows that move. `level` is the first of the problem's variables that it holds."""

BLOCK = _record("first_term", "end_term", "variables")
"""Its first term is the table that moves. The rest are in falling order of level."""

_MOST_VARIABLES = 32
_FEW_STATES, _STATES_FOR_EACH_ENTRY = 2**14, 32
"""Joint states are enumerated if they are few, or not many more than the entries of the tables."""

_MOST_LANES, _SCRATCH = 256, 2048


class Layout(NamedTuple):
    sources: Any
    runs: Ints
    """The first and the number of consecutive slots."""
    blocks: Any
    terms: Any
    sizes: Ints
    """[block, variable]"""
    steps: Ints
    """[term, variable]: how far a variable's next state moves the entry."""
    picks: Any
    """For each lane of each term, its source's row or, if it is shared, its place in a tile."""
    weights: Floats
    """For each lane of each term."""
    size: int
    """Of all the tiles."""
    depth: int
    """The most members of any problem."""


def laid_out(members: Ints, weights: Floats, axes: Ints, columns: Ints) -> Layout | None:
    """None unless each problem is small, and moves one member, over distinct variables.

    The members that move come first. `axes` has the sizes of each cpd's axes, padded with 1.
    """
    by_slot = (members[:, CPD] << 40 | members[:, SLOT]).argsort(kind="stable")
    sources, runs, reads = _sources(members, weights, by_slot, axes, columns)
    order = members[:, PROBLEM].argsort(kind="stable")
    starts, local, keys = _shapes(members, order, reads, axes)
    if not len(keys):
        return None
    by_shape = keys.argsort(kind="stable")
    return Layout(
        sources, runs, *_blocks(sources, reads, weights, order, starts, local, by_shape, axes)
    )


_READ = _record("source", "row", "mover")
"""Where a member's numbers are. If it shares those of a member that moves, `mover` is that one."""


@kernel
def _sources(members: Ints, weights: Floats, by_slot: Ints, axes: Ints, columns: Ints) -> Any:
    cpds = len(axes)
    sources, reads = np.zeros(2 * cpds, SOURCE), np.zeros(len(members), _READ)
    mover = -1
    for m in by_slot:
        cpd, slot = members[m, CPD], members[m, SLOT]
        if members[m, MOVES]:
            mover = m
        is_same = mover >= 0 and members[mover, CPD] == cpd and members[mover, SLOT] == slot
        is_moving = is_same and weights[m] == 1
        reads[m].source = cpd if is_moving else cpds + cpd
        reads[m].mover = mover if is_moving and m != mover else -1
    runs, count = np.zeros((len(members), 2), np.int64), 0
    for half in range(2):
        for m in by_slot:
            if reads[m].source // cpds != half:
                continue
            source, slot = sources[reads[m].source], members[m, SLOT]
            if not source.rows:
                cpd = members[m, CPD]
                source.width, source.columns, source.tile, source.first_run = (
                    1,
                    columns[cpd],
                    -1,
                    count,
                )
                for size in axes[cpd]:
                    source.width *= size
            if not source.rows or slot > runs[count - 1, 0] + runs[count - 1, 1]:
                runs[count, 0] = slot
                count += 1
            if slot == runs[count - 1, 0] + runs[count - 1, 1]:
                runs[count - 1, 1] += 1
                source.rows += 1
            source.end_run, reads[m].row = count, source.rows - 1
    return sources, runs[:count].copy(), reads


@kernel
def _shapes(members: Ints, order: Ints, reads: Any, axes: Ints) -> Any:
    """Where each problem starts in `order`; the members' variables, numbered within their problem;
    and for each problem a key, the same for those that are alike. No keys is a refusal."""
    count, arity = members[order[-1], PROBLEM] + 1, members.shape[1] - SCOPE
    starts, keys = np.zeros(count + 1, np.int64), np.zeros(count, np.int64)
    local, known = np.zeros((len(members), arity), np.int64), np.zeros(_MOST_VARIABLES, np.int64)
    at = 0
    for problem in range(count):
        first, found, states, entries, key = order[at], 0, 1.0, 0.0, 0
        if members[first, PROBLEM] != problem:
            return starts, local, keys[:0]
        while at < len(order) and members[order[at], PROBLEM] == problem:
            m, width = order[at], 1
            if members[m, MOVES] != (m == first):
                return starts, local, keys[:0]
            key = key * 1000003 + 2 * reads[m].source + (reads[m].mover >= 0)
            for axis in range(arity):
                variable, size, v = members[m, SCOPE + axis], axes[members[m, CPD], axis], 0
                while v < found and known[v] != variable:
                    v += 1
                if variable < 0:
                    v = -1
                elif v == _MOST_VARIABLES or (m == first and v < found):
                    return starts, local, keys[:0]
                elif v == found:
                    known[v], found, states = variable, found + 1, states * size
                local[m, axis], key, width = v, key * 1000003 + v, width * size
            at, entries = at + 1, entries + width
        if states > _FEW_STATES and states > _STATES_FOR_EACH_ENTRY * entries:
            return starts, local, keys[:0]
        starts[problem + 1], keys[problem] = at, reads[first].source << 40 | key & (2**40 - 1)
    return starts, local, keys


@kernel
def _are_alike(p: int, q: int, reads: Any, order: Ints, starts: Ints, local: Ints) -> bool:
    if starts[p + 1] - starts[p] != starts[q + 1] - starts[q]:
        return False
    for i in range(starts[p + 1] - starts[p]):
        m, n = order[starts[p] + i], order[starts[q] + i]
        if reads[m].source != reads[n].source or (reads[m].mover < 0) != (reads[n].mover < 0):
            return False
        for axis in range(local.shape[1]):
            if local[m, axis] != local[n, axis]:
                return False
    return True


@kernel
def _blocks(
    sources: Any,
    reads: Any,
    weights: Floats,
    order: Ints,
    starts: Ints,
    local: Ints,
    by_shape: Ints,
    axes: Ints,
) -> Any:
    size = 0
    for s in range(len(axes)):
        sources[s].base = size
        size += sources[s].rows * sources[s].width

    bounds, places = np.zeros(len(by_shape) + 1, np.int64), np.zeros(len(reads), np.int64)
    filled, count, term_count, most_variables = np.zeros(len(axes), np.int64), 0, 0, 0
    for i in range(len(by_shape)):
        p, leader = by_shape[i], by_shape[bounds[max(count - 1, 0)]]
        own, members = order[starts[p]], starts[p + 1] - starts[p]
        s = reads[own].source
        room = min(_MOST_LANES, max(32, _SCRATCH // (members + sources[s].width) // 16 * 16))
        if (
            not i
            or i - bounds[count - 1] == room
            or not _are_alike(p, leader, reads, order, starts, local)
        ):
            if not filled[s]:
                sources[s].first_block = count
            bounds[count], count, term_count = i, count + 1, term_count + members
            sources[s].end_block = count
            for at in range(starts[p], starts[p + 1]):
                for v in local[order[at]]:
                    most_variables = max(most_variables, v + 1)
        places[own] = filled[s]
        filled[s] += 1
    bounds[count] = len(by_shape)

    blocks, terms = np.zeros(count, BLOCK), np.zeros(term_count, TERM)
    sizes = np.zeros((count, most_variables), np.int64)
    steps = np.zeros((term_count, most_variables), np.int64)
    picks, lane_weights = np.zeros(len(reads), np.uint32), np.zeros(len(reads))
    t, lane, depth = 0, 0, 0
    for b in range(count):
        p, lanes = by_shape[bounds[b]], bounds[b + 1] - bounds[b]
        blocks[b].first_term = t
        for level in range(most_variables, -1, -1):
            for i in range(starts[p + 1] - starts[p]):
                m, lowest = order[starts[p] + i], most_variables
                for v in local[m]:
                    lowest = min(lowest, v) if i and v >= 0 else lowest
                if lowest != level:
                    continue
                term, source, step = terms[t], sources[reads[m].source], 1
                for axis in range(local.shape[1] - 1, -1, -1):
                    v = local[m, axis]
                    if v >= 0:
                        sizes[b, v] = axes[reads[m].source % len(axes), axis]
                        steps[t, v] += step
                        step *= sizes[b, v]
                        blocks[b].variables = max(blocks[b].variables, v + 1)
                term.lanes, term.first_lane, term.level = lanes, lane, level
                term.is_shared = reads[m].mover >= 0
                if i and not term.is_shared:
                    term.base, term.stride, size = size, lanes, size + lanes * source.width
                else:
                    term.base, term.stride = source.base + (0 if i else places[m]), source.rows
                if not term.is_shared:
                    term.next, source.tile = source.tile, t
                for k in range(bounds[b], bounds[b + 1]):
                    n = order[starts[by_shape[k]] + i]
                    picks[lane] = places[reads[n].mover] if term.is_shared else reads[n].row
                    lane_weights[lane] = weights[n]
                    term.is_weighted |= weights[n] != 1
                    lane += 1
                t += 1
        blocks[b].end_term, depth = t, max(depth, t - blocks[b].first_term)
    return blocks, terms, sizes, steps, picks, lane_weights, size, depth
