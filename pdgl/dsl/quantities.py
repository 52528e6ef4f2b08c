"""A tensor of a cpd that must stay within a support while control moves it."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import constraints, transform_to
from torch.distributions.constraints import Constraint

from pdgl.dsl.modules import Holder
from pdgl.dsl.supports import spelling_of
from pdgl.dsl.tensors import is_live


class Quantity(Holder):
    """It holds `value` as it was given, or else the parameter `free`, which maps onto the support.

    A tensor with a gradient is read afresh every time. Any other becomes a parameter that does not
    ask for one.
    """

    value: Tensor
    free: Tensor
    support: Constraint
    is_users: bool
    """Whether `value` is a parameter that the user made."""

    def __init__(self, given: Tensor, support: Constraint = constraints.real) -> None:
        super().__init__()
        self.__dict__.update(support=support, is_users=isinstance(given, nn.Parameter))
        if not self.is_users and (is_live(given) or not given.is_floating_point()):
            self.register_buffer("value", given)
        else:
            own: Any = given if self.is_users else nn.Parameter(given.clone(), False)
            self._parameters["value"] = own

    def read(self) -> Tensor:
        return transform_to(self.support)(self.free) if self.is_free else self.value

    def shown(self, numbers: Tensor) -> Tensor:
        """A copy of numbers read from here, which in a mask stands for the parameter behind it."""
        copy: Any = numbers.clone()
        copy.quantity = self
        return copy

    def stored(self) -> Tensor:
        return self.free if self.is_free else self.value

    @property
    def is_free(self) -> bool:
        return "free" in self._parameters

    @property
    def is_literal(self) -> bool:
        """Whether `value` is a parameter of its own."""
        return "value" in self._parameters and not self.is_users

    def refill(self, numbers: Tensor) -> None:
        """Hold these numbers unconstrained. A parameter of its own stays the same object, since an
        optimiser may hold it."""
        own = self.value if self.is_literal else nn.Parameter(numbers.new_empty(0), False)
        if numbers is not own:
            own.data = numbers.detach().clone(memory_format=torch.contiguous_format)
        self.value, self.is_users = own, False
        self.release()
        if self.is_free:
            own.data, self.free = self.free.data, own

    def movable(self) -> list[nn.Parameter]:
        """The user's own parameter, or else an unconstrained one. Whole numbers have none."""
        if not self.can_move():
            return []
        if not self.is_users:
            self.release()
        return list(self.parameters())

    def release(self) -> None:
        """Hold the numbers as an unconstrained parameter, parting with any tensor behind them."""
        if self.is_free:
            return
        if spelling_of(self.support) == "real":
            if "value" in self._buffers:
                self.value = nn.Parameter(self.value.detach().clone(), False)
            return
        edge = -math.log(torch.finfo(self.value.dtype).tiny)  # Where a bound itself maps to.
        free = transform_to(self.support).inv(self.value.detach()).nan_to_num(0.0, edge, -edge)
        asks = "value" in self._parameters and self.value.requires_grad
        del self.value
        self.free, self.is_users = nn.Parameter(free.contiguous(), asks), False

    def can_move(self) -> bool:
        try:
            return self.stored().is_floating_point() and bool(
                self.is_users or transform_to(self.support)
            )
        except NotImplementedError:
            return False

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # A state may be from either side of `release`.
        if prefix + "free" in state:
            self.release()
        elif prefix + "value" in state and self.is_free:
            saved = Quantity(state.pop(prefix + "value").detach(), self.support)
            saved.release()
            state[prefix + "free"] = saved.free
        super()._load_from_state_dict(state, prefix, *rest)
