"""`run`: take a schedule's foci one at a time, and resolve what each one sees."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pdgl.dsl.foci import Focus, Optimizer, Together
from pdgl.dsl.operands import kind_of
from pdgl.dsl.pdg import PDG, as_model
from pdgl.dsl.schedules import Passes, Schedule, next_focus, run_random
from pdgl.dsl.tensors import checked_seed, is_count
from pdgl.engines import Sampling
from pdgl.engines.progress import report, watching
from pdgl.engines.seeds import seeded
from pdgl.ir import Error
from pdgl.lir.hidden import warn_of_symmetry
from pdgl.lir.optimisers import recipe_of
from pdgl.lir.prepare import prepare
from pdgl.lir.problem import Problem
from pdgl.lir.step import Move
from pdgl.lir.trace import Step, Trace
from pdgl.show.console import progress_bar

_SETTLED = 1e-6
"""A step changes nothing if it moves no probability, and no other parameter, by more than this."""


def run(
    model: PDG,
    schedule: Schedule | None,
    steps: int | None = None,
    *,
    optimizer: Optimizer | None = None,
    seed: int | None = None,
    samples: int | None = None,
    progress: bool | Callable[[str, float, float | None], None] | None = None,
) -> Trace:
    """Change `model` in place by local inconsistency resolution.

    `schedule` is a call of a `@focus` function, any iterable of foci, or one focus. `steps` caps
    the number of foci. With no cap, one focus runs once, and `cycle` and `shuffle` run until a pass
    changes nothing. `optimizer` serves each focus that has finite control and none of its own.
    `samples` is the number of draws for each solve that needs any.
    `progress` is True for a bar, or a function of a task's name, the work done and the total.

    >>> from pdgl import Focus, Table, Var
    >>> p = Table([0.9, 0.1])
    >>> run(p >> Var("X", 2) << Table([0.2, 0.8]), Focus(control=[p]))
    Trace(1 step, values from 0.693147 to 0.693147)
    >>> p.probs.round(decimals=4)
    tensor([0.2000, 0.8000], dtype=torch.float64)
    """
    model, seed = as_model(model), checked_seed(seed)
    if steps is not None and not is_count(steps, least=0):
        raise Error(f"steps must be a whole number, 0 or more, not {steps!r}.")
    if samples is not None and not is_count(samples):
        raise Error(f"samples must be a number of draws, 1 or more, not {samples!r}.")
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise Error("progress must be True, or a function of (task, done, total).")
    recipe_of(optimizer)
    foci = _iterate(schedule, steps)
    with ExitStack() as stack:
        stack.enter_context(_seeded(seed))
        if progress:
            stack.enter_context(
                watching(progress) if callable(progress) else progress_bar("Running")
            )
        # A generator that the caller holds can go on later; one that is ours hears every step.
        is_ours = foci is not schedule
        if is_ours and isinstance(foci, Generator):
            stack.callback(foci.close)
        sampling = Sampling("step", None if samples is None else int(samples), None, model.guides)
        runner = _Runner(model, optimizer, seed or 0, sampling, isinstance(schedule, Focus))
        step = None
        for index in itertools.count() if steps is None else range(steps):
            try:
                focus = next_focus(foci, step)
            except StopIteration:
                return runner.trace
            step = runner.take(index, focus)
            if steps is None and isinstance(schedule, Passes) and step.is_noisy and step.moved:
                raise Error(
                    f"Step {index} takes draws, so this schedule would never settle. Give run a "
                    "number of steps."
                )
            report("steps", index + 1, steps)
        if is_ours and isinstance(foci, Generator) and step is not None:
            with suppress(StopIteration):
                next_focus(foci, step)
    return runner.trace


class _Runner:
    """Takes steps. It keeps each focus's `Move` for as long as the schedule keeps the focus."""

    def __init__(
        self,
        model: PDG,
        optimizer: Optimizer | None,
        seed: int,
        sampling: Sampling,
        only_focus: bool,
    ) -> None:
        self.trace = Trace()
        self._model, self._optimizer, self._seed = model, optimizer, seed
        self._sampling, self._only_focus = sampling, only_focus
        self._has_learnt = False
        self._still_batches = 0
        """How many batches have gone by since a step last moved anything."""
        self._moves: WeakKeyDictionary[Focus | Together, Move] = WeakKeyDictionary()

    def take(self, index: int, focus: Any) -> Step:
        if not isinstance(focus, Focus | Together):
            raise Error(
                f"Step {index} of the schedule is {kind_of(focus)}, not a Focus. "
                "To nest one schedule in another, write `yield from`."
            )
        try:
            move = self._moves.get(focus) or self._prepare(focus)
            solutions, moved = move.take(self._seed)
        except Error as error:
            error.message = (
                f"Step {index}{f' ({focus.name})' if focus.name else ''}: {error.message}"
            )
            raise
        names = (problem.selection.names for problem in move.problems)
        self._still_batches = self._still_batches + bool(move.batches) if moved <= _SETTLED else 0
        settled = moved <= _SETTLED and all(
            self._still_batches * batch.size >= batch.count for batch in move.batches
        )
        work = sum([problem.work for problem in move.problems])
        step = Step(index, list(zip(solutions, names, strict=True)), moved, settled, work)
        self.trace.work.append(work)
        self.trace.values.append(step.value)
        self.trace.moved.append(moved)
        self.trace.foci.append(focus.name)
        return step

    def _prepare(self, focus: Focus | Together) -> Move:
        problems, is_constant = prepare(self._model.layout, focus)
        if self._only_focus and self._optimizer is not None:
            _check_is_used(problems[0])
        learning = [p for p in problems if p.data and (p.moving or p.fitted)]
        if learning and not self._has_learnt:
            self._has_learnt = True
            for problem in learning:
                warn_of_symmetry(problem)
        move = Move(problems, self._optimizer, self._model.optimisers, self._sampling)
        if is_constant:
            self._moves[focus] = move
        return move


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


def _iterate(schedule: object, steps: int | None) -> Iterator[Any]:
    if isinstance(schedule, Focus | Together):
        return itertools.repeat(schedule, 1 if steps is None else steps)
    if isinstance(schedule, Passes) and steps is None:
        return iter(schedule.until_settled())
    if schedule is None:
        raise Error("There is no schedule to run. Give a Focus, or add a schedule to the file.")
    if not isinstance(schedule, Iterable) or isinstance(schedule, str | Mapping):
        hint = " Call it, as in run(m, schedule())." if callable(schedule) else ""
        raise Error(f"A schedule is a focus or yields foci; this is {kind_of(schedule)}.{hint}")
    return iter(schedule)


@contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    """Seed `shuffle`, and whatever a schedule draws from torch. Torch's state is then put back."""
    token = run_random.set(np.random.default_rng(seed))
    try:
        with seeded(seed):
            yield
    finally:
        run_random.reset(token)
