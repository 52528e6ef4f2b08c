"""BIF, as bnlearn, pgmpy, aGrUM, JavaBayes and DXpress write it."""

import re
from collections.abc import Callable, Sequence
from itertools import chain, product, repeat

import numpy as np

from pdgl.formats.networks.building import Network, numbers
from pdgl.formats.networks.exporting import check_names, exported
from pdgl.formats.networks.noisy_max import noisy_max
from pdgl.formats.networks.scanning import entries, uncommented
from pdgl.formats.source import Source, counted
from pdgl.ir import Error, Location, Model
from pdgl.ir.arrays import Floats

_COMMENT_OR_STRING = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_BLOCK = re.compile(
    r"""(?P<kind>(?ai:network|variable|probability))\b
        (?P<head>(?:[^{}"]++|"[^"]*+")*+)
        \{(?P<body>(?:[^{}"]++|"[^"]*+"|\{(?:[^{}"]++|"[^"]*+")*+\})*+)\}""",
    re.VERBOSE,
)
_PROPERTY = r'(?ai:property)\b(?P<property>(?:[^;\n"]++|"[^"]*+")*+)'
_VARIABLE_ENTRY = re.compile(
    _PROPERTY
    + r"|(?ai:type)\s+(?ai:discrete)\s*\[\s*(?P<size>[0-9]{1,9})\s*\]"
    + r'\s*\{(?P<states>(?:[^}"]++|"[^"]*+")*+)\}'
)
_TABLE_ENTRY = re.compile(
    r'(?:\((?P<label>(?:[^)"]++|"[^"]*+")*+)\)|(?P<form>(?ai:table|default))\b)'
    + r"(?P<numbers>[^;()]*+)(?:;|\Z)|"
    + _PROPERTY
)
_USUAL_ROWS = re.compile(r"(?:\s*+\([^()]*+\)[^;()]*+;)++\s*+")
_DIVIDER = re.compile(r'[\s,"]')
_NAME = re.compile(r'"([^"]*)"|([^\s,"]+)')
_SCOPE = re.compile(r'\s*\(((?:[^|")]++|"[^"]*+")*+)\|?((?:[^")]++|"[^"]*+")*+)\)\s*')
_FUNCTION = re.compile(r'[\s"]*(?ai:function)\b[\s=]*(\w*)')
_BARE = re.compile(r"[\w.-]+")
_QUOTABLE = re.compile('[^"\n\r\ud800-\udfff]+')


def read_bif(source: Source) -> Model:
    text = uncommented(source.text, _COMMENT_OR_STRING) if "/" in source.text else source.text
    network = Network()
    expected = "a `network`, `variable` or `probability` block, closed by `}`"
    blocks: dict[str, list[re.Match[str]]] = {"network": [], "variable": [], "probability": []}
    for block in entries(source, text, _BLOCK, (0, len(text)), expected):
        blocks[block["kind"].lower()].append(block)
    for block in blocks["variable"]:
        with source.blaming(block.start()):
            _read_variable(source, block, network)
    for block in blocks["probability"]:
        with (blame := source.blaming(block.start())):
            child, *parents = _scope(block["head"], network)
            network.define(child, parents, _rows(source, block, network, child, parents), blame)
    return network.bayesian(Location(source.file))


def _names(text: str, fit: Callable[[list[str]], bool] = lambda _: True) -> list[str]:
    """Spaces and commas divide names. Where those do not `fit`, bare names may hold spaces."""
    if '"' in text:
        return [quoted or bare for quoted, bare in _NAME.findall(text)]
    words = text.replace(",", " ").split()
    if not fit(words) and fit(phrases := [" ".join(part.split()) for part in text.split(",")]):
        return phrases if all(phrases) else words
    return words


def _read_variable(source: Source, block: re.Match[str], network: Network) -> None:
    name = " ".join(_names(block["head"]))
    expected = "`type discrete [2] { a, b };` or a `property`. Only discrete variables can be read"
    found = entries(source, block.string, _VARIABLE_ENTRY, block.span("body"), expected)
    types = [entry for entry in found if entry["size"]]
    if not name or len(types) != 1:
        raise Error("A variable needs a name and one line such as `type discrete [2] { a, b };`.")
    size = int(types[0]["size"])
    states = _names(types[0]["states"], lambda names: len(names) == size)
    if len(states) != size:
        raise source.error(
            types[0].start(),
            f"{name} declares {counted(size, 'state')} and lists {len(states)}. "
            "Quote a state that holds a comma.",
        )
    network.declare(name, states)


def _scope(head: str, network: Network) -> list[str]:
    """The child, and then its parents."""

    def declared(names: list[str]) -> bool:
        return all(map(network.variables.__contains__, names))

    scope = _SCOPE.fullmatch(head)
    if not scope or not (before := _names(scope[1], declared)):
        raise Error("Expected `probability ( child | parent, parent )`.")
    after = _names(scope[2], declared)
    if len(before) > 1 and after:
        raise Error("A table of several variables is not supported. Give each its own.")
    return before + after


