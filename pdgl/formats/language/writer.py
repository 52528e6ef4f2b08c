"""The IR to the text of a .pdgl file that reads back as the same model."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from pdgl.formats.decimals import shortened
from pdgl.formats.language.formula_writer import FormulaWriter, param_text, values_text
from pdgl.formats.language.independence import independence
from pdgl.formats.language.references import WIDTH, References, index_text, wrapped
from pdgl.formats.language.words import (
    DEFAULT_INDEX,
    default_confidences,
    digits,
    quote,
    slot_count,
    spell,
)
from pdgl.ir import (
    Arc,
    Computed,
    Cpd,
    Error,
    Factor,
    Formula,
    Guide,
    Independence,
    Model,
    Numbered,
    Point,
    Rows,
    Stated,
    Table,
    Variable,
)
from pdgl.ir.arrays import Bools, Floats
from pdgl.ir.formulas import Parameter, Position, parameters_of
from pdgl.ir.names import unique_names
from pdgl.ir.schedule import Block, Focus, Repeat, Schedule, Together, Weight
from pdgl.ir.states import same_order

SAFE_LOG = 700
"""Beyond this, exp(log) overflows or loses digits, so the numbers are written as logs."""


def pdgl_text(model: Model) -> str:
    references = References(model.variables)
    head = list(references.declarations(len(model.variables) - _ends_in_index(model)))
    params = parameters_of(arc.cpd for arc in model.arcs)
    stated = unique_names([*references.names, *(param.name for param in params)])
    names = dict(zip(params, stated[len(references.names) :], strict=True))
    head += (param_text(param, name) for param, name in names.items())
    if model.gamma is not None:
        head.append(f"gamma {digits(model.gamma)}")
    sections = [head, list(_arcs(model, references, names))]
    if model.schedule is not None:
        sections.append(list(_schedule(model.schedule)))
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _ends_in_index(model: Model) -> bool:
    """Whether the last variable is one that a data arc declares before anything else uses it."""
    last = len(model.variables) - 1
    if not (data := model.data_arcs().get(last)):
        return False
    variable = model.variables[last]
    is_used = any(last in arc.sources or last in arc.targets for arc in model.arcs[: data[0]])
    return isinstance(variable.states, Numbered) and not (is_used or variable.name.endswith("]"))


def _arcs(model: Model, references: References, params: Mapping[Parameter, str]) -> Iterator[str]:
    uses: dict[Cpd, list[Arc]] = {}
    for arc in model.arcs:
        uses.setdefault(arc.cpd, []).append(arc)
    first_names: dict[Cpd, str] = {}
    tables = [cpd for cpd in uses if isinstance(cpd, Table | Factor)]
    decimals = dict(zip(tables, shortened([cpd.log for cpd in tables]), strict=True))
    for arc, name in zip(model.arcs, unique_names(a.name for a in model.arcs), strict=True):
        sources, targets = references.scopes(arc.sources, arc.targets)
        index = ""
        if isinstance(arc.cpd, Rows):
            sources, index = "", f"index={spell(model.variables[arc.row_variable].name)}"
        if isinstance(arc.cpd, Stated):
            _check_order(arc, arc.cpd, model.variables)
        if isinstance(arc.cpd, Independence):
            _check_groups(arc, arc.cpd, model, {*references.names, *params.values()})
            cpd = "= independent"
        elif arc.cpd in first_names:
            cpd = f"= same({', '.join(filter(None, [spell(first_names[arc.cpd]), index]))})"
        else:
            first_names[arc.cpd] = name
            if isinstance(arc.cpd, Formula):
                inputs = references.inputs(arc.sources, arc.targets)
                cpd = f"= {FormulaWriter(inputs, params).text(arc.cpd)}"
            elif isinstance(arc.cpd, Table | Factor):
                given = [model.variables[v] for v in arc.sources[0].tolist()]
                named = _share_states(uses[arc.cpd], model.variables)
                cpd = _table(arc.cpd, decimals[arc.cpd], given, named=named)
            else:
                cpd = _cpd(arc, model.variables, index)
        like_a_source = not sources and name in references.names and spell(name) != targets
        label = (quote if like_a_source else spell)(name) + _slots(arc) + _confidences(arc)
        yield " >> ".join(filter(None, [sources, label, targets])) + " " + cpd


def _check_groups(arc: Arc, cpd: Independence, model: Model, names: set[str]) -> None:
    """A file takes the groups from the arcs above."""
    above = model.arcs[: model.arcs.index(arc)]
    read = independence(arc.name, arc.targets[0].tolist(), above, model.variables).groups
    pairs = set(zip(read.tolist(), cpd.groups.tolist(), strict=True))
    if not len(pairs) == len(set(read)) == len(set(cpd.groups)) or "independent" in names:
        raise Error(
            f"A file cannot hold {arc.name} apart from its hard arcs, or beside a variable or a "
            "param called independent. Add it after loading."
        )


def _check_order(arc: Arc, cpd: Stated, variables: Sequence[Variable]) -> None:
    """A file gives a function the states in the order of their declaration, and in no other."""
    places = set(range(len(cpd.variables)))
    if isinstance(cpd, Formula):
        places = {n.place for n in cpd.nodes() if isinstance(n, Position) and n.place is not None}
        places |= {len(cpd.variables) - 1} if cpd.kind == "density" else set()
    for place, position in enumerate([*arc.sources[0], *arc.targets[0]]):
        variable = variables[position]
        if place in places and not same_order(variable.states, cpd.variables[place].states):
            raise Error(
                f"{arc.name} takes the states of {variable.name} in another order than the rest "
                "of the model, which a file cannot hold. List them in one order."
            )


def _slots(arc: Arc) -> str:
    count = slot_count(arc.cpd)
    slots = arc.slots.tolist()
    if count == 1 or slots == list(range(count)):
        return ""
    return f"[{slots[0] if len(set(slots)) == 1 else index_text(slots, count)}]"


def _confidences(arc: Arc) -> str:
    stated = []
    values = {"beta": np.asarray(arc.beta), "alpha": np.asarray(arc.alpha)}
    for (key, value), default in zip(values.items(), default_confidences(arc.cpd), strict=True):
        if value.ndim == 2:
            rows = (f"[{wrapped(map(digits, row))}]" for row in value.tolist())
            stated.append(f"{key}=[{wrapped(rows)}]")
        elif value.ndim == 1:
            each = np.broadcast_to(value, len(arc.targets)).tolist()
            stated.append(f"{key}=[{wrapped(map(digits, each))}]")
        elif value != default:
            stated.append(f"{key}={digits(value.item())}")
    return f"({', '.join(stated)})" if stated else ""


def _cpd(arc: Arc, variables: Sequence[Variable], index: str) -> str:
    """One that is neither a table nor a formula."""
    cpd = arc.cpd
    targets = [variables[v] for v in arc.targets[0]]
    if isinstance(cpd, Guide):
        return f"= guide {_fit(cpd.fit)}" if cpd.fit and keeps_fit(cpd) else "= guide"
    if isinstance(cpd, Stated):
        return "= extern" + ("" if cpd.kind == "density" else f" {cpd.kind}")
    if isinstance(cpd, Point):
        texts = [spell(v.states[s]) for v, s in zip(targets, cpd.states.tolist(), strict=True)]
        for column, values in _reals(arc.name, cpd):
            texts[column] = values_text(values)
        return f"= point({wrapped(texts)})"
    if isinstance(cpd, Rows):
        stated = [index] * (index != f"index={DEFAULT_INDEX}") + [f"batch={cpd.batch}"] * bool(
            cpd.batch
        )
        options = f"({', '.join(stated)})" if stated else ""
        lines = _data(arc.name, cpd, targets)
        return f"= {'points' if cpd.plate else 'data'}{options} {_braced(lines)}"
    raise Error(f"{arc.name} is a Python function, which a file cannot hold. Add it after loading.")


def _share_states(uses: list[Arc], variables: Sequence[Variable]) -> bool:
    """Whether all the members that use a table name its rows and columns alike."""
    return len(uses) == len(uses[0].slots) == 1 or all(
        same_order(variables[column[0]].states, variables[other].states)
        for column in np.vstack([a.scopes for a in uses]).T.tolist()
        for other in set(column)
    )


def keeps_fit(guide: Guide) -> bool:
    """Whether it has a fit that a file can hold. A file has no place for a function's weights."""
    arcs = () if guide.fit is None else guide.fit.arcs
    return bool(arcs) and not any(isinstance(arc.cpd, Computed | Stated) for arc in arcs)


