"""What `explain` shows: the loss that a model implies, and the steps that lead to it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pdgl.engines.derivation import Derivation, Source, Term, term_of
from pdgl.ir import Model
from pdgl.show.notation import LATEX, PLAIN, Notation, is_unnamed

MOST_LINES = 8
"""The terms of one kind, or the lines of one section, that are shown."""

_METHODS = {
    "observed": "observed in {}",
    "computed": "computed by {}",
    "enumerated": "summed over, state by state, under {}",
    "reparameterised": "drawn from {}, with gradients through the draw",
    "scored": "drawn from {}, with score-function gradients",
    "optimised": "given the exact optimum",
    "stripped": "left out, since {} is met at no cost",
}

_ENGINES = {"direct": "evaluated directly", "gaussian": "Gaussian engine"}

Line = tuple[str, str]
"""Some mathematics, and words about it. Either may be empty."""


@dataclass(frozen=True, repr=False)
class Explanation:
    """The loss that a model implies, as `text` and as `latex`. `derivation` has it as data."""

    derivation: Derivation
    hard: Sequence[Term] = ()
    """The hard arcs that the derivation's sources do not account for."""
    control: Mapping[str, float] = field(default_factory=dict)
    """χ for each arc that the focus moves."""

    @classmethod
    def of(
        cls, model: Model, derivation: Derivation, control: Mapping[str, float]
    ) -> "Explanation":
        told = {source.arc for source in derivation.sources}
        hard = [
            term_of(model, arc, 1.0, "surprise")
            for arc in model.arcs
            if arc.name not in told and np.any(arc.beta == math.inf)
        ]
        return cls(derivation, hard, control)

    @cached_property
    def text(self) -> str:
        """The loss and the steps that lead to it, as plain text."""
        sections = []
        for title, lines in self._sections(PLAIN):
            width = max((len(maths) for maths, words in lines if words), default=0)
            rows = (f"{m:{width}}{'   ' * bool(width)}{PLAIN.text(w)}" for m, w in lines)
            sections.append("\n".join([PLAIN.text(title), *(f"  {row}".rstrip() for row in rows)]))
        return "\n\n".join(sections)

    @cached_property
    def latex(self) -> str:
        """One `aligned` environment, for math mode. It needs amsmath and amssymb."""
        sections = []
        for title, lines in self._sections(LATEX):
            rows = (
                r"\quad ".join(["", *filter(None, [m.strip(), LATEX.text(w)])]) for m, w in lines
            )
            sections.append(" \\\\\n& ".join([LATEX.text(title), *rows]))
        return "\\begin{aligned}\n& " + " \\\\[1ex]\n& ".join(sections) + "\n\\end{aligned}"

    def __repr__(self) -> str:
        return self.text

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex}\n$$"

    def _sections(self, notation: Notation) -> Iterator[tuple[str, list[Line]]]:
        found = self.derivation
        yield self._headline(), list(_loss(found, notation))
        sections = {
            "Where μ gets each variable": [_source(s, notation) for s in found.sources],
            "Hard arcs, which μ must meet": [
                (notation.scope(t.targets, t.sources), f"{t.arc}{_alike(t.members)}")
                for t in self.hard
            ],
            "Entropies that cancelled": [
                (notation.signed(replace(t, weight=1.0), first=True), _alike(t.members).strip())
                for t in found.cancelled
            ],
            "Bounds taken": [
                (f"{notation.sum([b.left])} {notation.at_most} {notation.sum(b.right)}", b.reason)
                for b in found.bounds
            ],
            "Controlled": [
                (notation.text(name), "to a minimiser" if rate == math.inf else f"at rate {rate:g}")
                for name, rate in self.control.items()
            ],
        }
        for title, lines in sections.items():
            if len(lines) > MOST_LINES + 1:
                lines[MOST_LINES:] = [(notation.text(f"and {len(lines) - MOST_LINES:,} more"), "")]
            if lines:
                yield title, lines

    def _headline(self) -> str:
        found = self.derivation
        free = not found.sources or any(source.arc is None for source in found.sources)
        fitted = ["μ"] * free + ["r"] * any(term.kind == "auxiliary" for term in found.terms)
        steps = [f"the least over {' and '.join(fitted)} of"] * bool(fitted and found.terms)
        steps += ["the mean over rows of"] * found.plate
        claim = "is exactly" if found.exact else "is at most"
        engine = _ENGINES.get(found.engine, f"{found.engine} engine")
        return " ".join([f"At gamma {found.gamma:g} ({engine}), the inconsistency {claim}", *steps])


def _loss(found: Derivation, notation: Notation) -> Iterator[Line]:
    """A line for each term, but for those past the first few of their kind."""
    given = {(source.arc, source.targets): source.sources for source in found.sources if source.arc}
    observed = {name for s in found.sources if s.method == "observed" for name in s.targets}
    kinds = [(term.kind, bool(term.targets)) for term in found.terms]  # H(all) is its own kind.
    totals, counts = Counter(kinds), Counter[tuple[str, bool]]()
    for i, (term, kind) in enumerate(zip(found.terms, kinds, strict=True)):
        counts[kind] += 1
        if counts[kind] <= MOST_LINES or totals[kind] == MOST_LINES + 1:
            seen = given.get((term.guide or "", term.targets))
            line = notation.signed(term, first=not i, seen=seen)
            yield line if i else f"  {line}", "; ".join(_remarks(term, observed))
        elif counts[kind] == MOST_LINES + 1:
            yield "+ " + notation.text(f"{totals[kind] - MOST_LINES:,} more such terms"), ""
    if not found.terms:
        yield "  0", ""


def _remarks(term: Term, observed: set[str]) -> Iterator[str]:
    if term.members > 1:
        yield _alike(term.members).strip()
    if term.weight is None:
        yield "w differs by row or by member"
    if term.kind == "entropy" and term.targets and observed >= {*term.targets, *term.sources}:
        yield "fixed by the data"


def _alike(members: int) -> str:
    return f" and {members - 1:,} like it" if members > 1 else ""


def _source(source: Source, notation: Notation) -> Line:
    arc = source.arc or "an automatic guide"
    unnamed = source.arc is not None and is_unnamed(arc, source.targets + source.sources)
    words = _METHODS[source.method].format("its cpd" if unnamed else arc)
    words = "observed" if unnamed and source.method == "observed" else words
    return notation.scope(source.targets, source.sources), words
