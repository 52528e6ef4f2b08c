"""XMLBIF. In a table the first parent varies slowest and the child fastest."""

import re
from html import escape

from pdgl.formats.networks.building import Network
from pdgl.formats.networks.elements import parse
from pdgl.formats.networks.exporting import check_names, exported
from pdgl.ir import Error, Location, Model

_IN_NETWORK = frozenset({"name", "property", "variable", "definition", "probability"})
_IN_DEFINITION = frozenset({"for", "given", "table", "property"})
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def read_xmlbif(file: str, data: bytes) -> Model:
    networks = [found for root in parse(file, data).all("BIF") for found in root.all("NETWORK")]
    if len(networks) != 1:
        raise Error("Expected one <NETWORK> inside <BIF>. Is this XMLBIF?", Location(file))
    networks[0].only(_IN_NETWORK, "Only variables and their tables can be read.")
    network = Network()
    for variable in networks[0].all("VARIABLE"):
        with variable.blamed():
            name = variable.text("NAME")
            for kind in variable.attributes.get("type", "nature"), *variable.texts("TYPE"):
                if kind.lower() not in ("nature", "chance", "discrete"):
                    raise Error(f"{name} is a {kind} variable. Only nature variables can be read.")
            network.declare(name, variable.texts("OUTCOME", "VALUE"))
    for definition in networks[0].all("DEFINITION", "PROBABILITY"):
        with (blame := definition.blamed()):
            definition.only(_IN_DEFINITION, "Give all the numbers in one <TABLE>.")
            child, parents = definition.text("FOR"), definition.texts("GIVEN")
            words = definition.text("TABLE").split()
            network.define(child, parents, network.rows(child, parents, words), blame)
    return network.bayesian(Location(file))


def xmlbif_text(model: Model) -> str:
    network = exported(model, "XMLBIF")
    check_names(network, "XMLBIF", _can_spell, _can_spell)
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<BIF VERSION="0.3">', "<NETWORK>"]
    lines.append(_element("NAME", "unknown"))
    for variable in network.variables:
        outcomes = (_element("OUTCOME", state) for state in variable.states)
        name = _element("NAME", variable.name)
        lines += ['<VARIABLE TYPE="nature">', name, *outcomes, "</VARIABLE>"]
    for table in network.members:
        *parents, child = table.names
        lines += ["<DEFINITION>", _element("FOR", child), *(_element("GIVEN", p) for p in parents)]
        lines += ["  <TABLE>", *(f"    {row}" for row in table.lines()), "  </TABLE>"]
        lines.append("</DEFINITION>")
    return "\n".join([*lines, "</NETWORK>", "</BIF>", ""])


def _can_spell(name: str) -> bool:
    """Readers drop the space around a name."""
    return name == name.strip() and not _NOT_XML.search(name)


def _element(tag: str, text: str) -> str:
    escaped = escape(text, quote=False).replace("\r", "&#13;")
    return f"  <{tag}>{escaped}</{tag}>"
