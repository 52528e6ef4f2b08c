"""Keeping every process in the state of process 0, the leader."""

import marshal
import math
import zlib
from contextlib import AbstractContextManager, suppress
from functools import partial

import numpy as np

from pdgl.dsl.cpds import Guide
from pdgl.dsl.pdg import PDG
from pdgl.dsl.random_states import random_states, set_random_states
from pdgl.dsl.schedules import set_shuffle_state, shuffle_state
from pdgl.ir import Error
from pdgl.ir.errors import listed
from pdgl.lir.checkpoints import states
from pdgl.lir.checkpoints.watch import Watch
from pdgl.lir.distributed.team import Broken, Team
from pdgl.lir.fingerprints.code import NUMBERS
from pdgl.lir.fingerprints.digests import digest
from pdgl.lir.fingerprints.models import arc_digests, differing

_DRIFT = 1e-3
"""Unlike processors round differently, but values further apart than this are of unlike models."""


def start_alike(team: Team, model: PDG, seed: int | None) -> int | None:
    """Take on the leader's numbers, optimisers, batches and random states. Returns its seed."""
    arcs, own = arc_digests(model.layout, NUMBERS), None
    if team.rank == 0:
        own = {
            "arcs": arcs,
            "model": states.model_state(model),
            "optimisers": states.optimiser_state(model),
            "shuffle": shuffle_state(),
            "seed": None if seed is None else str(seed),
        }
    leaders = team.from_leader("the start", own)
    if team.rank != 0:
        if names := differing(arcs, leaders["arcs"]):
            raise Error(
                f"Processes 0 and {team.rank} have other models or other data, which differ in "
                f"{listed(names)}. Give each process all the rows: the run shares them out."
            )
        states.load_model_state(model, leaders["model"])
        states.load_optimiser_state(model, leaders["optimisers"])
        set_shuffle_state(leaders["shuffle"])
    _draw_as_leader(team, model)
    return leaders["seed"] and int(leaders["seed"])


class Turns:
    """The times at which a schedule's own code runs, which may do more in one process."""

    def __init__(self, team: Team, model: PDG) -> None:
        self._team, self._model = team, model
        self.watch, self._has_looked = Watch(model), False

    def watching(self) -> AbstractContextManager[None]:
        return self.watch.watching(partial(setattr, self, "_has_looked", True))

    def end_alike(self) -> None:
        """Take on what the leader's code has changed, drawn and fetched, and nothing else."""
        team, model = self._team, self._model
        places = [stream.bookmark()[0].number for stream in states.streams(model).values()]
        own = [zlib.crc32(marshal.dumps(part, 2)) for part in (random_states(), places)]
        found, self._has_looked = team.gather("a turn", [self._has_looked, *own]), False
        if found[:, 0].any():
            self._hold_leaders_numbers()
        if np.ptp(found[:, 1:], axis=0).any():
            _draw_as_leader(team, model)

    def _hold_leaders_numbers(self) -> None:
        state = states.model_state(self._model)
        # A guide's fit is an archive, whose bytes need not be the same for the same fit.
        fits = {
            f"{k}._extra_state" for k, c in self._model.named_children() if isinstance(c, Guide)
        }
        own = digest({key: value for key, value in state.items() if key not in fits})
        if np.ptp(self._team.gather("the numbers", [int(own[:13], 16)])):
            leaders = self._team.from_leader("the numbers", state)
            if self._team.rank != 0:
                states.load_model_state(self._model, leaders)


def _draw_as_leader(team: Team, model: PDG) -> None:
    marks = {name: stream.bookmark() for name, stream in states.streams(model).items()}
    loaders, random = team.from_leader("noise", (states.loader_state(marks), random_states()))
    states.load_loader_state(model, loaders)
    set_random_states(random)


def end_alike(team: Team, value: float, moved: float) -> tuple[float, float]:
    """The leader's value and distance, so that all take the same branch. If the team has broken
    up, this step still stands, and the next exchange says so."""
    with suppress(Broken):
        found = team.gather("the end of a step", [value, moved]).tolist()
        for rank, (other, _) in enumerate(found):
            if not math.isclose(other, found[0][0], rel_tol=_DRIFT, abs_tol=_DRIFT):
                raise Error(
                    f"Process 0 finds the value {found[0][0]:g}, but process {rank} finds "
                    f"{other:g}. Whatever changes the model must do so on every process."
                )
        return found[0][0], found[0][1]
    return value, moved
