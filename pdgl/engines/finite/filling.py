"""One draw of every record's missing cells, as counts. Records that agree are drawn together, so
the time does not depend on how often each was seen."""

import numpy as np

from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.lowering.sharing import Sharing, block_rows
from pdgl.engines.finite.optima import Request
from pdgl.engines.finite.solution import FiniteSolution
from pdgl.engines.finite.solvers.shared import calibrate_shared
from pdgl.engines.finite.tallies import Tallies
from pdgl.engines.interface import TOLERANCE
from pdgl.ir import Model, Table
from pdgl.ir.arrays import Floats


@shielded()
def filled_counts(network: Model, records: float, random: np.random.Generator) -> dict[str, Floats]:
    """By table, n(s, t) when each record is completed from its posterior. `network` has tables
    with no zeros at β = α = γ = 1, and hard data of that many records. A member with no observed
    descendant counts nothing."""
    problem = Problem(network)
    forest, total = problem.forest, Tallies(problem)
    assert forest.counts is not None
    if not block_rows(forest):
        raise forest.too_wide()
    total.mass = (records * forest.counts).round()
    for block in Sharing(forest).blocks():
        cliques = [n._replace(root_mass=(records * n.root_mass).round()) for n in block.cliques]
        _, drawn = calibrate_shared(block._replace(cliques=cliques), -problem.numbers.log, random)
        total.mass += drawn
    counted = FiniteSolution(total, Request(TOLERANCE, False, 0))
    return {a.name: counted.mass(i) for i, a in enumerate(network.arcs) if isinstance(a.cpd, Table)}
