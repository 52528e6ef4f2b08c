"""What `pdgl check` says of each table against the data."""

from collections.abc import Iterator, Sequence
from typing import Any

from pdgl.engines.significance import LEVEL, Audit, Disagreement, TableTest
from pdgl.show.console import MOST_ARCS, prose, table
from pdgl.show.numbers import rounded

ROWS_SHOWN = 3

_CLEAR = 0.01
"""Below this adjusted p-value, a disagreement is stated outright."""


def audit_fields(audit: Audit) -> dict[str, Any]:
    tests = {
        name: test._asdict() | {"rows": [row._asdict() for row in test.rows]}
        for name, test in audit.tests.items()
    }
    p_values = {name: test.p for name, test in audit.tests.items()}
    return {"p_values": p_values, "tests": tests, "untested": audit.untested}


def audit_report(audit: Audit) -> Iterator[str]:
    low = {name: test for name, test in audit.tests.items() if test.p < LEVEL}
    if audit.tests:
        yield prose(_verdict(audit))
    if low:
        headers = ["Table", "Records", "p-value", "Adjusted", "Rows that disagree most"]
        rows = [
            (
                name,
                f"{test.records:,}",
                p_value(test),
                p_value(test._replace(p=test.adjusted)),
                "\n".join(map(_counts, test.rows[:ROWS_SHOWN])),
            )
            for name, test in list(low.items())[:MOST_ARCS]
        ]
        yield table(headers, rows, numeric=headers[1:4])
    if len(low) > MOST_ARCS:
        yield prose(f"{len(low) - MOST_ARCS:,} more are below {LEVEL}. --json lists them all.")
    yield from map(prose, audit_caveats(audit))


def audit_caveats(audit: Audit) -> Iterator[str]:
    """The tables whose test is unusual, and those that have none."""
    if filled := [name for name, test in audit.tests.items() if test.filled]:
        yield (
            f"The records that observe {named(filled)} may not be a fair sample, so the test is "
            "of all the records, with their missing cells drawn from the network."
        )
    reasons: dict[str, list[str]] = {}
    for name, reason in audit.untested.items():
        reasons.setdefault(reason, []).append(name)
    if lines := [f"Not tested, as {reason}: {named(names)}." for reason, names in reasons.items()]:
        more = f"\nThere are {len(lines) - MOST_ARCS:,} more reasons in --json."
        yield "\n".join(lines[:MOST_ARCS]) + more * (len(lines) > MOST_ARCS)


def p_value(test: TableTest) -> str:
    """Two digits, which is as many as the simulation gives. A bound is rounded up, and no other p
    is rounded up to the level."""
    if test.is_bound:
        return f"<{rounded(test.p, 2, up=True)}"
    digits = f"{test.p:.2g}"
    return rounded(test.p, 2, up=False) if test.p < LEVEL <= float(digits) else digits


def by_strength(audit: Audit) -> tuple[list[str], list[str]]:
    """The tables that the data refutes clearly, and those that it refutes only just."""
    adjusted = {name: test.adjusted for name, test in audit.tests.items()}
    clear = [name for name, p in adjusted.items() if p < _CLEAR]
    return clear, [name for name, p in adjusted.items() if _CLEAR <= p < LEVEL]


def weak_evidence(tables: Sequence[str]) -> str:
    return (
        f"The data may disagree with {named(tables)}, but the evidence is weak. If every table "
        f"were right, chance alone would raise such an alarm in up to one check in {1 / LEVEL:.0f}."
    )


def named(names: Sequence[str]) -> str:
    """All the names, or the first of them and a count of the rest."""
    rest = len(names) - MOST_ARCS
    return ", ".join(names[:MOST_ARCS]) + f" and {rest:,} more" * (rest > 0)


def _verdict(audit: Audit) -> str:
    clear, weak = by_strength(audit)
    lines = [f"The data disagrees with {named(clear)} by more than sampling noise."] * bool(clear)
    lines += [weak_evidence(weak)] * bool(weak)
    found = "\n".join(lines) or "No table disagrees with the data by more than sampling noise."
    return f"{found}\n{tally(audit)}".rstrip()


def tally(audit: Audit) -> str:
    """How many of several tables have a low p, beside how many chance would give."""
    count, low = len(audit.tests), sum(test.p < LEVEL for test in audit.tests.values())
    if count == 1:
        return ""
    certain = sum(not test.freedom for test in audit.tests.values())
    aside = f" ({certain:,} leave nothing to chance)" if certain > 1 else ""
    return (
        f"Of {count:,} tables tested{aside}, {low or 'none'} "
        f"{'have' if low > 1 else 'has'} p below {LEVEL}; chance alone would give about "
        f"{LEVEL * (count - certain):.3g}." + " The adjusted p-value allows for that." * bool(low)
    )


def _counts(row: Disagreement) -> str:
    number = f"{row.expected:,.1f}" if row.expected >= 1 else f"{row.expected:.2g}"
    expected = f"{number} expected" if row.expected else "but ruled out"
    cell = " | ".join(filter(None, [row.outcome, row.given]))
    return f"{cell}: {row.observed:,} of {row.records:,}, {expected}"
