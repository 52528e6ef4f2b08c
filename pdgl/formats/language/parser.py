"""The text of a .pdgl file to its statements, by lark, and syntax errors in the user's words."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Transformer
from lark.exceptions import UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from pdgl.formats.language import tree
from pdgl.formats.source import Source
from pdgl.ir import Error
from pdgl.ir.errors import suggestion


def statements(source: Source) -> list[tree.Statement]:
    parser = _parser().parse_interactive(source.text)
    try:
        return parser.resume_parse()
    except (UnexpectedToken, UnexpectedCharacters) as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        at = len(source.text.rstrip()) if ended else error.pos_in_stream or 0
        raise _syntax_error(source, at, parser.accepts(), parser.parser_state.value_stack) from None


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
    kept = [*_DESCRIPTIONS.keys() - {"_END", "$END"}, *_KEPT_KEYWORDS.split()]
    rules |= dict.fromkeys(kept, lambda token: tree.Text(token.value, token.start_pos))
    transformer: Any = Transformer()
    vars(transformer).update(rules)
    return transformer


def _only(kind: type, children: list[Any]) -> list[Any]:
    return [child for child in children if isinstance(child, kind)]


_KEPT_KEYWORDS = (
    "ALL DATA FACTOR GUIDE LOG PARAM POINT POINTS RANDOM REAL REPEAT SAME SCHEDULE TABLE TOGETHER "
    "UNIFORM UNTIL"
)
_DESCRIPTIONS = {
    "WORD": "a name",
    "GLOB": "a name",
    "STRING": "a name in quotes",
    "NUMBER": "a number",
    "RANGE": "a range such as `0..9`",
    "CELLS": "numbers or states",
    "REST_OF_LINE": "a name",
    "ARGUMENTS": "`(`",
    "_END": "the end of the line",
    "$END": "the end of the line",
}
_STATEMENTS = ("var", "gamma", "import", "focus", "schedule")


def _syntax_error(source: Source, at: int, accepted: set[str], stack: list[Any]) -> Error:
    before, rest = source.text[source.text.rfind("\n", 0, at) + 1 : at], source.text[at : at + 60]
    if "VAR" in accepted:
        expected = [*(f"`{word}`" for word in _STATEMENTS), "an arc"]
    else:
        if {"WORD", "STRING"} <= accepted:  # A number or a quoted string is a name too.
            accepted = accepted - {"STRING", "NUMBER"}
        expected = sorted(
            {
                _DESCRIPTIONS.get(t) or f"`{_parser().get_terminal(t).pattern.value}`"
                for t in accepted
            }
        )
    token = re.match(r'"[^"\n]*"|[-+]?[\w.]+|>>|<<|[^\n]', rest)
    if not rest.strip():
        found = "the end of the file"
    elif token is None:
        found = "the end of the line"
    else:
        found = f"`{token[0]}`" if token[0].isprintable() else ascii(token[0])
    options = " or ".join(filter(None, [", ".join(expected[:-1]), *expected[-1:]]))
    hint = _hint(before, rest, expected) or _open_bracket(source, at, stack)
    return source.error(at, f"Expected {options}, but found {found}. {hint}".strip())


def _hint(before: str, rest: str, expected: list[str]) -> str:
    """What the commonest slips call for."""
    first = before.split()[0] if before.strip() else ""
    if rest[:1] in ("'", "“", "”", "‘", "’"):
        return 'Quote names with plain double quotes: "like this".'
    if rest.startswith('"') and rest.partition("\n")[0].count('"') == 1:
        return "Close the quotation on this line."
    if rest.startswith(("<<", "->", "=>", "→")) or re.match(r">(?!>)", rest):
        return "An arc reads `sources >> name >> targets`."
    if rest.startswith(("//", "/*")):
        return "A comment starts with #."
    if first in _STATEMENTS and before.strip() == first and rest.startswith((">>", "(")):
        return f'To use {first} as a name, quote it: "{first}".'
    if before.strip() == first and (nearest := suggestion(first, _STATEMENTS)).startswith("Did"):
        return nearest if "`>>`" in expected else ""
    if rest.startswith(":") and ":" in before:
        return "Give each row its own line, and write a state's probability as `state=0.2`."
    if re.search(r"\w$", before) and re.match(r"[-+/<>&'$%@!~|]", rest):
        return "Quote any name that is not a word or a number."
    if re.search(r'[\w"%] +$', before) and re.match(r'[-\w."]', rest) and "`,`" in expected:
        return "Put a comma between items, and quote a name that holds a space."
    keywords = [word.strip("`") for word in expected if re.fullmatch(r"`\w+`", word)]
    if (word := re.match(r"\w+", rest)) and keywords:
        nearest = suggestion(word[0], keywords)
        return nearest if nearest.startswith("Did") else ""
    return ""


def _open_bracket(source: Source, at: int, stack: list[Any]) -> str:
    """Names the innermost bracket that an earlier line left open."""
    opened = []
    for token in _only(Token, stack):
        if token in ("(", "[", "{"):
            opened.append(token)
        elif token in (")", "]", "}"):
            opened.pop()
    if opened and "\n" in source.text[opened[-1].start_pos : at]:
        return f"The `{opened[-1]}` on line {opened[-1].line} is still open."
    return ""
