"""Finite control as one step of a torch optimiser, with χ for its learning rate."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from pdgl.dsl.caches import Cache
from pdgl.ir import Error
from pdgl.lir.bundles import bundled
from pdgl.lir.fused import is_plain_fused, step_fused
from pdgl.lir.parameters import Part
from pdgl.lir.problem import Gradients, Problem
from pdgl.lir.recipes import recipe_name, recipe_of

_STAND_IN_FOR_ZERO = -1e4
"""A log whose exp is 0. Weight decay would turn −inf into NaN."""

_FEWEST_FUSED, _FUSED_TYPES = 10_000, (torch.float32, torch.float64)

RESTORED = object()
"""It starts the key of a checkpoint's state, which waits for its optimiser to be made."""


class Stepper:
    """One optimiser, over the parts of a problem that share a learning rate.

    `states` keeps the optimiser for next time, and each parameter's state for any other optimiser
    of the same recipe that comes to step it.
    """

    def __init__(self, optimizer: Any, parts: dict[int, Part], states: Cache) -> None:
        """`parts` go by their position among those that have finite control."""
        self._parts, self._states = parts, states
        self._rate = max(part.rate for part in parts.values())
        self._parameters = [part.parameter() for part in parts.values()]
        self._partial = [part for part in parts.values() if not part.is_plain]
        self.changing = bundled(list(parts.values()))
        self.is_bare = optimizer is torch.optim.SGD
        """Whether it only subtracts χ times the gradient, and so has no state to spoil."""
        recipe = recipe_of(optimizer)
        self._keys = tuple([(recipe, id(p), p.dtype, p.device) for p in self._parameters])
        is_new = self._keys not in states
        if is_new:
            states[self._keys] = _make(optimizer, self._parameters, self._rate)
        self._optimiser = states[self._keys]
        self.needs_closure = isinstance(self._optimiser, torch.optim.LBFGS)
        if is_new:
            self._restore(recipe_name(recipe))
        self._is_fused = not self._partial and is_plain_fused(optimizer, self._optimiser)
        if is_new and not self.needs_closure:  # L-BFGS has one state for all its parameters.
            for key, parameter in zip(self._keys, self._parameters, strict=True):
                own = self._optimiser.state[parameter]
                self._optimiser.state[parameter] = states.setdefault(key, own)

    def is_current(self) -> bool:
        """Whether its parameters are of the same type, and its optimiser is still the model's."""
        for part, (_, number, dtype, device) in zip(self._parts.values(), self._keys, strict=True):
            if (
                id(now := part.parameter()) != number
                or now.dtype is not dtype
                or now.device != device
            ):
                return False
        return self.is_bare or self._states.get(self._keys) is self._optimiser

    def _restore(self, recipe: str) -> None:
        def restored(kind: str, *parameters: Tensor) -> Any:
            return self._states.pop((RESTORED, kind, recipe, tuple(map(id, parameters))), None)

        optimiser = self._optimiser
        groups, joint = restored("optimiser", *self._parameters) or ((), None)
        for group, saved in zip(optimiser.param_groups, groups, strict=False):
            group.update(saved)
        if joint is not None:
            optimiser.state[optimiser.param_groups[0]["params"][0]] = joint
        for parameter in self._parameters:
            if (own := restored("parameter", parameter)) is not None:
                optimiser.state[parameter] = own

    def step(self, problem: Problem, gradients: Gradients) -> None:
        """A step that fails here forgets the state that it spoilt."""
        try:
            self._will_change()
            if self._partial:
                with ExitStack() as stack:
                    for part in self._partial:
                        stack.enter_context(_keeping_only(part))
                    self._update(problem, gradients)
            else:
                self._update(problem, gradients)
            for changing in self.changing:
                changing.moved()
        except BaseException:
            spoilt = set(self._keys)
            for key in [key for key in self._states if spoilt & {key, *key}]:
                del self._states[key]
            raise

    def _will_change(self) -> None:
        for part in self.changing:
            part.will_change()

    def _update(self, problem: Problem, gradients: Gradients) -> None:
        """The user's `grad` is put back."""
        if self.is_bare and not self._partial:
            pairs = zip(self._parameters, map(gradients.__getitem__, self._parts), strict=True)
            if moving := [pair for pair in pairs if pair[1] is not None]:
                with torch.set_grad_enabled(False):
                    torch._foreach_add_(*zip(*moving, strict=True), alpha=-self._rate)
            return

        def evaluate() -> float:
            self._will_change()
            value, gradients = problem.velocity()
            self._set(gradients)
            return value

        for group in self._optimiser.param_groups:
            group["lr"] = self._rate
        if self._is_fused and self._step_fused(gradients):
            return
        users_gradients = [parameter.grad for parameter in self._parameters]
        try:
            self._set(gradients)
            self._optimiser.step(evaluate) if self.needs_closure else self._optimiser.step()
            self._will_change()  # Since the closure's last call.
            increment_version(self._parameters)  # A fused step does not.
        finally:
            for parameter, gradient in zip(self._parameters, users_gradients, strict=True):
                parameter.grad = gradient

    def _step_fused(self, gradients: Gradients) -> bool:
        """False unless each parameter has a gradient that is laid out as it is."""
        own = []
        for position, parameter in zip(self._parts, self._parameters, strict=True):
            gradient = gradients[position]
            if gradient is None or gradient.is_sparse or gradient.stride() != parameter.stride():
                return False
            own.append(gradient)
        if has_stepped := step_fused(self._optimiser, own):
            increment_version(self._parameters)
        return has_stepped

    def _set(self, gradients: Gradients) -> None:
        """Each gets memory of its own. Autograd gives both terms of a sum the same gradient."""
        taken = set()
        for (position, part), parameter in zip(self._parts.items(), self._parameters, strict=True):
            if (gradient := gradients[position]) is not None:
                gradient = _as_grad(part, parameter, gradient)
                if not gradient.is_sparse:
                    gradient = gradient.clone() if gradient.data_ptr() in taken else gradient
                    taken.add(gradient.data_ptr())
            parameter.grad = gradient


