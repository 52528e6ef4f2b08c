"""From the members of many problems to blocks of like problems, and the place of every number."""

import math
from typing import Any, NamedTuple

import numpy as np

from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints


def _record(*names: str) -> Any:
    return np.dtype([(name, np.int64) for name in names])


PROBLEM, CPD, SLOT, MOVES, SCOPE = range(5)
"""The rows of a table of int32 with a column for each member. From `SCOPE` on are its
variables, and −1 pads."""

SOURCE = _record("rows", "width", "columns", "first_run", "end_run", "tile", "base")
"""The slots that are read of one cpd, as `rows` of `width` numbers: first those that move, for each
cpd, and then the others. A table sums to 1 over `columns` numbers; for a factor that is 0. `tile`
is the first of a chain of terms, or −1. Rows that move lie from `base` on, by [entry, problem]."""

TERM = _record("base", "stride", "lanes", "first_lane", "level", "is_shared", "is_weighted", "next")
"""An entry's numbers start at base + entry·stride. A term that `is_shared` has no tile, and picks
from those of the rows that move. `level` is the first of the problem's variables that it holds."""

BLOCK = _record("first_term", "end_term", "variables", "width", "columns")
"""Its first term is the table that moves, of that `width` and `columns`. The rest are in falling
order of level, and on each level those that are shared come last."""

_ROUNDING = 1e-14

_MOST_VARIABLES = 32
_FEW_STATES, _STATES_FOR_EACH_ENTRY = 2**14, 32
"""Joint states are enumerated if they are few, or not many more than the entries of the tables."""

LINE = 8
"""The numbers in a cache line. A tile that stays still starts on one."""

_MOST_LANES, _SCRATCH = 256, 3072
"""A block's partial products and sums should be about so many numbers, to stay in the cache."""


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
    jumps: Ints
    """[term, axis]: how far an axis's next state moves the start of the numbers. A tile that stays
    still is in the order that it is read in."""
    picks: Any
    """For each lane of each term, its source's row or, if it is shared, its place in a tile."""
    weights: Floats
    """For each lane of each term."""
    moving_size: int
    """Of the tiles of the rows that move."""
    size: int
    """Of the other tiles, and of the room before them for a block's partial products."""
    depth: int
    """The most members of any problem."""


@shielded()
def laid_out(
    members: Any, confidences: Floats, gamma: float, axes: Ints, columns: Ints
) -> Layout | None:
    """None unless each problem is small, and moves one member, over distinct variables.

    The members that move come first, and must have α = 0 and one β > 0. For the rest, β = γα ≠ 0.
    `confidences` are all the β and all the α. `axes` has each cpd's sizes, padded with 1.
    """
    weights, codes = _weights(members, confidences, gamma)
    if not len(weights):
        return None
    by_slot = codes.argsort(kind="stable")
    sources, runs, reads = _sources(members, weights, by_slot, axes, columns)
    order = members[PROBLEM].argsort(kind="stable")
    starts, local, keys = _shapes(members, order, reads, axes)
    if not len(keys):
        return None
    by_shape = keys.argsort(kind="stable")
    bounds, places = _cut(sources, reads, order, starts, local, by_shape)
    shapes = reads, order, starts, local, by_shape, bounds
    return Layout(sources, runs, *_blocks(sources, *shapes, places, weights, axes))


_READ = np.dtype([(name, np.int32) for name in ("source", "row", "mover")])
"""Where a member's numbers are. If it shares those of a member that moves, `mover` is that one."""


@kernel
def _weights(members: Any, confidences: Floats, gamma: float) -> tuple[Floats, Ints]:
    """Each member's power, or none for a refusal; and a number for its cpd and slot."""
    count = members.shape[1]
    weights, codes = np.empty(count), np.empty(count, np.int64)
    for m in range(count):
        beta, alpha = confidences[0, m], confidences[1, m]
        if members[MOVES, m]:
            weights[m], fits = 1.0, alpha == 0 and beta == confidences[0, 0] and 0 < beta < math.inf
        else:
            weights[m], fits = alpha, abs(beta - gamma * alpha) < _ROUNDING * abs(beta)
        if not fits:
            return weights[:0], codes
        codes[m] = np.int64(members[CPD, m]) << 32 | members[SLOT, m]
    return weights, codes


