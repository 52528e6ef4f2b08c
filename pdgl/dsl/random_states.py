"""The states of the generators of random numbers that a program may draw from, as plain data."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

RandomStates = dict[str, Any]


def random_states(own: Sequence[torch.Generator] = ()) -> RandomStates:
    """Those of the global generators of torch, NumPy and Python, and of `own`."""
    return torch_states(own) | other_states()


def torch_states(own: Sequence[torch.Generator] = ()) -> RandomStates:
    return {key: each.get_state().numpy().tobytes() for key, each in _of_torch(own).items()}


def other_states() -> RandomStates:
    numpy: Any = np.random.get_state(legacy=False)  # noqa: NPY002
    numpy["state"] = {key: np.asarray(part).tolist() for key, part in numpy["state"].items()}
    return {"numpy": numpy, "python": random.getstate()}


def set_random_states(states: Mapping[str, Any], own: Sequence[torch.Generator] = ()) -> None:
    """Put back some or all of what `random_states` gave."""
    for key, generator in _of_torch(own).items():
        if key in states:
            generator.set_state(torch.frombuffer(bytearray(states[key]), dtype=torch.uint8))
    if "numpy" in states:
        np.random.set_state(states["numpy"])  # noqa: NPY002
    if "python" in states:
        random.setstate(states["python"])


@contextmanager
def random_states_kept() -> Iterator[None]:
    before = random_states()
    try:
        yield
    finally:
        set_random_states(before)


def _of_torch(own: Sequence[torch.Generator]) -> dict[str, torch.Generator]:
    return {
        "torch": torch.default_generator,
        **{f"cuda {i}": each for i, each in enumerate(torch.cuda.default_generators)},
        **{f"own {i}": each for i, each in enumerate(own)},
    }
