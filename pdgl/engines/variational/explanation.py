"""The derivation of a lowered model, in its own names."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pdgl.engines.derivation import Bound, Derivation, Source, Term, by_definition, one_number
from pdgl.engines.seeds import seeded
from pdgl.engines.variational.evaluation.costs import Costs
from pdgl.engines.variational.lowering.entropies import Entropy, own
from pdgl.engines.variational.lowering.graph import Approximate, Follow
from pdgl.engines.variational.lowering.members import Group, Member, grouped
from pdgl.engines.variational.lowering.program import Weight
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.engines.variational.sampler import Sampler
from pdgl.engines.variational.tables.exact import Exact
from pdgl.ir import Model
from pdgl.ir.arrays import Ints


def of_exact(exact: Exact, model: Model) -> Derivation:
    survey = exact.survey
    stated = by_definition(model, survey.constant | survey.observed.keys())
    sources = [
        *_known(survey),
        *_optimised(survey, survey.hidden),
        *_of(survey, "stripped", exact.afterwards),
    ]
    return replace(stated, sources=tuple(sources), plate=survey.plate)


def of_program(sampler: Sampler) -> Derivation:
    """Which KL terms are closed, and which draws are reparameterised, shows only in a trial."""
    program, survey, graph = sampler.program, sampler.program.survey, sampler.program.graph
    with torch.no_grad(), seeded(0):
        trial = Costs(program, sampler.draws(sampler.context, 2 if graph.is_sampled else 1), {})
    terms, regained = [], dict[bytes, Weight]()
    for cost, closed in zip(program.costs, trial.closed, strict=True):
        term = _term(survey, cost.group, cost.weight, "surprise")
        if closed:
            key = cost.group.targets[0].tobytes()
            regained[key] = regained.get(key, 0.0) + cost.weight
            term = replace(term, kind="divergence", guide=program.drawer(cost.group.targets[0][0]))
        terms.append(term)
    for variables, _ in trial.draws.surprises:
        weight = program.entropy_weight(variables)[0] + regained.get(variables.tobytes(), 0.0)
        terms += _own_terms(sampler, variables, weight)
    terms += [_entropy(survey, term, weight) for term, weight in program.extras.items()]
    terms += _inner_terms(survey, program.inner, graph.collapsed)

    bounds = [
        Bound(
            _entropy(survey, Entropy("counted", taken.targets, taken.given), taken.weight),
            tuple(_entropy(survey, term, sign * taken.weight) for sign, term in taken.terms),
            taken.reason,
        )
        for taken in program.ledger.bounds
    ]
    sources = [*_known(survey), *_drawn(sampler, trial), *_optimised(survey, graph.collapsed)]
    return Derivation(
        "direct" if program.is_exact else "variational",
        program.is_exact,
        survey.gamma,
        tuple(term for term in terms if term.weight != 0),
        (*sources, *_of(survey, "stripped", survey.stripped)),
        tuple(_entropy(survey, term, 1.0) for term in program.ledger.cancelled),
        tuple(bounds),
        survey.plate,
    )


def _names(survey: Survey, variables: Iterable[int]) -> tuple[str, ...]:
    return tuple(survey.model.variables[v].name for v in variables)


def _term(survey: Survey, group: Group, weight: Weight, kind: Any) -> Term:
    targets, sources = (
        _names(survey, (c[0] for c in end)) for end in (group.targets, group.sources)
    )
    name = survey.model.arcs[group.arc].name
    return Term(one_number(weight), kind, targets, sources, name, members=len(group.places))


def _entropy(survey: Survey, term: Entropy, weight: Weight) -> Term:
    ends = _names(survey, term.targets), _names(survey, term.given)
    return Term(one_number(weight), "auxiliary" if term.how == "fitted" else "entropy", *ends)


def _own_terms(sampler: Sampler, variables: Ints, weight: Weight) -> list[Term]:
    survey, graph = sampler.program.survey, sampler.program.graph
    if len(variables) > 3 and one_number(weight) is not None:
        return [replace(_entropy(survey, own(graph, variables[0]), weight), members=len(variables))]
    weights = np.broadcast_to(weight, (len(np.atleast_2d(weight)), len(variables))).T
    return [
        _entropy(survey, own(graph, v), w) for v, w in zip(variables.tolist(), weights, strict=True)
    ]


def _inner_terms(survey: Survey, members: list[Member], collapsed: set[int]) -> Iterator[Term]:
    for group in grouped(members):
        alike = [member for member in members if member.arc == group.arc]
        yield _term(survey, group, np.array([m.weight for m in alike]), "surprise")
        if not collapsed.isdisjoint(alike[0].targets):
            yield _term(survey, group, -np.array([m.curvature for m in alike]), "entropy")
    if collapsed:
        given = {v for member in members for v in member.scope} - collapsed - survey.constant
        yield Term(
            -survey.gamma,
            "entropy",
            _names(survey, sorted(collapsed)),
            _names(survey, sorted(given)),
        )


def _source(survey: Survey, method: Any, group: Group) -> Source:
    targets, sources = (
        _names(survey, dict.fromkeys(v for c in end for v in c.tolist()))
        for end in (group.targets, group.sources)
    )
    return Source(method, targets, sources, survey.model.arcs[group.arc].name)


def _of(survey: Survey, method: Any, members: Sequence[Member]) -> list[Source]:
    return [_source(survey, method, group) for group in grouped(list(members))]


def _known(survey: Survey) -> Iterator[Source]:
    for i in survey.observations:
        arc = survey.model.arcs[i]
        yield Source("observed", _names(survey, arc.targets[0]), (), arc.name)
    yield from _of(survey, "computed", [member for level in survey.computed for member in level])


def _optimised(survey: Survey, variables: set[int]) -> list[Source]:
    return [Source("optimised", _names(survey, sorted(variables)))] if variables else []


def _drawn(sampler: Sampler, trial: Costs) -> Iterator[Source]:
    survey, graph = sampler.program.survey, sampler.program.graph
    for number, step in enumerate(graph.steps):
        if not isinstance(step, Follow | Approximate):
            continue
        first = int(step.group.targets[0][0]) if isinstance(step, Follow) else step.shape.targets[0]
        head, method = trial.draws.heads.get(number), "reparameterised"
        if first in graph.certain or first in graph.enumerated:
            method = "computed" if first in graph.certain else "enumerated"
        elif (
            first in graph.scored
            or not survey.is_real(first)
            or (head and not head.distribution.has_rsample)
        ):
            method = "scored"
        if isinstance(step, Follow):
            yield _source(survey, method, step.group)
        else:
            given = set[int]().union(*(graph.parents[v] for v in step.shape.targets))
            owner = None if step.owner is None else survey.model.arcs[step.owner].name
            targets, sources = (
                _names(survey, v)
                for v in (step.shape.targets, sorted(given.difference(step.shape.targets)))
            )
            yield Source(method, targets, sources, owner)  # type: ignore[arg-type]
