"""Sum-product in scaled probabilities, and in logs on just the cliques where those could underflow.

- A **factor** is an input of one clique: a child's message, a variable's evidence, or a term. They
  are numbered in that order, so factor k is clique k's message. A factor's numbers are scaled so
  that the largest is 1, and its **depth** is −log of the least that is not 0.
- A clique multiplies its factors if their depths add up to less than `DEEPEST`. No product can then
  underflow, so a zero is a true zero. Otherwise it adds their logs.
- A **projection** takes each entry of a clique to the address of a factor's number. The entries
  come in blocks of equal length, and entry i of a block goes to the block's offset + pattern[i].
  Blocks with one offset form a run. Projection f is onto factor f from the clique that it enters,
  and projection f + the number of factors is from clique f onto its own message.
"""

import math
from typing import NamedTuple

import numpy as np

from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints

DEEPEST = 650.0
UNSEEN = -1
ASSIGN, MULTIPLY, ADD, MAXIMISE = range(4)

Maps = tuple[Ints, Ints, Ints]
"""The `shapes`, `patterns` and `blocks` of a wiring."""


class Wiring(NamedTuple):
    """Cliques are in post-order, and the last has one group. A row of `shapes` has where a
    projection starts in `patterns` and its length, then where it starts in `blocks`, its runs, and
    the blocks in each. There `blocks` has the offset of each run, then each block's first entry."""

    entry_start: Ints  # by clique
    input_start: Ints  # by clique
    inputs: Ints  # factors
    factor_start: Ints  # by factor: its addresses
    home: Ints  # by factor: the clique that it enters, or −1
    shapes: Ints
    patterns: Ints
    blocks: Ints


class Tables(NamedTuple):
    """What the passes work on. All but the first four is scratch until `rise` has run."""

    values: Floats  # by address; logs, in a factor whose depth is inf
    depth: Floats  # by factor
    scale: Floats  # by factor: the log of what it was divided by
    seen: Ints  # by variable: the state that its factor allows, or UNSEEN
    stale: Ints  # by clique: whether its products are out of date
    products: Floats  # by entry: ∝ μ(entry | group)
    totals: Floats  # by address of a message: the sum or maximum of the group's products
    masses: Floats  # by address; after `fall`, μ there, which for a message is over `totals`
    spare: Floats  # as long as the largest clique
    row: Floats  # as long as the longest pattern


@kernel
def scatter(
    maps: Maps, projection: int, values: Floats, how: int, table: Floats, row: Floats
) -> None:
    """ASSIGN to each entry of `table`, MULTIPLY it by or ADD to it the value at its address."""
    shapes, patterns, blocks = maps
    pattern, length = np.uint64(shapes[projection, 0]), np.uint64(shapes[projection, 1])
    offsets, runs, repeat = shapes[projection, 2], shapes[projection, 3], shapes[projection, 4]
    for run in range(runs):
        offset, first = np.uint64(blocks[offsets + run]), offsets + runs + run * repeat
        if repeat == 1 and how == MULTIPLY:
            at = np.uint64(blocks[first])
            for i in range(length):
                table[at + i] *= values[offset + patterns[pattern + i]]
            continue
        for i in range(length):
            row[i] = values[offset + patterns[pattern + i]]
        for block in range(first, first + repeat):
            at = np.uint64(blocks[block])
            if how == MULTIPLY:
                for i in range(length):
                    table[at + i] *= row[i]
            elif how == ASSIGN:
                for i in range(length):
                    table[at + i] = row[i]
            else:
                for i in range(length):
                    table[at + i] += row[i]


@kernel
def gather(
    maps: Maps, projection: int, table: Floats, how: int, values: Floats, row: Floats
) -> None:
    """ADD each entry of `table` to the value at its address, or MAXIMISE over them."""
    shapes, patterns, blocks = maps
    pattern, length = np.uint64(shapes[projection, 0]), np.uint64(shapes[projection, 1])
    offsets, runs, repeat = shapes[projection, 2], shapes[projection, 3], shapes[projection, 4]
    for run in range(runs):
        offset, first = np.uint64(blocks[offsets + run]), offsets + runs + run * repeat
        at = np.uint64(blocks[first])
        if how == MAXIMISE:
            for block in range(first, first + repeat):
                at = np.uint64(blocks[block])
                for i in range(length):
                    values[offset + patterns[pattern + i]] = max(
                        values[offset + patterns[pattern + i]], table[at + i]
                    )
        elif repeat == 1:
            for i in range(length):
                values[offset + patterns[pattern + i]] += table[at + i]
        else:
            second = np.uint64(blocks[first + 1])
            for i in range(length):
                row[i] = table[at + i] + table[second + i]
            for block in range(first + 2, first + repeat):
                at = np.uint64(blocks[block])
                for i in range(length):
                    row[i] += table[at + i]
            for i in range(length):
                values[offset + patterns[pattern + i]] += row[i]


