"""The variables of a .pdgl file: declarations, arrays, and the scopes of families."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain, product
from typing import Any

import numpy as np

from pdgl.formats import limits
from pdgl.formats.budget import Budget
from pdgl.formats.language import tree, words
from pdgl.formats.language.reals import check_size, read_space
from pdgl.formats.source import Source
from pdgl.ir import Error, LimitError, Numbered, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.checks import LARGEST_TABLE, check_variable
from pdgl.ir.errors import suggestion
from pdgl.ir.names import member_name

_INDEX = "(?:0|[1-9][0-9]{0,8})"
_MEMBER = re.compile(rf"(.*)\[({_INDEX}(?:,{_INDEX})*)\]", re.DOTALL)


def find_arrays(variables: Sequence[Variable]) -> dict[str, Ints]:
    """Each array's variables, by position. An array is a full set of names `Z[0]`, `Z[1]`, …."""
    members: dict[str, dict[tuple[int, ...], int]] = {}
    for position, variable in enumerate(variables):
        if match := _MEMBER.fullmatch(variable.name):
            members.setdefault(match[1], {})[tuple(map(int, match[2].split(",")))] = position
    arrays = {}
    for name, positions in members.items():
        axes = {len(index) for index in positions}
        if len(axes) == 1 and max(axes) <= limits.ARRAY_AXES:
            shape = [max(axis) + 1 for axis in zip(*positions, strict=True)]
            if math.prod(shape) == len(positions):
                arrays[name] = np.array([positions[i] for i in sorted(positions)]).reshape(shape)
    return arrays


def declare(
    source: Source, statements: Iterable[tree.Variables | tree.Reals], budget: Budget
) -> tuple[Variable, ...]:
    variables: dict[str, Variable] = {}
    numbers = 0
    for statement in statements:
        if isinstance(statement, tree.Reals):
            like = Variable.real("", read_space(source, statement.traits or ()))
        else:
            like = Variable("", _states(source, statement.states, budget))
        states, space = like.states, like.space
        for text, sizes in statement.declared:
            name = words.name(source, text)
            shape = [words.integer(source, size, least=1) for size in sizes or ()]
            with source.blaming(text.at):
                if len(shape) > limits.ARRAY_AXES:
                    raise LimitError(f"{name} has more than the limit of {limits.ARRAY_AXES} axes.")
                if len(variables) + math.prod(shape) > limits.VARIABLES:
                    raise LimitError(
                        f"The file declares more than the limit of {limits.VARIABLES:,} variables."
                    )
                budget.spend(names=math.prod(shape))
                if text is statement.declared[0].name:
                    check_variable(Variable(name, states, space))
                if space is not None:
                    check_size(space.shape)
                    numbers += math.prod([*shape, *space.shape])
                    check_size([numbers])
                for index in product(*map(range, shape)):
                    member = member_name(name, index) if shape else name
                    if member in variables:
                        raise Error(f"{member} is declared twice. Remove one.")
                    variables[member] = Variable(member, states, space)
    return tuple(variables.values())


def _states(
    source: Source, written: list[tree.Text] | tree.Text, budget: Budget
) -> tuple[str, ...] | Numbered:
    if isinstance(written, list):
        raw, at = written[0]
        if len(written) == 1 and re.fullmatch("[1-9][0-9]{0,8}", raw) and raw != "1":
            message = f'Write 0..{int(raw) - 1} for {raw} states, or "{raw}" for one state.'
            raise source.error(at, message)
        return tuple(words.name(source, text) for text in written)
    ends = [words.integer(source, tree.Text(end, written.at)) for end in written.raw.split("..")]
    first, last = ends
    most = limits.VARIABLES if first else LARGEST_TABLE
    if last - first >= most:
        message = f"The range holds more than the limit of {most:,} states."
        raise LimitError(message, source.location(written.at))
    with source.blaming(written.at):
        budget.spend(names=max(0, last + 1 - first) if first else 0)
    return tuple(map(str, range(first, last + 1))) if first else Numbered(max(0, last + 1))


