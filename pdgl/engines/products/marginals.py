"""The marginal of each product, and the value of the table that it is to replace."""

import math
from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from pdgl.engines.elementary import exp, log
from pdgl.engines.kernel import kernel
from pdgl.engines.products.tiles import largest
from pdgl.ir.arrays import Floats, Ints

TINY, FAINT, EMPTY = 1, 2, 4
"""Flags: an entry of g was 0 or nearly so; a probability was, but was not 0; a row had no mass."""

_TINY = 1e-280
"""Beside a sum that is larger, whatever has underflowed is only rounding."""


@kernel
def marginals(
    blocks: Any,
    sizes: Ints,
    terms: Any,
    steps: Ints,
    picks: Any,
    tiles: Floats,
    shared: Floats,
    old: Floats,
    new: Floats,
    share: float,
    faint: float,
    in_logs: bool,
) -> tuple[float, float, int]:
    """Write g(T|S) to `new`, or NaN in a row with no mass. m is in `old`, and a is `share`.

    `shared` is `old`, unless it and `tiles` are `in_logs`. A probability below `faint` is flagged.
    Returns the sum of log Σ_s (Σ_t g^a·m^(1 − a))^(1/a), which is NaN if one is out of range; the
    largest change in a probability; and the flags.
    """
    most_lanes, most_terms, most_sums = 0, 0, 0
    for b in range(len(blocks)):
        lanes = terms[blocks[b].first_term].lanes
        most_lanes, most_sums = max(most_lanes, lanes), max(most_sums, lanes * blocks[b].width)
        most_terms = max(most_terms, blocks[b].end_term - blocks[b].first_term)
    sums, scratch = np.empty(most_sums), np.zeros((5, most_lanes))
    states, partials = np.zeros(sizes.shape[1], np.int64), np.zeros(most_terms, np.uint64)
    moved, product = scratch[3], scratch[4]
    for lane in range(most_lanes):
        product[lane] = 1.0
    value, flags = 0.0, 0
    for b in range(len(blocks)):
        block, term = blocks[b], terms[blocks[b].first_term]
        _sum(block, sizes[b], terms, steps, picks, tiles, shared, partials, sums, states, in_logs)
        if in_logs:
            value += _leave_logs(sums, unsigned(block.width), unsigned(term.lanes), scratch[0])
        flags |= _normalise(block, term, sums, old, new, share, faint, scratch)
        value += _multiply(product, scratch[2], unsigned(term.lanes))
    most_moved = 0.0
    for lane in range(most_lanes):
        value, most_moved = value + log(product[lane]), max(most_moved, moved[lane])
    return value, most_moved, flags


@kernel
def _sum(
    block: Any,
    sizes: Ints,
    terms: Any,
    steps: Ints,
    picks: Any,
    tiles: Floats,
    shared: Floats,
    partials: Any,
    sums: Floats,
    states: Ints,
    in_logs: bool,
) -> None:
    """Add up g by [entry of the moving table, lane], over joint states with variable 0 fastest.

    The product of the first k terms lies at `partials[k]`, in the room at the start of `tiles`.
    Only the terms that hold a variable which has just changed are multiplied in again.
    """
    first, end, count = block.first_term, block.end_term, block.variables
    lanes = unsigned(terms[first].lanes)
    for lane in range(lanes):
        tiles[lane] = 0.0 if in_logs else 1.0
    for i in range(lanes * unsigned(block.width)):
        sums[i] = -math.inf if in_logs else 0.0
    # A last term that alone holds variable 0 takes all its states in one go.
    last = terms[end - 1]
    is_apart = not (in_logs or last.level or last.is_shared) and terms[end - 2].level > 0
    end, changed = end - is_apart, count
    while True:
        t = end
        while t > first + 1 and terms[t - 1].level <= changed:
            t -= 1
        while t < end:
            at, own = _start(terms, steps, states, t), unsigned(terms[t].first_lane)
            before, after, taken = partials[t - first - 1], unsigned(t - first) * lanes, 1
            if in_logs:
                for lane in range(lanes):
                    pick = unsigned(picks[own + lane])
                    number = shared[at + pick] if terms[t].is_shared else tiles[at + lane]
                    tiles[after + lane] = tiles[before + lane] + number
            elif terms[t].is_shared and t + 2 < end and terms[t + 2].level == terms[t].level:
                second = _start(terms, steps, states, t + 1)
                third = _start(terms, steps, states, t + 2)
                for lane in range(lanes):
                    number = tiles[before + lane] * shared[at + picks[own + lane]]
                    number *= shared[second + picks[own + lanes + lane]]
                    tiles[after + lane] = number * shared[third + picks[own + lanes + lanes + lane]]
                taken = 3
            elif terms[t].is_shared:
                for lane in range(lanes):
                    tiles[after + lane] = tiles[before + lane] * shared[at + picks[own + lane]]
            elif t > first + 1:
                for lane in range(lanes):
                    tiles[after + lane] = tiles[before + lane] * tiles[at + lane]
            else:
                after = at
            t += taken
            partials[t - first - 1] = after

        entry, before = 0, partials[end - first - 1]
        for v in range(count):
            entry += states[v] * steps[first, v]
        into = unsigned(entry) * lanes
        if is_apart:
            at = _start(terms, steps, states, end)
            for _ in range(sizes[0]):
                for lane in range(lanes):
                    sums[into + lane] += tiles[before + lane] * tiles[at + lane]
                into += unsigned(steps[first, 0]) * lanes
                at += unsigned(steps[end, 0]) * lanes
        elif in_logs:
            for lane in range(lanes):
                sums[into + lane] = np.logaddexp(sums[into + lane], tiles[before + lane])
        else:
            for lane in range(lanes):
                sums[into + lane] += tiles[before + lane]

        changed = int(is_apart)
        while changed < count and states[changed] == sizes[changed] - 1:
            states[changed] = 0
            changed += 1
        if changed == count:
            return
        states[changed] += 1


