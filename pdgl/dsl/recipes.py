"""A torch distribution as its tensors and the recipe that builds it from them again."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Transform, constraints
from torch.distributions.constraints import Constraint

_IGNORED = "validate_args", "cache_size"
_ALIASES = {"base_distribution": "base_dist", "mask": "_mask"}
_ALTERNATIVES = (
    {"probs", "logits"},
    {"gate", "gate_logits"},
    {"covariance_matrix", "precision_matrix", "scale_tril"},
)

# What constructors do to a parameter before they store it.
_REARRANGEMENTS = "AccumulateGrad", "Expand", "Stack", "Select", "View", "Permute"
_NORMALISATIONS = {"logits": ("Sub", "Logsumexp"), "probs": ("Div", "Sum")}


class Ingredient(NamedTuple):
    """A tensor or a module that a distribution was built from."""

    name: str
    value: Any
    support: Constraint


class _Place(NamedTuple):
    ingredient: int


class Recipe:
    """`kind(**arguments)`, where an argument may be an ingredient, a recipe or a list of them."""

    def __init__(self, made: Any, ingredients: list[Ingredient]) -> None:
        """Appends to `ingredients`. Raises AttributeError if `made` hides an argument."""
        kind: Any = type(made)
        self.kind = kind
        self.arguments: dict[str, Any] = {}
        self.has_rsample = vars(made).get("has_rsample")
        supports = getattr(type(made), "arg_constraints", None)
        supports = supports if isinstance(supports, dict) else {}
        if "_validate_args" in vars(made) and "validate_args" in _arguments(kind):
            self.arguments["validate_args"] = made._validate_args
        for name in _given(made):
            key = _ALIASES.get(name, name)
            value = getattr(made, key if hasattr(made, key) else f"_{name}")
            support = supports.get(name, constraints.dependent)
            self.arguments[name] = self._step(Ingredient(name, value, support), ingredients)

    def build(self, values: Sequence[Any]) -> Any:
        """The distribution, with these values for the ingredients."""
        made = self.kind(**{key: _built(step, values) for key, step in self.arguments.items()})
        if self.has_rsample is not None:
            made.has_rsample = self.has_rsample
        return made

    def _step(self, given: Ingredient, ingredients: list[Ingredient]) -> Any:
        if isinstance(given.value, Tensor | nn.Module):
            ingredients.append(given)
            return _Place(len(ingredients) - 1)
        if isinstance(given.value, list):
            return [self._step(given._replace(value=part), ingredients) for part in given.value]
        if isinstance(given.value, Distribution | Transform):
            return Recipe(given.value, ingredients)
        return given.value


def recipe_of(made: Distribution) -> tuple[Recipe, list[Ingredient]] | None:
    """None for a distribution that does not show all that it was built from."""
    ingredients: list[Ingredient] = []
    with suppress(AttributeError, RuntimeError, TypeError, ValueError):
        recipe = Recipe(made, ingredients)
        again = recipe.build([ingredient.value for ingredient in ingredients])
        if _is_faithful(again, made):
            return recipe, ingredients
    return None


def _is_faithful(again: Any, made: Any) -> bool:
    """A user's own class may store something else under an argument's name."""
    if isinstance(made, Tensor):
        return again.shape == made.shape and torch.allclose(again, made)
    if isinstance(made, list):
        return all(map(_is_faithful, again, made))
    if not isinstance(made, Distribution | Transform):
        return again == made if isinstance(made, int | float | torch.Size) else True
    is_known = type(made).__module__.startswith(("torch.", "pyro."))
    return all(
        _is_faithful(value, getattr(made, key))
        for key, value in vars(again).items()
        if not (is_known and (isinstance(value, Tensor) or key == "_inv"))
    )


def origin_of(name: str, stored: Tensor) -> Tensor:
    """The leaf that a constructor broadcast or normalised into `stored`, or else `stored`."""
    nodes = list(_nodes(stored.grad_fn, _REARRANGEMENTS + _NORMALISATIONS.get(name, ())))
    leaves = [node.variable for node in nodes if hasattr(node, "variable")]
    for leaf in () if None in nodes else leaves:
        forms = [leaf]
        if name in _NORMALISATIONS and leaf.ndim:
            forms.append(leaf.log_softmax(-1) if name == "logits" else leaf / leaf.sum(-1, True))
        with suppress(RuntimeError):  # The shapes differ.
            alike = any(torch.allclose(form.expand_as(stored), stored) for form in forms)
            # Beta stacks its two arguments, so each is in the graph of both.
            if alike and (len(set(leaves)) == 1 or _depends(stored, leaf)):
                return leaf
    return stored


def _depends(tensor: Tensor, leaf: Tensor) -> bool:
    return bool(torch.autograd.grad(tensor, leaf, torch.ones_like(tensor), True)[0].any())


def _nodes(node: Any, allowed: tuple[str, ...]) -> Iterator[Any]:
    """The nodes of a graph, with None for any that is not allowed."""
    if node is not None:
        is_allowed = type(node).__name__.partition("Backward")[0] in allowed
        yield node if is_allowed else None
        for following, _ in node.next_functions if is_allowed else ():
            yield from _nodes(following, allowed)


def _built(step: Any, values: Sequence[Any]) -> Any:
    if isinstance(step, _Place):
        return values[step.ingredient]
    if isinstance(step, list):
        return [_built(part, values) for part in step]
    return step.build(values) if isinstance(step, Recipe) else step


def _given(made: Any) -> list[str]:
    """The constructor's arguments. Of alternatives, the one that was given was stored first."""
    kind: Any = type(made)
    names = [name for name in _arguments(kind) if name not in _IGNORED]
    holder = made
    for group in _ALTERNATIVES:
        if len(offered := group & set(names)) > 1:
            while not offered & vars(holder).keys():
                inner = (v for v in vars(holder).values() if isinstance(v, Distribution))
                if (holder := next(inner, None)) is None:
                    raise AttributeError(offered)
            first = next(name for name in vars(holder) if name in offered)
            names = [name for name in names if name == first or name not in offered]
    return names


@cache
def _arguments(kind: Any) -> list[str]:
    return list(inspect.signature(kind.__init__).parameters)[1:]
