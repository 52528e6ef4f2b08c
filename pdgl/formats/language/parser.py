"""The text of a .pdgl file to its statements, by lark."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer
from lark.exceptions import UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from pdgl.formats import limits
from pdgl.formats.language import tree
from pdgl.formats.language.slips import syntax_error
from pdgl.formats.language.typography import KEYWORD_BEFORE
from pdgl.formats.source import Source
from pdgl.ir import LimitError
from pdgl.ir.formulas import DISTRIBUTIONS, FUNCTIONS
from pdgl.ir.garbage import uncollected


@uncollected()
def statements(source: Source) -> list[tree.Statement]:
    parser = _parser().parse_interactive(source.text)
    try:
        return _parsed(source, parser)
    except (UnexpectedToken, UnexpectedCharacters) as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        at = len(source.text.rstrip()) if ended else error.pos_in_stream or 0
        accepted = {name: _spelling(name) for name in parser.accepts()}
        tokens = _only(Token, parser.parser_state.value_stack)
        raise syntax_error(source, at, accepted, tokens) from None


def _parsed(source: Source, parser: Any) -> list[tree.Statement]:
    """Feeds the parser, without the line breaks inside round and square brackets."""
    state, opened = parser.parser_state, ["{"]
    for token in parser.lexer_thread.lex(state):
        kind = token.type
        if kind == "_END":
            if opened[-1] != "{" and token != ";":
                continue
        elif kind == "WORD":
            ahead = KEYWORD_BEFORE.get(word := token.lower())
            if (
                ahead
                and word.upper() in parser.choices()
                and ahead.match(source.text, token.end_pos)
            ):
                token.type, token.value = word.upper(), word
        elif kind in ("LPAR", "LSQB", "OPEN"):
            if len(opened) > limits.BRACKETS:
                message = f"Brackets nest deeper than the limit of {limits.BRACKETS}."
                raise LimitError(message, source.location(token.start_pos))
            opened.append(token.value)
        elif kind in ("RPAR", "RSQB", "RBRACE"):
            opened.pop()
        state.feed_token(token)
        if kind == "OPEN" and "CELLS" in parser.choices():
            token.value, end = _plain_rows(source.text, token.end_pos)
            parser.lexer_thread.state.line_ctr.feed(source.text[token.end_pos : end])
    return parser.feed_eof()


def _plain_rows(text: str, start: int) -> tuple[list[tree.Row], int]:
    """The rows of a block that has nothing but cells, and where they end. Such a block is most of
    a large file, and is passed over, since lark takes ten times as long. Any other gives none."""
    rows, at, match = [], start, _plain_row().match
    while row := match(text, at):
        first, second, at = tree.Text(row["first"], row.start("first")), row["second"], row.end()
        if second is None:
            rows.append(tree.Row(None, first))
        else:
            rows.append(tree.Row(first, tree.Text(second, row.start("second"))))
    return (rows, at) if text.startswith("}", at) else ([], start)


@cache
def _plain_row() -> re.Pattern[str]:
    cells, space = f"(?>{_parser().get_terminal('CELLS').pattern.to_regexp()})", r"[^\S\n]*+"
    return re.compile(
        rf"\s*+(?P<first>{cells})(?:{space}:{space}(?P<second>{cells}))?"
        rf"{space},?{space}(?:[;\n]\s*+|(?=\}}))"
    )


def _spelling(terminal: str) -> str:
    return "" if terminal == "$END" else _parser().get_terminal(terminal).pattern.value


class _Words(PostLex):
    """Has the lexer look for a word everywhere, so that `controls` is never `control s`."""

    always_accept = ("WORD",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return stream


@cache
def _parser() -> Lark:
    grammar = files("pdgl.grammar").joinpath("pdgl.lark").read_text("utf-8")
    kept = Path(__file__).with_name("__pycache__") / "parser.lark"  # Unless it cannot be written.
    return Lark(grammar, parser="lalr", transformer=_to_tree(), postlex=_Words(), cache=str(kept))


def _to_tree() -> Any:
    """One callback for each rule, given its children, and one for each token that is kept."""
    rules: dict[str, Any] = {
        "variables": lambda c: tree.Variables(c[:-1], c[-1]),
        "declared": tree.Declared._make,
        "gamma": tree.Gamma._make,
        "include": tree.Import._make,
        "reals": lambda c: tree.Reals(c[:-1], c[-1]),
        "param": tree.Param._make,
        "trait": lambda c: tree.Trait(_lower(c[0]), c[1]),
        "values": lambda c: tree.Values(c, c[0].at),
        "arc": lambda c: tree.Arc(c[:-1], c[-1]),
        "term": lambda c: tree.Term(c[:1], c[1] or [], bare=True),
        "group": lambda c: tree.Term(c, [], bare=False),
        "choice": tree.Choice,
        "spread": tree.Spread._make,
        "reference": tree.Reference._make,
        "slice": tree.Slice._make,
        "option": lambda c: tree.Option(_lower(c[0]), c[1]),
        "plain_table": lambda c: tree.Numbers(c[0], factor=False, log=False),
        "table": lambda c: tree.Numbers(c[3], c[1].raw == "factor", c[0] is not None, c[2]),
        "call": lambda c: tree.Call(
            c[0], _only(tree.Text | tree.Values, c[1:]), _only(tree.Option, c)
        ),
        "fitted": lambda c: tree.Fitted(_only(tree.Statement, c), c[0].start_pos),
        "formula": _formula,
        "potential": lambda c: tree.Formula(c[-1], factor=True),
        "signed": lambda c: tree.Node("signed", c[0], c[1:]),
        "literal": lambda c: tree.Node("literal", c[0]),
        "symbol": lambda c: tree.Node("symbol", c[0]),
        "application": _application,
        "vector": lambda c: tree.Node("vector", c[0].text, c),
        "picked": lambda c: tree.Node("picked", c[0].text, [c[0], *c[1]]),
        "source": tree.Reference._make,
        "sources": tree.Choice,
        "inline_data": lambda c: tree.Call(c[0], [], c[1] or [], c[2]),
        "blocks": lambda c: _only(tree.Block, c),
        "block": lambda c: tree.Block(c[0].value or c[1:], c[0].start_pos),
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
    lists = "start sizes states index options numbers matrix shares pair steps traits argument"
    rules |= dict.fromkeys([*lists.split(), "subscripts"], list)
    rules |= dict.fromkeys(["sum", "product", "power"], lambda c: tree.Node("chain", c[1], c))
    rules |= dict.fromkeys(
        ["name", "value", "pattern", "focus_name", "state_range"], lambda c: c[0]
    )
    rules |= dict.fromkeys(["schedule", "nested"], lambda c: tree.Nested(c[0], None, c[1]))
    rules |= dict.fromkeys(_KEPT_TOKENS.split(), lambda t: tree.Text(t.value, t.start_pos))
    transformer: Any = Transformer()
    vars(transformer).update(rules)
    return transformer


def _formula(children: list[tree.Node]) -> tree.Call | tree.Formula:
    (body,) = children
    if body.kind == "symbol" and body.text.raw in ("uniform", "guide"):
        return tree.Call(body.text, [], [])
    return tree.Formula(body, factor=False)


def _application(children: list[Any]) -> tree.Node:
    word = _lower(children[0])
    known = word.raw in DISTRIBUTIONS or word.raw in FUNCTIONS
    return tree.Node("application", word if known else children[0], children[1:])


def _lower(word: tree.Text) -> tree.Text:
    return tree.Text(word.raw.lower(), word.at)


def _only(kind: Any, children: list[Any]) -> list[Any]:
    return [child for child in children if isinstance(child, kind)]


_KEPT_TOKENS = (
    "WORD GLOB STRING NUMBER RANGE CELLS DECIMAL ADD MULTIPLY POWER "
    "ALL DATA EXTERN FACTOR LOG POINT POINTS RANDOM REPEAT SAME SCHEDULE TABLE TOGETHER UNTIL"
)
