"""What one step of a schedule sees and what it may change."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from pdgl.dsl.arguments import kind_of
from pdgl.dsl.cpds import Use
from pdgl.dsl.tensors import as_index
from pdgl.ir import Error

if TYPE_CHECKING:
    from pdgl.dsl.pdg import PDG

Keys = Mapping[Any, Any] | Iterable[Any] | Callable[..., Any] | Use
"""A mask as it is written: a dict of weights, a list of keys, or a lone key."""

Mask = Mapping[Any, Any] | tuple[Any, ...]

Optimizer = Callable[..., torch.optim.Optimizer] | type
"""A class of torch optimiser, a `functools.partial` of one, or `RunningAverage`."""


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Focus:
    """One step: dθ/dt = −χ ⊙ ∇θ inconsistency(φ ⊙ model), for one unit of time.

    `attend` is the attention φ: None for everything, a list of arcs, or a dict of weights in which
    `...` gives the rest. `control` is χ: a dict of rates, or a list for χ = inf. A key is a cpd, an
    arc's name, a glob, or part of a family. `context` holds arcs for this step alone. With an
    `optimizer`, χ is the learning rate of one step.
    """

    attend: Mask | None
    control: Mask
    gamma: float | None
    context: "PDG | tuple[PDG, ...] | None"
    optimizer: Optimizer | None
    name: str | None

    def __init__(
        self,
        attend: Keys | None = None,
        control: Keys | None = (),
        gamma: float | None = None,
        context: "PDG | Iterable[PDG] | None" = None,
        optimizer: Optimizer | None = None,
        *,
        name: str | None = None,
    ) -> None:
        # A run works out each focus's meaning once, so the masks must not change under it.
        vars(self).update(
            attend=None if attend is None else as_mask(attend),
            control=as_mask(() if control is None else control),
            gamma=gamma,
            context=tuple(context) if isinstance(context, Iterable) else context,
            optimizer=optimizer,
            name=name,
        )

    def _stated(self) -> dict[str, Any]:
        return {
            key: dict(value) if isinstance(value, Mapping) else value
            for key, value in vars(self).items()
            if value is not None
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Focus, (), self._stated()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Focus(**state)))

    def __repr__(self) -> str:
        return f"Focus({', '.join(f'{key}={value!r}' for key, value in self._stated().items())})"


class Together:
    """One step of separate problems. With a `count`, its one focus states that many."""

    def __init__(self, foci: tuple[Focus, ...], count: int | None = None) -> None:
        self.foci, self.count = foci, count
        self.name = ", ".join(focus.name for focus in foci if focus.name) or None

    def __repr__(self) -> str:
        return f"<{self.count or len(self.foci)} problems together>"


def together(*parts: Any) -> Together:
    """One step of separate problems that see the same parameters and control different ones.

    `together(*foci)` has a problem for each focus. `together(f, *indices)` calls `f` once, with the
    indices as tensors. In the focus that it returns, the first axis of each `p[index]` numbers the
    problems, and −1 pads.
    """
    if len(parts) == 1 and isinstance(parts[0], Iterable):
        parts = tuple(parts[0])
    if parts and all(isinstance(part, Focus) for part in parts):
        return Together(parts)
    if len(parts) < 2 or not callable(parts[0]):
        raise Error("Write together(focus, focus, …), or together(function, indices, …).")
    indices = [_index_tensor(part) for part in parts[1:]]
    counts = sorted({len(index) for index in indices})
    if len(counts) > 1 or counts[0] == 0:
        raise Error(f"together needs indices with one row for each problem, not {counts} rows.")
    focus = parts[0](*indices)
    if not isinstance(focus, Focus):
        raise Error(f"together's function must return a Focus, not {kind_of(focus)}.")
    return Together((focus,), counts[0])


def as_mask(mask: Keys) -> Mask:
    """A read-only copy of a dict of weights or a list of keys. A lone key is a list of one."""
    if isinstance(mask, Mapping):
        return MappingProxyType({_key(key): weight for key, weight in mask.items()})
    if isinstance(mask, str | Tensor | torch.nn.Module) or not isinstance(mask, Iterable):
        return (_key(mask),)
    return tuple(map(_key, mask))


def control_keys(mask: Mask) -> Iterable[tuple[Any, Any]]:
    """Each key of a control mask with its χ, which is inf for the keys of a list."""
    return mask.items() if isinstance(mask, Mapping) else [(key, math.inf) for key in mask]


def _key(key: Any) -> Any:
    """A reading, such as a Gaussian's `std`, stands for the parameter behind it."""
    if isinstance(key, Tensor) and hasattr(key, "quantity"):
        return key.quantity.stored()
    return key


def _index_tensor(index: Any) -> Tensor:
    (array,) = as_index(list(index) if isinstance(index, tuple) else index)
    if not isinstance(array, np.ndarray) or array.ndim == 0 or array.dtype.kind not in "iu":
        raise Error("together's indices must be arrays of integers, with a row for each problem.")
    return torch.from_numpy(array.astype(np.int64))
