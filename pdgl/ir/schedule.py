"""Foci and schedules as a file states them. Arcs are named, and a name may be a glob."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pdgl.ir.names import unique_names

Weight = tuple[float, float]
"""Attention to an arc's β and to its α."""


@dataclass(frozen=True)
class Focus:
    """One step: `attend` weighs the arcs it names and `rest` all others; `control` gives χ."""

    name: str
    attend: dict[str, Weight] = field(default_factory=dict)
    rest: Weight = (1.0, 1.0)
    control: dict[str, float] = field(default_factory=dict)
    gamma: float | None = None


@dataclass(frozen=True)
class Repeat:
    """The body in order, `times` times, or until a pass changes nothing if that is None."""

    body: "tuple[Block, ...]"
    times: int | None = 1


@dataclass(frozen=True)
class Shuffle:
    """The body once, in a random order."""

    body: "tuple[Block, ...]"


@dataclass(frozen=True)
class Together:
    """Foci that take one step at once, from the same parameters."""

    body: tuple[Focus, ...]


Block = Focus | Repeat | Shuffle | Together


@dataclass(frozen=True)
class Schedule:
    """Every focus that a file defines, used or not, and the blocks to run in order."""

    foci: tuple[Focus, ...]
    body: tuple[Block, ...] = ()


def joined_schedule(parts: Sequence[tuple[Sequence[str], Schedule | None]]) -> Schedule | None:
    """The schedule of a sum of models: those of its parts, in turn.

    Each part is the names of its arcs, and its schedule. That still names the part's own arcs
    where the sum gives them a `#2`.
    """
    names = iter(unique_names(name for stated, _ in parts for name in stated))
    schedules = []
    for stated, schedule in parts:
        renamed: dict[str, str] = {}
        for name in stated:
            renamed.setdefault(name, next(names))
        if schedule is not None:
            schedules.append(_renamed(schedule, renamed))
    if not schedules:
        return None
    foci = tuple(focus for schedule in schedules for focus in schedule.foci)
    return Schedule(foci, tuple(block for schedule in schedules for block in schedule.body))


def _renamed(schedule: Schedule, names: dict[str, str]) -> Schedule:
    def focus(old: Focus) -> Focus:
        attend = {names.get(name, name): weight for name, weight in old.attend.items()}
        control = {names.get(name, name): rate for name, rate in old.control.items()}
        return replace(old, attend=attend, control=control)

    def block(old: Block) -> Block:
        if isinstance(old, Focus):
            return focus(old)
        if isinstance(old, Together):
            return Together(tuple(map(focus, old.body)))
        return replace(old, body=tuple(map(block, old.body)))

    return Schedule(tuple(map(focus, schedule.foci)), tuple(map(block, schedule.body)))
