"""What an arc can claim. Arcs that hold one cpd object are tied.

The arrays here are never changed in place: engines remember work by their identity. Tensors and
functions are torch's, and opaque to this package. Gradients flow through them.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.ir.errors import Location
from pdgl.ir.formulas import Stated

if TYPE_CHECKING:
    from pdgl.ir.model import Model


@dataclass(frozen=True, eq=False)
class Table:
    """log p(targets | sources), indexed [slot, *sources, *targets]; a zero is −inf.

    `claims[slot, *sources]` is False for a row that makes no claim, where β = α = 0 and `log`
    holds any distribution. None means that every row makes one.
    """

    log: Floats
    claims: Bools | None = None
    leading: tuple[int, ...] = ()
    """The shape of the slots, where a file or Python states several axes."""


@dataclass(frozen=True, eq=False)
class Factor:
    """The log of an unnormalised potential, indexed like a table."""

    log: Floats
    leading: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Computed:
    """A cpd that is a function of values: tensors, with a finite variable's state as its position.

    With `flat`, each value is [batch, *its shape], with one batch for all. Without it, each is
    [draw, row, member, *its shape], where any of those three axes may have length 1, and so may
    those of the result. With several targets, the result is a tuple with an item for each.
    """

    function: Callable[..., Any]
    flat: bool = True
    is_affine: Callable[[Sequence[bool]], bool] | None = None
    """Given which sources vary, whether it is known to be an affine function of those, or a
    Gaussian whose mean is one and whose spread they leave alone."""
    precision: Callable[[], float] | None = None
    """The machine epsilon of the coarsest of its parameters."""
    digest: Callable[[], Hashable] | None = None
    """Equal only for equal functions, with their parameters as they are now; None if unknown."""


class Density(Computed):
    """sources → the target's distribution. For finite targets it may be logits instead, as one
    tensor that ends in an axis for each target. With no sources, the result has no batch."""


class Deterministic(Computed):
    """sources → the target's value. Its arc is hard."""


class Potential(Computed):
    """sources and targets → the log of an unnormalised potential."""


class Reals(NamedTuple):
    """The observed values of some like real targets, which are the arc's at `columns`.

    `values` is a tensor or, from a file, an array: [column, *shape] in a `Point`, and
    [row, column, *shape] in `Rows`. There NaN marks a missing number, and `complete` says that
    none is.
    """

    columns: Ints
    values: Any
    complete: bool = True


@dataclass(frozen=True, eq=False)
class Point:
    """An observation: the state of each target, by position. A real target's is 0."""

    states: Ints
    reals: tuple[Reals, ...] = ()
    where: Location | None = None
    """Where a file states the real values, whose supports are checked later."""


class Part(NamedTuple):
    """Where a batch lies among all the rows of its data set."""

    places: Ints | None
    """Each row's number; None where rows have no identity, as from a DataLoader."""
    total: int
    """How many rows there are in all."""
    weight: float
    """The sum of their weights, or else their number."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Data. The arc's one source is the row variable; arcs that share it line up their rows.

    `cells[row, target]` is a state's position, or −1 where it is missing. `weights` are
    nonnegative, on any scale; None is equal weights. With `plate`, the model is copied for each
    row (`Points`). Without it, the arc is the rows' empirical distribution (`Data`). A real
    target's cells are 0. `part` is set where these rows are a batch.
    """

    cells: Ints
    weights: Floats | None = None
    plate: bool = False
    reals: tuple[Reals, ...] = ()
    part: Part | None = None
    where: Location | None = None
    batch: int | None = None
    """How many rows a run takes at a time. Engines score all of `cells`."""

    @property
    def is_complete(self) -> bool:
        return bool(self.cells.min(initial=0) >= 0) and all(r.complete for r in self.reals)


def row_masses(parts: Sequence[Rows]) -> Floats:
    """The distribution over the rows of data that lines up. Any part may state the weights."""
    stated = next((part.weights for part in parts if part.weights is not None), None)
    weights = np.ones(len(parts[0].cells)) if stated is None else stated
    return weights / weights.sum()


@dataclass(frozen=True, eq=False)
class Guide:
    """A posterior: that of the optimum of `fit`, given each row at hand.

    `fit` is an earlier model with no fitted guide. Until there is one, the guide is the exact
    posterior of the model that holds it, and so constrains nothing.
    """

    fit: "Model | None" = None


@dataclass(frozen=True, eq=False)
class Independence:
    """The targets of some hard, source-free arcs are independent from one arc to the next.

    Its own targets are all of theirs, with the row variable standing for data, and `groups[i]`
    numbers the arc that target i belongs to. It is hard, with α = 0.
    """

    groups: Ints


Cpd = Table | Factor | Computed | Point | Rows | Guide | Independence | Stated
