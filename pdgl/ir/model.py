"""A probabilistic dependency graph with its parameters fixed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.cpds import Computed, Cpd, Factor, Independence, Potential, Rows, Table
from pdgl.ir.errors import Error, suggestion
from pdgl.ir.formulas import Stated
from pdgl.ir.schedule import Schedule
from pdgl.ir.variables import Variable


@dataclass(frozen=True, eq=False)
class Arc:
    """A family of like arcs. A lone arc, and any `Point`, `Rows` or `Guide`, is a family of one.

    `sources` and `targets` are [member, position] and index the model's variables. Member m reads
    its numbers from `cpd.log[slots[m]]`. A confidence is one number, [member] or [row, member];
    with one for each row of data, the arc is scored row by row. β = inf makes an arc hard.
    """

    name: str
    cpd: Cpd
    sources: Ints
    targets: Ints
    slots: Ints
    beta: float | Floats = 1.0
    alpha: float | Floats = 1.0

    @classmethod
    def lone(
        cls,
        name: str,
        cpd: Cpd,
        sources: ArrayLike,
        targets: ArrayLike,
        beta: float | Floats = 1.0,
        alpha: float | Floats = 1.0,
    ) -> "Arc":
        """A family of one."""
        ends = np.array([sources], np.int64), np.array([targets], np.int64)
        return cls(name, cpd, *ends, np.zeros(1, np.int64), beta, alpha)

    @property
    def scopes(self) -> Ints:
        """Each member's sources and then its targets, by [member, position]."""
        return np.concatenate([self.sources, self.targets], axis=1)

    @property
    def row_variable(self) -> int:
        """For an arc of data, the variable that numbers its rows, which is its one source."""
        return int(self.sources[0, 0])

    def named(self, name: str) -> "Arc":
        return Arc(name, self.cpd, self.sources, self.targets, self.slots, self.beta, self.alpha)

    def with_cpd(self, cpd: Cpd) -> "Arc":
        """`replace`, in a fraction of its time."""
        arc = object.__new__(Arc)
        arc.__dict__.update(self.__dict__, cpd=cpd)
        return arc


class Refill(NamedTuple):
    """New logs, laid end to end, for the tables and factors of the arcs at `positions`."""

    base: "Model"
    positions: tuple[int, ...]
    logs: Floats


@dataclass(frozen=True, eq=False)
class Model:
    """Arcs over variables. A variable that no arc touches plays no part in the inconsistency."""

    variables: tuple[Variable, ...]
    arcs: tuple[Arc, ...]
    gamma: float | None = None
    schedule: Schedule | None = None
    like: Any = None
    """A tensor whose type and device the values of real variables take; None for float64 CPU."""
    refill: ClassVar[Refill | None] = None
    """How it came about, if it is from `refilled`."""

    def refilled(self, positions: tuple[int, ...], logs: Floats) -> "Model":
        """The same model but for a `Refill`. Its arcs are made only if they are asked for."""
        model = object.__new__(_Refilled)
        vars(model).update(variables=self.variables, gamma=self.gamma, schedule=self.schedule)
        vars(model).update(like=self.like, refill=Refill(self, positions, logs))
        return model

    @property
    def effective_gamma(self) -> float:
        """γ as stated; else 1 if the model holds a factor; else 0."""
        if self.gamma is not None:
            return self.gamma
        cpds = [arc.cpd for arc in self.arcs]
        stated = any(isinstance(cpd, Stated) and cpd.kind == "factor" for cpd in cpds)
        return float(stated or any(isinstance(cpd, Factor | Potential) for cpd in cpds))

    @property
    def has_reals(self) -> bool:
        return any(variable.space for variable in self.variables)

    @property
    def is_tabular(self) -> bool:
        """Whether it has only finite variables and tables, and so needs no torch."""
        return not (
            any(isinstance(arc.cpd, Computed | Independence | Stated) for arc in self.arcs)
            or self.has_reals
        )

    def data_arcs(self) -> dict[int, list[int]]:
        """By row variable, the positions of the arcs of data whose rows line up under it."""
        found: dict[int, list[int]] = {}
        for i, arc in enumerate(self.arcs):
            if isinstance(arc.cpd, Rows):
                found.setdefault(arc.row_variable, []).append(i)
        return found

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {variable.name: i for i, variable in enumerate(self.variables)}

    def position(self, name: str) -> int:
        """The index of the variable called `name`."""
        if name not in self._positions:
            raise Error(f"The model has no variable {name!r}. {suggestion(name, self._positions)}")
        return self._positions[name]


class _Refilled(Model):
    @cached_property
    def arcs(self) -> tuple[Arc, ...]:
        assert self.refill is not None
        base, positions, logs = self.refill
        arcs, start = list(base.arcs), 0
        for i in positions:
            old: Any = arcs[i].cpd
            log = logs[start : (start := start + old.log.size)].reshape(old.log.shape)
            is_table = isinstance(old, Table)
            new = Table(log, old.claims, old.leading) if is_table else Factor(log, old.leading)
            arcs[i] = arcs[i].with_cpd(new)
        return tuple(arcs)
