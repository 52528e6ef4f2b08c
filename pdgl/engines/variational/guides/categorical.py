"""A fitted distribution of one finite variable."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pdgl.engines.variational.evaluation.heads import Finite
from pdgl.engines.variational.evaluation.values import aligned
from pdgl.engines.variational.guides.fitted import Context, Fitted, rows_as_array
from pdgl.engines.variational.lowering.shapes import Shape
from pdgl.ir import Variable
from pdgl.ir.arrays import Floats


class FittedCategorical(Fitted):
    """logits = table[finite inputs] + real inputs · slopes, or −inf where the state is `barred`."""

    marks: Tensor | None = None

    def __init__(self, shape: Shape, variables: Sequence[Variable]) -> None:
        inputs = [variables[v] for v in shape.inputs]
        self.states = len(variables[shape.targets[0]].states)
        self.lines = math.prod(len(v.states) for v in inputs)
        features = sum(math.prod(v.space.shape) for v in inputs if v.space)
        super().__init__(shape, inputs, (self.lines + features) * self.states, features)

    def head(self, inputs: Sequence[Tensor], context: Context) -> Finite:
        line = self.parameters.new_zeros((1, 1, 1), dtype=torch.long)
        reals = []
        for variable, value in zip(self.inputs, aligned(*inputs), strict=True):
            if variable.space:
                reals.append(value.flatten(2))
            else:
                line = line * len(variable.states) + value
        features = self._centred(reals, context) if reals else None
        table, slopes = self._split(self.at_hand(context))
        if self.barred is not None:
            table = table.masked_fill(self.barred[self.rows(context)], -math.inf)
        logits = table[None].take_along_dim(line[..., None], 2)
        if features is not None:
            logits = logits + features[:, :, None] @ slopes
        log = logits.log_softmax(-1)
        if self.marks is not None:
            log = log + self.marks[None, self.rows(context)].take_along_dim(line[..., None], 2)
        return Finite(log)

    def mark(self) -> Tensor:
        """Lift all bars, and add zeros to the log-probabilities, by [row, line, state]."""
        self.barred = None
        self.marks = self.parameters.new_zeros(len(self.parameters), self.lines, self.states)
        return self.marks.requires_grad_()

    def bar(self, allowed_mass: Tensor | None) -> None:
        """Rule out each state that leads only to infinite costs, unless all of its line do."""
        self.marks = None
        if allowed_mass is not None:
            self.barred = (allowed_mass == 0) & (allowed_mass > 0).any(2, keepdim=True)

    def units(self, rows: Tensor | slice) -> Floats:
        spread = rows_as_array(self.spread, rows)
        return np.hstack([np.ones((len(spread), self.lines)), 1 / spread]).repeat(self.states, 1)

    def _split(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        by_line = parameters.unflatten(1, (-1, self.states))
        return by_line[:, : self.lines], by_line[:, self.lines :]

    def _shift(self, change: Tensor, rows: Tensor | slice) -> None:
        parameters = self.parameters[rows]
        table, slopes = self._split(parameters)
        table += change[:, None] @ slopes
        self.parameters[rows] = parameters.clone()
