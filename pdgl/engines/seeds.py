"""Torch's global random state, borrowed and put back."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

_UNSEEDED = nullcontext()


def generators() -> tuple[torch.Generator, ...]:
    """The CPU's, and those of the CUDA devices once they are in use."""
    return torch.default_generator, *torch.cuda.default_generators


def seeded(seed: int | None) -> AbstractContextManager[None]:
    """Seed the CPU's generator and those of the CUDA devices. With None, leave them be."""
    return _UNSEEDED if seed is None else _seeding(seed)


@contextmanager
def _seeding(seed: int) -> Iterator[None]:
    states = [(generator, generator.get_state()) for generator in generators()]
    try:
        for generator, _ in states:
            generator.manual_seed(seed % 2**64)
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)


def fresh_seed() -> int:
    """A seed that is drawn from torch's generator."""
    return int(torch.randint(2**62, (), device="cpu"))
