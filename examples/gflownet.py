"""A GFlowNet on HyperGrid: length-normalised trajectory balance beside the plain loss.

A walk starts in the corner of a grid, and either adds 1 to a coordinate or stops. The reward has a
mode near each corner. The error is the exact L1 distance from where walks stop to R/Z.
"""

import itertools
import math
from functools import partial

import pandas as pd
import torch
from torch import nn

from pdgl import run
from pdgl.algorithms.gflownet import gflownet, on_policy, trajectories

DIMENSIONS = STOP = 2


class Policy(nn.Module):
    """Logits of the next action, or of the last one, with the impossible ones at −inf."""

    def __init__(self, side, is_forward):
        super().__init__()
        self.side, self.is_forward = side, is_forward
        layers = nn.Linear(DIMENSIONS * side, 64), nn.LeakyReLU(), nn.Linear(64, DIMENSIONS + 1)
        self.net = nn.Sequential(*layers)

    def forward(self, cells):
        logits = self.net(nn.functional.one_hot(cells.long(), self.side).flatten(1).to(cells))
        moves = cells < self.side - 1 if self.is_forward else cells > 0
        last = ~moves.any(1, keepdim=True) | self.is_forward
        return logits.masked_fill(~torch.cat([moves, last], 1), -math.inf)


def log_reward(side, cells):
    offset = (cells / (side - 1) - 0.5).abs()
    outer, mode = (offset > 0.25).all(1), ((offset > 0.3) & (offset < 0.4)).all(1)
    return (0.01 + 0.5 * outer + 2 * mode).log()


def walks(policy, count):
    moves = torch.eye(DIMENSIONS)
    starts = torch.zeros(count, DIMENSIONS)
    return trajectories(policy, lambda cells, actions: cells + moves[actions], starts)


@torch.no_grad()
def l1_error(policy):
    cells = list(itertools.product(range(policy.side), repeat=DIMENSIONS))
    grid = torch.tensor(cells).float()
    reached, stopped = {cells[0]: 1.0}, []
    for cell, probs in zip(cells, policy(grid).softmax(1).tolist(), strict=True):
        stopped.append(reached[cell] * probs[STOP])
        for axis in range(DIMENSIONS):
            after = tuple(x + (i == axis) for i, x in enumerate(cell))
            reached[after] = reached.get(after, 0.0) + reached[cell] * probs[axis]
    return (torch.tensor(stopped) - log_reward(policy.side, grid).softmax(0)).abs().sum().item()


def errors(side, normalised, seed, checkpoints):
    torch.manual_seed(seed)
    forward, backward = Policy(side, is_forward=True), Policy(side, is_forward=False)
    m = gflownet(forward, backward, partial(log_reward, side), [DIMENSIONS], DIMENSIONS + 1)
    rates = {"forward": 0.003, "backward": 0.003, "reward": 0.1}
    schedule = iter(on_policy(m, partial(walks, forward, 32), rates, normalised=normalised))
    for done, steps in itertools.pairwise([0, *checkpoints]):
        run(m, schedule, steps - done, optimizer=torch.optim.Adam)
        yield steps, l1_error(forward)


def main(small: bool = False):
    side, seeds, checkpoints = (4, 1, [5]) if small else (12, 5, [100, 200, 300, 500])
    rows = [
        {"steps": steps, "loss": loss, "seed": seed, "error": error}
        for loss, normalised in {"normalised": True, "plain": False}.items()
        for seed in range(seeds)
        for steps, error in errors(side, normalised, seed, checkpoints)
    ]
    print(f"L1 error on a grid of side {side}, by seed")
    table = pd.DataFrame(rows).pivot(index=["steps", "loss"], columns="seed", values="error")
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main()
