"""What a run tells its schedule after each step, and its caller at the end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import pandas as pd

from pdgl.engines import Solution
from pdgl.ir import Error


class Details(Protocol):
    """What a step works out only if it is asked."""

    def is_noisy(self) -> bool: ...

    def blame(self) -> dict[str, float]: ...


class Outcome(NamedTuple):
    """What a move has found and done. See `Step`."""

    value: float
    moved: float
    work: int
    details: Details


class Solved(NamedTuple):
    """Each problem's solution, with the model's name for each of its arcs."""

    solutions: Sequence[Solution]
    names: Sequence[list[str]]

    def is_noisy(self) -> bool:
        return any(s.kind == "variational" and s.stderr != 0 for s in self.solutions)

    def blame(self) -> dict[str, float]:
        total: dict[str, float] = {}
        for solution, names in zip(self.solutions, self.names, strict=True):
            blame = solution.blame()
            for name, arc in zip(names, solution.model.arcs, strict=True):
                total[name] = total.get(name, 0.0) + blame[arc.name]
        return total


class Step:
    """One step that was taken, numbered from 0 by `index`.

    `value` is the attended inconsistency before the move, summed over problems that went together.
    `moved` is the largest change in any table's probability or any other parameter. `settled` says
    that it is negligible; with batches, that it has been so for a whole pass through the rows.
    `work` counts each arc, or member of a family, once for every solve that it took part in.
    `focus` is the name of its focus, if that has one.
    """

    focus: str | None = None

    def __init__(
        self, index: int, value: float, moved: float, settled: bool, work: int, details: Details
    ) -> None:
        self.index, self.value, self.moved, self.settled = index, value, moved, settled
        self.work, self.details = work, details

    @property
    def is_noisy(self) -> bool:
        """Whether `value` is an estimate from draws."""
        return self.details.is_noisy()

    @cached_property
    def blame(self) -> dict[str, float]:
        """β·KL before the move, for each arc that was seen."""
        return self.details.blame()

    def __repr__(self) -> str:
        return f"Step(index={self.index}, value={self.value:.6g}, moved={self.moved:.3g})"


@dataclass(repr=False)
class Trace:
    """For each step of a run: its value before the move, `moved`, `work` and its focus's name."""

    values: list[float] = field(default_factory=list)
    moved: list[float] = field(default_factory=list)
    foci: list[str | None] = field(default_factory=list)
    work: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.values)

    def add(self, step: Step, focus: str | None) -> None:
        step.focus = focus
        self.values.append(step.value)
        self.moved.append(step.moved)
        self.foci.append(focus)
        self.work.append(step.work)

    def to_frame(self) -> pd.DataFrame:
        """A row for each step."""
        columns = {"focus": self.foci, "value": self.values, "moved": self.moved}
        return pd.DataFrame(columns).rename_axis("step")

    def plot(self, axes: Any = None) -> Any:
        """Draw the values on matplotlib axes, with a line for each name of focus."""
        try:
            from matplotlib import pyplot
        except ImportError:
            raise Error(
                "plot needs matplotlib. Install it with `pip install matplotlib`."
            ) from None
        axes = axes or pyplot.subplots()[1]
        frame = self.to_frame()
        for name, steps in frame.groupby(frame["focus"].fillna("unnamed"), sort=False):
            axes.plot(steps.index, steps["value"], marker=".", label=name)
        axes.set(xlabel="step", ylabel="inconsistency before the step (nats)")
        if any(self.foci):
            axes.legend()
        return axes

    def __repr__(self) -> str:
        span = f", values from {self.values[0]:.6g} to {self.values[-1]:.6g}" if self.values else ""
        return f"Trace({len(self)} step{'s' * (len(self) != 1)}{span})"

    def _repr_html_(self) -> str:
        from pdgl.show.notebook import trace_html

        return trace_html(self.values, self.moved, self.foci)
