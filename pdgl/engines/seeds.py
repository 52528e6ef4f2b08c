"""Torch's global random state, borrowed and put back."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def generators() -> tuple[torch.Generator, ...]:
    """The CPU's, and those of the CUDA devices once they are in use."""
    return torch.default_generator, *torch.cuda.default_generators


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Seed the CPU's generator and those of the CUDA devices. With None, leave them be."""
    if seed is None:
        yield
        return
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices):
        for generator in generators():
            generator.manual_seed(seed % 2**64)
        yield


def fresh_seed() -> int:
    """A seed that is drawn from torch's generator."""
    return int(torch.randint(2**62, (), device="cpu"))
