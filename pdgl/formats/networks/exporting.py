"""A model as other tools hold one: a Bayesian or a Markov network, and perhaps evidence.

A Bayesian network has the value 0 and the same marginals at every γ. At γ = 1, arcs with
β = α = 1 score −log Σ Π (their numbers), whether they are tables or factors.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, cast

import numpy as np

from pdgl.formats import limits
from pdgl.formats.decimals import shortened
from pdgl.ir import Arc, Cpd, Error, Factor, Guide, LimitError, Model, Point, Rows, Table, Variable
from pdgl.ir.arrays import Floats
from pdgl.ir.checks import always
from pdgl.ir.errors import listed


class Member(NamedTuple):
    """One member of an arc. `values` has an axis for each variable; a table's target is last."""

    variables: tuple[Variable, ...]
    values: Floats

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    def lines(self, separator: str = " ", spell: Callable[[float], str] = repr) -> list[str]:
        """The numbers as text, with the last variable's states along each line."""
        rows = self.values.reshape(-1, self.values.shape[-1]).tolist()
        return [separator.join(map(spell, row)) for row in rows]


@dataclass(frozen=True)
class Export:
    """If `bayesian`, member i is the table of variable i. `evidence` has observations and data,
    whose ends index the model's variables."""

    variables: tuple[Variable, ...]
    members: list[Member]
    bayesian: bool
    evidence: list[Arc]


class UnfitError(Error):
    """What a holder of networks has no way to say."""

    def __init__(self, holder: str, what: str, instead: str = "Keep the model as .pdgl.") -> None:
        super().__init__(f"{holder} cannot hold {what}. {instead}")


def exported(model: Model, holder: str, *, markov: bool = False, evidence: bool = False) -> Export:
    """`model`, or an error that names the arc which `holder` cannot hold.

    Every holder takes a Bayesian network. Some also take a `markov` one, or `evidence`.
    """
    observed = [arc for arc in model.arcs if isinstance(arc.cpd, Point | Rows)]
    beliefs = [arc for arc in model.arcs if not isinstance(arc.cpd, Point | Rows)]
    for arc in model.arcs:
        if fault := _arc_fault(arc, model.variables):
            raise UnfitError(holder, fault)
    if observed and not evidence:
        kind = "an observation" if isinstance(observed[0].cpd, Point) else "data"
        instead = "Leave it out, or keep the model as .pdgl."
        raise UnfitError(holder, f"{observed[0].name}, which is {kind}", instead)
    if real := next((variable for variable in model.variables if variable.space), None):
        raise UnfitError(holder, f"{real.name}, which is a real variable")
    if not beliefs:
        raise UnfitError(holder, "a model with no tables")
    indices = {arc.row_variable for arc in observed if isinstance(arc.cpd, Rows)}
    kept = [i for i in range(len(model.variables)) if i not in indices]
    for arc in beliefs if indices else ():
        if np.isin(arc.scopes, list(indices)).any():
            raise UnfitError(holder, f"{arc.name}, which refers to the rows of the data")
    fault = _network_fault(beliefs, kept, model.variables)
    if fault and not markov:
        raise UnfitError(holder, fault)
    if (fault or observed) and (gamma := model.effective_gamma) != 1:
        raise UnfitError(
            holder,
            f"{fault or f'the evidence {observed[0].name}'}, at gamma {gamma:g}",
            "State gamma 1 if the arcs are to be multiplied together, or keep the model as .pdgl.",
        )
    if sum(len(arc.slots) * _log(arc.cpd)[0].size for arc in beliefs) > limits.NUMBERS:
        raise LimitError(
            "With a table for each member, the model has more than the limit of "
            f"{limits.NUMBERS:,} numbers. Keep it as .pdgl."
        )
    cpds = list(dict.fromkeys(arc.cpd for arc in beliefs))
    numbers = dict(zip(cpds, shortened([_log(cpd) for cpd in cpds]), strict=True))
    members = [
        member
        for arc in beliefs
        for member in _members(arc, numbers[arc.cpd][0], model.variables, holder)
    ]
    variables = tuple(model.variables[i] for i in kept)
    if fault is None:
        tables = {member.variables[-1].name: member for member in members}
        return Export(variables, [tables[v.name] for v in variables], True, observed)
    # A Markov network sums over all its variables, and a model only over those on its arcs.
    used = {name for member in members for name in member.names}
    seen = {model.variables[v].name for arc in observed for v in arc.targets[0].tolist()}
    for variable in (v for v in variables if v.name not in used):
        size = len(variable.states)
        weight = 1.0 if variable.name in seen else 1 / size
        members.append(Member((variable,), np.full(size, weight)))
    return Export(variables, members, False, observed)


