"""A generative flow network: a policy that builds x step by step, with probability ∝ R(x).

Each row of data is one step of a trajectory τ, with the weight 1/|τ|. With
δ = log Z·P_F(τ) / (R(x)·P_B(τ|x)), attention −δ to the forward policy and δ to the backward one
and the reward makes the inconsistency E[δ² / |τ|]: trajectory balance, normalised by length.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdgl import PDG, Error, Focus, Points, Real, Var, cpd, deterministic, factor, focus

Trajectory = tuple[Tensor, Tensor]
"""The states that were visited, [steps, *shape], and the action taken in each, [steps]."""


class Share(nn.Module):
    """log R(x)/Z at a step that stops in x, and 0 at any other."""

    def __init__(self, log_reward: Callable[[Tensor], Tensor], stop: int) -> None:
        super().__init__()
        self.log_reward, self.stop, self.log_z = log_reward, stop, nn.Parameter(torch.zeros(()))

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        share = self.log_reward(state).to(self.log_z) - self.log_z
        return torch.where(action == self.stop, share, 0.0)


def gflownet(
    forward: Callable[..., Tensor],
    backward: Callable[..., Tensor],
    log_reward: Callable[[Tensor], Tensor],
    shape: Sequence[int],
    actions: int,
    *,
    trunk: tuple[Callable[[Tensor], Tensor], int] | None = None,
) -> PDG:
    """The arcs `forward`, `backward` and `reward`, whose one parameter is log Z.

    Each function takes a batch of states of this `shape`. `forward` gives logits for the next
    action, of which the last is to stop. `backward` gives logits for the action that led here, of
    which the last says that none did, and must be certain in the first state.

    `trunk` is a network that the policies share, and the number of features that it gives. It
    becomes the arc `trunk`, and each policy takes the states and then their features.
    """
    State, Action, Arrival = Real("State", *shape), Var("Action", actions), Var("Arrival", actions)
    inputs, shared = [State], []
    if trunk is not None:
        inputs.append(Real("Features", trunk[1]))
        shared.append(State >> deterministic(trunk[0], name="trunk") >> inputs[1])
    return PDG(
        [
            *shared,
            inputs >> cpd(forward, name="forward") >> Action,
            inputs >> cpd(backward, name="backward") >> Arrival,
            factor(Share(log_reward, actions - 1), name="reward") >> (State, Action),
        ]
    )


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
        states = move(states, actions)


def _indices(numbers: list[int] | np.ndarray, like: Tensor) -> Tensor:
    """Through NumPy, which is several times as quick as `torch.tensor`."""
    found = torch.from_numpy(np.asarray(numbers))
    return found if like.is_cpu else found.to(like.device)


def balance(
    model: PDG,
    trajectories: Sequence[Trajectory],
    control: Any = (),
    *,
    normalised: bool = True,
) -> Focus:
    """The focus whose value is the mean of δ²/|τ|, or of δ² if it is not `normalised`.

    |τ| counts the stop. The gradient flows through the attention: detached, it would be halved.
    """
    if not all(name in model for name in ("forward", "backward", "reward")):
        raise Error("balance needs a model with the arcs that gflownet(…) makes.")
    variables = tuple(model.variables[name] for name in ("State", "Action", "Arrival"))
    stop = len(variables[1].states) - 1
    batch = (
        trajectories if isinstance(trajectories, Trajectories) else _end_to_end(trajectories, stop)
    )
    states, actions, lengths = batch.states, batch.actions, batch.lengths
    if (last_action := actions[-1].item()) != stop:
        raise Error(f"The trajectories end in the action {last_action}, but the stop is {stop}.")
    owner = torch.from_numpy(np.arange(len(lengths)).repeat(lengths))
    sizes = torch.from_numpy(lengths.repeat(lengths).astype(float))
    # Before each first step comes another trajectory's stop, which as an arrival means "none".
    steps = Points((states, actions, actions.roll(1)), weights=1 / sizes.numpy())
    last: dict[str, Any] = {}

    def imbalance(logp: Any) -> Tensor:
        if last.get("logp") is not logp:
            by_step = logp["forward"] - logp["backward"] - logp["reward"]
            delta = by_step.new_zeros(len(lengths)).index_add(0, owner, by_step).gather(0, owner)
            last.update(logp=logp, delta=delta if normalised else delta * sizes)
        return last["delta"]

    attend = {"forward": lambda logp: -imbalance(logp), "backward": imbalance, "reward": imbalance}
    return Focus(attend, control, gamma=0, context=steps >> variables)


@focus
def on_policy(
    model: PDG,
    sample: Callable[[], Sequence[Trajectory]],
    control: Any,
    *,
    normalised: bool = True,
) -> Iterator[Focus]:
    """`balance`, on fresh trajectories at every step. It has no end, so give `run` its `steps`."""
    while True:
        yield balance(model, sample(), control, normalised=normalised)


def _end_to_end(trajectories: Sequence[Trajectory], stop: int) -> Trajectories:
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
