"""The junction tree as flat arrays, which is all that the solvers see.

- An **entry** is a row of data with a joint state of the clique's variables that the row leaves
  hidden. A model without data has one empty row.
- A **group** is the run of a clique's entries that agree on its separator.
- A **term** is one member of an arc, and a **cell** is an (S, T) of its table that some entry
  falls in. A **line** is the cells of a term that agree on S. A term that is scored row by row has
  cells and lines of its own for each row of data.
"""

from typing import NamedTuple

import numpy as np

from pdgl.engines.finite.tree.elimination import Tree
from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Bools, Floats, Ints


class Scopes(NamedTuple):
    """Term t is over `scope[start[t]:start[t + 1]]`: its sources, then its targets."""

    start: Ints
    scope: Ints
    sources: Ints  # how many each term has
    table_start: Ints  # where its table begins, with all terms' tables laid end to end
    width: Ints  # the joint states of its targets


class Evidence(NamedTuple):
    """v's state is `cells[column[v], row]` if it has a column, else `fixed[v]`; −1 is hidden."""

    sizes: Ints
    fixed: Ints
    column: Ints
    cells: Ints


class Layout(NamedTuple):
    """Each `x_start` is indexed by an owner and bounds the run of x that belongs to it."""

    parent: Ints
    entry_start: Ints  # by clique
    group_start: Ints  # by clique
    group_entries: Ints  # by group: its run of entries
    link_start: Ints  # by clique
    link: Ints  # for each entry of the clique's parent, the clique's group that it falls in
    term_start: Ints  # by clique; terms are numbered here in order of their cliques
    map_start: Ints  # by term
    cell_map: Ints  # for each entry of the term's clique, the cell that it falls in
    cell_start: Ints  # by term
    line: Ints  # by cell; a line goes by the number of a cell of its own
    source: Ints  # by cell: its place in the tables laid end to end
    datum: Ints  # by cell: its row of data, if its term is scored row by row
    mass: Floats  # by group of the top: one for each row if the rows are hard, else just 1.0


@kernel
def hidden_states(evidence: Evidence, variables: Ints) -> Floats:
    """For each row, how many joint states it leaves open to `variables`."""
    sizes, fixed, column, cells = evidence
    counts = np.ones(cells.shape[1])
    for v in variables:
        for row in range(len(counts)):
            if (fixed[v] if column[v] < 0 else cells[column[v], row]) < 0:
                counts[row] *= sizes[v]
    return counts


@kernel
def clique_sizes(tree: Tree, evidence: Evidence) -> Floats:
    """The entries of each clique, as floats, since they may be past any integer."""
    sizes = np.zeros(len(tree.parent))
    for k in range(len(sizes)):
        variables = tree.scope[tree.scope_start[k] : tree.scope_start[k + 1]]
        for count in hidden_states(evidence, variables):
            sizes[k] += count
    return sizes


@kernel
def project(
    evidence: Evidence, clique: Ints, onto: Ints, packed: np.bool_, stride: Ints, out: Ints
) -> None:
    """Write, for each entry of a clique, its place in a table over `onto`.

    A variable of `onto` is in the clique or is always observed. A `packed` table has an axis for
    the row and none for what the row observes. `stride` is scratch: zeros, one for each variable.
    """
    sizes, fixed, column, cells = evidence
    at = passed = 0
    for row in range(cells.shape[1]):
        base, step = passed, 1
        for i in range(len(onto) - 1, -1, -1):
            v = onto[i]
            state = fixed[v] if column[v] < 0 else cells[column[v], row]
            stride[v] = step
            if state < 0:
                step *= sizes[v]
            elif not packed:
                base += state * step
                step *= sizes[v]
        if packed:
            passed += step
        out[at], count = base, 1
        for i in range(len(clique) - 1, -1, -1):
            v = clique[i]
            if (fixed[v] if column[v] < 0 else cells[column[v], row]) < 0:
                for j in range(at, at + count * (sizes[v] - 1)):
                    out[j + count] = out[j] + stride[v]
                count *= sizes[v]
        at += count
    for v in onto:
        stride[v] = 0


