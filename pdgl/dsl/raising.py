"""From the arcs of the IR to ones whose cpds are modules with parameters of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pdgl import ir
from pdgl.dsl import functions
from pdgl.dsl.arcs import Arc
from pdgl.dsl.cpds import Cpd, Guide, Use, as_use
from pdgl.dsl.data import Data
from pdgl.dsl.formulas import Formula, Param
from pdgl.dsl.functional import Functional
from pdgl.dsl.points import Point
from pdgl.dsl.scopes import Scope
from pdgl.dsl.tables import Factor, Table
from pdgl.formats.language.words import default_confidences
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Floats
from pdgl.ir.checks import check_arc
from pdgl.ir.errors import suggestion
from pdgl.ir.formulas import Parameter
from pdgl.ir.states import same_order

_MAKERS = {
    "density": functions.cpd,
    "deterministic": functions.deterministic,
    "factor": functions.factor,
}


def raised(
    arcs: Sequence[ir.Arc], variables: Sequence[Variable], externs: Mapping[str, object]
) -> list[Arc]:
    """The arcs, with ties and families kept. `externs` gives the cpds that a file leaves out."""
    declared = dict.fromkeys(arc.cpd.name for arc in arcs if isinstance(arc.cpd, ir.Extern))
    if unused := [name for name in externs if name not in declared]:
        hint = suggestion(unused[0], declared) if declared else "Leave it out."
        raise Error(f"No file declares an extern called {unused[0]}. {hint}")
    raiser = _Raiser(variables, externs)
    return [raiser.arc(arc) for arc in arcs]


class _Raiser:
    def __init__(self, variables: Sequence[Variable], externs: Mapping[str, object]) -> None:
        self.variables, self.externs = variables, externs
        self._cpds: dict[object, Cpd | Use] = {}
        self._params: dict[Parameter, Param] = {}

    def arc(self, stated: ir.Arc) -> Arc:
        cpd = stated.cpd
        key = (cpd.name, cpd.kind) if isinstance(cpd, ir.Extern) else cpd
        try:
            if key not in self._cpds:
                self._cpds[key] = self._cpd(stated)
            return self._attached(stated, self._cpds[key])
        except Error as error:
            error.where = error.where or getattr(cpd, "where", None)
            raise

    def _attached(self, stated: ir.Arc, given: Cpd | Use) -> Arc:
        cpd, index = stated.cpd, None
        beta, alpha = _confidence(stated.beta), _confidence(stated.alpha)
        own = given.cpd if isinstance(given, Use) else given
        arc = Arc(stated.name, own, stated.sources, stated.targets, stated.slots, beta, alpha)
        arc.stated_name = stated.name
        arc.shape = () if len(stated.slots) == 1 else (len(stated.slots),)
        arc.observed = cpd if isinstance(cpd, ir.Point | ir.Rows) else None
        if isinstance(cpd, ir.Extern):  # Where the file states no confidence, the cpd's own holds.
            use, usual = as_use(given), default_confidences(cpd)
            arc.beta = use.beta if np.all(beta == usual[0]) else beta
            arc.alpha = use.alpha if np.all(alpha == usual[1]) else alpha
            index = use.index
        elif isinstance(cpd, ir.Formula):
            index = (stated.slots.reshape(arc.shape),) if own.leading else None
        elif arc.observed is None or not arc.observed.reals:
            return arc
        scope = self._scope(arc)
        if isinstance(cpd, ir.Stated):
            # A cpd takes the order of states from its first arc, which must be the file's.
            own.attach(arc, _as_stated(scope, cpd), index)
        arc = own.attach(arc, scope, index)
        check_arc(arc.lower(), self.variables)
        return arc

    def _scope(self, arc: Arc) -> Scope:
        ends = arc.scopes
        used, columns = np.unique(ends, return_inverse=True)
        order = used if arc.shape else ends[0]  # A joint scope lists its variables in order.
        columns = columns if arc.shape else np.arange(ends.size)
        variables = [self.variables[v] for v in order.tolist()]
        return Scope(variables, columns.reshape(ends.shape), arc.sources.shape[1], arc.shape)

    def _cpd(self, arc: ir.Arc) -> Cpd | Use:
        sources = [self.variables[v] for v in arc.sources[0].tolist()]
        targets = [self.variables[v] for v in arc.targets[0].tolist()]
        cpd = arc.cpd
        if isinstance(cpd, ir.Table | ir.Factor):
            kind = Table if isinstance(cpd, ir.Table) else Factor
            return kind.from_ir(cpd, sources + targets, len(sources), arc.name)
        if isinstance(cpd, ir.Point):
            return Point.from_ir(cpd, targets, arc.name)
        if isinstance(cpd, ir.Rows):
            return Data.from_ir(cpd, sources[0], targets, arc.name)
        if isinstance(cpd, ir.Formula):
            return Formula(cpd, self._params, arc.name)
        if isinstance(cpd, ir.Extern):
            return self._extern(cpd, arc)
        if isinstance(cpd, ir.Independence):
            from pdgl.dsl.independence import Independent  # It imports this module.

            return Independent(cpd, arc.name)
        if not isinstance(cpd, ir.Guide):
            raise Error(f"{arc.name} is not plain data, so it cannot be rebuilt. Use deepcopy.")
        guide = Guide(name=arc.name)
        guide.posterior = cpd
        return guide

    def _extern(self, extern: ir.Extern, arc: ir.Arc) -> Cpd | Use:
        name = extern.name
        if name not in self.externs:
            keyword = f"{name}=…" if name.isidentifier() else f"**{{{name!r}: …}}"
            raise Error(
                f"{name} is extern, and was not given. Pass it as in load(path, {keyword})."
            )
        given: Any = self.externs[name]
        if not isinstance(given, Cpd | Use):
            return _MAKERS[extern.kind](given, name=name or None)
        use = as_use(given)
        joint = not isinstance(use.cpd, Functional | Table | Factor)
        if isinstance(use.cpd, Data) or (joint and len(arc.slots) > 1):
            raise Error(f"{name} cannot be {use.cpd!r}. Add that to the model after loading.")
        found = "factor" if use.cpd.is_factor else "deterministic" if use.beta == np.inf else ""
        if extern.kind not in ("density", found):
            raise Error(f"{name} is `extern {extern.kind}`, but was given {use.cpd!r}.")
        return given


def _confidence(stated: float | Floats) -> float | Floats:
    return stated if isinstance(stated, np.ndarray) and stated.ndim else float(stated)


def _as_stated(scope: Scope, cpd: ir.Stated) -> Scope:
    """`scope`, with the states in the order that they had where `cpd` was stated."""
    variables = list(scope.variables)
    for stated, column in zip(cpd.variables, scope.columns.T.tolist(), strict=True):
        if not same_order(stated.states, variables[column[0]].states):
            for i in column:
                variables[i] = replace(variables[i], states=stated.states)
    return replace(scope, variables=variables)
