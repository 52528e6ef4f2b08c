"""Writing a program's tensor operations to a tape, and noting what a tape cannot hold."""

import operator
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyro
import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.distributions import Distribution, Transform
from torch.distributions.constraints import Constraint
from torch.overrides import TorchFunctionMode

from pdgl.pyro.tape import Blueprint, Bound, Ref, Tape, leaves, refs_in

_METADATA = {"__get__", "__len__", "__repr__", "__dir__", "dim", "size", "numel", "nelement"}
_METADATA |= {"ndimension", "stride", "type", "element_size", "get_device", "result_type"}
_METADATA |= {"is_floating_point", "is_complex", "is_contiguous", "is_same_size", "retain_grad"}
_FROM_SHAPE = {"zeros_like", "ones_like", "empty_like", "new_zeros", "new_ones", "new_empty"}
_READS_SHAPE = {"shape", "__len__", "size", "numel", "nelement", "unbind", "split", "chunk"}
_RAGGED = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_IN_PLACE = {f"__{op}__" for op in ("setitem", "iand", "ior", "ixor", "ilshift", "irshift")}
_REBUILT = (Distribution, pyro.distributions.Distribution, Transform, Constraint)
_LIBRARIES = tuple(str(Path(file).parent) for file in (torch.__file__, pyro.__file__, __file__))

RANDOM = (
    "it depends on random numbers that no `pyro.sample` draws{}. Draw them with `pyro.sample`, "
    "and put dropout in eval mode"
)


class Escape(NamedTuple):
    """Values that Python has read, so that the rest of the program may depend on them."""

    refs: list[Ref]
    how: str
    """What the program did, with `{}` for the values' names."""


class _Seen(NamedTuple):
    tensor: Tensor  # Kept, so that no other tensor takes its id or its storage.
    ref: Ref
    writes: int
    """How often its storage had been written to."""


