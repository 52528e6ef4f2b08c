"""XML as a tree whose elements know their lines. Entities are refused, and depth is limited."""

from codecs import BOM_UTF8
from dataclasses import dataclass, field
from functools import partial
from xml.parsers import expat

from pdgl.formats import limits
from pdgl.formats.source import Blame
from pdgl.ir import Error, LimitError, Location


@dataclass(slots=True)
class Element:
    """Tags and the names of attributes are compared in lower case."""

    tag: str
    attributes: dict[str, str]
    file: str
    line: int | None
    pieces: list[str] = field(default_factory=list)
    children: "list[Element]" = field(default_factory=list)

    def all(self, *tags: str) -> "list[Element]":
        wanted = [tag.lower() for tag in tags]
        return [child for child in self.children if child.tag.lower() in wanted]

    def texts(self, *tags: str) -> list[str]:
        return ["".join(child.pieces).strip() for child in self.all(*tags)]

    def text(self, tag: str) -> str:
        if len(found := self.texts(tag)) != 1:
            raise Error(f"This <{self.tag}> needs one <{tag}> and has {len(found)}.")
        return found[0]

    def only(self, tags: frozenset[str], hint: str) -> None:
        """Refuse any child but these, which are in lower case."""
        for child in self.children:
            if child.tag.lower() not in tags:
                message = f"<{child.tag}> inside <{self.tag}> is not supported. {hint}"
                raise Error(message, Location(child.file, child.line))

    def blamed(self) -> Blame:
        return Blame(partial(Location, self.file), self.line)


def parse(file: str, data: bytes) -> Element:
    """The document. Its root is the one child of the result."""
    # An editor that saves UTF-8 with its mark leaves the declaration of the encoding as it was.
    parser = expat.ParserCreate("UTF-8" if data.startswith(BOM_UTF8) else None)
    document = data.removeprefix(BOM_UTF8).lstrip()
    lines_above = data.count(b"\n", 0, len(data) - len(document))
    path = [Element("", {}, file, None)]

    def here() -> Location:
        return Location(file, lines_above + parser.CurrentLineNumber)

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(path) > limits.NESTING:
            raise LimitError(f"Elements nest deeper than the limit of {limits.NESTING}.", here())
        lowered = attributes and {key.lower(): value for key, value in attributes.items()}
        element = Element(tag, lowered, file, lines_above + parser.CurrentLineNumber)
        path[-1].children.append(element)
        path.append(element)

    def refuse_entity(name: str, *_: object) -> None:
        raise LimitError(f"The XML entity {name} is not expanded. Write its text out.", here())

    parser.buffer_text = True
    parser.specified_attributes = True  # A default in the DTD would be copied for each element.
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: path.pop()
    parser.CharacterDataHandler = lambda text: path[-1].pieces.append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(document, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        reason = str(error).partition(": line ")[0]
        if data.startswith(BOM_UTF8) and not _is_utf8(data):
            reason = "it starts with the byte-order mark of UTF-8, but is in another encoding"
        raise Error(f"The file is not well-formed XML: {reason}.", here()) from None
    return path[0]


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data
