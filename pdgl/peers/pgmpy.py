"""pgmpy's discrete networks. A cpd's axes are its variable and then its parents."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from pdgl.dsl.arguments import kind_of
from pdgl.dsl.collecting import collected
from pdgl.dsl.pdg import PDG, as_model
from pdgl.formats.networks.building import Network
from pdgl.formats.networks.exporting import exported
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Floats
from pdgl.ir.errors import listed
from pdgl.ir.states import same_states, state_order, two_domains
from pdgl.peers import required


def from_pgmpy(network: object) -> PDG:
    """A copy of a `DiscreteBayesianNetwork`, a `DiscreteMarkovNetwork` or a `FactorGraph`.

    A table is named after its target, and a factor after its variables. Names become text.
    """
    models, discrete = required("pgmpy.models"), required("pgmpy.factors.discrete")
    given: Any = network
    bayesian = isinstance(given, models.DiscreteBayesianNetwork)
    if not (bayesian or isinstance(given, models.DiscreteMarkovNetwork | models.FactorGraph)):
        raise Error(
            "from_pgmpy takes a DiscreteBayesianNetwork, a DiscreteMarkovNetwork or a "
            f"FactorGraph, not {kind_of(network)}."
        )
    factors = given.get_cpds() if bayesian else given.factors
    for factor in factors:
        if not isinstance(factor, discrete.DiscreteFactor):
            raise Error(f"The network holds {kind_of(factor)}. Only tables can be converted.")
    nodes = [node for node in given.nodes if not isinstance(node, discrete.DiscreteFactor)]
    built = _declared(nodes, factors, bayesian)
    for factor in factors:
        names, values = list(map(str, factor.variables)), _aligned(factor, built)
        if not bayesian:
            built.reserve(f"The factor over {listed(names)}", names)
            built.weigh(names, values)
            continue
        child, *parents = names
        if set(factor.variables[1:]) != set(given.get_parents(factor.variable)):
            raise Error(f"The cpd of {child} has other parents than the graph. Make them agree.")
        shape = built.shape(child, parents)
        built.define(child, parents, np.moveaxis(values, 0, -1).reshape(shape))
    return collected(PDG.from_ir(built.bayesian(None) if bayesian else built.markov(None)))


def _declared(nodes: Sequence[Any], factors: Sequence[Any], bayesian: bool) -> Network:
    """Each variable's states are those of its own cpd, or of the first factor that has it."""
    states: dict[Any, list[str]] = {}
    for factor in factors:
        for node in factor.variables[: 1 if bayesian else None]:
            states.setdefault(node, list(map(str, factor.state_names[node])))
    if bare := [str(node) for node in nodes if node not in states]:
        raise Error(f"There is no {'cpd' if bayesian else 'factor'} for {listed(bare)}. Add one.")
    built = Network()
    for node in nodes:
        built.declare(str(node), states[node])
    return built


def _aligned(factor: Any, built: Network) -> Floats:
    """The factor's numbers, with its states matched by name to the variables' own."""
    values = np.array(factor.values.tolist(), dtype=np.float64)  # It may be a torch tensor.
    built.sizes(list(map(str, factor.variables)))
    for axis, node in enumerate(factor.variables):
        known, own = built.variables[str(node)], tuple(map(str, factor.state_names[node]))
        if not same_states(known.states, own):
            raise two_domains(known, Variable(known.name, own), is_index=False)
        if (order := state_order(known.states, own)) is not None:
            values = values.take(order, axis)
    return values


def to_pgmpy(model: PDG) -> Any:
    """A copy as a `DiscreteBayesianNetwork`, or else, at γ = 1, as a `DiscreteMarkovNetwork`."""
    models, discrete = required("pgmpy.models"), required("pgmpy.factors.discrete")
    export = exported(as_model(model).to_ir(), "pgmpy", markov=True)
    made = models.DiscreteBayesianNetwork() if export.bayesian else models.DiscreteMarkovNetwork()
    made.add_nodes_from([variable.name for variable in export.variables])
    factors = []
    for member in export.members:
        names, sizes, values = member.names, list(member.values.shape), member.values.copy()
        states = {variable.name: list(variable.states) for variable in member.variables}
        if export.bayesian:
            *parents, child = names
            columns = values.reshape(-1, sizes[-1]).T
            given = (parents, sizes[:-1]) if parents else (None, None)
            made.add_edges_from([(parent, child) for parent in parents])
            factors.append(
                discrete.TabularCPD(child, sizes[-1], columns, *given, state_names=states)
            )
        else:
            made.add_edges_from(list(combinations(names, 2)))
            factors.append(discrete.DiscreteFactor(names, sizes, values, state_names=states))
    (made.add_cpds if export.bayesian else made.add_factors)(*factors)
    return made
