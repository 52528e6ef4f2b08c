"""Trajectory balance on HyperGrid, with torchgfn's default policies and fused Adam.

Each round trains from the same weights on the same random numbers. So both draw the same
trajectories and have the same losses. Those are compared over the first iterations, since in time
rounding could tip one draw, after which the two would part.
"""

from functools import partial

from racing import Race

AXES, SIDE, WIDTH, BATCH, ITERATIONS = 4, 8, 256, 16, 100
COMPARED = 40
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
    """A state is a one-hot vector for each axis, which is what torchgfn gives its networks."""
    import torch
    from torch.nn.functional import pad

    from pdgl import run
    from pdgl.algorithms.gflownet import gflownet, on_policy, trajectories

    places = torch.arange(SIDE).repeat(AXES)[:, None]
    on_axis = torch.eye(AXES, dtype=torch.bool).repeat_interleave(SIDE, 1)
    cells = torch.arange(AXES * SIDE)
    shifts = torch.where(on_axis, cells.view(AXES, SIDE).roll(1, 1).flatten(), cells)
    offsets = (places / (SIDE - 1) - 0.5).abs()
    bands = torch.cat([offsets > 0.25, (offsets > 0.3) & (offsets < 0.4)], 1).float()
    bonuses = torch.tensor([0.5, 2.0])

    class Policy(torch.nn.Module):
        """`barred[cell, action]` rules the action out of the states that have the cell."""

        def __init__(self, head, barred):
            super().__init__()
            self.head, self.penalties = head, -1e30 * barred

        def forward(self, states, features):
            return torch.addmm(self.head(features), states, self.penalties)

    def log_reward(states):
        return (0.1 + (states @ bands == AXES).float() @ bonuses).log()

    def policy(trunk, head, states):
        return head(states, trunk(states))

    def move(states, actions):
        return states.gather(1, shifts.index_select(0, actions))

    starts = (places == 0).float().T.repeat(BATCH, 1)
    at_end = pad(on_axis.T & (places == SIDE - 1), (0, 1))
    at_start = torch.cat([on_axis.T & (places == 0), places > 0], 1)
    while True:
        trunk, ahead, back = layers()
        forward = Policy(ahead, at_end)
        backward = Policy(torch.nn.Sequential(back, torch.nn.ZeroPad1d((0, 1))), at_start)
        m = gflownet(forward, backward, log_reward, [AXES * SIDE], AXES + 1, trunk=(trunk, WIDTH))
        sample = partial(trajectories, partial(policy, trunk, forward), move, starts)
        rates = {"trunk": RATE, "forward": RATE, "backward": RATE, "reward": RATE_OF_LOG_Z}
        schedule = on_policy(m, sample, rates, normalised=False)
        torch.manual_seed(1)
        with clock(ITERATIONS):
            trace = run(m, schedule, ITERATIONS, optimizer=partial(torch.optim.Adam, fused=True))
        yield trace.values[:COMPARED]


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
                with torch.no_grad():
                    drawn = net.sample_trajectories(grid, BATCH)
                loss = net.loss(grid, drawn)
                adam.zero_grad()
                loss.backward()
                adam.step()
                losses.append(loss.item())
        yield losses[:COMPARED]


RACES = [
    Race("GFlowNet on HyperGrid, batch 16, an iteration", "torchgfn", 2.5, ours, theirs, 1e-4, 7)
]
