"""Solve a problem in shards where that gives the same answer, and elsewhere whole."""

import math
import warnings
from collections import UserDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import torch
from torch import Tensor, nn

from pdgl import ir
from pdgl.engines import Kind, Plan, Sampling, Solution
from pdgl.ir import Error
from pdgl.lir.distributed.noise import Noise
from pdgl.lir.distributed.separation import Inseparable, correction, data_arcs
from pdgl.lir.distributed.shards import cut, shard_of
from pdgl.lir.distributed.solution import Reduced
from pdgl.lir.distributed.team import Team
from pdgl.lir.modules import Buffers, copied_guides

Solve = Callable[[Plan, ir.Model, Sampling], Solution]

_KINDS = get_args(Kind)

_PASSING = ""
_GUIDED_BY_ROW = (
    "its automatic guides have numbers for each row. Add an encoder, as in Guide(encoder)"
)
_BUFFERED = "a module keeps statistics of the rows in its buffers"
_FAULTS = [None, _PASSING, _GUIDED_BY_ROW, _BUFFERED]
"""Why a shard may not stand alone. The processes send each other places in this list."""


class Sharding:
    """It serves one problem, whose live cpds are `cpds` and whose moving tables are at `tables`."""

    def __init__(
        self, team: Team, cpds: Sequence[nn.Module], tables: Sequence[int], is_heard: bool
    ) -> None:
        """With `is_heard`, a schedule may ask for the blame once the step has moved things."""
        self._team, self._cpds, self._tables, self._is_heard = team, cpds, tables, is_heard
        self._buffers, self._is_hopeless = Buffers(cpds), False
        modules = (module for cpd in cpds for module in cpd.modules())
        self._norms = [m for m in modules if isinstance(m, nn.modules.batchnorm._BatchNorm)]

    def solve(self, solve: Solve, plan: Plan, model: ir.Model, sampling: Sampling) -> Solution:
        try:
            if self._is_hopeless or sampling.purpose == "report":
                raise Inseparable
            return self._in_shards(solve, plan, model, sampling)
        except Inseparable as inseparable:
            if str(inseparable) and self._team.rank == 0:
                message = f"Every process solves this step whole, since {inseparable}."
                warnings.warn(message, RuntimeWarning, stacklevel=1)
        return solve(plan, model, sampling)

    def outlast(self, solution: Solution, sampling: Sampling) -> None:
        """Let `solution` solve the whole as it is now, though the parameters go on to move."""
        if self._is_heard and isinstance(solution, Reduced):
            held = (t for cpd in self._cpds for t in (*cpd.parameters(), *cpd.buffers()))
            copies = {tensor: tensor.detach().clone() for tensor in held}
            guides = copied_guides(sampling.guides)
            solution.solve_whole = partial(_as_it_was, solution.solve_whole, copies, guides)

    def _in_shards(self, solve: Solve, plan: Plan, model: ir.Model, sampling: Sampling) -> Solution:
        if any(norm.training or norm.running_mean is None for norm in self._norms):
            raise Inseparable("BatchNorm mixes the rows. Use LayerNorm or GroupNorm")
        data = data_arcs(model)
        parts: list[Any] = [model.arcs[i].cpd for i in data]
        shard = shard_of(parts, self._team.rank, self._team.size)
        if not shard.is_enough:
            raise Inseparable
        excess = correction(model, data, shard, sampling.controlled or ())
        noise, state = Noise(sampling.seed, self._team.rank), torch.get_rng_state()
        own, error, fault = None, None, None
        try:
            with self._buffers.borrowed(), noise.drawn(shard):
                guides: Any = _SharedGuides(sampling.guides)
                seed = None if sampling.seed is None else noise.own_seed
                # A checkpoint holds only the leader's starts, so a shard keeps none.
                alone = replace(sampling, seed=seed, guides=guides, starts=None)
                own = solve(*cut(plan, model, data, shard), alone)
            fault = _BUFFERED if self._buffers.were_changed else None
        except Inseparable as inseparable:
            fault = str(inseparable)
        except Error as caught:
            error = caught
        numbers = [0.0] * 7 if own is None else _summary(own, shard.share, excess)
        header = [_FAULTS.index(fault), noise.has_drawn_alone, *numbers]
        found = self._team.gather("a solve", header, error)
        faults, alone, kinds, learnt, forced = found[:, :5].T
        if (worst := _FAULTS[int(faults.max())]) is not None:
            self._is_hopeless = worst != _PASSING
            raise Inseparable(worst)
        assert own is not None
        value, lower, upper, variance = map(sum, found[:, 5:].T.tolist())
        # Diagnosis of an infinite value needs all the rows, and so do random starts.
        is_sound = math.isfinite(value) and own.kind != "local"
        is_guessed = own.kind == "variational" and own.learner and not shard.complete.all()
        if (kinds != kinds[0]).any() or (learnt != learnt[0]).any() or is_guessed or not is_sound:
            raise Inseparable
        noise.commit(bool(alone.any()))

        def solve_whole(guides: Any = sampling.guides) -> Solution:
            with self._buffers.borrowed(), torch.random.fork_rng([]):
                torch.set_rng_state(state)
                return solve(plan, model, replace(sampling, guides=guides, starts=None))

        agreed: dict[str, Any] = {"value": value, "lower": lower, "upper": upper, "kind": own.kind}
        agreed |= {"stderr": math.sqrt(variance), "is_forced": bool(forced.all())}
        return Reduced(own, shard.share, self._team, model, self._tables, solve_whole, **agreed)


def _summary(own: Solution, share: float, excess: float) -> list[float]:
    learnt = sum(tensor.numel() for tensor in own.learner.parameters) if own.learner else 0
    bounds = [share * (bound + excess) for bound in (own.value, own.lower, own.upper)]
    return [_KINDS.index(own.kind), learnt, own.is_forced, *bounds, (share * own.stderr) ** 2]


def _as_it_was(solve: Callable[[Any], Solution], copies: dict[Tensor, Tensor], guides: Any) -> Any:
    present = {tensor: tensor.data for tensor in copies}
    try:
        for tensor, copy in copies.items():
            tensor.data = copy
        with torch.no_grad():
            return solve(guides)
    finally:
        for tensor, data in present.items():
            tensor.data = data


class _SharedGuides(UserDict[str, Any]):
    """The automatic guides, for a shard, which can neither fit a new one nor step its own rows."""

    def __init__(self, guides: dict[str, Any]) -> None:
        self.data = guides

    def get(self, key: str, default: Any = None) -> Any:
        if (guide := self.data.get(key)) is None:
            raise Inseparable
        if len((guide if isinstance(guide, dict) else guide.state())["parameters"]) > 1:
            raise Inseparable(_GUIDED_BY_ROW)
        return guide
