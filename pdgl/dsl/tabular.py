"""What tables and factors share: a tensor of logs with a slot for each member of a family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import increment_version

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.cpds import Cpd, grid_of, reach_of
from pdgl.dsl.literals import Written, WrittenTable, snapshot
from pdgl.dsl.scopes import End, Scope
from pdgl.dsl.tensors import as_array, as_tensor, is_live
from pdgl.engines.variational.evaluation.zeros import log_keeping_zeros
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.ir.checks import check_finite, check_table_size
from pdgl.ir.states import same_states, state_order


class _Memo:
    """The last lowering, and the bytes it came from: `.data` edits escape torch's own counter."""

    view: Floats | None = None
    logs: Floats | None = None  # the same memory by slot, if it holds logs
    address = 0
    content = b""
    lowered: ir.Table | ir.Factor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Memo, ()


class Tabular(Cpd):
    """Logs indexed [*leading axes, *sources, *targets]. The first arc fixes the axes.

    The logs are the cpd's own parameter, unless it was given a tensor with a gradient. That one is
    kept as `source` and read afresh on every solve. The parameter is empty until the first arc,
    but it is there from the start, for optimisers, `requires_grad_` and `to`.
    """

    parameter_name: ClassVar[str]
    source: Tensor
    is_log: bool
    """Whether the numbers were given as logs."""
    written: Any
    """The numbers as the user wrote them, until the first arc says how to read them."""
    axes: Sequence[Variable] | None
    """The sources and targets of the first arc, whose order of states the numbers keep."""
    source_count: int
    sizes: tuple[int, ...]
    claims: Bools | None
    """See `ir.Table`."""
    by_name: bool
    """Whether the user named states, so that a tied use must have the same ones."""
    memo: _Memo

    def __init__(self, values: Written | None, logs: Written | None, name: str | None) -> None:
        super().__init__(name)
        if values is not None and logs is not None:
            raise Error(f"A {type(self).__name__} takes its numbers or their logs, but not both.")
        written = values if logs is None else logs
        # One update, since setting a module's attributes one at a time is slow.
        self.__dict__.update(is_log=logs is not None, written=None, axes=None, memo=_Memo())
        if not (isinstance(written, Tensor) and is_live(written) and written.numel()):
            self.__dict__["written"] = snapshot(written)
            self._parameters[self.parameter_name] = _empty_parameter()
        elif isinstance(written, nn.Parameter):
            self.register_parameter(self.parameter_name if self.is_log else "source", written)
        else:
            self.register_buffer("source", written)

    @classmethod
    def from_ir(
        cls, cpd: ir.Table | ir.Factor, axes: Sequence[Variable], source_count: int, name: str
    ) -> "Tabular":
        made = cls.__new__(cls)
        Cpd.__init__(made, name)
        leading = cpd.leading or (() if len(cpd.log) == 1 else (len(cpd.log),))
        made._set_shape(axes, source_count, leading, getattr(cpd, "claims", None))
        memo, logs = _Memo(), cpd.log.reshape(leading + made.sizes).astype(np.float64, order="C")
        made._parameters[cls.parameter_name] = own = nn.Parameter(torch.from_numpy(logs), False)
        memo.view, memo.address = logs, own.data_ptr()
        memo.content, memo.lowered = logs.tobytes(), cpd
        made.__dict__.update(is_log=False, memo=memo)
        return made

    def scope(self, sources: End, targets: End) -> Scope:
        return Scope.family(sources, targets)

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        check_finite(arc.name, scope.axes)
        if self.axes is None:
            return arc.but(slots=self._take_first_arc(arc.name, scope, index))
        orders = self._orders(arc.name, scope)
        return arc.but(slots=scope.slots(arc.name, self.slot_grid, index), orders=orders)

    @property
    def holds_logs(self) -> bool:
        """Whether `stored` is logs."""
        return self.is_log or self.own_parameter() is not None

    def own_parameter(self) -> Tensor | None:
        """The logs as a parameter, unless they come from a source."""
        return self._parameters.get(self.parameter_name)

    def stored(self) -> Tensor:
        """The parameter, or else the source."""
        parameter = self._parameters.get(self.parameter_name)
        return self.source if parameter is None else parameter

    def needs_gradient(self) -> bool:
        return self.stored().requires_grad

    def logs(self, index: tuple[Any, ...] = ()) -> Floats:
        """The logs as stored, by [slot, *sources, *targets]. They may share the tensor's memory."""
        return self._as_logs(self._numbers(self.stored()), index)

    def logs_in_place(self) -> Floats | None:
        """The stored tensor's own memory, if it holds logs in float64, in order, on the CPU."""
        view = self._numbers(self.stored())
        is_own = view is self.memo.view and view.shape == self.leading + self.sizes
        return view if is_own and self.holds_logs else None

    def _numbers(self, stored: Tensor) -> Floats:
        """`as_array`. `memo.view` is left as that array if it is the tensor's memory, in order."""
        memo, in_order = self.memo, stored.is_contiguous()
        view = memo.view if in_order else None
        if view is None or stored.data_ptr() != memo.address or view.shape != stored.shape:
            view = as_array(stored)
            can_keep = in_order and stored.dtype is torch.float64 and stored.is_cpu
            memo.view, memo.address = view if can_keep else None, stored.data_ptr()
            memo.logs = None
        return view

    def _as_logs(self, numbers: Floats, index: tuple[Any, ...]) -> Floats:
        if numbers.shape != self.leading + self.sizes:
            raise Error(
                f"{self!r} now has the shape {numbers.shape}, but its arcs need "
                f"{self.leading + self.sizes}. Check what changed its numbers."
            )
        numbers = numbers.reshape(-1, *self.sizes)[index]
        if self.holds_logs:
            return numbers
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(numbers)

    def flat_logs(self) -> Floats | None:
        """The parameter's own memory as a vector, if it holds float64 in order on the CPU."""
        own = self._parameters.get(self.parameter_name)
        if own is None or own.dtype is not torch.float64 or not own.is_cpu:
            return None
        view = own.numpy(force=own.requires_grad)
        fits = view.shape == self.leading + self.sizes and view.flags.c_contiguous
        return view.ravel() if fits else None

    def log_tensor(self, arc: Arc | None = None) -> Tensor:
        if self.axes is None:
            raise Error(f"{self!r} gets its shape from its arc. Put it on one first.")
        window = () if arc is None else self.window(arc.used, arc)
        numbers = as_tensor(self.stored()).reshape(-1, *self.sizes)[window]
        if not self.holds_logs:
            return log_keeping_zeros(numbers)
        return torch.where(numbers > -math.inf, numbers, -math.inf)  # No gradient at a zero.

    def exponentials(self) -> Tensor:
        """exp of `log_tensor`, in the stored tensor's shape and type."""
        return self.log_tensor().exp().reshape(self.stored().shape).to(self.stored())

    def window(self, slots: Ints | None, arc: Arc, depth: int | None = None) -> tuple[Any, ...]:
        """The index of `slots` (None is all) in `arc`'s state order, for the first `depth` axes."""
        if arc.orders is None:
            return () if slots is None else (slots,)
        picks = zip([slots, *arc.picks()], [self.slot_grid.size, *self.sizes], strict=True)
        return np.ix_(*[np.arange(size) if pick is None else pick for pick, size in picks][:depth])

    def lower(self, arc: Arc) -> ir.Cpd:
        if arc.orders is not None or arc.used is not None:
            claims = self.claims
            if claims is not None:
                claims = claims[self.window(arc.used, arc, claims.ndim)]
            return self.lowered(arc.name, self.logs(self.window(arc.used, arc)), claims)
        memo, view = self.memo, self._numbers(self.stored())
        content = view.tobytes()
        if content != memo.content or memo.lowered is None:
            if (logs := memo.logs) is None:
                logs = self._as_logs(view, ())
                memo.logs = logs if view is memo.view and self.holds_logs else None
            memo.lowered, memo.content = self.lowered(arc.name, logs, self.claims), content
        return memo.lowered

    def parameter(self) -> nn.Parameter:
        """The logs as a parameter. A cpd that was computed from a tensor now parts with it."""
        if self.own_parameter() is None:
            logs = self.logs().copy()
            del self.source
            self._parameters[self.parameter_name] = _empty_parameter()
            self._fill(logs)
        parameter: nn.Parameter = self._parameters[self.parameter_name]  # type: ignore[assignment]
        return parameter

    def movable(self) -> list[nn.Parameter]:
        return [self.parameter()]

    def can_move(self) -> bool:
        return True

    def write(self, slots: Ints, logs: Floats) -> None:
        """Replace the logs in `slots`, and no others."""
        parameter = self.parameter()
        view = self._numbers(parameter)
        if view is self.memo.view:
            view.reshape(-1, *self.sizes)[slots] = logs
            increment_version(parameter)
            return
        new = torch.from_numpy(logs).to(parameter)
        with torch.no_grad():
            if self.leading:
                parameter[np.unravel_index(slots, self.leading)] = new
            else:
                parameter.copy_(new[0])

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Control turns a source into a parameter, and a state may be from either side of that.
        own, source = prefix + self.parameter_name, prefix + "source"
        if own in state and self.axes is not None:
            self.parameter()
        elif source in state and self.own_parameter() is not None:
            state[own] = state.pop(source) if self.is_log else state.pop(source).log()
        super()._load_from_state_dict(state, prefix, *rest)

    def _take_first_arc(self, name: str, scope: Scope, index: tuple[Any, ...] | None) -> Ints:
        """Read the written numbers in the shape of this arc. Returns its members' slots."""
        axes, live = scope.axes, self.stored().numel() > 0
        self.__dict__["is_log"] = self.holds_logs if live else self.is_log
        written = as_array(self.stored()) if live else self.written
        sizes = tuple(len(axis.states) for axis in axes)
        claims, by_name, entries = None, False, {}
        if written is None:
            leading = reach_of(index)
            check_table_size(name, leading + sizes)
            numbers = self._default(name, leading + sizes, len(axes) - scope.source_count)
        elif isinstance(written, np.ndarray) and written.shape == sizes:
            numbers, leading = written, ()
        else:
            literal = WrittenTable(name, written, axes, scope.source_count, self._absent())
            numbers, leading, by_name = literal.numbers, literal.leading, literal.by_name
            entries = literal.live
            if not literal.claims.all():
                claims = literal.claims.reshape(-1, *sizes[: scope.source_count])
        slots = scope.slots(name, grid_of(leading), index)
        logs = self._checked(name, numbers.reshape(-1, *sizes), claims, scope)
        self._set_shape(axes, scope.source_count, leading, claims, by_name)
        if entries:
            source = torch.tensor(logs if self.is_log else np.exp(logs)).reshape(numbers.shape)
            for place, entry in entries.items():
                source[place] = as_tensor(entry)
            del self._parameters[self.parameter_name]
            self.register_buffer("source", source)
        elif not live:
            self._fill(logs)
        return slots

    def _set_shape(
        self,
        axes: Sequence[Variable],
        source_count: int,
        leading: tuple[int, ...],
        claims: Bools | None,
        by_name: bool = False,
    ) -> None:
        sizes = tuple(len(axis.states) for axis in axes)
        self.__dict__.update(axes=axes, source_count=source_count, leading=leading, sizes=sizes)
        self.__dict__.update(claims=claims, by_name=by_name, written=None)

    def _fill(self, logs: Floats) -> None:
        """Fill the empty parameter, which keeps its type and device."""
        parameter = self.stored()
        parameter.data = torch.from_numpy(logs.reshape(self.leading + self.sizes)).to(parameter)
        self.__dict__["memo"] = _Memo()

    def _orders(self, name: str, scope: Scope) -> tuple[Ints | None, ...] | None:
        """Match a tied use's states to the first use's: by name if they can be, else in order."""
        first, axes = self.axes or (), scope.axes
        sizes = tuple(len(axis.states) for axis in axes)
        if sizes != self.sizes or scope.source_count != self.source_count:
            raise Error(
                f"{name} was made for {self.source_count} sources and the shape {self.sizes}, so "
                f"it cannot serve {scope}. Use a second cpd."
            )
        orders = []
        for old, new in zip(first, axes, strict=True):
            alike = same_states(old.states, new.states)
            if self.by_name and not alike:
                raise Error(f"{name} names the states of {old.name}, which {new.name} lacks.")
            orders.append(state_order(new.states, old.states) if alike else None)
        return tuple(orders) if any(order is not None for order in orders) else None

    def _leading_of(self, logs: Floats) -> tuple[int, ...]:
        """The leading axes for the IR, where they say more than the number of these slots."""
        says_more = len(self.leading) > 1 or self.leading == (1,)
        return self.leading if says_more and math.prod(self.leading) == len(logs) else ()

    def _absent(self) -> float | None:
        """What a state that a dict leaves out gets; None if none may be left out."""
        raise NotImplementedError

    def _default(self, name: str, shape: tuple[int, ...], target_count: int) -> Floats:
        """The numbers of a cpd that was given none."""
        raise NotImplementedError

    def _checked(self, name: str, numbers: Floats, claims: Bools | None, scope: Scope) -> Floats:
        """The logs of the numbers that the user gave, by [slot, *sources, *targets]."""
        raise NotImplementedError

    def lowered(self, name: str, logs: Floats, claims: Bools | None) -> ir.Table | ir.Factor:
        """The IR for these logs, in an array of its own."""
        raise NotImplementedError


def _empty_parameter() -> nn.Parameter:
    return nn.Parameter(torch.empty(0, dtype=torch.float64), requires_grad=False)
