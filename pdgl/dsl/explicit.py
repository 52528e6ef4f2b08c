"""`explicit`, which makes a cpd's parameters a variable of the model."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.func import functional_call

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.collecting import replacing
from pdgl.dsl.cpds import Cpd, Precedence
from pdgl.dsl.draws import Item, by_draw
from pdgl.dsl.functional import Functional, logits_of
from pdgl.dsl.functions import Function
from pdgl.dsl.layout import Piece
from pdgl.dsl.masks import arcs_named, index_of
from pdgl.dsl.pdg import PDG, as_model
from pdgl.dsl.points import Point
from pdgl.dsl.scopes import Scope
from pdgl.dsl.tabular import Tabular
from pdgl.dsl.variables import Real
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Shape
from pdgl.ir.errors import listed


def explicit(model: PDG, cpd: object, *, name: str | None = None) -> PDG:
    """`model`, with the parameters of `cpd` as a shared real vector that a `Point` holds.

    The variable and the point's arc are both called `name`, by default `<arc>.parameters`. The
    point holds the cpd's own parameters, so moving it trains the cpd. A prior on the variable is
    then a penalty on them, and without the point they are inferred.

    >>> from pdgl import Gaussian, Real
    >>> m = explicit(Gaussian(3.0, name="p") >> Real("X"), "p")
    >>> m.variables["p.parameters"], m["p.parameters"].value
    (Real('p.parameters', 2, shared=True), tensor([3., 0.], dtype=torch.float64))
    """
    layout = as_model(model).layout
    named = arcs_named(layout, cpd)
    inner = named[0].cpd
    if index_of(cpd) is not None or any(arc.cpd is not inner for arc in named):
        raise Error(f"explicit takes one whole cpd. Name one of {listed(a.name for a in named)}.")
    name = f"{named[0].name}.parameters" if name is None else name
    point = Parameters(inner, _movable_names(inner, named[0].name), name)
    if name in layout.positions or name in layout.arcs:
        raise Error(f"The model has a {name} already. Give explicit another name=.")
    variable, place = Real(name, len(point.value), shared=True), len(layout.variables)
    first = layout.uses[inner][0]
    outer = Explicit(point, [layout.variables[v] for v in first.targets[0]])
    arcs = [outer.taking(arc, place) if arc.cpd is inner else arc for arc in layout.arcs.values()]
    held = Arc.hard_on(name, point, [place], alpha=1.0)
    held.observed, held.reading = ir.Point(np.zeros(1, dtype=np.int64)), ()
    # Names that were made distinct must stay as they are.
    arcs = [arc.but(stated_name=arc.name) for arc in arcs]
    piece = Piece([*layout.variables, variable.ir], [*arcs, held], layout.gamma, layout.schedule)
    return replacing(PDG.laid_out([piece]))


class Parameters(Point):
    """A point whose value is the parameters of a cpd, flattened and end to end."""

    def __init__(self, cpd: Cpd, names: list[str], name: str) -> None:
        Cpd.__init__(self, name)
        self.cpd, self.names = cpd, names

    @property
    def value(self) -> Tensor:
        return torch.cat([parameter.reshape(-1) for parameter in self.movable()])

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """A value as the cpd's parameters, by name. Axes in front, as of samples, are kept."""
        own = self.movable()
        pieces = zip(self.names, vector.split([p.numel() for p in own], -1), own, strict=True)
        return {name: x.reshape(vector.shape[:-1] + p.shape).to(p) for name, x, p in pieces}

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        raise Error(f"{arc.name} holds the parameters of one cpd, and can go on no other arc.")

    def lower(self, arc: Arc) -> ir.Cpd:
        states = np.zeros(1, dtype=np.int64)
        return ir.Point(states, (ir.Reals(states, self.value[None]),))

    def movable(self) -> list[nn.Parameter]:
        return [self.cpd.get_parameter(name) for name in self.names]

    def typical(self) -> tuple[Precedence, Tensor] | None:
        return self.cpd.typical() or (Precedence.LITERAL, self.movable()[0])

    def __getstate__(self) -> dict[str, Any]:
        return Cpd.__getstate__(self)


