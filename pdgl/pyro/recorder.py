"""Writing a program's tensor operations to a tape, and noting what a tape cannot hold."""

import linecache
import operator
import os
import traceback
import weakref
from collections import Counter
from collections.abc import Iterator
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

from pdgl.dsl.random_states import torch_states
from pdgl.dsl.tensors import is_live
from pdgl.engines.replay.operations import name_of
from pdgl.pyro.aliases import gathered, on_a_copy, places_in, scattered, storage_of, written_by
from pdgl.pyro.tape import Blueprint, Bound, Ref, Tape, leaves, refs_in

_METADATA = {"__get__", "__len__", "__repr__", "__dir__", "dim", "size", "numel", "nelement"}
_METADATA |= {"ndimension", "stride", "type", "element_size", "get_device", "result_type"}
_METADATA |= {"is_floating_point", "is_complex", "is_contiguous", "is_same_size", "retain_grad"}
_FROM_SHAPE = {"zeros_like", "ones_like", "empty_like", "new_zeros", "new_ones", "new_empty"}
_RESHAPES = {"expand", "reshape"}
_READS_SHAPE = {"shape", "__len__", "size", "numel", "nelement", "unbind", "split", "chunk"}
_RAGGED = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_REBUILT = (Distribution, pyro.distributions.Distribution, Transform, Constraint)
_CHECKS = torch.distributions.distribution.__file__
_LIBRARIES = tuple(
    f"{Path(file).parent}{os.sep}" for file in (torch.__file__, pyro.__file__, __file__)
)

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
        # These four go by storage.
        self._constants: dict[int, dict[int, _Seen]] = {}
        self._wholes: dict[int, Tensor] = {}
        self._writes = Counter[int]()
        self._owned: set[int] = set()  # Those of parameters.
        self._moving: set[int] = set()  # Views whose place varies.
        self._ragged: set[Ref] = set()  # Values whose shape varies.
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
        self._varying[id(tensor)] = _Seen(tensor, ref, self._writes[storage_of(tensor)])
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
        self._note_slices(args)
        varies = any(map(self._varies, inputs))
        arguments: Any = self.template((args, kwargs)) if varies else ((), {})
        if (written := written_by(name, args, kwargs)) is not None:
            whole = self._whole(written)
            before = self._ref(whole) if varies else None
            self._keep_constants(written)

        state = torch_states()
        result = func(*args, **kwargs)
        if kwargs.get("generator") is not None or state != torch_states():
            ref = self._fault(RANDOM.format(f" (`{name}`{_place()})"))
        elif not varies:
            return result
        elif written is None:
            if (found := self._step(func, name, args, arguments, result)) is None:
                return result
            ref = found
        elif "out" in kwargs:
            ref = self._fault(f"it depends on a result given through `out=`{_place()}")
        else:
            ref = self.tape.call(on_a_copy, func, *arguments[0], **arguments[1])
        if written is None:
            self._track_all(result, ref, inputs)
        else:
            self._write(written, ref, whole, before)
        return result

    def _step(self, func: Any, name: str, args: Any, arguments: Any, result: Any) -> Ref | None:
        """Record a call that changes nothing, unless its result is a constant or no tensor."""
        inherits = not self._ragged.isdisjoint(refs_in(arguments))
        if inherits and name_of(func) in _READS_SHAPE:
            self._escape(arguments, "a shape that depends on values")
        if not any(isinstance(leaf, Tensor) for leaf in leaves(result)):
            if name not in _METADATA:
                self._escape(arguments, _spelled(name))
            return None
        if name in _FROM_SHAPE and not inherits:
            return None
        if name in _RESHAPES and args and result.shape == args[0].shape and not inherits:
            return arguments[0][0]  # Plates expand what has their shape already.
        ref = self.tape.call(func, *arguments[0], **arguments[1])
        if getattr(result, "ndim", 1) and (inherits or self._selects(name, args)):
            self._ragged.add(ref)
        return ref

    def _varies(self, tensor: Tensor) -> bool:
        return id(tensor) in self._varying or is_live(tensor) or storage_of(tensor) in self._writes

    def _ref(self, tensor: Tensor) -> Ref:
        seen, storage = self._varying.get(id(tensor)), storage_of(tensor)
        if self._writes[storage] > (seen.writes if seen else 0):
            whole = self._whole(tensor)
            if tensor is not whole and (places := self._places(whole, tensor)):
                return self.track(tensor, self.tape.call(gathered, self._ref(whole), places))
            return self._fault(
                f"it reads a tensor{_place()} that was changed in place through a view that a "
                "latent value picks. Assign to it, as in `x[k] = x[k] + y`"
            )
        if isinstance(tensor.grad_fn, BackwardCFunction):
            return self._fault(
                f"it depends on a `torch.autograd.Function` ({type(tensor.grad_fn).__name__}), "
                "whose gradient cannot be recorded. Write it with torch's own operations"
            )
        if seen:
            return seen.ref
        if is_live(tensor):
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
        # `x.to(y)` may return x itself, which depends on y no more than it did.
        elif isinstance(result, Tensor) and not any(result is tensor for tensor in inputs):
            storage = storage_of(result)
            if not any(storage_of(tensor) == storage for tensor in inputs):
                self._wholes.setdefault(storage, result)
            elif id(inputs[0]) in self._moving or any(map(self._is_varying_index, inputs[1:])):
                self._moving.add(id(result))
            self.track(
                result, ref if torch.is_grad_enabled() else self.tape.call(Tensor.detach, ref)
            )

    def _is_varying_index(self, tensor: Tensor) -> bool:
        return not tensor.is_floating_point() and self._varies(tensor)

    def _whole(self, tensor: Tensor) -> Tensor:
        """The tensor that it is a view of, or else itself."""
        base = tensor if tensor._base is None else tensor._base
        return self._wholes.setdefault(storage_of(tensor), base)

    def _places(self, whole: Tensor, view: Tensor) -> Ref | None:
        places = None if id(view) in self._moving else places_in(whole, view)
        return None if places is None else self.tape.hold(places)

    def _write(self, written: Tensor, ref: Ref, whole: Tensor, before: Ref | None) -> None:
        """`written` is now `ref`. It is a view of `whole`, which was `before`."""
        if storage_of(written) in self._owned:
            self.escapes.append(Escape([], f"changes a parameter in place{_place()}"))
        self._writes[storage_of(written)] += 1
        self.track(written, ref)
        if written is not whole and before is None:  # Random numbers, among constants.
            self.track(whole, ref)
        elif written is not whole and (places := self._places(whole, written)):
            self.track(whole, self.tape.call(scattered, before, places, ref))

    def _keep_constants(self, written: Tensor) -> None:
        """Copy the constants on the tape that a write is about to change."""
        for seen in self._constants.pop(storage_of(written), {}).values():
            self.tape.tensors[seen.ref] = seen.tensor.clone()

    def _note_slices(self, args: Any) -> None:
        for part in leaves(args):
            if isinstance(part, slice):
                ends = [e for e in (part.start, part.stop, part.step) if isinstance(e, Tensor)]
                if any(map(self._varies, ends)):
                    self._escape(self.template(ends), "the end of a slice")

    def _selects(self, name: str, args: Any) -> bool:
        """Whether latent values or parameters decide the shape of a call's result."""
        indices = leaves(args[1]) if name == "__getitem__" else ()
        masks = [part for part in indices if isinstance(part, Tensor) and part.dtype is torch.bool]
        is_search = name in _RAGGED or (name == "where" and len(args) == 1)
        return is_search or any(map(self._varies, masks))

    def _escape(self, arguments: Any, what: str) -> None:
        """Assertions and distributions read values only to check them, which changes no result."""
        file, line = _caller(_LIBRARIES[-1:])
        if file != _CHECKS and not linecache.getline(file, line).lstrip().startswith("assert "):
            self.escapes.append(Escape(refs_in(arguments), f"turns {{}} into {what}{_place()}"))

    def _fault(self, reason: str) -> Ref:
        ref = self.tape.new()
        self.faults[ref] = reason
        return ref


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


def _caller(skipped: tuple[str, ...]) -> tuple[str, int]:
    """The innermost file and line that are running outside some folders."""
    places = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
    return next((place for place in places if not place[0].startswith(skipped)), ("?", 0))


def _place() -> str:
    """The line of the user's program that is running."""
    file, line = _caller(_LIBRARIES)
    return f" at {Path(file).name}:{line}"
