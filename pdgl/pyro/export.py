"""`to_pyro`: a model and a guide whose ELBO loss is the bound, summed over rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyro
from pyro.distributions import ImproperUniform
from torch import Tensor

from pdgl import ir
from pdgl.dsl.arguments import checked_gamma
from pdgl.dsl.attention import attended
from pdgl.dsl.bridge import differentiable, value_of
from pdgl.dsl.data import Data, Points
from pdgl.dsl.foci import Keys, as_mask
from pdgl.dsl.pdg import PDG, as_model
from pdgl.dsl.selection import Selection
from pdgl.dsl.tabular import Tabular
from pdgl.dsl.variables import Var
from pdgl.dsl.weights import is_constant
from pdgl.engines import TOLERANCE, Sampling
from pdgl.engines.variational.evaluation.costs import Costs
from pdgl.engines.variational.evaluation.cpds import Arcs
from pdgl.engines.variational.evaluation.heads import Finite
from pdgl.engines.variational.evaluation.values import filled
from pdgl.engines.variational.guides.fitted import Context
from pdgl.engines.variational.lowering.datasets import data_sets, rows_of
from pdgl.engines.variational.lowering.graph import Approximate, Follow, Step
from pdgl.engines.variational.lowering.program import Program, Weight
from pdgl.engines.variational.plan import GeneralPlan
from pdgl.engines.variational.sampler import Sampler
from pdgl.engines.variational.tables.exact import Exact
from pdgl.engines.variational.tables.tabulation import with_slope
from pdgl.ir import Error
from pdgl.ir.checks import check_rows
from pdgl.ir.cpds import row_masses
from pdgl.ir.errors import suggestion
from pdgl.pyro.emitting import Emitter, support_of
from pdgl.pyro.story import Improper, Story, follow

Callables = tuple[Callable[..., None], Callable[..., None]]


def to_pyro(model: PDG, attend: Keys | None = None, gamma: float | None = None) -> Callables:
    """A Pyro model and guide, with a site for each variable. Their ELBO loss is the model's bound,
    times its number of rows.

    The parameters stay the model's own: each call registers those that require a gradient, and the
    automatic guides'. Both take replacement rows by arc name, or None to predict that data.
    """
    exported = _Export(as_model(model), attend, checked_gamma(gamma))
    _Call(exported, {}, batched=True)  # A model that cannot be lowered is refused now.
    follows_guide = False

    def pyro_model(**rows: Any) -> None:
        nonlocal follows_guide
        batched, follows_guide = follows_guide, False
        _Call(exported, rows, batched).model()
        for batch in model.layout.batches.values() if batched and not rows else ():
            batch.advance()

    def pyro_guide(**rows: Any) -> None:
        nonlocal follows_guide
        follows_guide = pyro.poutine.get_mask() is not False
        predicts_data = not follows_guide and any(found is None for found in rows.values())
        trained = _Call(exported, {}, False) if predicts_data else None
        _Call(exported, rows, follows_guide).guide(trained)

    return pyro_model, pyro_guide


class _Export:
    def __init__(self, pdg: PDG, attend: Keys | None, gamma: float | None) -> None:
        self.pdg, self._mask = pdg, None if attend is None else as_mask(attend)
        self._gamma = pdg.layout.resolved_gamma(gamma)
        self.plans: dict[Any, GeneralPlan] = {}
        self.stories: dict[Exact | Program, tuple[Story, Program | None]] = {}
        self._selections: dict[bool, Selection] = {}

    def selection(self, batched: bool) -> Selection:
        """It is kept, unless tensors or functions give confidences or attention."""
        layout, mask, kept = self.pdg.layout, self._mask, self._selections.get(batched)
        arcs = attended(layout, mask, self._gamma) if kept is None else kept.arcs
        for arc in arcs:
            weights = arc.beta, arc.alpha, arc.cpd.weights if isinstance(arc.cpd, Data) else None
            if any(getattr(weight, "requires_grad", False) for weight in weights):
                raise Error(f"Pyro's scales take no gradient, so detach the weights of {arc.name}.")
        if kept is not None:
            return kept
        selection = Selection(arcs, self._gamma, layout, layout, batched=batched)
        is_live = any(isinstance(c, Tensor) for arc in arcs for c in (arc.beta, arc.alpha))
        if not is_live and all(
            map(is_constant, mask.values() if isinstance(mask, Mapping) else ())
        ):
            self._selections[batched] = selection
        return selection


class _Call:
    """One call of the model or the guide."""

    def __init__(self, export: _Export, rows: Mapping[str, Any], batched: bool) -> None:
        self.pdg, data = export.pdg, [arc.name for arc in export.pdg.layout.data]
        if unknown := [name for name in rows if name not in data]:
            raise Error(f"No data arc is called {unknown[0]!r}. {suggestion(unknown[0], data)}")
        self.selection = export.selection(batched)
        self.lowered = _with_rows(self.selection.lower(), rows)
        self.sets = data_sets(self.lowered)
        absent = frozenset(name for name, found in rows.items() if found is None)
        plan = export.plans.setdefault(absent, GeneralPlan(None, branch=False))
        sampling = Sampling("step", 1, 0, self.pdg.guides)
        self.route, self.plans = plan.route(self.lowered, self.sets, sampling)
        if self.route not in export.stories:
            # Guides fit better where they can enumerate, and learn which states are forbidden.
            if isinstance(self.route, Program) and self.route.shapes:
                GeneralPlan(None).solve(self.lowered, sampling=sampling)
            story = Story(self.route)
            rest = self.route.without(story.told) if isinstance(self.route, Program) else None
            export.stories = {self.route: (story, rest), **dict(list(export.stories.items())[:3])}
        self.story, self.rest = export.stories[self.route]
        self.sampler = None
        if isinstance(self.route, Program):
            self.sampler = Sampler(self.route, self.lowered, self.sets, sampling, self.plans)
            self.sampler.prepare()

    def guide(self, trained: "_Call | None") -> None:
        """To predict data, shared variables come from the guide that was `trained` with it."""
        emitter = self._emitter(self.story.guide_scales)
        if trained is None:
            emitter.take(self._steps(None))
        else:
            emitter.fits = {**emitter.fits, **(trained.sampler.fits if trained.sampler else {})}
            emitter.take([*trained._steps(shared=True), *self._steps(shared=False)])

    def _steps(self, shared: bool | None) -> Iterator[Step]:
        """The guide's steps, a member at a time: all, or those of shared variables, or the rest."""
        if not isinstance(self.route, Program):
            return
        hard = {member[:2]: member for member in self.route.graph.hard}
        for step in self.route.graph.steps:
            first: Any = step.group.targets[0] if isinstance(step, Follow) else None
            first = step.shape.targets if isinstance(step, Approximate) else first
            if shared in (None, first is not None and self.route.survey.is_shared(first[0])):
                if isinstance(step, Follow):
                    yield from (follow(hard[step.group.arc, place]) for place in step.group.places)
                else:
                    yield step

    def model(self) -> None:
        """Under a mask of False, as in `Predictive`, what is summed out is drawn from its arcs."""
        story, predicting = self.story, pyro.poutine.get_mask() is False
        emitter, survey = self._emitter(story.model_scales), story.survey
        emitter.unobserved = set() if predicting else story.summed
        for v in sorted(survey.touched.difference(story.summed, story.guide_scales)):
            if survey.observed.get(v, 0) == 0 and v not in story.given:
                emitter.observations[v] = emitter.values.one(v)
        for v in sorted(story.given.difference(data.index for data in self.sets)):
            emitter.record(v)
        for step in story.steps:
            if isinstance(step, Improper):
                _draw_improper(emitter, step.variable)
                continue
            emitter.take([step])
            if isinstance(step, Follow) and isinstance(
                self.lowered.arcs[step.group.arc].cpd, ir.Deterministic
            ):
                for column in step.group.targets:
                    emitter.record(int(column[0]))
        if not predicting:
            self._add_rest(emitter)

    def _emitter(self, scales: dict[int, Weight]) -> Emitter:
        fits = self.sampler.fits if self.sampler else {}
        named: list[tuple[str, Tensor]] = [
            (name, p) for name, p in self.pdg.named_parameters() if p.requires_grad
        ]
        named += [(f"guide:{s.key}", f.parameters) for s, f in fits.items()]
        for name, parameter in named:
            _register(f"pdgl.{name}", parameter)
        arcs = Arcs(self.lowered)
        for i, arc in enumerate(self.selection.arcs):
            if isinstance(arc.cpd, Tabular) and arc.cpd.needs_gradient():
                arcs.leaves[i] = arc.cpd.log_tensor(arc).to(arcs.like)
        context = self.sampler.context if self.sampler else Context()
        emitter = Emitter(self.story.survey, arcs, self.sets, fits, context, 1)
        masses = row_masses(rows_of(self.lowered, self.sets[0])) if self.sets else np.ones(1)
        emitter.begin(scales, masses * (self.sets[0].part.weight if self.sets else 1))
        if isinstance(self.route, Program):
            emitter.scored = self.route.graph.scored
        emitter.observe()
        return emitter

    def _add_rest(self, emitter: Emitter) -> None:
        """One factor for all the costs that no site holds."""
        if isinstance(self.route, Exact):
            live = differentiable(self.selection.arcs)
            solution = self.route.solve(self.lowered, self.plans, TOLERANCE, bool(live), 0)
            total = value_of(solution, self.selection.arcs, live).reshape(1, 1, 1)
        else:
            assert self.rest is not None
            if not (self.rest.costs or self.rest.extras or self.rest.graph.collapsed):
                return
            emitter.surprises, emitter.heads, emitter.scores = [], {}, []
            costs = Costs(self.rest, emitter, self.plans)
            total = (
                costs.total if costs.inner_gradient is None else costs.total + costs.inner_gradient
            )
            for i, log in emitter.arcs.leaves.items() if costs.inner else ():
                assert costs.inner is not None
                total = total + with_slope(log, partial(costs.inner.by_parameter, "slope", i))
        shape = (*emitter.outer, emitter.rows) if self.sets else emitter.outer
        with emitter.weighted(1.0, True):
            pyro.factor(
                "(other costs)", -filled(total, (emitter.count, emitter.rows, 1)).reshape(shape)
            )


