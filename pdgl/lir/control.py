"""From a control mask to the members of the seen arcs that move, and how fast."""

import math
from collections.abc import Container, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pdgl.dsl.arcs import Arc
from pdgl.dsl.cpds import Cpd, Guide
from pdgl.dsl.foci import Mask
from pdgl.dsl.layout import Layout
from pdgl.dsl.masks import arcs_named, index_of, last_of_each, picked
from pdgl.dsl.tabular import Tabular
from pdgl.ir import Error
from pdgl.ir.arrays import Floats, Ints


class Seen(NamedTuple):
    """Members of an arc that all stay still, or all have finite control, or all full control."""

    arc: Arc
    rates: Floats | None = None
    """χ for each member."""


def controlled(layout: Layout, mask: Mask, arcs: list[Arc], count: int | None) -> list[Seen]:
    """The attended `arcs`, each split by what `mask` lets its members do.

    A member moves when its own problem controls its slot.
    """
    seen_of: dict[Cpd, list[Arc]] = {}
    for arc in arcs:
        seen_of.setdefault(arc.cpd, []).append(arc)
    requests: dict[Cpd, list[tuple[Ints, float]]] = {}
    for key, given in mask.items() if isinstance(mask, Mapping) else ((k, math.inf) for k in mask):
        named = arcs_named(layout, key)
        rate = _checked_rate(given, named[0])
        for cpd, codes in _requested(key, named, seen_of, count, strict=rate > 0):
            requests.setdefault(cpd, []).append((codes, rate))
    _check_unshared(seen_of, requests)
    rates = {cpd: _last_rates(asked) for cpd, asked in requests.items()}
    return [
        part
        for arc in arcs
        for part in (_split(arc, *rates[arc.cpd], count) if arc.cpd in rates else (Seen(arc),))
    ]


def check_separate(seen: Iterable[Seen]) -> None:
    """Check that no two problems control one slot."""
    moving: dict[Cpd, list[Arc]] = {}
    for arc, rates in seen:
        if rates is not None:
            moving.setdefault(arc.cpd, []).append(arc)
    for arcs in moving.values():
        slots = np.concatenate([arc.slots for arc in arcs])
        problems = np.concatenate([arc.problems for arc in arcs])
        owners = np.zeros(slots.max() + 1, dtype=np.int64)
        owners[slots] = problems
        if (shared := owners[slots] != problems).any():
            which = f"[{slots[shared][0]}]" if slots.any() else ""
            raise Error(
                f"Two problems of one step both control {arcs[0].name}{which}. "
                "Give it to one of them, or take the steps in turn."
            )


def _check_unshared(seen_of: dict[Cpd, list[Arc]], moving: Container[Cpd]) -> None:
    """Two cpds that hold one parameter would each move it as though it were theirs alone."""
    holders: dict[int, Tabular] = {}
    for cpd in seen_of:
        if isinstance(cpd, Tabular) and (parameter := cpd.own_parameter()) is not None:
            other = holders.setdefault(id(parameter), cpd)
            if other is not cpd and (cpd in moving or other in moving):
                raise Error(
                    f"{seen_of[other][0].name} and {seen_of[cpd][0].name} are separate cpds that "
                    "hold one parameter, so control cannot move it. Put one cpd on both arcs."
                )


def _checked_rate(given: Any, arc: Arc) -> float:
    if isinstance(given, Tensor) and given.ndim == 0:
        given = given.item()
    if not (isinstance(given, Real) and float(given) >= 0):
        raise Error(f"The control of {arc.name} must be a number from 0 to inf, not {given!r}.")
    if isinstance(arc.cpd, Guide) and 0 < float(given) < math.inf:
        raise Error(
            f"{arc.name} is an exact posterior, which only full control can move. "
            "For gradient steps, make it Guide(Table())."
        )
    return float(given)


def _codes(arc: Arc, count: int | None) -> Ints:
    """One number for each member's (slot, problem)."""
    return arc.slots if arc.problems is None else arc.slots * (count or 1) + arc.problems


def _requested(
    key: Any, named: list[Arc], seen_of: dict[Cpd, list[Arc]], count: int | None, strict: bool
) -> list[tuple[Cpd, Ints]]:
    """The seen (slot, problem) pairs of each cpd that `key` names.

    A glob may also match arcs that cannot move, so long as one can.
    """
    movable = [arc for arc in named if isinstance(arc.cpd, Tabular | Guide)]
    if strict and not movable:
        raise Error(
            f"{named[0].name} is an observation or data, and has no parameters to control. "
            "To move a hard belief, state it as a table with beta=inf."
        )
    names = {arc.name for arc in movable}
    found = []
    for cpd in dict.fromkeys(arc.cpd for arc in movable):
        if codes := [_codes(arc, count) for arc in seen_of.get(cpd, ()) if arc.name in names]:
            found.append((cpd, np.concatenate(codes)))
    if strict and not found:
        raise _unseen(movable[0].name)
    if (index := index_of(key)) is None or not found:
        return found
    ((cpd, seen),) = found
    if not (isinstance(cpd, Tabular) and cpd.leading):
        raise Error(
            f"The members of {movable[0].name} share their parameters, so part of it cannot move "
            "alone. Control all of it, or give its numbers a leading axis."
        )
    part = picked(movable[0].name, cpd.slot_grid, index, count)
    codes_asked = part.items * (count or 1) + part.problems
    if strict and not (is_seen := np.isin(codes_asked, seen)).all():
        raise _unseen(f"{movable[0].name}[{part.items[is_seen.argmin()]}]")
    return [(cpd, codes_asked)] if len(codes_asked) else []


def _unseen(name: str) -> Error:
    return Error(f"The focus controls {name} but does not see it. Attend to it too.")


def _last_rates(asked: list[tuple[Ints, float]]) -> tuple[Ints, Floats]:
    """The codes in order, and the rate that each was last given."""
    codes = np.concatenate([codes for codes, _ in asked])
    rates = np.repeat([rate for _, rate in asked], [len(codes) for codes, _ in asked])
    last = last_of_each(codes)
    return codes[last], rates[last]


def _split(arc: Arc, codes: Ints, code_rates: Floats, count: int | None) -> list[Seen]:
    own = _codes(arc, count)
    places = np.searchsorted(codes, own).clip(max=len(codes) - 1)
    rates = np.where(codes[places] == own, code_rates[places], 0.0)
    parts = []
    for chosen in rates == 0, (rates > 0) & (rates < math.inf), rates == math.inf:
        if chosen.any():
            part = arc if chosen.all() else arc.take(np.flatnonzero(chosen))
            parts.append(Seen(part, rates[chosen] if rates[chosen].any() else None))
    return parts
