"""`cpd(distribution)`: one distribution, whose tensors control can move."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from pdgl.dsl.arcs import Arc
from pdgl.dsl.caches import Cache
from pdgl.dsl.cpds import Precedence
from pdgl.dsl.functional import Functional, unfrozen
from pdgl.dsl.quantities import Quantity
from pdgl.dsl.recipes import Recipe, origin_of, recipe_of
from pdgl.dsl.scopes import Scope
from pdgl.ir import Error

_MOST_NUMBERS_COMPARED = 256


class Fixed(Functional):
    """A distribution with no sources. It is built again from its tensors whenever they change."""

    recipe: Recipe | None
    """None for a distribution that cannot be built again, which is kept whole as `opaque`."""
    shapes: list[torch.Size | None]
    """For each of `parts`, the shape that the distribution had it in; None for a module."""

    def __init__(self, distribution: Distribution, name: str | None = None) -> None:
        super().__init__(name, torch.get_default_dtype())
        self.title = type(distribution).__name__
        self.recipe, ingredients = recipe_of(distribution) or (None, [])
        self.opaque = distribution if self.recipe is None else None
        self.parts, self.shapes, self._built = nn.ModuleDict(), [], Cache()
        for argument, value, support in ingredients:
            key = argument if not hasattr(self.parts, argument) else f"{argument}{len(self.parts)}"
            is_tensor = isinstance(value, Tensor)
            self.parts[key] = Quantity(origin_of(argument, value), support) if is_tensor else value
            self.shapes.append(value.shape if is_tensor else None)

    def forward(self) -> Any:
        if self.recipe is None:
            return self.opaque
        parts: Any = zip(self.parts.values(), self.shapes, strict=True)
        values = [(part if shape is None else part.read(), shape) for part, shape in parts]
        if not all(_is_constant(value) for value, _ in values):
            return self.recipe.build(
                [value if shape is None else value.expand(shape) for value, shape in values]
            )
        stamp = torch.is_inference_mode_enabled(), [(v.dtype, v.tolist()) for v, _ in values]
        if self._built.get("stamp") != stamp:
            made = self.recipe.build([value.clone().expand(shape) for value, shape in values])
            self._built.update(made=made, stamp=stamp)
        return self._built["made"]

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        if scope.source_count:
            raise Error(
                f"{arc.name} is one fixed distribution, so it takes no sources. "
                f"Make it a function of them, as in cpd(lambda x: {self.title}(…))."
            )
        return super().attach(arc, scope, index)

    def typical(self) -> tuple[Precedence, Tensor] | None:
        tensors = chain(self.parameters(), self.parts.buffers(), [self.like])
        return Precedence.FUNCTION, next(t for t in tensors if t.is_floating_point())

    def movable(self) -> list[nn.Parameter]:
        """The user's own parameters if it has any, and otherwise all its numbers."""
        numbers = [part for part in self.parts.values() if isinstance(part, Quantity)]
        literal = {p for part in numbers if not part.is_users for p in part.parameters()}
        own = unfrozen(p for p in self.parameters() if p not in literal)
        return own or [p for part in numbers for p in part.movable()]

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [self.title, super().extra_repr()]))


def _is_constant(value: Any) -> bool:
    """Whether it has no gradient, and is quicker to compare than a distribution is to build."""
    is_plain = isinstance(value, Tensor) and value.is_cpu and not value.requires_grad
    return is_plain and value.numel() <= _MOST_NUMBERS_COMPARED
