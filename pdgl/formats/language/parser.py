"""The text of a .pdgl file to its statements, by lark."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Transformer
from lark.exceptions import UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from pdgl.formats.language import tree
from pdgl.formats.language.slips import syntax_error
from pdgl.formats.source import Source


def statements(source: Source) -> list[tree.Statement]:
    parser = _parser().parse_interactive(source.text)
    try:
        return parser.resume_parse()
    except (UnexpectedToken, UnexpectedCharacters) as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        at = len(source.text.rstrip()) if ended else error.pos_in_stream or 0
        accepted = {name: _spelling(name) for name in parser.accepts()}
        tokens = _only(Token, parser.parser_state.value_stack)
        raise syntax_error(source, at, accepted, tokens) from None


def _spelling(terminal: str) -> str:
    return "" if terminal == "$END" else _parser().get_terminal(terminal).pattern.value


class _WholeWords(PostLex):
    """Has the lexer look for a word everywhere, so that `controls` is never `control s`."""

    always_accept = ("WORD",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return stream


@cache
def _parser() -> Lark:
    grammar = files("pdgl.grammar").joinpath("pdgl.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", transformer=_to_tree(), postlex=_WholeWords())


def _to_tree() -> Any:
    """One callback for each rule, given its children, and one for each token that is kept."""
    rules: dict[str, Any] = {
        "variables": lambda c: tree.Variables(c[:-1], c[-1]),
        "declared": tree.Declared._make,
        "gamma": tree.Gamma._make,
        "include": tree.Import._make,
        "continuous": lambda c: tree.Continuous(c[0]),
        "arc": lambda c: tree.Arc(c[:-1], c[-1]),
        "term": lambda c: tree.Term(c[:1], c[1] or [], bare=True),
        "group": lambda c: tree.Term(c, [], bare=False),
        "choice": tree.Choice,
        "spread": tree.Spread._make,
        "reference": tree.Reference._make,
        "slice": tree.Slice._make,
        "option": tree.Option._make,
        "plain_table": lambda c: tree.Numbers(c[0], factor=False, log=False),
        "table": lambda c: tree.Numbers(c[2], c[1].raw == "factor", c[0] is not None),
        "call": lambda c: tree.Call(c[0], _only(tree.Text, c[1:]), _only(tree.Option, c)),
        "inline_data": lambda c: tree.Call(c[0], [], c[1] or [], c[2]),
        "blocks": lambda c: _only(tree.Block, c),
        "block": lambda c: tree.Block(c[1:], c[0].start_pos),
        "row": tree.Row._make,
        "share": tree.Share._make,
        "focus": lambda c: tree.Focus(c[0], c[1:]),
        "attend": tree.Attend,
        "control": tree.Control,
        "weight": lambda c: tree.Mask(
            c[0], c[1] if type(c[1]) is list else _only(tree.Text, c[1:])
        ),
        "rate": lambda c: tree.Mask(c[0], _only(tree.Text, c[1:])),
        "repeat": lambda c: tree.Nested(*c),
    }
    lists = "start sizes states index options numbers matrix shares pair steps"
    rules |= dict.fromkeys(lists.split(), list)
    rules |= dict.fromkeys(["name", "pattern", "focus_name", "state_range"], lambda c: c[0])
    rules |= dict.fromkeys(["schedule", "nested"], lambda c: tree.Nested(c[0], None, c[1]))
    rules |= dict.fromkeys(_KEPT_TOKENS.split(), lambda t: tree.Text(t.value, t.start_pos))
    transformer: Any = Transformer()
    vars(transformer).update(rules)
    return transformer


def _only(kind: type, children: list[Any]) -> list[Any]:
    return [child for child in children if isinstance(child, kind)]


_KEPT_TOKENS = (
    "WORD GLOB STRING NUMBER RANGE CELLS REST_OF_LINE ARGUMENTS "
    "ALL DATA FACTOR GUIDE LOG PARAM POINT POINTS RANDOM REAL REPEAT SAME SCHEDULE TABLE TOGETHER "
    "UNIFORM UNTIL"
)
