"""A record of all that one solve asks of torch, and of the answers that its Python acted on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from pdgl.engines.replay.afresh import Role, listening
from pdgl.engines.replay.forms import Unrepeatable, form_of
from pdgl.engines.replay.lines import MODEL, Check, Fresh, Line, Operation, Same, Slot
from pdgl.engines.replay.operations import (
    READS,
    RECASTS,
    STATIC,
    autocasts,
    is_shaped_by_values,
    name_of,
)
from pdgl.engines.seeds import generators
from pdgl.ir import Model


class Tape(TorchFunctionMode):
    """With `inlines`, it records the user's code too. It never changes what the solve does: where
    a replay could not do the same, it notes an `obstacle` and stops recording."""

    def __init__(self, model: Model, inlines: bool) -> None:
        super().__init__()
        self.lines: list[Line] = []
        self.outside: dict[Slot, Tensor] = {}
        """The tensors that were not made on the tape, such as parameters."""
        self.obstacle: str | None = None
        self._constants: dict[Slot, Tensor] = {}
        """Those that were made from no numbers of any other tensor."""
        self.model, self._inlines = model, inlines
        self._slots = WeakIdKeyDictionary()
        """For each tensor, its slot and whether it required a gradient when it was made."""
        self._count, self._is_paused = 0, False
        self._autocast = autocasts()

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self, listening(self):
            yield

    @property
    def draws(self) -> bool:
        return any(isinstance(line, Operation) and line.draws for line in self.lines)

    def folded(self) -> tuple[list[Line], dict[Slot, Tensor]]:
        """The lines, less those that make constants, and all the tensors that they are given."""
        lines, known = [], dict[Slot, Tensor]()
        for line in self.lines:
            if isinstance(line, Operation) and isinstance(line.results, Slot):
                made = self._constants.get(line.results)
                if made is not None and not made._version and known.keys() >= {*line.operands()}:
                    known[line.results] = made
                    continue
            lines.append(line)
        return lines, known | self.outside

    def slot(self, tensor: Tensor) -> Slot:
        slot, was_followed = self._slots.get(tensor) or (None, False)
        is_custom = self._inlines and isinstance(tensor.grad_fn, BackwardCFunction)
        if is_custom or (tensor.grad_fn is not None and not was_followed):
            raise Unrepeatable("it goes through a custom autograd function, or an older graph")
        if slot is None:
            self.outside[slot := self._new(tensor)] = tensor
        return slot

    def spare_slot(self) -> Slot:
        self._count += 1
        return Slot(self._count)

    def call(self, role: Role, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if role == "code" and self._inlines:
            with listening(self):
                return function(*arguments)
        self._is_paused = True
        try:
            result = function(*arguments)
            if role != "aside":
                self._try(self._note_call, role, function, arguments, result)
        finally:
            self._is_paused = False
        return result

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._is_paused or self.obstacle or (name := name_of(func)) in STATIC:
            return func(*args, **kwargs)
        states = [each.get_state() for each in generators()]
        stated = self._try(self._stated, (tuple(args), list(kwargs.values())))
        result = func(*args, **kwargs)
        draws = not all(map(torch.equal, states, (each.get_state() for each in generators())))
        if stated is not None:
            keywords = dict(zip(kwargs, stated[1], strict=True))
            operation = Operation(func, stated[0], keywords, None, torch.is_grad_enabled(), draws)
            self._try(self._note, name, operation, args, kwargs, result)
        return result

    def _try(self, note: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self.obstacle else note(*arguments)
        except Unrepeatable as obstacle:
            self.obstacle = str(obstacle)
            return None

    def _new(self, tensor: Tensor, slot: Slot | None = None) -> Slot:
        slot = slot or self.spare_slot()
        self._slots[tensor] = slot, tensor.requires_grad
        return slot

    def _stated(self, value: Any) -> Any:
        """`value` with slots in the place of tensors."""
        if isinstance(value, Tensor):
            return self.slot(value)
        if isinstance(value, slice):
            return slice(*self._stated([value.start, value.stop, value.step]))
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self._stated, value))
        return MODEL if value is self.model else value

    def _note_call(
        self, role: Role, function: Any, arguments: tuple[Any, ...], result: Any
    ) -> None:
        tensors: list[Tensor] = []
        stated, form = self._stated(arguments), form_of(result, tensors)
        known = [self._slots.get(tensor, (None,))[0] for tensor in tensors]
        slots = [self._new(tensor) for tensor in tensors]
        self.lines.append(Fresh(role, function, stated, slots, form, torch.is_grad_enabled()))
        self.lines += [Same(old, new) for old, new in zip(known, slots, strict=True) if old]

    def _note(
        self, name: str, operation: Operation, operands: Sequence[Any], keywords: Any, result: Any
    ) -> None:
        if autocasts() != self._autocast:
            raise Unrepeatable("a cpd turns on autocast")
        if keywords.get("generator") is not None:
            raise Unrepeatable("a cpd draws from a generator of its own")
        if name in READS:
            self.lines.append(Check(operation.arguments[0], operands[0].tolist()))
        elif name == "equal" and operands[0].shape == operands[1].shape:
            equal = torch.tensor(result)
            self.lines.append(operation._replace(function=_equal, results=self._new(equal)))
            self.lines.append(Check(self.slot(equal), result))
        elif name == "__setitem__":
            self._new(operands[0], operation.arguments[0])
            self.lines.append(operation)
        elif name == "requires_grad_" or is_shaped_by_values(name, operands, keywords):
            raise Unrepeatable(f"it uses {name} in a way that depends on more than shapes")
        else:
            self._note_tensors(name, operation, operands, result)

    def _note_tensors(
        self, name: str, operation: Operation, operands: Sequence[Any], result: Any
    ) -> None:
        tensors = result if isinstance(result, tuple | list) else [result]
        if not (tensors and all(isinstance(tensor, Tensor) for tensor in tensors)):
            raise Unrepeatable(f"it takes numbers out of torch with {name}")
        if name in RECASTS and "copy" not in operation.keywords:
            pairs = list(zip(tensors, operands, operation.arguments, strict=False))
            if all(_is_as_good(new, old) for new, old, _ in pairs):
                for new, _, slot in pairs:
                    self._new(new, slot)
                return
        slots = [self._new(tensor) for tensor in tensors]
        if not operation.draws and self._constants.keys() >= {*operation.operands()}:
            self._constants[slots[0]] = tensors[0]
        self.lines.append(operation._replace(results=slots if tensors is result else slots[0]))


def _is_as_good(new: Tensor, old: Tensor) -> bool:
    """To drop a node of the graph would change the order in which gradients are added up."""
    return new is old or (not old.requires_grad and form_of(new, []) == form_of(old, []))


def _equal(first: Tensor, second: Tensor) -> Tensor:
    return (first == second).all()