def picked(source: Source, array: Ints, reference: tree.Reference) -> Ints:
    """`array` under the reference's index, by NumPy's rules."""
    index: list[Any] = []
    for pick in reference.picks or ():
        if isinstance(pick, tree.Text):
            index.append(words.integer(source, pick))
        elif isinstance(pick, tree.Slice):
            index.append(slice(*(end and words.integer(source, end) for end in pick)))
        else:
            index.append([words.integer(source, text) for text in pick])
    name, at = reference.name
    lists = {axis: len(pick) for axis, pick in enumerate(index) if isinstance(pick, list)}
    others = math.prod(size for axis, size in enumerate(array.shape) if axis not in lists)
    if max(lists.values(), default=0) * others > limits.NUMBERS:
        message = f"This index is past the limit of {limits.NUMBERS:,} numbers."
        raise LimitError(message, source.location(at))
    try:
        found = np.asarray(array[tuple(index)])
    except (IndexError, ValueError) as error:
        message = f"This index does not fit {member_name(name, array.shape)}: {str(error).strip()}."
        raise source.error(at, message) from None
    if not found.size:
        raise source.error(at, f"This index picks nothing from {member_name(name, array.shape)}.")
    return found


def start(member: tree.Reference | tree.Choice | tree.Spread) -> int:
    """The place of a member's first name."""
    if isinstance(member, tree.Choice):
        return member.references[0].name.at
    return (member.reference if isinstance(member, tree.Spread) else member).name.at


class Scopes:
    """The variables so far, and what a file's references to them mean."""

    def __init__(self, source: Source, variables: Sequence[Variable], budget: Budget) -> None:
        self.source, self.variables, self._budget = source, list(variables), budget
        self.positions = {variable.name: i for i, variable in enumerate(variables)}
        self.arrays = find_arrays(variables)

    def __contains__(self, name: object) -> bool:
        return name in self.positions or name in self.arrays

    def add(self, variable: Variable) -> int:
        """The position of the variable of this name, which is added if there is none."""
        position = self.positions.setdefault(variable.name, len(self.variables))
        if position == len(self.variables):
            self.variables.append(variable)
        return position

    def columns(self, term: tree.Term, *, joint: bool) -> list[Ints]:
        """The variables at each place of a scope: one, or an array with one for each member."""
        if term.options:
            message = "Confidences go on the arc's name, as in `X >> p(beta=2) >> Y`."
            raise self.source.error(term.options[0].name.at, message)
        columns: list[Ints] = []
        for member in term.members:
            if isinstance(member, tree.Choice):
                found = np.concatenate([self.find(r).ravel() for r in member.references])
            else:
                found = self.find(member.reference if isinstance(member, tree.Spread) else member)
            if joint or isinstance(member, tree.Spread):
                if len(columns) + found.size > len(self.variables):
                    raise self.source.error(
                        start(member), "This names variables twice. Name each once."
                    )
                columns.extend(map(np.asarray, found.ravel()))
            else:
                columns.append(found)
        return columns

    def find(self, reference: tree.Reference) -> Ints:
        name = words.name(self.source, reference.name)
        if name not in self:  # An accent may be composed in one file, and apart in another.
            forms = (unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
            name = next((form for form in forms if form in self), name)
        if reference.picks is None and name in self.positions:
            return np.array(self.positions[name])
        if name in self.arrays:
            found = picked(self.source, self.arrays[name], reference)
            self._budget.spend(numbers=found.size)
            return found
        if name in self.positions:
            message = f"{name} is not an array. Declare one as in `var {name}[10]: a, b`."
        elif self.positions:
            known = chain(self.arrays, self.positions)
            message = f"There is no variable {name!r}. {suggestion(name, known)}"
        else:
            message = f"There is no variable {name!r}. Declare it as in `var {name}: no, yes`."
        raise self.source.error(reference.name.at, message)


def count_members(name: str, columns: Sequence[Ints]) -> int:
    """The size of the family. Its arrays line up, and a lone variable is in every member."""
    shapes = list(dict.fromkeys(column.shape for column in columns if column.ndim))
    sizes = {math.prod(shape) for shape in shapes}
    if len(sizes) > 1 or sum(len(shape) > 1 for shape in shapes) > 1:
        written = " and ".join("×".join(map(str, shape)) for shape in shapes)
        raise Error(
            f"The arrays of {name} must line up, but they hold {written} variables. "
            "Slice them alike, or write *Z to put all of Z in one scope."
        )
    return max(sizes, default=1)


def stacked(columns: Sequence[Ints], members: int) -> Ints:
    """[member, place]."""
    if members == 1:
        return np.array([[column.item() for column in columns]], np.int64)
    scope = np.empty((members, len(columns)), dtype=np.int64)
    for place, column in enumerate(columns):
        scope[:, place] = column.ravel()
    return scope
