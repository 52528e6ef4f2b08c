"""A plan that notices when a step's solve keeps coming, and replays it."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from pdgl.engines.derivation import Derivation
from pdgl.engines.interface import TOLERANCE, Compiling, Plan, Sampling, Solution
from pdgl.engines.noise import is_cut
from pdgl.engines.replay.afresh import listening
from pdgl.engines.replay.compiled import Compiled, Draft, Uncompilable
from pdgl.engines.replay.forms import Unrepeatable
from pdgl.engines.replay.routine import Calls, Routine
from pdgl.engines.replay.tape import Tape
from pdgl.engines.seeds import seeded
from pdgl.engines.variational.plan import Recent, confidence_key
from pdgl.engines.variational.replayed import Template, tensors_of
from pdgl.engines.variational.solution import VariationalSolution
from pdgl.ir import Factor, Model, Point, Rows, Table

_SOLVES_BEFORE_RECORDING = 3

_MOST_CREDIT, _COST_OF_DIVERGING = 16, 4
"""A routine earns 1 for each replay that gets to the end, and is dropped when it is in debt."""

_MOST_SETBACKS = 8
"""Of a solve that is to be compiled: drafts that differ, and replays that diverge."""


class Habit:
    """The solves of one situation. After each setback it waits twice as long to record again."""

    def __init__(self, compiling: Compiling | None) -> None:
        self._compiling = compiling
        self._routine: Routine | Compiled | None = None
        self._template: Template | None = None
        self._draft: Draft | None = None
        self._credit = 0
        self._wait, self._setbacks = 1 if compiling else _SOLVES_BEFORE_RECORDING, 0

    def solve(self, model: Model, solve: Callable[[], Solution]) -> Solution:
        if self._routine is not None and self._template is not None:
            calls = Calls(self._routine.draws)
            try:
                if math.isfinite(value := (kept := self._routine(model, calls))[0].item()):
                    self._credit = min(self._credit + 1, _MOST_CREDIT)
                    return self._template.filled(model, value, kept)
            except Uncompilable as obstacle:
                self._set_back(str(obstacle), for_good=True)
            except Exception:
                pass  # The engine will come to any fault itself, and word it.
            self._credit -= _COST_OF_DIVERGING
            if self._credit < 0 and self._routine is not None:
                self._set_back("the way that it goes keeps changing")
            calls.rewind()
            with listening(calls):
                return solve()
        if self._wait:
            solution = solve()
            self._wait -= isinstance(solution, VariationalSolution)
            return solution
        with (tape := Tape(model, self._compiling is not None)).recording():
            solution = solve()
        try:
            self._learn(tape, solution)
        except Unrepeatable as obstacle:
            self._set_back(str(obstacle), for_good=True)
        return solution

    def _learn(self, tape: Tape, solution: Solution) -> None:
        if tape.obstacle or not isinstance(solution, VariationalSolution):
            raise Unrepeatable(tape.obstacle or "it has come to need another engine")
        if not math.isfinite(solution.value):
            return
        self._template = Template(solution)
        outputs = [tape.slot(tensor) for tensor in tensors_of(solution)]
        if self._compiling is None:
            self._routine = Routine(tape, outputs)
            return
        earlier, self._draft = self._draft, Draft(tape, outputs, self._compiling)
        if earlier is not None and self._draft.repeats(earlier):
            self._routine, self._draft = Compiled(self._draft), None
        elif earlier is not None:
            self._set_back("its cpds read a Python value that keeps changing")

    def _set_back(self, reason: str, for_good: bool = False) -> None:
        self._routine, self._credit, self._setbacks = None, 0, self._setbacks + 1
        if self._compiling is None:
            self._wait = _SOLVES_BEFORE_RECORDING * 2**self._setbacks
        elif for_good or self._setbacks == _MOST_SETBACKS:
            message = f"A step runs without being compiled, because {reason}."
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            self._compiling, self._draft, self._setbacks = None, None, 0


class ReplayingPlan:
    """See `pdgl.engines.interface.Plan`. It gives what `plan` would give."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._habits = plan, Recent[Habit]()

    def solve(
        self,
        model: Model,
        tol: float = TOLERANCE,
        *,
        precise: bool = False,
        seed: int = 0,
        sampling: Sampling | None = None,
    ) -> Solution:
        solve = partial(self._plan.solve, model, tol, precise=precise, seed=seed, sampling=sampling)
        if sampling is None or (key := situation(model, sampling, precise, tol)) is None:
            return solve()
        habit = self._habits.get(key) or self._habits.recall(key, lambda: Habit(sampling.compiling))
        with seeded(sampling.seed):
            return habit.solve(model, solve)

    def derivation(self, model: Model, sampling: Sampling | None = None) -> Derivation:
        return self._plan.derivation(model, sampling)


def situation(model: Model, sampling: Sampling, *settings: Hashable) -> Hashable | None:
    """All that a solve depends on, but for what it reads `afresh`. None if it is not to replay."""
    like = model.like
    if sampling.purpose == "report" or sampling.scored or like is None or is_cut():
        return None
    if not (like.is_cpu or like.is_cuda) or not torch.is_grad_enabled():
        return None
    found: list[Any] = [model.gamma, like.dtype, like.device, torch.get_default_dtype(), settings]
    found += (
        torch.is_autocast_enabled("cpu" if like.is_cpu else "cuda"),
        Distribution._validate_args,
    )
    found += sampling.purpose, sampling.draws, sampling.controlled, sampling.compiling
    found += tuple(sampling.held), *map(_guide_key, sampling.guides.values())
    for arc in model.arcs:
        cpd: Any = arc.cpd
        if type(cpd) is Rows:
            if not cpd.is_complete:
                return None
            weight = None if cpd.weights is None else cpd.weights.sum()
            part = cpd.part and (cpd.part.places is None, *cpd.part[1:])
            cpd = len(cpd.cells), weight if part is None else weight is None, cpd.plate, part
        elif type(cpd) is Table:
            cpd = None if cpd.claims is None else cpd.claims.tobytes()
        elif type(cpd) is Point or type(cpd) is Factor:
            cpd = None
        found += cpd, confidence_key(arc.beta), confidence_key(arc.alpha)
    return tuple(found)


def _guide_key(guide: Any) -> Hashable:
    """A routine holds the tensors of the guides that it uses, so their ids stay theirs."""
    if isinstance(guide, dict):
        return None
    tensors: Sequence[Tensor | None] = guide.parameters, guide.centre, guide.barred
    return guide.is_new, guide.parameters.requires_grad, *map(id, tensors)
