"""The foci and the schedule of a .pdgl file."""

import math
from collections.abc import Iterable, Sequence

from pdgl.formats import limits
from pdgl.formats.language import tree, words
from pdgl.formats.source import Source
from pdgl.ir import LimitError
from pdgl.ir.checks import check_gamma
from pdgl.ir.errors import suggestion
from pdgl.ir.names import matching
from pdgl.ir.schedule import Block, Focus, Repeat, Schedule, Shuffle, Together, Weight


def read_gamma(source: Source, statements: Sequence[tree.Gamma]) -> float | None:
    if not statements:
        return None
    if len(statements) > 1:
        raise source.error(statements[1].value.at, "gamma is stated twice. State it once.")
    gamma = words.number(source, statements[0].value)
    with source.blaming(statements[0].value.at):
        check_gamma(gamma)
    return gamma


def read_schedule(
    source: Source, written: Sequence[tree.Focus], schedules: Sequence[tree.Nested]
) -> Schedule | None:
    if len(schedules) > 1:
        raise source.error(schedules[1].kind.at, "A file has one schedule. Join the two.")
    foci: dict[str, Focus] = {}
    for statement in written:
        focus = _focus(source, statement)
        if foci.setdefault(focus.name, focus) is not focus:
            raise source.error(statement.name.at, f"The focus {focus.name} is defined twice.")
    if not foci and not schedules:
        return None
    body = _blocks(source, schedules[0].steps, foci, 1) if schedules else ()
    return Schedule(tuple(foci.values()), body)


def check_patterns(source: Source, foci: Iterable[tree.Focus], arcs: Iterable[str]) -> None:
    """Check that each name in a focus matches an arc, which may come from another file."""
    names = dict.fromkeys(arcs)
    for clause in (clause for focus in foci for clause in focus.clauses):
        for mask in () if isinstance(clause, tree.Gamma) else clause.masks:
            if isinstance(clause, tree.Control) or mask.pattern.raw != "all":
                with source.blaming(mask.pattern.at):
                    matching(words.name(source, mask.pattern), names)


def _focus(source: Source, statement: tree.Focus) -> Focus:
    attend: dict[str | None, Weight] = {}
    control: dict[str, float] = {}
    for clause in statement.clauses:
        for mask in () if isinstance(clause, tree.Gamma) else clause.masks:
            name, at = words.name(source, mask.pattern), mask.pattern.at
            values = [words.number(source, value) for value in mask.values]
            attends = isinstance(clause, tree.Attend)
            key = None if attends and mask.pattern.raw == "all" else name
            if key in (attend if attends else control):
                raise source.error(at, f"{name} is listed twice. List it once.")
            if attends:
                attend[key] = _weight(source, at, values)
            elif values and values[0] < 0:
                raise source.error(mask.values[0].at, "Control must be 0 or more.")
            else:
                control[name] = values[0] if values else math.inf
    rest = attend.get(None, (0.0, 0.0)) if attend else (1.0, 1.0)
    named = {name: weight for name, weight in attend.items() if name is not None}
    gamma = read_gamma(source, [c for c in statement.clauses if isinstance(c, tree.Gamma)])
    return Focus(words.name(source, statement.name), named, rest, control, gamma)


def _weight(source: Source, at: int, values: list[float]) -> Weight:
    if values == [math.inf]:
        return math.inf, 1.0
    beta, alpha = (values[0], values[-1]) if values else (1.0, 1.0)
    if beta == -math.inf or math.isinf(alpha):
        raise source.error(at, "Attention must be finite, except that it may be inf for beta.")
    return beta, alpha


def _blocks(
    source: Source, steps: Sequence[tree.Text | tree.Nested], foci: dict[str, Focus], depth: int
) -> tuple[Block, ...]:
    blocks: list[Block] = []
    for step in steps:
        if isinstance(step, tree.Text):
            blocks.append(_named(source, step, foci))
        elif depth >= limits.NESTING:
            message = f"Blocks nest deeper than the limit of {limits.NESTING}."
            raise LimitError(message, source.location(step.kind.at))
        elif step.kind.raw == "together":
            blocks.append(Together(tuple(_named(source, inner, foci) for inner in step.steps)))
        elif step.times is None:
            blocks.append(Shuffle(_blocks(source, step.steps, foci, depth + 1)))
        else:
            times = None if step.times.raw == "until" else words.integer(source, step.times, 0)
            blocks.append(Repeat(_blocks(source, step.steps, foci, depth + 1), times))
    return tuple(blocks)


def _named(source: Source, step: tree.Text | tree.Nested, foci: dict[str, Focus]) -> Focus:
    if isinstance(step, tree.Nested):
        raise source.error(step.kind.at, "`together` is one step, so it holds only foci.")
    name = words.name(source, step)
    if name not in foci:
        raise source.error(step.at, f"There is no focus {name!r}. {suggestion(name, foci)}")
    return foci[name]
