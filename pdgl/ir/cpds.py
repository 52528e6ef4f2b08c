"""What an arc can claim. Arcs that hold one cpd object are tied.

The arrays here are never changed in place: engines remember work by their identity.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pdgl.ir.arrays import Bools, Floats, Ints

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


@dataclass(frozen=True, eq=False)
class Factor:
    """The log of an unnormalised potential, indexed like a table."""

    log: Floats


@dataclass(frozen=True, eq=False)
class Point:
    """An observation: the state of each target, by position."""

    states: Ints


@dataclass(frozen=True, eq=False)
class Rows:
    """Data. The arc's one source is the row variable; arcs that share it line up their rows.

    `cells[row, target]` is a state's position, or −1 where it is missing. `weights` are
    nonnegative, on any scale; None is equal weights. With `plate`, the model is copied for each
    row (`Points`). Without it, the arc is the rows' empirical distribution (`Data`).
    """

    cells: Ints
    weights: Floats | None = None
    plate: bool = False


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


Cpd = Table | Factor | Point | Rows | Guide
