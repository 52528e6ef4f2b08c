"""Drawings and reports, read back as their readers get them."""

from html.parser import HTMLParser
from typing import NamedTuple
from xml.etree import ElementTree

from pdgl import Table, Var

SVG = "{http://www.w3.org/2000/svg}"

ODD_NAMES = [
    "<b>&amp;</b>",
    "<script>alert(1)</script>",
    '"it\'s" ]]> -->',
    "a\\N\\\\b\\",
    "{{ 7 * 7 }}",
    "Größe é",
    "喫煙者の割合",
    "bell\x07\x00\nline\u202e",
]


class Shape(NamedTuple):
    about: str
    texts: list[str]
    line: dict[str, str]
    strokes: int
    heads: int


def shapes(svg, kind):
    found = []
    for group in ElementTree.fromstring(svg).iterfind(f".//{SVG}g[@class='{kind}']"):
        line, *heads = [path.attrib for path in group.iter(f"{SVG}path")] or [{"d": ""}]
        texts = [text.text for text in group.iter(f"{SVG}text")]
        count = sum(head["d"].count("Z") for head in heads)
        found.append(Shape(group.findtext(f"{SVG}title"), texts, line, line["d"].count("M"), count))
    return found


def arcs(drawing):
    """By the name in each one's tooltip."""
    return {shape.about.partition(":")[0]: shape for shape in shapes(drawing.svg, "arc")}


def boxes(drawing):
    return {shape.texts[0]: shape.texts[1:] for shape in shapes(drawing.svg, "variable")}


def legend(drawing):
    return shapes(drawing.svg, "legend")[0].texts


def with_odd_names():
    """A conflict in which each odd name is a variable's, a state's and an arc's."""
    variables = [Var(name, [name, "other"]) for name in ODD_NAMES]
    m = Table([0.9, 0.1], name="first") >> variables[0]
    for name, source, target in zip(ODD_NAMES, variables, variables[1:], strict=False):
        m += source >> Table([[0.99, 0.01], [0.01, 0.99]], name=name) >> target
    return m + (Table([0.01, 0.99], name=ODD_NAMES[-1]) >> variables[-1])


class Page(HTMLParser):
    """The tags of a page, and the words of each section."""

    def __init__(self, html):
        super().__init__()
        self.tags, self._words, self._section = [], {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag in ("section", "footer"):
            self._section = dict(attributes).get("id", tag)

    def handle_data(self, data):
        self._words.setdefault(self._section, []).extend(data.split())

    def __getitem__(self, section):
        return " ".join(self._words.get(section, ()))