@kernel
def _sources(members: Any, weights: Floats, by_slot: Ints, axes: Ints, columns: Ints) -> Any:
    """The `sources` and `runs` of a `Layout`, and a `_READ` for each member."""
    cpds = len(axes)
    sources, reads = np.zeros(2 * cpds, SOURCE), np.zeros(len(weights), _READ)
    mover = -1
    for m in by_slot:
        cpd, slot = members[CPD, m], members[SLOT, m]
        if members[MOVES, m]:
            mover = m
        is_same = mover >= 0 and members[CPD, mover] == cpd and members[SLOT, mover] == slot
        is_moving = is_same and weights[m] == 1
        reads[m].source = cpd if is_moving else cpds + cpd
        reads[m].mover = mover if is_moving and m != mover else -1
    runs, count = np.empty((len(weights), 2), np.int64), 0
    for half in range(2):
        for m in by_slot:
            if (reads[m].source >= cpds) != half:
                continue
            source, slot = sources[reads[m].source], members[SLOT, m]
            if not source.rows:
                cpd = members[CPD, m]
                source.width, source.columns = 1, columns[cpd]
                source.tile, source.first_run = -1, count
                for size in axes[cpd]:
                    source.width *= size
            if not source.rows or slot > runs[count - 1, 0] + runs[count - 1, 1]:
                runs[count, 0], runs[count, 1] = slot, 0
                count += 1
            if slot == runs[count - 1, 0] + runs[count - 1, 1]:
                runs[count - 1, 1] += 1
                source.rows += 1
            source.end_run, reads[m].row = count, source.rows - 1
    return sources, runs[:count].copy(), reads


@kernel
def _shapes(members: Any, order: Ints, reads: Any, axes: Ints) -> Any:
    """Where each problem starts in `order`; the members' variables, numbered within their problem;
    and for each problem a key, the same for those that are alike. No keys is a refusal."""
    count, arity = members[PROBLEM, order[-1]] + 1, len(members) - SCOPE
    starts, keys = np.zeros(count + 1, np.int64), np.zeros(count, np.int64)
    local, known = np.empty((len(order), arity), np.int8), np.zeros(_MOST_VARIABLES, np.int64)
    at = 0
    for problem in range(count):
        first, found, states, entries, key = order[at], 0, 1.0, 0.0, 0
        if members[PROBLEM, first] != problem:
            return starts, local, keys[:0]
        while at < len(order) and members[PROBLEM, order[at]] == problem:
            m, width = order[at], 1
            if members[MOVES, m] != (m == first):
                return starts, local, keys[:0]
            key = key * 1000003 + 2 * reads[m].source + (reads[m].mover >= 0)
            for axis in range(arity):
                variable, size, v = members[SCOPE + axis, m], axes[members[CPD, m], axis], 0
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
        starts[problem + 1], keys[problem] = at, key
    return starts, local, keys


