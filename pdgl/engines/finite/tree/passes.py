"""Passes over a layout: sum-product and min-sum, and the moves between entries and cells."""

import math

import numpy as np

from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints


@kernel
def spread(layout: Layout, values: Floats) -> Floats:
    """For each entry, the sum of the values of the cells that it falls in."""
    total = np.zeros(layout.entry_start[-1])
    for k in range(len(layout.parent)):
        own = total[layout.entry_start[k] : layout.entry_start[k + 1]]
        for t in range(layout.term_start[k], layout.term_start[k + 1]):
            cells = layout.cell_map[layout.map_start[t] :]
            for i in range(len(own)):
                own[i] += values[cells[i]]
    return total


@kernel
def tally(layout: Layout, values: Floats) -> Floats:
    """For each cell, the sum of the values of its entries: the transpose of `spread`."""
    total = np.zeros(len(layout.line))
    for k in range(len(layout.parent)):
        own = values[layout.entry_start[k] : layout.entry_start[k + 1]]
        for t in range(layout.term_start[k], layout.term_start[k + 1]):
            cells = layout.cell_map[layout.map_start[t] :]
            for i in range(len(own)):
                total[cells[i]] += own[i]
    return total


@kernel
def line_sums(layout: Layout, values: Floats) -> Floats:
    """For each cell, the sum of the values in its line."""
    line, total = layout.line, np.zeros(len(values))
    for c in range(len(values)):
        total[line[c]] += values[c]
    for c in range(len(values)):
        total[c] = total[line[c]]
    return total


@kernel
def collect(layout: Layout, energy: Floats, temperature: float) -> tuple[Floats, Floats]:
    """Eliminate from the leaves to the top, for μ(x) ∝ exp(−Σ energy / temperature).

    Returns −temperature·log Σ exp(−Σ energy / temperature) for each group of the top, which at
    temperature 0 is the minimum, and μ(entry | group). `energy` becomes the excess over the group's
    own such value: −temperature·log μ(entry | group), or at 0 the regret of choosing the entry.
    """
    return collect_at(layout, energy, np.full(len(layout.parent), temperature))


@kernel
def collect_at(layout: Layout, energy: Floats, temperatures: Floats) -> tuple[Floats, Floats]:
    """`collect`, with a temperature for each clique. It finds the least of
    E[Σ energy] − Σ temperature·H(clique | separator) over marginals that agree along the tree."""
    bounds = layout.group_entries
    conditional, message = np.zeros(len(energy)), np.empty(len(bounds) - 1)
    for k, temperature in enumerate(temperatures):
        for g in range(layout.group_start[k], layout.group_start[k + 1]):
            first, end = np.uint64(bounds[g]), np.uint64(bounds[g + 1])
            least, total = math.inf, 0.0
            for i in range(first, end):
                least = min(least, energy[i])
            message[g] = least
            if least == math.inf:
                continue
            for i in range(first, end):
                if energy[i] == least:
                    conditional[i] = 1.0
                elif temperature > 0:
                    conditional[i] = math.exp((least - energy[i]) / temperature)
                total += conditional[i]
            if temperature > 0 and total > 1:
                message[g] = least = least - temperature * math.log(total)
            for i in range(first, end):
                conditional[i] /= total
                energy[i] -= least
        up = layout.parent[k]
        if up >= 0:
            above = energy[layout.entry_start[up] : layout.entry_start[up + 1]]
            link = layout.link[layout.link_start[k] :]
            for i in range(len(above)):
                above[i] += message[link[i]]
    return message[layout.group_start[-2] :], conditional


@kernel
def distribute(layout: Layout, conditional: Floats, top: Floats) -> Floats:
    """μ(entry), from μ(entry | group) and the masses of the top's groups."""
    bounds = layout.group_entries
    mass, group_mass = np.empty(len(conditional)), np.zeros(len(bounds) - 1)
    for g in range(len(top)):
        group_mass[layout.group_start[-2] + g] = top[g]
    for k in range(len(layout.parent) - 1, -1, -1):
        up = layout.parent[k]
        if up >= 0:
            above = mass[layout.entry_start[up] : layout.entry_start[up + 1]]
            link = layout.link[layout.link_start[k] :]
            for i in range(len(above)):
                group_mass[link[i]] += above[i]
        for g in range(layout.group_start[k], layout.group_start[k + 1]):
            for i in range(np.uint64(bounds[g]), np.uint64(bounds[g + 1])):
                mass[i] = conditional[i] * group_mass[g]
    return mass


@kernel
def within_groups(layout: Layout, mass: Floats) -> Floats:
    """μ(entry | group), from μ(entry); 0 in a group of no mass."""
    bounds, conditional = layout.group_entries, np.zeros(len(mass))
    for g in range(len(bounds) - 1):
        first, end, total = np.uint64(bounds[g]), np.uint64(bounds[g + 1]), 0.0
        for i in range(first, end):
            total += mass[i]
        if total > 0:
            for i in range(first, end):
                conditional[i] = mass[i] / total
    return conditional


@kernel
def regrets(layout: Layout, energy: Floats) -> Floats:
    """For each entry, the least Σ energy of a joint state through it, less the least of all."""
    regret = energy.copy()
    collect(layout, regret, np.float64(0))
    bounds = layout.group_entries
    reach = np.full(len(bounds) - 1, math.inf)
    for k in range(len(layout.parent) - 2, -1, -1):
        up = layout.parent[k]
        if up < 0:
            continue
        above = regret[layout.entry_start[up] : layout.entry_start[up + 1]]
        link = layout.link[layout.link_start[k] :]
        for i in range(len(above)):
            reach[link[i]] = min(reach[link[i]], above[i])
        for g in range(layout.group_start[k], layout.group_start[k + 1]):
            for i in range(bounds[g], bounds[g + 1]):
                regret[i] += reach[g]
    return regret


@kernel
def top_groups(layout: Layout) -> Ints:
    """For each group, the group of the top that it lies under."""
    bounds = layout.group_entries
    under = np.full(len(bounds) - 1, 0)
    for g in range(len(layout.mass)):
        under[layout.group_start[-2] + g] = g
    for k in range(len(layout.parent) - 2, -1, -1):
        up = layout.parent[k]
        shift = layout.link_start[k] - layout.entry_start[up]
        for g in range(layout.group_start[up], layout.group_start[up + 1]):
            for i in range(bounds[g], bounds[g + 1]):
                under[layout.link[shift + i]] = under[g]
    return under