def _fit(fit: Model) -> str:
    """The tables that a guide is the posterior of. Its observations are the model's own."""
    tables = tuple(arc for arc in fit.arcs if isinstance(arc.cpd, Table | Factor))
    kept = replace(fit, arcs=tables, gamma=fit.effective_gamma, schedule=None)
    return _braced([line for line in pdgl_text(kept).split("\n") if line])


def _reals(name: str, cpd: Point | Rows) -> Iterator[tuple[int, Floats]]:
    """Each real target's place and values."""
    for columns, values, _ in cpd.reals:
        numbers = np.array(values.tolist(), dtype=np.float64)  # It may be any kind of tensor.
        if np.isinf(numbers).any() or (isinstance(cpd, Point) and np.isnan(numbers).any()):
            raise Error(f"{name} holds a number that is not finite, which a file cannot hold.")
        by_column = numbers if isinstance(cpd, Point) else numbers.swapaxes(0, 1)
        yield from zip(columns.tolist(), map(np.asarray, by_column), strict=True)


def _data(name: str, rows: Rows, targets: list[Variable]) -> list[str]:
    columns: list[Any] = []
    for variable, cells in zip(targets, rows.cells.T, strict=True):
        if len(variable.states) > len(cells):
            columns.append(["?" if s < 0 else spell(variable.states[s]) for s in cells.tolist()])
        else:
            columns.append(np.array([*map(spell, variable.states), "?"], dtype=object)[cells])
    for column, values in _reals(name, rows):
        numbers = values.reshape(len(values), -1).tolist()
        columns[column] = [", ".join(map(digits, row)).replace("nan", "?") for row in numbers]
    lines = list(map(", ".join, zip(*columns, strict=True)))
    if rows.weights is None:
        return lines
    return [f"{line}: {digits(w)}" for line, w in zip(lines, rows.weights.tolist(), strict=True)]


