"""GeNIe's XDSL. In a table the first parent varies slowest and the child fastest.

aGrUM, which signs its files, has the parents the other way round.
"""

import numpy as np

from pdgl.formats.networks.building import Network, numbers
from pdgl.formats.networks.elements import Element, parse
from pdgl.formats.networks.noisy_max import noisy_max
from pdgl.formats.source import counted
from pdgl.ir import Error, Location, Model
from pdgl.ir.arrays import Floats

_IN_ROOT = frozenset({"nodes", "properties", "algparams", "extensions", "cases", "observationcost"})
_IN_NODE = frozenset(
    {"state", "parents", "probabilities", "resultingstates", "strengths", "parameters"}
    | {"property", "intervals", "pointvalues"}
)


def read_xdsl(file: str, data: bytes) -> Model:
    roots = parse(file, data).all("smile")
    if not roots:
        raise Error("Expected <smile> around the network. Is this XDSL?", Location(file))
    roots[0].only(_IN_ROOT, "Only a static Bayesian network can be read.")
    nodes = [node for group in roots[0].all("nodes") for node in group.children]
    tools = [tool for group in roots[0].all("extensions") for tool in group.all("genie")]
    by_agrum = any(tool.attributes.get("app", "").startswith("aGrUM") for tool in tools)
    network = Network()
    for node in nodes:
        with node.blamed():
            _declare(node, network)
    for node in nodes:
        with node.blamed():
            child, parents = _id(node), " ".join(node.texts("parents")).split()
            rows = _TABLES[node.tag.lower()](node, child, parents, network)
            if by_agrum:
                rows = rows.reshape(*network.sizes([*reversed(parents), child]))
                rows = np.moveaxis(rows.T, 0, -1).reshape(-1, rows.shape[-1])
            network.define(child, parents, rows, node.blamed())
    return network.bayesian(Location(file))


def _id(element: Element) -> str:
    if "id" not in element.attributes:
        raise Error(f"This <{element.tag}> has no id. Give it one.")
    return element.attributes["id"]


def _declare(node: Element, network: Network) -> None:
    name = _id(node)
    if node.tag.lower() not in _TABLES:
        raise Error(
            f"{name} is a node of the kind <{node.tag}>, which is not supported. "
            "Only cpt, deterministic and noisymax nodes can be read."
        )
    if "dynamic" in node.attributes:
        raise Error(f"{name} is part of a dynamic network. Unroll the network first.")
    node.only(_IN_NODE, f"Remove it from {name}.")
    network.declare(name, [_id(state) for state in node.all("state")])


def _cpt(node: Element, child: str, parents: list[str], network: Network) -> Floats:
    return network.rows(child, parents, node.text("probabilities").split())


def _deterministic(node: Element, child: str, parents: list[str], network: Network) -> Floats:
    count, width = network.shape(child, parents)
    results, variable = node.text("resultingstates").split(), network.variables[child]
    if len(results) != count:
        raise Error(
            f"{child} lists {counted(len(results), 'resulting state')} and needs {count:,}."
        )
    places = {state: i for i, state in enumerate(variable.states)}
    rows = np.zeros((count, width))
    rows[range(count), [places[s] if s in places else variable.position(s) for s in results]] = 1
    return rows


def _noisy_max(node: Element, child: str, parents: list[str], network: Network) -> Floats:
    """<parameters> has a row for each state of each parent, in the order of <strengths>, and then
    the leak. With no <strengths>, that is their own order. The child's first state is its greatest.
    """
    width, sizes = network.shape(child, parents)[1], network.sizes(parents)
    words = " ".join(node.texts("strengths")).split()
    words = words or [str(state) for size in sizes for state in range(size)]
    strengths = numbers(words, sum(sizes), f"The list of strengths of {child}")
    words = node.text("parameters").split()
    flat = numbers(words, (sum(sizes) + 1) * width, f"The noisy-MAX table of {child}")
    rows, effects, start = flat.reshape(-1, width)[:, ::-1], [], 0
    for parent, size in zip(parents, sizes, strict=True):
        order = strengths[start : start + size]
        if not np.array_equal(np.sort(order), np.arange(size)):
            raise Error(f"The strengths of {child} must list each state of {parent} once.")
        effects.append(rows[start + order.argsort()])
        start += size
    return noisy_max(child, rows[-1], effects)[:, ::-1]


_TABLES = {"cpt": _cpt, "deterministic": _deterministic, "noisymax": _noisy_max}
