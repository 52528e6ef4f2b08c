"""How an arc reads an array of finite variables: member by member, or all of it at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdgl.ir.arrays import Ints
from pdgl.pyro.computations import Computation
from pdgl.pyro.sites import Latent
from pdgl.pyro.verification import agree

_PROBES = 8


@dataclass(frozen=True)
class Reading:
    """Where the value of one latent site lies among an arc's sources.

    A real or a lone finite site is one source. So is an array of which each member of a family
    reads just the entry `picks[member]`. Any other array has a source for each of its entries.
    """

    shape: tuple[int, ...]
    is_finite: bool
    picks: Ints | None = None

    @property
    def width(self) -> int:
        return math.prod(self.shape) if self.is_finite and self.picks is None else 1

    def value(self, sources: Sequence[Tensor]) -> Tensor:
        """[draw, row, *shape], from sources that are [draw, row, member, …]."""
        first = sources[0]
        if not self.is_finite:
            return first[:, :, 0]
        if self.picks is None:
            entries = torch.stack(torch.broadcast_tensors(*(s[:, :, 0] for s in sources)), 2)
        elif first.shape[2] == 1:
            entries = first.expand(-1, -1, math.prod(self.shape))
        else:
            entries = first[:, :, np.unique(self.picks, return_index=True)[1]]
        return entries.reshape(entries.shape[:2] + self.shape)


def picks_of(
    computation: Computation, trials: Sequence[Sequence[Latent]], at: int, members: tuple[int, ...]
) -> Ints | None:
    """The one entry of the array `trials[·][at]` that each member of the result reads, if any, in
    a shape that broadcasts to `members`.

    It is tried on the array as it would broadcast from either end: at random states, each member
    must get what it gets when all entries share the state of its own.
    """
    shape = tuple(trials[0][at].draw.shape)
    entries = np.arange(math.prod(shape))
    core = np.trim_zeros(np.array(shape) - 1) + 1
    spare = len(members) - len(core)
    for before in range(spare, -1, -1):
        laid = entries.reshape(*[1] * before, *core, *[1] * (spare - before))
        if all(size in (1, whole) for size, whole in zip(laid.shape, members, strict=True)):
            picks = np.broadcast_to(laid, members).flatten()
            if all(_reads_only(computation, latents, at, picks) for latents in trials):
                return laid
    return None


@torch.no_grad()
def _reads_only(computation: Computation, latents: Sequence[Latent], at: int, picks: Ints) -> bool:
    array = latents[at]
    assert array.states is not None
    count, shape, device = len(array.states), array.draw.shape, array.draw.device
    alike = torch.arange(count, device=device)[:, None].expand(count, shape.numel())
    # Some probes lean towards one state, for results that turn on whether any entry differs.
    mixed = torch.randint(count, (_PROBES, shape.numel()), device=device)
    odds = torch.logspace(0, -math.log10(shape.numel()), _PROBES, device=device)[:, None]
    mixed = torch.where(torch.rand_like(mixed, dtype=odds.dtype) < odds, mixed, mixed[:, :1])
    values = [latent.draw[None] for latent in latents]
    values[at] = torch.cat([alike, mixed]).reshape(-1, *shape)
    results = computation.at(values, (count + _PROBES,)).reshape(count + _PROBES, len(picks), -1)
    return agree(results[count:], results[:count].take_along_dim(mixed[:, picks, None], 0))
