"""The total cost of some draws, whose mean is the bound."""

import math
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.interface import TOLERANCE
from pdgl.engines.variational.evaluation import counting
from pdgl.engines.variational.evaluation.draws import Draws
from pdgl.engines.variational.evaluation.heads import Continuous
from pdgl.engines.variational.evaluation.laws import Product, blaming
from pdgl.engines.variational.evaluation.values import Values, aligned, filled, tiled
from pdgl.engines.variational.guides.categorical import FittedCategorical
from pdgl.engines.variational.guides.gaussian import FittedGaussian
from pdgl.engines.variational.lowering.datasets import rows_of
from pdgl.engines.variational.lowering.entropies import Entropy
from pdgl.engines.variational.lowering.program import Cost, Program, Weight
from pdgl.engines.variational.tables.collapsing import collapsed
from pdgl.engines.variational.tables.tabulation import Plans, Tabulated
from pdgl.ir import Error, Potential
from pdgl.ir.arrays import Ints
from pdgl.ir.cpds import row_masses


class Costs:
    """Each term is kept by [draw, row, member], without its gradient, for the statistics.

    `total` is their weighted sum by [draw, row, 1], and `loss` its mean, with an unbiased gradient.
    With `slopes`, `log_masses` is a leaf for the weights of the rows.
    """

    def __init__(self, program: Program, draws: Draws, plans: Plans, slopes: bool = False) -> None:
        self.draws, self.program, self.arcs = draws, program, draws.arcs
        self.surprises: list[Tensor] = []
        """−log p for each of the program's costs. Where `closed`, it is the KL from the guide."""
        self.closed: list[bool] = []
        self.entropies: list[tuple[Ints, Tensor]] = []
        self.extras: dict[Entropy, Tensor] = {}
        self.inner: Tabulated | None = None
        self.log_masses: Tensor | None = None
        self._terms: list[Tensor] = []
        self._regained: dict[bytes, Weight] = {}

        self.masses = self._row_masses(slopes)
        for cost in self.program.costs:
            self._add_surprise(cost)
        for variables, surprise in draws.surprises:
            self._add_entropy(variables, surprise)
        for term, weight in self.program.extras.items():
            found = self._counted(term) if term.how == "counted" else self._fitted(term)
            self._add(found, weight if isinstance(weight, float) else weight[:, None])
            self.extras[term] = found.detach()
        self.inner_gradient = self._add_inner(plans) if self.program.graph.collapsed else None
        first, *rest = aligned(*self._terms) or [self.arcs.like.new_zeros(1, 1, 1)]
        self.total = sum(rest, first)
        self.loss = self._mean()
        if self.inner_gradient is not None:
            self.loss = self.loss + self.inner_gradient

    def mass(self) -> Tensor:
        """The probability of each [draw, row, 1], which sums to 1."""
        draws, like = self.draws, self.arcs.like
        mass = like.new_full((1, 1, 1), 1 / draws.rows) if self.masses is None else self.masses
        mass = mass if draws.weights is None else mass * draws.weights
        return filled(mass / draws.count, (draws.length, draws.rows, 1))

    def detached(self) -> "Costs":
        """Let go of the autograd graph and the distributions, and keep what statistics need."""
        draws = self.draws
        draws.values.blocks = [block.detach() for block in draws.values.blocks]
        draws.weights, self.masses = (
            t if t is None else t.detach() for t in (draws.weights, self.masses)
        )
        draws.heads, draws.surprises, draws.scores, self._terms = {}, [], [], []
        self.total, self.loss, self.inner_gradient = self.total.detach(), self.loss.detach(), None
        return self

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

    def _row_masses(self, slopes: bool) -> Tensor | None:
        parts = rows_of(self.arcs.model, self.draws.sets[0]) if self.draws.sets else []
        if all(part.weights is None for part in parts):
            return None
        masses = self.arcs.tensor(row_masses(parts))
        if slopes:
            self.log_masses = masses.log().requires_grad_()
            masses = self.log_masses.exp()
        return masses[None, :, None]

    def _weighted(self, term: Tensor, weight: Weight) -> Tensor:
        if isinstance(weight, float):
            return term if weight == 1 else term * weight if weight else torch.zeros_like(term)
        weights = term.new_tensor(weight)
        return torch.where(weights == 0, 0.0, term) * weights

    def _add(self, term: Tensor, weight: Weight, members: int = 1) -> None:
        if isinstance(weight, float) and not weight:
            return
        term = self._weighted(term, weight)
        if term.shape[2] > 1:
            term = term.sum(2, keepdim=True)
        elif members > 1:
            term = term * members
        self._terms.append(term)

    def _add_surprise(self, cost: Cost) -> None:
        group, values, arc = cost.group, self.draws.values, self.arcs.model.arcs[cost.group.arc]
        sources, closed = values.each(group.sources), None
        if isinstance(arc.cpd, Potential):
            surprise = -self.arcs.log_potential(group, sources + values.each(group.targets))
        else:
            law = self.arcs.law(group, sources)
            with blaming(arc.name):
                if cost.partner in self.draws.heads and isinstance(law, Product):
                    assert isinstance(law.heads[0], Continuous)
                    closed = self.draws.heads[cost.partner].divergence(law.heads[0])
                surprise = -law.log_prob(values.each(group.targets)) if closed is None else closed
        if closed is not None:  # E[−log p] = KL + H.
            key = group.targets[0].tobytes()
            self._regained[key] = self._regained.get(key, 0.0) + cost.weight
        if (claims := self.arcs.claims(group, values)) is not None:
            claims, surprise = aligned(claims, surprise)
            surprise = torch.where(claims, surprise, 0.0)
        self._add(surprise, cost.weight, len(group.places))
        self.surprises.append(surprise.detach())
        self.closed.append(closed is not None)

    def _add_entropy(self, variables: Ints, source: object) -> None:
        weight, needed = self.program.entropy_weight(variables)
        if (regained := self._regained.get(variables.tobytes())) is not None:
            weight, needed = weight + regained, True
        if not needed:
            return
        idle = isinstance(weight, float) and not weight
        with torch.no_grad() if idle else nullcontext(), blaming(self.program.drawer(variables[0])):
            entropy = source if isinstance(source, Tensor) else source.entropy()  # type: ignore[attr-defined]
            if entropy is None:
                entropy = -source.log_prob(self.draws.values[variables])  # type: ignore[attr-defined]
        self._add(entropy, weight, len(variables))
        self.entropies.append((variables, entropy.detach()))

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
        self._terms.append(
            mass.new_tensor(rows + (math.inf if infinite else 0), dtype=torch.float64).reshape(
                mass.shape
            )
        )
        return self.inner.gradient()

    def _mean(self) -> Tensor:
        draws, total = self.draws, self.total
        if draws.weights is None and self.masses is None:
            loss = total.mean()
        else:
            mass = self.mass()
            total = self.total = torch.where(mass > 0, tiled(total, len(mass)), 0.0)
            loss = (total * mass).sum()
        if not draws.scores:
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
    return counting.surprise([values.one(v) for v in term.targets], given, mass)