def check_names(
    network: Export, holder: str, variable: Callable[[str], object], state: Callable[[str], object]
) -> None:
    """Refuse the first name that fails its test, which says that `holder` can spell it."""
    instead = "Rename it, or use another format."
    for own in network.variables:
        if not variable(own.name):
            raise UnfitError(holder, f"the name of the variable {own.name!r}", instead)
        for name in own.states:
            if not state(name):
                raise UnfitError(holder, f"the name of the state {name!r} of {own.name}", instead)


def _arc_fault(arc: Arc, variables: Sequence[Variable]) -> str | None:
    cpd, name = arc.cpd, arc.name
    if not isinstance(cpd, Table | Factor):
        ends = arc.scopes[0].tolist()
        if real := next((variables[v] for v in ends if variables[v].space), None):
            return f"{name}, which has the real variable {real.name}"
        if not isinstance(cpd, Point | Rows):
            return f"{name}, which is {'a guide' if isinstance(cpd, Guide) else 'not a table'}"
    usual = {"beta": math.inf if isinstance(cpd, Point | Rows) else 1, "alpha": 1}
    for key, value in usual.items():
        if not always(getattr(arc, key) == value):
            return f"the confidence of {name}, whose {key} is not {value}"
    if isinstance(cpd, Table) and cpd.claims is not None and not cpd.claims[arc.slots].all():
        return f"{name}, which has a row with no claim"
    return None


def _network_fault(
    arcs: Sequence[Arc], kept: Sequence[int], variables: Sequence[Variable]
) -> str | None:
    """What keeps these arcs from being a Bayesian network over the variables `kept`."""
    owners: dict[int, str] = {}
    parents: dict[int, list[int]] = {}
    for arc in arcs:
        if isinstance(arc.cpd, Factor):
            return f"{arc.name}, which is a factor"
        if arc.targets.shape[1] > 1:
            return f"{arc.name}, which has several targets"
        for sources, (target,) in zip(arc.sources.tolist(), arc.targets.tolist(), strict=True):
            if target in owners:
                return f"two tables of {variables[target].name}, {owners[target]} and {arc.name}"
            owners[target], parents[target] = arc.name, sources
    if (bare := next((v for v in kept if v not in owners), None)) is not None:
        return f"{variables[bare].name}, which has no table"
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        return f"the cycle of the arcs {listed(dict.fromkeys(owners[v] for v in error.args[1]))}"
    return None


def _log(cpd: Cpd) -> Floats:
    return cast("Table | Factor", cpd).log


def _members(
    arc: Arc, values: Floats, variables: Sequence[Variable], holder: str
) -> Iterator[Member]:
    if not 0 < values.min() <= values.max() < math.inf:
        lost = ((values == 0) | (values == math.inf)) & (_log(arc.cpd) > -math.inf)
        if lost[arc.slots].any():
            what = f"{arc.name}, which has a number outside the range of a float64"
            raise UnfitError(holder, what)
    ends = zip(arc.sources.tolist(), arc.targets.tolist(), arc.slots.tolist(), strict=True)
    for sources, targets, slot in ends:
        yield Member(tuple([variables[v] for v in sources + targets]), values[slot])
