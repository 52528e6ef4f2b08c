"""XMLBIF. In a table the first parent varies slowest and the child fastest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from xml.parsers import expat

from pdgl.formats import limits
from pdgl.formats.network import Network, numbers
from pdgl.ir import Error, LimitError, Location, Model


@dataclass
class _Element:
    tag: str
    attributes: dict[str, str]
    where: Location
    pieces: list[str] = field(default_factory=list)
    children: "list[_Element]" = field(default_factory=list)

    def all(self, *tags: str) -> "list[_Element]":
        return [child for child in self.children if child.tag in tags]

    def texts(self, *tags: str) -> list[str]:
        return ["".join(child.pieces).strip() for child in self.all(*tags)]

    def text(self, tag: str) -> str:
        if len(found := self.texts(tag)) != 1:
            raise Error(f"This <{self.tag}> needs one <{tag}> and has {len(found)}.")
        return found[0]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            error.where = self.where
            raise


def read_xmlbif(file: str, data: bytes) -> Model:
    networks = [found for root in _parse(file, data).all("BIF") for found in root.all("NETWORK")]
    if len(networks) != 1:
        raise Error("Expected one <NETWORK> inside <BIF>. Is this XMLBIF?", Location(file))
    network = Network()
    for variable in networks[0].all("VARIABLE"):
        with variable.blamed():
            name, kind = variable.text("NAME"), variable.attributes.get("TYPE", "nature")
            if kind.lower() not in ("nature", "chance", "discrete"):
                raise Error(f"{name} is a {kind} variable. Only nature variables can be read.")
            network.declare(name, variable.texts("OUTCOME", "VALUE"))
    for definition in networks[0].all("DEFINITION", "PROBABILITY"):
        with definition.blamed():
            child, parents = definition.text("FOR"), definition.texts("GIVEN")
            count, width = network.shape(child, parents)
            words = definition.text("TABLE").split()
            flat = numbers(words, count * width, f"The table of {child}")
            network.define(child, parents, flat.reshape(count, width))
    return network.model(file)


def _parse(file: str, data: bytes) -> _Element:
    """The document, with tags and attribute names in capitals."""
    parser = expat.ParserCreate()
    path = [_Element("", {}, Location(file))]

    def here() -> Location:
        return Location(file, parser.CurrentLineNumber)

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(path) > limits.NESTING:
            raise LimitError(f"Elements nest deeper than the limit of {limits.NESTING}.", here())
        element = _Element(tag.upper(), {k.upper(): v for k, v in attributes.items()}, here())
        path[-1].children.append(element)
        path.append(element)

    def refuse_entity(name: str, *_: object) -> None:
        raise LimitError(f"The XML entity {name} is not expanded. Write its text out.", here())

    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: path.pop()
    parser.CharacterDataHandler = lambda text: path[-1].pieces.append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        reason = str(error).partition(": line ")[0]
        raise Error(f"The file is not well-formed XML: {reason}.", here()) from None
    return path[0]
