"""A slice of a tape as a torch module, which holds the parameters and constants that it reads."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from pyro.params.param_store import normalize_param_name
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from pdgl.dsl.modules import Holder
from pdgl.pyro.distributions import PerDraw, is_stackable, stacked
from pdgl.pyro.draws import OverDraws
from pdgl.pyro.store import Param
from pdgl.pyro.tape import Blueprint, Ref, Slice, Step, Tape, fill, leaves, perform, refs_in


class Computation(Holder):
    """A tensor or a distribution, as a function of the latent values at `part.latents`.

    Only what Pyro knows as a parameter is one here. A module's other tensors are buffers.
    """

    def __init__(self, part: Slice, tape: Tape, known: Mapping[Tensor, Param]) -> None:
        super().__init__()
        self.output, self.outputs = part.output, refs_in(part.output)
        self.is_distribution = type(part.output) is Blueprint
        self._is_stackable = self.is_distribution and is_stackable(part.output)
        self._part, self._over_draws = part, OverDraws()
        self._splits: dict[tuple[Ref, ...], tuple[list[Step], list[Step]]] = {}
        self.params: dict[str, Param] = {}
        self._keys = {ref: self._keep(f"{ref}", tape.tensors[ref], known) for ref in part.tensors}
        # A distribution may hold a module, as a flow does, and call it for itself.
        for module in leaves([part.output, *(step.args for step in part.steps)]):
            if isinstance(module, nn.Module):
                self.add_module(f"module{len(self._modules)}", module)
                for tensor in filter(known.__contains__, module.parameters()):
                    self._keep("", tensor, known)

    def at(self, latents: Sequence[Tensor], lead: tuple[int, ...]) -> Any:
        """The result for each draw, with the leading axes `lead`.

        Each latent value starts with an axis for the draws, or one of length 1. A distribution for
        a single draw has no leading axes.
        """
        held = self._buffers | self._parameters
        values: dict[Ref, Any] = {ref: held[key] for ref, key in self._keys.items()}
        given = dict(zip(self._part.latents, latents, strict=True))
        drawn = tuple(ref for ref, value in given.items() if len(value) > 1)
        values.update({ref: value.squeeze(0) for ref, value in given.items() if ref not in drawn})
        if drawn not in self._splits:
            self._splits[drawn] = self._part.split(drawn)
        once, each = self._splits[drawn]
        perform(once, values)
        if not drawn:
            result = fill(self.output, values)
            return result if self.is_distribution else result.reshape(lead + result.shape)

        def for_one_draw(*inputs: Tensor) -> Any:
            own = values | dict(zip(drawn, inputs, strict=True))
            perform(each, own)
            return fill(self.outputs if self.is_distribution else self.output, own)

        # Casts need no vmap, whose own cost is that of some twenty small operations.
        inputs = [given[ref] for ref in drawn]
        if not self.is_distribution and all(step.function is Tensor.to for step in each):
            return for_one_draw(*inputs).unflatten(0, lead)
        results = self._over_draws(for_one_draw, inputs)
        if not self.is_distribution:
            return results.unflatten(0, lead)
        build = stacked if self._is_stackable else PerDraw
        return build(self.output, dict(zip(self.outputs, results, strict=True)), lead)

    def _keep(self, key: str, tensor: Tensor, known: Mapping[Tensor, Param]) -> str:
        if isinstance(tensor, nn.Parameter) and tensor in known:
            key = "param:" + normalize_param_name(known[tensor].name).replace(".", "/")
            self._parameters[key], self.params[key] = tensor, known[tensor]
        else:
            self._buffers[key] = tensor
            self._non_persistent_buffers_set.add(key)
        return key

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to` changes the types and devices that the steps name, too."""
        self._part = self._part._replace(steps=tuple(_moved(s, fn) for s in self._part.steps))
        self._splits.clear()
        return super()._apply(fn, recurse)


def _moved(step: Step, move: Callable[[Tensor], Tensor]) -> Step:
    def moved(kind: torch.dtype | torch.device) -> torch.dtype | torch.device:
        probe = move(torch.empty(0).to(kind))
        return probe.dtype if isinstance(kind, torch.dtype) else probe.device

    for function, dtype in (Tensor.float, torch.float32), (Tensor.double, torch.float64):
        if step.function is function:
            step = step._replace(function=Tensor.to, args=(*step.args, dtype))
    args, kwargs = tree_map_only(
        (torch.dtype, torch.device), moved, step[2:], lambda part: type(part) is torch.Size
    )
    return step._replace(args=args, kwargs=kwargs)
