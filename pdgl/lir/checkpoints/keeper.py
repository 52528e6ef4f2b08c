"""A run that keeps a checkpoint, and that starts from the one it finds."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pdgl.dsl.loaders import Bookmark
from pdgl.dsl.pdg import PDG
from pdgl.dsl.random_states import RandomStates, random_states, set_random_states
from pdgl.dsl.schedules import is_plain, set_shuffle_state, shuffle_state
from pdgl.engines.progress import report
from pdgl.ir import Error
from pdgl.ir.arrays import Floats
from pdgl.lir.checkpoints import file, states
from pdgl.lir.checkpoints.interrupts import Interrupts
from pdgl.lir.checkpoints.journal import Journal
from pdgl.lir.checkpoints.start import check_is_same, start_of
from pdgl.lir.problem import Problem
from pdgl.lir.runner import Runner
from pdgl.lir.trace import Step

_USUAL_SECONDS, _WAIT_FOR_EACH_WRITE = 10.0, 30
"""By default a write waits for this long, and for this many times as long as the last one took."""

_ENDED = object()

_kept: ContextVar[PDG | None] = ContextVar("kept", default=None)


def refuse_nested(model: PDG) -> None:
    if _kept.get() is model:
        raise Error(
            "A run with a checkpoint cannot hold another run of the same model, whose optimisers "
            "it could not replay. Write `yield from` the inner schedule."
        )


class _Mark(NamedTuple):
    """The last moment between a step and a turn of the schedule, or between a turn and a step."""

    turns: int
    random: RandomStates
    bookmarks: dict[str, tuple[Bookmark, Any]]
    starts: dict[str, Floats]


class Keeper:
    """It stands between `run` and its `runner`."""

    def __init__(self, runner: Runner, schedule: Any, path: Path, every: float | None) -> None:
        self._runner, self._schedule, self._every = runner, schedule, every
        self._file = file.File(path)
        self._model, self._streams = runner.model, states.streams(runner.model)
        has_state = all(hasattr(schedule, m) for m in ("__next__", "state_dict", "load_state_dict"))
        self._kind = "iterator" if has_state else "plain" if is_plain(schedule) else "generator"
        self._steps: list[tuple[int, bool, bool]] = []
        """Each one's focus, whether it was settled, and whether it was noisy."""
        self._pending: list[Any] = []
        """The focus that the replay has asked for, and that is yet to be taken."""
        self._is_leader = runner.team is None or runner.team.rank == 0
        self._is_asking, self._due = False, 0.0
        self._interrupts = Interrupts(self._is_torn)
        self._set_mark(0, random_states())
        self._journal = Journal(self._model, self._mark.random)
        self._start = start_of(runner, self._kind) if self._is_leader else {}
        runner.checks.append(self._check)

    @contextmanager
    def keeping(self, steps: int | None) -> Iterator[None]:
        """Resume on the way in. Write on the way out, unless a step was left half done."""
        with ExitStack() as stack:
            stack.callback(_kept.reset, _kept.set(self._model))
            for stream in self._streams.values():
                stream.notes_each_fetch = True
                stack.callback(setattr, stream, "notes_each_fetch", False)
            saved = self._file.read() if self._is_leader else None
            if (team := self._runner.team) is not None:
                saved = team.from_leader("the checkpoint", saved)
            if saved is not None:
                self._resume(saved, steps)
            stack.enter_context(self._interrupts.handled())
            try:
                yield
            finally:
                if self._steps and not self._is_torn():
                    self._write()

    def ask(self) -> Any:
        if not self._pending:
            self._turn()
        if (focus := self._pending.pop()) is _ENDED:
            raise StopIteration
        return focus

    def _turn(self) -> None:
        turn, random = self._mark.turns, self._mark.random
        self._journal.has_looked, self._is_asking = False, True
        if self._kind == "generator":
            random = self._journal.record(turn, random, self._ask)
        else:
            self._ask()
        self._set_mark(turn + 1, random)
        self._is_asking = self._kind == "iterator" and self._pending[0] is not _ENDED

    def _ask(self) -> None:
        try:
            self._pending = [self._runner.ask()]
        except StopIteration:
            self._pending = [_ENDED]

    def take(self, focus: Any) -> Step:
        number, step = self._runner.number(focus), self._runner.take(focus)
        is_heard = self._kind == "generator"
        self._steps.append((number, step.settled, is_heard and step.is_noisy))
        if is_heard:
            self._journal.follow(step)
        self._set_mark(len(self._steps), random_states())
        self._runner.move, self._is_asking = None, False
        self._interrupts.deliver()
        if time.monotonic() >= self._due:
            self._write()
        return step

    def _is_torn(self) -> bool:
        """Whether the model, or a schedule that has a state, is part of the way through a step."""
        move = self._runner.move
        return (move is not None and move.is_past_undoing) or (
            self._kind == "iterator" and self._is_asking
        )

    def _set_mark(self, turns: int, random: RandomStates) -> None:
        bookmarks = {k: s.bookmark() for k, s in self._streams.items()}
        self._mark = _Mark(turns, random, bookmarks, dict(self._runner.starts))

    def _check(self, problems: list[Problem]) -> None:
        """Refuse a step that changes what the model does not hold."""
        uses = self._model.layout.uses
        for problem in problems:
            self._journal.watch.add(part.parameter() for part in problem.moving)
            self._journal.watch.add(whole for each in problem.windows for whole in each.moving)
            if problem.selection.layout is self._model.layout:
                continue
            own = set(self._model.parameters())
            names = [part.name for part in problem.moving if part.parameter() not in own]
            names += [
                problem.selection.names[i] for i, g in problem.fitted.items() if g not in uses
            ]
            names += ["a batch" for b in problem.batches if any(p not in uses for p in b.parts)]
            if names:
                raise Error(
                    f"The step moves {names[0]} in its context, and a checkpoint holds only the "
                    "model. Put that arc in the model, and hide it from other foci by attention."
                )

    def _write(self) -> None:
        if not self._is_leader:
            return
        began, journal = time.monotonic(), self._journal.saved(self._mark.turns)
        self._file.write(self._content(journal))
        usual = max(_USUAL_SECONDS, _WAIT_FOR_EACH_WRITE * (time.monotonic() - began))
        self._due = time.monotonic() + (usual if self._every is None else self._every)

    def _content(self, journal: dict[str, Any]) -> dict[str, Any]:
        mark, trace = self._mark, self._runner.trace
        is_disturbed = self._is_asking and self._journal.has_looked
        own = self._schedule.state_dict() if self._kind == "iterator" else None
        names = {name: i for i, name in enumerate(dict.fromkeys(trace.foci))}
        return {
            "start": self._start,
            "model": self._journal.seen if is_disturbed else states.model_state(self._model),
            "optimisers": states.optimiser_state(self._model),
            "loaders": states.loader_state(mark.bookmarks),
            "random": mark.random,
            "starts": [(label, torch.from_numpy(start)) for label, start in mark.starts.items()],
            "shuffle": shuffle_state(),
            "still_batches": self._runner.still_batches,
            "names": [None if name is None else str(name) for name in names],
            "values": torch.from_numpy(np.array([trace.values, trace.moved])),
            "counts": torch.from_numpy(np.array([trace.work, [names[n] for n in trace.foci]])),
            "steps": torch.from_numpy(np.array(self._steps)),
            "turns": mark.turns,
            "journal": journal,
            "schedule": file.plain(own, "the schedule's state_dict"),
        }

    def _resume(self, saved: dict[str, Any], steps: int | None) -> None:
        """A checkpoint that is refused leaves the model as it was."""
        before, random = None, random_states()
        try:
            if self._is_leader:
                check_is_same(self._model, self._start, saved)
            if steps is not None and steps < len(saved["steps"]):
                raise Error(f"It has taken {len(saved['steps']):,} steps, more than {steps=:,}.")
            before = deepcopy(states.model_state(self._model))
            self._replay(saved)
            states.load_loader_state(self._model, saved["loaders"])
            states.load_model_state(self._model, saved["model"])
        except BaseException as error:
            if before is not None:
                states.load_model_state(self._model, before)
            set_random_states(random)
            if isinstance(error, Error) and error.where is None:
                error.where = self._file.where
                error.message = (
                    f"This checkpoint cannot be resumed. {error.message} Name another file, or "
                    "delete this one to start afresh."
                )
            raise
        states.load_optimiser_state(self._model, saved["optimisers"])
        set_random_states(saved["random"])
        self._runner.starts.update((k, start.numpy()) for k, start in saved.get("starts", ()))
        self._journal.watch.renew()
        self._start, self._runner.still_batches = saved["start"], saved["still_batches"]
        self._set_mark(len(self._steps) + len(self._pending), random_states())

    def _replay(self, saved: dict[str, Any]) -> None:
        """Bring the schedule and the trace to where they were."""
        runner, journal, is_replayed = self._runner, self._journal, self._kind != "iterator"
        self._steps = [(n, bool(a), bool(b)) for n, a, b in saved["steps"].tolist()]
        journal.load(saved["journal"])
        start = saved["start"] if is_replayed else saved
        set_random_states(start["random"])
        set_shuffle_state(start["shuffle"])
        columns = zip(
            self._steps, *saved["values"].tolist(), *saved["counts"].tolist(), strict=True
        )
        for index, ((number, settled, noisy), value, moved, work, name) in enumerate(columns):
            if is_replayed:
                self._ask_again(index)
                if (focus := self._pending.pop()) is _ENDED:
                    raise Error(f"It is of another schedule: this one ends before step {index}.")
                if runner.number(focus) != number:
                    raise _other_focus(index, saved["names"][name], focus.name)
            runner.last = Step(index, value, moved, settled, work, journal.details(index, noisy))
            runner.trace.add(runner.last, saved["names"][name])
            report("resuming", index + 1, len(self._steps))
        if not is_replayed:
            self._schedule.load_state_dict(saved["schedule"])
        elif saved["turns"] > len(self._steps):
            self._ask_again(len(self._steps))
        journal.end_replay()

    def _ask_again(self, turn: int) -> None:
        if not self._journal.replay(turn, self._ask) and self._is_leader:
            raise Error(
                f"It is of another schedule, which changed the model otherwise before step {turn}."
            )


def _other_focus(index: int, was: str | None, now: str | None) -> Error:
    start = f"It is of another schedule, which had another focus at step {index}"
    if was != now:
        return Error(f"{start}: {was or 'one with no name'}, not {now or 'one with no name'}.")
    return Error(
        f"{start}. A schedule must not depend on the clock, or on unseeded generators of its own."
    )