def _table(
    cpd: Table | Factor, decimals: tuple[Floats, Bools], sources: list[Variable], *, named: bool
) -> str:
    count = math.prod(len(variable.states) for variable in sources)
    log = cpd.log.reshape(len(cpd.log) * count, -1)
    claims = cpd.claims if isinstance(cpd, Table) else None
    plain = isinstance(cpd, Table) and claims is None and len(cpd.log) == 1 and not cpd.leading
    if plain and log[0, 0] == -math.log(log.shape[1]) and (log == log[0, 0]).all():
        return "= uniform"
    kind, spelled = _spelled(log, *decimals, factor=isinstance(cpd, Factor))
    if cpd.leading:
        kind = f"{kind or '= table '}shape({', '.join(map(str, cpd.leading))}) "
    rows = [", ".join(row) for row in spelled]
    for i, row in enumerate(rows):
        if len(row) > WIDTH:
            rows[i] = wrapped(spelled[i])
    for silent in np.flatnonzero(~claims) if claims is not None else ():
        rows[silent] = "?"
    slots = [rows[start : start + count] for start in range(0, len(rows), count)]
    if sources and named:
        states = product(*([*map(spell, variable.states)] for variable in sources))
        labels = [", ".join(row) + ":" for row in states]
        slots = [_labelled(labels, rows) for rows in slots]
    blocks = [_braced(rows) for rows in slots]
    return kind + (blocks[0] if len(blocks) == 1 else _braced(blocks))


