"""From a cpd's logs to its tiles, and back from the rows that have moved."""

import math
from typing import Any

import numpy as np
from numpy import uint64 as unsigned  # An index that may be negative keeps a loop from vectorising.

from pdgl.engines.elementary import exp, log
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints


@kernel
def differ(stored: Floats, rows: Floats, runs: Ints, width: int) -> bool:
    """Whether the `runs` of slots in `stored` are not those in `rows`."""
    at = unsigned(0)
    for run in range(len(runs)):
        start, count = unsigned(runs[run, 0] * width), unsigned(runs[run, 1] * width)
        for chunk in range(unsigned(0), count, unsigned(2048)):
            changes = np.int64(0)
            for i in range(chunk, min(count, chunk + unsigned(2048))):
                now, then = np.float64(stored[start + i]), np.float64(rows[at + i])
                changes |= now.view(np.int64) ^ then.view(np.int64)
            if changes:
                return True
        at += count
    return False


@kernel
def transfer(stored: Floats, rows: Floats, runs: Ints, width: int, is_write: bool) -> None:
    """Copy the `runs` of slots in `stored` to `rows`, or back."""
    at = unsigned(0)
    for run in range(len(runs)):
        start, count = unsigned(runs[run, 0] * width), unsigned(runs[run, 1] * width)
        if is_write:
            for i in range(count):
                stored[start + i] = rows[at + i]
        else:
            for i in range(count):
                rows[at + i] = stored[start + i]
        at += count


@kernel
def largest(numbers: Floats, start: Any, entries: Any, lanes: Any, top: Floats) -> None:
    for lane in range(lanes):
        top[lane] = numbers[start + lane]
    for at in range(start + lanes, start + entries * lanes, lanes):
        for lane in range(lanes):
            number, most = numbers[at + lane], top[lane]
            top[lane] = number if number > most else most


@kernel
def fill(
    rows: Floats,
    first: int,
    columns: int,
    axes: Ints,
    terms: Any,
    jumps: Ints,
    picks: Any,
    weights: Floats,
    tiles: Floats,
    faint: float,
    in_logs: bool,
) -> tuple[float, bool]:
    """Write p^weight to the chain of tiles from `first` on, scaled to at most 1, or else its log.

    Returns the sum of the logs of the scales, and whether any log but −inf was below `faint`.
    """
    size, most, t = 1, 0, first
    for axis in range(len(axes)):
        size *= axes[axis]
    while t >= 0:
        most, t = max(most, terms[t].lanes), terms[t].next
    numbers, top, total = np.empty(size * most), np.empty(most), np.empty(most)
    states = np.zeros(len(axes), np.int64)
    scale, is_faint, t, width = 0.0, 0, first, unsigned(size)
    while t >= 0:
        term = terms[t]
        lanes, own = unsigned(term.lanes), unsigned(term.first_lane)
        for entry in range(width):
            for lane in range(lanes):
                numbers[entry * lanes + lane] = rows[picks[own + lane] * width + entry]

        is_plain = columns > 0 and not (term.is_weighted or in_logs)
        if columns and not is_plain:
            for start in range(unsigned(0), width * lanes, unsigned(columns) * lanes):
                _normalise(numbers, start, unsigned(columns), lanes, top, total)
        for entry in range(width if term.is_weighted else unsigned(0)):
            for lane in range(lanes):
                numbers[entry * lanes + lane] *= weights[own + lane]

        span, place = unsigned(columns) if is_plain else width, term.base
        for start in range(unsigned(0), width * lanes, span * lanes):
            if not in_logs:
                is_faint |= _exponentiate(numbers, start, span, lanes, top, total, faint)
            for lane in range(lanes):
                scale += 0.0 if is_plain or in_logs else top[lane]
                total[lane] = 1 / total[lane] if is_plain else 1.0
            for at in range(start, start + span * lanes, lanes):
                for lane in range(lanes):
                    tiles[unsigned(place) + lane] = numbers[at + lane] * total[lane]
                for axis in range(len(axes) - 1, -1, -1):
                    states[axis], place = states[axis] + 1, place + jumps[t, axis]
                    if states[axis] < axes[axis]:
                        break
                    states[axis], place = 0, place - axes[axis] * jumps[t, axis]
        t = term.next
    return scale, is_faint != 0


@kernel
def _exponentiate(
    numbers: Floats, start: Any, entries: Any, lanes: Any, top: Floats, total: Floats, faint: float
) -> int:
    """x ← exp(x − top), with their `total`. Returns whether a finite x − top is below `faint`."""
    is_faint = 0
    largest(numbers, start, entries, lanes, top)
    for lane in range(lanes):
        total[lane] = 0.0
    for at in range(start, start + entries * lanes, lanes):
        for lane in range(lanes):
            shifted = numbers[at + lane] - top[lane]
            is_faint |= int((shifted < faint) & (shifted > -math.inf))
            numbers[at + lane] = exp(shifted)
            total[lane] += numbers[at + lane]
    return is_faint


@kernel
def _normalise(
    numbers: Floats, start: Any, entries: Any, lanes: Any, top: Floats, total: Floats
) -> None:
    """From logits to logs of probabilities."""
    largest(numbers, start, entries, lanes, top)
    for lane in range(lanes):
        total[lane] = 0.0
    for at in range(start, start + entries * lanes, lanes):
        for lane in range(lanes):
            numbers[at + lane] -= top[lane]
            total[lane] += exp(numbers[at + lane])
    for lane in range(lanes):
        total[lane] = log(total[lane]) + 0 * total[lane]  # NaN stays.
    for at in range(start, start + entries * lanes, lanes):
        for lane in range(lanes):
            numbers[at + lane] -= total[lane]


@kernel
def take_logs(
    tiles: Floats, first: int, width: int, terms: Any, picks: Any, old: Floats, new: Floats
) -> None:
    """From the chain of tiles of the rows that move to their logs. NaN keeps the `old` one."""
    t, size, logs = first, unsigned(width), np.empty(len(new) // width)
    while t >= 0:
        term = terms[t]
        t, lanes, own = term.next, unsigned(term.lanes), unsigned(term.first_lane)
        for entry in range(size):
            at, is_lost = unsigned(term.base) + entry * unsigned(term.stride), 0
            for lane in range(lanes):
                is_lost |= int(tiles[at + lane] != tiles[at + lane])
                logs[lane] = log(tiles[at + lane])
            for lane in range(lanes):
                new[picks[own + lane] * size + entry] = logs[lane]
            for lane in range(lanes if is_lost else unsigned(0)):
                if tiles[at + lane] != tiles[at + lane]:
                    new[picks[own + lane] * size + entry] = old[picks[own + lane] * size + entry]
