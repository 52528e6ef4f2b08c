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
            changes = 0
            for i in range(chunk, min(count, chunk + unsigned(2048))):
                changes |= np.float64(stored[start + i]).view(np.int64) ^ np.float64(
                    rows[at + i]
                ).view(np.int64)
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
def largest(tiles: Floats, start: Any, stride: Any, entries: Any, lanes: Any, top: Floats) -> None:
    for lane in range(lanes):
        top[lane] = tiles[start + lane]
    for entry in range(unsigned(1), entries):
        at = start + entry * stride
        for lane in range(lanes):
            top[lane] = tiles[at + lane] if tiles[at + lane] > top[lane] else top[lane]


@kernel
def fill(
    rows: Floats,
    first: int,
    width: int,
    columns: int,
    terms: Any,
    picks: Any,
    weights: Floats,
    tiles: Floats,
    faint: float,
    in_logs: bool,
) -> tuple[float, bool]:
    """Write p^weight to the chain of tiles from `first` on, scaled to at most 1, or else its log.

    Returns the sum of the logs of the scales, and whether any log but −inf was below `faint`.
    """
    top, total = np.empty(256), np.empty(256)
    scale, faints, t, size = 0.0, 0, first, unsigned(width)
    while t >= 0:
        term = terms[t]
        t, base, stride = term.next, unsigned(term.base), unsigned(term.stride)
        lanes, own = unsigned(term.lanes), unsigned(term.first_lane)
        for entry in range(size):
            at = base + entry * stride
            for lane in range(lanes):
                tiles[at + lane] = rows[picks[own + lane] * size + entry]

        is_plain = columns > 0 and not (term.is_weighted or in_logs)
        if columns and not is_plain:
            for start in range(base, base + size * stride, unsigned(columns) * stride):
                _normalise(tiles, start, stride, unsigned(columns), lanes, top, total)
        if term.is_weighted:
            for at in range(base, base + size * stride, stride):
                for lane in range(lanes):
                    tiles[at + lane] *= weights[own + lane]
        if in_logs:
            continue

        span = unsigned(columns) if is_plain else size
        for start in range(base, base + size * stride, span * stride):
            largest(tiles, start, stride, span, lanes, top)
            for lane in range(lanes):
                total[lane] = 0.0
            for at in range(start, start + span * stride, stride):
                for lane in range(lanes):
                    shifted = tiles[at + lane] - top[lane]
                    faints |= np.int64((shifted < faint) & (shifted > -math.inf))
                    tiles[at + lane] = exp(shifted)
                    total[lane] += tiles[at + lane]
            if is_plain:
                for lane in range(lanes):
                    total[lane] = 1 / total[lane]
                for at in range(start, start + span * stride, stride):
                    for lane in range(lanes):
                        tiles[at + lane] *= total[lane]
            else:
                for lane in range(lanes):
                    scale += top[lane]
    return scale, faints != 0


@kernel
def _normalise(
    tiles: Floats, start: Any, stride: Any, entries: Any, lanes: Any, top: Floats, total: Floats
) -> None:
    """From logits to logs of probabilities."""
    largest(tiles, start, stride, entries, lanes, top)
    for lane in range(lanes):
        total[lane] = 0.0
    for at in range(start, start + entries * stride, stride):
        for lane in range(lanes):
            tiles[at + lane] -= top[lane]
            total[lane] += exp(tiles[at + lane])
    for lane in range(lanes):
        total[lane] = log(total[lane]) if total[lane] > 0 else math.nan
    for at in range(start, start + entries * stride, stride):
        for lane in range(lanes):
            tiles[at + lane] -= total[lane]
