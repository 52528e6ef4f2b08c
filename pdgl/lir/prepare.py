"""From a focus, or foci together, to the fewest problems that an engine must solve."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from pdgl.dsl.attention import attended
from pdgl.dsl.cpds import Guide
from pdgl.dsl.data import Data
from pdgl.dsl.foci import Focus, Together
from pdgl.dsl.layout import Layout
from pdgl.dsl.pdg import PDG, checked_gamma
from pdgl.dsl.selection import Selection
from pdgl.dsl.weights import follows_logp, is_constant
from pdgl.ir import Error
from pdgl.lir.control import Seen, check_separate, controlled
from pdgl.lir.hidden import refuse_hidden
from pdgl.lir.optimisers import recipe_of
from pdgl.lir.problem import Problem


@dataclass(frozen=True)
class _View:
    """What one focus sees and moves."""

    focus: Focus
    layout: Layout
    gamma: float
    seen: list[Seen]

    @property
    def weights(self) -> list[Any]:
        return list(self.focus.attend.values()) if isinstance(self.focus.attend, Mapping) else []

    @property
    def stands_apart(self) -> bool:
        """A model holds one set of rows, and attention that follows `logp` reads every slot."""
        on_rows = any(isinstance(arc.cpd, Data | Guide) for arc, _ in self.seen)
        return on_rows or any(map(follows_logp, self.weights))

    @property
    def has_default_gamma_of_0(self) -> bool:
        return self.gamma == 0 and self.focus.gamma is None and self.layout.gamma is None

    @property
    def is_constant(self) -> bool:
        confidences = (c for arc, _ in self.seen for c in (arc.beta, arc.alpha))
        live = any(type(c) is not float and isinstance(c, Tensor) for c in confidences)
        return not live and all(map(is_constant, self.weights))


def prepare(home: Layout, step: Focus | Together) -> tuple[list[Problem], bool]:
    """The problems of a step, and whether they would be the same the next time."""
    foci, count = (step.foci, step.count) if isinstance(step, Together) else ((step,), None)
    views = [_view(home, focus, count) for focus in foci]
    numbered = [
        view.seen if count or len(views) == 1 else _numbered(view.seen, number)
        for number, view in enumerate(views)
    ]
    if count or len(views) > 1:
        check_separate(part for seen in numbered for part in seen)

    problems: list[Problem] = []
    groups: dict[Any, tuple[_View, list[Seen]]] = {}
    for view, seen in zip(views, numbered, strict=True):
        if view.stands_apart:
            for part in _each_problem(view.seen, count):
                problems.append(Problem(part, view.gamma, view.layout, home, view.focus.optimizer))
                if view.has_default_gamma_of_0:
                    refuse_hidden(problems[-1])
                if any(map(follows_logp, view.weights)):
                    problems[-1].restate = partial(_restated, home, step, len(problems) - 1)
        else:
            key = view.gamma, view.layout, recipe_of(view.focus.optimizer)
            groups.setdefault(key, (view, []))[1].extend(seen)
    for view, seen in groups.values():
        problems.append(Problem(seen, view.gamma, view.layout, home, view.focus.optimizer))
    return problems, all(view.is_constant for view in views)


def _view(home: Layout, focus: Focus, count: int | None) -> _View:
    layout = home
    if focus.context is not None:
        context = focus.context if isinstance(focus.context, PDG) else PDG(focus.context)
        layout = Layout([context.layout.piece()], home)
    gamma = layout.resolved_gamma(checked_gamma(focus.gamma))
    arcs = attended(layout, focus.attend, gamma, count, () if layout is home else layout.added)
    seen = controlled(layout, focus.control, arcs, count)
    for arc, rates in seen if focus.optimizer is not None else ():
        if rates is not None and rates[0] == math.inf:
            raise Error(
                f"The focus has full control of {arc.name}, which takes no optimizer. "
                "Give it a learning rate, as in control={p: 0.1}."
            )
    return _View(focus, layout, gamma, seen)


def _numbered(seen: list[Seen], problem: int) -> list[Seen]:
    return [Seen(arc.but(problems=np.full(len(arc.slots), problem)), rates) for arc, rates in seen]


def _each_problem(seen: list[Seen], count: int | None) -> Iterator[list[Seen]]:
    if count is None:
        yield seen
    for problem in range(count or 0):
        chosen = [(arc, rates, np.flatnonzero(arc.problems == problem)) for arc, rates in seen]
        yield [
            Seen(arc.take(members).but(problems=None), None if rates is None else rates[members])
            for arc, rates, members in chosen
            if len(members)
        ]


def _restated(home: Layout, step: Focus | Together, position: int) -> Selection:
    return prepare(home, step)[0][position].selection
