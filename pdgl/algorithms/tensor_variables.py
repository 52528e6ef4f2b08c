"""Real variables that take their shape from some data."""

import numpy as np
from torch import Tensor

from pdgl import Error, Real


def reals_like(examples: object, *names: str) -> list[Real]:
    """A variable for each name, whose values are shaped like one row of `examples`."""
    if not isinstance(examples, Tensor | np.ndarray) or not examples.ndim:
        raise Error(
            "The data must be a tensor with a row for each example, not this "
            f"{type(examples).__name__}."
        )
    return [Real(name, *examples.shape[1:]) for name in names]
