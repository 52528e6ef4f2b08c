"""The total cost of some draws, whose mean is the bound."""

import copy
import math
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.interface import TOLERANCE
from pdgl.engines.replay.afresh import afresh
from pdgl.engines.variational.evaluation import counting
from pdgl.engines.variational.evaluation.draws import Draws, Surprise
from pdgl.engines.variational.evaluation.heads import Continuous
from pdgl.engines.variational.evaluation.laws import blaming
from pdgl.engines.variational.evaluation.values import Values, aligned, filled, side_by_side, tiled
from pdgl.engines.variational.guides.categorical import FittedCategorical
from pdgl.engines.variational.guides.gaussian import FittedGaussian
from pdgl.engines.variational.lowering.datasets import rows_of
from pdgl.engines.variational.lowering.entropies import Entropy
from pdgl.engines.variational.lowering.program import Cost, Program, Weight
from pdgl.engines.variational.tables.collapsing import collapsed
from pdgl.engines.variational.tables.tabulation import Plans, Tabulated
from pdgl.ir import Error
from pdgl.ir.arrays import Ints

_MOST_UNSUMMED, _MOST_CHAINED = 16, 4
"""Each operation has a fixed cost, so small terms are summed all at once, unless they are few."""


class Costs:
    """Each term is kept by [draw, row, member], for the statistics.

    `total` is their weighted sum by [draw, row, 1], and `loss` its mean, with an unbiased gradient.
    """

    def __init__(self, program: Program, draws: Draws, plans: Plans) -> None:
        self.draws, self.program, self.arcs = draws, program, draws.arcs
        self._logs: list[Tensor] = []
        """log p for each of the program's costs. Where `closed`, it is the KL from the guide."""
        self.closed: list[bool] = []
        self.entropies: list[tuple[Ints, Tensor]] = []
        self.extras: dict[Entropy, Tensor] = {}
        self.inner: Tabulated | None = None
        self._terms: list[Tensor] = []
        self._weights: list[float] = []
        """One for each member of each term."""
        self._regained: dict[bytes, Weight] = {}

        self.masses = self._row_masses()
        for cost in self.program.costs:
            self._add_surprise(cost)
        for variables, surprise in draws.surprises:
            self._add_entropy(variables, surprise)
        if program.modelled:
            self._check_densities()
        for term, weight in self.program.extras.items():
            found = self._counted(term) if term.how == "counted" else self._fitted(term)
            self._add(found, weight if isinstance(weight, float) else weight[:, None])
            self.extras[term] = found
        self.inner_gradient = self._add_inner(plans) if self.program.graph.collapsed else None
        self.total = self._sum()
        self.loss = self._mean()
        if self.inner_gradient is not None:
            self.loss = self.loss + self.inner_gradient

    @property
    def surprises(self) -> list[Tensor]:
        """−log p, or the closed KL."""
        return [t if closed else -t for t, closed in zip(self._logs, self.closed, strict=True)]

    def mass(self) -> Tensor:
        """The probability of each [draw, row, 1], which sums to 1."""
        draws, like = self.draws, self.arcs.like
        mass = like.new_full((1, 1, 1), 1 / draws.rows) if self.masses is None else self.masses
        mass = mass if draws.weights is None else mass * draws.weights
        return filled(mass / draws.count, (draws.length, draws.rows, 1))

    def stderr(self) -> float:
        """Of the loss. Unless a shared variable is drawn, the rows' errors are independent."""
        graph, count = self.program.graph, self.draws.count
        if not graph.is_sampled or self.loss == math.inf:
            return 0.0
        if count == 1:
            return math.nan
        total, mass = aligned(self.total.detach().double(), self.mass().detach())
        by_draw = (total * mass).reshape(-1, count, self.draws.rows).sum(0)
        by_draw = by_draw.sum(1, keepdim=True) if graph.draws_shared else by_draw
        return math.sqrt(by_draw.var(0).sum().item() * count)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Costs":
        """A copy with only the tensors that statistics need, each changed, always in one order."""
        costs, draws = copy.copy(self), copy.copy(self.draws)
        costs.draws, draws.values = draws, copy.copy(draws.values)
        draws.heads, draws.surprises, draws.scores = {}, [], []
        costs._terms, costs.inner_gradient = [], None
        draws.values.blocks = list(map(change, draws.values.blocks))
        draws.weights, costs.masses = (
            t if t is None else change(t) for t in (draws.weights, self.masses)
        )
        costs.total, costs.loss = change(self.total), change(self.loss)
        costs._logs = list(map(change, self._logs))
        costs.entropies = [(variables, change(t)) for variables, t in self.entropies]
        costs.extras = {term: change(t) for term, t in self.extras.items()}
        return costs

    def fault(self) -> Error:
        """The error for a total that is NaN or −inf."""
        names, mass = self.arcs.model.arcs, self.mass()
        for cost, surprise in zip(self.program.costs, self.surprises, strict=True):
            name, surprise = names[cost.group.arc].name, tiled(surprise, len(mass))
            weighted = torch.where(mass > 0, self._weighted(surprise, cost.weight), 0.0)
            if weighted.isnan().any():
                return Error(f"{name} gave a log-probability that is NaN.")
            if (weighted == -math.inf).any():
                return Error(
                    f"The inconsistency has no finite minimum: {name} has an infinite density, or "
                    "is disbelieved where it gives probability 0."
                )
        hard = ", ".join(dict.fromkeys(map(self.program.survey.name, self.program.graph.hard)))
        return Error(f"The entropy of what {hard or 'a guide'} draws is infinite or NaN.")

    def _row_masses(self) -> Tensor | None:
        parts = rows_of(self.arcs.model, self.draws.sets[0]) if self.draws.sets else []
        if all(part.weights is None for part in parts):
            return None
        return self.arcs.log_masses(self.draws.sets[0]).exp()[None, :, None]

    def _weighted(self, term: Tensor, weight: Weight) -> Tensor:
        if isinstance(weight, float):
            return term if weight == 1 else term * weight if weight else torch.zeros_like(term)
        weights = term.new_tensor(weight)
        return torch.where(weights == 0, 0.0, term) * weights

    def _add(self, term: Tensor, weight: Weight, members: int = 1) -> None:
        if isinstance(weight, float) and not weight:
            return
        if not isinstance(weight, float):
            term, weight = self._weighted(term, weight), 1.0
        if term.shape[2] > _MOST_UNSUMMED:
            term, members = term.sum(2, keepdim=True), 1
        self._terms.append(term)
        self._weights += [weight * members] if term.shape[2] == 1 else [weight] * term.shape[2]

    def _add_surprise(self, cost: Cost) -> None:
        group, values = cost.group, self.draws.values
        log, is_closed = self._log_or_divergence(cost)
        if is_closed:  # E[−log p] = KL + H.
            key = group.targets[0].tobytes()
            self._regained[key] = self._regained.get(key, 0.0) + cost.weight
        if (claims := self.arcs.claims(group, values)) is not None:
            claims, log = aligned(claims, log)
            log = torch.where(claims, log, 0.0)
        self._add(log, cost.weight if is_closed else -cost.weight, len(group.places))
        self._logs.append(log)
        self.closed.append(is_closed)

    def _log_or_divergence(self, cost: Cost) -> tuple[Tensor, bool]:
        """The KL from the cost's partner if it has a closed form, or else log p; and which."""
        group, values = cost.group, self.draws.values
        if cost.partner not in self.draws.heads:
            return self.arcs.log_prob(group, values), False
        law = self.arcs.law(group, values.each(group.sources))
        with blaming(self.arcs.model.arcs[group.arc].name):
            head = law.head([])
            assert isinstance(head, Continuous)
            if (divergence := self.draws.heads[cost.partner].divergence(head)) is not None:
                return divergence, True
            return law.log_prob(values.each(group.targets)), False

    def _add_entropy(self, variables: Ints, source: Surprise) -> None:
        weight, needed = self.program.entropy_weight(variables)
        if (regained := self._regained.get(variables.tobytes())) is not None:
            weight, needed = weight + regained, True
        if not needed:
            return
        idle = isinstance(weight, float) and not weight
        with torch.no_grad() if idle else nullcontext(), blaming(self.program.drawer(variables[0])):
            entropy = source if isinstance(source, Tensor) else source.entropy()
            if entropy is None:
                assert isinstance(source, Continuous)
                entropy = -source.log_prob(self.draws.values[variables])
        self._add(entropy, weight, len(variables))
        self.entropies.append((variables, entropy))

    def _check_densities(self) -> None:
        """A density fitted to point masses grows without limit, and bounds nothing."""
        survey = self.program.survey
        for variables, head in self.draws.surprises:
            v = int(variables[0])
            if not isinstance(head, Continuous) or self.program.modelled.isdisjoint(
                variables.tolist()
            ):
                continue
            counts = getattr(head.distribution.support, "is_discrete", False)
            if head.is_point or (counts and not survey.is_discrete(v)):
                raise Error(
                    f"{self.program.drawer(v)} draws {survey.names([v])} from point masses, so it "
                    "has no density to bound its entropy by. Give the variable a discrete support, "
                    "or use `deterministic`."
                )

    def _counted(self, term: Entropy) -> Tensor:
        return counted(term, self.draws.values, self.mass(), self.program.survey.plate)

    def _fitted(self, term: Entropy) -> Tensor:
        values, context, parts = self.draws.values, self.draws.context, []
        for shape in self.program.ledger.shapes[term]:
            fit, targets = self.draws.fits[shape], np.array(shape.targets)
            inputs = [values.one(v) for v in shape.inputs]
            if isinstance(fit, FittedCategorical):
                parts.append(fit.head(inputs, context).log_prob(values[targets]))
            else:
                assert isinstance(fit, FittedGaussian)
                parts.append(
                    fit.log_prob([values[targets[r.targets]] for r in fit.runs], inputs, context)
                )
        first, *rest = aligned(*parts)
        return -sum(rest, first)

    def _add_inner(self, plans: Plans) -> Tensor | None:
        draws, mass = self.draws, self.mass()
        origin = np.tile(np.arange(draws.rows), draws.length)
        tabulation, _ = collapsed(self.program, draws, mass, origin)
        self.inner = tabulation.solve(plans, TOLERANCE, False, 0)
        rows = self.inner.solution.rows()
        assert rows is not None
        infinite = self.inner.solution.value == math.inf
        by_row = mass.new_tensor(rows + (math.inf if infinite else 0), dtype=torch.float64)
        self._add(by_row.reshape(mass.shape), 1.0)
        return self.inner.gradient()

    def _sum(self) -> Tensor:
        if 0 < len(self._terms) == len(self._weights) <= _MOST_CHAINED:
            pairs = zip(aligned(*self._terms), self._weights, strict=True)
            (first, weight), *rest = sorted(pairs, key=lambda pair: pair[0].requires_grad)
            total = first if weight == 1 else first * weight
            for term, weight in rest:
                total = torch.add(total, term, alpha=weight)
            return total
        terms = side_by_side(self._terms or [self.arcs.like.new_zeros(1, 1, 0)])
        return (terms * terms.new_tensor(self._weights)).sum(2, keepdim=True)

    def _mean(self) -> Tensor:
        draws, total = self.draws, self.total
        if draws.weights is None and self.masses is None:
            loss = total.mean()
        else:
            mass = self.mass()
            total = self.total = torch.where(mass > 0, tiled(total, len(mass)), 0.0)
            loss = (total * mass).sum()
        if not draws.scores or not loss.isfinite():
            return loss
        # Each draw's cost is measured against the mean of the others', which it cannot sway.
        mass, total = self.mass().detach(), filled(total.detach(), (draws.length, draws.rows, 1))
        if draws.count > 1:
            shape = -1, draws.count, draws.rows, 1
            means = (total * mass).reshape(shape).sum(0) / mass.reshape(shape).sum(0).clamp(
                min=1e-300
            )
            total = total - tiled((means.sum(0) - means) / (draws.count - 1), draws.length)
        first, *rest = aligned(*draws.scores)
        score = tiled(sum(rest, first), draws.length)
        return loss + (total * mass * (score - score.detach())).sum()


def counted(term: Entropy, values: Values, mass: Tensor, plate: bool) -> Tensor:
    given = [values.one(v) for v in term.given]
    if plate:
        given.append(torch.arange(mass.shape[1], device=mass.device)[None, :, None])
    return afresh("code", counting.surprise, [values.one(v) for v in term.targets], given, mass)
