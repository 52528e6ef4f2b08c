"""The members of arcs, one by one and in groups."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pdgl.ir import Arc, Error
from pdgl.ir.arrays import Floats, Ints


class Refusal(Error):
    """A model that has a meaning, but that this way of solving cannot take."""


class Member(NamedTuple):
    """One member of a table, factor or function. Its weights are numbers, or arrays by row."""

    arc: int
    place: int
    sources: tuple[int, ...]
    targets: tuple[int, ...]
    hard: bool
    weight: float | Floats
    """Of E[−log p]: β, or γα if it is hard."""
    curvature: float | Floats
    """s = β − γα, the weight of −H(T|S)."""
    share: float = 1.0
    """What its confidences have been multiplied by, as one of the rows of a plate."""
    has_gaps: bool = False
    """Whether its one target is a cell that is NaN in some rows, where the member costs nothing."""

    @property
    def scope(self) -> tuple[int, ...]:
        return self.sources + self.targets


class Group(NamedTuple):
    """Some members of one arc, which are evaluated in one call."""

    arc: int
    places: Ints
    sources: list[Ints]
    targets: list[Ints]
    share: float
    has_gaps: bool

    @staticmethod
    def whole(position: int, arc: Arc) -> "Group":
        """All the members of the arc at this position."""
        places = np.arange(len(arc.slots))
        return Group(position, places, list(arc.sources.T), list(arc.targets.T), 1.0, False)


def some(truths: Any) -> bool:
    """`np.any`, which takes many times as long over one number."""
    return bool(truths.any() if isinstance(truths, np.ndarray) else truths)


def every(truths: Any) -> bool:
    return bool(truths.all() if isinstance(truths, np.ndarray) else truths)


class Queue:
    """Members that each wait until none of their sources is `unknown`."""

    def __init__(self, members: Sequence[Member], unknown: set[int]) -> None:
        self._members = members
        self._missing = [unknown.intersection(member.sources) for member in members]
        self._ready = [i for i, missing in enumerate(self._missing) if not missing]
        self._readers: dict[int, list[int]] = {}
        for i, missing in enumerate(self._missing):
            for v in missing:
                self._readers.setdefault(v, []).append(i)

    def learn(self, variables: Iterable[int]) -> list[set[int]]:
        """Returns the sources that their readers still wait for."""
        left = {}
        for v in variables:
            for i in self._readers.pop(v, ()):
                left[i] = missing = self._missing[i]
                missing.remove(v)
                if not missing:
                    self._ready.append(i)
        return list(left.values())

    def missing(self) -> list[tuple[Member, set[int]]]:
        """The members that wait, each with the sources that it waits for."""
        return [pair for pair in zip(self._members, self._missing, strict=True) if pair[1]]

    def pop_ready(self) -> list[Member]:
        """In their first order."""
        ready, self._ready = sorted(self._ready), []
        return [self._members[i] for i in ready]


def grouped(members: list[Member]) -> list[Group]:
    by_arc: dict[int, list[Member]] = {}
    for member in members:
        by_arc.setdefault(member.arc, []).append(member)
    return [
        Group(
            arc,
            np.array([member.place for member in alike]),
            _columns([member.sources for member in alike]),
            _columns([member.targets for member in alike]),
            alike[0].share,
            any(member.has_gaps for member in alike),
        )
        for arc, alike in by_arc.items()
    ]


def _columns(ends: list[tuple[int, ...]]) -> list[Ints]:
    return list(np.array(ends, dtype=np.int64).T.copy())
