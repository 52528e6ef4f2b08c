"""The variational engine's answer, arc by arc."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.interface import Belief, Cases
from pdgl.engines.objective import Kind, bracket, by_row, log_ratio, times
from pdgl.engines.replay.afresh import afresh
from pdgl.engines.variational.evaluation.costs import Costs, counted
from pdgl.engines.variational.evaluation.values import aligned, filled
from pdgl.engines.variational.guides.learner import Learner
from pdgl.engines.variational.lowering.entropies import Entropy
from pdgl.engines.variational.lowering.members import Member
from pdgl.engines.variational.queries.estimates import regressed
from pdgl.engines.variational.queries.guided import GuidedBelief
from pdgl.engines.variational.sampler import Sampler
from pdgl.engines.variational.tables.exact import Exact
from pdgl.ir import Error, Factor, Rows, Table
from pdgl.ir.arrays import Floats

Statistic = Literal["divergence", "entropy"]
"""Of a member: its KL, or its H(T|S)."""


class VariationalSolution:
    """See `pdgl.engines.interface.Solution`.

    Blame and `divergence` rest on estimates of the entropies that cancelled in the value.
    """

    def __init__(self, sampler: Sampler, costs: Costs, learner: Learner | None, tol: float) -> None:
        self.model, self.learner = sampler.model, learner
        self.loss: Any = costs.loss
        self.sampler, self.program, self.tol = sampler, sampler.program, tol
        self.value = afresh("aside", Tensor.item, self.loss)
        if not self.value > -math.inf:
            raise costs.fault()
        self.costs, self.leaves = costs.mapped(Tensor.detach), costs.arcs.leaves

    @property
    def is_forced(self) -> bool:
        return self.program.is_exact

    @property
    def kind(self) -> Kind:
        return "certified" if self.program.is_exact else "variational"

    @property
    def lower(self) -> float:
        if self.program.is_exact:
            return bracket(self.value, self.value, True, self.tol)[0]
        return 0.0 if self.program.is_nonnegative else -math.inf

    @property
    def upper(self) -> float:
        is_sampled = self.program.graph.is_sampled
        return math.inf if is_sampled else bracket(self.value, self.value, True, self.tol)[1]

    @cached_property
    def stderr(self) -> float:
        return self.costs.stderr()

    def blame(self) -> dict[str, float]:
        inner = self.costs.inner.blame() if self.costs.inner else {}
        found = {arc.name: inner.get(arc.name, 0.0) for arc in self.model.arcs}
        for member, divergence in self._parts("divergence"):
            arc = self.model.arcs[member.arc]
            beta = np.asarray(arc.beta)
            beta = beta[..., member.place % beta.shape[-1]] if beta.ndim else beta
            found[arc.name] += float(times(beta, divergence).sum())
        return found

    def row_blame(self, arc: int) -> Floats:
        own, mass = self.model.arcs[arc], self.mass(arc)
        assert isinstance(own.cpd, Table | Factor)
        targets = tuple(range(-own.targets.shape[1], 0))
        lines = np.broadcast_to(mass.sum(targets, keepdims=True), mass.shape)
        conditional = log_ratio(mass.ravel(), lines.ravel()).reshape(mass.shape)
        beta = float(np.mean(np.where(np.isinf(own.beta), 0.0, own.beta)))
        return beta * times(mass, conditional - own.cpd.log).sum(targets)

    def rows(self) -> Floats | None:
        if not self.program.survey.plate:
            return None
        masses = self._mass.sum((0, 2)).numpy(force=True)
        return self._by_row(self.costs.total)[:, 0] / np.where(masses > 0, masses, 1.0)

    def slope(self, arc: int) -> Floats:
        own = self.model.arcs[arc]
        if isinstance(own.cpd, Rows):
            (first,) = (data.arcs[0] for data in self.sampler.sets if arc in data.arcs)
            return self._leaf_slopes.get(first, np.zeros(len(own.cpd.cells)))
        return self._leaf_slopes.get(arc, 0.0) - self._pooled(arc, True) + self._inner("slope", arc)

    def mass(self, arc: int) -> Floats:
        if isinstance(self.model.arcs[arc].cpd, Rows):
            return self._mass.sum((0, 2)).numpy(force=True)
        return self._pooled(arc, False) + self._inner("mass", arc)

    def cases(self, arc: int) -> Cases | None:
        for group, weight in self.program.scored(arc):
            weights = self._mass * self._mass.new_tensor(weight)
            values = self.costs.draws.values.each(group.sources + group.targets)
            return Cases(group.places, weights.expand(-1, -1, len(group.places)), values)
        return None

    def divergence(self, arc: int) -> Floats:
        return self._by_member(arc, "divergence")

    def entropy(self, arc: int) -> Floats:
        if isinstance(self.model.arcs[arc].cpd, Rows):
            mass = self.mass(arc) * (not self.program.survey.plate)
            return -(mass * log_ratio(mass, np.ones(1))).sum(keepdims=True)
        found = self._by_member(arc, "entropy")
        if any(member.arc == arc for member in self.program.survey.stripped):
            found += GuidedBelief(self.sampler).stripped_entropy(arc)
        for member in self.program.graph.hard:
            if member.arc == arc:
                found[member.place] = member.share * sum(self._own(v).sum() for v in member.targets)
        return found

    def belief(self) -> Belief:
        return self._belief

    @cached_property
    def _belief(self) -> Belief:
        if self.value == math.inf:
            raise Error("The bound is infinite, so there is no distribution to query.")
        if self.program.is_exact:
            return Exact(self.program.survey).solve(self.model, {}, self.tol, False, 0).belief()
        return GuidedBelief(self.sampler)

    @cached_property
    def _mass(self) -> Tensor:
        return self.costs.mass().double()

    def _spread(self, term: Tensor) -> Tensor:
        """The term times the mass, by [draw, row, member]."""
        term, mass = aligned(term, self._mass)
        return torch.where(mass > 0, term, 0.0) * mass

    def _by_row(self, term: Tensor) -> Floats:
        """Each row's part of the term's mean, by [row, member]."""
        return self._spread(term).sum(0).numpy(force=True)

    @cached_property
    def _entropies(self) -> dict[int, Floats]:
        found = (
            (variables.tolist(), self._by_row(term)) for variables, term in self.costs.entropies
        )
        return {
            v: rows[:, i % rows.shape[1]]
            for variables, rows in found
            for i, v in enumerate(variables)
        }

    def _own(self, variable: int) -> Floats:
        return self._entropies.get(variable, np.zeros(1))

    def _term(self, term: Entropy) -> Floats:
        if term.how == "own":
            return self._own(term.targets[0])
        if term.how == "regressed":
            found = regressed(
                term, self.costs.draws, self._mass, self.program.ledger.is_by_row(term)
            )
            return self._own(term.targets[0]) if found is None else self._by_row(found)[:, 0]
        found = self.costs.extras.get(term)
        if found is None:
            found = counted(term, self.costs.draws.values, self._mass, self.program.survey.plate)
        return self._by_row(found)[:, 0]

    @cached_property
    def _statistics(self) -> Floats:
        """Each row's part of the KL and of H(T|S), by [which, soft member, row]."""
        program, costs = self.program, self.costs
        members = program.ledger.members
        numbers = {member[:2]: i for i, member in enumerate(members)}
        surprise, entropy = found = np.zeros((2, len(members), self._mass.shape[1]))
        if self.value == math.inf:
            return found
        for term, form in program.ledger.forms.items():
            if form and (term.how != "fitted" or term in costs.extras):
                entropy[list(form)] += np.outer(list(form.values()), self._term(term))
        for cost, cost_term, closed in zip(
            program.costs, costs.surprises, costs.closed, strict=True
        ):
            places = [numbers[member[:2]] for member in cost.members]
            surprise[places] = self._by_row(cost_term).T
            for place, member in zip(places if closed else (), cost.members, strict=False):
                surprise[place] += self._own(member.targets[0])
        surprise -= entropy
        return found * np.array([member.share for member in members]).reshape(-1, 1)

    def _parts(self, statistic: Statistic) -> Iterator[tuple[Member, Floats]]:
        """What soft members have of it in each row, beyond the finite engine's."""
        divergences, entropies = self._statistics
        found, sign = (entropies, 1) if statistic == "entropy" else (divergences, -1)
        yield from zip(self.program.ledger.members, found, strict=True)
        for member, v in self.program.drawn_inside:
            yield member, self._own(v) * sign

    def _by_member(self, arc: int, statistic: Statistic) -> Floats:
        own, rows = self.model.arcs[arc], self._mass.shape[1]
        found = np.zeros((rows, len(own.slots)))
        for member, parts in self._parts(statistic):
            if member.arc == arc:
                found[:, member.place] += parts
        inner = self.costs.inner.by_member(statistic, arc) if self.costs.inner else np.zeros(1)
        if not by_row(own):
            return found.sum(0) + inner
        return found + (inner.reshape(-1, *found.shape).sum(0) if inner.ndim == 2 else 0)

    def _inner(self, statistic: str, arc: int) -> Any:
        return self.costs.inner.by_parameter(statistic, arc) if self.costs.inner else 0.0

    def _pooled(self, arc: int, weighted: bool) -> Floats:
        """μ(S, T) by [slot, *sources, *targets], over the members that are costs."""
        own, arcs, values = self.model.arcs[arc], self.costs.arcs, self.costs.draws.values
        assert isinstance(own.cpd, Table | Factor)
        total = self._mass.new_zeros(own.cpd.log.shape)
        for group, weight in self.program.scored(arc):
            batch = len(self._mass), self._mass.shape[1], len(group.places)
            states = [
                arcs.states(own.slots[group.places])[None, None],
                *values.each(group.sources + group.targets),
            ]
            mass = self._mass * self._mass.new_tensor(weight) if weighted else self._mass
            if weighted and (claims := arcs.claims(group, values)) is not None:
                mass = mass * filled(claims, batch)
            total.index_put_(tuple(filled(s, batch) for s in states), filled(mass, batch), True)
        return total.numpy(force=True)

    @cached_property
    def _leaf_slopes(self) -> dict[int, Floats]:
        if not self.leaves or not self.loss.requires_grad:
            return {}
        leaves = list(self.leaves.values())
        found = torch.autograd.grad(self.loss, leaves, retain_graph=True, materialize_grads=True)
        return {
            i: g.nan_to_num(0.0).double().numpy(force=True)
            for i, g in zip(self.leaves, found, strict=True)
        }
