"""What all cpds that are functions of values share."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.batches import Batch
from pdgl.dsl.caches import Cache
from pdgl.dsl.cpds import Cpd, Precedence
from pdgl.dsl.scopes import End, Scope
from pdgl.engines.replay.afresh import afresh
from pdgl.engines.variational.evaluation.zeros import log_by_state
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.states import same_states, state_order

_LOWERINGS_KEPT = 64


class Functional(Cpd):
    """A cpd that lowers to `kind(function, flat)`, where the function is `forward`.

    A finite value is a position among the states as the cpd's first arc lists them, whatever order
    the model comes to have.
    """

    kind: type[ir.Computed] = ir.Density
    flat = True
    axes: Sequence[Variable] | None = None
    """The sources and targets of the first arc."""
    like: Tensor

    def __init__(self, name: str | None = None, dtype: torch.dtype = torch.float64) -> None:
        super().__init__(name)
        self.register_buffer("like", torch.empty(0, dtype=dtype), persistent=False)
        self._lowered = Cache()

    @property
    def default_beta(self) -> float:  # type: ignore[override]
        return np.inf if self.kind is ir.Deterministic else 1.0

    @property
    def is_factor(self) -> bool:  # type: ignore[override]
        return self.kind is ir.Potential

    def function_for(self, arc: Arc) -> Callable[..., Any]:
        """The function of an arc. Unless it is flat, it may depend on the members' slots."""
        return self.forward

    def is_affine(self, varying: Sequence[bool]) -> bool:
        """See `pdgl.ir.Computed.is_affine`. Of the user's own code nothing is known."""
        return False

    def precision(self) -> float:
        held = (t for t in chain(self.parameters(), self.buffers()) if t.numel())
        return max((torch.finfo(t.dtype).eps for t in held if t.is_floating_point()), default=0.0)

    def digest(self, reading: Hashable) -> Hashable:
        """See `pdgl.ir.Computed.digest`. `reading` stands for the arc's slots and orders."""
        return None

    def typical(self) -> tuple[Precedence, Tensor] | None:
        return Precedence.LITERAL, self.like

    def scope(self, sources: End, targets: End) -> Scope:
        return Scope.family(sources, targets)

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        if index is not None and not self.leading:
            raise Error(f"{arc.name} has no leading axes, so it takes no index on an arc.")
        if self.axes is None:
            self.axes = scope.axes
        orders = [
            state_order(new.states, old.states) if same_states(old.states, new.states) else None
            for old, new in zip(self.axes, scope.axes, strict=False)
        ]
        differ = len(self.axes) == len(scope.axes) and any(o is not None for o in orders)
        slots = scope.slots(arc.name, self.slot_grid, index)
        return arc.but(slots=slots, orders=tuple(orders) if differ else None)

    def lower(self, arc: Arc) -> ir.Cpd:
        if arc.lowered is not None:
            return arc.lowered.cpd
        key = self._key(arc)
        if (found := self._lowered.get(key)) is None:
            if len(self._lowered) >= _LOWERINGS_KEPT:
                self._lowered.popitem(last=False)
            follows_batch = any(isinstance(part, Batch) for part in key)
            digest = None if follows_batch else partial(self.digest, key)
            found = self.kind(Lowered(self, arc), self.flat, self.is_affine, self.precision, digest)
            self._lowered[key] = found
        return found

    def _key(self, arc: Arc) -> tuple[Hashable, ...]:
        """Equal for arcs that have one function, so that copies of an arc lower to one object."""
        slots = arc.read_slots().tobytes() if self.leading or not self.flat else None
        if arc.orders is None:
            return (slots,)
        orders = [o.tobytes() if isinstance(o, np.ndarray) else o for o in arc.orders]
        return slots, *orders, arc.sources.shape[1]


class Lowered:
    """The function of an arc. `orders` maps the model's positions to the cpd's own."""

    def __init__(self, cpd: Functional, arc: Arc) -> None:
        self.cpd, self.kind, self.function = cpd, cpd.kind, cpd.function_for(arc)
        self.slots, self.orders = arc.read_slots(), arc.orders
        self.source_count = arc.sources.shape[1]

    def __call__(self, *values: Tensor) -> Any:
        if self.orders is None:
            return self.function(*values)
        orders: list[Any] = [
            afresh("reading", _rows_of, order) if isinstance(order, Batch) else order
            for order in self.orders
        ]
        result = self.function(*map(_looked_up, orders, values))
        of_targets = orders[self.source_count :]
        if self.kind is ir.Potential or all(order is None for order in of_targets):
            return result
        if isinstance(result, tuple | list) and len(result) == len(of_targets):
            return tuple(self._target(*pair) for pair in zip(result, of_targets, strict=True))
        for axis, order in enumerate(of_targets, -len(of_targets)):
            result = self._target(result, order, axis)
        return result

    def _target(self, result: Any, order: Ints | None, axis: int = -1) -> Any:
        """A finite target's value or logits, from the cpd's order of states to the model's."""
        if order is None:
            return result
        if self.kind is ir.Deterministic:
            return _looked_up(np.argsort(order), torch.as_tensor(result))
        logits = logits_of(result, len(order))
        if logits.shape[axis] != len(order):
            raise ValueError(f"it gave {logits.shape[axis]} logits for {len(order)} states")
        return logits.index_select(axis, torch.as_tensor(order, device=logits.device))


def logits_of(result: Any, count: int) -> Tensor:
    """A finite target's logits, from themselves or from a distribution over `count` positions."""
    if not isinstance(result, Distribution):
        return torch.as_tensor(result)
    return log_by_state(result, count, result.mean)


def unfrozen(parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    """Those that the user has not frozen, unless all are."""
    every = [parameter for parameter in parameters if parameter.is_floating_point()]
    return [parameter for parameter in every if parameter.requires_grad] or every


def _rows_of(batch: Batch) -> Tensor:
    return torch.from_numpy(batch.rows())


def _looked_up(table: Ints | Tensor | None, positions: Tensor) -> Tensor:
    if table is None:
        return positions
    whole = positions.long()
    if ((whole != positions) | (whole < 0)).any():
        raise ValueError("a state's position must be a whole number, 0 or more")
    return torch.as_tensor(table, device=positions.device)[whole]
