"""A program's tensor operations as data, and the part of them that one result needs."""

import pydoc
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import resolve_name

from pdgl.dsl.tensors import is_live


class Ref(int):
    """Stands for a value on the tape. A *template* is plain data with such references in it."""


class Blueprint(NamedTuple):
    """The template of an object, such as a distribution: its class and its attributes."""

    kind: type
    attributes: dict[str, Any]


class Bound(NamedTuple):
    """The template of a `functools.partial`."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Step(NamedTuple):
    """result = function(*args, **kwargs), with the arguments as templates."""

    result: Ref
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle cannot find some of torch's functions, such as that of `**`, by their own names.
        function = resolve_name(self.function) or self.function
        return _restored_step, (self.result, function, self.args, self.kwargs)


def _restored_step(result: Ref, function: Any, *arguments: Any) -> Step:
    named: Any = pydoc.locate(function) if isinstance(function, str) else function
    return Step(result, named, *arguments)


def fill(template: Any, values: Mapping[Ref, Any]) -> Any:
    """The template, with a value in place of each reference."""
    kind = type(template)
    if kind is Ref:
        return values[template]
    if kind is tuple or kind is list:
        return kind([fill(part, values) for part in template])
    if kind is dict:
        return {key: fill(part, values) for key, part in template.items()}
    if kind is Blueprint:
        made: Any = object.__new__(template.kind)
        made.__dict__.update(fill(template.attributes, values))
        return made
    if kind is Bound:
        function, args, kwargs = fill(tuple(template), values)
        return partial(function, *args, **kwargs)
    return template


def leaves(nested: Any) -> Iterator[Any]:
    """All that nested tuples, lists and dicts hold."""
    if isinstance(nested, tuple | list | dict):
        for part in nested.values() if isinstance(nested, dict) else nested:
            yield from leaves(part)
    else:
        yield nested


def refs_in(template: Any) -> list[Ref]:
    found: dict[Ref, None] = {}
    waiting = [template]
    while waiting:
        if type(part := waiting.pop()) is Ref:
            found[part] = None
        elif isinstance(part, tuple | list | dict):
            waiting += reversed(part.values() if isinstance(part, dict) else part)
    return list(found)


class Slice(NamedTuple):
    """The steps that compute `output` from some latent values and some `tensors`."""

    steps: tuple[Step, ...]
    output: Any
    latents: tuple[Ref, ...]
    tensors: tuple[Ref, ...]

    def split(self, varying: Iterable[Ref]) -> tuple[list[Step], list[Step]]:
        """The steps that depend on none of these values, and the rest."""
        reached = set(varying)
        for step in self.steps:
            if not reached.isdisjoint(refs_in(step[2:])):
                reached.add(step.result)
        rest = [step for step in self.steps if step.result in reached]
        return [step for step in self.steps if step.result not in reached], rest


def perform(steps: Iterable[Step], values: dict[Ref, Any]) -> None:
    """Add the result of each step to `values`."""
    for result, function, args, kwargs in steps:
        values[result] = function(*fill(args, values), **(kwargs and fill(kwargs, values)))


@dataclass
class Tape:
    """Each reference is a step's result, a parameter or a constant, or else a latent value."""

    steps: dict[Ref, Step] = field(default_factory=dict)
    tensors: dict[Ref, Tensor] = field(default_factory=dict)
    size: int = 0

    def new(self) -> Ref:
        self.size += 1
        return Ref(self.size)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Ref:
        """Add a step."""
        result = self.new()
        self.steps[result] = Step(result, function, args, kwargs)
        return result

    def hold(self, tensor: Tensor) -> Ref:
        """Add a parameter or a constant."""
        ref = self.new()
        self.tensors[ref] = tensor
        return ref

    def is_constant(self, template: Any) -> bool:
        tensors = (self.tensors.get(ref) for ref in refs_in(template))
        return all(t is not None and not is_live(t) for t in tensors)

    def slice(self, output: Any) -> Slice:
        """Just what the template `output` depends on, in the order that it was recorded."""
        needed: set[Ref] = set()
        waiting = refs_in(output)
        while waiting:
            if (ref := waiting.pop()) not in needed:
                needed.add(ref)
                if ref in self.steps:
                    waiting += refs_in(self.steps[ref][2:])
        ordered = sorted(needed)
        return Slice(
            tuple(self.steps[ref] for ref in ordered if ref in self.steps),
            output,
            tuple(ref for ref in ordered if ref not in self.steps and ref not in self.tensors),
            tuple(ref for ref in ordered if ref in self.tensors),
        )
