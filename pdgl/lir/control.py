"""From a control mask to the members and parameters of the seen arcs that move, and how fast."""

import math
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from pdgl.dsl.arcs import Arc
from pdgl.dsl.arguments import checked_rate
from pdgl.dsl.cpds import Cpd, Guide
from pdgl.dsl.data import Data
from pdgl.dsl.foci import Mask, control_keys
from pdgl.dsl.layout import Layout
from pdgl.dsl.masks import arcs_named, index_of, last_of_each, picked
from pdgl.dsl.operands import Operand
from pdgl.dsl.points import Point
from pdgl.dsl.tabular import Tabular
from pdgl.ir import Error
from pdgl.ir.arrays import Bools, Floats, Ints
from pdgl.lir.parameters import Movable

_Request = tuple[Ints, float]
"""Some (slot, problem) pairs of a cpd, as `_codes` numbers them, and their χ."""


class Seen(NamedTuple):
    """Members of an arc that all stay still, or all have finite control, or all full control."""

    arc: Arc
    rates: Floats | None = None
    """χ for each member of a table, a factor or a `Guide()`."""


def is_live(arc: Arc) -> bool:
    """Whether the arc's cpd gives the engine functions or tensors, and so has `movable` ones."""
    if isinstance(arc.cpd, Point):
        return arc.reading is not None
    return not isinstance(arc.cpd, Tabular | Guide | Data)


def controlled(
    layout: Layout, mask: Mask, arcs: list[Arc], count: int | None
) -> tuple[list[Seen], dict[int, list[Movable]]]:
    """The attended `arcs`, each split by what `mask` lets its members do, and for each problem the
    parameters of live cpds that it moves.

    A member moves when its own problem controls its slot. A later key overrides an earlier one, and
    a parameter of a live cpd overrides the cpd.
    """
    seen_of: dict[Cpd, list[Arc]] = {}
    for arc in arcs:
        seen_of.setdefault(arc.cpd, []).append(arc)
    requests: dict[Cpd, list[_Request]] = {}
    live: list[tuple[Any, Cpd, _Request]] = []
    for key, given in _entries(layout, mask):
        named = arcs_named(layout, key)
        rate = checked_rate(given, named[0].name)
        for cpd, codes in _requested(key, named, seen_of, count, strict=rate > 0):
            if isinstance(cpd, Tabular | Guide):
                requests.setdefault(cpd, []).append((codes, rate))
            else:
                live.append((key, cpd, (codes, rate)))
    by_parameter = _by_parameter(live, seen_of)
    _check_unshared(seen_of, requests, by_parameter)
    movables: dict[int, list[Movable]] = {}
    holders = {arc.cpd for arc, _ in by_parameter.values()}
    paths = {cpd: {id(own): path for path, own in cpd.named_parameters()} for cpd in holders}
    for parameter, (arc, asked) in by_parameter.items():
        name = _title(arc.name, paths[arc.cpd].get(id(parameter), ""))
        for problem, part in _movables(name, arc.cpd, parameter, asked, count):
            movables.setdefault(problem, []).append(part)
    rates = {cpd: _last_rates(asked) for cpd, asked in requests.items()}
    seen = [
        part
        for arc in arcs
        for part in (_split(arc, *rates[arc.cpd], count) if arc.cpd in rates else (Seen(arc),))
    ]
    return seen, movables


def check_separate(seen: Iterable[Seen], movables: Iterable[Sequence[Movable]]) -> None:
    """Check that no two problems control one slot. `movables` has those of each problem."""
    claims: dict[Cpd | Tensor, list[tuple[str, Ints, Ints | None]]] = {}
    for arc, rates in seen:
        if rates is not None:
            claims.setdefault(arc.cpd, []).append((arc.name, arc.slots, arc.problems))
    for problem, parts in enumerate(movables):
        for part in parts:
            claim = part.name, part.slots, np.full(len(part.slots), problem)
            claims.setdefault(part.parameter(), []).append(claim)
    for claimed in claims.values():
        names, *arrays = zip(*claimed, strict=True)
        slots, problems = map(np.concatenate, arrays)
        owners = np.zeros(slots.max() + 1, dtype=np.int64)
        owners[slots] = problems
        if (shared := owners[slots] != problems).any():
            which = f"[{slots[shared][0]}]" if slots.any() else ""
            raise Error(
                f"Two problems of one step both control {names[0]}{which}. "
                "Give it to one of them, or take the steps in turn."
            )


