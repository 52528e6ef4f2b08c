"""`run`: take a schedule's foci one at a time, and resolve what each one sees."""

import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pdgl.dsl.arguments import checked_seed, is_count, kind_of
from pdgl.dsl.foci import Focus, Optimizer, Together
from pdgl.dsl.pdg import PDG, as_model
from pdgl.dsl.schedules import Passes, Schedule, is_plain, length_of, run_random
from pdgl.engines import Compiling, Sampling
from pdgl.engines.progress import report, watching
from pdgl.engines.seeds import seeded
from pdgl.ir import Error
from pdgl.lir.checkpoints.keeper import Keeper, refuse_nested
from pdgl.lir.distributed.agreement import start_alike
from pdgl.lir.distributed.team import found_team
from pdgl.lir.fingerprints.models import compiled_stamp
from pdgl.lir.recipes import recipe_of
from pdgl.lir.runner import Runner
from pdgl.lir.trace import Step, Trace
from pdgl.show.progress import progress_bar


def run(
    model: PDG,
    schedule: Schedule | None,
    steps: int | None = None,
    *,
    optimizer: Optimizer | None = None,
    seed: int | None = None,
    samples: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float | None = None,
    distributed: bool = False,
    compile: bool = False,
    progress: bool | Callable[[str, float, float | None], None] | None = None,
    callback: Callable[[Step], object] | None = None,
) -> Trace:
    """Change `model` in place by local inconsistency resolution.

    `schedule` is a call of a `@focus` function, any iterable of foci, or one focus. `steps` caps
    the number of foci. With no cap, one focus runs once, and `cycle` and `shuffle` run until a pass
    changes nothing. `optimizer` serves each focus that has finite control and none of its own.
    `samples` is the number of draws for each solve that needs any.
    `checkpoint` is a file that the run is saved to, `checkpoint_every` so many seconds and at its
    end, and that it goes on from if it is there.
    With `distributed`, the processes that torchrun has started share out the rows of data.
    With `compile`, a step that calls functions or takes draws goes through `torch.compile`.
    `progress` is True for a bar with the time left, or a function of a task's name, the work done
    and the total. `callback` gets each `Step` once it is taken, and may look at the model.

    >>> from pdgl import Focus, Table, Var
    >>> p = Table([0.9, 0.1])
    >>> run(p >> Var("X", 2) << Table([0.2, 0.8]), Focus(control=[p]))
    Trace(1 step, values from 0.693147 to 0.693147)
    >>> p.probs.round(decimals=4)
    tensor([0.2000, 0.8000], dtype=torch.float64)
    """
    model, seed = as_model(model), checked_seed(seed)
    _check_counts(steps, samples)
    _check_watchers(progress, callback)
    for name, flag in ("distributed", distributed), ("compile", compile):
        if not isinstance(flag, bool):
            raise Error(f"{name} must be True or False, not {flag!r}.")
    _check_checkpoint(checkpoint, checkpoint_every)
    refuse_nested(model)
    recipe_of(optimizer)
    foci, total = _iterate(schedule, steps), _most_steps(schedule, steps)
    with ExitStack() as stack:
        stack.enter_context(_seeded(seed))
        if (team := found_team() if distributed else None) is not None:
            stack.enter_context(team.together())
            seed = start_alike(team, model, seed)
        if callable(progress) or (progress and not (team and team.rank)):
            stack.enter_context(
                watching(progress) if callable(progress) else progress_bar("Running")
            )
        # A generator that the caller holds can go on later; one that is ours hears every step.
        is_ours = foci is not schedule
        if is_ours and isinstance(foci, Generator):
            stack.callback(foci.close)
        is_watched = callable(progress) or callback is not None or not is_plain(schedule)
        compiling = Compiling(compiled_stamp, is_watched) if compile else None
        draws = None if samples is None else int(samples)
        sampling = Sampling("step", draws, None, model.guides, compiling=compiling)
        runner = Runner(model, schedule, foci, optimizer, seed, sampling, team)
        course: Runner | Keeper = runner
        if checkpoint is not None:
            course = Keeper(runner, schedule, Path(checkpoint), checkpoint_every)
            stack.enter_context(course.keeping(steps))
        elif not (team or is_watched):
            runner.is_unseen = True
            stack.callback(runner.release)
        while len(runner.trace) != steps:
            try:
                focus = course.ask()
            except StopIteration:
                break
            step = course.take(focus)
            if steps is None and isinstance(schedule, Passes) and step.is_noisy and step.moved:
                raise Error(
                    f"Step {step.index} takes draws, so this schedule would never settle. Give "
                    "run a number of steps."
                )
            if callback is not None:
                # Its draws are its own, or looking at a run would change the run.
                with seeded(hash((torch.initial_seed(), step.index))):
                    callback(step)
            report("steps", step.index + 1, total)
        else:
            if is_ours and isinstance(foci, Generator) and runner.trace:
                with suppress(StopIteration):
                    course.ask()
        runner.end_turn()
    return runner.trace


def _check_counts(steps: object, samples: object) -> None:
    if steps is not None and not is_count(steps, least=0):
        raise Error(f"steps must be a whole number, 0 or more, not {steps!r}.")
    if samples is not None and not is_count(samples):
        raise Error(f"samples must be a number of draws, 1 or more, not {samples!r}.")


def _check_watchers(progress: object, callback: object) -> None:
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise Error("progress must be True, or a function of (task, done, total).")
    if not (callback is None or callable(callback)):
        raise Error(f"callback must be a function of a Step, not {kind_of(callback)}.")


def _check_checkpoint(path: object, every: object) -> None:
    if not (path is None or isinstance(path, str | os.PathLike)):
        raise Error(f"checkpoint must be the path of a file, not {kind_of(path)}.")
    if every is not None and path is None:
        raise Error("checkpoint_every needs a checkpoint to write. Name its file too.")
    if not (every is None or (isinstance(every, Real) and float(every) >= 0)):
        raise Error(f"checkpoint_every must be a number of seconds, 0 or more, not {every!r}.")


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


def _most_steps(schedule: object, steps: int | None) -> int | None:
    if steps is not None and isinstance(schedule, Focus | Together):
        return steps
    return min((n for n in (steps, length_of(schedule)) if n is not None), default=None)


@contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    """Seed `shuffle`, and whatever a schedule draws from torch. Torch's state is then put back."""
    token = run_random.set(np.random.default_rng(seed))
    try:
        with seeded(seed):
            yield
    finally:
        run_random.reset(token)