@kernel
def _are_alike(p: int, q: int, reads: Any, order: Ints, starts: Ints, local: Any) -> bool:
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
def _cut(sources: Any, reads: Any, order: Ints, starts: Ints, local: Any, by_shape: Ints) -> Any:
    """Where each block starts in `by_shape`, and each moving member's place in its tiles."""
    bounds, places = np.zeros(len(by_shape) + 1, np.int64), np.zeros(len(reads), np.int64)
    filled, count = np.zeros(len(sources), np.int64), 0
    for i in range(len(by_shape)):
        p, start = by_shape[i], bounds[max(count - 1, 0)]
        own, members = order[starts[p]], starts[p + 1] - starts[p]
        s = reads[own].source
        room = min(_MOST_LANES, max(32, _SCRATCH // (members + sources[s].width) // 32 * 32))
        is_alike = _are_alike(p, by_shape[start], reads, order, starts, local)
        if i - start in (0, room) or not is_alike:
            bounds[count], count = i, count + 1
        places[own] = filled[s]
        filled[s] += 1
    bounds[count] = len(by_shape)
    return bounds[: count + 1], places


@kernel
def _blocks(
    sources: Any,
    reads: Any,
    order: Ints,
    starts: Ints,
    local: Any,
    by_shape: Ints,
    bounds: Ints,
    places: Ints,
    weights: Floats,
    axes: Ints,
) -> Any:
    """The fields of a `Layout` from `blocks` on."""
    count, arity, moving_size = len(bounds) - 1, axes.shape[1], 0
    for s in range(len(axes)):
        sources[s].base = moving_size
        moving_size += sources[s].rows * sources[s].width
    term_count, most, depth, size = _extents(order, starts, local, by_shape, bounds)

    blocks, sizes = np.zeros(count, BLOCK), np.zeros((count, most), np.int64)
    terms, steps = np.zeros(term_count, TERM), np.zeros((term_count, most), np.int64)
    jumps = np.zeros((term_count, arity), np.int64)
    picks, lane_weights, t, lane = np.zeros(len(reads), np.uint32), np.zeros(len(reads)), 0, 0
    for b in range(count):
        block, p, lanes = blocks[b], by_shape[bounds[b]], bounds[b + 1] - bounds[b]
        source = sources[reads[order[starts[p]]].source]
        block.first_term, block.width, block.columns = t, source.width, source.columns
        for rank in range(2 * most + 1, -1, -1):
            for i in range(starts[p + 1] - starts[p]):
                m, level = order[starts[p] + i], most
                for axis in range(arity):
                    level = min(level, local[m, axis]) if i and local[m, axis] >= 0 else level
                is_shared = reads[m].mover >= 0
                if 2 * level + 1 - is_shared != rank:
                    continue
                term, source = terms[t], sources[reads[m].source]
                term.lanes, term.first_lane = lanes, lane
                term.level, term.is_shared = level, is_shared
                is_still = i > 0 and not is_shared
                if is_still:
                    term.base, term.stride = -(-size // LINE) * LINE, lanes
                    size = term.base + lanes * source.width
                else:
                    term.base, term.stride = source.base + (0 if i else places[m]), source.rows
                if not is_shared:
                    term.next, source.tile = source.tile, t
                own_axes = axes[reads[m].source % len(axes)]
                _place_axes(local[m], own_axes, is_still, term.stride, sizes[b], steps[t], jumps[t])
                for k in range(bounds[b], bounds[b + 1]):
                    n = order[starts[by_shape[k]] + i]
                    picks[lane] = places[reads[n].mover] if is_shared else reads[n].row
                    lane_weights[lane] = weights[n]
                    term.is_weighted |= weights[n] != 1
                    lane += 1
                t += 1
        block.end_term = t
        for v in range(most):
            block.variables += sizes[b, v] > 0
    return blocks, terms, sizes, steps, jumps, picks, lane_weights, moving_size, size, depth


@kernel
def _extents(order: Ints, starts: Ints, local: Any, by_shape: Ints, bounds: Ints) -> Any:
    """The terms in all; and the most variables, terms and partial products of any block."""
    term_count, most, depth, room = 0, 0, 0, 0
    for b in range(len(bounds) - 1):
        start, end = starts[by_shape[bounds[b]]], starts[by_shape[bounds[b]] + 1]
        term_count, depth = term_count + end - start, max(depth, end - start)
        room = max(room, (end - start) * (bounds[b + 1] - bounds[b]))
        for at in range(start, end):
            for axis in range(local.shape[1]):
                most = max(most, local[order[at], axis] + 1)
    return term_count, most, depth, room


@kernel
def _place_axes(
    scope: Any, axes: Ints, is_still: bool, stride: int, sizes: Ints, steps: Ints, jumps: Ints
) -> None:
    """The last axis runs fastest; in a tile that stays still, that of the first variable does."""
    for axis in range(len(scope)):
        v, step = scope[axis], 1
        for other in range(len(scope)):
            is_faster = scope[other] < v if is_still and scope[other] != v else other > axis
            step *= axes[other] if is_faster else 1
        if v >= 0:
            sizes[v], steps[v], jumps[axis] = axes[axis], steps[v] + step, step * stride
