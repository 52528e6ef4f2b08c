"""The values of variables, as tensors indexed [draw, row, member, *shape].

Any of the first three axes may have length 1, which stands for all. Enumerating a variable puts
its states in front of the draws so far, so a shorter draw axis stands for itself, repeated.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.contents import key_of
from pdgl.ir.arrays import Ints

Batch = tuple[int, int, int]

Recipes = dict[Hashable, tuple[list[tuple[int, Tensor | None]], Tensor | None]]
"""For some variables: the blocks that hold them, their places there, and their order."""


def like_or_double(like: Tensor | None) -> Tensor:
    """The type and device of values. A model that holds no tensor computes in float64."""
    return torch.zeros((), dtype=torch.float64) if like is None else like


def tiled(value: Tensor, draws: int) -> Tensor:
    """`value`, able to broadcast against a draw axis of this length."""
    if not 1 < value.shape[0] < draws:
        return value
    return value.repeat(draws // len(value), *[1] * (value.ndim - 1))


def aligned(*values: Tensor) -> list[Tensor]:
    if len(values) < 2:
        return list(values)
    draws = max([value.shape[0] for value in values])
    return [tiled(value, draws) for value in values]


def batch_of(values: Sequence[Tensor]) -> Batch:
    draws = rows = members = 1
    for value in values:
        p, r, m = value.shape[:3]
        draws, rows, members = max(draws, p), max(rows, r), max(members, m)
    return draws, rows, members


def filled(value: Tensor, batch: Batch) -> Tensor:
    """`value` with all three axes at their full length."""
    if value.shape[:3] == batch:
        return value
    return tiled(value, batch[0]).expand(*batch, *value.shape[3:])


def side_by_side(values: Sequence[Tensor]) -> Tensor:
    """The values joined along their third axis."""
    if len(values) == 1:
        return values[0]
    draws, rows, _ = batch_of(values)
    return torch.cat([filled(value, (draws, rows, value.shape[2])) for value in values], 2)


class Window(NamedTuple):
    """Some members of a family: their `places`, and for every member one of them to stand in."""

    places: Tensor
    stand_ins: Tensor

    def widened(self, value: Tensor) -> Tensor:
        return value if value.shape[2] == 1 else value[:, :, self.stand_ins]

    def narrowed(self, value: Tensor) -> Tensor:
        return value if value.shape[2] == 1 else value[:, :, self.places]


class Values:
    """Like variables that were set together stay in one block, so a family is read at once.

    `recipes` may be shared by all that set the same variables in the same order.
    """

    def __init__(self, count: int, recipes: Recipes | None = None) -> None:
        self.blocks: list[Tensor] = []
        self.holds: list[Ints] = []
        self._count, self._recipes = count, {} if recipes is None else recipes
        self._places, self._placed = np.zeros((2, 0), dtype=np.int64), 0

    def __setitem__(self, variables: Ints, block: Tensor) -> None:
        if block.shape[2] < len(variables):
            block = block.expand(-1, -1, len(variables), *block.shape[3:])
        self.blocks.append(block)
        self.holds.append(variables)

    def __getitem__(self, variables: Ints) -> Tensor:
        """The values of like variables. If all are one variable, the member axis has length 1."""
        if (key := key_of(variables)) not in self._recipes:
            self._recipes[key] = self._recipe(variables)
        picks, order = self._recipes[key]
        parts = [self.blocks[b] if at is None else self.blocks[b][:, :, at] for b, at in picks]
        return parts[0] if order is None else side_by_side(parts)[:, :, order]

    def forget_reads(self) -> None:
        """Needed where a variable that has been read is set again."""
        self._recipes = {}

    def each(self, columns: Sequence[Ints]) -> list[Tensor]:
        return [self[column] for column in columns]

    def one(self, variable: int) -> Tensor:
        return self[np.array([variable])]

    @staticmethod
    def joined(parts: Sequence["Values"]) -> "Values":
        """The draws of all `parts`, which were `picked` from like values."""
        found = Values(parts[0]._count)
        for i, variables in enumerate(parts[0].holds):
            found[variables] = torch.cat([part.blocks[i] for part in parts])
        return found

    def picked(self, draws: Tensor, rows: Tensor) -> "Values":
        """The values at these (draw, row) pairs, as draws of one row."""
        found = Values(self._count)
        for variables, block in zip(self.holds, self.blocks, strict=True):
            found[variables] = block[draws % len(block), rows % block.shape[1], None]
        return found

    def _located(self) -> Ints:
        """Each variable's block, or −1, and its place there."""
        if not self._places.size:
            self._places = np.full((2, self._count), -1)
        for block in range(self._placed, len(self.holds)):
            self._places[0, self.holds[block]] = block
            self._places[1, self.holds[block]] = np.arange(len(self.holds[block]))
        self._placed = len(self.holds)
        return self._places

    def _recipe(self, variables: Ints) -> tuple[list[tuple[int, Tensor | None]], Tensor | None]:
        if len(variables) == 1 or (variables == variables[0]).all():
            block, place = self._located()[:, variables[0]].tolist()
            assert block >= 0
            return [(block, torch.tensor([place]) if len(self.holds[block]) > 1 else None)], None
        blocks, places = self._located()[:, variables]
        assert (blocks >= 0).all()
        picks: list[tuple[int, Tensor | None]] = []
        for block in np.unique(blocks).tolist():
            at = places[blocks == block]
            whole = np.array_equal(at, np.arange(len(self.holds[block])))
            picks.append((block, None if whole else torch.from_numpy(at)))
        order = np.argsort(np.argsort(blocks, kind="stable"))
        return picks, None if len(picks) == 1 else torch.from_numpy(order)
