"""BIF, as bnlearn, pgmpy, aGrUM and JavaBayes write it.

A network can have a hundred thousand rows, so this reader splits blocks with regular expressions
and converts each table's numbers in one call.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from pdgl.formats.network import Network, numbers
from pdgl.formats.source import Source, counted
from pdgl.ir import Error, Model
from pdgl.ir.arrays import Floats

_COMMENT_OR_STRING = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_BLOCK = re.compile(
    r"""(?P<kind>network|variable|probability)\b
        (?P<head>(?:[^{}"]++|"[^"]*+")*+)
        \{(?P<body>(?:[^{}"]++|"[^"]*+"|\{(?:[^{}"]++|"[^"]*+")*+\})*+)\}""",
    re.VERBOSE | re.IGNORECASE,
)
_GAP = re.compile(r"[\s;]*")
_PROPERTY = r'property\b(?P<property>(?:[^;\n"]++|"[^"]*+")*+)'
_VARIABLE_ENTRY = re.compile(
    _PROPERTY
    + r'|type\s+discrete\s*\[\s*(?P<size>[0-9]{1,9})\s*\]\s*\{(?P<states>(?:[^}"]++|"[^"]*+")*+)\}'
)
_TABLE_ENTRY = re.compile(
    r'(?:\((?P<label>(?:[^)"]++|"[^"]*+")*+)\)|(?P<form>table|default)\b)(?P<numbers>[^;()]*+)(?:;|\Z)|'
    + _PROPERTY
)
_NAME = re.compile(r'"([^"]*)"|([^\s,"]+)')
_SCOPE = re.compile(r'\s*\(((?:[^|")]++|"[^"]*+")*+)\|?((?:[^")]++|"[^"]*+")*+)\)\s*')


def read_bif(source: Source) -> Model:
    text = _COMMENT_OR_STRING.sub(_blanked, source.text)
    network = Network()
    expected = "a `network`, `variable` or `probability` block, closed by `}`"
    blocks = list(_entries(source, text, _BLOCK, (0, len(text)), expected))
    for kind, read in ("variable", _read_variable), ("probability", _read_table):
        for block in blocks:
            if block["kind"].lower() == kind:
                with source.blaming(block.start()):
                    read(source, block, network)
    return network.model(source.file)


def _blanked(match: re.Match[str]) -> str:
    """Spaces in place of a comment, so that offsets hold."""
    return match[0] if match[0][0] == '"' else " " * len(match[0])


def _entries(
    source: Source, text: str, pattern: re.Pattern[str], span: tuple[int, int], expected: str
) -> Iterator[re.Match[str]]:
    """The matches that fill `span`. Anything else in it is an error."""
    start, end = span
    while (gap := _GAP.match(text, start, end)) and gap.end() < end:
        if not (entry := pattern.match(text, gap.end(), end)):
            raise source.error(gap.end(), f"Expected {expected}.")
        yield entry
        start = entry.end()


def _names(text: str) -> list[str]:
    if '"' not in text:
        return text.replace(",", " ").split()
    return [quoted or bare for quoted, bare in _NAME.findall(text)]


def _read_variable(source: Source, block: re.Match[str], network: Network) -> None:
    name = " ".join(_names(block["head"]))
    expected = "`type discrete [2] { a, b };` or a `property`. Only discrete variables can be read"
    entries = _entries(source, block.string, _VARIABLE_ENTRY, block.span("body"), expected)
    types = [entry for entry in entries if entry["size"]]
    if not name or len(types) != 1:
        raise Error("A variable needs a name and one line such as `type discrete [2] { a, b };`.")
    states, size = _names(types[0]["states"]), int(types[0]["size"])
    if len(states) != size:
        raise source.error(
            types[0].start(),
            f"{name} declares {counted(size, 'state')} and lists {len(states)}. "
            "Quote a state that holds a space or a comma.",
        )
    network.declare(name, states)


def _read_table(source: Source, block: re.Match[str], network: Network) -> None:
    head = _SCOPE.fullmatch(block["head"])
    if not head or not (before := _names(head[1])):
        raise Error("Expected `probability ( child | parent, parent )`.")
    if len(before) > 1 and _names(head[2]):
        raise Error("A table of several variables is not supported. Give each its own.")
    child, *parents = before + _names(head[2])
    count, width = network.shape(child, parents)
    expected = "`table …;`, `default …;` or a row such as `(a, b) 0.2, 0.8;`"
    labelled, forms = [], {}
    for entry in _entries(source, block.string, _TABLE_ENTRY, block.span("body"), expected):
        if entry["label"] is not None:
            labelled.append(entry)
        elif entry["form"] in forms:
            raise source.error(entry.start(), f"{child} has a second `{entry['form']}`.")
        elif entry["form"]:
            forms[entry["form"]] = entry["numbers"].replace(",", " ").split()
        elif function := re.match(r'[\s"]*function\b[\s=]*(\w*)', entry["property"]):
            raise source.error(
                entry.start(),
                f"{child} is a noisy-{function[1].upper()} table (`property function "
                f"{function[1]}`), which is not supported. Export the network with full tables.",
            )
    if "table" in forms:
        if labelled:
            raise Error(f"{child} has both a `table` and labelled rows. Keep one of them.")
        flat = numbers(forms["table"], count * width, f"The table of {child}")
        rows = np.ascontiguousarray(flat.reshape(width, count).T)  # The child varies slowest.
    else:
        rows = np.empty((count, width))
        if "default" in forms:
            rows[:] = numbers(forms["default"], width, f"The default row of {child}")
        given = _fill(rows, labelled, source, network, child, parents)
        if "default" not in forms and len(given) < count:
            missing = next(row for row in range(count) if row not in given)
            name = network.row_name(child, parents, missing)
            raise Error(f"{name} is missing. Add it, or a `default` row.")
    network.define(child, parents, rows)


def _fill(
    rows: Floats,
    labelled: Sequence[re.Match[str]],
    source: Source,
    network: Network,
    child: str,
    parents: Sequence[str],
) -> dict[int, None]:
    """Put each row where its label says. Returns the rows that were given."""
    variables = [network.variables[name] for name in parents]
    places = [{state: i for i, state in enumerate(v.states)} for v in variables]
    given: dict[int, None] = {}
    words: list[str] = []
    width = rows.shape[1]
    for entry in labelled:
        label, cells = _names(entry["label"]), entry["numbers"].replace(",", " ").split()
        row = 0
        try:
            for place, state in zip(places, label, strict=True):
                row = row * len(place) + place[state]
        except (KeyError, ValueError):
            with source.blaming(entry.start()):
                if len(label) == len(variables):
                    for variable, state in zip(variables, label, strict=True):
                        variable.position(state)
                raise Error(
                    f"This row names {counted(len(label), 'state')}, and {child} has "
                    f"{counted(len(parents), 'parent')}."
                ) from None
        if row in given or len(cells) != width:
            with source.blaming(entry.start()):
                name = network.row_name(child, parents, row)
                numbers(cells, width, name)
                raise Error(f"{name} is given twice. Remove one.")
        given[row] = None
        words += cells
    rows[list(given)] = numbers(words, len(words), f"The table of {child}").reshape(-1, width)
    return given
