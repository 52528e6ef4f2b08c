"""What automatic guides and auxiliary models share: parameters, inputs, and a step of Adam."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.distributions import biject_to, constraints
from torch.distributions.transforms import ExpTransform, Transform, identity_transform
from torch.nn.functional import one_hot

from pdgl.engines.variational.evaluation.values import side_by_side
from pdgl.engines.variational.guides.adam import adam_step
from pdgl.engines.variational.lowering.members import Refusal
from pdgl.engines.variational.lowering.shapes import Shape
from pdgl.ir import Variable
from pdgl.ir.arrays import Floats

_LEARNT = "parameters", "centre", "spread", "adam", "barred"


@dataclass(frozen=True)
class Context:
    """How one evaluation uses the fitted distributions."""

    places: Tensor | None = None
    """The rows at hand among all the rows; None if they are all of them."""
    matched: bool = False
    """Gaussian noise gets the exact first and second moments."""
    recentre: bool = False
    """Inputs are measured afresh."""


class Fitted:
    """`parameters` is [row, number], with one row unless each row of data has its own.

    Real inputs enter linearly, less their `centre`. `units` scales each parameter so that a step of
    1 changes the distribution by about one standard deviation, whatever the scale of the model.
    """

    parameters: Tensor
    barred: Tensor | None = None

    def __init__(self, shape: Shape, inputs: Sequence[Variable], count: int, features: int) -> None:
        rows = max(1, shape.rows)
        self.inputs, self.by_row, self.is_new = list(inputs), shape.rows > 0, True
        self.parameters = torch.zeros(rows, count, dtype=torch.float64)
        self.centre = torch.zeros(rows, features, dtype=torch.float64)
        self.spread = torch.ones(rows, features, dtype=torch.float64)
        self.paces = np.array([[1.0], [10.0], [-np.inf]]).repeat(count, 1)
        """For each parameter: what slows Adam where several act together, its most boost, and the
        least value at which the arithmetic is safe."""
        self.adam: Tensor | None = None

    def to(self, device: torch.device) -> None:
        if self.parameters.device != device:
            vars(self).update(
                {
                    key: t.detach().to(device)
                    for key, t in vars(self).items()
                    if isinstance(t, Tensor)
                }
            )

    def state(self) -> dict[str, Tensor]:
        """All that has been learnt. The rest follows from the shape."""
        found = {name: getattr(self, name, None) for name in _LEARNT}
        return {name: tensor.detach() for name, tensor in found.items() if tensor is not None}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        device = self.parameters.device
        vars(self).update(
            {name: t.to(device, copy=True).contiguous() for name, t in state.items()}, is_new=False
        )

    def rows(self, context: Context) -> Tensor | slice:
        return context.places if self.by_row and context.places is not None else slice(None)

    def at_hand(self, context: Context) -> Tensor:
        rows = self.rows(context)
        return self.parameters if isinstance(rows, slice) else self.parameters[rows]

    def units(self, rows: Tensor | slice) -> Floats:
        raise NotImplementedError

    def scatter(self, reach: float) -> None:
        """Start at random, so that interchangeable parts of a model can part."""

    def outgrows_units(self, displacement: Tensor) -> bool:
        return False

    def confine(self) -> None:
        self.parameters.detach().clamp_(min=self.parameters.new_tensor(self.paces[2]))

    def diverged(self) -> bool:
        return False

    def step(self, gradient: Tensor, context: Context, rate: float | None) -> float:
        """Adam in `units`, on the rows at hand, each with its own count of steps."""
        if self.adam is None:
            self.adam = self.parameters.new_zeros(4, *self.parameters.shape)
        rows = self.rows(context)
        parameters, slope = rows_as_array(self.parameters, rows), rows_as_array(gradient, rows)
        state = (self.adam if isinstance(rows, slice) else self.adam[:, rows]).numpy(force=True)
        moved = adam_step(parameters, slope, state, self.units(rows), self.paces, rate or 0.0)
        if not (isinstance(rows, slice) and gradient.is_cpu):  # Those were copies.
            whole = self.parameters.detach()
            whole[rows], self.adam[:, rows] = (whole.new_tensor(a) for a in (parameters, state))
        return moved

    def _centred(self, features: list[Tensor], context: Context) -> Tensor:
        """The features, each [draw, row, number], side by side and less their centre."""
        joined, rows = side_by_side(features).double(), self.rows(context)
        if context.recentre:
            with torch.no_grad():
                spread, centre = moments(joined, self.by_row)
                self._shift(centre - self.centre[rows], rows)
                self.centre[rows], self.spread[rows] = centre, spread
        return joined - self.centre[rows]

    def _shift(self, change: Tensor, rows: Tensor | slice) -> None:
        """Keep the distribution as it is when the centre moves by `change`."""
        raise NotImplementedError


def rows_as_array(tensor: Tensor, rows: Tensor | slice) -> Floats:
    """On few numbers NumPy is much quicker than torch."""
    return (tensor if isinstance(rows, slice) else tensor.detach()[rows]).numpy(force=True)


def moments(values: Tensor, by_row: bool) -> tuple[Tensor, Tensor]:
    """The spread and the mean of [draw, row, number], by [row, number]. No spread counts as 1."""
    pooled = values if by_row else values.flatten(0, 1)[:, None]
    spread, mean = torch.std_mean(pooled, 0, correction=0)
    return torch.where(spread > 1e-12 * mean.abs(), spread, 1.0), mean


def features_of(variable: Variable, value: Tensor) -> Tensor:
    return (value if variable.space else one_hot(value, len(variable.states))).flatten(2).double()


def transform_of(variable: Variable) -> Transform:
    """The bijection from unconstrained numbers to the variable's support."""
    assert variable.space is not None
    if variable.space.constraint is None:
        return identity_transform
    if variable.space.constraint is constraints.positive:
        return ExpTransform()  # Torch's own adds a shift by 0 and a scale by 1.
    try:
        return biject_to(variable.space.constraint)
    except NotImplementedError:
        raise Refusal(
            f"{variable.name} is hidden, and no Gaussian maps onto its support, "
            f"{variable.space.support}. Draw it with Guide(p), or make it a finite variable."
        ) from None
