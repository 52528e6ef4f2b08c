"""Expectation maximisation: two foci in turn, on the posterior and on the model.

`mixture` and `hidden_markov` build models for `em`, which takes any other with a `Guide()` too.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl import (
    PDG,
    Data,
    Error,
    Focus,
    Gaussian,
    Guide,
    Point,
    Real,
    RunningAverage,
    Table,
    Var,
    cycle,
    focus,
)


def em(model: PDG, control: float = math.inf) -> Iterable[Focus]:
    """Full control of the model's `Guide()`, then of its soft arcs, over and over.

    The value before each M step is the negative log-likelihood. With finite `control` the M step
    follows the gradient flow for only that long, which is fractional EM.
    """
    guides = [name for name, arc in model.arcs.items() if isinstance(arc.cpd, Guide)]
    if not guides:
        raise Error("em needs a posterior to control. Add Guide() >> the hidden variables.")
    return cycle(
        Focus(control=guides, gamma=1, name="E"),
        Focus(control=dict.fromkeys(_soft(model), control), gamma=1, name="M"),
    )


@focus
def online_em(model: PDG, decay: float = 0.6) -> Iterator[Focus]:
    """Stepwise EM: batch t = 1, 2, … takes the share t^−decay of the expected statistics.

    It converges for ½ < decay ≤ 1, and never stops, so give `run` a number of steps.
    """
    if not 0 <= decay <= 1:
        raise Error(f"decay must be from 0 to 1, not {decay}.")
    exact = {name: 0 for name, arc in model.arcs.items() if isinstance(arc.cpd, Guide)}
    for t in itertools.count(1):
        yield Focus(exact, dict.fromkeys(_soft(model), t**-decay), 1, optimizer=RunningAverage)


def mixture(rows: Any, share: Any, emit: Any, *, batch: int | None = None, seed: int = 0) -> PDG:
    """share >> Z >> emit >> X << rows, from the probabilities `share` of the states of Z.

    `emit` is a `Gaussian` for a whole row, or the probabilities [column, Z, X] of its cells. States
    whose emissions start alike are parted at random, as EM would never part them.
    """
    rows, Z = _numbers(rows), Var("Z", len(_numbers(share)))
    emit, X = _emission(emit, rows)
    if isinstance(emit, Table) and rows.ndim > 1:
        X = X.array(rows.shape[1])
    parts = [Table(share, name="share") >> Z, Z >> emit >> X << Data(rows, batch=batch)]
    _part_states(emit, rows, seed)
    return PDG([*parts, Guide(name="posterior") >> Z], gamma=1)


def hidden_markov(
    sequences: Sequence[Any], start: Any, move: Any, emit: Any, *, seed: int = 0
) -> PDG:
    """A chain for each sequence, of any length, from the probabilities `start` and `move`.

    `emit` is a `Gaussian`, or the probabilities [Z, X]; its states are parted as in `mixture`. The
    sequences are laid end to end as one observation, so the value is a total, not a mean.
    """
    chains = [_numbers(sequence) for sequence in sequences]
    lengths = np.array(list(map(len, chains)), dtype=int)
    if lengths.max(initial=0) < 2:
        raise Error("hidden_markov needs a list of sequences, and one of two steps or more.")
    if len({chain.shape[1:] for chain in chains}) > 1:
        raise Error("Expected an array of numbers, with one shape for all the steps.")
    seen, first = np.concatenate(chains), lengths.cumsum() - lengths
    later = np.delete(np.arange(len(seen)), first)
    (emit, X), Z = _emission(emit, seen), Var("Z", len(_numbers(start))).array(len(seen))
    parts = [
        Table(start, name="start") >> Z[first],
        Z[later - 1] >> Table(move, name="move") >> Z[later],
        Z >> emit >> X.array(len(seen)) << Point(seen, name="seen"),
    ]
    _part_states(emit, seen, seed)
    return PDG([*parts, Guide(name="posterior") >> Z], gamma=1)


def _soft(model: PDG) -> list[str]:
    return [name for name, arc in model.arcs.items() if arc.can_move and not arc.is_hard]


def _numbers(rows: Any) -> Any:
    try:
        numbers = np.asarray(rows, dtype=float)
    except (TypeError, ValueError) as error:
        raise Error(f"Expected an array of numbers: {error}") from None
    if not numbers.ndim or not numbers.size:
        raise Error("Expected an array of numbers, with one or more in it.")
    return numbers


def _emission(emit: Any, rows: Any) -> tuple[Table | Gaussian, Any]:
    """The cpd, and a variable for it to emit."""
    if isinstance(emit, Gaussian):
        if rows[0].size > 1 and np.isnan(rows).any():
            raise Error("EM is not exact where a vector has missing numbers. Fill or drop them.")
        return emit, Real("X", *rows.shape[1:])
    return Table(emit, name="emit"), Var("X", _numbers(emit).shape[-1])


def _part_states(emit: Table | Gaussian, rows: Any, seed: int) -> None:
    """Move each state that emits as an earlier one does: by random logits, or to a random row."""
    random, own = np.random.default_rng(seed), next(emit.parameters()).detach()
    if isinstance(emit, Table):
        alike = _repeats(emit.probs.movedim(-2, 0))
        own[..., alike, :] += own.new_tensor(random.normal(size=own[..., alike, :].shape))
    elif (alike := _repeats(emit.mean, emit.cov)).any():
        if own.shape != emit.mean.shape or not own.equal(emit.mean):
            raise Error("The states of the Gaussian start alike. Give each a mean of its own.")
        distinct = np.unique(np.nan_to_num(rows, nan=np.nanmean(rows)), axis=0)
        own[alike] = own.new_tensor(np.resize(random.permutation(distinct), own[alike].shape))


def _repeats(*parts: Tensor) -> Tensor:
    """Along the first axis, where all the parts are as they were at an earlier place."""
    numbers = torch.cat([part.reshape(len(part), -1) for part in parts], 1)
    return (numbers[:, None] == numbers).all(2).tril(-1).any(1)
