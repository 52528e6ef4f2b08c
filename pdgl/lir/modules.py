"""What calling the user's modules may and may not touch: autograd's flags, and buffers."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy

import torch
from torch import Tensor, nn

from pdgl.engines import Guides

_Saved = list[tuple[nn.Module, str, Tensor, Tensor]]
"""Each buffer's owner, its name, the tensor and a copy."""

_NOTHING = nullcontext()


def following(wanted: Mapping[Tensor, bool]) -> AbstractContextManager[None]:
    """For a while, autograd follows the parameters that are `wanted`, and not the others."""
    flipped = [(p, flag) for p, flag in wanted.items() if p.requires_grad != flag]
    is_on = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
    return _NOTHING if is_on and not flipped else _flipping(flipped)


@contextmanager
def _flipping(flags: list[tuple[Tensor, bool]]) -> Iterator[None]:
    try:
        for parameter, flag in flags:
            parameter.requires_grad = flag
        with torch.inference_mode(False):  # It turns gradients on too.
            yield
    finally:
        for parameter, flag in flags:
            parameter.requires_grad = not flag


def gradients_of(
    roots: list[Tensor], seeds: list[Tensor], leaves: list[Tensor], keeps_graph: bool
) -> list[Tensor | None]:
    """`torch.autograd.grad`, without its checks: they cost a tenth of a small step."""
    backward = torch.autograd.Variable._execution_engine.run_backward
    return list(backward((*roots,), (*seeds,), keeps_graph, False, (*leaves,), True, False))


class Buffers:
    """The buffers of some cpds, such as BatchNorm's statistics, however often a step calls them.

    Every call starts from the same ones. A module whose parameters are all `moving` then keeps
    what the first call left, and any other module keeps nothing.
    """

    def __init__(self, cpds: Iterable[nn.Module], moving: Collection[Tensor] = ()) -> None:
        self._learns: dict[nn.Module, bool] = {}
        for cpd in cpds:
            for module in cpd.modules():
                if _buffers(module):
                    own = list(module.parameters()) or list(cpd.parameters())
                    learns = bool(own) and all(parameter in moving for parameter in own)
                    self._learns[module] = learns or self._learns.get(module, False)
        self._learnt: _Saved | None = None
        self.were_changed = False
        """Whether the last call changed any."""

    def __bool__(self) -> bool:
        return bool(self._learns)

    def begin(self) -> None:
        self._learnt = None

    def borrowed(self) -> AbstractContextManager[None]:
        """Around a call: the buffers are put back after it."""
        return self._borrowing() if self._learns else _NOTHING

    @contextmanager
    def _borrowing(self) -> Iterator[None]:
        starts = _saved(self._learns)
        try:
            yield
            if self._learnt is None:
                self._learnt = _saved(module for module, learns in self._learns.items() if learns)
        finally:
            self.were_changed = _load(starts)

    def commit(self) -> None:
        if self._learnt:
            _load(self._learnt)


def _saved(modules: Iterable[nn.Module]) -> _Saved:
    return [
        (module, name, buffer, buffer.detach().clone())
        for module in modules
        for name, buffer in _buffers(module)
    ]


def _buffers(module: nn.Module) -> list[tuple[str, Tensor]]:
    """Those that a call could change."""
    return [
        (name, buffer)
        for name, buffer in module._buffers.items()
        if buffer is not None and buffer.numel() and buffer.layout == torch.strided
    ]


def _load(saved: _Saved) -> bool:
    """Returns whether any were not so already."""
    differed = False
    for module, name, buffer, numbers in saved:
        differed |= module._buffers[name] is not buffer
        module._buffers[name] = buffer
        if not buffer.equal(numbers):
            buffer.data.copy_(numbers)  # Through `data`, or a graph that saved it would be spoilt.
            differed = True
    return differed


def copied_guides(guides: Guides) -> Guides:
    """The state of each automatic guide, which can take its place."""
    return {key: g if isinstance(g, dict) else deepcopy(g.state()) for key, g in guides.items()}