def _draw_improper(emitter: Emitter, v: int) -> None:
    variable, column = emitter.arcs.model.variables[v], np.array([v])
    if variable.space is None:
        log = emitter.arcs.like.new_zeros(1, 1, 1, len(variable.states)).log_softmax(3)
        emitter.values[column] = emitter.draw(column, Finite(log), emitter.batch(column))
    else:
        flat = ImproperUniform(support_of(variable), (), variable.space.shape)
        emitter.values[column] = emitter.sample(v, flat)


def _register(name: str, parameter: Tensor) -> None:
    """The store keeps the first tensor of a name, which may be another model's."""
    store = pyro.get_param_store()
    if name in store and store[name].unconstrained() is not parameter:
        del store[name]
    pyro.param(name, parameter)


def _with_rows(model: ir.Model, replacements: Mapping[str, Any]) -> ir.Model:
    variables, arcs = list(model.variables), list(model.arcs)
    for i, arc in enumerate(arcs):
        if isinstance(arc.cpd, ir.Rows) and (given := replacements.get(arc.name)) is not None:
            index, data = arc.sources[0, 0], Points if arc.cpd.plate else Data
            targets = [Var.from_ir(variables[v]) for v in arc.targets[0]]
            rows = (data(given, name=arc.name) >> targets).to_ir().arcs[0].cpd
            assert isinstance(rows, ir.Rows)
            count = len(rows.cells)
            variables[index] = ir.Variable(variables[index].name, ir.Numbered(count))
            arcs[i] = replace(arc, cpd=replace(rows, part=ir.Part(None, count, count)))
    for i, arc in enumerate(arcs):
        if isinstance(arc.cpd, ir.Rows) and replacements.get(arc.name, ...) is None:
            cells = np.zeros((len(variables[arc.sources[0, 0]].states), 0), dtype=np.int64)
            arcs[i] = replace(
                arc, cpd=ir.Rows(cells, None, arc.cpd.plate), targets=arc.targets[:, :0]
            )
    if replacements:
        check_rows(model := replace(model, variables=tuple(variables), arcs=tuple(arcs)))
    return model
