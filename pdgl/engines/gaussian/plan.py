"""The entry point for models that are not plain tables: exactly if linear-Gaussian, or else as
the variational engine sees fit."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from pdgl.engines.derivation import Derivation
from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.gaussian import limits
from pdgl.engines.gaussian.explanation import derivation_of
from pdgl.engines.gaussian.optimum import Effort, Optimum
from pdgl.engines.gaussian.outline import NotGaussian, Outline, check_confidences
from pdgl.engines.gaussian.reading import Reading
from pdgl.engines.gaussian.solution import GaussianSolution
from pdgl.engines.interface import TOLERANCE, Sampling, Solution
from pdgl.engines.recent import Recent
from pdgl.engines.variational.certain import is_certain
from pdgl.engines.variational.lowering.datasets import DataSet, data_sets
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.engines.variational.plan import GeneralPlan, structure_of
from pdgl.ir import Arc, Error, Model, Rows
from pdgl.ir.arrays import Bools, Ints
from pdgl.ir.errors import listed

Answer = TypeVar("Answer")


class GaussianPlan:
    """See `pdgl.engines.interface.Plan`. Unless `forced`, it passes on what it cannot take."""

    def __init__(self, forced: bool) -> None:
        self._forced, self._general, self._rest = forced, GeneralPlan(None), GeneralPlan(None)
        self._outlines: dict[Hashable, Outline | None] = {}
        self._takes = Recent[bool]()

    def solve(
        self,
        model: Model,
        tol: float = TOLERANCE,
        *,
        precise: bool = False,
        seed: int = 0,
        sampling: Sampling | None = None,
    ) -> Solution:
        def exactly(reading: Reading, optimum: Optimum, most_work: float) -> Solution:
            effort = Effort(tol, precise, most_work)
            if optimum.is_possible:
                optimum.solve(effort)
            if optimum.is_possible and not optimum.covariance.is_met:
                raise Error(
                    f"The hard arcs {_arcs_of(reading, optimum, optimum.system.hard)} hold "
                    "together only barely, if at all: they differ by rounding, or leave a variable "
                    "no spread. Give one of them a finite beta, or state more digits."
                )
            rest = _rest_of(model, reading.outline)
            return GaussianSolution(
                reading, optimum, effort, lambda: self._rest.solve(rest, tol / 4, precise=precise)
            )

        if sampling is not None and sampling.scored and not self._forced:
            if (found := self._general.certain(model, data_sets(model), sampling, tol)) is not None:
                return found
            sampling = replace(sampling, scored={})
        return self._attempt(model, sampling, exactly) or self._general.solve(
            model, tol, precise=precise, seed=seed, sampling=sampling
        )

    def derivation(self, model: Model, sampling: Sampling | None = None) -> Derivation:
        def exactly(reading: Reading, optimum: Optimum, most_work: float) -> Derivation:
            optimum.check_work(most_work)
            return derivation_of(reading)

        with torch.no_grad():
            found = self._attempt(model, sampling, exactly)
        return found or self._general.derivation(model, sampling)

    def _attempt(
        self,
        model: Model,
        sampling: Sampling | None,
        answer: Callable[[Reading, Optimum, float], Answer],
    ) -> Answer | None:
        sampling, sets = sampling or Sampling(), data_sets(model)
        outline = self._outline(model, sets)
        if outline is None:
            return None
        hard = (np.max(model.arcs[i].beta) == math.inf for i in outline.varying)
        if not (self._forced or outline.hidden.any() or any(hard)):  # F has only to be evaluated.
            return None
        key = structure_of(model, sets), sampling.purpose
        # If nothing hidden bears on the value, a step's closed forms need the other engine.
        if not self._takes.recall(
            key,
            lambda: (
                sampling.purpose == "report"
                or (not is_certain(model, sets, {}) and Survey(model).hides_reals)
            ),
        ):
            return None
        most_work = limits.NEWTON_WORK["forced" if self._forced else sampling.purpose]
        try:
            check_confidences(model, outline)
            with shielded():
                reading = Reading(model, outline, sets[0] if sets else None)
                return answer(reading, _optimum(reading), most_work)
        except (NotGaussian, limits.TooLarge):
            if self._forced:
                raise
            self._takes[key] = False
            return None

    def _outline(self, model: Model, sets: list[DataSet]) -> Outline | None:
        key = tuple([(frozenset(data.partial), data.hard, data.part.total) for data in sets])
        if key not in self._outlines:
            try:
                self._outlines = {key: Outline(model, sets)}
            except NotGaussian:
                if self._forced:
                    raise
                self._outlines = {key: None}
        return self._outlines[key]


def location_of(solution: Solution) -> dict[str, float]:
    """A model with nothing hidden went to another engine, so it is solved again here."""
    if not isinstance(solution, GaussianSolution):
        with suppress(NotGaussian, limits.TooLarge), torch.no_grad():
            solution = GaussianPlan(forced=True).solve(solution.model)
    return solution.location() if isinstance(solution, GaussianSolution) else {}


def _optimum(reading: Reading) -> Optimum:
    model, data = reading.model, reading.data
    optimum = Optimum(reading.system, float(model.effective_gamma))
    if data and not data.plate and (len(optimum.curved.line) or optimum.system.hard.any()):
        raise NotGaussian("under Data, each arc into a hidden number needs beta = gamma·alpha")
    if optimum.gamma and optimum.is_possible and len(optimum.coordinates.pinned):
        numbers = np.flatnonzero(optimum.core.numbers)[optimum.coordinates.free_direction != 0]
        loose = np.unique(reading.variable_of[numbers])
        arcs = [a for a in model.arcs if np.isin(np.hstack([a.sources, a.targets]), loose).any()]
        raise Error(
            f"The inconsistency has no finite minimum: under {listed(arc.name for arc in arcs)}, "
            f"{listed(model.variables[v].name for v in loose)} can spread without limit, and "
            f"gamma {optimum.gamma:g} rewards that. Add a prior or a Point, or use gamma 0."
        )
    if optimum.gamma and optimum.is_possible and len(twice := optimum.coordinates.exact.rescaled()):
        lines = np.flatnonzero(optimum.system.exact)[twice]
        raise Error(
            f"The exact arcs {_arcs_of(reading, optimum, lines)} state one constraint twice, in "
            "different units, so the entropy has no one value. Drop one, or use gamma 0."
        )
    return optimum


def _arcs_of(reading: Reading, optimum: Optimum, lines: Ints | Bools) -> str:
    """The names of the arcs that have these lines of the core."""
    at = np.flatnonzero(optimum.core.lines)[lines]
    spans = ((reading.model.arcs[i].name, span.lines) for i, span in reading.spans.items())
    return listed(name for name, own in spans if ((own.start <= at) & (at < own.stop)).any())


def _rest_of(model: Model, outline: Outline) -> Model:
    """The arcs that touch nothing hidden. None reads a column with gaps, so 0 fills those."""

    def filled(arc: Arc) -> Arc:
        if not isinstance(rows := arc.cpd, Rows) or all(reals.complete for reals in rows.reals):
            return arc
        reals = (
            r._replace(values=torch.as_tensor(r.values).nan_to_num(), complete=True)
            for r in rows.reals
        )
        return replace(arc, cpd=replace(rows, reals=tuple(reals)))

    return replace(
        model,
        arcs=tuple(filled(model.arcs[i]) for i in outline.others),
        gamma=model.effective_gamma,
    )
