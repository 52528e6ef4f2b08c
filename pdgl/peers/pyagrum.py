"""pyAgrum's networks. As an array, a tensor has the axes of its `names` in reverse."""

from typing import Any

import numpy as np

from pdgl.dsl.arguments import kind_of
from pdgl.dsl.collecting import collected
from pdgl.dsl.pdg import PDG, as_model
from pdgl.formats.networks.building import Network
from pdgl.formats.networks.exporting import Member, UnfitError, exported
from pdgl.ir import Error
from pdgl.ir.errors import listed
from pdgl.peers import required


def from_pyagrum(network: object) -> PDG:
    """A copy of a `BayesNet` or a `MarkovRandomField`, with its variables' labels as states.

    A table is named after its target, and a factor after its variables.
    """
    gum = required("pyagrum")
    given: Any = network
    bayesian = isinstance(given, gum.BayesNet)
    if not (bayesian or isinstance(given, gum.MarkovRandomField)):
        raise Error(f"from_pyagrum takes a BayesNet or a MarkovRandomField, not {kind_of(given)}.")
    built, nodes = Network(), sorted(given.nodes())
    for variable in map(given.variable, nodes):
        built.declare(variable.name(), variable.labels())
    if bayesian:
        for tensor in map(given.cpt, nodes):
            child, *parents = tensor.names
            shape = built.shape(child, parents)
            values = _array(tensor).transpose(*reversed(range(len(parents))), -1)
            built.define(child, parents, values.reshape(shape))
        return collected(PDG.from_ir(built.bayesian(None)))
    for scope in sorted(given.factors(), key=sorted):
        tensor = given.factor(scope)
        built.reserve(f"The factor over {listed(tensor.names)}", tensor.names)
        built.weigh(tensor.names, _array(tensor).T)
    return collected(PDG.from_ir(built.markov(None)))


def _array(tensor: Any) -> Any:
    """`toarray` gives garbage for a noisy gate or an aggregator, which stores no numbers."""
    return np.array(tensor[:])


def to_pyagrum(model: PDG) -> Any:
    """A copy as a `BayesNet`, or else, at γ = 1, as a `MarkovRandomField`."""
    gum = required("pyagrum")
    export = exported(as_model(model).to_ir(), "pyAgrum", markov=True)
    made = gum.BayesNet() if export.bayesian else gum.MarkovRandomField()
    for variable in export.variables:
        made.add(gum.LabelizedVariable(variable.name, variable.name, list(variable.states)))
    if export.bayesian:
        for table in export.members:
            *parents, child = table.names
            for parent in parents:
                made.addArc(parent, child)
            made.cpt(child).fillWith(_laid_out(table, made.cpt(child)).ravel())
        return made
    scopes: dict[frozenset[str], list[Member]] = {}  # pyAgrum has one factor for each.
    for member in export.members:
        scopes.setdefault(frozenset(member.names), []).append(member)
    made.beginTopologyTransformation()
    for members in scopes.values():
        tensor = made.addFactor(members[0].names)
        try:
            with np.errstate(over="raise", under="raise"):
                tensor.fillWith(np.prod([_laid_out(m, tensor) for m in members], axis=0).ravel())
        except FloatingPointError:
            what = f"the product of the factors over {listed(members[0].names)} in a float64"
            raise UnfitError("pyAgrum", what) from None
    made.endTopologyTransformation()
    return made


def _laid_out(member: Member, tensor: Any) -> Any:
    """The member's numbers, with the axes that `tensor` has as an array."""
    return member.values.transpose([member.names.index(name) for name in reversed(tensor.names)])
