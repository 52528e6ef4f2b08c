"""The steps of one run: ask the schedule for a focus, take it, and tell the schedule."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

from pdgl.dsl.arguments import kind_of
from pdgl.dsl.caches import Cache
from pdgl.dsl.foci import Focus, Optimizer, Together
from pdgl.dsl.layout import Layout
from pdgl.dsl.pdg import PDG
from pdgl.dsl.schedules import is_plain, next_focus
from pdgl.engines import Sampling
from pdgl.ir import Error
from pdgl.ir.arrays import Floats
from pdgl.lir.distributed.agreement import Turns, end_alike
from pdgl.lir.distributed.sharding import Sharding
from pdgl.lir.distributed.team import Team
from pdgl.lir.fingerprints.code import FLOATS
from pdgl.lir.fingerprints.models import FocusDigests, cpd_code
from pdgl.lir.hidden import warn_of_symmetry
from pdgl.lir.marginalising import Marginalising
from pdgl.lir.prepare import Views
from pdgl.lir.problem import Problem
from pdgl.lir.products import Products, products_of
from pdgl.lir.repeats import keep, wording
from pdgl.lir.stride import StridingMove
from pdgl.lir.succession import Succession
from pdgl.lir.trace import Step, Trace

_Taker = StridingMove | Marginalising

_SETTLED = 1e-6
"""A step changes nothing if it moves no probability, and no other parameter, by more than this."""


class Runner:
    """It keeps each focus's `Move` for as long as the schedule keeps the focus."""

    def __init__(
        self,
        model: PDG,
        schedule: Any,
        foci: Iterator[Any],
        optimizer: Optimizer | None,
        seed: int | None,
        sampling: Sampling,
        team: Team | None,
    ) -> None:
        self.model, self.foci, self.optimizer, self.seed = model, foci, optimizer, seed
        self.starts: dict[str, Floats] = {}
        self.sampling = replace(sampling, starts=self.starts)
        self.trace = Trace()
        self.last: Step | None = None
        self.move: _Taker | None = None
        """That of the step which is under way, or was last."""
        self.still_batches = 0
        """How many batches have gone by since a step last moved anything."""
        self.checks: list[Callable[[list[Problem]], None]] = []
        """Each has a last look at a focus's problems, before they first move."""
        self.team, self._schedule, self._has_learnt = team, schedule, False
        self._moves: WeakKeyDictionary[Focus | Together, _Taker] = WeakKeyDictionary()
        self._repeats = Cache()
        """The moves of steps on tables, by their `wording`."""
        self.is_unseen = False
        """Whether nothing looks at the model between steps."""
        self._succession = Succession() if team is None else None
        self._turns = None if team is None or is_plain(schedule) else Turns(team, model)

    def ask(self) -> Any:
        """The next focus. At the schedule's end it raises `StopIteration`."""
        if self._turns is None:
            return next_focus(self.foci, self.last)
        with self._turns.watching():
            return next_focus(self.foci, self.last)

    def end_turn(self) -> None:
        """Bring the processes together again after the schedule's code has run."""
        if self._turns is not None:
            self._turns.end_alike()

    def number(self, focus: Any) -> int:
        """The same for this focus in any process."""
        _check_focus(len(self.trace), focus)
        return self._digests[focus]

    @cached_property
    def _digests(self) -> FocusDigests:
        return FocusDigests(self.model)

    def take(self, focus: Any) -> Step:
        index = len(self.trace)
        _check_focus(index, focus)
        if self.team is not None:
            self.team.topic = index, self.number(focus)
            self.end_turn()
        try:
            last, move = self.move, self._moves.get(focus)
            if move is not last:
                self.release()
            self.move = move = move or self._prepare(focus)
            if self.team is not None and self._turns is not None:
                cpds = dict.fromkeys(arc.cpd for p in move.problems for arc in p.live.values())
                self.team.topic += tuple(cpd_code(cpd, FLOATS) for cpd in cpds)
            if move is last and self.is_unseen:
                value, moved, work, details = move.take_unseen(self.seed or 0)
            else:
                value, moved, work, details = move.take(self.seed or 0)
            if self.team is not None:
                value, moved = end_alike(self.team, value, moved)
        except Error as error:
            error.message = (
                f"Step {index}{f' ({focus.name})' if focus.name else ''}: {error.message}"
            )
            raise
        self.still_batches = self.still_batches + bool(move.batches) if moved <= _SETTLED else 0
        settled = moved <= _SETTLED and all(
            self.still_batches * batch.size >= batch.count for batch in move.batches
        )
        self.last = Step(index, value, moved, settled, work, details)
        self.trace.add(self.last, focus.name)
        return self.last

    def release(self) -> None:
        """Write what the last steps have left unwritten."""
        if isinstance(self.move, Marginalising):
            self.move.release()

    def _prepare(self, focus: Focus | Together) -> _Taker:
        home, key = self.model.layout, wording(focus)
        if (known := self._repeats.get(key)) is not None:
            return self._moves.setdefault(focus, known)
        if (products := home.steps.get(key)) is not None:
            return self._moves.setdefault(focus, self._marginalising(products, home))
        views = Views(home, focus, self._succession)
        move: _Taker
        if (tables := views.as_one()) and (products := products_of(tables.seen, tables.gamma)):
            move = self._marginalising(products, tables.layout)
        else:
            problems = self._checked(views.problems(self.team is None, self.optimizer))
            move = views.inherited or self._general(problems)
            if views.form is not None and self._succession and isinstance(focus, Focus):
                self._succession.keep(views.form, move, focus if views.is_constant else None)
        if views.is_constant:
            self._moves[focus] = move
            if key is not None and tables:
                keep(home.steps if products else self._repeats, key, products or move, tables.seen)
        return move

    @property
    def _general(self) -> Callable[[list[Problem]], StridingMove]:
        states = self.model.optimisers
        return partial(
            StridingMove, optimizer=self.optimizer, states=states, sampling=self.sampling
        )

    def _marginalising(self, products: Products, layout: Layout) -> Marginalising:
        move = Marginalising(products, layout, self.model.layout, self._general)
        if self.checks or self.team or self.optimizer:
            self._checked(move.problems)
        return move

    def _checked(self, problems: list[Problem]) -> list[Problem]:
        if isinstance(self._schedule, Focus) and self.optimizer is not None:
            _check_is_used(problems[0])
        learning = [p for p in problems if p.data and (p.moving or p.fitted)]
        if learning and not self._has_learnt:
            self._has_learnt = True
            for problem in learning:
                warn_of_symmetry(problem)
        for check in self.checks:
            check(problems)
        for problem in problems:
            if self._turns is not None:
                self._turns.watch.add(part.parameter() for part in problem.moving)
            if self.team is not None and problem.data:
                problem.sharding = self._sharding(self.team, problem)
        return problems

    def _sharding(self, team: Team, problem: Problem) -> Sharding:
        cpds = list({arc.cpd for arc in problem.live.values()})
        tables = [i for part in problem.tables for i in part.arcs]
        return Sharding(team, cpds, tables, self._turns is not None)


def _check_focus(index: int, focus: Any) -> None:
    if not isinstance(focus, Focus | Together):
        raise Error(
            f"Step {index} of the schedule is {kind_of(focus)}, not a Focus. "
            "To nest one schedule in another, write `yield from`."
        )


def _check_is_used(problem: Problem) -> None:
    """Refuse an optimiser that the run's one focus has no use for."""
    if problem.finite or problem.guide_rates:
        return
    if problem.full or problem.fitted:
        raise Error(
            "Full control takes no optimizer. Give a learning rate, as in control={p: 0.1}."
        )
    raise Error(
        "The focus controls nothing, so it takes no optimizer; automatic guides have their own. "
        "Leave it out, or give a learning rate, as in control={p: 0.1}."
    )
