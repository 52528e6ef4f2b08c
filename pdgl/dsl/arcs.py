"""The one record for an arc, or a family of arcs, in a model."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from pdgl import ir
from pdgl.dsl.tensors import as_array, copyable
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.checks import check_confidences

if TYPE_CHECKING:
    from pdgl.dsl.batches import Batch
    from pdgl.dsl.cpds import Cpd

Confidence = float | Floats | Tensor
"""One number, [member] or [row, member]. A tensor is read afresh on every solve."""


@dataclass(eq=False, repr=False)
class Arc:
    """An `ir.Arc` whose cpd is a module and whose confidences may be tensors. See `lower`.

    An arc is a family of like members, and a lone arc is a family of one. A sum of models,
    attention and control all make copies. Only `lowered` and `by_slot`, which keep work done, ever
    change.
    """

    name: str
    cpd: "Cpd"
    sources: Ints
    targets: Ints
    slots: Ints
    beta: Confidence
    alpha: Confidence
    shape: tuple[int, ...] = ()
    """The shape of the family, as its arrays had it."""
    stated_name: str = ""
    """The name before a repeat got its `#2`."""
    origin: object = field(default_factory=object)
    """Shared by all copies of one stated arc."""
    position: int = 0
    """Its place among the model's arcs."""
    observed: ir.Point | ir.Rows | None = None
    """What a `Point` or `Data` says of this arc's finite targets."""
    reading: Any = None
    """The cpd's own note of where the real ones' values are: see its `attach`. None for none."""
    orders: "tuple[Ints | Batch | None, ...] | None" = None
    """For each source and target, the cpd's position for each of the model's states. None where
    the two agree, and a `Batch` for a row variable of which only some rows are at hand."""
    partial: bool = False
    """Whether some of the family's members were left out."""
    used: Ints | None = None
    """The cpd's slots that `slots` now index, if not all of them."""
    problems: Ints | None = None
    """In a step of separate problems, the problem that each member is in."""
    lowered: ir.Arc | None = None
    """What `lower` last gave."""
    by_slot: tuple[Ints, Ints] | None = None
    """The members sorted by slot, once a mask has picked some of them."""

    @staticmethod
    def hard_on(name: str, cpd: "Cpd", targets: list[int], alpha: float) -> "Arc":
        """A hard, lone arc with no sources, over variables that are numbered already."""
        ends, slots = np.array([targets]), np.zeros(1, dtype=np.int64)
        return Arc(name, cpd, ends[:, :0], ends, slots, math.inf, alpha, stated_name=name)

    @property
    def scopes(self) -> Ints:
        """See `ir.Arc.scopes`."""
        return np.concatenate([self.sources, self.targets], axis=1)

    @property
    def row_variable(self) -> int:
        """See `ir.Arc.row_variable`."""
        return int(self.sources[0, 0])

    def but(self, **changes: Any) -> "Arc":
        """A copy with some fields changed."""
        copy = object.__new__(Arc)
        copy.__dict__ = {**self.__dict__, "lowered": None, "by_slot": None, **changes}
        return copy

    def take(self, members: Ints) -> "Arc":
        """A copy with just these members, which may repeat."""
        return self.but(
            sources=self.sources[members],
            targets=self.targets[members],
            slots=self.slots[members],
            beta=of_members(self.beta, members),
            alpha=of_members(self.alpha, members),
            problems=None if self.problems is None else self.problems[members],
            partial=True,
        )

    def lower(self) -> ir.Arc:
        """The arc with its present numbers: the same object for as long as they stay the same."""
        cpd, known = self.cpd.lower(self), self.lowered
        if known and known.beta is self.beta and known.alpha is self.alpha:
            if known.cpd is not cpd:
                self.lowered = known = known.with_cpd(cpd)
            return known
        beta = fixed(self.beta)
        alpha = beta if self.alpha is self.beta else fixed(self.alpha)
        if beta is not self.beta or alpha is not self.alpha:  # A tensor may have changed.
            check_confidences(self.name, beta, alpha)
        self.lowered = ir.Arc(self.name, cpd, self.sources, self.targets, self.slots, beta, alpha)
        return self.lowered

    def read_slots(self) -> Ints:
        """Each member's slot among all those of the cpd."""
        return self.slots if self.used is None else self.used[self.slots]

    def picks(self) -> list[Ints | None]:
        """`orders`, with the rows at hand in place of each batch."""
        return [
            order if order is None or isinstance(order, np.ndarray) else order.rows()
            for order in self.orders or ()
        ]

    @property
    def is_hard(self) -> bool:
        """Whether any member is."""
        return bool(np.any(fixed(self.beta) == math.inf))

    @property
    def can_move(self) -> bool:
        """Whether it has parameters for control to move."""
        return self.cpd.can_move()

    def __getstate__(self) -> dict[str, Any]:
        return {key: copyable(value) for key, value in self.but().__dict__.items()}

    def __repr__(self) -> str:
        members = f", {len(self.slots)} members" if len(self.slots) > 1 else ""
        return f"<arc {self.name}: {type(self.cpd).__name__}{members}>"


def of_members(confidence: Confidence, members: Ints) -> Confidence:
    """The confidence of just these members."""
    if isinstance(confidence, float) or confidence.ndim == 0:
        return confidence
    return confidence[..., members]


def fixed(confidence: Confidence) -> float | Floats:
    """The confidence's present numbers."""
    if isinstance(confidence, float) or not isinstance(confidence, Tensor):  # The first is quicker.
        return confidence
    return float(confidence.item()) if confidence.ndim == 0 else as_array(confidence).copy()
