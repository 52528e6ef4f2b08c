"""Wire up a junction tree whose cliques are whole tables. See `products`."""

import numpy as np

from pdgl.engines.finite.tree.elimination import Tree
from pdgl.engines.finite.tree.layout import Evidence, Scopes, project
from pdgl.engines.finite.tree.products import Wiring
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Ints

_BLOCK = 128  # entries that a block should have, for its loops to vectorise


@kernel
def sorted_scope(tree: Tree, variables: int) -> Ints:
    """A `scope` in the order in which variables leave the tree, so that those shared come last.
    All tables then agree on the order of their axes, and projections read memory forwards."""
    rank, scope = np.full(variables, 0), np.full(len(tree.scope), 0)
    for i, v in enumerate(tree.scope):
        rank[v], scope[i] = i, v
    for k in range(len(tree.parent)):
        for i in range(tree.scope_start[k], tree.scope_start[k + 1]):
            while i > tree.scope_start[k] and rank[scope[i - 1]] > rank[scope[i]]:
                scope[i - 1], scope[i] = scope[i], scope[i - 1]
                i -= 1
    return scope


@kernel
def wire(tree: Tree, evidence: Evidence, scopes: Scopes, present: Bools) -> Wiring:
    """For a tree with a `sorted_scope`, and one row of evidence. A variable enters the smallest
    clique that holds it, or the top if it is observed."""
    sizes, cliques, n = evidence.sizes, len(tree.parent), len(present)
    factors = cliques + n + len(tree.home)
    home, start = np.full(factors, -1), np.full(factors + 1, 0)
    entry_start, input_start = np.full(cliques + 1, 0), np.full(cliques + 2, 0)
    entries, length, split = np.full(cliques, 1), np.full(cliques, 1), np.full(cliques, 0)
    for k in range(cliques):
        first, end = tree.scope_start[k], tree.scope_start[k + 1]
        home[k], start[k + 1], split[k] = tree.parent[k], 1, end - first
        for i in range(end - 1, first - 1, -1):
            entries[k] *= sizes[tree.scope[i]]
            if i >= end - tree.shared[k]:
                start[k + 1] = entries[k]
            if length[k] < _BLOCK:
                length[k], split[k] = entries[k], i - first
        entry_start[k + 1] = entry_start[k] + entries[k]
        for i in range(first, end):
            f = cliques + tree.scope[i]
            if home[f] < 0 or entries[k] < entries[home[f]]:
                home[f] = k
    for v in range(n):
        if present[v]:
            start[cliques + v + 1] = sizes[v]
            if home[cliques + v] < 0:
                home[cliques + v] = cliques - 1
    for t in range(len(tree.home)):
        if tree.home[t] >= 0:
            home[cliques + n + t] = tree.home[t]
            start[cliques + n + t + 1] = scopes.table_start[t + 1] - scopes.table_start[t]

    shapes = np.full((factors + cliques + 1, 5), 0)
    for p in range(factors + cliques):
        k = home[p] if p < factors else p - factors
        shapes[p, 1] = length[k] if k >= 0 else 0
        shapes[p + 1, 0] = shapes[p, 0] + shapes[p, 1]
        shapes[p + 1, 2] = shapes[p, 2] + (2 * entries[k] // length[k] if k >= 0 else 0)
    for f in range(factors):
        start[f + 1] += start[f]
        if home[f] >= 0:
            input_start[home[f] + 2] += 1
    for k in range(cliques):
        input_start[k + 2] += input_start[k + 1]

    inputs, stride, axes = np.full(input_start[-1], 0), np.full(n, 0), np.full(n + 1, 0)
    patterns, blocks = np.empty(shapes[-1, 0], np.uint32), np.empty(shapes[-1, 2], np.uint32)
    for p in range(factors + cliques):
        k, f = (home[p], p) if p < factors else (p - factors, p - factors)
        if k < 0:
            continue
        if p < factors:
            inputs[input_start[k + 1]] = f
            input_start[k + 1] += 1
        if f < cliques:
            onto = tree.scope[tree.scope_start[f + 1] - tree.shared[f] : tree.scope_start[f + 1]]
        elif f < cliques + n:
            onto, axes[n] = axes[n:], f - cliques
        else:
            onto = scopes.scope[scopes.start[f - cliques - n] : scopes.start[f - cliques - n + 1]]
        clique = tree.scope[tree.scope_start[k] : tree.scope_start[k + 1]]

        # The axes that number the blocks: first those that the factor has, which number the runs.
        kept, rest, runs = 0, split[k], 1
        for i in range(split[k]):
            is_kept = False
            for v in onto:
                is_kept |= v == clique[i]
            if is_kept:
                axes[kept], runs = clique[i], runs * sizes[clique[i]]
                kept += 1
            else:
                rest -= 1
                axes[rest] = clique[i]
        shapes[p, 3], shapes[p, 4] = runs, entries[k] // length[k] // runs
        out, unpacked = blocks[shapes[p, 2] :], np.bool_(False)
        project(evidence, clique[split[k] :], onto, unpacked, stride, patterns[shapes[p, 0] :])
        project(evidence, axes[:kept], onto, unpacked, stride, out)
        project(evidence, axes[: split[k]], clique, unpacked, stride, out[runs:])
        for run in range(runs - 1, -1, -1):  # The pattern has what the observed states add.
            out[run] += start[f] - out[0]
    return Wiring(
        entry_start, input_start[:-1], inputs, start, home, shapes[:-1], patterns, blocks
    )  # fmt: skip
