"""The parts of the page, put together."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from typing import Any, NamedTuple

from markupsafe import Markup

from pdgl.engines import diagnosis, is_approximate
from pdgl.engines.significance import Disagreement, TableTest
from pdgl.formats.source import counted
from pdgl.formats.writing import write_document
from pdgl.ir import Model, Rows, Table
from pdgl.ir.errors import listed
from pdgl.show import audit, numbers
from pdgl.show.blame import blame_notes, most_blamed
from pdgl.show.changes import Run, listed_values
from pdgl.show.console import MOST_ARCS
from pdgl.show.findings import Findings
from pdgl.show.page import curve, tables
from pdgl.show.page.verdict import amount, verdict_of
from pdgl.show.picture.drawing import Scope, draw
from pdgl.show.picture.graph import rows_of
from pdgl.show.picture.style import SLIGHT
from pdgl.show.picture.svg import svg_text
from pdgl.show.templating import render

SUFFIXES = ".html", ".htm"

MOST_TABLES = 8

_TRIFLE = 0.005
"""Blame below this share of the largest is only added up."""

_ZOOMS = 0.6, 1.3
"""The least and the most size of the drawing. In a page that is narrower still, it scrolls."""


@dataclass(frozen=True, repr=False)
class Report:
    """One page of HTML, which needs no other file and no network.

    `html` is its text, `headline` its verdict, and `save(path)` writes it.
    """

    html: str
    headline: str

    def save(self, path: str | PathLike[str]) -> None:
        write_document(path, SUFFIXES, lambda _: self.html)

    def _repr_html_(self) -> str:
        """In a frame, so that its style and the notebook's stay apart."""
        frame = '<iframe sandbox srcdoc="{}" style="width:100%;height:40rem;border:0"></iframe>'
        return str(Markup(frame).format(self.html))

    def __repr__(self) -> str:
        return f"<Report: {self.headline}>"


class _Blamed(NamedTuple):
    name: str
    blame: str
    share: float
    """In per cent of the largest."""
    is_cleared: bool
    more: dict[str, str]


def report_of(findings: Findings, title: str, scope: Scope, run: Run | None = None) -> Report:
    """With a run, `findings` are of the model before it."""
    solution, verdict = findings.solution, verdict_of(findings)
    model, drawing = solution.model, draw(solution.model, findings, scope=scope)
    is_scored = not numbers.is_unknown(solution)
    rows, rest = _blame(findings) if is_scored else ([], "")
    disputed = _disputed(findings) if is_scored else []
    html = render(
        "report.html",
        title=title,
        size=_size(model),
        verdict=verdict,
        amount=amount(solution),
        drawing=svg_text(drawing.graph, drawing.scale, drawing.title, (), _ZOOMS),
        drawing_notes=drawing.left_out,
        in_conflict=bool(findings.conflict),
        suspects=_suspects(findings),
        is_data_aside=len(findings.leads) < len(findings.suspects or ()),
        no_suspects=_no_suspects(findings) if verdict.tone != "agree" else "",
        blame=rows,
        blame_rest=rest,
        is_tested=bool(findings.audit.tests),
        blame_columns=list(dict.fromkeys(title for row in rows for title in row.more)),
        tables=[_dispute(findings, index) for index in disputed[:MOST_TABLES]],
        more_tables=len(disputed[MOST_TABLES:]),
        is_rough=solution.kind != "certified" or is_approximate(solution),
        run=run and _run(findings, run),
        details=[
            f"{numbers.headline(solution)}.",
            *filter(None, [findings.audit.tests and audit.tally(findings.audit)]),
            *(blame_notes(findings) if is_scored and not findings.conflict else ()),
        ],
        version=version("pdgl"),
    )
    return Report(str(html), verdict.headline)


def _size(model: Model) -> str:
    rows = {arc.row_variable: arc.cpd for arc in model.arcs if isinstance(arc.cpd, Rows)}
    variables = counted(len(model.variables) - len(rows), "variable")
    data = f"; data of {listed(map(rows_of, rows.values()))}" * bool(rows)
    return f"{counted(len(model.arcs), 'belief')} about {variables}{data}"


def _suspects(findings: Findings) -> list[tuple[str, str]]:
    reliefs = ((name, diagnosis.relief(findings.solution, name)) for name in findings.leads)
    ranked = sorted(reliefs, key=lambda pair: -pair[1])
    return [(name, numbers.brief(relief)) for name, relief in ranked]


def _no_suspects(findings: Findings) -> str:
    if findings.suspects is not None or findings.audit.tests:
        return ""
    return "Suspects, the few beliefs without which the rest agree, were not sought in this model."


