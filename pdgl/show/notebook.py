"""Models, results and traces under a notebook's cell. Each display is short, and solves nothing."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from markupsafe import Markup

from pdgl.engines import Solution
from pdgl.engines.significance import Audit
from pdgl.formats.source import counted
from pdgl.ir import Error
from pdgl.ir.errors import listed
from pdgl.show import blame, markup, numbers
from pdgl.show.findings import Findings
from pdgl.show.page import curve
from pdgl.show.picture.drawing import Drawing, draw
from pdgl.show.templating import render

MOST_DRAWN = 30_000
"""The variables and the members of arcs, in all, of a model that is drawn unasked."""

MOST_ROWS = 10


def model_html(size: tuple[int, int], listing: str, drawing: Callable[[], Drawing] | None) -> str:
    """`size` counts the variables and the arcs. The `listing` shows if there is no drawing."""
    title = f"A model of {counted(size[0], 'variable')} and {counted(size[1], 'arc')}"
    text = Markup("<pre>{}</pre>").format(markup.text(listing))
    if drawing is None:
        return _cell(title, text, markup.paragraph(".draw() gives its picture."))
    try:
        picture = _picture(drawing())
    except Error as error:
        return _cell(title, text, markup.paragraph(str(error)))
    return _cell(
        title, picture, Markup("<details><summary>Arcs</summary>{}</details>").format(text)
    )


def result_html(
    solution: Solution,
    audit: Audit | None,
    suspects: list[str] | None,
    conflict: list[str] | None,
    split: tuple[dict[str, float], dict[str, float]] | None,
) -> str:
    """The parts that take more solves are None unless the user has asked for them."""
    title = numbers.headline(solution)
    if numbers.is_unknown(solution):
        return _cell(title)
    if solution.value == math.inf and conflict is None:
        return _cell(title, markup.paragraph(".conflict finds the arcs that cannot hold together."))
    findings = Findings(solution, audit or Audit({}, {}))
    vars(findings).update(suspects=suspects, conflict=conflict or [], split=split or ({}, {}))
    return _cell(title, *_result(findings))


def trace_html(values: Sequence[float], moved: Sequence[float], foci: Sequence[str | None]) -> str:
    title = f"A run of {counted(len(values), 'step')}"
    if not values:
        return _cell(title)
    steps: dict[str | None, list[int]] = {}
    for index, focus in enumerate(foci):
        steps.setdefault(focus, []).append(index)
    headers = ["Focus", "Steps", "First value", "Last value", "Last move"]
    rows = [
        (
            focus or "(unnamed)",
            f"{len(own):,}",
            f"{values[own[0]]:.6g}",
            f"{values[own[-1]]:.6g}",
            f"{moved[own[-1]]:.3g}",
        )
        for focus, own in list(steps.items())[:MOST_ROWS]
    ]
    more = f"{len(steps) - MOST_ROWS:,} more foci are in .to_frame(). " * (len(steps) > MOST_ROWS)
    lines = curve.curve_of(values, foci, None, None)
    return _cell(
        title,
        render("curve.html", curve=lines, width=curve.WIDTH, height=curve.HEIGHT),
        markup.table(headers, rows, numeric=headers[1:]),
        markup.paragraph(
            f"{more}A value that takes draws is an estimate of an upper bound. One that is not "
            "convex may be a local optimum."
        ),
    )


def is_drawn(variables: int, members: Iterable[int]) -> bool:
    return variables + sum(members) <= MOST_DRAWN


def _result(findings: Findings) -> Iterator[Markup]:
    model, lines = findings.solution.model, [findings.batch_note]
    if is_drawn(len(model.variables), (len(arc.slots) for arc in model.arcs)):
        yield _picture(replace(draw(model, findings), found=()))  # The text says all that.
    if findings.conflict:
        lines.append(f"These arcs cannot hold together: {listed(findings.conflict, MOST_ROWS)}.")
    else:
        headers, rows, rest = blame.blame_table(findings, MOST_ROWS)
        if rows:
            yield markup.table(headers, rows, numeric=blame.NUMERIC)
        lines += [rest and f"{rest} .to_frame() has them all."]
        lines += blame.blame_notes(findings, "gamma=1")
    if findings.suspects:
        lines.append(f"Suspects: {listed(findings.suspects, MOST_ROWS)}.")
    yield from map(markup.paragraph, filter(None, lines))


def _picture(drawing: Drawing) -> Markup:
    return Markup("<div>{}</div>").format(Markup(drawing.svg))


def _cell(title: str, *parts: Markup) -> str:
    """The classes keep MathJax from reading a name with dollar signs as a formula."""
    frame = Markup('<div class="tex2jax_ignore mathjax_ignore"><p><b>{}</b></p>\n{}</div>')
    return str(frame.format(markup.text(title), Markup("\n").join(parts)))