def _spelled(
    log: Floats, values: Floats, far: Bools, *, factor: bool
) -> tuple[str, list[list[str]]]:
    """What goes before the braces, and the numbers, as short as they can be written."""
    in_logs = bool(
        np.abs(log).max(where=log > -math.inf, initial=0) > SAFE_LOG or (factor and far.any())
    )
    distinct, where = np.unique(log if in_logs else values, return_inverse=True)
    texts = [repr(value).removesuffix(".0") for value in distinct.tolist()]
    kinds = ("= factor ", "= log factor ") if factor else ("", "= log table ")
    return kinds[in_logs], np.array(texts, dtype=object)[where.reshape(log.shape)].tolist()


def _labelled(labels: list[str], rows: list[str]) -> list[str]:
    """The rows after their labels, with `else` for one that makes up most of the table."""
    pairs = list(zip(labels, rows, strict=True))
    if len(set(rows)) <= len(rows) / 2 + 1:
        common, count = Counter(rows).most_common(1)[0]
        if count > max(2, len(rows) / 2):
            pairs = [pair for pair in pairs if pair[1] != common] + [("else:", common)]
    width = min(WIDTH // 2, max([len(label) for label, _ in pairs]))
    return [f"{label.ljust(width)} {row}" for label, row in pairs]


def _braced(lines: list[str]) -> str:
    if len(lines) <= 1 and "\n" not in (line := "".join(lines)):
        return f"{{ {line} }}"
    return "{\n    " + "\n".join(lines).replace("\n", "\n    ") + "\n}"


def _schedule(schedule: Schedule) -> Iterator[str]:
    foci = {_focus_key(focus): focus for focus in (*schedule.foci, *_used(schedule.body))}
    names = dict(zip(foci, unique_names(focus.name for focus in foci.values()), strict=True))
    for key, focus in foci.items():
        yield f"focus {spell(names[key])} {_braced(_clauses(focus))}"
    if schedule.body or not foci:
        yield f"schedule {_steps(schedule.body, names)}"


def _focus_key(focus: Focus) -> tuple[str, ...]:
    """Tells apart foci of one name, which files that were added up can hold."""
    return focus.name, *_clauses(focus)


def _used(blocks: Sequence[Block]) -> Iterator[Focus]:
    for block in blocks:
        yield from [block] if isinstance(block, Focus) else _used(block.body)


def _clauses(focus: Focus) -> list[str]:
    clauses = []
    if focus.attend or focus.rest != (1, 1):
        masks = [spell(name) + _weight(weight) for name, weight in focus.attend.items()]
        if focus.rest != (0, 0) or not masks:
            masks.insert(0, "all" + _weight(focus.rest))
        clauses.append(f"attend {wrapped(masks)}")
    if focus.control:
        rates = (
            spell(name) + ("" if rate == math.inf else f" = {digits(rate)}")
            for name, rate in focus.control.items()
        )
        clauses.append(f"control {wrapped(rates)}")
    if focus.gamma is not None:
        clauses.append(f"gamma {digits(focus.gamma)}")
    return clauses


def _weight(weight: Weight) -> str:
    beta, alpha = weight
    if beta == alpha:
        return "" if beta == 1 else f" = {digits(beta)}"
    return f" = ({digits(beta)}, {digits(alpha)})"


def _steps(blocks: Sequence[Block], names: dict[tuple[str, ...], str]) -> str:
    lines = []
    for block in blocks:
        if isinstance(block, Focus):
            lines.append(spell(names[_focus_key(block)]))
            continue
        if isinstance(block, Repeat):
            head = f"repeat {'until settled' if block.times is None else block.times}"
        else:
            head = "together" if isinstance(block, Together) else "random"
        lines.append(f"{head} {_steps(block.body, names)}")
    return _braced(lines)
