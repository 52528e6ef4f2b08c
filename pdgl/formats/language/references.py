"""How the writer of a .pdgl file declares variables and refers to them: the shortest clear way."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from pdgl.formats.language.formula_writer import symbol, traits_text
from pdgl.formats.language.scopes import find_arrays
from pdgl.formats.language.words import quote, spell
from pdgl.ir import Numbered, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.names import member_name
from pdgl.ir.states import same_order

WIDTH = 88

Spell = Callable[[str], str]


def wrapped(items: Iterable[str], indent: str = "    ") -> str:
    """The items with commas between them, and a new line where one grows long."""
    pieces: list[str] = []
    length = 0
    for item in items:
        if length and length + len(item) > WIDTH:
            pieces.append(",\n" + indent)
            length = 0
        elif pieces:
            pieces.append(", ")
        pieces.append(item)
        length += len(item) + 2
    return "".join(pieces)


def index_text(index: list[int], size: int) -> str:
    """A slice of an axis of `size` where `index` is one, or else a list.

    >>> index_text([0, 1, 2], 4), index_text([1, 3], 4), index_text([2, 0], 4)
    (':-1', '1::2', '[2, 0]')
    """
    step = index[1] - index[0] if len(index) > 1 else 1
    if step < 1 or index != list(range(index[0], index[-1] + 1, step)):
        return f"[{wrapped(map(str, index))}]"
    stop = "" if index[-1] + step >= size else -1 if index[-1] + 2 == size else index[-1] + 1
    return f"{index[0] or ''}:{stop}" + (f":{step}" if step > 1 else "")


class References:
    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = variables
        self._arrays = find_arrays(variables)
        self.names = {*self._arrays, *(variable.name for variable in variables)}
        self._homes = {
            int(array[index]): (name, index)
            for name, array in self._arrays.items()
            for index in np.ndindex(array.shape)
        }

    def declarations(self, count: int) -> Iterator[str]:
        """The `var` and `real` lines of the first `count` variables, in their order."""
        for (keyword, domain), group in groupby(self._declared(count), key=lambda row: row[:2]):
            yield f"{keyword} {wrapped(name for *_, name in group)}{domain}"

    def _declared(self, count: int) -> Iterator[tuple[str, str, str]]:
        position = 0
        while position < count:
            variable = self.variables[position]
            text, size = spell(variable.name), 1
            name, index = self._homes.get(position, ("", (1,)))
            if not any(index):
                array = self._arrays[name]
                run = range(position, min(count, position + array.size))
                if array.ravel().tolist() == list(run) and all(
                    other.space == variable.space and same_order(variable.states, other.states)
                    for other in map(self.variables.__getitem__, run)
                ):
                    text, size = member_name(spell(name), array.shape), array.size
            if variable.space is None:
                yield "var", f": {_states_text(variable)}", text
            else:
                yield "real", traits_text(variable.name, variable.space), text
            position += size

    def scopes(self, sources: Ints, targets: Ints) -> tuple[str, str]:
        """What stands before and after an arc's name."""
        if len(targets) == 1:
            return self._joint(sources[0].tolist()), self._joint(targets[0].tolist())
        columns = np.hstack([sources, targets]).T.tolist()
        lone = [len(set(column)) == 1 for column in columns]
        lone[-1] = lone[-1] and not all(lone)  # Something must show how many members there are.
        shapes: set[tuple[int, ...]] = set()
        texts = [
            self._one(column[0]) if is_lone else self._many(column, shapes)
            for column, is_lone in zip(columns, lone, strict=True)
        ]
        split = sources.shape[1]
        return _bracketed(texts[:split]), _bracketed(texts[split:])

    def inputs(self, sources: Ints, targets: Ints) -> list[str]:
        """How a formula refers to each source and target."""
        return [
            self._one(column[0], symbol)
            if len(set(column)) == 1
            else self._many(column, set(), symbol)
            for column in np.hstack([sources, targets]).T.tolist()
        ]

    def _joint(self, scope: list[int]) -> str:
        texts = []
        for array, group in groupby(scope, key=self._array_of):
            run = list(group)
            if array is not None and len(run) > 2:
                texts.append("*" + self._many(run, set()))
            else:
                texts.extend(map(self._one, run))
        return _bracketed(texts)

    def _array_of(self, position: int) -> str | None:
        return self._homes[position][0] if position in self._homes else None

    def _one(self, position: int, spell: Spell = spell) -> str:
        if position not in self._homes:
            return spell(self.variables[position].name)
        name, index = self._homes[position]
        return member_name(spell(name), index)

    def _many(self, column: list[int], shapes: set[tuple[int, ...]], spell: Spell = spell) -> str:
        """A variable for each member. `shapes` holds the one shape that slices may have so far."""
        name, *others = set(map(self._array_of, column))
        if name is None or others:
            return f"[{wrapped(self._one(v, spell) for v in column)}]"
        array = self._arrays[name]
        axes = [list(axis) for axis in zip(*(self._homes[v][1] for v in column), strict=True)]
        grid = [sorted(set(axis)) for axis in axes]
        texts = [index_text(axis, size) for axis, size in zip(grid, array.shape, strict=True)]
        shape = tuple(map(len, grid))
        sliced = all(":" in text for text in texts) and shapes <= {shape}
        if sliced and array[np.ix_(*grid)].ravel().tolist() == column:
            shapes.update([shape] if len(shape) > 1 else [])
        elif array.ndim == 1:
            texts = [index_text(axes[0], array.size)]
        else:
            texts = [f"[{wrapped(map(str, axis))}]" for axis in axes]
        return f"{spell(name)}[{', '.join(texts)}]"


def _bracketed(texts: list[str]) -> str:
    return f"({wrapped(texts)})" if len(texts) > 1 else "".join(texts)


def _states_text(variable: Variable) -> str:
    states = variable.states
    if isinstance(states, Numbered):
        return f"0..{len(states) - 1}"
    if len(states) == 1 and states[0].isdecimal():
        return quote(states[0])
    return wrapped(map(spell, states))
