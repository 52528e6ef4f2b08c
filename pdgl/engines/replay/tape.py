"""A record of all that one solve asks of torch, and of the answers that its Python acted on."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from pdgl.engines.replay.afresh import Role, listening
from pdgl.engines.replay.forms import Unrepeatable, form_of
from pdgl.engines.seeds import generators
from pdgl.ir import Model

_STATIC = frozenset(
    """shape size dim ndim ndimension numel nelement __len__ dtype device layout element_size
    result_type is_floating_point is_complex is_cpu is_cuda is_meta is_sparse is_nested is_leaf
    is_contiguous is_inference requires_grad promote_types _version _set_grad_enabled
    __hash__""".split()  # noqa: SIM905
)
"""Questions whose answers follow from forms."""

_READS = frozenset(["__bool__", "__int__", "__index__", "__float__", "item", "tolist"])

_SHAPED_BY_VALUES = frozenset(
    ["unique", "unique_consecutive", "nonzero", "argwhere", "masked_select", "bincount"]
)
_RECASTS = frozenset(
    """to double float long type_as reshape view expand expand_as broadcast_to flatten detach
    broadcast_tensors""".split()  # noqa: SIM905
)
"""They do nothing to a tensor whose form they leave as it is."""


@dataclass(frozen=True)
class Slot:
    """It stands for a tensor, or as `MODEL` for the model."""

    number: int


MODEL = Slot(-1)


class Operation(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: Slot | list[Slot] | None
    is_followed: bool
    """By autograd."""
    draws: bool = False

    def operands(self) -> Iterator[Slot]:
        """The tensors whose numbers it reads."""
        makes_new = _name(self.function).startswith("new_")
        return slots_in([*self.arguments[makes_new:], *self.keywords.values()])


class Fresh(NamedTuple):
    """A call through `afresh`, whose result must have this form."""

    role: Role
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    results: list[Slot]
    form: Hashable
    is_followed: bool


class Check(NamedTuple):
    """The tensor must hold these numbers, as `tolist` gives them."""

    tensor: Slot
    numbers: Any


class Same(NamedTuple):
    """Two slots must hold one tensor."""

    first: Slot
    second: Slot


Line = Operation | Fresh | Check | Same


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
        self._autocast = _autocast()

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
        if self._is_paused or self.obstacle or (name := _name(func)) in _STATIC:
            return func(*args, **kwargs)
        states = [each.get_state() for each in generators()]
        stated = self._try(self._stated, (tuple(args), list(kwargs.values())))
        result = func(*args, **kwargs)
        draws = not all(map(torch.equal, states, (each.get_state() for each in generators())))
        if stated is not None:
            keywords = dict(zip(kwargs, stated[1], strict=True))
            operation = Operation(func, stated[0], keywords, None, torch.is_grad_enabled(), draws)
            self._try(self._note, name, operation, args, result)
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

    def _note(self, name: str, operation: Operation, operands: Sequence[Any], result: Any) -> None:
        if _autocast() != self._autocast:
            raise Unrepeatable("a cpd turns on autocast")
        if operation.keywords.get("generator") is not None:
            raise Unrepeatable("a cpd draws from a generator of its own")
        if name in _READS:
            self.lines.append(Check(operation.arguments[0], operands[0].tolist()))
        elif name == "equal" and operands[0].shape == operands[1].shape:
            equal = torch.tensor(result)
            self.lines.append(operation._replace(function=_equal, results=self._new(equal)))
            self.lines.append(Check(self.slot(equal), result))
        elif name == "__setitem__":
            self._new(operands[0], operation.arguments[0])
            self.lines.append(operation)
        elif name == "requires_grad_" or _is_shaped_by_values(name, operands, operation.keywords):
            raise Unrepeatable(f"it uses {name} in a way that depends on more than shapes")
        else:
            self._note_tensors(name, operation, operands, result)

    def _note_tensors(
        self, name: str, operation: Operation, operands: Sequence[Any], result: Any
    ) -> None:
        tensors = result if isinstance(result, tuple | list) else [result]
        if not (tensors and all(isinstance(tensor, Tensor) for tensor in tensors)):
            raise Unrepeatable(f"it takes numbers out of torch with {name}")
        if name in _RECASTS and "copy" not in operation.keywords:
            pairs = list(zip(tensors, operands, operation.arguments, strict=False))
            if all(_is_as_good(new, old) for new, old, _ in pairs):
                for new, _, slot in pairs:
                    self._new(new, slot)
                return
        slots = [self._new(tensor) for tensor in tensors]
        if not operation.draws and self._constants.keys() >= {*operation.operands()}:
            self._constants[slots[0]] = tensors[0]
        self.lines.append(operation._replace(results=slots if tensors is result else slots[0]))


def slots_in(value: Any) -> Iterator[Slot]:
    if isinstance(value, Slot):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from slots_in(item)


def _name(function: Any) -> str:
    """A property goes by its own name, and not that of its getter."""
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name


def _is_as_good(new: Tensor, old: Tensor) -> bool:
    """To drop a node of the graph would change the order in which gradients are added up."""
    return new is old or (not old.requires_grad and form_of(new, []) == form_of(old, []))


def _autocast() -> tuple[bool, bool]:
    return torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")


def _equal(first: Tensor, second: Tensor) -> Tensor:
    return (first == second).all()


def _is_shaped_by_values(name: str, operands: Sequence[Any], keywords: dict[str, Any]) -> bool:
    if name == "__getitem__":
        index = operands[1] if isinstance(operands[1], tuple) else [operands[1]]
        bounds = [
            end for part in index if isinstance(part, slice) for end in (part.start, part.stop)
        ]
        masks = (part.dtype is torch.bool for part in index if isinstance(part, Tensor))
        return any(masks) or any(isinstance(end, Tensor) for end in bounds)
    if name == "repeat_interleave":
        return isinstance(keywords.get("repeats"), Slot) or isinstance(operands[:2][-1], Tensor)
    is_bare = len(operands) + len(keywords) == 1
    return name in _SHAPED_BY_VALUES or (is_bare and name in ("where", "one_hot"))
