"""Results on stdout, as text or JSON. Names are never markup."""

import json
import math
import shutil
import sys
import textwrap
from collections.abc import Container, Iterable, Sequence
from operator import add
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.style import Style

from pdgl.show.text import printable

MOST_ARCS = 20
"""The arcs that one table lists."""

NARROWEST = 24
"""A table's last column is never folded to less than this."""


def _width() -> int:
    """The terminal's columns. Output that goes to a file or a pipe is never folded."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def _folded(text: str, width: int, indent: str = "") -> list[str]:
    lines: list[str] = []
    for row in text.split("\n"):
        if len(row) <= width:
            lines.append(row)
        else:
            lines += textwrap.wrap(row, width, subsequent_indent=indent, break_on_hyphens=False)
    return lines


def prose(text: str) -> str:
    return "\n".join(_folded(printable(text), _width()))


def bold(text: str) -> str:
    """`text` as prose, in bold where the terminal shows that."""
    return Style(bold=True).render(prose(text)) if Console().color_system else prose(text)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: Container[str]) -> str:
    """A table with its `numeric` columns set to the right. The last column may hold several lines,
    which fold and are never cut. Rich's own tables take seconds for ten thousand rows."""
    *columns, last = zip(headers, *rows, strict=True)
    heads, margin = [""] * len(last), 0
    for column in columns:
        cells = {cell: printable(cell, "") for cell in set(column)}
        width, right = max(map(cell_len, cells.values())), column[0] in numeric
        cells = {cell: _padded(shown, width, right=right) + "  " for cell, shown in cells.items()}
        heads, margin = list(map(add, heads, map(cells.__getitem__, column))), margin + width + 2
    cells = {cell: printable(cell, "\n") for cell in set(last)}
    width = max(map(cell_len, "\n".join(cells.values()).split("\n")))
    width, ends = min(width, max(NARROWEST, _width() - margin)), {}
    for cell, shown in cells.items():
        first, *more = _folded(shown, width, "  ")
        below = "".join(f"\n{' ' * margin}{line}" for line in more)
        ends[cell] = _padded(first, width, right=last[0] in numeric), below
    lines = [(head + ends[c][0]).rstrip() + ends[c][1] for head, c in zip(heads, last, strict=True)]
    lines.insert(1, "─" * (margin + width))
    return "\n".join(lines)


def _padded(cell: str, width: int, *, right: bool) -> str:
    gap = " " * (width - cell_len(cell))
    return gap + cell if right else cell + gap


def show(parts: Iterable[str]) -> None:
    """Print the parts with a blank line between them."""
    encoding = sys.stdout.encoding or "utf-8"
    print("\n\n".join(parts).encode(encoding, "replace").decode(encoding))


def show_json(fields: dict[str, Any]) -> None:
    print(json.dumps(_finite(fields), indent=2))


def _finite(value: Any) -> Any:
    """JSON has no infinite numbers, so they become the strings "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
