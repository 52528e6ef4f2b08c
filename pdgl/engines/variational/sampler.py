"""One solve of a program: its guides, fitted where they need it, and its draws."""

import math
from contextlib import nullcontext, suppress
from dataclasses import replace

import torch
from torch import Tensor

from pdgl.engines.interface import Sampling
from pdgl.engines.replay.afresh import afresh
from pdgl.engines.seeds import seeded
from pdgl.engines.variational.draw_counts import draw_count, paired
from pdgl.engines.variational.evaluation.costs import Costs
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.draws import Draws
from pdgl.engines.variational.evaluation.values import like_or_double
from pdgl.engines.variational.fitting import QUICK, ROUGH, THOROUGH, Effort, fit
from pdgl.engines.variational.guides.categorical import FittedCategorical
from pdgl.engines.variational.guides.fitted import Context, Fitted
from pdgl.engines.variational.guides.gaussian import FittedGaussian
from pdgl.engines.variational.guides.learner import Learner
from pdgl.engines.variational.lowering.datasets import DataSet, data_sets, rows_of
from pdgl.engines.variational.lowering.graph import Approximate
from pdgl.engines.variational.lowering.program import Program
from pdgl.engines.variational.lowering.shapes import Shape
from pdgl.engines.variational.tables.tabulation import Plans
from pdgl.ir import Error, Model

_REACHES_OF_STARTS, _FEW_DRAWS = (1, 1, 3, 3, 9, 9), 16


class Sampler:
    def __init__(
        self, program: Program, model: Model, sets: list[DataSet], sampling: Sampling, plans: Plans
    ) -> None:
        self.program, self.model, self.sets = program, model, sets
        self.sampling, self.plans, self.like = sampling, plans, like_or_double(model.like)
        self.rows = len(rows_of(model, sets[0])[0].cells) if sets else 1
        self.fits = {shape: self._fit_of(shape) for shape in program.shapes}
        self.context = Context()
        if sets and sets[0].part.places is not None and any(shape.rows for shape in self.fits):
            self.context = Context(afresh("rows", _places, model)[0])

    def solve(self, slopes: bool) -> tuple[Costs, Learner | None]:
        sampling, learner = self.sampling, self.prepare()
        count = draw_count(self.program, self.rows, sampling.purpose, sampling.draws)
        context = replace(self.context, matched=sampling.purpose == "settle")
        with seeded(sampling.seed):
            draws = self.draws(context, count, slopes)
            return Costs(self.program, draws, self.plans), learner

    def prepare(self) -> Learner | None:
        """Fit the guides that need it, and track the gradients of those that are to learn."""
        if not self.fits:
            return None
        owners = {s.shape: s.owner for s in self.program.graph.steps if isinstance(s, Approximate)}
        free = [shape for shape in self.fits if owners.get(shape) not in self.sampling.held]
        reporting = self.sampling.purpose == "report"
        for shape in (s for s in owners if not (self.sampling.refit or s.rows)):
            if self.fits[shape].is_new:
                raise Error(
                    f"The guide of {self.program.survey.names(shape.targets)} needs all the rows, "
                    "and a DataLoader gives a batch. Train it first: run(m, Focus(), steps=1000)."
                )
            free.remove(shape)
        if stale := [s for s, fit in self.fits.items() if fit.is_new or (reporting and s in free)]:
            self._fit(stale)
        learning = [] if reporting else free
        afresh("aside", self._track, learning)
        if not learning:
            return None
        return Learner(
            [self.fits[s] for s in learning], list(map(owners.get, learning)), self.context
        )

    def draws(self, context: Context, count: int, slopes: bool = False) -> Draws:
        survey, arcs = self.program.survey, Arcs(self.model, slopes)
        draws = Draws(survey, arcs, self.sets, self.fits, context, count, self.program.recipes)
        draws.scored = self.program.graph.scored
        draws.observe()
        draws.take(self.program.graph.steps)
        return draws

    def _fit_of(self, shape: Shape) -> Fitted:
        guides = self.sampling.guides
        if not isinstance(stored := guides.get(shape.key), Fitted):
            guides[shape.key] = self._new(shape)
            if stored is not None:
                guides[shape.key].restore(stored)
        guides[shape.key].to(self.like.device)
        return guides[shape.key]

    def _new(self, shape: Shape) -> Fitted:
        is_real = self.model.variables[shape.targets[0]].space is not None
        made = (FittedGaussian if is_real else FittedCategorical)(shape, self.model.variables)
        made.to(self.like.device)
        return made

    def _track(self, shapes: list[Shape]) -> None:
        for shape, found in self.fits.items():
            found.parameters.requires_grad_(shape in shapes)

    def _fit(self, shapes: list[Shape]) -> None:
        count, rough = draw_count(self.program, self.rows, "settle"), paired(_FEW_DRAWS, self.fits)
        with torch.enable_grad(), seeded((self.sampling.seed or 0) + 1):
            if new := [shape for shape in shapes if self.fits[shape].is_new]:
                self._start(new, min(count, rough), worthwhile=count >= 4 * rough)
            self._descend(shapes, count, THOROUGH if self.sampling.purpose == "report" else QUICK)
        for shape in shapes:
            if self.fits[shape].diverged():
                del self.sampling.guides[shape.key]
                raise self.program.unbounded(shape.targets, "spreads or drifts")

    def _start(self, shapes: list[Shape], count: int, worthwhile: bool) -> None:
        """A rough fit on a few draws. Beside hidden finite variables, as in a mixture, reals have
        local optima, so the best of several random starts is kept."""
        survey, best = self.program.survey, (math.inf, dict[Shape, Fitted]())
        common = any(survey.is_real(shape.targets[0]) and not shape.rows for shape in shapes)
        several = common and not all(map(survey.is_real, survey.hidden))
        for reach in _REACHES_OF_STARTS[: None if several else 1]:
            self.fits.update((shape, self._new(shape)) for shape in shapes)
            for shape in shapes:
                self.fits[shape].scatter(reach)
            value = math.inf
            with suppress(Error) if best[1] else nullcontext():  # A far start may overflow.
                value = self._descend(shapes, count, ROUGH) if worthwhile or several else 0.0
            if value < best[0] or not best[1]:
                best = value, {shape: self.fits[shape] for shape in shapes}
        self.fits.update(best[1])
        self.sampling.guides.update((shape.key, found) for shape, found in best[1].items())

    def _descend(self, shapes: list[Shape], count: int, effort: Effort) -> float:
        def evaluate(context: Context, fixed: bool) -> Costs:
            with seeded((self.sampling.seed or 0) + 2 if fixed else None):
                draws = self.draws(context, count if fixed else min(count, 2 * _FEW_DRAWS))
                return Costs(self.program, draws, self.plans)

        self._track(shapes)
        return fit([self.fits[shape] for shape in shapes], evaluate, self.context, effort)


def _places(model: Model) -> Tensor:
    """Of the rows at hand, among all the rows of the first data set, by [1, row]."""
    places = data_sets(model)[0].part.places
    assert places is not None
    return Arcs(model).states(places[None])
