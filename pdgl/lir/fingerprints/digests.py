"""Short hashes of nested data, the same in every process."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

ARRAYS = Tensor, np.ndarray, pd.DataFrame, pd.Series


def digest(value: Any) -> str:
    """Of containers, dataclasses, arrays and plain values. Anything else counts as its type."""
    total = hashlib.sha256()
    for piece in _pieces(value):
        total.update(piece)
    return total.hexdigest()[:16]


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float | bytes | slice):
        yield f"{value!a},".encode()
    elif isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
        yield from _pieces((str(value.dtype), *value.shape))
        flat = value.detach().to_dense().cpu().resolve_conj().reshape(-1)
        if flat.numel():
            yield (flat if flat.stride(0) == 1 else torch.cat([flat])).view(torch.uint8).numpy()
    elif isinstance(value, np.ndarray):
        yield from _pieces((value.dtype.str, *value.shape))
        is_numbers = value.dtype.kind in "biuf"
        yield from [np.ravel(value)] if is_numbers else _pieces(value.tolist())
    elif isinstance(value, pd.DataFrame | pd.Series):
        yield from _pieces([column.to_numpy() for _, column in pd.DataFrame(value).items()])
    elif isinstance(value, Mapping):
        yield from _pieces(list(value.items()))
    elif isinstance(value, list | tuple) and len(value) > 64 and set(map(type, value)) == {int}:
        yield f"({','.join(map(repr, value))},)".encode()  # As below, for a generator's state.
    elif isinstance(value, list | tuple):
        yield b"("
        for part in value:
            yield from _pieces(part)
        yield b")"
    elif dataclasses.is_dataclass(value):  # A place in a file is no part of the meaning.
        names = (f.name for f in dataclasses.fields(value) if f.compare and f.name != "where")
        yield from _pieces([getattr(value, name) for name in names])
    else:
        yield type(value).__name__.encode()