@kernel
def _start(terms: Any, steps: Ints, states: Ints, t: int) -> Any:
    """Where a term's numbers for these states start."""
    entry = 0
    for v in range(len(states)):
        entry += states[v] * steps[t, v]
    return unsigned(terms[t].base + entry * terms[t].stride)


@kernel
def _leave_logs(sums: Floats, width: Any, lanes: Any, top: Floats) -> float:
    """Take exp of `sums`, scaled to at most 1. Returns the sum of the logs of the scales."""
    scale = 0.0
    largest(sums, unsigned(0), width, lanes, top)
    for lane in range(lanes):
        scale += top[lane]
        for entry in range(width):
            sums[entry * lanes + lane] = exp(sums[entry * lanes + lane] - top[lane])
    return scale


@kernel
def _normalise(
    block: Any,
    term: Any,
    sums: Floats,
    old: Floats,
    new: Floats,
    share: float,
    faint: float,
    scratch: Floats,
) -> int:
    """From g to g(T|S). It leaves Σ_s (Σ_t g^a·m^(1 − a))^(1/a) in `scratch`, and returns flags."""
    total, overlap, whole, moved = scratch[0], scratch[1], scratch[2], scratch[3]
    lanes, base, stride = unsigned(term.lanes), unsigned(term.base), unsigned(term.stride)
    columns, is_tiny, is_faint, is_empty = unsigned(block.columns), 0, 0, 0
    for lane in range(lanes):
        whole[lane] = 0.0
    for row in range(unsigned(0), unsigned(block.width), columns):
        for lane in range(lanes):
            total[lane] = overlap[lane] = 0.0
        for entry in range(row, row + columns):
            g, m = entry * lanes, base + entry * stride
            for lane in range(lanes):
                number = sums[g + lane]
                overlap[lane] += math.sqrt(number * old[m + lane])
                total[lane] += number
                is_tiny |= int(number < _TINY)
        for lane in range(unsigned(0) if share == 0.5 else lanes):
            found = 0.0
            for entry in range(row, row + columns):
                g, m = entry * lanes + lane, base + entry * stride + lane
                found += math.pow(sums[g], share) * math.pow(old[m], 1 - share)
            overlap[lane] = math.pow(found, 0.5 / share)
        for lane in range(lanes):
            whole[lane] += overlap[lane] * overlap[lane]
            is_empty |= int(total[lane] == 0)
            total[lane] = 1 / total[lane]
        for entry in range(row, row + columns):
            g, m = entry * lanes, base + entry * stride
            for lane in range(lanes):
                probability, most = sums[g + lane] * total[lane], moved[lane]
                change = abs(probability - old[m + lane])
                new[m + lane], moved[lane] = probability, change if change > most else most
                is_faint |= int((probability < faint) & (probability > 0))
    return is_tiny * TINY + is_faint * FAINT + is_empty * EMPTY


@kernel
def _multiply(product: Floats, numbers: Floats, lanes: Any) -> float:
    """product ← product·numbers, scaled to lie from 1 to 2. Returns the log of the scales' product,
    or NaN if a number is tiny. It saves a log for each number."""
    twos, is_lost = 0, 0
    for lane in range(lanes):
        bits = np.float64(product[lane] * numbers[lane]).view(np.int64)
        is_lost |= int(not numbers[lane] > _TINY)
        twos += int(np.int64(unsigned(bits) >> unsigned(52))) - 1023
        product[lane] = np.int64(bits & (2**52 - 1) | 1023 << 52).view(np.float64)
    return math.nan if is_lost else twos * math.log(2)
