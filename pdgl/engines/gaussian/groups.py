"""The sets of coordinates that must each lie in one clique."""

import numpy as np

from pdgl.engines.gaussian.system import Matrix, arrays_of, by_rows
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Ints


def grouped(rows: Matrix, owner: Ints) -> tuple[Ints, Matrix]:
    """Each row's group, and each group's coordinates. A row with no entry or no owner has −1.

    A *group* is an owner's rows within one of the sets of coordinates that no row joins.
    """
    start, columns, _ = arrays_of(rows)
    part = _parts(start, columns, rows.shape[1])
    group, ends, scopes = _group(start, columns, part, owner)
    return group, by_rows(ends, scopes, np.ones(len(scopes)), rows.shape[1])


@kernel
def by_key(keys: Ints) -> Ints:
    """The positions of the keys that are not negative, in a stable order of those."""
    most = 0
    for key in keys:
        most = max(most, key)
    before = np.full(most + 2, 0)
    for key in keys:
        before[key + 1] += key >= 0
    for key in range(most + 1):
        before[key + 1] += before[key]
    order = np.empty(before[-1], np.int64)
    for i, key in enumerate(keys):
        if key >= 0:
            order[before[key]] = i
            before[key] += 1
    return order


@kernel
def _parts(start: Ints, columns: Ints, width: int) -> Ints:
    """For each column, the least one that rows join it to."""
    least = np.arange(width)
    for row in range(len(start) - 1):
        joined = -1
        for at in range(start[row], start[row + 1]):
            j = columns[at]
            while least[j] != j:
                least[j] = least[least[j]]
                j = least[j]
            if joined >= 0:
                least[max(j, joined)] = min(j, joined)
            joined = least[j]
    for j in range(width):
        least[j] = least[least[j]]
    return least


@kernel
def _group(start: Ints, columns: Ints, part: Ints, owner: Ints) -> tuple[Ints, Ints, Ints]:
    group, latest = np.full(len(owner), -1), np.full(len(part), -1)
    groups, first, last_owner = 0, 0, -1
    for row in by_key(owner):
        if owner[row] != last_owner:
            first, last_owner = groups, owner[row]
        if start[row] < start[row + 1]:
            own = part[columns[start[row]]]
            if latest[own] < first:
                latest[own] = groups
                groups += 1
            group[row] = latest[own]
    ends, scopes, count = np.full(groups + 1, 0), np.empty(len(columns), np.int64), 0
    latest = np.full(len(part), -1)
    for row in by_key(group):
        for at in range(start[row], start[row + 1]):
            if latest[columns[at]] != group[row]:
                latest[columns[at]], scopes[count] = group[row], columns[at]
                count += 1
        ends[group[row] + 1] = count
    return group, ends, scopes[:count]
