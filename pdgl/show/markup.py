"""Tables and paragraphs in HTML. Any text that is not `Markup` is escaped."""

from collections.abc import Container, Iterable, Sequence

from markupsafe import Markup

from pdgl.show.text import printable


def text(words: str) -> Markup:
    """With its line breaks kept, and other control characters spelled out."""
    if isinstance(words, Markup):
        return words
    return Markup("<br>").join(printable(words).split("\n"))


def paragraph(words: str) -> Markup:
    return Markup("<p>{}</p>").format(text(words))


def table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: Container[str]
) -> Markup:
    """As `console.table`. Cells state their alignment, since a notebook has its own style."""
    sides = ["right" if header in numeric else "left" for header in headers]

    def row(cells: Sequence[str], tag: str) -> Markup:
        cell = Markup('<{0} style="text-align:{1}">{2}</{0}>')
        each = (cell.format(tag, side, text(c)) for side, c in zip(sides, cells, strict=True))
        return Markup("<tr>{}</tr>").format(Markup().join(each))

    body = Markup("\n").join(row(cells, "td") for cells in rows)
    return Markup("<table><thead>{}</thead><tbody>\n{}\n</tbody></table>").format(
        row(headers, "th"), body
    )
