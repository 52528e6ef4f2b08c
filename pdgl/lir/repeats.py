"""Knowing a step again, though the schedule has made its focus afresh."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from pdgl.dsl.caches import Cache
from pdgl.dsl.cpds import Use
from pdgl.dsl.foci import Focus, Mask, Together
from pdgl.dsl.tabular import Tabular
from pdgl.lir.control import Seen

_BUDGET, _EACH = 8_000_000, 1000
"""Steps are kept until they see so many numbers in all, each arc counting as so many more."""

_PLAIN = {int, float, str, type(None), type(...)}


def keep(cache: Cache, key: Hashable, kept: object, seen: Sequence[Seen]) -> None:
    """Keep what was worked out for a step that sees these tables."""
    sizes = (len(arc.slots) * math.prod(getattr(arc.cpd, "sizes", ())) for arc, _ in seen)
    cost = sum(sizes) + _EACH * len(seen)
    if cache.cost + cost > _BUDGET:
        cache.clear()
        cache.cost = 0
    cache[key], cache.cost = kept, cache.cost + cost


def wording(step: Focus | Together) -> Hashable | None:
    """Equal only for steps that mean the same. None unless they hold only names, tables, parts of
    those and plain numbers."""
    foci, count = (step.foci, step.count) if isinstance(step, Together) else ((step,), None)
    if any(focus.context is not None for focus in foci):
        return None
    try:
        return count, *[
            (_mask(f.attend), _mask(f.control), _word(f.gamma), _word(f.optimizer)) for f in foci
        ]
    except _Unusual:
        return None


class _Unusual(Exception):
    pass


def _mask(mask: Mask | None) -> Hashable:
    if isinstance(mask, tuple) or not isinstance(mask, Mapping):
        return _word(mask)
    return Mapping, *[(_word(key), _word(weight)) for key, weight in mask.items()]


def _word(part: Any) -> Any:
    kind = type(part)
    if kind in _PLAIN:
        return kind, part
    if kind is tuple:
        return kind, *map(_word, part)
    if kind is Use:
        return kind, _word(part.cpd), _word(part.index)
    if kind is np.ndarray and part.dtype.kind in "iub":
        return kind, part.dtype.char, part.shape, part.tobytes()
    if kind is slice:
        return kind, _word((part.start, part.stop, part.step))
    if isinstance(part, Tabular | type):
        return part
    if isinstance(part, np.integer | np.floating):
        return _word(part.item())
    raise _Unusual
