"""DeGroot opinion dynamics: each person adopts a weighted average of what the others say."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pdgl import PDG, Error, Focus, Table, Var, focus, run


def degroot(trust: ArrayLike, opinions: ArrayLike, rounds: int) -> Tensor:
    """The opinions at the start and after each round, by [round, person, answer].

    A round is the linear pool opinions ← trust @ opinions. Each row of either is a distribution.

    >>> degroot([[0.5, 0.5], [0, 1]], [[1, 0], [0, 1]], rounds=2)[:, 0, 0]
    tensor([1.0000, 0.5000, 0.2500], dtype=torch.float64)
    """
    if not (isinstance(rounds, int | np.integer) and rounds >= 0):
        raise Error(f"rounds must be a whole number, 0 or more, not {rounds!r}.")
    (people, answers), square = _shape(opinions, "opinions"), _shape(trust, "trust")
    if square != (people, people):
        raise Error(f"trust needs a row and a column for each of {people} people, not {square}.")
    Listener, Speaker, Answer = Var("Listener", people), Var("Speaker", people), Var("X", answers)
    held, said = Table(np.asarray(opinions), name="opinions"), Table(name="said")
    hears, oneself = Table(np.asarray(trust), name="trust"), Table(np.eye(people), name="oneself")
    heard = Table() >> Listener >> hears >> Speaker >> said >> Answer
    model = PDG([heard, Listener >> held >> Answer], gamma=1)

    speak = Focus({hears: 0, said: (1, 0)}, [said], context=Listener >> oneself >> Speaker)
    listen = Focus({held: (1, 0)}, [held])
    history = [held.probs]

    @focus
    def discuss() -> Iterator[Focus]:
        for _ in range(rounds):
            yield speak
            yield listen
            history.append(held.probs)

    run(model, discuss())
    return torch.stack(history)


def _shape(matrix: ArrayLike, name: str) -> tuple[int, ...]:
    try:
        shape = np.asarray(matrix, dtype=float).shape
    except (TypeError, ValueError, RuntimeError):
        shape = ()
    if len(shape) != 2:
        raise Error(f"{name} must be a matrix of plain numbers, with a row for each person.")
    return shape
