"""The terminal: results on stdout, notes and progress on stderr. Names are never markup."""

import json
import math
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from pdgl.engines.progress import watching
from pdgl.show.text import printable

QUIET_SECONDS = 1.0
"""Work that ends sooner than this shows no progress bar."""

UNWRAPPED = 10_000
"""The width of output that goes to a file or a pipe, where no line should be folded."""


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: Iterable[str]
) -> Table:
    """A table with its `numeric` columns set to the right. Long cells fold and are never cut."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    right = set(numeric)
    for header in headers:
        grid.add_column(header, justify="right" if header in right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(line, row))
    return grid


def show(parts: Iterable[RenderableType]) -> None:
    """Print the parts with a blank line between them."""
    console = Console(width=None if sys.stdout.isatty() else UNWRAPPED)
    texts = []
    for part in parts:
        with console.capture() as captured:
            console.print(part)
        texts.append("\n".join(row.rstrip() for row in captured.get().splitlines()))
    print("\n\n".join(texts).encode(console.encoding, "replace").decode(console.encoding))


def show_json(fields: dict[str, Any]) -> None:
    print(json.dumps(_finite(fields), indent=2))


def _finite(value: Any) -> Any:
    """JSON has no infinite numbers, so they become the strings "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the engines' reports, if stderr is a terminal and the work goes on for long."""
    if not sys.stderr.isatty():
        yield
        return
    from rich import progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(text_format_no_percentage="{task.completed:.0f}"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("Working", total=None)
    (task,) = bar.tasks

    def watch(name: str, done: float, total: float | None) -> None:
        task.description, task.completed, task.total = printable(name), done, total

    timer = threading.Timer(QUIET_SECONDS, bar.start)
    timer.start()
    try:
        with watching(watch):
            yield
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
