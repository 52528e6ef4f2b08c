"""A formula as written to one in the IR: its names are resolved and its shapes checked."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from pdgl.formats import limits
from pdgl.formats.language import tree, words
from pdgl.formats.language.reals import Shape, check_size, described
from pdgl.formats.language.scopes import Scopes
from pdgl.ir import Error, LimitError
from pdgl.ir.arrays import Ints
from pdgl.ir.errors import listed, suggestion
from pdgl.ir.formulas import (
    DISTRIBUTIONS,
    ELEMENTWISE,
    FUNCTIONS,
    Argument,
    Call,
    Chain,
    Constant,
    Distribution,
    Expression,
    Formula,
    Input,
    Parameter,
    Pick,
    Position,
    state_numbers,
)

_CPDS = ("uniform", "random", "guide", "point", "data", "points", "same", "extern", "factor")


class _Value(NamedTuple):
    expression: Expression
    shape: Shape


class FormulaReader:
    """Reads the formula of one arc, whose `scope` is [member, place] with the sources first."""

    def __init__(
        self, scopes: Scopes, params: Mapping[str, Parameter], scope: Ints, source_count: int
    ) -> None:
        self.scopes, self.source, self.params = scopes, scopes.source, params
        self.scope, self.source_count = scope, source_count
        self.variables = tuple(scopes.variables[v] for v in scope[0])
        self._places: dict[bytes, int] = {}
        self._slots: int | None = None
        self._depth = 0

    def formula(self, written: tree.Formula) -> Formula:
        node, (word, at) = written.body, written.body.text
        visible = self.scope if written.factor else self.scope[:, : self.source_count]
        self._places = {column.tobytes(): place for place, column in enumerate(visible.T)}
        kind: Any
        body: Distribution | Expression
        if written.factor:
            kind, body = "factor", self._log_potential(node)
        elif node.kind == "application" and word in DISTRIBUTIONS:
            kind, body = "density", self._distribution(node)
        else:
            if node.kind == "application" and word == "delta":
                node = self._only_argument(node)
            kind, body = "deterministic", self._target_value(node)
        if not written.factor and len(self.variables) > self.source_count + 1:
            message = "A formula has one target. For several numbers, declare `real X: shape(2)`."
            raise self.source.error(at, message)
        where, slots = self.source.location(_first(node).at), self._slots or 1
        return Formula(kind=kind, variables=self.variables, where=where, body=body, slots=slots)

    def _log_potential(self, node: tree.Node) -> Expression:
        expression, shape = self._value(node)
        if shape:
            message = f"A factor needs one number, but this is {described(shape)}. Use sum(…)."
            raise self.source.error(node.text.at, message)
        return expression

    def _distribution(self, node: tree.Node) -> Distribution:
        arguments = []
        for keyword, value in node.parts:
            where = self.source.location((keyword or _first(value)).at)
            arguments.append(Argument(keyword and keyword.raw, self._value(value)[0], where))
        return Distribution(node.text.raw, tuple(arguments))

    def _target_value(self, node: tree.Node) -> Expression:
        target, (word, at) = self.variables[-1], node.text
        if node.kind == "application" and word not in FUNCTIONS:
            hint = suggestion(word, [*DISTRIBUTIONS, *FUNCTIONS, *_CPDS])
            if not hint.startswith("Did"):
                hint = "Use one of Pyro's, spelled as in `student_t(3, 0, 1)`."
            raise self.source.error(at, f"There is no distribution {word!r}. {hint}")
        if node.kind in ("symbol", "literal") and target.space is None:
            if words.name(self.source, node.text) in target.states:
                raise self.source.error(at, f"Write an observation as `= point({word})`.")
            if word not in self.scopes and word not in self.params and node.kind == "symbol":
                raise self.source.error(at, f"There is no cpd {word!r}. {suggestion(word, _CPDS)}")
        expression, shape = self._value(node)
        if target.space is None:
            raise self.source.error(
                _first(node).at,
                f"{target.name} is finite, so a formula cannot give its value. Give its "
                "distribution, as in `bernoulli(…)` or `categorical(…)`.",
            )
        if shape not in ((), target.space.shape):
            message = f"{target.name} is {described(target.space.shape)}, but this is "
            raise self.source.error(_first(node).at, f"{message}{described(shape)}.")
        return expression

    def _value(self, node: tree.Node) -> _Value:
        with self.source.blaming(node.text.at):
            self._depth += 1
            if self._depth > limits.FORMULA_DEPTH:
                message = f"The formula nests deeper than the limit of {limits.FORMULA_DEPTH}."
                raise LimitError(message)
            value = self._sources(node) or getattr(self, f"_{node.kind}")(node)
            check_size(value.shape)
            self._depth -= 1
        return value

    def _literal(self, node: tree.Node) -> _Value:
        return _Value(Constant(np.array(words.number(self.source, node.text))), ())

    def _symbol(self, node: tree.Node) -> _Value:
        name = words.name(self.source, node.text)
        if name in self.params:
            return _Value(self.params[name], self.params[name].value.shape)
        if name in DISTRIBUTIONS or name in FUNCTIONS:
            raise Error(f"{name} needs its arguments, in brackets.")
        sources = (variable.name for variable in self.variables[: len(self._places)])
        hint = suggestion(name, [*sources, *self.params])
        if not hint.startswith("Did"):
            hint = f"Declare it as in `param {node.text.raw} = 1`."
        if name[:1].isdigit() and node.text.raw == name:
            hint = "Write a product as `2 * X`."
        raise Error(f"{name!r} is neither a source of this arc nor a param. {hint}")

    def _signed(self, node: tree.Node) -> _Value:
        expression, shape = value = self._value(node.parts[0])
        if node.text.raw == "+":
            return value
        if isinstance(expression, Constant):
            return _Value(Constant(np.asarray(-expression.value)), shape)
        return _Value(Call("negative", (expression,)), shape)

    def _chain(self, node: tree.Node) -> _Value:
        operands = [self._value(part) for part in node.parts[::2]]
        operators = [text.raw.replace("**", "^") for text in node.parts[1::2]]
        shape = operands[0].shape
        for text, operand in zip(node.parts[1::2], operands[1:], strict=True):
            with self.source.blaming(text.at):
                shape = _combined(text.raw, shape, operand.shape)
                check_size(shape)
        return _Value(Chain(tuple(operators), tuple(o.expression for o in operands)), shape)

    def _application(self, node: tree.Node) -> _Value:
        function = node.text.raw
        if function in DISTRIBUTIONS:
            raise Error(
                f"{function} is a distribution, so it must be the whole formula. To compute with "
                "a draw from it, give the draw a variable and an arc of its own."
            )
        if function not in FUNCTIONS:
            raise Error(f"There is no function {function!r}. {suggestion(function, FUNCTIONS)}")
        expression, shape = self._value(self._only_argument(node))
        if function in ("sum", "mean"):
            shape = ()
        elif function not in ELEMENTWISE and len(shape) != 1:
            raise Error(f"{function} takes a vector, but this is {described(shape)}.")
        return _Value(Call(function, (expression,)), shape * 2 if function == "diag" else shape)

    def _only_argument(self, node: tree.Node) -> tree.Node:
        if len(node.parts) != 1 or node.parts[0][0] is not None:
            message = f"{node.text.raw} takes one argument, with no keyword."
            raise self.source.error(node.text.at, message)
        return node.parts[0][1]

    def _vector(self, node: tree.Node) -> _Value:
        return _stacked([self._value(part) for part in node.parts])

    def _picked(self, node: tree.Node) -> _Value:
        base, *written = node.parts
        expression, shape = self._value(base)
        if len(written) > len(shape):
            raise Error(f"This is {described(shape)}, so it takes no such index.")
        subscripts = tuple(map(self._subscript, written, shape))
        kept = (
            len(range(size)[s])
            for s, size in zip(subscripts, shape, strict=False)
            if isinstance(s, slice)
        )
        return _Value(Pick(expression, subscripts), (*kept, *shape[len(written) :]))

    def _subscript(self, written: Any, size: int) -> int | slice | Position:
        if isinstance(written, tree.Text):
            if not -size <= (index := words.integer(self.source, written)) < size:
                raise self.source.error(written.at, f"This axis has only {size} items, from 0.")
            return index
        if isinstance(written, tree.Slice):
            start, stop, step = (end and words.integer(self.source, end) for end in written)
            if (step is not None and step < 1) or not range(size)[start:stop:step]:
                raise Error("A slice must pick something, and its step must be 1 or more.")
            return slice(start, stop, step)
        if isinstance(written, list):
            raise Error("A list picks only from an array of variables. Write `[w[0], w[2]]`.")
        references = written.references if isinstance(written, tree.Choice) else [written]
        name, at = references[0].name
        with self.source.blaming(at):
            if name == "member":
                if self._slots not in (None, size):
                    raise Error(f"`member` counts {self._slots} items elsewhere and {size} here.")
                self._slots = size
                return Position(None)
            return self._position(references, size)

    def _position(self, references: Sequence[tree.Reference], size: int) -> Position:
        place = self._place(references, self._found(references))
        if place is None or self.variables[place].space is not None:
            raise Error("An index is a number, a slice, `member`, or a finite source of this arc.")
        if (count := len((variable := self.variables[place]).states)) != size:
            raise Error(f"{variable.name} has {count} states, but this axis has {size} items.")
        return Position(place)

    def _sources(self, node: tree.Node) -> _Value | None:
        """The source, or the vector of them, if `node` names variables as a scope would."""
        references = [self._reference(n) for n in (node.parts if node.kind == "vector" else [node])]
        known = [reference for reference in references if reference is not None]
        if len(known) < len(references):
            return None
        found = self._found(known)
        if node.kind == "vector":  # In a family, `[A, B]` may be one source; `[A, A]` is a vector.
            varies = len(self.scope) > 1 and found.min() < found.max()
            place = self._place(known, found) if varies else None
            return None if place is None else self._input(place)
        gathered = self._gathered(found) if found.size > 1 else None
        return gathered or self._input(self._needed(known, found))

    def _reference(self, node: tree.Node) -> tree.Reference | None:
        parts: Sequence[Any] = node.parts if node.kind == "picked" else [node]
        base, *picks = parts
        if base.kind != "symbol" or (name := words.name(self.source, base.text)) not in self.scopes:
            return None
        by_state = any(isinstance(pick, tree.Reference | tree.Choice) for pick in picks)
        if picks and (by_state or name not in self.scopes.arrays):
            return None
        return tree.Reference(base.text, picks or None)

    def _found(self, references: Sequence[tree.Reference]) -> Ints:
        each = [self.scopes.find(reference) for reference in references]
        return each[0] if len(each) == 1 else np.concatenate([found.ravel() for found in each])

    def _place(self, references: Sequence[tree.Reference], found: Ints) -> int | None:
        """The source with these variables, or else the only one from this array."""
        if found.size in (1, len(self.scope)):
            place = self._places.get(np.resize(found, len(self.scope)).tobytes())
            if place is not None:
                return place
        if len(references) == 1 and references[0].picks is None and found.ndim:
            inside = np.isin(self.scope[:, : len(self._places)], found).all(axis=0)
            return int(inside.argmax()) if inside.sum() == 1 else None
        return None

    def _needed(self, references: Sequence[tree.Reference], found: Ints) -> int:
        if (place := self._place(references, found)) is None:
            names = listed((self.scopes.variables[v].name for v in found.flat), 3)
            raise Error(
                f"This is {names}, which is not a source of this arc. Put it before the arc's "
                "name, and write it here as it stands there."
            )
        return place

    def _gathered(self, found: Ints) -> _Value | None:
        """The vector of variables that are all sources of every member, as those of `*Z` are."""
        if not found.ndim:
            place = self._places.get(np.full(len(self.scope), found).tobytes())
            return None if place is None else self._input(place)
        rows = list(takewhile(bool, (self._gathered(np.asarray(row)) for row in found)))
        return _stacked(list(filter(None, rows))) if len(rows) == len(found) else None

    def _input(self, place: int) -> _Value:
        variable = self.variables[place]
        if variable.space is not None:
            return _Value(Input(place), variable.space.shape)
        if state_numbers(variable) is None:
            raise Error(
                f"The states of {variable.name} ({listed(variable.states)}) are not numbers. "
                f"Give a number for each, as in `[0, 1][{variable.name}]`."
            )
        return _Value(Input(place), ())


def _first(node: tree.Node) -> tree.Text:
    """The token that a formula starts with, brackets aside."""
    while node.kind in ("chain", "picked", "vector"):
        node = node.parts[0]
    return node.text


def _stacked(items: Sequence[_Value]) -> _Value:
    expressions, shapes = zip(*items, strict=True)
    if len(distinct := list(dict.fromkeys(shapes))) > 1:
        first, other = map(described, distinct[:2])
        raise Error(f"The items of a vector must be alike, but these include {first} and {other}.")
    shape = (len(items), *shapes[0])
    if all(isinstance(expression, Constant) for expression in expressions):
        return _Value(Constant(np.array([constant.value for constant in expressions])), shape)
    return _Value(Call("vector", expressions), shape)


def _combined(operator: str, left: Shape, right: Shape) -> Shape:
    """Only leading axes are broadcast, so that a column never meets a row by accident."""
    if operator == "@":
        if {len(left), len(right)} <= {1, 2} and left[-1] == right[0]:
            return left[:-1] + right[1:]
        advice = "Its inner sizes must agree, and `*` multiplies by a number."
    else:
        short, long = sorted([left, right], key=len)
        if long[len(long) - len(short) :] == short:
            return long
        advice = "One shape must be the end of the other."
    raise Error(f"`{operator}` cannot join {described(left)} and {described(right)}. {advice}")
