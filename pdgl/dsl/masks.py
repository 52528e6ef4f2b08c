"""From the keys of a mask to the arcs, members and slots that they name."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pdgl.dsl.arcs import Arc
from pdgl.dsl.cpds import Cpd, Use
from pdgl.dsl.layout import Layout
from pdgl.dsl.operands import Operand
from pdgl.ir import Error
from pdgl.ir.arrays import Ints
from pdgl.ir.checks import check_table_size
from pdgl.ir.names import matching


class Part(NamedTuple):
    """Some members of a family, or slots of a cpd. Each array has an entry for each of them."""

    items: Ints
    """Each one's number: a member's in its arc, or a slot's in its cpd."""
    problems: Ints
    """The problem of a `together` step that each is in; all 0 in any other step."""
    places: Ints
    """Where each one's weight lies in an array of `shape`, flattened."""
    shape: tuple[int, ...]


def arcs_named(layout: Layout, key: Any) -> list[Arc]:
    """The arcs of a cpd, of its function, module or parameter, of a name or of a glob."""
    if isinstance(key, Arc):
        key = key.name
    if isinstance(key, str):
        return [layout.arcs[name] for name in matching(key, layout.arcs)]
    if isinstance(key, Tensor):
        owners = layout.owners(key)
        if not owners:
            raise Error(
                "A tensor in a mask must be a parameter of one of the model's cpds, such as "
                "p.logits. Name the cpd instead."
            )
        return [arc for cpd in owners for arc in layout.uses[cpd]]
    cpd = key.cpd if isinstance(key, Use) else key
    if isinstance(cpd, Cpd) and cpd in layout.uses:
        return layout.uses[cpd]
    if made := [arc for own, arcs in layout.uses.items() if own.stands_for(cpd) for arc in arcs]:
        return made
    if not callable(cpd) or (isinstance(cpd, Operand) and not isinstance(cpd, Cpd)):
        raise Error(f"A mask is keyed by cpds, arc names or parts of families, not by {key!r}.")
    raise Error(f"{cpd!r} is on no arc of this model. In a copy, find it by name: m[name].")


def index_of(key: Any) -> tuple[Any, ...] | None:
    """The index of a key that is written `p[index]`."""
    return key.index if isinstance(key, Use) else None


def whole(shape: tuple[int, ...], count: int | None) -> Part:
    """Everything in an array of `shape`, in each of `count` problems."""
    full = shape if count is None else (count, *shape)
    check_table_size("What the problems of this step see", full)
    places = np.arange(math.prod(full))
    problems, items = np.divmod(places, len(places) // (count or 1))
    return Part(items, problems, places, full)


def picked(name: str, grid: Ints, index: tuple[Any, ...], count: int | None) -> Part:
    """grid[index]. Among `count` problems, an index array's first axis numbers them and −1 pads."""
    try:
        items = np.asarray(grid[index])
    except (IndexError, TypeError, ValueError) as error:
        raise Error(f"{name} has members in the shape {grid.shape}: {error}.") from None
    arrays = [part for part in index if isinstance(part, np.ndarray) and part.ndim]
    if count is None or not arrays:
        if not items.size:
            raise Error(f"The index picks no member of {name}.")
        if count is None:
            return Part(
                items.ravel(), np.zeros(items.size, np.int64), np.arange(items.size), items.shape
            )
        part = whole(items.shape, count)
        return part._replace(items=items.ravel()[part.items])
    unpadded = reduce(np.logical_and, [array != -1 for array in arrays])
    if len(unpadded) != count or items.shape[: unpadded.ndim] != unpadded.shape:
        raise Error(
            f"The step has {count} problems, so the index of {name} needs a first axis of that "
            f"length; what it picks has the shape {items.shape}."
        )
    if unpadded.ndim < items.ndim:
        unpadded = unpadded.repeat(math.prod(items.shape[unpadded.ndim :]))
    places = unpadded.ravel().nonzero()[0]
    return Part(items.ravel()[places], places // max(1, items.size // count), places, items.shape)


def members(arc: Arc, index: tuple[Any, ...], count: int | None, tied: bool) -> Part:
    """The members of `arc` that `p[index]` names.

    The index runs over p's leading axes. Where the members share their parameters there are none,
    and it runs over the family.
    """
    cpd = arc.cpd
    if not cpd.leading:
        if not arc.shape or tied:
            raise Error(
                f"{arc.name} is not the one family of its cpd, and the cpd has no leading axis, "
                "so an index picks nothing from it. Name the whole cpd or arc."
            )
        return picked(arc.name, _by_slot(arc)[0].reshape(arc.shape), index, count)
    slots = picked(arc.name, cpd.slot_grid, index, count)
    order, ordered_slots = _by_slot(arc)
    if order is ordered_slots and len(order) == cpd.slot_grid.size:
        return slots
    # Each slot stands for the run of members that read it.
    first = np.searchsorted(ordered_slots, slots.items)
    sizes = np.searchsorted(ordered_slots, slots.items, side="right") - first
    entry = np.repeat(np.arange(len(sizes)), sizes)
    within = np.arange(len(entry)) - (np.cumsum(sizes) - sizes)[entry]
    found = order[first[entry] + within]
    return Part(found, slots.problems[entry], slots.places[entry], slots.shape)


def last_of_each(keys: Ints) -> Ints:
    """The position of each distinct key's last occurrence, in the order of the keys."""
    order = keys.argsort(kind="stable")
    if len(keys) < 2:
        return order
    ordered, is_last = keys[order], np.ones(len(keys), dtype=bool)
    np.not_equal(ordered[:-1], ordered[1:], out=is_last[:-1])
    return order[is_last]


def _by_slot(arc: Arc) -> tuple[Ints, Ints]:
    """The members in the order of their slots, and those slots. Kept, as families are large.

    Where member k has slot k, the two are one array.
    """
    if arc.by_slot is None:
        order = np.argsort(arc.slots, kind="stable")
        is_own = np.array_equal(arc.slots, np.arange(len(order)))
        arc.by_slot = order, order if is_own else arc.slots[order]
    return arc.by_slot
