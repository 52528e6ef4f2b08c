"""Finite and real variables, and arrays of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, overload

import numpy as np
import pandas as pd
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.constraints import Constraint

from pdgl.dsl.arguments import is_count
from pdgl.dsl.operands import Operand
from pdgl.dsl.states import State
from pdgl.dsl.supports import canonical, constraint_of
from pdgl.dsl.tensors import as_index
from pdgl.ir import Error, Numbered, Space, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.checks import check_table_size, check_variable
from pdgl.ir.states import same_domain

_Place = int | np.integer[Any]


class Var(Operand):
    """A finite variable, with a list of state names or a count. It is known by its name.

    >>> Var("Smoker", ["no", "yes"])
    Var('Smoker', ['no', 'yes'])
    >>> Var("Z", 3).array(2, 4)[1, 0]
    Var('Z[1,0]', 3)
    """

    def __init__(self, name: str, states: int | Iterable[State]) -> None:
        self.ir = Variable(_checked_name(name), _domain(name, states))
        check_variable(self.ir)

    @staticmethod
    def from_ir(variable: Variable) -> "Var":
        made = object.__new__(Var if variable.space is None else Real)
        made.ir = with_constraint(variable)
        return made

    @property
    def name(self) -> str:
        return self.ir.name

    @property
    def states(self) -> Sequence[str]:
        return self.ir.states

    def array(self, *size: int) -> "VarArray":
        """An array of like variables, named `Z[0]`, `Z[1]`, … or `Z[0,0]`, `Z[0,1]`, …."""
        if not size or not all(map(is_count, size)):
            raise Error(f"{self.name}.array needs sizes that are whole numbers, not {size}.")
        check_table_size(f"The array {self.name}", size)
        name, states, space = self.name, self.ir.states, self.ir.space
        places = map(",".join, product(*(map(str, range(count)) for count in size)))
        members = tuple([Variable(f"{name}[{place}]", states, space) for place in places])
        return VarArray(self.name, members, np.arange(len(members)).reshape(size))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Var):
            return False
        return self.name == other.name and same_domain(self.ir, other.ir)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        states = len(self.states) if isinstance(self.states, Numbered) else list(self.states)
        return f"Var({self.name!r}, {states})"


class Real(Var):
    """A variable whose values are tensors of one shape, within a support.

    A `shared` variable has one value for all rows of data, as a Bayesian parameter does. On a
    discrete support, such as `nonnegative_integer`, densities are against the counting measure.

    >>> Real("Image", 28, 28, support=constraints.unit_interval)
    Real('Image', 28, 28, support='unit_interval')
    """

    def __init__(
        self,
        name: str,
        *shape: int | Sequence[int],
        support: Constraint | str = constraints.real,
        shared: bool = False,
    ) -> None:
        sizes: Any = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        if not all(map(is_count, sizes)):
            raise Error(f"The shape of {name} must be whole numbers, 1 or more, not {shape}.")
        sizes = tuple(map(int, sizes))
        text, constraint = canonical(support, name, sizes)
        space = Space(sizes, text, bool(shared), constraint)
        self.ir = Variable.real(_checked_name(name), space)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._space.shape

    @property
    def support(self) -> Constraint:
        return self._space.constraint

    @property
    def shared(self) -> bool:
        return self._space.shared

    @property
    def _space(self) -> Space:
        assert self.ir.space is not None
        return self.ir.space

    def __repr__(self) -> str:
        parts = [repr(self.name), *map(str, self.shape)]
        parts += [f"support={self._space.support!r}"] * (self._space.support != "real")
        return f"Real({', '.join(parts + ['shared=True'] * self.shared)})"


def with_constraint(variable: Variable) -> Variable:
    """`variable`, with torch's object for its support, which one from a file lacks."""
    if (space := variable.space) is None or space.constraint is not None:
        return variable
    return replace(variable, space=replace(space, constraint=constraint_of(space.support)))


class VarArray(Operand):
    """Like variables, indexed as NumPy indexes. Iterating gives every member, in row order."""

    def __init__(self, name: str, members: tuple[Variable, ...], picks: Ints) -> None:
        self.name, self.members, self.picks = name, members, picks

    @property
    def shape(self) -> tuple[int, ...]:
        return self.picks.shape

    def __len__(self) -> int:
        return self.picks.size

    def __iter__(self) -> Iterator[Var]:
        return (Var.from_ir(self.members[i]) for i in self.picks.ravel().tolist())

    @overload
    def __getitem__(self, index: "_Place | tuple[_Place, ...]") -> Var: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, index: object) -> "VarArray": ...
    def __getitem__(self, index: Any) -> Any:
        """A `Var` if the index picks one member, and otherwise an array. A type checker takes whole
        numbers to pick one, so write a row as `S[0, :]`."""
        try:
            picks = self.picks[as_index(index)]
        except (IndexError, TypeError) as error:
            raise Error(f"The array {self.name} has the shape {self.shape}: {error}.") from None
        if np.ndim(picks) == 0:
            return Var.from_ir(self.members[picks])
        return VarArray(self.name, self.members, picks)

    def __repr__(self) -> str:
        return f"<array {self.name} of shape {self.shape}>"


Variables = Var | VarArray | Sequence[Var | VarArray]
"""What may stand at an end of an arc."""


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or not name:
        raise Error(f"A variable's name must be some text, not {name!r}.")
    return name


def _domain(name: str, states: Any) -> tuple[str, ...] | Numbered:
    if hasattr(states, "tolist"):
        states = states.tolist()
    if is_count(states, least=0):
        return Numbered(int(states))
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise Error(f"{name} needs a list of state names, or a count of states, not {states!r}.")
    if isinstance(states, Numbered):
        return states
    states = tuple(states)
    if any(not isinstance(state, str) and pd.isna(state) is True for state in states):
        raise Error(f"{name} lists None or NaN, which mark missing cells, as a state. Drop it.")
    return tuple(map(str, states))


def by_member(given: Mapping[Any, Any] | pd.Series) -> Iterator[tuple[Any, Any]]:
    """The (variable, state) pairs of a mapping in which an array has a state for each member."""
    for key, value in given.items():
        if not isinstance(key, VarArray):
            yield key, value
        elif len(key) and (space := key.members[0].space) is not None:
            numbers = value if isinstance(value, Tensor) else np.array(value, dtype=object)
            if tuple(numbers.shape) != key.shape + space.shape:
                raise Error(f"{key!r} needs values of shape {key.shape + space.shape}.")
            yield from zip(key, numbers.reshape(-1, *space.shape), strict=True)
        elif len(states := np.array(value, dtype=object).ravel()) == len(key):
            yield from zip(key, states, strict=True)
        else:
            raise Error(f"{key!r} needs a state for each of its members, not {value!r}.")
