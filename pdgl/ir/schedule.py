"""Foci and schedules as a file states them. Arcs are named, and a name may be a glob."""

from dataclasses import dataclass, field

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
