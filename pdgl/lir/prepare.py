"""From a focus, or foci together, to the fewest problems that an engine must solve."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdgl.dsl.arguments import checked_gamma
from pdgl.dsl.attention import attended
from pdgl.dsl.cpds import Guide
from pdgl.dsl.data import Data
from pdgl.dsl.foci import Focus, Together
from pdgl.dsl.functions import Function
from pdgl.dsl.layout import Layout
from pdgl.dsl.logp import LogProbabilities
from pdgl.dsl.views import with_context
from pdgl.dsl.weights import follows_logp, is_constant
from pdgl.ir import Error
from pdgl.lir.control import Seen, check_separate, controlled, is_live
from pdgl.lir.hidden import refuse_hidden
from pdgl.lir.joining import joined
from pdgl.lir.modules import Buffers
from pdgl.lir.parameters import Movable
from pdgl.lir.problem import Problem
from pdgl.lir.recipes import recipe_of
from pdgl.lir.stride import StridingMove
from pdgl.lir.succession import Succession, form_of
from pdgl.lir.windows import Window, windowed


@dataclass(frozen=True)
class _View:
    """What one focus sees and moves."""

    focus: Focus
    layout: Layout
    gamma: float
    seen: list[Seen]
    movables: dict[int, list[Movable]]
    scored: dict[str, Tensor]
    """What `logp` computed that can serve again."""
    followed: set[Tensor]
    """The parameters of functions that autograd followed meanwhile."""
    form: Hashable | None
    inherited: StridingMove | None
    """That of an earlier focus of this form. It has the parts that move, in place of `movables`."""

    @property
    def weights(self) -> list[Any]:
        return list(self.focus.attend.values()) if isinstance(self.focus.attend, Mapping) else []

    @property
    def stands_apart(self) -> bool:
        """A model holds one set of rows; live cpds, and attention that follows `logp`, read their
        parameters whichever problem is moving them."""
        apart = any(isinstance(arc.cpd, Data | Guide) or is_live(arc) for arc, _ in self.seen)
        return apart or any(map(follows_logp, self.weights))

    @property
    def has_default_gamma_of_0(self) -> bool:
        return self.gamma == 0 and self.focus.gamma is None and self.layout.gamma is None

    @property
    def is_constant(self) -> bool:
        confidences = (c for arc, _ in self.seen for c in (arc.beta, arc.alpha))
        live = any(type(c) is not float and isinstance(c, Tensor) for c in confidences)
        return not live and all(map(is_constant, self.weights))

    def problem(self, seen: list[Seen], movables: list[Movable], home: Layout) -> Problem:
        return Problem(seen, movables, self.gamma, self.layout, home, self.focus.optimizer)


class Tables(NamedTuple):
    seen: list[Seen]
    gamma: float
    layout: Layout


class Views:
    """What the foci of one step see and move."""

    def __init__(
        self, home: Layout, step: Focus | Together, succession: Succession | None = None
    ) -> None:
        foci, count = (step.foci, step.count) if isinstance(step, Together) else ((step,), None)
        self.home, self._step, self._count = home, step, count
        succession = succession if isinstance(step, Focus) else None
        self._views = views = [_view(home, focus, count, succession) for focus in foci]
        self.form, self.inherited = views[0].form, views[0].inherited
        self._is_lone = not count and len(views) == 1
        self._numbered = [
            view.seen if count or self._is_lone else _numbered(view.seen, number)
            for number, view in enumerate(views)
        ]
        if (count or len(views)) > 1:
            movables = (parts for view in views for parts in view.movables.values())
            check_separate((part for seen in self._numbered for part in seen), movables)
        self.is_constant = all(view.is_constant for view in views)
        """Whether they would be the same the next time."""

    def as_one(self) -> Tables | None:
        """The step, if it is one model of tables, factors and finite points."""
        first = self._views[0]
        for view in self._views:
            if view.gamma != first.gamma or view.layout is not first.layout or view.stands_apart:
                return None
        return Tables([part for seen in self._numbered for part in seen], first.gamma, first.layout)

    def problems(self, may_window: bool = False, optimizer: Any = None) -> list[Problem]:
        """`optimizer` is the run's."""
        home, views = self.home, self._views
        if self._is_lone and (self.inherited or views[0].stands_apart):
            return [self._lone(views[0], may_window, views[0].focus.optimizer or optimizer)]
        if not self._is_lone and (union := _joined(views, self._numbered, home)) is not None:
            return [union]
        problems: list[Problem] = []
        groups: dict[Any, tuple[_View, list[Seen]]] = {}
        for view, seen in zip(views, self._numbered, strict=True):
            if view.stands_apart:
                for number, part in enumerate(_each_problem(view.seen, self._count)):
                    problems.append(view.problem(part, view.movables.get(number, []), home))
                    if view.has_default_gamma_of_0:
                        refuse_hidden(problems[-1])
                    if any(map(follows_logp, view.weights)):
                        position = len(problems) - 1
                        problems[-1].restate = partial(_restated, home, self._step, position)
            else:
                key = view.gamma, view.layout, recipe_of(view.focus.optimizer)
                groups.setdefault(key, (view, []))[1].extend(seen)
        return problems + [view.problem(seen, [], home) for view, seen in groups.values()]

    def _lone(self, view: _View, may_window: bool, optimizer: Any) -> Problem:
        seen, movables, windows = view.seen, view.movables.get(0, []), list[Window]()
        follows = any(map(follows_logp, view.weights))
        if may_window and view.layout is self.home and self.home.batches and not follows:
            seen, movables, windows = windowed(seen, movables, self.home, optimizer)
        if view.inherited is None:
            problem = view.problem(seen, movables, self.home)
            problem.windows = windows
        else:
            (problem,) = view.inherited.problems
            problem.attend([arc for arc, _ in seen], view.layout, self.home)
        if view.has_default_gamma_of_0:
            refuse_hidden(problem)
        if follows:
            problem.restate = partial(_restated, self.home, self._step, 0)
            problem.is_fresh = view.followed.issuperset(p.parameter() for p in problem.moving)
            whole = ((i, arc.name) for i, (arc, _) in enumerate(seen) if not arc.partial)
            problem.scored = {i: view.scored[name] for i, name in whole if name in view.scored}
        return problem


