"""Sum-product belief propagation. Messages are arcs, and each update is a focus."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from torch import Tensor

from pdgl import PDG, Error, Focus, InfiniteError, cycle, run
from pdgl.algorithms.cluster_graphs import Clusters, Edge, factor_graph, joined
from pdgl.algorithms.families import Families, Member, Update, in_stages
from pdgl.algorithms.message_schedules import SCHEDULES, Sender

_PASSES = 200

_EXACT = 1e-10
"""The loosest `tol` for a result that is called exact."""

_GLANCE = 1e-12
"""Attention so slight that only an arc's zeros show."""


@dataclass(frozen=True)
class Beliefs:
    """Each variable's marginal by name, what those are worth, and how many messages were sent."""

    marginals: dict[str, Tensor]
    kind: Literal["exact", "approximate", "unconverged"]
    sent: int


def belief_propagation(
    model: PDG,
    schedule: str = "flooding",
    *,
    clusters: Clusters | None = None,
    damping: float = 0.0,
    direct: bool = False,
    passes: int | None = None,
    tol: float = 1e-6,
    seed: int | None = None,
) -> Beliefs:
    """The marginals of `model` at γ = 1, by messages on its factor graph or between `clusters`.

    `schedule` is "flooding", "sequential", "random" or "residual". It runs until no update would
    change the log odds in a message by more than `tol`, or for `passes`: by default 200, and more
    on a tree or with damping. With `direct`, only the clusters of several variables send messages.

    >>> from pdgl import Point, Table, Var
    >>> A, B = Var("A", 2), Var("B", 2)
    >>> m = Table([0.3, 0.7]) >> A >> Table([[0.9, 0.1], [0.2, 0.8]]) >> B << Point(1)
    >>> found = belief_propagation(m)
    >>> found.kind, found.marginals["A"]
    ('exact', tensor([0.0508, 0.9492], dtype=torch.float64))
    """
    return Messages(model, clusters, damping, direct).propagate(schedule, passes, tol, seed)


