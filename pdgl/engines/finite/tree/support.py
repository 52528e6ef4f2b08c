"""Presolve: drop the entries that no distribution of finite score can use."""

import math
from typing import NamedTuple

import numpy as np

from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import line_sums, regrets, spread, tally
from pdgl.ir.arrays import Bools, Floats, Ints


class Restriction(NamedTuple):
    """A layout with fewer entries, and which of the original's entries and cells it keeps."""

    layout: Layout
    entries: Bools
    cells: Bools


def possible_entries(layout: Layout, forbidden: Bools, needed: Floats) -> Bools:
    """The entries of the joint states that avoid every `forbidden` cell.

    A cell of a hard term gives in `needed` how many cells its line must fill. A line that is left
    fewer must have no mass, so the rest of it is forbidden too.
    """
    while True:
        alive = regrets(layout, spread(layout, np.where(forbidden, math.inf, 0.0))) < math.inf
        if not needed.any():
            return alive
        reached = tally(layout, alive.astype(float)) > 0
        short = reached & (line_sums(layout, reached.astype(float)) < needed)
        if not short.any():
            return alive
        forbidden = forbidden | short


def restrict(layout: Layout, alive: Bools) -> Restriction:
    """Keep the entries that are `alive`: in each clique, those of some joint states, or none."""
    entries_before = _counted(alive)
    groups = np.diff(entries_before[layout.group_entries]) > 0
    cells = tally(layout, alive.astype(float)) > 0
    groups_before, cells_before = _counted(groups), _counted(cells)

    cliques = np.arange(len(layout.parent))
    homes = np.repeat(cliques, np.diff(layout.term_start))
    maps = alive[_runs(layout.entry_start[homes], layout.map_start)]
    links = alive[_runs(layout.entry_start[layout.parent], layout.link_start)] & groups[layout.link]
    _, first, line = np.unique(layout.line[cells], return_index=True, return_inverse=True)
    smaller = Layout(
        parent=np.where(np.diff(entries_before[layout.entry_start]) > 0, layout.parent, -1),
        entry_start=entries_before[layout.entry_start],
        group_start=groups_before[layout.group_start],
        group_entries=entries_before[layout.group_entries][np.append(groups, True)],
        link_start=_counted(links)[layout.link_start],
        link=groups_before[layout.link[links]].astype(np.uint32),
        term_start=layout.term_start,
        map_start=_counted(maps)[layout.map_start],
        cell_map=cells_before[layout.cell_map[maps]].astype(np.uint32),
        cell_start=cells_before[layout.cell_start],
        line=first[line].astype(np.uint32),
        source=layout.source[cells],
        datum=layout.datum[cells],
        mass=layout.mass,
    )
    return Restriction(smaller, alive, cells)


def _counted(flags: Bools) -> Ints:
    """How many flags are set before each position, the end included."""
    return np.concatenate([[0], np.cumsum(flags)])


def _runs(firsts: Ints, start: Ints) -> Ints:
    """Run j counts up from firsts[j], and lies at start[j]:start[j + 1]."""
    return np.arange(start[-1]) + np.repeat(firsts - start[:-1], np.diff(start))
