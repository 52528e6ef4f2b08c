"""Hugin's NET language. In a table the first parent varies slowest and the child fastest."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pdgl.formats.networks.building import Network
from pdgl.formats.networks.exporting import Member, check_names, exported
from pdgl.formats.networks.scanning import entries, uncommented
from pdgl.formats.source import Source, counted
from pdgl.ir import Error, Location, Model
from pdgl.ir.arrays import Floats

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT_OR_STRING = re.compile(rf"{_STRING}?|%[^\n]*", re.DOTALL)
_BLOCK = re.compile(
    rf"""(?P<kind>(?:(?ai:discrete|continuous)\s++)?\w++)(?P<head>[^{{}}"]*+)
         \{{(?P<body>(?:[^{{}}"]++|{_STRING})*+)(?P<end>\}}?)""",
    re.VERBOSE | re.DOTALL,
)
_ATTRIBUTE = re.compile(
    rf'(?P<key>[^\s=;"]++)\s*+=(?P<value>(?:[^;"]++|{_STRING})*+)(?:;|\Z)', re.DOTALL
)
_CLASS = re.compile(r"\s*+(?ai:class)\s++\w++\s*+\{")
_IN_CLASS = re.compile(rf'\w++\s*+=(?:[^;{{}}"]++|{_STRING})*+;|{_BLOCK.pattern}', _BLOCK.flags)
_ITEM = re.compile(rf'{_STRING}|[^\s(),"]+', re.DOTALL)
_SCOPE = re.compile(r"\s*\(([^|()]*)\|?([^|()]*)\)\s*")
_ESCAPE = re.compile(r'\\([\\"nt])')
_ESCAPED = {"\\": "\\", '"': '"', "n": "\n", "t": "\t"}
_ESCAPES = str.maketrans({plain: f"\\{letter}" for letter, plain in _ESCAPED.items()})
_ROW = re.compile(r"\(([^()]*+)\)")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LABEL = re.compile("[^\r\ud800-\udfff]+")
_UNNORMALISED = " If the numbers are weights, normalise the table in Hugin."


def read_hugin(source: Source) -> Model:
    network, potentials = Network(), []
    for block in _blocks(source):
        kind, head = " ".join(block["kind"].lower().split()), " ".join(block["head"].split())
        with source.blaming(block.start()):
            if kind not in ("net", "node", "discrete node", "potential"):
                raise Error(
                    f"`{f'{kind} {head}'.strip()[:80]}` is not supported. Only a `net` of discrete "
                    "chance nodes and their potentials can be read."
                )
            if not block["end"]:
                raise Error(f"This `{kind}` block is not closed by `}}`.")
            attributes = _attributes(source, block)
            if kind == "potential":
                potentials.append((block, attributes))
            elif kind != "net":
                network.declare(_name(head), _states(head, attributes))
    for block, attributes in potentials:
        with (blame := source.blaming(block.start())):
            network.define(*_potential(block["head"], attributes, network), blame, _UNNORMALISED)
    return network.bayesian(Location(source.file))


def _blocks(source: Source) -> Iterator[re.Match[str]]:
    """Hugin also saves a network as one class, with its own attributes among the blocks."""
    text = uncommented(source.text, _COMMENT_OR_STRING).rstrip()
    expected = "a `net`, `node` or `potential` block"
    if not (opening := _CLASS.match(text)):
        return entries(source, text, _BLOCK, (0, len(text)), expected)
    if not text.endswith("}"):
        raise source.error(opening.end() - 1, "This `class` is not closed by `}`.")
    expected += ". Only a file of one class can be read"
    found = entries(source, text, _IN_CLASS, (opening.end(), len(text) - 1), expected)
    return (entry for entry in found if entry["kind"])


def _attributes(source: Source, block: re.Match[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in entries(source, block.string, _ATTRIBUTE, block.span("body"), "`name = value;`"):
        key = entry["key"].lower()
        if key in found and key in ("states", "data"):
            raise source.error(entry.start(), f"`{key}` is given twice. Remove one.")
        found[key] = entry["value"]
    return found


def _name(head: str) -> str:
    if not head or " " in head:
        raise Error("A node needs a name of one word, as in `node Smoker { … }`.")
    return head


def _items(value: str) -> list[str]:
    return [
        _ESCAPE.sub(lambda m: _ESCAPED[m[1]], item[1:-1]) if item[0] == '"' else item
        for item in _ITEM.findall(value)
    ]


def _states(name: str, attributes: dict[str, str]) -> list[str]:
    """Hugin leaves the labels blank where a node's states are numbers, intervals or truths."""
    if not re.fullmatch(rf'\s*\((?:[^()"]++|{_STRING})*+\)\s*', attributes.get("states", "")):
        raise Error(f'{name} needs a list of states, as in `states = ("no" "yes");`.')
    labels = _items(attributes["states"])
    if any(labels) or not labels:
        return labels
    values = _items(attributes.get("state_values", ""))
    names = {
        "boolean": ["false", "true"],
        "number": values,
        "interval": [f"{low} - {high}" for low, high in pairwise(values)],
    }.get(attributes.get("subtype", "").strip().lower(), list(map(str, range(len(labels)))))
    if len(names) != len(labels):
        raise Error(f"The {len(labels)} states of {name} do not fit its subtype and state_values.")
    return names


def _potential(
    head: str, attributes: dict[str, str], network: Network
) -> tuple[str, list[str], Floats]:
    """The child, its parents and its rows."""
    scope = _SCOPE.fullmatch(head.replace(",", " "))
    if not scope or not (children := scope[1].split()):
        raise Error("Expected `potential ( child | parent parent )`.")
    if len(children) > 1:
        raise Error("A potential of several nodes is not supported. Give each its own.")
    child, parents = children[0], scope[2].split()
    if _items(attributes.get("model_data", "")):
        raise Error(
            f"The table of {child} comes from expressions (`model_data`), which are not "
            "supported. Generate the table in Hugin, and remove them."
        )
    if "data" not in attributes:
        raise Error(f"The potential of {child} has no `data`. Give it its numbers.")
    data = attributes["data"].replace(",", " ")
    rows = network.rows(child, parents, data.replace("(", " ").replace(")", " ").split())
    # Hugin normalises every row. That is done here for counts alone, as it would hide a slip.
    with np.errstate(over="ignore", invalid="ignore"):
        sums = rows.sum(axis=1, keepdims=True)
        counts = (rows == rows.round()).all(axis=1, keepdims=True) & (sums > 0)
        np.divide(rows, sums, out=rows, where=counts)
    if (counts & (sums != 1)).any():  # No sum shows that counts are out of place.
        for row in (row for row in _ROW.findall(data) if len(row.split()) % rows.shape[1]):
            raise Error(
                f"{child} has {counted(rows.shape[1], 'state')}, and the row ({row[:80]}) does not "
                "fit them. Put a number for each state in each pair of inner brackets."
            )
    return child, parents, rows


def hugin_text(model: Model) -> str:
    network = exported(model, "A .net file")
    check_names(network, "A .net file", _IDENTIFIER.fullmatch, _LABEL.fullmatch)
    blocks = ["net\n{\n}\n"]
    for variable in network.variables:
        states = " ".join(f'"{state.translate(_ESCAPES)}"' for state in variable.states)
        blocks.append(f"node {variable.name}\n{{\n  states = ({states});\n}}\n")
    for table in network.members:
        *parents, child = table.names
        scope = f"{child} | {' '.join(parents)}" if parents else child
        blocks.append(f"potential ( {scope} )\n{{\n  data = {_nested(table)};\n}}\n")
    return "\n".join(blocks)


def _nested(table: Member) -> str:
    """The numbers, with a level of brackets for each variable."""
    groups = [f"({row})" for row in table.lines()]
    for size in reversed(table.values.shape[:-1]):
        starts = range(0, len(groups), size)
        groups = ["(" + "\n    ".join(groups[i : i + size]) + ")" for i in starts]
    return groups[0]