def steppers(problem: Problem, optimizer: Any, states: Cache) -> list[Stepper]:
    by_rate: dict[float, dict[int, Part]] = {}
    for position, part in enumerate(problem.finite):
        by_rate.setdefault(part.rate, {})[position] = part
    made = [Stepper(optimizer, parts, states) for parts in by_rate.values()]
    problem.changing = [*problem.full, *(part for stepper in made for part in stepper.changing)]
    return made


def _make(optimizer: Any, parameters: list[Tensor], rate: float) -> torch.optim.Optimizer:
    options = {"fused": True} if _can_fuse(optimizer, parameters) else {}
    try:
        made = optimizer(parameters, lr=rate, **options)
    except (TypeError, ValueError) as error:
        raise Error(f"optimizer(parameters, lr={rate:g}) failed: {error}.") from error
    if not isinstance(made, torch.optim.Optimizer):
        raise Error(f"optimizer must make a torch optimiser, not a {type(made).__name__}.")
    return made


def _can_fuse(optimizer: Any, parameters: list[Tensor]) -> bool:
    """Whether it is Adam, on the CPU, with no kernel chosen. Torch's default one is slow there, and
    its temporaries take as much memory as a step's way back does."""
    kind, stated = getattr(optimizer, "func", optimizer), getattr(optimizer, "keywords", {})
    return (
        kind in (torch.optim.Adam, torch.optim.AdamW)
        and stated.keys() <= {"lr", "betas", "eps", "weight_decay"}
        and sum(p.numel() for p in parameters) >= _FEWEST_FUSED
        and all(p.is_cpu and p.is_contiguous() and p.dtype in _FUSED_TYPES for p in parameters)
    )


def _as_grad(part: Part, parameter: Tensor, gradient: Tensor) -> Tensor:
    """The gradient as `backward` would leave it, with the parameter's strides; 0 outside `part`."""
    if not part.is_plain and len(part.slots) * math.prod(part.sizes) < parameter.numel():
        whole = gradient.new_zeros(parameter.shape)
        slots = whole.view(-1, *part.sizes)
        slots[part.slots] = gradient.reshape(slots.shape)[part.slots]
        return whole
    if gradient.is_sparse or gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)


@contextmanager
def _keeping_only(part: Part) -> Iterator[None]:
    """The optimiser sees the whole parameter, but only its change to `part` is kept."""
    parameter = part.parameter().detach()
    old, start = parameter.clone(), part.read()
    try:
        parameter.masked_fill_(old.isinf(), _STAND_IN_FOR_ZERO)
        yield
        end = part.read()
    finally:
        parameter.copy_(old)
    if not np.isfinite(end).all():
        raise part.ruined()
    share = part.rates / part.rate
    change = end - np.where(np.isfinite(start), start, end)
    part.write(np.where((share == 1) & np.isfinite(start), end, start + share * change))
