"""Many small tables as a few families of arcs, so that one kernel updates any number of them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from pdgl import PDG, Factor, Focus, Table, Var, together

Key = TypeVar("Key")


class Member(NamedTuple):
    """One arc of a family."""

    cpd: Any
    slot: int

    @property
    def probs(self) -> Tensor:
        return self.cpd[self.slot].probs


class Update(NamedTuple):
    """table ← the marginal of Π arc^weight, over the arcs that are seen."""

    table: Member
    seen: Mapping[Member, float]


class Families:
    """Arcs over stand-ins for `variables`, which lie in one array for each number of states."""

    def __init__(self, variables: Iterable[Var]) -> None:
        by_size: dict[int, list[Var]] = {}
        for v in dict.fromkeys(variables):
            by_size.setdefault(len(v.states), []).append(v)
        self._arrays = {k: Var(f"V{k}", k).array(len(alike)) for k, alike in by_size.items()}
        self._sizes = {v.name: size for size, alike in by_size.items() for v in alike}
        self._places = {v.name: i for alike in by_size.values() for i, v in enumerate(alike)}
        self._ends: dict[Any, tuple[Any, ...]] = {}
        self._parts: list[PDG] = []

    @cached_property
    def model(self) -> PDG:
        return PDG(self._parts, gamma=1)

    def add(
        self, name: str, scopes: Mapping[Key, Sequence[Var]], logs: Sequence[Tensor] = ()
    ) -> dict[Key, Member]:
        """An arc on each scope: a factor if there are `logs`, in order, or a uniform table."""
        by_shape: dict[tuple[int, ...], list[tuple[int, tuple[int, ...]]]] = {}
        for position, scope in enumerate(scopes.values()):
            names = [v.name for v in scope]
            shape, places = (
                tuple(map(of.__getitem__, names)) for of in (self._sizes, self._places)
            )
            by_shape.setdefault(shape, []).append((position, places))
        members: list[Any] = [None] * len(scopes)
        for shape, alike in by_shape.items():
            cpd: Table | Factor = Table(name=name)
            if logs:
                cpd = Factor(log=torch.stack([logs[position] for position, _ in alike]), name=name)
            columns = np.array([places for _, places in alike]).T
            self._state(cpd, tuple(self._arrays[k][c] for k, c in zip(shape, columns, strict=True)))
            for slot, (position, _) in enumerate(alike):
                members[position] = Member(cpd, slot)
        return dict(zip(scopes, members, strict=True))

    def add_beside(self, name: str, others: Mapping[Key, Member]) -> dict[Key, Member]:
        """A uniform table on the scope of each arc that `add` gave."""
        twins = {cpd: Table(name=name) for cpd in dict.fromkeys(cpd for cpd, _ in others.values())}
        for cpd, twin in twins.items():
            self._state(twin, self._ends[cpd])
        return {key: Member(twins[cpd], slot) for key, (cpd, slot) in others.items()}

    def _state(self, cpd: Table | Factor, ends: tuple[Any, ...]) -> None:
        self._parts.append(cpd[np.arange(len(ends[0]))] >> ends)
        self._ends[cpd] = ends
        vars(self).pop("model", None)


def at_once(updates: Sequence[Update]) -> Any:
    """One step, with a focus for each update: full control of its table, whose own α is ignored."""
    slots: dict[tuple[Any, Any], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for problem, (table, seen) in enumerate(updates):
        for (cpd, slot), weight in seen.items():
            slots[cpd, weight][problem].append(slot)
        slots[table.cpd, (1, 0)][problem].append(table.slot)

    attend = {}
    for (cpd, weight), rows in slots.items():
        blank = [-1] * max(map(len, rows.values()))
        index = np.array([row + blank[len(row) :] for row in rows.values()])
        if len(rows) < len(updates):
            index, given = np.full((len(updates), len(blank)), -1), index
            index[list(rows)] = given
        attend[cpd[index]] = weight
    control = [key for key, weight in attend.items() if weight == (1, 0)]
    return together(lambda _: Focus({**attend, ...: 0}, control), np.arange(len(updates)))


def in_stages(programs: Iterable[Sequence[Update]]) -> list[Any]:
    """The first update of every program at once, then the second, and so on."""
    return [at_once([*filter(None, stage)]) for stage in zip_longest(*programs)]