def _entries(layout: Layout, mask: Mask) -> Iterator[tuple[Any, Any]]:
    """Each key with its χ. A layer of some cpd's module stands for its parameters."""
    for key, given in control_keys(mask):
        is_module = isinstance(key, nn.Module) and not isinstance(key, Operand)
        is_layer = is_module and not any(cpd.stands_for(key) for cpd in layout.uses)
        for each in (is_layer and list(key.parameters())) or [key]:
            yield each, given


def _check_unshared(
    seen_of: dict[Cpd, list[Arc]], moving: Container[Cpd], movables: Container[Tensor]
) -> None:
    """A table moves its numbers as though they were its alone. Only live cpds can share any."""
    holders: dict[Tensor, Cpd] = {}
    for cpd in seen_of:
        if isinstance(cpd, Tabular):
            own = [cpd.stored()] if movables or cpd.own_parameter() is not None else []
        else:
            own = list(cpd.parameters()) if is_live(seen_of[cpd][0]) else []
        for parameter in own:
            other = holders.setdefault(parameter, cpd)
            tables = [c for c in (cpd, other) if isinstance(c, Tabular) and other is not cpd]
            owned = [c for c in tables if c.own_parameter() is not None]
            if tables and (parameter in movables or any(table in moving for table in owned)):
                raise Error(
                    f"{seen_of[other][0].name} and {seen_of[cpd][0].name} are separate cpds that "
                    "hold one parameter, so control cannot move it. Put one cpd on both arcs."
                )


def _codes(arc: Arc, count: int | None) -> Ints:
    """One number for each member's (slot, problem)."""
    return arc.slots if arc.problems is None else arc.slots * (count or 1) + arc.problems


def _requested(
    key: Any, named: list[Arc], seen_of: dict[Cpd, list[Arc]], count: int | None, strict: bool
) -> list[tuple[Cpd, Ints]]:
    """The seen (slot, problem) pairs of each cpd that `key` names.

    A glob may also match arcs that cannot move, so long as one can.
    """
    movable = [arc for arc in named if _can_move(arc)]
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
    if not (cpd.leading):
        raise Error(
            f"The members of {movable[0].name} share their parameters, so part of it cannot move "
            "alone. Control all of it, or give its numbers a leading axis."
        )
    part = picked(movable[0].name, cpd.slot_grid, index, count)
    codes_asked = part.items * (count or 1) + part.problems
    if strict and not (is_seen := _find(np.sort(seen), codes_asked)[1]).all():
        raise _unseen(f"{movable[0].name}[{part.items[is_seen.argmin()]}]")
    return [(cpd, codes_asked)] if len(codes_asked) else []


def _can_move(arc: Arc) -> bool:
    return isinstance(arc.cpd, Tabular | Guide) or is_live(arc)


