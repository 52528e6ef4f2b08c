"""Presolve: set aside the members that can be met at no cost."""

import math
from typing import Any, NamedTuple

import numpy as np

from pdgl.engines.finite.lowering.stripping import strip
from pdgl.engines.finite.tree.layout import Scopes
from pdgl.engines.gaussian.system import Entries, Lines, System
from pdgl.ir.arrays import Bools, Ints


class Core(NamedTuple):
    """What is left of a system, and which of its lines, entries and numbers those are."""

    system: System
    lines: Bools
    entries: Bools
    numbers: Bools
    stripped: Ints
    """The other lines, each after those that give its sources."""


def core_of(system: System, gamma: float) -> Core:
    """At γ > 0 only α = 1 cancels the entropy that a member adds to H(all)."""
    members, lines, (readers, read) = system.members, system.lines, system.sources
    free = members.exact | (members.alpha == 1) | (gamma == 0)
    share = np.append(system.share, math.nan)[lines.target]
    free[lines.member[share != members.share[lines.member]]] = False

    hidden = lines.target >= 0
    owners = np.concatenate([readers, lines.member[hidden]])
    scope = np.concatenate([read, lines.target[hidden]])[np.argsort(owners, kind="stable")]
    start = np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=len(free)))])
    unused = np.zeros(0, dtype=np.int64)
    scopes = Scopes(start, scope, np.bincount(readers, minlength=len(free)), unused, unused)
    stripped, gone = strip(scopes, free, np.zeros(len(system.share), dtype=bool))

    kept = np.ones(len(free), dtype=bool)
    kept[stripped] = False
    left, numbers = kept[lines.member], ~gone
    entries = left[system.entries.line]
    turn = np.zeros(len(free), dtype=np.int64)
    turn[stripped] = -np.arange(len(stripped))
    others = np.flatnonzero(~left)[np.argsort(turn[lines.member[~left]], kind="stable")]
    if not len(stripped):
        return Core(system, left, entries, numbers, others)
    renumbered = np.append(np.cumsum(numbers) - 1, -1)
    line, number, value = system.entries
    columns: Any = lines._replace(target=renumbered[lines.target])
    smaller = System(
        members,
        Lines(*(column[left] for column in columns)),
        Entries((np.cumsum(left) - 1)[line[entries]], renumbered[number[entries]], value[entries]),
        (readers[kept[readers]], renumbered[read[kept[readers]]]),
        system.share[numbers],
        system.common[numbers],
        system.memo,
    )
    return Core(smaller, left, entries, numbers, others)
