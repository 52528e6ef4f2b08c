"""The joint distribution of variables that may lie in different cliques."""

from collections.abc import Callable, Sequence

import numpy as np

from pdgl.engines.finite.tree.junction import Junction
from pdgl.engines.finite.tree.products import Tables, Wiring, addresses
from pdgl.engines.interface import MEMORY
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats, Ints

LARGEST = MEMORY // 32
"""The numbers in one table of a query."""


def joint(junction: Junction, variables: Sequence[int], check: Callable[[int], None]) -> Floats:
    """μ(variables | what the junction is conditioned on). `check` is told the size of each table.

    Messages go up that keep an axis for each variable met, until all have been.
    """
    wiring, tables, sizes = junction.wiring, junction.tables, junction.evidence.sizes
    start, home = wiring.factor_start, junction.highest
    masses = junction.masses(0, junction.cliques)
    unmet = list(variables)
    waiting: dict[int, list[tuple[int, list[int], Floats]]] = {int(home[v]): [] for v in unmet}
    while True:
        clique = min(waiting)
        below, scope = waiting.pop(clique), set(junction.scope(clique).tolist())
        own = [v for v in unmet if v in scope or home[v] == junction.cliques - 1]
        unmet = [v for v in unmet if v not in own]
        waiting = {k: sent for k, sent in waiting.items() if sent or k in home[unmet]}

        group, table = junction.groups(clique, clique), tables.products[junction.entries(clique)]
        if waiting:
            table = np.divide(table, tables.totals[group], np.zeros(len(table)), where=table > 0)
        else:
            table = table * masses[group]
        axes, table = list(own), table[:, None]
        for child, carried, message in below:
            check(table.size * message.shape[1])
            sent = message[junction.groups(clique, child) - start[child]]
            axes += carried
            table = (table[:, :, None] * sent[:, None, :]).reshape(len(table), -1)
        groups = int(start[clique + 1] - start[clique]) if waiting else 1
        width, target = int(sizes[own].prod()), junction.places(clique, own).astype(np.int64)
        check(groups * width * table.shape[1])
        message = np.zeros((groups * width, table.shape[1]))
        _add_rows(message, target + (group - start[clique]) * width * bool(waiting), table)
        if not waiting:
            return message.reshape(sizes[axes]).transpose([axes.index(v) for v in variables])
        clique, message = _carry(wiring, tables, clique, message.reshape(groups, -1), min(waiting))
        waiting.setdefault(int(wiring.home[clique]), []).append((clique, axes, message))


@kernel
def _add_rows(total: Floats, target: Ints, rows: Floats) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            total[target[i], j] += rows[i, j]


@kernel
def _carry(
    wiring: Wiring, tables: Tables, clique: int, message: Floats, stop: int
) -> tuple[int, Floats]:
    """Take a clique's message, [group, joint state], through its ancestors before `stop`."""
    start, entry_start, home = wiring.factor_start, wiring.entry_start, wiring.home
    products, totals, width = tables.products, tables.totals, message.shape[1]
    link, own = np.empty(len(tables.spare), np.uint32), np.empty(len(tables.spare), np.uint32)
    while home[clique] < stop:
        up = home[clique]
        if (start[up + 1] - start[up]) * width > LARGEST:
            break
        addresses(wiring, clique, link)
        addresses(wiring, len(home) + up, own)
        passed = np.zeros((start[up + 1] - start[up], width))
        for i in range(entry_start[up + 1] - entry_start[up]):
            if products[entry_start[up] + i] > 0:
                share = products[entry_start[up] + i] / totals[own[i]]
                group, child = own[i] - start[up], link[i] - start[clique]
                for j in range(width):
                    passed[group, j] += share * message[child, j]
        clique, message = up, passed
    return clique, message
