"""What a .pdgl file says of real numbers: shapes and supports, params, and observed values."""

import math
from collections.abc import Container, Iterable, Sequence

import numpy as np

from pdgl.formats import limits
from pdgl.formats.language import tree, words
from pdgl.formats.source import Source, counted
from pdgl.ir import Error, LimitError, Space
from pdgl.ir.arrays import Floats
from pdgl.ir.errors import suggestion
from pdgl.ir.formulas import Parameter

Shape = tuple[int, ...]

SUPPORTS = {
    **dict.fromkeys(["real", "positive", "nonnegative", "unit_interval"], (0, 0)),
    **dict.fromkeys(["boolean", "nonnegative_integer", "positive_integer"], (0, 0)),
    **dict.fromkeys(["greater_than", "greater_than_eq", "less_than"], (1, 0)),
    **dict.fromkeys(["interval", "half_open_interval", "integer_interval"], (2, 0)),
    **dict.fromkeys(["integer", "softplus_positive"], (0, 0)),
    **dict.fromkeys(["simplex", "one_hot", "sphere"], (0, 1)),
    **dict.fromkeys(["ordered_vector", "positive_ordered_vector"], (0, 1)),
    **dict.fromkeys(["positive_definite", "positive_semidefinite", "corr_matrix"], (0, 2)),
    **dict.fromkeys(["lower_cholesky", "corr_cholesky", "lower_triangular"], (0, 2)),
    **dict.fromkeys(["softplus_lower_cholesky", "unit_lower_cholesky"], (0, 2)),
    **dict.fromkeys(["square", "symmetric"], (0, 2)),
    "multinomial": (1, 1),
}
"""Each support that a file can name: how many bounds it takes, and how many axes it needs."""

_SYNONYMS = {
    "interval(0, 1)": "unit_interval",
    "greater_than(0)": "positive",
    "greater_than_eq(0)": "nonnegative",
}


def described(shape: Shape) -> str:
    """
    >>> described(()), described((3,)), described((2, 3))
    ('one number', 'a vector of 3', 'a 2×3 matrix')
    """
    if len(shape) < 2:
        return f"a vector of {shape[0]}" if shape else "one number"
    return f"a {'×'.join(map(str, shape))} {'matrix' if len(shape) == 2 else 'tensor'}"


def check_size(shape: Sequence[int], already: int = 0) -> None:
    if len(shape) > limits.ARRAY_AXES:
        raise LimitError(f"This has more than the limit of {limits.ARRAY_AXES} axes.")
    if already + math.prod(shape) > limits.REAL_NUMBERS:
        raise LimitError(f"This makes more than the limit of {limits.REAL_NUMBERS:,} real numbers.")


def read_space(
    source: Source, traits: Iterable[tree.Trait], shape: Shape = (), *, shareable: bool = True
) -> Space:
    """What follows the colon of `real` or `param`. `shape` holds unless a trait states one."""
    given: dict[str, tree.Trait] = {}
    for trait in traits:
        name, at = trait.name
        known = ["shape", *["shared"] * shareable, *SUPPORTS]
        if name not in known:
            raise source.error(at, f"There is no support {name!r}. {suggestion(name, known)}")
        role = "support" if name in SUPPORTS else name
        if given.setdefault(role, trait) is not trait:
            raise source.error(at, f"`{role}` is stated twice. State it once.")
    if "shared" in given and given["shared"].numbers:
        raise source.error(given["shared"].name.at, "`shared` takes no numbers.")
    if "shape" in given:
        if not (sizes := given["shape"].numbers):
            raise source.error(given["shape"].name.at, "Give the sizes, as in `shape(2, 3)`.")
        shape = tuple(words.integer(source, size, least=1) for size in sizes)
    support = _support(source, given["support"], shape) if "support" in given else "real"
    return Space(shape, support, "shared" in given)


def _support(source: Source, trait: tree.Trait, shape: Shape) -> str:
    name, at = trait.name
    count, axes = SUPPORTS[name]
    bounds = [words.finite(source, text) for text in trait.numbers or ()]
    if len(bounds) != count:
        raise source.error(at, f"{name} takes {counted(count, 'bound')}.")
    if count == 2 and bounds[0] >= bounds[1]:
        raise source.error(at, "The lower bound must be below the upper one.")
    if len(shape) < axes or (axes == 2 and shape[-1] != shape[-2]):
        needed = "a vector, such as `shape(3)`" if axes == 1 else "a square, such as `shape(3, 3)`"
        raise source.error(at, f"{name} needs {needed}, but this is {described(shape)}.")
    text = name + (f"({', '.join(map(words.digits, bounds))})" if bounds else "")
    return _SYNONYMS.get(text, text)


def read_values(source: Source, value: tree.Text | tree.Values, depth: int = 0) -> Floats:
    """A finite number, or nested lists of them."""
    if isinstance(value, tree.Text):
        return np.array(words.finite(source, value))
    with source.blaming(value.at):
        check_size([1] * (depth + 1))
    items = [read_values(source, item, depth + 1) for item in value.items]
    for item, written in zip(items, value.items, strict=True):
        if item.shape != items[0].shape:
            message = f"This item is {described(item.shape)}, but the first is "
            raise source.error(written.at, f"{message}{described(items[0].shape)}.")
    return np.array(items)


def read_params(
    source: Source, statements: Iterable[tree.Param], variables: Container[str]
) -> dict[str, Parameter]:
    params: dict[str, Parameter] = {}
    total = 0
    for text, traits, written in statements:
        name, value = words.name(source, text), read_values(source, written)
        space = read_space(source, traits or (), value.shape, shareable=False)
        with source.blaming(text.at):
            if name in params or name in variables:
                raise Error(f"{name} is declared twice. Rename one.")
            check_size(space.shape, total)
            if value.ndim and value.shape != space.shape:
                raise Error(
                    f"{name} is {described(space.shape)}, but its value is "
                    f"{described(value.shape)}. Give all its numbers, or one to fill it with."
                )
        total += math.prod(space.shape)
        filled = np.full(space.shape, value)
        params[name] = Parameter(name, filled, space.support, source.location(written.at))
    return params