def _blame(findings: Findings) -> tuple[list[_Blamed], str]:
    solution, blame, tests = findings.solution, findings.blame, findings.audit.tests
    if findings.conflict:
        return [], ""
    shown, others = (
        [solution.model.arcs[i].name for i in part] for part in most_blamed(findings, MOST_ARCS)
    )
    top = max((abs(blame[name]) for name in shown), default=1.0)
    names = [name for name in shown if name in tests or abs(blame[name]) > _TRIFLE * top]
    rest = [name for name in shown + others if name not in names]
    location, spread = findings.split
    rows = []
    for name in names:
        parts = {"Location": location, "Spread": spread, "Chance": findings.chance}
        more = {title: f"{part[name]:.3g}" for title, part in parts.items() if name in part}
        if name in tests:
            more["p-value"] = _adjusted_p(tests[name])
        share = 100 * max(0.0, blame[name]) / top
        rows.append(_Blamed(name, f"{blame[name]:.3g}", share, name in findings.cleared, more))
    total = sum(blame[name] for name in rest)
    return rows, f"The other {counted(len(rest), 'belief')}: {total:.3g} in all." * bool(rest)


def _adjusted_p(test: TableTest) -> str:
    return "<0.001" if test.adjusted < 1e-3 else audit.p_value(test._replace(p=test.adjusted))


def _disputed(findings: Findings) -> list[int]:
    """The tables that are worth a look, the most blamed first."""
    arcs, blame = findings.solution.model.arcs, findings.blame
    if findings.conflict:
        indices = [i for i, arc in enumerate(arcs) if arc.name in findings.conflict]
    else:
        shown, rest = most_blamed(findings, MOST_ARCS)
        indices = [i for i in shown + rest if arcs[i].name not in findings.cleared]
        least = SLIGHT * max((abs(blame[arcs[i].name]) for i in indices), default=0)
        named = {*findings.refuted, *findings.leads}
        indices = [i for i in indices if arcs[i].name in named or abs(blame[arcs[i].name]) > least]
        indices += [i for i, a in enumerate(arcs) if a.name in findings.leads and i not in indices]
    return [i for i in indices if isinstance(arcs[i].cpd, Table)]


def _dispute(findings: Findings, index: int) -> tuple[tables.Comparison, list[str]]:
    """A table, and the counts by which the data disagrees with it."""
    model = findings.solution.model
    test = findings.audit.tests.get(model.arcs[index].name)
    counts = list(map(_in_words, test.rows[: audit.ROWS_SHOWN])) if test else []
    if findings.conflict:
        return tables.alone(model, model.arcs[index]), counts
    return tables.beside_compromise(findings.solution, index), counts


def _in_words(row: Disagreement) -> str:
    expected = f"{row.expected:,.0f}" if row.expected >= 10 else f"{row.expected:.2g}"
    belief = f"expects {expected}" if row.expected else "rules it out"
    return (
        f"Of {counted(row.records, 'record')}{f' with {row.given}' * bool(row.given)}, "
        f"{row.observed:,} had {row.outcome}; the table {belief}."
    )


def _run(findings: Findings, run: Run) -> dict[str, Any]:
    before, after = findings.solution, run.after
    chart = None
    if run.values is not None:
        chart = curve.curve_of(run.values, run.foci, before.value, after.value if after else None)
    params = [(name, *map(listed_values, pair)) for name, pair in run.params.items()]
    return {
        "steps": None if run.values is None else counted(len(run.values), "step"),
        "after": amount(after) if after else "unknown: the model is too wide to solve whole",
        "after_in_full": numbers.verdict(after) if after else "",
        "is_proven": not after or before.kind == after.kind == "certified",
        "is_batch": bool(findings.batch_note),
        "curve": chart,
        "area": (curve.WIDTH, curve.HEIGHT),
        "changes": [(c.arc, c.description.replace(" -> ", " → ")) for c in run.changes[:MOST_ARCS]],
        "changed": len(run.changes),
        "params": params[:MOST_ARCS],
        "more_params": len(params[MOST_ARCS:]),
        "tables": list(_revisions(before.model, run)),
    }


def _revisions(model: Model, run: Run) -> Iterator[tables.Comparison]:
    old, new = ({arc.name: arc for arc in each.arcs} for each in (model, run.model))
    moved = [change.arc for change in run.changes if isinstance(old[change.arc].cpd, Table)]
    for name in moved[:MOST_TABLES]:
        yield tables.beside_revision(model, old[name], new[name])
