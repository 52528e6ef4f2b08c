"""The one bridge from an engine's statistics to torch's autograd.

By the envelope theorem, the value's gradient is that of F at the optimal μ, held fixed.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pdgl.dsl.arcs import Arc, Confidence
from pdgl.dsl.data import Data, Points
from pdgl.engines import Solution
from pdgl.engines.variational.certain import CertainSolution
from pdgl.ir import Error
from pdgl.ir.arrays import Floats


class _Envelope(torch.autograd.Function):
    """`value`, whose gradient in each input is worked out by its slope only when it is needed."""

    @staticmethod
    def forward(ctx: Any, value: float, slopes: list[Callable[[], Floats]], *inputs: Tensor) -> Any:
        ctx.slopes, ctx.shapes = slopes, [(t.shape, t.dtype, t.device) for t in inputs]
        return torch.scalar_tensor(value, dtype=torch.float64)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> Any:
        gradients = [
            (outer * torch.from_numpy(np.array(slope()))).sum_to_size(shape).to(device, dtype)
            for slope, (shape, dtype, device) in zip(ctx.slopes, ctx.shapes, strict=True)
        ]
        return None, None, *gradients


def differentiable(arcs: Sequence[Arc]) -> list[int]:
    """The positions of the arcs that hold a tensor that requires a gradient."""
    if not torch.is_grad_enabled():
        return []
    return [
        i
        for i, arc in enumerate(arcs)
        if arc.cpd.needs_gradient()
        or (type(arc.beta) is not float and _requires_grad(arc.beta))
        or (type(arc.alpha) is not float and _requires_grad(arc.alpha))
    ]


class Dependence(NamedTuple):
    """The tensors that a value depends on, and for each a function that gives its slope."""

    inputs: list[Tensor]
    slopes: list[Callable[[], Floats]]

    def gradients(self) -> list[Tensor]:
        """In each input. A backward pass can start from these, with no graph for the value."""
        found = []
        for tensor, slope in zip(self.inputs, self.slopes, strict=True):
            gradient = torch.from_numpy(np.array(slope()))
            if gradient.shape != tensor.shape:
                gradient = gradient.sum_to_size(tensor.shape)
            found.append(gradient.to(tensor))
        return found


def value_of(solution: Solution, arcs: Sequence[Arc], positions: Iterable[int]) -> Tensor:
    """The value, as a function of all in its `dependence`."""
    (inputs, slopes), like = dependence(solution, arcs, positions), solution.model.like
    if _terms(solution):
        # These statistics may need the graph of the loss, which going backwards frees.
        slopes = [partial(np.asarray, slope()) for slope in slopes]
    if inputs:
        value = _Envelope.apply(float(solution.value), slopes, *inputs)
    else:
        value = torch.scalar_tensor(solution.value, dtype=torch.float64)
    return value if like is None else value.to(like)


def dependence(solution: Solution, arcs: Sequence[Arc], positions: Iterable[int]) -> Dependence:
    """On the tables, weights and confidences of the arcs at `positions`, and on the `loss`."""
    inputs: list[Any] = []
    slopes: list[Callable[[], Floats]] = []
    weighed: set[int] = set()  # Data whose rows line up has one set of weights, which counts once.
    for i in positions:
        arc = arcs[i]
        is_data = isinstance(arc.cpd, Data)
        if arc.cpd.needs_gradient() and not (is_data and arc.row_variable in weighed):
            if is_data:
                _check_weights(arc, solution)
                weighed.add(arc.row_variable)
            inputs.append(arc.cpd.log_tensor(arc))
            slopes.append(partial(solution.slope, i))
        if _requires_grad(arc.beta):
            inputs.append(arc.beta)
            slopes.append(partial(solution.divergence, i))
        # At γ = 0 the slope in α is 0, so a tensor that is also β need not come in again.
        if _requires_grad(arc.alpha) and (
            arc.alpha is not arc.beta or solution.model.effective_gamma
        ):
            inputs.append(arc.alpha)
            slopes.append(partial(_alpha_slope, solution, i))
    for tensor, slope in _terms(solution):
        inputs.append(tensor)
        slopes.append(partial(np.asarray, slope))
    return Dependence(inputs, slopes)


def _terms(solution: Solution) -> list[tuple[Tensor, Floats]]:
    """The solution's `loss`, or the tensors that it is linear in, each with its slope."""
    if isinstance(solution, CertainSolution):
        return solution.terms
    loss = solution.loss
    return [(loss, np.ones(()))] if loss is not None and loss.requires_grad else []


def _check_weights(arc: Arc, solution: Solution) -> None:
    if isinstance(arc.cpd, Points) and any(v.is_shared for v in solution.model.variables):
        raise Error(
            f"The weights of {arc.name} count its rows against the shared variables, so "
            "they take no gradient. Detach them, and weigh rows by attention."
        )


def _alpha_slope(solution: Solution, arc: int) -> Floats:
    """∂value/∂α = γ·H(T|S)."""
    return np.asarray(solution.model.effective_gamma * solution.entropy(arc))


def _requires_grad(confidence: Confidence) -> bool:
    return getattr(confidence, "requires_grad", False)
