"""The terms of a loss in two notations, plain text and LaTeX."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pdgl.engines.derivation import Names, Term
from pdgl.show.text import printable

MOST_NAMES = 4
"""The variables that one side of a term lists."""

_LATEX_SIGNS = {c: f"\\{c}" for c in "#$%&_{}"} | {c: f"{{{c}}}" for c in "<>|"}
_LATEX_SIGNS |= {"\\": r"\backslash ", "^": r"\hat{\ }", "~": r"{\sim}", "μ": r"\mu ", "−": "{-}"}
_LATEX_SIGNS |= {"…": r"\ldots ", "γ": r"\gamma ", "β": r"\beta ", "α": r"\alpha ", "≤": r"\leq "}
_LATEX_SIGN = re.compile(f"([{re.escape(''.join(_LATEX_SIGNS))}])")


def latex_text(text: str) -> str:
    r"""Any text, for math mode. Signs go outside `\text`, where LaTeX and MathJax read them alike.

    >>> print(latex_text("p_1"))
    \text{p}\_\text{1}
    """
    pieces = filter(None, _LATEX_SIGN.split(printable(text, "")))
    return "".join(_LATEX_SIGNS.get(piece, rf"\text{{{piece}}}") for piece in pieces)


def is_unnamed(arc: str, variables: Names) -> bool:
    """Whether the arc has only the name of its variables, as `Y|X` has."""
    parts = re.split("[|,]", re.sub(r"\[.*?]|#\d+$", "", arc))
    return set(parts) == {variable.partition("[")[0] for variable in variables}


@dataclass(frozen=True)
class Notation:
    """`text` sets words and users' names. The patterns have `%s` for each of their parts."""

    text: Callable[[str], str]
    mu: str
    minus: str
    at_most: str
    given: str
    times: str
    mean: str
    log: str
    divergence: str

    def sum(self, terms: Sequence[Term]) -> str:
        """The terms on one line."""
        return " ".join(self.signed(term, first=not i) for i, term in enumerate(terms)) or "0"

    def signed(self, term: Term, *, first: bool = False, seen: Names | None = None) -> str:
        """A term after its sign. A disbelieved arc's −E[−log p] is written E[log p].

        `seen` is what the guide of a divergence is given, if that is not the term's sources.
        """
        weight = term.weight
        negative, surprise = (weight or 0) < 0, term.kind in ("surprise", "auxiliary")
        if weight is None:
            factor = "w" + self.times
        else:
            factor = "" if abs(weight) == 1 else self.text(f"{abs(weight):.6g}") + self.times
        if surprise:
            arc, letter = (None, "r") if term.kind == "auxiliary" else (term.arc, "p")
            log = self.log % self._cpd(arc, letter, term.targets, term.sources)
            body = self.mean % (log if negative else self.minus + log)
        else:
            body = self._entropy(term) if term.kind == "entropy" else self._divergence(term, seen)
        if negative and not surprise:
            return f"{self.minus}{'' if first else ' '}{factor}{body}"
        return f"{'' if first else '+ '}{factor}{body}"

    def scope(self, targets: Names, sources: Names = ()) -> str:
        """`Y | X`."""
        return self.given.join(self._names(end) for end in (targets, sources) if end)

    def _entropy(self, term: Term) -> str:
        return f"H({self.scope(term.targets, term.sources) if term.targets else self.text('all')})"

    def _divergence(self, term: Term, seen: Names | None) -> str:
        seen = term.sources if seen is None else seen
        guide = self._cpd(term.guide, "q" if term.guide else self.mu, term.targets, seen)
        divergence = self.divergence % (guide, self._cpd(term.arc, "p", term.targets, term.sources))
        return self.mean % divergence if term.sources or seen else divergence

    def _cpd(self, arc: str | None, letter: str, targets: Names, sources: Names) -> str:
        """`net(Y | X)`. An arc that is named after its variables goes by a letter."""
        if arc is None or is_unnamed(arc, targets + sources):
            name = letter + self.text("".join((arc or "").partition("#")[1:]))
        else:
            name = self.text(arc)
        return f"{name}({self.scope(targets, sources)})"

    def _names(self, names: Names) -> str:
        shown = names if len(names) <= MOST_NAMES else (*names[:2], "…", names[-1])
        return self.text(", ".join(shown))


PLAIN = Notation(
    text=lambda text: printable(text, ""),
    mu="μ",
    minus="−",
    at_most="≤",
    given=" | ",
    times="·",
    mean="E[%s]",
    log="log %s",
    divergence="KL(%s ‖ %s)",
)
LATEX = Notation(
    text=latex_text,
    mu=r"\mu",
    minus="-",
    at_most=r"\leq",
    given=r" \mid ",
    times=r"\,",
    mean=r"\mathbb{E}\big[%s\big]",
    log=r"\log %s",
    divergence=r"\mathrm{KL}\big(%s \,\|\, %s\big)",
)
