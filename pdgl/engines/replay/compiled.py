"""A tape that has the user's code on it, with its gradient, as one kernel of `torch.compile`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.distributions import Distribution

from pdgl.engines.interface import Compiling
from pdgl.engines.progress import report
from pdgl.engines.recent import Recent
from pdgl.engines.replay.forms import Unrepeatable
from pdgl.engines.replay.lines import Check, Line, Operation, Slot
from pdgl.engines.replay.readings import Readings
from pdgl.engines.replay.routine import Calls, Run
from pdgl.engines.replay.script import Diverged, Script
from pdgl.engines.replay.tape import Tape
from pdgl.engines.seeds import seeded

_OPTIONS: dict[str, Any] = {"fallback_random": True}
"""The draws are those that torch makes without compiling."""


class Uncompilable(Unrepeatable):
    """Torch's compiler has failed."""


class Kernel(NamedTuple):
    """inputs → whether the checks hold, the outputs, and the gradients in the inputs at `followed`.
    It changes the inputs at `changed`."""

    function: Callable[..., Sequence[Tensor]]
    followed: list[int]
    changed: list[int]


_kernels = Recent[Kernel]()


class Draft:
    """A tape in two parts: the `readings` of the model, and a `body` of nothing but operations."""

    def __init__(self, tape: Tape, outputs: Sequence[Slot], compiling: Compiling) -> None:
        self.model, self.compiling, self.stamp = tape.model, compiling, compiling.stamp(tape.model)
        self.draws, self.readings = tape.draws, Readings(tape.lines)
        self.outside = list(tape.outside.values())
        lines: list[Line] = []
        flags: list[Slot] = []
        for line in tape.lines:
            if isinstance(line, Check):
                flags.append(tape.spare_slot())
                lines.append(Operation(_holds, tuple(line), {}, flags[-1], False))
            elif isinstance(line, Operation):
                lines.append(line)
        inputs = [*self.readings.slots, *tape.outside]
        made = [slot for slot in dict.fromkeys(outputs) if slot not in inputs]
        if outputs[0] in inputs:
            raise Unrepeatable("it has nothing to compute")
        self.body, self.count = Script(lines, inputs, [*made, *flags], {}), len(made)
        self.places = [[*inputs, *made].index(slot) for slot in outputs]
        """Of each output, among the inputs and then what the body makes."""

    def repeats(self, earlier: "Draft") -> bool:
        """If not, a cpd has a state of its own, or draws from another generator than torch's."""
        if (self.stamp, self.body.signature()) != (earlier.stamp, earlier.body.signature()):
            return False
        pairs = zip(self.outside, earlier.outside, strict=True)
        return all(new is old or new.equal(old) for new, old in pairs)


class Compiled:
    """It compiles at its first call, unless a like draft has been compiled before."""

    def __init__(self, draft: Draft) -> None:
        self.draws, self.readings, self._draft = draft.draws, draft.readings, draft
        self._kernel: Kernel | None = None
        self._layouts: list[Hashable] = []

    def run(self, feed: Sequence[Tensor], calls: Calls, leaves: Sequence[Tensor] | None) -> Run:
        """Given `leaves`, the loss has no graph, and the gradients in them come with it; unless
        one has a hook, which only autograd calls."""
        draft = self._draft
        if leaves is not None and any(leaf._backward_hooks for leaf in leaves):
            leaves = None
        inputs = [*feed, *draft.outside]
        layouts: list[Hashable] = [
            (t.shape, t.is_contiguous() or t.stride(), t.dtype, t.requires_grad) for t in inputs
        ]
        if self._kernel is None:
            key = draft.body.signature(), *layouts, *(tensor.device for tensor in inputs)
            self._kernel = _kernels.recall(key, lambda: _compiled(draft, inputs))
            self._layouts = layouts
        if layouts != self._layouts or not draft.compiling.holds(draft.model, draft.stamp):
            raise Diverged
        function, followed, changed = self._kernel
        befores = [inputs[i].clone() for i in changed]
        holds, *found = function(*inputs)
        if not holds:
            for i, before in zip(changed, befores, strict=True):
                inputs[i].detach().copy_(before)
            raise Diverged
        sources, gradients = [inputs[i] for i in followed], found[draft.count :]
        if leaves is None and followed:
            found[0] = _Known.apply(found[:1], gradients, *sources)
        tensors, known = inputs + found, dict(zip(map(id, sources), gradients, strict=True))
        outputs = [tensors[place] for place in draft.places]
        return outputs, None if leaves is None else [known.get(id(leaf)) for leaf in leaves]


class _Known(torch.autograd.Function):
    """A value whose gradients have been worked out with it."""

    @staticmethod
    def forward(ctx: Any, value: list[Tensor], gradients: list[Tensor], *inputs: Tensor) -> Any:
        ctx.gradients = gradients
        return value[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> Any:
        return (
            None,
            None,
            *(ctx.gradients if outer.item() == 1 else (g * outer for g in ctx.gradients)),
        )


def _holds(tensor: Tensor, numbers: Any) -> Tensor:
    return (tensor == torch.tensor(numbers, dtype=tensor.dtype, device=tensor.device)).all()


def _compiled(draft: Draft, inputs: list[Tensor]) -> Kernel:
    from torch import _inductor as inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    from pdgl.engines.replay.matrices import substitutes

    body, followed = draft.body.function(), list[int]()

    def with_gradients(*tensors: Tensor) -> list[Tensor]:
        found = body(None, *tensors)
        made, flags = found[: draft.count], found[draft.count :]
        wanted = [i for i, t in enumerate(tensors) if t.requires_grad and made[0].requires_grad]
        leaves = [tensors[i] for i in wanted]
        gradients = torch.autograd.grad(made[0], leaves, allow_unused=True) if leaves else ()
        followed[:] = [i for i, g in zip(wanted, gradients, strict=True) if g is not None]
        gradients = tuple(g for g in gradients if g is not None)
        are_finite = [t.sum().isfinite() for t in (made[0], *gradients)]
        holds = torch.stack([*are_finite, *flags]).all()
        return [holds, *(t.detach().clone() for t in (*made, *gradients))]

    report("Compiling", 0)
    copies = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in inputs]
    validates = Distribution._validate_args
    try:
        with seeded(0):
            graph = make_fx(with_gradients, substitutes())(*copies)
            changed = [i for i, copy in enumerate(copies) if not copy.equal(inputs[i])]
            with torch.no_grad():
                function = inductor.compile(graph, [t.detach() for t in copies], _OPTIONS)
                function(*copies)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Uncompilable(f"torch.compile failed with {type(error).__name__}: {cause}") from error
    finally:
        Distribution.set_default_validate_args(validates)  # Torch's compiler turns it off.
    return Kernel(function, followed, changed)
