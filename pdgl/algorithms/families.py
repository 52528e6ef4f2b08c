"""Many small tables as a few families of arcs, so that one kernel updates any number of them."""

from collections.abc import Iterable, Mapping, Sequence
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
        self._places = {v: i for alike in by_size.values() for i, v in enumerate(alike)}
        self.model = PDG(gamma=1)

    def add(
        self, name: str, scopes: Mapping[Key, Sequence[Var]], logs: Sequence[Tensor] = ()
    ) -> dict[Key, Member]:
        """An arc on each scope: a factor if there are `logs`, in order, or a uniform table."""
        by_shape: dict[tuple[int, ...], list[Key]] = {}
        for key, scope in scopes.items():
            by_shape.setdefault(tuple(len(v.states) for v in scope), []).append(key)
        members: dict[Key, Member] = {}
        log_of = dict(zip(scopes, logs, strict=False))
        for shape, keys in by_shape.items():
            cpd: Table | Factor = Table(name=name)
            if logs:
                cpd = Factor(log=torch.stack([log_of[key] for key in keys]), name=name)
            places = np.array([[self._places[v] for v in scopes[key]] for key in keys])
            ends = tuple(self._arrays[k][column] for k, column in zip(shape, places.T, strict=True))
            self.model += cpd[np.arange(len(keys))] >> ends
            members |= {key: Member(cpd, slot) for slot, key in enumerate(keys)}
        return {key: members[key] for key in scopes}


def at_once(updates: Sequence[Update]) -> Any:
    """One step, with a focus for each update: full control of its table, whose own α is ignored."""
    slots: dict[tuple[Any, Any], dict[int, list[int]]] = {}
    for problem, (table, seen) in enumerate(updates):
        for (cpd, slot), weight in [*seen.items(), (table, (1, 0))]:
            slots.setdefault((cpd, weight), {}).setdefault(problem, []).append(slot)

    attend = {}
    for (cpd, weight), rows in slots.items():
        index = np.full((len(updates), max(map(len, rows.values()))), -1)
        for problem, row in rows.items():
            index[problem, : len(row)] = row
        attend[cpd[index]] = weight
    control = [key for key, weight in attend.items() if weight == (1, 0)]
    return together(lambda _: Focus({**attend, ...: 0}, control), np.arange(len(updates)))


def in_stages(programs: Iterable[Sequence[Update]]) -> list[Any]:
    """The first update of every program at once, then the second, and so on."""
    return [at_once([*filter(None, stage)]) for stage in zip_longest(*programs)]