class Recorder(TorchFunctionMode):
    """Records each operation on a latent value or a parameter. Any other gives a constant."""

    def __init__(self) -> None:
        super().__init__()
        self.tape = Tape()
        self.escapes: list[Escape] = []
        self.faults: dict[Ref, str] = {}
        """Why a value cannot be computed again. That matters only if a site depends on it."""
        self._varying: dict[int, _Seen] = {}
        self._constants: dict[int, dict[int, _Seen]] = {}
        self._writes: dict[int, list[Tensor]] = {}
        self._ragged: set[Ref] = set()
        self._owned: set[int] = set()
        self._is_paused = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def track(self, tensor: Tensor, ref: Ref) -> Ref:
        """Take `tensor` to be the value at `ref` from now on. Call it while paused."""
        self._varying[id(tensor)] = _Seen(tensor, ref, len(self._writes.get(_storage(tensor), ())))
        return ref

    def template(self, value: Any) -> Any:
        """`value`, with a reference in place of each tensor. Call it while paused."""
        if isinstance(value, Tensor):
            return self._ref(value)
        if isinstance(value, tuple | list) and not isinstance(value, torch.Size):
            return (list if isinstance(value, list) else tuple)(map(self.template, value))
        if isinstance(value, dict):
            return {key: self.template(part) for key, part in value.items()}
        if isinstance(value, partial):
            return Bound(*self.template((value.func, value.args, value.keywords)))
        if isinstance(value, _REBUILT) and not isinstance(value, nn.Module):
            # A transform remembers its inverse and its last call.
            kept = {k: None if isinstance(v, weakref.ref) else v for k, v in vars(value).items()}
            if "_cached_x_y" in kept:
                kept["_cached_x_y"] = None, None
            if isinstance(value, Distribution):  # The engine makes its own checks.
                kept["_validate_args"] = False
            attributes = self.template(kept)
            if refs_in(attributes) or not isinstance(value, Constraint):
                return Blueprint(type(value), attributes)
        return value

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        inputs = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        written = _written(name, args, kwargs)
        if name == "__setitem__":
            self._accept_write_through(args[0], args[2])
        self._note_slices(args)
        varies = any(map(self._varies, inputs))
        arguments: Any = self.template((args, kwargs)) if varies else ((), {})
        if written is not None:
            self._keep_constants(written)

        state = _random_state()
        result = func(*args, **kwargs)
        if kwargs.get("generator") is not None or state != _random_state():
            ref = self._fault(RANDOM.format(f" (`{name}`{_place()})"))
        elif not varies or (name in _FROM_SHAPE and self._ragged.isdisjoint(refs_in(arguments))):
            return result
        elif written is not None:
            ref = self._write(func, written, *arguments)
        else:
            if name == "__get__":  # Name the attribute, as in `x.T`.
                self._note_shape(func.__self__.__name__, arguments)
            self._note_shape(name, arguments)
            if not any(isinstance(leaf, Tensor) for leaf in leaves(result)):
                if name not in _METADATA:
                    self._escape(arguments, _spelled(name))
                return result
            ref = self.tape.call(func, *arguments[0], **arguments[1])
            has_axes = not isinstance(result, Tensor) or result.ndim
            if has_axes and self._is_ragged(name, args, arguments):
                self._ragged.add(ref)
        if written is not None:
            self._writes.setdefault(_storage(written), []).append(written)
        self._track_all(result if written is None else written, ref, inputs)
        return result

    def _varies(self, tensor: Tensor) -> bool:
        return (
            id(tensor) in self._varying
            or tensor.requires_grad
            or isinstance(tensor, nn.Parameter)
            or _storage(tensor) in self._writes
        )

    def _ref(self, tensor: Tensor) -> Ref:
        seen, storage = self._varying.get(id(tensor)), _storage(tensor)
        if len(self._writes.get(storage, ())) > (seen.writes if seen else 0):
            return self._fault(
                f"it reads a tensor{_place()} that was changed in place through another view of "
                "it. Index once, as in `x[i, j] = y`, or build it with `torch.stack`"
            )
        if isinstance(tensor.grad_fn, BackwardCFunction):
            return self._fault(
                f"it depends on a `torch.autograd.Function` ({type(tensor.grad_fn).__name__}), "
                "whose gradient cannot be recorded. Write it with torch's own operations"
            )
        if seen:
            return seen.ref
        if self._varies(tensor):
            self._owned.add(storage)
            return self.track(tensor, self.tape.hold(tensor))
        known = self._constants.setdefault(storage, {})
        if id(tensor) not in known:
            known[id(tensor)] = _Seen(tensor, self.tape.hold(tensor), 0)
        return known[id(tensor)].ref

    def _track_all(self, result: Any, ref: Ref, inputs: list[Tensor]) -> None:
        if isinstance(result, tuple | list):
            for i, part in enumerate(result):
                item = self.tape.call(operator.getitem, ref, i)
                if ref in self._ragged:
                    self._ragged.add(item)
                self._track_all(part, item, inputs)
        elif isinstance(result, Tensor):
            # `x.to(y)` may return x itself, which depends on y no more than it did.
            is_input = any(result is tensor for tensor in inputs)
            if is_input and ref not in self.faults and not self._writes.get(_storage(result)):
                return
            if not torch.is_grad_enabled() and not is_input:
                ref = self.tape.call(Tensor.detach, ref)
            self.track(result, ref)

    def _write(self, func: Any, written: Tensor, args: Any, kwargs: dict[str, Any]) -> Ref:
        if _storage(written) in self._owned:
            self.escapes.append(Escape([], f"changes a parameter in place{_place()}"))
        if "out" in kwargs:
            return self._fault(f"it depends on a result given through `out=`{_place()}")
        return self.tape.call(on_a_copy, func, *args, **kwargs)

    def _accept_write_through(self, target: Tensor, value: Any) -> None:
        """`x[i] += y` writes through a view and then assigns the view, which alone does as much."""
        writes = self._writes.get(_storage(target))
        if writes and writes[-1] is value and value is not target:
            writes.pop()
            if not writes:
                del self._writes[_storage(target)]
            self.track(value, self._varying[id(value)].ref)

    def _keep_constants(self, written: Tensor) -> None:
        """Copy the constants on the tape that a write is about to change."""
        for seen in self._constants.pop(_storage(written), {}).values():
            self.tape.tensors[seen.ref] = seen.tensor.clone()

    def _note_slices(self, args: Any) -> None:
        for part in leaves(args):
            if isinstance(part, slice):
                ends = [e for e in (part.start, part.stop, part.step) if isinstance(e, Tensor)]
                if any(map(self._varies, ends)):
                    self._escape(self.template(ends), "the end of a slice")

    def _is_ragged(self, name: str, args: Any, arguments: Any) -> bool:
        """Whether latent values or parameters may decide the shape of a call's result."""
        indices = leaves(args[1]) if name == "__getitem__" else ()
        masks = [part for part in indices if isinstance(part, Tensor) and part.dtype is torch.bool]
        selects = name in _RAGGED or (name == "where" and len(args) == 1)
        inherits = not self._ragged.isdisjoint(refs_in(arguments))
        return selects or inherits or any(map(self._varies, masks))

    def _note_shape(self, name: str, arguments: Any) -> None:
        if name in _READS_SHAPE and not self._ragged.isdisjoint(refs_in(arguments)):
            self._escape(arguments, "a shape that depends on values")

    def _escape(self, arguments: Any, what: str) -> None:
        """Distributions read values only to check them, and a check changes no result."""
        callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
        caller = next(file for file in callers if not file.startswith(_LIBRARIES[2]))
        if not caller.endswith(str(Path("torch", "distributions", "distribution.py"))):
            self.escapes.append(Escape(refs_in(arguments), f"turns {{}} into {what}{_place()}"))

    def _fault(self, reason: str) -> Ref:
        ref = self.tape.new()
        self.faults[ref] = reason
        return ref


def on_a_copy(function: Callable[..., Any], target: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """What an in-place `function` makes of `target`, which stays as it is."""
    copy = target.clone()
    for other in leaves((args, kwargs)):
        if isinstance(other, Tensor):  # Under vmap, this gives the copy an axis for the draws.
            copy = copy + other.new_zeros((), dtype=copy.dtype)
    function(copy, *args, **kwargs)
    return copy


def _written(name: str, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """The tensor that a call changes in place."""
    in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
    changes = (in_place and name != "requires_grad_") or kwargs.get("inplace")
    target = args[0] if changes and args else kwargs.get("out")
    return target if isinstance(target, Tensor) else None


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout is torch.strided else id(tensor)


def _random_state() -> list[bytes]:
    states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *states)]


def _spelled(name: str) -> str:
    spellings = {
        "__bool__": "a condition",
        "__index__": "a Python index",
        "__int__": "a Python int",
        "__float__": "a Python float",
        "__array__": "a NumPy array",
        "__format__": "text",
    }
    return spellings.get(name, f"plain Python with `.{name}()`")


def _place() -> str:
    """The line of the user's program that is running."""
    for frame, line in traceback.walk_stack(None):
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return f" at {Path(frame.f_code.co_filename).name}:{line}"
    return ""
