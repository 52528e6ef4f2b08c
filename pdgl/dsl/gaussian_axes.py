"""How the arguments of a Gaussian, which may leave out axes, fit its arc."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from pdgl.ir import Error

Shape = tuple[int, ...]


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
        endings = self.endings(role)
        full = leading + self.finite + endings[0]
        is_matrix = role in ("cov", "weights")
        if not shape:
            return View((1,) * len(full), full, math.prod(self.event) if is_matrix else 0)
        readings = {shape} if _fits(shape, full) and not is_matrix else set()
        for ending, *kept in product(endings, (True, False), (True, False), (True, is_matrix)):
            parts = zip(
                (leading, self.finite, ending),
                (leading, self.finite, endings[0]),
                kept,
                strict=True,
            )
            written, padded = zip(
                *((w, p) if keep else ((), (1,) * len(p)) for w, p, keep in parts), strict=True
            )
            if shape == sum(written, ()):
                readings.add(sum(padded, ()))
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
        if numbers.shape == self.full:
            return numbers
        if not self.identity:
            return numbers.reshape(self.padded).expand(self.full)
        matrix = numbers * torch.eye(self.identity, self.full[-1]).to(numbers)
        count = math.prod(self.full) // matrix.numel()
        return matrix.expand(count, -1, -1).reshape(self.full)


def _front(shape: Shape, finite: Shape, endings: Sequence[Shape]) -> Shape:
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
