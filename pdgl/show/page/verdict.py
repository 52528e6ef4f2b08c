"""What a check found, and how far that can be trusted, in plain words."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pdgl.engines import TOLERANCE, Solution, is_approximate
from pdgl.ir import Point, Rows
from pdgl.show import numbers
from pdgl.show.audit import audit_caveats, by_strength, named, weak_evidence
from pdgl.show.blame import observes_reals
from pdgl.show.cells import impossible_rows
from pdgl.show.findings import Findings, is_plain

Tone = Literal["agree", "conflict", "unsure"]

_SCALE = (
    "For scale, two sources that put one event at 50% and 60% score 0.01 nats, and two that put "
    "it at 20% and 80% score 0.45."
)


class Verdict(NamedTuple):
    tone: Tone
    headline: str
    paragraphs: list[str]


def verdict_of(findings: Findings) -> Verdict:
    solution = findings.solution
    if findings.conflict:
        paragraphs = [
            f"No set of probabilities meets all of {named(findings.conflict)}: one of them "
            "insists on something that another rules out. The inconsistency is therefore infinite, "
            "and there is no compromise to show.",
            *impossible_rows(solution.model, findings.conflict),
            *_against_data(findings, is_led=False),
        ]
        return Verdict("conflict", "These beliefs cannot all hold.", paragraphs)
    if numbers.is_unknown(solution):
        paragraphs = [
            "The score is estimated from random draws, and one belief rules out some of them. "
            "Other draws might suit every belief, so that proves no conflict.",
            *_against_data(findings, is_led=False),
        ]
        return Verdict("unsure", "This model could not be scored.", paragraphs)
    value, tests = [*_meaning(findings), certainty(solution)], _against_data(findings, is_led=True)
    said = [*tests, *value] if findings.audit.tests else [*value, *tests]
    tone, headline = _headline(findings)
    if findings.batch_note and tone == "agree":
        tone, headline = "unsure", f"In one batch of data, {headline[0].lower()}{headline[1:]}"
    return Verdict(tone, headline, [*said, *filter(None, [findings.batch_note])])


def amount(solution: Solution) -> str:
    """The value in a few digits. Bounds are rounded outwards."""
    if solution.kind == "variational" and not numbers.is_unknown(solution):
        return f"at most about {numbers.sampled(solution)} nats"
    if solution.kind == "certified":
        return numbers.brief(solution.value)
    if solution.lower == -math.inf and solution.upper < math.inf:
        return f"at most {numbers.rounded(solution.upper, 4, up=True)} nats"
    if solution.upper == math.inf and solution.lower > -math.inf:
        return f"at least {numbers.rounded(solution.lower, 4, up=False)} nats"
    return "unknown" if solution.upper == math.inf else f"{numbers.bracket(solution, 4)} nats"


def certainty(solution: Solution) -> str:
    if solution.kind == "variational":
        return (
            "That figure is an estimate from random draws, give or take its standard error, and "
            "what it estimates is only a ceiling: the true value may be much lower. The blame "
            "below is an estimate too."
        )
    if solution.kind == "local":
        return (
            "The search found a compromise that no small change improves (a local optimum), but a "
            "better one may exist. The blame and tables below are of the one that was found."
        )
    if solution.kind == "bracket":
        return (
            "That range is proven, but the search did not pin the value down. The blame and tables "
            "below are of the best compromise found, and the best possible one may differ."
        )
    proven = f"That figure is proven: the true value is {numbers.bracket(solution)}."
    return proven + " The blame and tables below are approximate." * is_approximate(solution)


def _is_pure(solution: Solution) -> bool:
    """Whether the value is 0 just when the beliefs agree."""
    model = solution.model
    return is_plain(model) and not model.effective_gamma and not observes_reals(model)


def _headline(findings: Findings) -> tuple[Tone, str]:
    solution, tests = findings.solution, findings.audit.tests
    clear, weak = by_strength(findings.audit)
    if clear:
        return "conflict", f"The data disagrees with {_few(clear)}."
    data = {arc.name for arc in solution.model.arcs if isinstance(arc.cpd, Rows)}
    suspects = set(findings.suspects or ()) if is_plain(solution.model) else set()
    if data and data < suspects:  # No suspect is needless, so the rest conflict without the data.
        return "conflict", "These beliefs conflict, even without the data."
    if weak:
        return "unsure", f"The data may disagree with {_few(weak)}."
    if _is_pure(solution) and solution.upper <= TOLERANCE:
        return "agree", "These beliefs agree."
    if tests:
        is_all = len(data) + len(tests) == len(solution.model.arcs) and not findings.leads
        headline = "No table that was tested disagrees with the data beyond sampling noise."
        return "agree" if is_all else "unsure", headline
    is_above_0 = solution.lower > TOLERANCE or solution.kind == "certified"
    if suspects or (_is_pure(solution) and is_above_0):
        if data:
            return "unsure", "These beliefs and the data do not wholly agree."
        return "conflict", "These beliefs conflict."
    if _is_pure(solution):
        return "unsure", "It is not settled whether these beliefs conflict."
    if findings.suspects is not None and is_plain(solution.model):
        return "agree", "These beliefs do not contradict one another."
    return "unsure", f"This model scores {amount(solution)}."


def _few(tables: list[str]) -> str:
    return " and ".join(tables) if len(tables) <= 2 else f"{len(tables):,} tables"


def _against_data(findings: Findings, *, is_led: bool) -> Iterator[str]:
    """What the tests found. Unless the verdict `is_led` by them, only their faults are told."""
    audit, arcs = findings.audit, findings.solution.model.arcs
    guilty, weak = by_strength(audit)
    allowing = f", even with {len(audit.tests):,} tables tested" * (len(audit.tests) > 1)
    if guilty:
        yield (
            f"A sample never matches a table exactly, but the gap for {named(guilty)} is more "
            f"than sampling noise would explain{allowing}."
        )
    if weak:
        yield weak_evidence(weak)
    if audit.tests and is_led and not findings.refuted:
        yield (
            "A sample never matches a table exactly, and here chance could have made the gaps. "
            "That does not prove the tables right: more data may show smaller faults."
        )
    if is_led and not audit.tests and any(isinstance(arc.cpd, Rows) for arc in arcs):
        yield "Nothing was tested for sampling noise, which alone makes data differ from a belief."
    for caveat in audit_caveats(audit):
        yield from caveat.splitlines()


def _meaning(findings: Findings) -> Iterator[str]:
    solution = findings.solution
    model, stated = solution.model, f"The inconsistency is {amount(solution)}."
    if _is_pure(solution):
        if solution.upper <= TOLERANCE:
            yield f"{stated} One set of probabilities meets every belief."
        else:
            noise = ", sampling noise included" * bool(findings.audit.tests)
            yield (
                f"{stated} It measures how far the best compromise must stray from what was "
                f"stated{noise}, and is 0 when all agree. {_SCALE}"
            )
        if solution.upper > TOLERANCE and any(isinstance(arc.cpd, Point) for arc in model.arcs):
            yield "An observation counts against any belief that was not sure of it."
        return
    reasons = {
        f"weighs how well the arcs' structure fits (γ = {model.effective_gamma:g})": (
            model.effective_gamma
        ),
        "scores observed numbers by their density, which depends on their units": (
            observes_reals(model)
        ),
        "counts factors or disbelief": not is_plain(model),
    }
    also = ", and ".join(reason for reason, holds in reasons.items() if holds)
    yield (
        f"{stated} Lower is better, but here 0 is not the mark of agreement, since the figure "
        f"also {also}. Use it to compare versions of this model on the same data."
    )
