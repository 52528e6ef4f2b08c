"""Trajectory balance on HyperGrid, with torchgfn's default policies and Adam.

Each round trains from the same weights on the same random numbers. So both draw the same
trajectories, and their losses and log Z agree at every iteration.
"""

import math
from functools import partial

from racing import Race

AXES, SIDE, WIDTH, BATCH, ITERATIONS = 4, 8, 256, 16, 40
RATE, RATE_OF_LOG_Z = 1e-3, 0.1


def layers():
    """A trunk that the policies share, and the head of each."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    trunk = nn.Sequential(
        nn.Linear(AXES * SIDE, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
    )
    return trunk, nn.Linear(WIDTH, AXES + 1), nn.Linear(WIDTH, AXES)


def ours(clock):
    import torch
    from torch.nn.functional import one_hot, pad

    from pdgl import run
    from pdgl.algorithms.gflownet import gflownet, on_policy, trajectories

    moves = torch.eye(AXES)

    class Policy(torch.nn.Module):
        def __init__(self, trunk, head):
            super().__init__()
            self.trunk, self.head = trunk, head

        def logits(self, cells):
            return self.head(self.trunk(one_hot(cells.long(), SIDE).flatten(1).float()))

    class Forward(Policy):
        def forward(self, cells):
            return self.logits(cells).masked_fill(pad(cells == SIDE - 1, (0, 1)), -math.inf)

    class Backward(Policy):
        def forward(self, cells):
            barred = torch.cat([cells == 0, cells.any(1, keepdim=True)], 1)
            return pad(self.logits(cells), (0, 1)).masked_fill(barred, -math.inf)

    def log_reward(cells):
        offset = (cells / (SIDE - 1) - 0.5).abs()
        outer, mode = (offset > 0.25).all(1), ((offset > 0.3) & (offset < 0.4)).all(1)
        return (0.1 + 0.5 * outer + 2 * mode).log()

    def move(cells, actions):
        return cells + moves[actions]

    while True:
        trunk, ahead, back = layers()
        forward = Forward(trunk, ahead)
        m = gflownet(forward, Backward(trunk, back), log_reward, [AXES], AXES + 1)
        sample = partial(trajectories, forward, move, torch.zeros(BATCH, AXES))
        rates = {"forward": RATE, "backward": RATE, "reward": RATE_OF_LOG_Z}
        schedule = on_policy(m, sample, rates, normalised=False)
        torch.manual_seed(1)
        with clock(ITERATIONS):
            trace = run(m, schedule, ITERATIONS, optimizer=torch.optim.Adam)
        yield [*trace.values, *(log_z.item() for log_z in m["reward"].parameters())]


def theirs(clock):
    """Scoring the trajectories in one pass is quicker than saving each step's log-probabilities."""
    import torch
    from gfn.estimators import DiscretePolicyEstimator
    from gfn.gflownet import TBGFlowNet
    from gfn.gym import HyperGrid
    from gfn.preprocessors import KHotPreprocessor
    from gfn.utils.modules import MLP

    grid = HyperGrid(AXES, SIDE)
    policy = partial(
        DiscretePolicyEstimator, n_actions=AXES + 1, preprocessor=KHotPreprocessor(SIDE, AXES)
    )
    while True:
        trunk, ahead, back = layers()
        trunk.hidden_dim = torch.tensor(WIDTH)
        forward, backward = (MLP(AXES * SIDE, h.out_features, trunk=trunk) for h in (ahead, back))
        forward.last_layer, backward.last_layer = ahead, back
        net = TBGFlowNet(policy(forward), policy(backward, is_backward=True))
        groups = {"params": net.pf_pb_parameters()}, {"params": [net.logZ], "lr": RATE_OF_LOG_Z}
        adam, losses = torch.optim.Adam(groups, RATE, fused=True), []
        torch.manual_seed(1)
        with clock(ITERATIONS):
            for _ in range(ITERATIONS):
                loss = net.loss(grid, net.sample_trajectories(grid, BATCH))
                adam.zero_grad()
                loss.backward()
                adam.step()
                losses.append(loss.item())
        yield [*losses, net.logZ.item()]


RACES = [
    Race("GFlowNet on HyperGrid, batch 16, an iteration", "torchgfn", 2.5, ours, theirs, 1e-4, 5)
]