def _joined(views: list[_View], numbered: list[list[Seen]], home: Layout) -> Problem | None:
    """All the problems as one, if they are of points and Gaussians that allow it."""
    first = views[0]
    if not first.movables or any(
        (view.gamma, view.layout) != (first.gamma, first.layout)
        or any(map(follows_logp, view.weights))
        for view in views
    ):
        return None
    movables = {k + n: parts for k, view in enumerate(views) for n, parts in view.movables.items()}
    seen = [part for seen in numbered for part in seen]
    return joined(seen, movables, partial(first.problem, home=home))


def _view(home: Layout, focus: Focus, count: int | None, succession: Succession | None) -> _View:
    layout = with_context(home, focus)
    gamma = layout.resolved_gamma(checked_gamma(focus.gamma))
    # `logp` calls the modules, which must not count as a step for their buffers.
    calls = isinstance(focus.attend, Mapping) and any(map(follows_logp, focus.attend.values()))
    live = [cpd for cpd, uses in layout.uses.items() if is_live(uses[0])] if calls else []
    logp, buffers = LogProbabilities(layout), Buffers(live)
    with buffers.borrowed():
        context_arcs = () if layout is home else layout.added
        arcs = attended(layout, focus.attend, gamma, count, context_arcs, logp)
    functions = [cpd for cpd in live if isinstance(cpd, Function) and torch.is_grad_enabled()]
    followed: set[Tensor] = {p for cpd in functions for p in cpd.parameters() if p.requires_grad}
    form = inherited = None
    if succession is not None and (calls or layout is not home):
        form = form_of(focus, gamma, arcs, home)
        inherited = succession.vacant(form)
    seen, movables = (
        (list(map(Seen, arcs)), {}) if inherited else controlled(layout, focus.control, arcs, count)
    )
    if focus.optimizer is not None:
        full = [arc.name for arc, rates in seen if rates is not None and rates[0] == math.inf]
        full += [part.name for parts in movables.values() for part in parts if part.is_full]
        if full:
            raise Error(
                f"The focus has full control of {full[0]}, which takes no optimizer. "
                "Give it a learning rate, as in control={p: 0.1}."
            )
    scored = {} if buffers.were_changed else logp.scored
    return _View(focus, layout, gamma, seen, movables, scored, followed, form, inherited)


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


def _restated(home: Layout, step: Focus | Together, position: int) -> Problem:
    return Views(home, step).problems()[position]