class Explicit(Functional):
    """A cpd whose first source is the value of its `Parameters`."""

    flat = False

    def __init__(self, point: Parameters, targets: Sequence[Variable]) -> None:
        super().__init__(point.cpd.name)
        self.point, self.targets, self.leading = point, targets, point.cpd.leading
        self.kind = getattr(point.cpd, "kind", ir.Potential if point.cpd.is_factor else ir.Density)

    def taking(self, arc: Arc, variable: int) -> Arc:
        """An arc of the cpd, with `variable` as one more source."""
        sources = np.insert(arc.sources, 0, variable, axis=1)
        return arc.but(cpd=self, sources=sources, orders=arc.orders and (None, *arc.orders))

    def forward(self, function: Callable[..., Any], *values: Tensor) -> Any:
        return function(*values)

    def function_for(self, arc: Arc) -> Callable[..., Any]:
        inner = self.point.cpd
        if isinstance(inner, Functional):
            members = len(arc.slots) if self.leading or not inner.flat else 1
            return partial(self._law, inner.function_for(arc), inner.flat, members)
        assert isinstance(inner, Tabular)
        slots = torch.as_tensor(arc.read_slots() if self.leading else [0])
        return partial(self._law, partial(_entries, inner, slots), False, len(slots))

    def stands_for(self, key: object) -> bool:
        return key is self.point.cpd or self.point.cpd.stands_for(key)

    def movable(self) -> list[nn.Parameter]:
        return self.point.movable()

    def typical(self) -> tuple[Precedence, Tensor] | None:
        return self.point.typical()

    def _law(
        self,
        function: Callable[..., Any],
        flat: bool,
        members: int,
        vectors: Tensor,
        *values: Tensor,
    ) -> Any:
        """`members` is how many the function's result may have, whatever its values have."""
        lead = tuple(
            torch.broadcast_shapes((len(vectors), 1, members), *(v.shape[:3] for v in values))
        )
        each = lead if len(vectors) == 1 else (1, *lead[1:])

        def items(vector: Tensor, *own: Tensor) -> list[Item]:
            if flat:
                own = tuple(v.expand(each + v.shape[3:]).flatten(0, 2) for v in own)
            swapped = {f"point.cpd.{k}": v for k, v in self.point.split(vector[0, 0, 0]).items()}
            result = functional_call(self, swapped, (function, *own))
            results = list(result) if isinstance(result, tuple | list) else [result]
            batch = (math.prod(each),) if flat else each
            read = zip(results, self._shapes(len(results)), self.targets, strict=False)
            return [_expanded(*item, batch, flat) for item in read]

        found = by_draw(items, [vectors, *values], lead, self._shapes)
        return found[0] if len(found) == 1 else tuple(found)

    def _shapes(self, count: int) -> list[Shape]:
        """Each result's shape for one example. There is one for each target, or one for all."""
        if self.kind is ir.Potential:
            return [()]
        shapes = [
            v.space.shape if v.space else (len(v.states),) * (self.kind is ir.Density)
            for v in self.targets
        ]
        if count == len(shapes):
            return shapes
        if count > 1:
            raise ValueError(f"it gave {count} results for {len(shapes)} targets")
        return [(sum(map(math.prod, shapes)),) if self.targets[0].space else sum(shapes, ())]


def _expanded(result: Any, shape: Shape, target: Variable, batch: Shape, flat: bool) -> Item:
    """A result as [*batch, *shape]. One that is flat must have all of the batch, or none."""
    if isinstance(result, Distribution) and not target.space:
        result = logits_of(result, len(target.states))
    is_law = isinstance(result, Distribution)
    result = result if is_law else torch.as_tensor(result)
    found = tuple(result.batch_shape + result.event_shape if is_law else result.shape)
    if flat and found not in (batch + shape, shape) and (found or not is_law):
        raise ValueError(f"its result has the shape {found}, not {batch + shape}")
    event_axes = len(result.event_shape) if is_law else 0
    return result.expand((batch + shape)[: len(batch + shape) - event_axes])


def _entries(table: Tabular, slots: Tensor, *states: Tensor) -> Tensor:
    logs = table.log_tensor().to(table.stored())
    return logs[slots.reshape(1, 1, -1), *states]


def _movable_names(cpd: Cpd, name: str) -> list[str]:
    parameters = cpd.movable() if isinstance(cpd, Functional | Tabular) else []
    if not parameters or isinstance(cpd, Explicit):
        raise Error(f"{name} has no parameters to make explicit. Name a cpd that has some.")
    if getattr(cpd, "claims", None) is not None or not all(p.isfinite().all() for p in parameters):
        raise Error(
            f"{name} has a zero or a row that makes no claim, so its parameters are not a vector "
            "of real numbers. Give every entry a value above 0."
        )
    if isinstance(cpd, Function) and set(parameters) & set(cpd.parameters(recurse=False)):
        raise Error(
            f"{name} reads a parameter from outside any module, which explicit cannot replace. "
            "Make the function an nn.Module that holds it."
        )
    names = {parameter: key for key, parameter in cpd.named_parameters()}
    return [names[parameter] for parameter in parameters]
