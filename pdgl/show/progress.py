"""A bar for long work, with the time left: on stderr at a terminal, or under a notebook's cell."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from rich.console import Console

from pdgl.show.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 1.0
"""Work that ends sooner than this shows no bar."""

_SECONDS_A_FRAME = 0.25


@contextmanager
def progress_bar(title: str, *, solves: bool = True) -> Iterator[None]:
    """Show `title`, and then what the work reports. Work that never `solves` is spared the import
    of the engines."""
    console = Console(stderr=True)
    if not (console.is_jupyter or sys.stderr.isatty()):
        yield
        return
    if solves:
        from pdgl.engines.progress import watching
    meter, ended = Meter(title, console), threading.Event()

    def animate() -> None:
        if not ended.wait(QUIET_SECONDS):
            with (_in_notebook if console.is_jupyter else _in_terminal)(meter.read()) as redraw:
                while not ended.wait(_SECONDS_A_FRAME):
                    meter.read()
                    redraw()

    animation = threading.Thread(target=animate)
    animation.start()
    try:
        with watching(meter.note) if solves else nullcontext():
            yield
    finally:
        ended.set()
        animation.join()


class Meter:
    """The bar counts a run's steps, or with none the latest task. Its pace gives the time left."""

    def __init__(self, title: str, console: Console) -> None:
        from rich import progress

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            progress.TextColumn("{task.fields[words]}", markup=False),
            console=console,
            auto_refresh=False,
            speed_estimate_period=math.inf,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._row, self._began = self._bar.add_task("", words=""), console.get_time()
        self._latest: tuple[str, float, float | None] = title, 0, None
        self._steps: tuple[str, float, float | None] | None = None

    def note(self, task: str, done: float, total: float | None) -> None:
        """It is called at every step, so it leaves all work to `read`."""
        self._latest = task, done, total
        if task == "steps":
            self._steps = self._latest

    def read(self) -> "Progress":
        """The bar, brought up to date."""
        bar, inner, (row,) = self._bar, self._latest[0], self._bar.tasks
        task, done, total = self._steps or self._latest
        title = printable(task[:1].upper() + task[1:])
        if title != row.description or done < row.completed:
            bar.reset(self._row)
        is_slow_step = inner != task and done == row.completed
        row.total = total  # `update` takes None to mean no change.
        bar.update(self._row, description=title, completed=done)
        left = row.time_remaining
        words = [
            _count(done, total),
            f"{_clock(bar.get_time() - self._began)} so far",
            f"about {_clock(left)} left" if left else "",
            printable(inner) * is_slow_step,
        ]
        bar.update(self._row, words=", ".join(filter(None, words)))
        return bar


@contextmanager
def _in_terminal(bar: "Progress") -> Iterator[Callable[[], None]]:
    with bar:
        yield bar.refresh


@contextmanager
def _in_notebook(bar: "Progress") -> Iterator[Callable[[], None]]:
    """Rich's own way needs ipywidgets."""
    from IPython.display import display

    output = display(bar, display_id=True)
    yield lambda: output.update(bar)
    output.update({"text/plain": ""}, raw=True)


def _count(done: float, total: float | None) -> str:
    if total is None:
        return f"{done:,.0f}" if done else ""
    return f"{done:,} of {total:,}" if isinstance(done, int) else f"{done / total:.0%}"


def _clock(seconds: float) -> str:
    """
    >>> _clock(61.5), _clock(7322)
    ('1:01', '2:02:02')
    """
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60:,}:{minutes % 60:02}:{rest:02}"
    )
