"""Presolve: set aside the terms that can be met at no cost, such as a network's leaves."""

import numpy as np

from pdgl.engines.finite.tree.layout import Scopes
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Ints


@kernel
def strip(scopes: Scopes, free: Bools, pinned: Bools) -> tuple[Ints, Bools]:
    """The terms that can be met at no cost: those that are `free`, and whose targets are not
    `pinned` and are in no term but earlier ones of this list. Last first, they extend any μ.
    Also gives, by variable, whether it is a target of one."""
    start, scope = scopes.start, scopes.scope
    uses, users = np.full(len(pinned), 0), np.full(len(pinned), 0)
    for t in range(len(free)):
        for v in scope[start[t] : start[t + 1]]:
            uses[v] += 1
            users[v] += t  # so that it names the term once only one is left
    stripped, order, count = np.full(len(free), False), np.full(len(free), 0), 0
    waiting = list(range(len(free)))
    while waiting:
        t = waiting.pop()
        alone = free[t] and not stripped[t]
        for v in scope[start[t] + scopes.sources[t] : start[t + 1]]:
            alone = alone and uses[v] == 1 and not pinned[v]
        if alone:
            stripped[t], order[count] = True, t
            count += 1
            for v in scope[start[t] : start[t + 1]]:
                uses[v] -= 1
                users[v] -= t
                if uses[v] == 1:
                    waiting.append(users[v])
    gone = np.full(len(pinned), False)
    for t in order[:count]:
        for v in scope[start[t] + scopes.sources[t] : start[t + 1]]:
            gone[v] = True
    return order[:count], gone
