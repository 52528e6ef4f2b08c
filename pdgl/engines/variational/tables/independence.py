"""Independence of hard arcs, stated in tables."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pdgl.engines.variational.tables.tabulation import Tabulation
from pdgl.ir import Arc, Independence, Rows, Table
from pdgl.ir.checks import check_table_size
from pdgl.ir.cpds import row_masses


def links_for(tabulation: Tabulation, position: int) -> Iterator[tuple[int, int]]:
    """State an independence as hard arcs with α = 0: each part again, given all the earlier ones.

    Yields the place of each part's own arc, and of its link.
    """
    stated = tabulation.original.arcs[position]
    if not isinstance(stated.cpd, Independence) or not np.all(stated.beta > 0):
        return
    group_of = dict(zip(stated.targets[0].tolist(), stated.cpd.groups.tolist(), strict=True))
    earlier: list[int] = []
    for place, arc in enumerate(list(tabulation.arcs)):
        if isinstance(arc.cpd, Rows):
            index = arc.row_variable
            parts = [
                a.cpd
                for a in tabulation.arcs
                if isinstance(a.cpd, Rows) and a.row_variable == index
            ]
            with np.errstate(divide="ignore"):
                log, ends, slots = np.log(row_masses(parts))[None], arc.sources, arc.slots
        elif isinstance(arc.cpd, Table) and not arc.sources.size and np.all(arc.beta == math.inf):
            log, ends, slots = arc.cpd.log, arc.targets, arc.slots
        else:
            continue
        for targets, slot in zip(ends.tolist(), slots.tolist(), strict=True):
            groups = {group_of.get(v) for v in targets}
            if len(groups) > 1 or None in groups or not set(earlier).isdisjoint(targets):
                continue
            if earlier:
                sizes = [len(tabulation.variables[v].states) for v in earlier + targets]
                check_table_size(stated.name, sizes)
                shape = (len(log), *sizes)
                spread = log.reshape(len(log), *[1] * len(earlier), *log.shape[1:])
                link = Arc.lone(
                    f"{stated.name} ({len(tabulation.arcs)})",
                    Table(np.broadcast_to(spread, shape).copy()),
                    earlier,
                    targets,
                    math.inf,
                    0.0,
                )
                tabulation.arcs.append(replace(link, slots=np.array([slot])))
                yield place, len(tabulation.arcs) - 1
            earlier += targets
