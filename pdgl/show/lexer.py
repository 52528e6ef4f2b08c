"""Syntax colouring for .pdgl files. Pygments finds the lexer by its entry point."""

from typing import Any

from pygments.lexer import RegexLexer, bygroups, default, include
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

_END = r"(?![\w.])"
_WORD = r"\w[\w.]*+"
_NUMBER = rf"(?:inf|(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?%?){_END}"
_BEFORE_LAST_ARROW = r"(?=(?:\[[^\n>]*\])?\s*+(?:\([^\n>]*\))?\s*+>>[^\n;{=>#]*+(?!>))"
_CPDS = "data|extern|factor|guide|independent|points?|random|same|table|uniform"


def _keyword(words: str) -> str:
    return rf"(?i:{words}){_END}"


_STATES: dict[str, list[Any]] = {
    "root": [
        include("gap"),
        (r"[;}]", Punctuation),
        (_keyword("var|real|param"), Keyword.Declaration, "line"),
        (_keyword("import"), Keyword.Namespace, "import"),
        (_keyword("gamma"), Keyword, "line"),
        (_keyword("focus"), Keyword.Declaration, "focus"),
        (_keyword("schedule"), Keyword.Declaration, "schedule"),
        default("arc"),
    ],
    "import": [(_keyword("as"), Keyword.Namespace), include("line")],
    "arc": [
        (_WORD + _BEFORE_LAST_ARROW, Name.Function),
        (r"=", Operator, ("#pop", "formula", "kind")),
        (r"\{", Punctuation, "rows"),
        include("line"),
    ],
    "kind": [
        include("gap"),
        (r"(guide)(\s*+)(\{)", bygroups(Keyword.Type, Whitespace, Punctuation), "#pop:2"),
        (_keyword(r"log(?=\s++(?:table|factor))"), Keyword.Type),
        (r"(?i:table|factor)(?=\s++shape\b)", Keyword.Type),
        (_keyword(rf"{_CPDS}|shape(?=\s*+\()"), Keyword.Type, "#pop"),
        default("#pop"),
    ],
    "formula": [(r"\{", Punctuation, "rows"), include("call"), include("line")],
    "call": [(rf"{_WORD}(?=\()", Name.Builtin)],
    "brackets": [
        include("gap"),
        (r"[(\[]", Punctuation, "#push"),
        (r"[)\]]", Punctuation, "#pop"),
        (rf"{_WORD}(?=\s*+=)", Name.Attribute),
        include("call"),
        include("atom"),
    ],
    "rows": [
        include("gap"),
        (r"\{", Punctuation, "#push"),
        (r"\}", Punctuation, "#pop"),
        (rf"\?|{_keyword('else')}", Keyword.Pseudo),
        include("atom"),
    ],
    "focus": [
        include("gap"),
        (r"\{", Punctuation, ("#pop", "clauses")),
        (_WORD, Name.Function),
        include("atom"),
    ],
    "clauses": [
        include("gap"),
        (r"\}", Punctuation, "#pop"),
        (r"[\w.]*+\*[\w.*]*+(?:#[0-9]++)?|[\w.]++#[0-9]++", Name),  # `p#2` holds no comment.
        (_keyword("attend|control|gamma"), Keyword),
        (_keyword("all"), Keyword.Pseudo),
        include("atom"),
    ],
    "schedule": [include("gap"), (r"\{", Punctuation, ("#pop", "steps")), default("#pop")],
    "steps": [
        include("gap"),
        (r"\{", Punctuation, "#push"),
        (r"\}", Punctuation, "#pop"),
        (_keyword("repeat|until|settled|random|together"), Keyword),
        include("atom"),
    ],
    # A line break ends a statement, unless a mark on either side of it carries the statement on.
    "line": [
        (r"(?=[;}]|\n(?:\s|#[^\n]*+)*+(?![{,=]|>>))", bygroups(), "#pop"),
        (r">>|[-+*/@^=]", Operator, "onward"),
        (r"[,:]", Punctuation, "onward"),
        (r"[(\[]", Punctuation, "brackets"),
        (r"[^\S\n]++", Whitespace),
        (r"#[^\n]*+", Comment.Single),
        (r"\n", Whitespace, "onward"),
        include("atom"),
    ],
    "onward": [include("gap"), default("#pop")],
    "gap": [(r"\s++", Whitespace), (r"#[^\n]*+", Comment.Single)],
    "atom": [
        (r'"(?:[^"\\\n]|\\.)*+"?', String.Double),
        (rf"[0-9]++\.\.-?[0-9]++{_END}|{_NUMBER}", Number),
        (_WORD, Name),
        (r"[-+*/@^=]", Operator),
        (r"[^\s#]", Punctuation),
    ],
}


class PdglLexer(RegexLexer):
    """As in the grammar, a word is a keyword only where one can stand: `data` may name an arc."""

    name = "pdgl"
    aliases = ("pdgl",)
    filenames = ("*.pdgl",)
    mimetypes = ("text/x-pdgl",)
    tokens = _STATES
