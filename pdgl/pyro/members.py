"""How an arc reads an array of finite variables: member by member, or all of it at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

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
        """[draw, row, 1, *shape], from sources that are [draw, row, member, …]."""
        first = sources[0]
        if not (self.is_finite and self.shape):
            return first if first.shape[2] == 1 else first[:, :, :1]
        if self.picks is None:
            entries = torch.stack(torch.broadcast_tensors(*(s[:, :, 0] for s in sources)), 2)
        elif first.shape[2] == 1:
            entries = first.expand(-1, -1, math.prod(self.shape))
        else:
            readers = np.zeros(math.prod(self.shape), dtype=np.int64)
            readers[self.picks] = np.arange(len(self.picks))
            entries = first[:, :, readers]
        return entries.reshape(*entries.shape[:2], 1, *self.shape)


def picks_of(
    computation: Computation, trials: Sequence[Sequence[Latent]], at: int, members: tuple[int, ...]
) -> Ints | None:
    """The one entry of the array `trials[·][at]` that each member of the result reads, if any, in
    a shape that broadcasts to `members`.

    At random states, each member must get what it gets when all entries share the state of its own.
    """
    for laid in chain(
        _broadcasts(trials[0][at], members), _located(computation, trials[0], at, members)
    ):
        picks = np.broadcast_to(laid, members).flatten()
        if all(_reads_only(computation, latents, at, picks) for latents in trials):
            return laid
    return None


def _broadcasts(array: Latent, members: tuple[int, ...]) -> Iterator[Ints]:
    """The numbers of the array's entries, in each way that they broadcast to `members`."""
    core = np.trim_zeros(np.array(array.draw.shape) - 1) + 1
    spare = len(members) - len(core)
    for before in range(spare, -1, -1):
        laid = np.arange(array.draw.numel()).reshape(*[1] * before, *core, *[1] * (spare - before))
        if all(size in (1, whole) for size, whole in zip(laid.shape, members, strict=True)):
            yield laid


def _located(
    computation: Computation, latents: Sequence[Latent], at: int, members: tuple[int, ...]
) -> Iterator[Ints]:
    """For an array that is indexed, as in `z[group]`. Each probe gives the entries one digit of
    their own numbers as states, which a member's result then shows."""
    base, size = latents[at].state_count, latents[at].draw.numel()
    if base > 1 and members:
        powers = base ** torch.arange(int(math.log(size, base)) + 1)[:, None]
        alike, found = _results(
            computation, latents, at, torch.arange(size) // powers % base, math.prod(members)
        )
        gaps = (found[:, None] - alike).abs().nan_to_num(0.0).sum(-1)
        yield (gaps.argmin(1).cpu() * powers).sum(0).clamp(max=size - 1).reshape(members).numpy()


def _reads_only(computation: Computation, latents: Sequence[Latent], at: int, picks: Ints) -> bool:
    count, size = latents[at].state_count, latents[at].draw.numel()
    # Some probes lean towards one state, for results that turn on whether any entry differs.
    probes, odds = (
        torch.randint(count, (_PROBES, size)),
        torch.logspace(0, -math.log10(size), _PROBES),
    )
    probes = torch.where(torch.rand(probes.shape) < odds[:, None], probes, probes[:, :1])
    alike, found = _results(computation, latents, at, probes, len(picks))
    return agree(found, alike.take_along_dim(probes[:, picks, None].to(alike.device), 0))


@torch.no_grad()
def _results(
    computation: Computation, latents: Sequence[Latent], at: int, probes: Tensor, members: int
) -> tuple[Tensor, ...]:
    """By [state, member, ·] with all entries in one state, and by [probe, member, ·]."""
    array, count = latents[at].draw, latents[at].state_count
    states = torch.cat([torch.arange(count)[:, None].expand(count, array.numel()), probes])
    values = [latent.draw[None] for latent in latents]
    values[at] = states.reshape(-1, *array.shape).to(array.device)
    results = computation.at(values, (len(states),)).reshape(len(states), members, -1)
    return results.split([count, len(probes)])
