"""A generative flow network: a policy that builds x step by step, with probability ∝ R(x).

Each row of data is one step of a trajectory τ, with the weight 1/|τ|. With
δ = log Z·P_F(τ) / (R(x)·P_B(τ|x)), attention −δ to the forward policy and δ to the backward one
and the reward makes the inconsistency E[δ² / |τ|]: trajectory balance, normalised by length.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdgl import PDG, Error, Focus, Points, Real, Var, cpd, deterministic, factor, focus
from pdgl.algorithms.walks import Trajectory, end_to_end
from pdgl.algorithms.walks import trajectories as trajectories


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
    batch = end_to_end(trajectories, stop)
    states, actions, lengths = batch.states, batch.actions.numpy(force=True), batch.lengths
    if actions[-1] != stop:
        raise Error(f"The trajectories end in the action {actions[-1]}, but the stop is {stop}.")
    owner = torch.from_numpy(np.arange(len(lengths)).repeat(lengths))
    # Before each first step comes another trajectory's stop, which as an arrival means "none".
    rows = states, actions, np.append(stop, actions[:-1])
    steps = Points(rows, weights=1 / lengths.repeat(lengths))
    last: dict[str, Any] = {}

    def imbalance(logp: Any) -> Tensor:
        if last.get("logp") is not logp:
            by_step = logp["forward"] - logp["backward"] - logp["reward"]
            delta = by_step.new_zeros(len(lengths)).index_add(0, owner, by_step)
            delta = delta if normalised else delta * delta.new_tensor(lengths)
            last.update(logp=logp, delta=delta.gather(0, owner))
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
