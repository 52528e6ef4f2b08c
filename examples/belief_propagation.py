"""Belief propagation on a random tree. Messages are arcs, and one step sends all of them."""

import numpy as np

from pdgl import Factor, Focus, Table, Var, cycle, inconsistency, run, together

NODES = 20
random = np.random.default_rng(0)
children = np.arange(1, NODES)
parents = random.integers(children)

S = Var("S", 3).array(NODES)
edges = Factor(log=random.normal(size=(NODES - 1, 3, 3)))
tree = edges >> (S[parents], S[children])

# Message 2e goes from edge e to its parent, and message 2e + 1 to its child.
receivers = np.stack([parents, children], axis=1).ravel()
numbers = np.arange(len(receivers))
messages = Table()
m = tree + (messages[numbers] >> S[receivers])

# A message depends on what the other edges tell the far end of its own edge. −1 pads.
opposite = numbers ^ 1
feeds = (receivers == receivers[opposite, None]) & (numbers != opposite[:, None])
incoming = np.where(feeds, numbers, -1)


def send(sent, received):
    attend = {edges[sent // 2]: 1, messages[received]: 1, messages[sent]: (1, 0), ...: 0}
    return Focus(attend, control=[messages[sent]])


trace = run(m, cycle(together(send, numbers, incoming)))

propagated = inconsistency(m, attend=[messages]).marginal(S)
exact = inconsistency(tree).marginal(S)
print(f"Settled after {len(trace)} sweeps.")
print(f"Largest error in a marginal: {(propagated - exact).abs().max():.6f}")
