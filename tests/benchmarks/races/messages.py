"""Sum-product belief propagation on a grid, beside PGMax.

In a sweep, each pair's factor sends both its messages, all from those of the sweep before. A round
starts from uniform messages and takes a fixed number of sweeps. The first, in which PGMax compiles
and pdgl reads its focus, is not timed. PGMax works in float32, its default, and pdgl in float64.

Under a generator, as in `belief_propagation`, the user's code may read or edit any table between
two sweeps, so each sweep must write the messages' logs and check the factors.
"""

from functools import partial

import numpy as np
from racing import Race


def grid(side, states):
    """The logs of each cell's factor, the two cells of each pair, and the logs of its factor."""
    random, cells = np.random.default_rng(0), np.arange(side * side).reshape(side, side)
    ends = (cells[:-1], cells[:, :-1]), (cells[1:], cells[:, 1:])
    left, right = (np.concatenate(end, axis=None) for end in ends)
    if states > 2:
        pairs = random.normal(size=(len(left), states, states))
    else:
        pairs = np.multiply.outer(random.normal(0, 0.5, len(left)), [[1, -1], [-1, 1]])
    return random.normal(0, 0.5, (side * side, states)), left, right, pairs


def with_pdgl(side, states, sweeps, clock, is_watched=False):
    from pdgl import Factor, Var, run
    from pdgl.algorithms.belief_propagation import Messages

    fields, left, right, pairs = grid(side, states)
    S = Var("S", states).array(len(fields))
    model = (Factor(log=fields) >> S) + (Factor(log=pairs) >> (S[left], S[right]))
    messages = Messages(model, direct=True)
    sweep, families = messages.sweep(), {message.cpd for message in messages.messages.values()}
    while True:
        for family in families:
            family.logits.zero_()
        with clock(sweeps):
            run(messages.model, (focus for focus in sweep) if is_watched else sweep, steps=sweeps)
        yield np.stack(list(messages.marginals().values()))


def with_pgmax(side, states, sweeps, clock):
    import jax
    import jax.extend

    jax.lib.xla_bridge = jax.extend.backend  # PGMax 0.6.1 looks for it under its old name.
    from pgmax import fgraph, fgroup, infer, vgroup

    fields, left, right, pairs = grid(side, states)
    cells = vgroup.NDVarArray(num_states=states, shape=(len(fields),))
    graph = fgraph.FactorGraph(variable_groups=cells)
    ends = [[cells[i], cells[j]] for i, j in zip(left.tolist(), right.tolist(), strict=True)]
    graph.add_factors(fgroup.PairwiseFactorGroup(ends, log_potential_matrix=pairs))
    inferer = infer.build_inferer(graph.bp_state, backend="bp")
    sweep = jax.jit(partial(inferer.run, num_iters=sweeps, damping=0.0, temperature=1.0))
    start = inferer.init(evidence_updates={cells: fields})
    while True:
        with clock(sweeps):
            arrays = jax.block_until_ready(sweep(start))
        yield infer.get_marginals(inferer.get_beliefs(arrays))[cells]


def race(work, target, *shape):
    ours, theirs = partial(with_pdgl, *shape), partial(with_pgmax, *shape)
    others = {"pdgl under a generator": partial(ours, is_watched=True)}
    return Race(work, "PGMax, compiled", target, ours, theirs, 1e-5, rounds=3, others=others)


RACES = [
    race("Belief propagation, 100×100 Ising grid, per sweep", 2, 100, 2, 200),
    race("Belief propagation, 30×30 grid of 16 states, per sweep", 10, 30, 16, 200),
]
