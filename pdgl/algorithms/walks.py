"""The trajectories of a policy that acts until it stops: drawn all at once, or given one by one."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl import Error

Trajectory = tuple[Tensor, Tensor]
"""The states that were visited, [steps, *shape], and the action taken in each, [steps]."""


class Trajectories(Sequence[Trajectory]):
    """Trajectories that are kept end to end, as `balance` needs them."""

    def __init__(self, states: Tensor, actions: Tensor, lengths: np.ndarray) -> None:
        self.states, self.actions, self.lengths = states, actions, lengths

    @cached_property
    def _apart(self) -> list[Trajectory]:
        parts = (steps.split(self.lengths.tolist()) for steps in (self.states, self.actions))
        return list(zip(*parts, strict=True))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Any) -> Any:
        return self._apart[index]


def trajectories(
    forward: Callable[[Tensor], Tensor], move: Callable[[Tensor, Tensor], Tensor], starts: Tensor
) -> Trajectories:
    """A trajectory from each of the states `starts`, drawn from the policy until it stops.

    `move(states, actions)` gives a new tensor of the next states. It is never asked about a stop.
    Both functions run in torch's inference mode.
    """
    if not (isinstance(starts, Tensor) and starts.ndim and len(starts)):
        raise Error("trajectories needs a tensor with a first state for each, and at least one.")
    visited, taken, owners = _walked(forward, move, starts)
    order = np.argsort(owners, kind="stable")
    states = torch.cat(visited).detach().index_select(0, _indices(order, starts))
    return Trajectories(states, _indices(np.array(taken)[order], starts), np.bincount(owners))


@torch.inference_mode()
def _walked(
    forward: Callable[[Tensor], Tensor], move: Callable[[Tensor, Tensor], Tensor], starts: Tensor
) -> tuple[list[Tensor], list[int], list[int]]:
    """At each time the states of those still going; and for each such row, its action and owner."""
    states, going = starts, list(range(len(starts)))
    visited, taken, owners = list[Tensor](), list[int](), list[int]()
    while True:
        logits = forward(states)
        if not (isinstance(logits, Tensor) and logits.ndim == 2 and logits.shape[0] == len(going)):
            raise Error(f"The policy must give a row of logits for each of {len(going)} states.")
        # The largest of log p + Gumbel noise is a draw from p, however the logits are normalised.
        best, actions = (logits - torch.empty_like(logits).exponential_().log_()).max(1)
        if not math.isfinite(sum(best.tolist())):
            raise Error("The policy gave logits that are NaN or inf, or that allow no action.")
        chosen, stop = actions.tolist(), logits.shape[1] - 1
        visited.append(states)
        taken += chosen
        owners += going
        if stop in chosen:
            if not (kept := [i for i, action in enumerate(chosen) if action != stop]):
                return visited, taken, owners
            going, states = [going[i] for i in kept], states.index_select(0, _indices(kept, states))
            actions = _indices([chosen[i] for i in kept], states)
        before, states = states, move(states, actions)
        if states is before:
            raise Error("move must give a new tensor, and leave the states that it is given alone.")


def _indices(numbers: list[int] | np.ndarray, like: Tensor) -> Tensor:
    """Through NumPy, which is several times as quick as `torch.tensor`."""
    found = torch.from_numpy(np.asarray(numbers))
    return found if like.is_cpu else found.to(like.device)


def end_to_end(trajectories: Sequence[Trajectory], stop: int) -> Trajectories:
    if isinstance(trajectories, Trajectories):
        return trajectories
    if not trajectories:
        raise Error("balance needs at least one trajectory.")
    lengths = []
    for i, (states, actions) in enumerate(trajectories):
        if not (isinstance(states, Tensor) and isinstance(actions, Tensor)):
            raise Error(f"Trajectory {i} must be two tensors: its states, and its actions.")
        taken = actions.tolist()
        if states.shape[:1] != (len(taken),) or taken[-1:] != [stop] or stop in taken[:-1]:
            raise Error(
                f"Trajectory {i} has {len(states)} states and the actions {taken}. It needs one "
                f"action for each state, of which only the last is {stop}, the stop."
            )
        lengths.append(len(taken))
    states, actions = (torch.cat(parts) for parts in zip(*trajectories, strict=True))
    return Trajectories(states, actions, np.array(lengths))