def _rows(
    source: Source, block: re.Match[str], network: Network, child: str, parents: list[str]
) -> Floats:
    count, width = network.shape(child, parents)
    states = [network.variables[name].states for name in parents]
    if words := _as_usual(block["body"], states, count, width):
        return numbers(words, count * width, f"The table of {child}").reshape(count, width)
    expected = "`table …;`, `default …;` or a row such as `(a, b) 0.2, 0.8;`"
    labelled, forms, noisy = [], {}, False
    for entry in entries(source, block.string, _TABLE_ENTRY, block.span("body"), expected):
        if entry["label"] is not None:
            labelled.append(entry)
        elif form := (entry["form"] or "").lower():
            if form in forms:
                raise source.error(entry.start(), f"{child} has a second `{form}`.")
            forms[form] = entry["numbers"].replace(",", " ").split()
        elif function := _FUNCTION.match(entry["property"]):
            noisy = True
            if function[1].lower() != "max":
                raise source.error(
                    entry.start(),
                    f"The table of {child} has `property function {function[1]}`, and only `max` "
                    "is supported. Export the network with full tables.",
                )
    if "table" in forms:
        if labelled or (noisy and parents):
            other = "labelled rows" if labelled else "a `function`"
            raise Error(f"{child} has both a `table` and {other}. Keep one of them.")
        flat = numbers(forms["table"], count * width, f"The table of {child}")
        rows = np.ascontiguousarray(flat.reshape(width, count).T)  # The child varies slowest.
    else:
        places, given = _labelled(labelled, source, network, child, parents)
        default = None
        if "default" in forms:
            default = numbers(forms["default"], width, f"The default row of {child}")
        if noisy:
            rows = _expanded(
                dict(zip(places, given, strict=True)), default, network, child, parents
            )
        elif default is None and len(places) < count:
            missing = min(set(range(len(places) + 1)).difference(places))
            name = network.row_name(child, parents, missing)
            raise Error(f"{name} is missing. Add it, or a `default` row.")
        else:
            rows = np.empty((count, width)) if default is None else np.tile(default, (count, 1))
            rows[places] = given
    return rows


def _as_usual(
    body: str, states: Sequence[Sequence[str]], count: int, width: int
) -> list[str] | None:
    """The numbers of a table that has just its rows, labelled as most tools do: `(a, b) 0.2, 0.8;`.
    They are split all at once. Any other table, or one with a fault, goes row by row."""
    if not _USUAL_ROWS.fullmatch(body) or _DIVIDER.search("".join(chain(*states))):
        return None
    pieces = body.replace(")", "(").split("(")
    rows = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    if len(pieces) != 2 * count + 1 or not all(map(all, states)):
        return None
    lines = map(rows.get, map(", ".join, product(*states)), repeat(""))
    words = "".join(lines).replace(",", " ").replace(";", " ; ").split()
    if words[width :: width + 1] != [";"] * count:
        return None
    del words[width :: width + 1]
    return words


def _labelled(
    labelled: Sequence[re.Match[str]],
    source: Source,
    network: Network,
    child: str,
    parents: Sequence[str],
) -> tuple[list[int], Floats]:
    """Where each row belongs by its label, and the rows."""
    variables = [network.variables[name] for name in parents]
    places = [{state: i for i, state in enumerate(v.states)} for v in variables]
    given: dict[int, None] = {}
    words: list[str] = []
    width = len(network.variables[child].states)
    for entry in labelled:
        text, cells = entry["label"], entry["numbers"].replace(",", " ").split()
        if len(label := text.replace(",", " ").split()) != len(parents) or '"' in text:
            label = _names(text, lambda names: len(names) == len(parents))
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
        words.extend(cells)
    return list(given), numbers(words, len(words), f"The table of {child}").reshape(-1, width)


def _expanded(
    given: dict[int, Floats],
    default: Floats | None,
    network: Network,
    child: str,
    parents: Sequence[str],
) -> Floats:
    """A noisy-MAX table, as Microsoft's MSBN expands it.

    A parent in its first state has no effect. The row for all the first states, or else the default
    row, is the leak. A row with one parent in another state is that cause's effect, with no leak.
    """

    def take(row: int) -> Floats:
        if row not in given:
            name = network.row_name(child, parents, row)
            raise Error(f"{name} is missing, and a noisy-MAX table needs it.")
        return given.pop(row)

    leak = take(0) if default is None or 0 in given else default
    no_effect, effects, stride = np.eye(1, len(leak))[0], [], 1
    for size in reversed(network.sizes(parents)):
        effects.append(np.stack([no_effect, *(take(s * stride) for s in range(1, size))]))
        stride *= size
    if given:
        name = network.row_name(child, parents, min(given))
        raise Error(f"{name} has several causes, so a noisy-MAX table cannot give it. Remove it.")
    return noisy_max(child, leak, effects[::-1])


def bif_text(model: Model) -> str:
    network = exported(model, "BIF")
    check_names(network, "BIF", _QUOTABLE.fullmatch, _QUOTABLE.fullmatch)
    states = {v.name: list(map(_spelled, v.states)) for v in network.variables}
    lines = ["network unknown {", "}"]
    for name, own in states.items():
        declared = f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};"
        lines += [f"variable {_spelled(name)} {{", declared, "}"]
    for table in network.members:
        *parents, child = table.names
        given = f" | {', '.join(map(_spelled, parents))}" if parents else ""
        lines.append(f"probability ( {_spelled(child)}{given} ) {{")
        for label, row in zip(
            product(*(states[p] for p in parents)), table.lines(", "), strict=True
        ):
            lines.append(f"  ({', '.join(label)}) {row};" if label else f"  table {row};")
        lines.append("}")
    return "\n".join([*lines, ""])


def _spelled(name: str) -> str:
    return name if _BARE.fullmatch(name) else f'"{name}"'