def _by_parameter(
    live: list[tuple[Any, Cpd, _Request]], seen_of: dict[Cpd, list[Arc]]
) -> dict[Tensor, tuple[Arc, list[_Request]]]:
    """From what each key asks of a live cpd, to each parameter's arc and what is asked of it."""
    of_cpd: dict[Cpd, list[_Request]] = {}
    for key, cpd, request in live:
        if not isinstance(key, Tensor):
            of_cpd.setdefault(cpd, []).append(request)
    # `movable` may recast a cpd's numbers, so one that is to stay still is not asked.
    movable: dict[Cpd, list[Any]] = {
        cpd: cpd.movable() if _moves_any(asked) else list(cpd.parameters())
        for cpd, asked in of_cpd.items()
    }
    found: dict[Tensor, tuple[Arc, list[_Request]]] = {}
    for key, cpd, request in sorted(live, key=lambda entry: isinstance(entry[0], Tensor)):
        arc, parameters = seen_of[cpd][0], [key] if isinstance(key, Tensor) else movable[cpd]
        is_glob = isinstance(key, str) and all(key != own.name for own in seen_of[cpd])
        if request[1] > 0 and not parameters and not is_glob:
            raise Error(
                f"{arc.name} has no parameters to control. If its function uses some, hold them "
                "in a torch module, and write cpd(module). In a file, declare them with `param`."
            )
        for parameter in parameters:
            if nn.parameter.is_lazy(parameter):
                raise Error(f"{arc.name} has a lazy layer. Call it once, so that it has a shape.")
            if index_of(key) is not None and not _leading(cpd, parameter):
                raise Error(
                    f"The members of {arc.name} share a parameter of the shape "
                    f"{tuple(parameter.shape)}, so part of it cannot move alone. Control all of "
                    f"it, or give the parameter the leading axes {cpd.leading}."
                )
            found.setdefault(parameter, (arc, []))[1].append(request)
    return found


def _moves_any(asked: list[_Request]) -> bool:
    return asked[-1][1] > 0 or bool(_last_rates(asked)[1].any())


@lru_cache(1024)
def _title(arc: str, path: str) -> str:
    """It leaves out pdgl's own layers, which would mean nothing to the user."""
    path = re.sub(
        r"^(function|parts|uses\d+)\.|^uses\d+$|^real\d+\.value$|\.(value|free)$", "", path
    )
    return f"{arc}'s {path or 'value'}"


def _movables(
    name: str, cpd: Cpd, parameter: Tensor, asked: list[_Request], count: int | None
) -> Iterator[tuple[int, Movable]]:
    """For each problem, the part of `parameter` with finite control and the part with full."""
    if not (leading := _leading(cpd, parameter)) and count is None:
        if rate := asked[-1][1]:
            yield 0, Movable(name, parameter, np.array([rate]))
        return
    codes, rates = _last_rates(asked if leading else [(c % (count or 1), r) for c, r in asked])
    slots, problems = np.divmod(codes, count or 1)
    by_problem = problems.argsort(kind="stable")
    for is_fast in _by_speed(rates[by_problem])[1:]:
        chosen = by_problem[is_fast]
        owners, own_rates, own_slots = problems[chosen], rates[chosen], slots[chosen]
        for start, end in pairwise(np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()):
            part = Movable(name, parameter, own_rates[start:end], own_slots[start:end], leading)
            yield int(owners[start]), part


def _leading(cpd: Cpd, parameter: Tensor) -> tuple[int, ...]:
    return cpd.leading if parameter.shape[: len(cpd.leading)] == cpd.leading else ()


def _by_speed(rates: Floats) -> list[Bools]:
    """Which are still, which have finite control, and which full."""
    return [rates == 0, (rates > 0) & (rates < math.inf), rates == math.inf]


def _unseen(name: str) -> Error:
    return Error(f"The focus controls {name} but does not see it. Attend to it too.")


def _last_rates(asked: list[_Request]) -> tuple[Ints, Floats]:
    """The codes in order, and the rate that each was last given."""
    codes = np.concatenate([codes for codes, _ in asked])
    rates = np.array([rate for _, rate in asked]).repeat([len(codes) for codes, _ in asked])
    last = last_of_each(codes)
    return codes[last], rates[last]


def _find(ordered: Ints, wanted: Ints) -> tuple[Ints, Bools]:
    """The place of each number that is `wanted`, and whether it is there."""
    places = ordered[:-1].searchsorted(wanted)
    return places, ordered[places] == wanted


def _split(arc: Arc, codes: Ints, code_rates: Floats, count: int | None) -> list[Seen]:
    places, is_asked = _find(codes, _codes(arc, count))
    rates = np.where(is_asked, code_rates[places], 0.0)
    parts = []
    for speed, chosen in enumerate(_by_speed(rates)):
        if len(members := chosen.nonzero()[0]):
            part = arc if len(members) == len(rates) else arc.take(members)
            parts.append(Seen(part, rates[members] if speed else None))
    return parts
