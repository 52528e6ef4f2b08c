"""The global random generators, which an import watches and then puts back."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def cuda_devices() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)


def torch_states() -> list[bytes]:
    states = torch.get_rng_state(), *map(torch.cuda.get_rng_state, cuda_devices())
    return [state.numpy().tobytes() for state in states]


def other_states() -> tuple[Any, ...]:
    """Those of Python's generator and of NumPy's."""
    state: Any = np.random.get_state()  # noqa: NPY002
    return random.getstate(), state[1].tobytes(), state[2:]


@contextmanager
def generators_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(cuda_devices()):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
