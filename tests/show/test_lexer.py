"""The Pygments lexer colours text as the grammar reads it."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pygments.token import Comment, Error, Keyword, Name, Number, String, Whitespace

from pdgl.formats.language.parser import _parser
from pdgl.show.lexer import PdglLexer

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```pdgl\n(.*?)^```$", re.MULTILINE | re.DOTALL)

TRAPS = """
var gamma, data: real, focus,   # Keywords are names here.
    schedule, as
import "a#b.bif" as clinic; param log = -1e-3
data >> gamma {
    real: 0.5
    else: ?
}
gamma.x
    >> point(beta=inf) >>
    focus = log factor shape(2) { 1/2, 30% }
q >> data = guide { var Z: 0..3; gamma 1
    r >> Z = uniform }
s >> data = log(gamma) +
    real * .5
focus repeat2 { control p#2, q* = 0.5  # A comment.
    attend all }
schedule { together { repeat2 } random { "a b" } }
"""

TEXTS = {path.name: path.read_text("utf-8") for path in ROOT.glob("[et]*/**/*.pdgl")} | {
    f"{page.name}-{i}": block
    for page in ROOT.glob("docs/**/*.md")
    for i, block in enumerate(BLOCK.findall(page.read_text("utf-8")))
}
TEXTS["traps"] = TRAPS

KEYWORDS = {t.name for t in _parser().terminals if t.pattern.value.isalpha()} | {"FITTED"}
CPDS_THAT_PARSE_AS_WORDS = "uniform", "guide", "independent"


def colours(text):
    """The kind of each character."""
    return [kind for _, kind, value in PdglLexer().get_tokens_unprocessed(text) for _ in value]


@pytest.mark.parametrize("name", sorted(TEXTS))
def test_each_token_of_the_grammar_gets_its_colour(name):
    text = TEXTS[name]
    kinds, ignored = colours(text), set(range(len(text)))
    assert len(kinds) == len(text)
    for token in _parser().parse_interactive(text).iter_parse():
        if token.type == "_END" and token != ";":
            continue
        span = range(token.start_pos, token.end_pos)
        ignored -= set(span)
        last = kinds[span[-1]]
        assert not any(kinds[i] in Comment for i in span), token
        if token.type in KEYWORDS:
            assert last in (Name.Builtin if text.startswith("log(", span[0]) else Keyword), token
        elif token.type in ("NUMBER", "DECIMAL", "RANGE"):
            assert last in Number, token
        elif token.type == "STRING":
            assert all(kinds[i] in String for i in span), token
        elif token.type in ("WORD", "GLOB") and token not in CPDS_THAT_PARSE_AS_WORDS:
            assert last in Name, token
    assert all(kinds[i] in Comment or kinds[i] in Whitespace for i in ignored)


def test_the_texts_use_every_keyword_of_the_grammar():
    tokens = (t for text in TEXTS.values() for t in _parser().parse_interactive(text).iter_parse())
    assert {token.type for token in tokens} >= KEYWORDS


def test_the_names_of_arcs_stand_out():
    text = "a >> X { 1 }\n(X, Y) >> b[[0, 1]](beta=2) >> Z[1:] = uniform; X >> c >> Y { 1 }"
    tokens = PdglLexer().get_tokens(text)
    assert [value for kind, value in tokens if kind is Name.Function] == ["a", "b", "c"]


@given(st.lists(st.sampled_from([*re.findall(r"\w+|\W", TRAPS), ">>", "\\", "é", "\0"])))
def test_unfinished_text_loses_nothing(words):
    text = "".join(words)
    tokens = list(PdglLexer().get_tokens_unprocessed(text))
    assert "".join(value for _, _, value in tokens) == text
    assert all(kind is not Error for _, kind, _ in tokens)
