"""From the cpds of the IR to modules with parameters of their own."""

from pdgl import ir
from pdgl.dsl.cpds import Cpd, Guide, Point
from pdgl.dsl.data import Data
from pdgl.dsl.tables import Factor, Table
from pdgl.ir import Variable


def raised(arc: ir.Arc, variables: tuple[Variable, ...]) -> Cpd:
    """The module for an IR arc's cpd."""
    sources, targets = (
        [variables[v] for v in end[0].tolist()] for end in (arc.sources, arc.targets)
    )
    cpd = arc.cpd
    if isinstance(cpd, ir.Table | ir.Factor):
        kind = Table if isinstance(cpd, ir.Table) else Factor
        return kind.from_ir(cpd, sources + targets, len(sources), arc.name)
    if isinstance(cpd, ir.Point):
        states = [v.states[s] for v, s in zip(targets, cpd.states.tolist(), strict=True)]
        return Point(states, name=arc.name)
    if isinstance(cpd, ir.Rows):
        return Data.from_ir(cpd, sources[0], targets, arc.name)
    assert isinstance(cpd, ir.Guide)
    guide = Guide(name=arc.name)
    guide.posterior = cpd
    return guide
