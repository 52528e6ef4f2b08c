"""The marginal of each product, and the value of the table that it is to replace."""

import math
from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from pdgl.engines.elementary import exp, log
from pdgl.engines.kernel import kernel
from pdgl.engines.products.tiles import largest
from pdgl.ir.arrays import Floats, Ints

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
    probabilities: Floats,
    old: Floats,
    new: Floats,
    width: int,
    columns: int,
    share: float,
    in_logs: bool,
) -> tuple[float, float, bool]:
    """Write log g(T|S) to the rows `new`, for blocks that all move one cpd. `share` is a.

    m is read from `probabilities`, which are the `tiles` unless those are `in_logs`.

    Returns the sum of log Σ_s (Σ_t g^a·m^(1 − a))^(1/a), which is NaN if one is out of range; the
    largest change in a probability; and whether any entry of g was tiny or 0.
    """
    most_lanes, room = 0, 0
    for b in range(len(blocks)):
        lanes = terms[blocks[b].first_term].lanes
        most_lanes = max(most_lanes, lanes)
        room = max(room, lanes * (blocks[b].end_term - blocks[b].first_term))
    partials, sums = np.empty(room), np.empty(most_lanes * width)
    scratch, states = np.zeros((5, most_lanes)), np.zeros(sizes.shape[1], np.int64)
    value, is_tiny = 0.0, False
    for b in range(len(blocks)):
        term = terms[blocks[b].first_term]
        _sum(
            blocks[b], sizes[b], terms, steps, picks, tiles, partials, sums, states, width, in_logs
        )
        if in_logs:
            value += _leave_logs(term, sums, unsigned(width), scratch[0])
        found, tiny = _finish(
            term, picks, probabilities, sums, old, new, width, columns, share, scratch
        )
        value, is_tiny = value + found, is_tiny or tiny
    moved = 0.0
    for lane in range(most_lanes):
        moved = max(moved, scratch[4, lane])
    return value, moved, is_tiny


@kernel
def _sum(
    block: Any,
    sizes: Ints,
    terms: Any,
    steps: Ints,
    picks: Any,
    tiles: Floats,
    partials: Floats,
    sums: Floats,
    states: Ints,
    width: int,
    in_logs: bool,
) -> None:
    """Add up g by [entry of the moving table, lane], over joint states with variable 0 fastest.

    `partials` has the product of the first k terms, for each k. Only the terms that hold a variable
    which has just changed are multiplied in again.
    """
    first, end, count = block.first_term, block.end_term, block.variables
    lanes = unsigned(terms[first].lanes)
    for lane in range(lanes):
        partials[lane] = 0.0 if in_logs else 1.0
    for i in range(lanes * unsigned(width)):
        sums[i] = -math.inf if in_logs else 0.0
    changed = count
    while True:
        t, entry = end, 0
        while t > first + 1 and terms[t - 1].level <= changed:
            t -= 1
        for v in range(count):
            entry += states[v] * steps[first, v]
        into, is_added = unsigned(entry) * lanes, False
        while t < end:
            term, entry = terms[t], 0
            for v in range(count):
                entry += states[v] * steps[t, v]
            at, own = unsigned(term.base + entry * term.stride), unsigned(term.first_lane)
            before = unsigned(t - first - 1) * lanes
            after, t = before + lanes, t + 1
            if in_logs:
                for lane in range(lanes):
                    pick = unsigned(picks[own + lane]) if term.is_shared else lane
                    partials[after + lane] = partials[before + lane] + tiles[at + pick]
            elif term.is_shared:
                for lane in range(lanes):
                    partials[after + lane] = partials[before + lane] * tiles[at + picks[own + lane]]
            elif t < end or term.level:
                for lane in range(lanes):
                    partials[after + lane] = partials[before + lane] * tiles[at + lane]
            else:
                is_added = True
                for lane in range(lanes):
                    sums[into + lane] += partials[before + lane] * tiles[at + lane]
        last = unsigned(end - first - 1) * lanes
        if in_logs:
            for lane in range(lanes):
                sums[into + lane] = np.logaddexp(sums[into + lane], partials[last + lane])
        elif not is_added:
            for lane in range(lanes):
                sums[into + lane] += partials[last + lane]
        changed = 0
        while changed < count and states[changed] == sizes[changed] - 1:
            states[changed] = 0
            changed += 1
        if changed == count:
            return
        states[changed] += 1


@kernel
def _leave_logs(term: Any, sums: Floats, width: Any, top: Floats) -> float:
    """Take exp of `sums`, scaled to at most 1. Returns the sum of the logs of the scales."""
    lanes, scale = unsigned(term.lanes), 0.0
    largest(sums, unsigned(0), lanes, width, lanes, top)
    for lane in range(lanes):
        scale += top[lane]
        for entry in range(width):
            sums[entry * lanes + lane] = exp(sums[entry * lanes + lane] - top[lane])
    return scale


@kernel
def _finish(
    term: Any,
    picks: Any,
    tiles: Floats,
    sums: Floats,
    old: Floats,
    new: Floats,
    width: int,
    columns: int,
    share: float,
    scratch: Floats,
) -> tuple[float, bool]:
    """One block's part of `marginals`. The last row of `scratch` keeps the largest changes."""
    total, overlap, whole, inverse, moved = (
        scratch[0],
        scratch[1],
        scratch[2],
        scratch[3],
        scratch[4],
    )
    lanes, own, stride = unsigned(term.lanes), unsigned(term.first_lane), unsigned(term.stride)
    size, tiny = unsigned(width), 0
    for lane in range(lanes):
        whole[lane] = 0.0
    for row in range(unsigned(0), size, unsigned(columns)):
        for lane in range(lanes):
            total[lane] = overlap[lane] = 0.0
        for entry in range(row, row + unsigned(columns)):
            g, m = entry * lanes, unsigned(term.base) + entry * stride
            if share == 0.5:
                for lane in range(lanes):
                    overlap[lane] += math.sqrt(sums[g + lane] * tiles[m + lane])
            else:
                for lane in range(lanes):
                    overlap[lane] += sums[g + lane] ** share * tiles[m + lane] ** (1 - share)
            for lane in range(lanes):
                total[lane] += sums[g + lane]
                tiny |= np.int64(sums[g + lane] < _TINY)
        if share != 0.5:
            for lane in range(lanes):
                overlap[lane] **= 0.5 / share
        for lane in range(lanes):
            whole[lane] += overlap[lane] * overlap[lane]
            inverse[lane] = 1 / total[lane]
        for entry in range(row, row + unsigned(columns)):
            g, m = entry * lanes, unsigned(term.base) + entry * stride
            for lane in range(lanes):
                probability = sums[g + lane] * inverse[lane]
                change = abs(probability - tiles[m + lane])  # NaN in a row with no mass.
                moved[lane] = change if change > moved[lane] else moved[lane]
                sums[g + lane] = log(probability)
            for lane in range(lanes):
                new[picks[own + lane] * size + entry] = sums[g + lane]
        for lane in range(lanes if tiny else unsigned(0)):
            if total[lane] == 0:  # A row with no mass keeps its logs.
                for entry in range(row, row + unsigned(columns)):
                    new[picks[own + lane] * size + entry] = old[picks[own + lane] * size + entry]
    value = 0.0
    for lane in range(lanes):
        value += log(whole[lane]) if whole[lane] > _TINY else math.nan
    return value, tiny != 0