@kernel
def _number_cells(
    places: Ints,
    runs: Floats,
    table_start: int,
    width: int,
    first: int,
    labels: tuple[Ints, Ints, Ints],
    met: tuple[Ints, Ints],
) -> int:
    """Turn a term's `places` into cells, numbered from `first` as they are met, and afresh in each
    run of entries. Labels them, and returns the next number. `met` is scratch."""
    (line, source, datum), (cell_of, line_of) = labels, met
    count, entry = first, 0
    for row in range(len(runs)):
        fresh = count  # A number below this is another run's.
        for _ in range(int(runs[row])):
            place = places[entry]
            if cell_of[place] < fresh:
                if line_of[place // width] < fresh:
                    line_of[place // width] = count
                cell_of[place], line[count] = count, line_of[place // width]
                source[count], datum[count] = table_start + place, row
                count += 1
            places[entry] = cell_of[place]
            entry += 1
    return count


@kernel
def lay_out(
    tree: Tree, evidence: Evidence, scopes: Scopes, terms: Ints, by_row: Bools, mass: Floats
) -> Layout:
    """The layout of `terms`, which are sorted by their cliques."""
    cliques, rows = len(tree.parent), evidence.cells.shape[1]
    entry_start, group_start = np.full(cliques + 1, 0), np.full(cliques + 1, 0)
    link_start, term_start = np.full(cliques + 1, 0), np.full(cliques + 1, 0)
    sizes = clique_sizes(tree, evidence)
    for k in range(cliques):
        first = tree.scope_start[k]
        groups = 0
        for count in hidden_states(evidence, tree.scope[first : first + tree.shared[k]]):
            groups += int(count)
        top = k == cliques - 1
        entry_start[k + 1] = entry_start[k] + int(sizes[k])
        group_start[k + 1] = group_start[k] + (len(mass) if top else groups)
        link_start[k + 1] = link_start[k] + (0 if top else int(sizes[tree.parent[k]]))
    map_start, cell_start = np.full(len(terms) + 1, 0), np.full(len(terms) + 1, 0)
    most_cells = largest_table = 0
    for t, term in enumerate(terms):
        entries = int(sizes[tree.home[term]])
        table = scopes.table_start[term + 1] - scopes.table_start[term]
        map_start[t + 1] = map_start[t] + entries
        term_start[tree.home[term] + 1] += 1
        most_cells += entries if by_row[term] else min(entries, table)
        largest_table = max(largest_table, table)

    group_entries = np.full(group_start[-1] + 1, entry_start[-1])
    link, cell_map = np.empty(link_start[-1], np.uint32), np.empty(map_start[-1], np.uint32)
    line = np.empty(most_cells, np.uint32)
    source, datum = np.full(most_cells, 0), np.full(most_cells, 0)
    labels, met = (line, source, datum), (np.full(largest_table, -1), np.full(largest_table, -1))
    stride = np.full(len(evidence.sizes), 0)
    for k in range(cliques):
        term_start[k + 1] += term_start[k]
        clique = tree.scope[tree.scope_start[k] : tree.scope_start[k + 1]]
        separator = clique[: tree.shared[k]]
        row_entries = hidden_states(evidence, clique)
        row_groups = hidden_states(evidence, separator)
        group, entry = group_start[k], entry_start[k]
        for row in range(rows):
            for _ in range(int(row_groups[row])):
                if group < group_start[k + 1]:  # soft rows are all one group of the top
                    group_entries[group] = entry
                group += 1
                entry += int(row_entries[row]) // int(row_groups[row])
        up = tree.parent[k]
        if up >= 0:
            out = link[link_start[k] : link_start[k + 1]]
            above = tree.scope[tree.scope_start[up] : tree.scope_start[up + 1]]
            project(evidence, above, separator, np.bool_(True), stride, out)
            for i in range(len(out)):
                out[i] += group_start[k]

        for t in range(term_start[k], term_start[k + 1]):
            term, out = terms[t], cell_map[map_start[t] : map_start[t + 1]]
            onto = scopes.scope[scopes.start[term] : scopes.start[term + 1]]
            project(evidence, clique, onto, np.bool_(False), stride, out)
            runs = row_entries if by_row[term] else sizes[k : k + 1]
            cell_start[t + 1] = _number_cells(
                out, runs, scopes.table_start[term], scopes.width[term], cell_start[t], labels, met
            )
    cells = cell_start[-1]
    return Layout(
        tree.parent, entry_start, group_start, group_entries, link_start, link, term_start,
        map_start, cell_map, cell_start, line[:cells], source[:cells], datum[:cells], mass,
    )  # fmt: skip
