"""How the arguments of a Gaussian, which may leave out axes, fit its arc."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from pdgl.ir import Error
from pdgl.ir.arrays import Shape


class Axes(NamedTuple):
    """The shape of each source, or None for a finite one; their sizes; each target's shape."""

    sources: tuple[Shape | None, ...]
    finite: Shape
    targets: tuple[Shape, ...]

    @property
    def event(self) -> Shape:
        """Several targets count as one vector."""
        return self.targets[0] if len(self.targets) == 1 else (sum(map(math.prod, self.targets)),)

    @property
    def reals(self) -> list[Shape]:
        return [shape for shape in self.sources if shape is not None]

    def endings(self, role: str) -> list[Shape]:
        """The ways to write an argument's last axes, the full one first."""
        event, size = self.event, math.prod(self.event)
        if role == "cov":
            return [(size, size)] + [()] * (size == 1)
        if role == "weights":
            width = sum(map(math.prod, self.reals))
            return [(*event, width)] + [event + self.reals[0]] * (len(self.reals) == 1)
        return [event]

    def leading(self, shapes: Mapping[str, Shape]) -> Shape:
        """The most that any argument has in front of its finite sources."""
        found = (_front(shape, self.finite, self.endings(role)) for role, shape in shapes.items())
        return max(found, key=lambda front: (math.prod(front), len(front)))

    def view(self, name: str, role: str, shape: Shape, leading: Shape) -> "View":
        """The one way to read an argument of this shape.

        It may leave out its leading axes, its finite ones, or its ending unless it is a matrix.
        """
        endings = self.endings(role)
        full = leading + self.finite + endings[0]
        is_matrix = role in ("cov", "weights")
        if not shape:
            return View((1,) * len(full), full, math.prod(self.event) if is_matrix else 0)
        readings = {shape} if _fits(shape, full) and not is_matrix else set()
        # Each way to give a group of axes is a pair: as it is written, and as it is padded.
        lasts = [(ending, endings[0]) for ending in endings]
        if not is_matrix:
            lasts.append(_left_out(endings[0]))
        fronts = [(leading, leading), _left_out(leading)]
        middles = [(self.finite, self.finite), _left_out(self.finite)]
        for front, middle, last in product(fronts, middles, lasts):
            if shape == front[0] + middle[0] + last[0]:
                readings.add(front[1] + middle[1] + last[1])
        if len(readings) != 1:
            raise Error(
                f"The {role} of {name} has the shape {shape}, which "
                f"{'fits in more than one way' if readings else 'does not fit'}. In full it is "
                f"{full}: any axes for the members of a family, the finite sources, then "
                f"{endings[0]}."
            )
        return View(readings.pop(), full)


class View(NamedTuple):
    """An argument's shape with a 1 for each axis that it left out, and its full shape."""

    padded: Shape
    full: Shape
    identity: int = 0
    """The rows of the identity matrix, where one number stands for a multiple of it."""

    def of(self, numbers: Tensor) -> Tensor:
        """The argument in its full shape."""
        if numbers.shape == self.full:
            return numbers
        if not self.identity:
            return numbers.reshape(self.padded).expand(self.full)
        matrix = numbers * torch.eye(self.identity, self.full[-1]).to(numbers)
        count = math.prod(self.full) // matrix.numel()
        return matrix.expand(count, -1, -1).reshape(self.full)


def _left_out(axes: Shape) -> tuple[Shape, Shape]:
    return (), (1,) * len(axes)


def _front(shape: Shape, finite: Shape, endings: Sequence[Shape]) -> Shape:
    """The axes of `shape` that come before the finite sources and an ending."""
    for ending in endings:
        split = len(shape) - len(finite + ending)
        if (
            split >= 0
            and _fits(shape[split:], finite + ending)
            and (len(endings) == 1 or shape[split:] == finite + ending)
        ):
            return shape[:split]
    return ()


def _fits(shape: Shape, full: Shape) -> bool:
    """An axis of length 1 fits any."""
    return len(shape) == len(full) and all(n in (1, m) for n, m in zip(shape, full, strict=True))
