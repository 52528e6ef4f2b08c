"""Power EP: messages that each minimise a local α-divergence (Minka, 2005)."""

import math
from numbers import Real

from pdgl import PDG, Error
from pdgl.algorithms.belief_propagation import Beliefs, Messages
from pdgl.algorithms.cluster_graphs import Edge
from pdgl.algorithms.families import Member, Update


def power_ep(
    model: PDG,
    alpha: float,
    schedule: str = "flooding",
    *,
    damping: float = 0.0,
    passes: int | None = None,
    tol: float = 1e-6,
    seed: int | None = None,
) -> Beliefs:
    """A fully factorised approximation to `model`. The rest is as for `belief_propagation`.

    α = 1 is belief propagation, and α → 0 is mean field.
    """
    return PowerMessages(model, alpha, damping).propagate(schedule, passes, tol, seed)


class PowerMessages(Messages):
    """Factor a attends to itself by α, and by 1 − α to the messages that stand in for it:

    m[a→i] ← (Σ f^α · Π m[a→j]^(1 − α) · m[j→a])^(1/α)    for j ≠ i, summing out those j
    """

    def __init__(self, model: PDG, alpha: float, damping: float = 0.0) -> None:
        super().__init__(model, None, damping)
        if not (isinstance(alpha, float | Real) and math.isfinite(alpha) and alpha != 0):
            raise Error(f"alpha must be a finite number other than 0, not {alpha!r}.")
        for name, variables, log in PDG(model).factors():
            if not 0 < alpha <= 1 and len(variables) > 1 and log.isinf().any():
                raise Error(f"{name} holds a zero, so alpha must be above 0 and at most 1.")
        self.alpha, self.projections = alpha, self.on_edges("projections")
        self.is_exact &= alpha == 1

    def compute(self, edge: Edge, table: Member) -> list[Update]:
        a, i = edge
        others = [j for j in self.graph.neighbours[a] if j != i]
        if a not in self.factors or not others:  # α cancels.
            return super().compute(edge, table)
        tilted = self.view(a, but=i) | {self.factors[a]: self.alpha}
        tilted |= {self.messages[a, j]: 1 - self.alpha for j in others}
        projection = self.projections[edge]
        return [Update(projection, tilted), Update(table, {projection: 1 / self.alpha})]
