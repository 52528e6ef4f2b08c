"""Calling a function once for each draw of its parameters."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pdgl.dsl.recipes import Recipe, recipe_of
from pdgl.ir.arrays import Shape

Item = Tensor | Distribution


def by_draw(
    function: Callable[..., list[Item]],
    inputs: Sequence[Tensor],
    lead: Shape,
    shapes: Callable[[int], list[Shape]],
) -> list[Item]:
    """Items of shape [*lead, *shape], where each input's first axis is `lead[0]` long, or 1.

    `function` takes one draw of the first input, and gives items that are [*batch, *shape].
    `shapes` gives their shapes from their number.
    """
    found = None
    if len(inputs[0]) == 1:
        found = [[item] for item in function(*inputs)]
    else:
        # Vmap cannot follow every module, and a real fault comes back in the loop.
        with suppress(NotImplementedError, RuntimeError):
            found = [[item] for item in _vectorised(function, inputs)]
    if found is None:
        each = (function(*(x[i % len(x), None] for x in inputs)) for i in range(lead[0]))
        found = [list(items) for items in zip(*each, strict=True)]
    return [
        _joined(parts, lead, shape) for parts, shape in zip(found, shapes(len(found)), strict=True)
    ]


class _Unflattened(Distribution):
    """`parts`, each [*batch, *shape], end to end and with their batches in the shape `lead`."""

    arg_constraints = {}  # noqa: RUF012

    def __init__(self, parts: list[Distribution], lead: Shape, shape: Shape) -> None:
        self.parts, self.has_rsample = parts, parts[0].has_rsample
        super().__init__(torch.Size(lead), torch.Size(shape), validate_args=False)

    @property
    def support(self) -> Any:
        return self.parts[0].support

    def log_prob(self, value: Tensor) -> Tensor:
        front = value.shape[: value.ndim - len(self.batch_shape + self.event_shape)]
        values = value.reshape(*front, len(self.parts), -1).unbind(-2)
        terms = [
            part.log_prob(own.reshape(part._extended_shape(front)))
            for part, own in zip(self.parts, values, strict=True)
        ]
        return self._summed(terms, front)

    def entropy(self) -> Tensor:
        return self._summed([part.entropy() for part in self.parts], ())

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._drawn([part.sample(sample_shape) for part in self.parts], sample_shape)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._drawn([part.rsample(sample_shape) for part in self.parts], sample_shape)

    def _drawn(self, values: list[Tensor], front: Shape) -> Tensor:
        return torch.cat(values, len(front)).reshape(self._extended_shape(front))

    def _summed(self, terms: list[Tensor], front: Shape) -> Tensor:
        return torch.cat(terms, len(front)).reshape(*front, *self.batch_shape, -1).sum(-1)


def _joined(parts: list[Any], lead: Shape, shape: Shape) -> Item:
    if isinstance(parts[0], Distribution):
        return _Unflattened(parts, lead, shape)
    return (parts[0] if len(parts) == 1 else torch.cat(parts)).reshape(lead + shape)


def _vectorised(function: Callable[..., list[Item]], inputs: Sequence[Tensor]) -> list[Item]:
    """Vmap returns only tensors, so each distribution goes through it as its ingredients."""
    recipes: list[Recipe | None] = []

    def as_tensors(*values: Tensor) -> list[list[Tensor]]:
        tensors = []
        for item in function(*(value[None] for value in values)):
            recipe, own = (None, [item]) if isinstance(item, Tensor) else _taken_apart(item)
            recipes.append(recipe)
            tensors.append(own)
        return tensors

    axes = tuple(0 if len(value) > 1 else None for value in inputs)
    given = (value if len(value) > 1 else value[0] for value in inputs)
    found = torch.vmap(as_tensors, axes, randomness="different")(*given)
    flat = ([tensor.flatten(0, 1) for tensor in own] for own in found)
    return [own[0] if r is None else r.build(own) for r, own in zip(recipes, flat, strict=True)]


def _taken_apart(distribution: Distribution) -> tuple[Recipe, list[Tensor]]:
    recipe, ingredients = recipe_of(distribution) or (None, [])
    batch = distribution.batch_shape[:1]
    # Only a distribution's own arguments are sure to start with its batch; a transform's need not.
    if recipe is None or not all(
        support is not constraints.dependent and value.shape[:1] == batch
        for _, value, support in ingredients
    ):
        raise NotImplementedError
    return recipe, [value for _, value, _ in ingredients]
