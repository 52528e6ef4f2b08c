"""How the writer of a .pdgl file spells formulas and real numbers."""

from collections.abc import Mapping, Sequence

import numpy as np

from pdgl.formats.language.reals import SUPPORTS
from pdgl.formats.language.words import digits, quote, spell
from pdgl.ir import Error, Space
from pdgl.ir.arrays import Floats
from pdgl.ir.formulas import (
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
)

_RESERVED = frozenset(
    {"data", "extern", "factor", "guide", "log", "member", "point", "points", "same", "table"}
    | {"uniform"}
)
"""Words that mean something where a formula starts, or in an index."""

_SUM, _PRODUCT, _SIGNED, _POWER, _ATOM = range(5)
_BINDING = dict.fromkeys("+-", _SUM) | dict.fromkeys("*/@", _PRODUCT) | {"^": _POWER}


def symbol(name: str) -> str:
    """`name` as a formula writes it."""
    return quote(name) if name in _RESERVED or not name[:1].isidentifier() else spell(name)


def values_text(values: Floats) -> str:
    """A number, or nested lists of them."""
    if not values.ndim:
        return digits(values.item())
    items = map(values_text, values) if values.ndim > 1 else map(digits, values.tolist())
    return f"[{', '.join(items)}]"


def traits_text(owner: str, space: Space) -> str:
    """What follows the names in `real` or `param`, with its colon."""
    name, _, bounds = space.support.rstrip(")").partition("(")
    if name not in SUPPORTS or bounds.strip("+-0123456789e., "):
        raise Error(f"{owner} has the support {space.support}, which a file cannot hold.")
    traits = [f"shape({', '.join(map(str, space.shape))})"] * bool(space.shape)
    traits += [space.support] * (name != "real") + ["shared"] * space.shared
    return f": {', '.join(traits)}" if traits else ""


def param_text(param: Parameter, name: str) -> str:
    value = param.value
    if not np.isfinite(value).all():
        raise Error(f"The param {name} is infinite or NaN, which a file cannot hold.")
    filled = value.size > 9 and (value == value.flat[0]).all()
    traits = traits_text(name, Space(value.shape if filled else (), param.support))
    return (
        f"param {spell(name)}{traits} = {digits(value.flat[0]) if filled else values_text(value)}"
    )


class FormulaWriter:
    """`inputs` spells each source and target, and `names` names the params."""

    def __init__(self, inputs: Sequence[str], names: Mapping[Parameter, str]) -> None:
        self._inputs, self._names = inputs, names

    def text(self, formula: Formula) -> str:
        if isinstance(body := formula.body, Distribution):
            arguments = (
                (f"{argument.keyword}=" if argument.keyword else "") + self._text(argument.value)
                for argument in body.arguments
            )
            return f"{body.name}({', '.join(arguments)})"
        return f"log factor({self._text(body)})" if formula.kind == "factor" else self._text(body)

    def _text(self, expression: Expression, least: int = _SUM) -> str:
        """In brackets, if it binds less tightly than `least`."""
        text, binding = self._spelled(expression)
        return text if binding >= least else f"({text})"

    def _spelled(self, expression: Expression) -> tuple[str, int]:
        match expression:
            case Parameter():
                return symbol(self._names[expression]), _ATOM
            case Constant(value):
                text = values_text(value)
                return text, _SIGNED if text[0] == "-" else _ATOM
            case Input(place):
                return self._inputs[place], _ATOM
            case Pick(base, subscripts):
                index = ", ".join(map(self._subscript, subscripts))
                return f"{self._text(base, _ATOM)}[{index}]", _ATOM
            case Chain(operators, (first, *rest)):
                binding = _BINDING[operators[0]]
                texts = [self._text(first, binding + 1)]
                for operator, operand in zip(operators, rest, strict=True):
                    texts += operator, self._text(operand, min(binding + 1, _SIGNED))
                return " ".join(texts), binding
            case Call("negative", (operand,)):
                return f"-{self._text(operand, _SIGNED)}", _SIGNED
        assert isinstance(expression, Call)
        items = ", ".join(map(self._text, expression.arguments))
        vector = expression.function == "vector"
        return f"[{items}]" if vector else f"{expression.function}({items})", _ATOM

    def _subscript(self, subscript: int | slice | Position) -> str:
        if isinstance(subscript, Position):
            return "member" if subscript.place is None else self._inputs[subscript.place]
        if isinstance(subscript, int):
            return str(subscript)
        ends = subscript.start, subscript.stop, subscript.step
        return ":".join("" if end is None else str(end) for end in ends).removesuffix(":")