@kernel
def from_logs(values: Floats) -> tuple[float, float]:
    """Scale a factor that is in logs, and take it out of them if it can be: its scale and depth."""
    most, least = -math.inf, math.inf
    for value in values:
        most, least = max(most, value), min(least, value if value > -math.inf else math.inf)
    shift, is_deep = most if most > -math.inf else 0.0, most - least > DEEPEST
    for i in range(len(values)):
        values[i] = values[i] - shift if is_deep else math.exp(values[i] - shift)
    return most, math.inf if is_deep else max(most - least, 0.0)


@kernel
def rise(wiring: Wiring, tables: Tables, given: Ints, how: int) -> float:
    """Pass messages to the top, under the states in `given`, along the paths where those changed.

    Returns the log of the product of all factors, summed (ADD) or maximised over the joint states.
    """
    (entry_start, input_start, all_inputs, start, home), maps = wiring[:5], wiring[5:]
    cliques = len(tables.stale)
    values, depth, scale, seen, stale, products, totals, logs, _, row = tables
    for v in range(len(given)):
        f = cliques + v
        if given[v] != seen[v] and home[f] >= 0:
            seen[v], stale[home[f]] = given[v], 1
            for i in range(start[f], start[f + 1]):
                values[i] = i - start[f] == given[v]
    for k in range(cliques):
        if not stale[k]:
            continue
        stale[k], stale[home[k]] = 0, k < cliques - 1
        table, own = products[entry_start[k] : entry_start[k + 1]], len(home) + k
        inputs, deep = all_inputs[input_start[k] : input_start[k + 1]], 0.0
        for f in inputs:
            deep += depth[f]
        in_logs, step = deep > DEEPEST, ASSIGN
        for f in inputs:
            if cliques <= f < cliques + len(seen) and seen[f - cliques] == UNSEEN:
                continue
            if in_logs:
                for i in range(start[f], start[f + 1]):
                    logs[i] = values[i] if depth[f] == math.inf else math.log(values[i])
                scatter(maps, f, logs, step, table, row)
            else:
                scatter(maps, f, values, step, table, row)
            step = ADD if in_logs else MULTIPLY
        if step == ASSIGN:
            for i in range(len(table)):
                table[i] = 1.0

        message, total = values[start[k] : start[k + 1]], totals[start[k] : start[k + 1]]
        for g in range(len(message)):
            message[g], total[g] = -math.inf, 0.0
        if in_logs:
            gather(maps, own, table, MAXIMISE, values, row)
            for g in range(len(message)):
                message[g] = -message[g] if message[g] > -math.inf else 0.0
            scatter(maps, own, values, ADD, table, row)
            for i in range(len(table)):
                table[i] = math.exp(table[i])
        gather(maps, own, table, how, totals, row)
        if in_logs:
            for g in range(len(message)):
                message[g] = math.log(total[g]) - message[g]
            scale[k], depth[k] = from_logs(message)
            continue
        most, least = 0.0, math.inf
        for value in total:
            most, least = max(most, value), min(least, value if value > 0 else math.inf)
        scale[k], depth[k] = math.log(most), math.log(most / least) if most > 0 else 0.0
        share = 1 / most if most > 0 else 0.0
        for g in range(len(message)):
            message[g] = total[g] * share
    log_total = 0.0
    for own_scale in scale:
        log_total += own_scale
    return log_total


@kernel
def fall(wiring: Wiring, tables: Tables, factors: int) -> None:
    """After `rise`, find the masses of the first so many factors: messages, variables, terms."""
    (entry_start, input_start, all_inputs, start, home), maps = wiring[:5], wiring[5:]
    _, _, _, seen, stale, products, totals, masses, spare, row = tables
    cliques = len(stale)
    for i in range(np.uint64(start[factors])):
        masses[i] = 0.0
    masses[start[cliques - 1]] = 1.0
    for k in range(cliques - 1, -1, -1):
        for g in range(np.uint64(start[k]), np.uint64(start[k + 1])):
            masses[g] = masses[g] / totals[g] if totals[g] > 0 else 0.0
        table = products[entry_start[k] : entry_start[k + 1]]
        mass = spare[: len(table)]
        scatter(maps, len(home) + k, masses, ASSIGN, mass, row)
        for i in range(len(table)):
            mass[i] *= table[i]
        for f in all_inputs[input_start[k] : input_start[k + 1]]:
            if f < factors:
                gather(maps, f, mass, ADD, masses, row)
    for f in range(cliques, cliques + len(seen)):  # A certain state then has exactly 1.
        total = 0.0
        for i in range(start[f], start[f + 1]):
            total += masses[i]
        for i in range(start[f], start[f + 1]):
            masses[i] /= total


@kernel
def addresses(wiring: Wiring, projection: int, out: Ints) -> None:
    """Write the address of each entry of the projection's clique."""
    shape, blocks = wiring.shapes[projection], wiring.blocks
    pattern, runs, repeat = wiring.patterns[shape[0] : shape[0] + shape[1]], shape[3], shape[4]
    for block in range(runs * repeat):
        offset, at = blocks[shape[2] + block // repeat], np.uint64(blocks[shape[2] + runs + block])
        for i in range(np.uint64(len(pattern))):
            out[at + i] = offset + pattern[i]
