"""Joint states, drawn from the top of a tree down, or from a network's roots to its leaves."""

import math

import numpy as np

from pdgl.engines.finite.tree.junction import Junction
from pdgl.engines.finite.tree.layout import Scopes
from pdgl.engines.finite.tree.products import Tables, Wiring, addresses
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints

_AT_ONCE = 2**22  # uniform numbers to draw at a time


def walk(junction: Junction, count: int, random: np.random.Generator | None) -> Ints:
    """[variable, draw], under the junction's evidence. With no generator, each clique takes the
    entry of the largest product."""
    states = np.zeros((len(junction.evidence.sizes), count), np.int64)
    groups = np.zeros((junction.cliques, count), np.uint32)
    step = max(1, _AT_ONCE // max(count, 1))
    for end in range(junction.cliques, 0, -step):
        shape = min(step, end), count
        points = np.ones(shape) if random is None else random.random(shape)
        _walk(junction.wiring, junction.tables, end, points, random is None, groups, states)
    return states


def extend(
    scopes: Scopes, log: Floats, sizes: Ints, terms: Ints, states: Ints, random: np.random.Generator
) -> None:
    """Draw in `states`, [variable, draw], the targets of each of `terms` given its sources."""
    step = max(1, _AT_ONCE // max(states.shape[1], 1))
    for first in range(0, len(terms), step):
        own = terms[first : first + step].copy()
        _extend(scopes, log, sizes, own, random.random((len(own), states.shape[1])), states)


@kernel
def _first_reaching(running: Floats, first: int, end: int, share: float) -> int:
    """The first place in a run of growing sums that is above 0 and has this share of the last."""
    point, size = max(share * running[end - 1], 5e-324), end - first
    while size > 1:
        half = size >> 1
        first += half * (running[np.uint64(first + half - 1)] < point)
        size -= half
    return first


@kernel
def _walk(
    wiring: Wiring,
    tables: Tables,
    end: int,
    points: Floats,
    greedy: bool,
    groups: Ints,
    states: Ints,
) -> None:
    """Down from clique `end` − 1, with a row of `points` for each."""
    start, entry_start, cliques = wiring.factor_start, wiring.entry_start, len(groups)
    running, products, count = tables.spare, tables.products, points.shape[1]
    address, entry = np.empty(len(running), np.uint32), np.empty(len(running), np.uint32)
    bounds, chosen = np.empty(len(running) + 2, np.int64), np.empty(count, np.uint32)
    for row in range(len(points)):
        k = end - 1 - row
        table, width = products[entry_start[k] : entry_start[k + 1]], start[k + 1] - start[k]

        # Sort the entries by group, and add up their products within each.
        addresses(wiring, len(wiring.home) + k, address)
        for g in range(width + 2):
            bounds[g] = 0
        for i in range(len(table)):
            bounds[address[i] - start[k] + 2] += 1
        for g in range(width):
            bounds[g + 2] += bounds[g + 1]
        for i in range(len(table)):
            g = address[i] - start[k] + 1
            entry[bounds[g]] = i
            bounds[g] += 1
        for g in range(width):
            total = 0.0
            for i in range(bounds[g], bounds[g + 1]):
                running[i] = total = (
                    max(total, table[entry[i]]) if greedy else total + table[entry[i]]
                )

        for d in range(count):
            g = groups[k, d]
            chosen[d] = entry[_first_reaching(running, bounds[g], bounds[g + 1], points[row, d])]
        for f in wiring.inputs[wiring.input_start[k] : wiring.input_start[k + 1]]:
            if f < cliques + len(states):
                addresses(wiring, f, address)
            if f < cliques:
                for d in range(count):
                    groups[f, d] = address[chosen[d]] - start[f]
            elif f < cliques + len(states):
                for d in range(count):
                    states[f - cliques, d] = address[chosen[d]] - start[f]


@kernel
def _extend(
    scopes: Scopes, log: Floats, sizes: Ints, terms: Ints, points: Floats, states: Ints
) -> None:
    start, scope, sources, table_start, widths = scopes
    place = np.empty(states.shape[1], np.int64)
    for row, t in enumerate(terms):
        running, width = np.empty(table_start[t + 1] - table_start[t]), widths[t]
        for line in range(0, len(running), width):
            total = 0.0
            for i in range(line, line + width):
                running[i] = total = total + math.exp(log[table_start[t] + i])
        for d in range(len(place)):
            place[d] = 0
        for v in scope[start[t] : start[t] + sources[t]]:
            for d in range(len(place)):
                place[d] = place[d] * sizes[v] + states[v, d]
        for d in range(len(place)):
            line = place[d] * width
            place[d] = _first_reaching(running, line, line + width, points[row, d]) - line
        for i in range(start[t + 1] - 1, start[t] + sources[t], -1):
            for d in range(len(place)):
                place[d], states[scope[i], d] = divmod(place[d], sizes[scope[i]])
        for d in range(len(place)):
            states[scope[start[t] + sources[t]], d] = place[d]
