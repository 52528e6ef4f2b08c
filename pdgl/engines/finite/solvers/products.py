"""Sums of products by bucket elimination, row by row. See `lowering.buckets`.

`sum_scaled` multiplies numbers of at most 1, and scales each message to a greatest entry of 1.
Underflow then costs a product at most 1e-307, so an entry that comes to `_LEAST` or more has all
its digits. A row with any smaller entry that is not a true zero is left to `sum_in_logs`.
"""

import math
from typing import Any

import numpy as np

from pdgl.engines.elementary import exp
from pdgl.engines.finite.lowering.buckets import Buckets
from pdgl.engines.kernel import kernel
from pdgl.engines.quads import LANES, larger, largest, load, spread, store, total
from pdgl.ir.arrays import Floats, Ints

_LEAST = 1e-150
_LEAST_EXPONENT = -708  # below which `exp` is 0


@kernel
def shift_lines(runs: Ints, logs: Floats, shifts: Floats) -> None:
    """Take from each line its greatest log, which goes to `shifts` by the line's first quad.

    Each of `runs` is the start, end and length of some lines.
    """
    for run in range(len(runs)):
        length = runs[run, 2]
        for line in range(runs[run, 0], runs[run, 1], length):
            quad, at = load(logs, line), line + LANES
            while at < line + length:
                quad, at = larger(quad, load(logs, at)), at + LANES
            shift = largest(quad) if largest(quad) > -math.inf else 0.0
            shifts[np.uint64(line) // np.uint64(LANES)] = shift
            while at > line:
                at -= LANES
                store(logs, at, load(logs, at) - spread(shift))


@kernel
def exponentiate(logs: Floats) -> bool:
    """Tells whether every 0 that it gives is a true one."""
    lost = 0
    for i in range(len(logs)):
        lost += (logs[i] < _LEAST_EXPONENT) & (logs[i] > -math.inf)
        logs[i] = exp(logs[i])
    return lost == 0


@kernel
def sum_scaled(
    buckets: Buckets,
    values: Floats,
    shifts: Floats,
    zeros_are_true: bool,
    cells: Ints,
    rows: Ints,
    weights: Floats,
    mass: Floats,
    found: Floats,
) -> None:
    """For each of `rows`, write log Σ Π to `found` and add its weight to `mass`, as μ shares it
    out. Where the sum is 0 or may have lost digits, write NaN and add nothing."""
    steps, maps, reads, start = buckets.steps, buckets.maps, buckets.reads, buckets.start.copy()
    ones, joint, product = buckets.ones, buckets.joint, buckets.product
    scales = np.empty(len(steps))

    def matrix_of(middle: int, end: int, mapped: int, states: int, width: int) -> Any:
        """Where the product of a bucket's matrices is. It has a run for each separator state."""
        if end - middle < 2:
            return np.int64(start[middle]) if end > middle else ones
        for state in range(states):
            at = 0
            while at < width:
                quad = spread(1.0)
                for o in range(middle, end):
                    run = start[o] + maps[mapped + (o - middle) * states + state]
                    quad *= load(values, run + at)
                store(values, joint + state * width + at, quad)
                store(mass, joint + state * width + at, spread(0.0))
                at += LANES
        return joint

    for r in range(len(rows)):
        row, scale = rows[r], 1.0
        log = _read_row(reads, buckets.start, start, shifts, cells, row)
        for b in range(len(steps)):
            first, middle, end, _, width, states, inner, message, mapped = _step(steps, b)
            at = 0
            while at < width:
                quad, o = spread(1.0), first
                while o < middle:
                    quad *= load(values, start[np.uint64(o)] + at)
                    o += 1
                store(values, product + at, quad)
                at += LANES
            run, out = matrix_of(middle, end, mapped, states, width), message
            state, greatest, least = 0, 0.0, 1.0
            while state < states:
                stop = out + inner
                store(values, (stop - 1) & -LANES, spread(0.0))
                while out < stop:
                    quad, at = load(values, run) * load(values, product), LANES
                    while at < width:
                        quad += load(values, run + at) * load(values, product + at)
                        at += LANES
                    values[np.uint64(out)] = entry = total(quad)
                    greatest = entry if entry > greatest else greatest
                    least = entry if entry < least else least
                    out, run = out + 1, run + width
                state, out = state + inner, (out + LANES - 1) & -LANES
            if least < _LEAST and not (
                zeros_are_true and greatest > 0 and _is_sound(steps, b, start, maps, values)
            ):
                log = math.nan
                break
            scales[b] = factor = 1 / greatest
            while message < out:
                store(values, message, load(values, message) * spread(factor))
                store(mass, message, spread(0.0))
                message += LANES
            scale *= greatest
            if not _LEAST < scale < 1 / _LEAST:
                log, scale = log + math.log(scale), 1.0
        found[r] = log + math.log(scale)
        if math.isnan(log):
            continue

        for b in range(len(steps) - 1, -1, -1):
            first, middle, end, _, width, states, inner, message, mapped = _step(steps, b)
            if end == middle:  # It has no separator.
                store(mass, message, spread(weights[r]))
            # The message's mass becomes that of a unit of its unscaled value.
            state, out = 0, message
            while state < states:
                stop = out + inner
                while out < stop:
                    sent = load(values, out) + spread(1e-300)
                    store(mass, out, load(mass, out) / sent * spread(scales[b]))
                    out += LANES
                state += inner
            matrix, at = matrix_of(middle, end, mapped, states, width), 0
            while at < width:
                vector, o = spread(1.0), first
                while o < middle:
                    vector *= load(values, start[np.uint64(o)] + at)
                    o += 1
                state, out, run, summed = 0, message, matrix + at, spread(0.0)
                while state < states:
                    stop = out + inner
                    while out < stop:
                        quad = spread(mass[np.uint64(out)]) * vector * load(values, run)
                        store(mass, run, load(mass, run) + quad)
                        summed += quad
                        out, run = out + 1, run + width
                    state, out = state + inner, (out + LANES - 1) & -LANES
                o = first
                while o < middle:
                    run = start[np.uint64(o)] + at
                    store(mass, run, load(mass, run) + summed)
                    o += 1
                at += LANES
            for o in range(middle, end if end - middle > 1 else middle):
                for state in range(states):
                    run, at = start[o] + maps[mapped + (o - middle) * states + state], 0
                    while at < width:
                        quad = load(mass, joint + state * width + at)
                        store(mass, run + at, load(mass, run + at) + quad)
                        at += LANES


@kernel
def sum_in_logs(
    buckets: Buckets,
    logs: Floats,
    shifts: Floats,
    cells: Ints,
    rows: Ints,
    weights: Floats,
    mass: Floats,
    found: Floats,
) -> None:
    """`sum_scaled` in logs, which is −inf for a row that is impossible."""
    steps, maps, start = buckets.steps, buckets.maps, buckets.start.copy()
    terms, peaks = np.empty(buckets.joint - buckets.product), np.empty(len(steps))

    def add_up(b: int, state: int) -> None:
        """Set `terms` to the sum of the operands, at one state of the separator."""
        first, _, end, size, _, _, _, _, _ = _step(steps, b)
        for v in range(size):
            terms[v] = 0.0
        for o in range(first, end):
            run = start[o] + _offset(steps, b, maps, o, state)
            for v in range(size):
                terms[v] += logs[np.uint64(run + v)]

    for r in range(len(rows)):
        log = _read_row(buckets.reads, buckets.start, start, shifts, cells, rows[r])
        for b in range(len(steps)):
            _, middle, end, size, _, states, inner, message, _ = _step(steps, b)
            peak = -math.inf
            for state in range(states):
                add_up(b, state)
                greatest, summed = -math.inf, 0.0
                for v in range(size):
                    greatest = max(greatest, terms[v])
                for v in range(size):
                    if terms[v] - greatest > -40:  # The rest are lost in rounding.
                        summed += math.exp(terms[v] - greatest)
                out = message + _entry(state, inner)
                logs[out], mass[out] = greatest + math.log(summed), 0.0
                peak = max(peak, logs[out])
            for state in range(states):  # Logs near 0 keep their digits along a chain.
                logs[message + _entry(state, inner)] -= peak
            log += peak
            if peak == -math.inf:
                break
            peaks[b] = peak
        found[r] = log
        for b in range(len(steps) - 1 if log > -math.inf else -1, -1, -1):
            first, middle, end, size, _, states, inner, message, _ = _step(steps, b)
            for state in range(states):
                out = message + _entry(state, inner)
                whole = mass[out] if end > middle else weights[r]
                if whole > 0:
                    add_up(b, state)
                    for v in range(size):
                        terms[v] = whole * math.exp(terms[v] - peaks[b] - logs[out])
                    for o in range(first, end):
                        run = start[o] + _offset(steps, b, maps, o, state)
                        for v in range(size):
                            mass[np.uint64(run + v)] += terms[v]


@kernel
def _read_row(reads: Ints, base: Ints, start: Ints, shifts: Floats, cells: Ints, row: int) -> float:
    """Point each operand that depends on the row at its line. Gives the sum of their shifts."""
    log, offset = 0.0, 0
    for i in range(len(reads)):
        operand, column, stride = reads[i, 0], reads[i, 1], reads[i, 2]
        offset += stride * (row if column < 0 else cells[np.uint64(column), np.uint64(row)])
        if operand >= 0:
            start[operand] = line = base[operand] + offset
            log, offset = log + shifts[np.uint64(line) // np.uint64(LANES)], 0
    return log


@kernel
def _step(steps: Ints, b: int) -> tuple[Any, ...]:
    at = np.uint64(b)
    return (
        np.int64(steps[at, 0]), np.int64(steps[at, 1]), np.int64(steps[at, 2]),
        np.int64(steps[at, 3]), np.int64(steps[at, 4]), np.int64(steps[at, 5]),
        np.int64(steps[at, 6]), np.int64(steps[at, 7]), np.int64(steps[at, 8]),
    )  # fmt: skip


@kernel
def _entry(state: int, inner: int) -> int:
    """Where a state of the separator is in a message."""
    return (
        state if state < inner else state // inner * ((inner + LANES - 1) & -LANES) + state % inner
    )


@kernel
def _offset(steps: Ints, b: int, maps: Ints, operand: int, state: int) -> Any:
    """Where an operand has its run for a state of the separator."""
    _, middle, end, _, width, states, _, _, mapped = _step(steps, b)
    if operand < middle:
        return 0
    if end - middle == 1:
        return state * width
    return np.int64(maps[mapped + (operand - middle) * states + state])


@kernel
def _is_sound(steps: Ints, b: int, start: Ints, maps: Ints, values: Floats) -> bool:
    """Whether each small entry of a bucket's message is a sum of products that have a factor 0."""
    first, _, end, size, _, states, inner, message, _ = _step(steps, b)
    for state in range(states):
        for v in range(size if values[message + _entry(state, inner)] < _LEAST else 0):
            o = first
            while o < end and values[start[o] + _offset(steps, b, maps, o, state) + v] > 0:
                o += 1
            if o == end:
                return False
    return True
