"""A model as a file can hold it: each function becomes a formula, or else an extern."""

import inspect
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor
from torch.distributions import Independent

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.distributions import classes, keywords_of
from pdgl.dsl.fixed import Fixed
from pdgl.dsl.formulas import KINDS, Formula
from pdgl.dsl.functional import Functional
from pdgl.dsl.gaussians import Gaussian
from pdgl.dsl.pdg import PDG
from pdgl.dsl.quantities import Quantity
from pdgl.dsl.supports import spelling_of
from pdgl.dsl.tensors import as_array
from pdgl.formats.language.reals import SUPPORTS
from pdgl.formats.limits import ARRAY_AXES
from pdgl.ir import Error, Variable
from pdgl.ir.errors import listed
from pdgl.ir.formulas import (
    Argument,
    Chain,
    Constant,
    Distribution,
    Expression,
    Input,
    Parameter,
    Pick,
    Position,
)
from pdgl.ir.states import same_states


def as_file(model: PDG) -> ir.Model:
    """The model with its present numbers."""
    lowered, stater = model.to_ir(), _Stater()
    arcs = list(lowered.arcs)
    for cpd, uses in model.layout.uses.items():
        cpds = {arcs[arc.position].cpd for arc in uses}
        if len(cpds) > 1 and isinstance(cpds.pop(), ir.Table | ir.Factor):
            raise Error(
                f"{listed(arc.name for arc in uses)} share their numbers, but their variables list "
                "the states in different orders, and a file cannot keep that tie. Use one order."
            )
        if isinstance(cpd, Functional) and not isinstance(cpd, Formula):
            stated = stater.stated(cpd, uses, lowered.variables)
            for arc in uses:
                arcs[arc.position] = replace(arcs[arc.position], cpd=stated)
    return replace(lowered, arcs=tuple(arcs))


class _Stater:
    """Cpds that hold one tensor get one param."""

    def __init__(self) -> None:
        self._params: dict[Hashable, Parameter] = {}

    def stated(self, cpd: Functional, uses: list[Arc], known: tuple[Variable, ...]) -> ir.Stated:
        first = uses[0]
        variables = [known[v] for v in (*first.sources[0], *first.targets[0])]
        for i, own in enumerate(cpd.axes or ()):
            if i < len(variables) and same_states(own.states, variables[i].states):
                variables[i] = replace(variables[i], states=own.states)
        kind: Any = next(word for word, found in KINDS.items() if found is cpd.kind)
        body = None
        if first.targets.shape[1] == 1 and isinstance(cpd, Gaussian):
            body = self._gaussian(cpd, first.name, variables)
        elif first.targets.shape[1] == 1 and isinstance(cpd, Fixed):
            body = self._fixed(cpd, first.name)
        if body is not None:
            slots = int(np.prod(cpd.leading))
            formula = ir.Formula(kind=kind, variables=tuple(variables), body=body, slots=slots)
            with suppress(Error):
                Formula(formula, {}, first.name)  # What would not load again stays extern.
                return formula
        for arc in uses if cpd.leading else ():
            if cpd.leading != (len(arc.slots),) or (arc.slots != cpd.slot_grid).any():
                raise Error(
                    f"{arc.name} picks its members' numbers by an index, which a file cannot hold "
                    "for a cpd that is saved as `extern`."
                )
        return ir.Extern(name=first.name, kind=kind, variables=tuple(variables))

    def _param(self, name: str, numbers: Tensor, part: Quantity, support: str) -> Parameter:
        value = as_array(numbers).copy()
        key = id(part.stored()), name.rpartition(".")[2], value.shape, value.tobytes(), support
        return self._params.setdefault(key, Parameter(name, value, support))

    def _gaussian(
        self, cpd: Gaussian, name: str, variables: list[Variable]
    ) -> Distribution | Expression | None:
        *sources, target = variables
        event = target.shape
        reals = {i: source.space.shape for i, source in enumerate(sources) if source.space}
        subscripts = [Position(None)] * bool(cpd.leading)
        subscripts += [Position(i) for i in range(len(sources)) if i not in reals]
        matrix = "cov" in cpd.parts and bool(event)
        wide = any(len(shape) > 1 for shape in reals.values())
        if wide or (len(event) > 1 and (matrix or any(reals.values()))):
            return None
        if len(subscripts) + len(event) >= ARRAY_AXES:
            return None

        def picked(role: str, numbers: Tensor, support: str = "real", of: str = "") -> Expression:
            numbers = numbers.flatten(0, len(cpd.leading) - 1) if cpd.leading else numbers
            part = cpd.parts[role if role in cpd.parts else "cov"]
            param = self._param(f"{name}.{role}{of}", numbers, part, support)
            return Pick(param, tuple(subscripts)) if subscripts else param

        def terms(weights: Tensor) -> Iterator[Expression]:
            blocks = weights.split([int(np.prod(shape)) for shape in reals.values()], -1)
            for (place, shape), block in zip(reals.items(), blocks, strict=True):
                of = f".{sources[place].name}" if len(reals) > 1 else ""
                weight = picked("weights", block if shape else block[..., 0], of=of)
                yield Chain(("@" if shape else "*",), (weight, Input(place)))

        mean = picked("mean", cpd.mean)
        if cpd.weights is not None:
            mean = Chain(("+",) * len(reals), (mean, *terms(cpd.weights)))
        if cpd.kind is ir.Deterministic:
            return mean
        if matrix:
            spread = picked("cov", cpd.cov, "positive_definite")
        else:
            spread = picked("std", cpd.std, "positive")
        arguments = Argument(None, mean), Argument(None, spread)
        return Distribution("multivariate_normal" if matrix else "normal", arguments)

    def _fixed(self, cpd: Fixed, name: str) -> Distribution | None:
        recipe: Any = cpd.recipe
        while recipe is not None and issubclass(recipe.kind, Independent):
            recipe = recipe.arguments["base_distribution"]
        known = (word for word, kind in classes().items() if recipe and _is(recipe.kind, kind))
        if (word := next(known, None)) is None:
            return None
        parts, arguments = list(cpd.parts.values()), []
        for key, step in recipe.arguments.items():
            value: Expression
            if key not in keywords_of(classes()[word]) or step is None:
                if step != _default(recipe.kind, key):
                    return None
                continue
            if isinstance(step, int | float):
                value = Constant(np.array(float(step)))
            elif isinstance(part := parts[step.ingredient], Quantity):
                numbers, support = part.read(), spelling_of(part.support)
                numbers = numbers.expand(cpd.shapes[step.ingredient])
                if support.partition("(")[0] in SUPPORTS and numbers.isfinite().all():
                    value = self._param(f"{name}.{key}", numbers, part, support)
                else:
                    value = Constant(as_array(numbers).copy())
            else:
                return None
            arguments.append(Argument(key, value))
        return Distribution(word, tuple(arguments))


def _is(given: type, pyros: type) -> bool:
    """Whether `given` is Pyro's class, or the one of torch's that it wraps."""
    return given.__name__ == pyros.__name__ and issubclass(pyros, given)


def _default(kind: type, key: str) -> object:
    return inspect.signature(kind.__init__).parameters[key].default  # type: ignore[misc]
