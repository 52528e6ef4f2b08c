"""Times pdgl beside its peers, each in a process of its own, and checks that they agree.

A *contestant* is a generator function of a `Clock`. It imports what it needs and sets itself up.
Then, for each round, it does its work under `with clock():` and yields what it found. The
contestants take turns, so that a change in the machine's speed touches all alike.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from processes import peak_megabytes

THREAD_COUNTS = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"


@dataclass(frozen=True)
class Race:
    """pdgl should be `target` times as fast as `peer`, and `floor` times on each piece of work.

    What the contestants yield in their last round must agree to within `tolerance`, as a share of
    max(1, |the peer's|). The `others` are shown beside them. The first round is not timed.
    """

    work: str
    peer: str
    target: float
    ours: Callable
    theirs: Callable
    tolerance: float = 1e-6
    rounds: int = 7
    floor: float = 0.0
    others: Mapping[str, Callable] = field(default_factory=dict)


class Clock:
    """The seconds of each piece of work in one round."""

    def __init__(self, now):
        self.now, self.laps = now, []

    @contextmanager
    def __call__(self, repeats=1):
        start = self.now()
        yield
        self.record((self.now() - start) / repeats)

    def record(self, seconds):
        self.laps.append(seconds)


class Finish(NamedTuple):
    laps: np.ndarray
    """For each piece of work, the median over the rounds."""
    found: np.ndarray
    megabytes: float


def cpu_time():
    """Of this process and those that it has waited for."""
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def _compete(contestant, cores, now, pipe):
    os.sched_setaffinity(0, cores)
    clock = Clock(now)
    rounds = contestant(clock)
    while pipe.recv():
        clock.laps = []
        found = np.asarray(next(rounds), dtype=float)
        pipe.send((clock.laps, found, peak_megabytes()))
    rounds.close()


@contextmanager
def _entered(contestant, cores, now):
    """A function that has the contestant take a round."""
    spawning = multiprocessing.get_context("spawn")
    near, far = spawning.Pipe()
    process = spawning.Process(target=_compete, args=(contestant, cores, now, far))
    with patch.dict(os.environ, dict.fromkeys(THREAD_COUNTS, str(len(cores)))):
        process.start()
    far.close()

    def take_round():
        near.send(True)
        return near.recv()

    try:
        yield take_round
        near.send(False)
        process.join()
    finally:
        process.kill()


def finishes(race, cores, now):
    """By name, with pdgl first and then its peer."""
    contestants = {"pdgl": race.ours, race.peer: race.theirs, **race.others}
    with ExitStack() as stack:
        turns = [stack.enter_context(_entered(c, cores, now)) for c in contestants.values()]
        rounds = [[take_round() for take_round in turns] for _ in range(1 + race.rounds)]
    return {
        name: Finish(np.median([laps for laps, _, _ in own[1:]], axis=0), *own[-1][1:])
        for name, own in zip(contestants, zip(*rounds, strict=True), strict=True)
    }


def report(race, cores, now):
    """Print a line for each peer. Returns whether all agree with pdgl."""
    (_, ours), *peers = finishes(race, cores, now).items()
    agreed = True
    for name, theirs in peers:
        ratios = theirs.laps / ours.laps
        ratio = geometric_mean(ratios)
        gap = np.max(np.abs(ours.found - theirs.found) / np.maximum(1, np.abs(theirs.found)))
        notes = [f"least {ratios.min():.3g}×"] if len(ratios) > 1 else []
        if name == race.peer:
            is_met = ratio >= race.target and ratios.min() >= race.floor
            notes.append(f"target {race.target:g}× {'met' if is_met else 'MISSED'}")
        agreed &= (agrees := bool(gap <= race.tolerance))
        notes.append(f"{'agree to' if agrees else 'DIFFER by'} {gap:.0e}")
        print(
            f"{race.work} | threads: {len(cores)} | pdgl {_cost(ours)} | {name} {_cost(theirs)} | "
            f"{ratio:.3g}× | {', '.join(notes)}",
            flush=True,
        )
    return agreed


def _cost(finish):
    return f"{1e3 * geometric_mean(finish.laps):.4g} ms, {finish.megabytes:.0f} MB"
