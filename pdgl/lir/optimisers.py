"""Finite control as one step of a torch optimiser, with χ for its learning rate."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import torch

from pdgl.dsl.layout import Cache
from pdgl.dsl.tensors import as_array
from pdgl.ir import Error
from pdgl.ir.arrays import Floats
from pdgl.lir.parameters import Slots
from pdgl.lir.problem import Problem

_STAND_IN_FOR_ZERO = -1e4
"""A log whose exp is 0. Weight decay would turn −inf into NaN."""


def recipe_of(optimizer: Any) -> Hashable:
    """What identifies an optimiser, even one that a generator spells out anew at each step."""
    if optimizer is not None and not callable(optimizer):
        raise Error(
            "optimizer takes a class such as torch.optim.Adam, or a functools.partial of one; "
            f"it was given an instance of {type(optimizer).__name__}."
        )
    if isinstance(optimizer, partial):
        return optimizer.func, repr(optimizer.args), repr(optimizer.keywords)
    closure = getattr(optimizer, "__closure__", None)
    return optimizer if closure else getattr(optimizer, "__code__", optimizer)


def optimise(problem: Problem, optimizer: Any, states: Cache) -> None:
    """Step each parameter with an optimiser of its own, which `states` keeps for next time."""
    gradients = problem.velocity()[1]
    for position, part in enumerate(problem.finite):
        parameter = part.cpd.parameter()
        key = recipe_of(optimizer), id(parameter), parameter.dtype, parameter.device
        # The state is put back only once the step has gone well.
        stepper = states.pop(key, None) or _make(optimizer, parameter, float(part.rates.max()))
        _step(stepper, part, gradients[position], problem, position)
        states[key] = stepper


def _make(optimizer: Any, parameter: torch.Tensor, rate: float) -> torch.optim.Optimizer:
    try:
        made = optimizer([parameter], lr=rate)
    except (TypeError, ValueError) as error:
        raise Error(f"optimizer(parameters, lr={rate:g}) failed: {error}.") from error
    if not isinstance(made, torch.optim.Optimizer):
        raise Error(f"optimizer must make a torch optimiser, not a {type(made).__name__}.")
    return made


def _step(
    stepper: torch.optim.Optimizer, part: Slots, gradient: Floats, problem: Problem, position: int
) -> None:
    """The optimiser sees the whole parameter, but only its change to `part` is kept."""
    parameter, rate = part.cpd.parameter(), float(part.rates.max())
    old, start, users_gradient = parameter.detach().clone(), part.read(), parameter.grad

    def set_gradient(of_part: Floats) -> None:
        whole = np.zeros((part.cpd.slot_grid.size, *part.cpd.sizes))
        whole[part.slots] = of_part
        parameter.grad = torch.from_numpy(whole).reshape(parameter.shape).to(parameter)

    def evaluate() -> float:
        part.changes += 1
        value, gradients = problem.velocity()
        set_gradient(gradients[position])
        return value

    for group in stepper.param_groups:
        group["lr"] = rate
    try:
        parameter.detach().masked_fill_(old.isinf(), _STAND_IN_FOR_ZERO)
        set_gradient(gradient)
        stepper.step(evaluate) if isinstance(stepper, torch.optim.LBFGS) else stepper.step()
        end = as_array(parameter).reshape(-1, *part.cpd.sizes)[part.slots]
    finally:
        parameter.detach().copy_(old)
        parameter.grad = users_gradient
    if not np.isfinite(end).all():
        raise Error(f"The optimizer made {part.name} infinite or NaN. Lower the control.")
    share = part.rates / rate
    change = end - np.where(np.isfinite(start), start, end)
    part.write(np.where((share == 1) & np.isfinite(start), end, start + share * change))
