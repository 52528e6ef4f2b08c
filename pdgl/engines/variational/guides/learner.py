"""One step of all the automatic guides and auxiliary models that a solve used."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from pdgl.engines.variational.guides.fitted import Context, Fitted
from pdgl.ir import Error


class Learner:
    """See `pdgl.engines.interface.Learner`. `owners` has each fit's `Guide()` arc, or None."""

    def __init__(
        self, fits: Sequence[Fitted], owners: Sequence[int | None], context: Context
    ) -> None:
        self._fits, self._owners, self._context = fits, owners, context
        self.parameters: Sequence[Tensor] = [found.parameters for found in fits]

    def in_context(self, context: Context) -> "Learner":
        return Learner(self._fits, self._owners, context)

    def step(self, gradients: Sequence[Any], rates: Mapping[int, float]) -> float:
        moving = [
            row
            for row in zip(self._fits, gradients, self._owners, strict=True)
            if row[1] is not None
        ]
        if not all(math.isfinite(gradient.sum().item()) for _, gradient, _ in moving):
            raise Error("The gradient in an automatic guide is infinite or NaN.")
        distances = [
            found.step(gradient, self._context, None if owner is None else rates.get(owner))
            for found, gradient, owner in moving
        ]
        return max(distances, default=0.0)
