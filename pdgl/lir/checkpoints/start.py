"""How a run began, which tells whether a checkpoint is its own."""

import sys
from typing import Any

import torch

from pdgl.dsl.pdg import PDG
from pdgl.dsl.random_states import random_states
from pdgl.dsl.schedules import shuffle_state
from pdgl.ir import Error
from pdgl.ir.errors import listed
from pdgl.lir.checkpoints import states
from pdgl.lir.fingerprints.code import VALUES
from pdgl.lir.fingerprints.digests import digest
from pdgl.lir.fingerprints.models import arc_digests, differing, optimiser_digest
from pdgl.lir.runner import Runner


def start_of(runner: Runner, kind: str) -> dict[str, Any]:
    """`kind` is that of the schedule."""
    return {
        "arcs": arc_digests(runner.model.layout, VALUES),
        "python": "{}.{}".format(*sys.version_info),
        "gamma": runner.model.gamma,
        "seed": None if runner.seed is None else str(runner.seed),
        "samples": runner.sampling.draws,
        "optimizer": optimiser_digest(runner.optimizer, VALUES),
        "schedule": kind,
        "numbers": {k: digest(v) for k, v in states.model_state(runner.model).items()},
        "random": random_states(),
        "shuffle": shuffle_state(),
    }


def check_is_same(model: PDG, now: dict[str, Any], saved: dict[str, Any]) -> None:
    """Refuse a checkpoint that is not of the run which starts `now`."""
    was = saved["start"]
    if arcs := differing(was["arcs"], now["arcs"]):
        python = was.get("python", now["python"])
        hint = f" Its functions were compiled by Python {python}." * (python != now["python"])
        raise Error(f"It is of another model or other data, which differ in {listed(arcs)}.{hint}")
    for key in "gamma", "seed", "samples", "optimizer", "schedule":
        if was[key] != now[key]:
            values = f": {was[key]}, not {now[key]}" if key != "optimizer" else ""
            raise Error(f"It is of a run with another {key.rstrip('s')}{values}.")
    for key, new in states.model_state(model).items():
        numbers, old = now["numbers"][key], saved["model"].get(key)
        first, last = was["numbers"].get(key), digest(old)
        is_learnt = first != last and states.may_start_at_random(model, key)
        if numbers not in (first, last) and not is_learnt:
            raise Error(
                f"It is of another model, in which {states.arc_of(key)} started from other "
                "numbers. If they are random, seed them."
            )
        if numbers != first and old is not None and _shape(new) not in (None, _shape(old)):
            raise Error(f"It is of another model, where {states.arc_of(key)} has other sizes.")


def _shape(value: Any) -> Any:
    is_sized = isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)
    return (value.shape, value.dtype) if is_sized else None