class Messages:
    """A `model` with the factors, and an arc `messages[i, j]` each way along each edge of `graph`.

        m[i→j] ← Σ (the factors of i) · Π m[k→i]    for k ≠ j, summing out what the edge lacks

    With `damping` λ, a message becomes old^λ · new^(1 − λ).

    A cluster of one variable has nothing to sum out. With `direct` it sends nothing, and its
    neighbours attend to what it would have multiplied.
    """

    def __init__(
        self,
        model: PDG,
        clusters: Clusters | None = None,
        damping: float = 0.0,
        direct: bool = False,
    ) -> None:
        if not (factors := (model := PDG(model)).factors()):
            raise Error("The model has no arcs to pass messages between.")
        if model.gamma not in (None, 1):
            raise Error(f"Message passing is at gamma=1, but the model states {model.gamma:g}.")
        if not (isinstance(damping, float | Real) and 0 <= damping < 1):
            raise Error(f"damping must be at least 0 and less than 1, not {damping!r}.")
        self.graph = factor_graph(factors) if clusters is None else joined(factors, clusters)
        self.damping, self.is_exact = damping, self.graph.is_tree

        self.arcs = Families(v for factor in factors for v in factor.variables)
        scopes = {a: factor.variables for a, factor in enumerate(factors)}
        self.factors = self.arcs.add("factors", scopes, [factor.log for factor in factors])
        routes, sizes = self.graph.routes, list(map(len, self.graph.clusters))
        sent = {edge: routes[edge] for edge in routes if sizes[edge[0]] > 1} if direct else routes
        self.messages = self.arcs.add("messages", sent)
        self.drafts, self.old = self.on_edges("drafts"), self.on_edges("old")
        self.beliefs = self.arcs.add("beliefs", {v: [v] for v in self.graph.homes})

    @property
    def model(self) -> PDG:
        return self.arcs.model

    def on_edges(self, name: str) -> dict[Edge, Member]:
        return self.arcs.add_beside(name, self.messages)

    def view(self, cluster: int, but: int | None = None, weight: float = 1) -> dict[Member, float]:
        """Attention to a cluster's factors, and to what all its neighbours but one have told it."""
        seen, ahead = [], [(cluster, but)]
        for i, j in ahead:
            seen += [self.factors[a] for a in self.graph.factors[i]]
            for k in self.graph.neighbours[i]:
                if k != j and (message := self.messages.get((k, i))):
                    seen.append(message)
                elif k != j:
                    ahead.append((k, i))
        return dict.fromkeys(seen, weight)

    def compute(self, edge: Edge, table: Member) -> list[Update]:
        """Write the edge's next message to `table`. Only the first update may read messages."""
        return [Update(table, self.view(*edge))]

    def send(self, edge: Edge) -> list[Update]:
        if not self.damping:
            return self.compute(edge, self.messages[edge])
        message, draft, old = self.messages[edge], self.drafts[edge], self.old[edge]
        blend = Update(message, {old: self.damping, draft: 1 - self.damping})
        return [*self.compute(edge, draft), Update(old, {message: 1}), blend]

    def propagate(
        self,
        schedule: str = "flooding",
        passes: int | None = None,
        tol: float = 1e-6,
        seed: int | None = None,
    ) -> Beliefs:
        """Go on from the messages as they are. See `belief_propagation`."""
        if schedule not in SCHEDULES:
            raise Error(f"schedule must be one of {', '.join(SCHEDULES)}, not {schedule!r}.")
        sender = self.sender(passes, tol)
        try:
            run(self.model, getattr(sender, schedule)(), seed=seed)
            marginals = self.marginals()
        except InfiniteError:
            raise InfiniteError(
                "The messages rule out every state. Either the evidence is impossible, or odds in "
                "a message passed 1e308. inconsistency(model, 1).conflict tells which."
            ) from None
        if not sender.converged:
            hint = "Try damping, more passes or larger clusters."
            warnings.warn(f"The messages have not converged. {hint}", RuntimeWarning, stacklevel=2)
            return Beliefs(marginals, "unconverged", sender.sent)
        is_exact = self.is_exact and not self._has_underflowed()
        return Beliefs(marginals, "exact" if is_exact else "approximate", sender.sent)

    def sweep(self) -> Iterable[Any]:
        """Flooding without end. A pass is one step, or three with damping."""
        return cycle(*in_stages(map(self.send, self.messages)) or [Focus([])])

    def marginals(self) -> dict[str, Tensor]:
        """Each variable's, by name, as the messages now have it."""
        believe = [[Update(self.beliefs[v], self.view(i))] for v, i in self.graph.homes.items()]
        run(self.model, in_stages(believe))
        probs = {cpd: cpd.probs.unbind() for cpd in {cpd for cpd, _ in self.beliefs.values()}}
        return {v.name: probs[cpd][slot] for v, (cpd, slot) in self.beliefs.items()}

    def sender(self, passes: int | None = None, tol: float = 1e-6) -> Sender:
        """The schedules, as in `run(self.model, self.sender().flooding())`."""
        rate = 1 - self.damping
        if passes is None:
            passes = math.ceil((_PASSES + self.is_exact * len(self.graph.clusters)) / rate)
        if not (isinstance(passes, int | np.integer) and passes > 0):
            raise Error(f"passes must be a whole number, 1 or more, not {passes!r}.")
        if not (isinstance(tol, float | Real) and 0 <= tol < 1):
            raise Error(f"tol must be at least 0 and less than 1, not {tol!r}.")
        updates = {message: self.send(edge) for edge, message in self.messages.items()}

        def previews() -> list[list[Update]]:
            return [self.compute(edge, draft) for edge, draft in self.drafts.items()]

        return Sender(updates, previews, passes, min(tol, _EXACT) if self.is_exact else tol, rate)

    def _has_underflowed(self) -> bool:
        """Whether a message holds a zero that the zeros it was made from do not explain."""
        glances = [[Update(d, self.view(i, j, _GLANCE))] for (i, j), d in self.drafts.items()]
        run(self.model, in_stages(glances))
        pairs = {(self.messages[edge].cpd, draft.cpd) for edge, draft in self.drafts.items()}
        return any(((sent.probs == 0) & (draft.probs > 0)).any() for sent, draft in pairs)
