"""The arcs of a .pdgl file: each statement to a family with its cpd and confidences."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pdgl.formats.budget import Budget
from pdgl.formats.csv_data import Sheet, grouped, read_csv
from pdgl.formats.language import tree, words
from pdgl.formats.language.formulas import FormulaReader
from pdgl.formats.language.independence import independence
from pdgl.formats.language.reals import described, read_params, read_values
from pdgl.formats.language.rows import read_rows
from pdgl.formats.language.scopes import Scopes, count_members, picked, stacked, start
from pdgl.formats.language.states import find_state
from pdgl.formats.language.tables import TableReader, names_states
from pdgl.formats.source import Source, counted
from pdgl.ir import (
    Arc,
    Cpd,
    Error,
    Extern,
    Factor,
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
from pdgl.ir.arrays import Floats, Ints
from pdgl.ir.checks import check_arc, check_rows, check_table_size
from pdgl.ir.errors import listed, suggestion
from pdgl.ir.states import same_order

_DATA_OPTIONS = ("index", "weights", "batch")


@dataclass(frozen=True)
class _Use:
    """An earlier arc, and whether its cpd was written with the names of states."""

    arc: Arc
    named: bool


class ArcReader:
    """Reads arcs in order. `arcs` starts with those that were imported."""

    def __init__(
        self,
        source: Source,
        folder: Path,
        base: Model,
        params: Iterable[tree.Param],
        budget: Budget,
        fit: Callable[[tree.Fitted], Model],
    ) -> None:
        self.source, self.folder, self._budget, self._fit = source, folder, budget, fit
        self.scopes = Scopes(source, base.variables, budget)
        self.variables = self.scopes.variables
        self.params = read_params(source, params, self.scopes)
        self.arcs = list(base.arcs)
        self._uses = {arc.name: _Use(arc, named=True) for arc in base.arcs}
        self._data = [(arc, 0) for arc in base.arcs if isinstance(arc.cpd, Rows)]
        """Each data arc, and where its name stands."""

    def read(self, statement: tree.Arc) -> None:
        terms, written = statement
        if len(terms) > 3:
            message = "A statement holds one arc: `sources >> name >> targets`. Split the chain."
            raise self.source.error(start(terms[3].members[0]), message)
        label = terms[-2].members[0]
        if not (terms[-2].bare and isinstance(label, tree.Reference)):
            message = "Expected the arc's name here: an arc reads `sources >> name >> targets`."
            raise self.source.error(start(label), message)
        name = words.name(self.source, label.name)
        with self.source.blaming(label.name.at):
            if written is None:
                example = f"same({label.name.raw})" if name in self._uses else "uniform"
                raise Error(f"{name} has no cpd. End it with `{{ numbers }}` or `= {example}`.")
            if len(terms) == 2 and self._lacks_name(label, terms[1]):
                raise Error(
                    f"{name} is a variable, so this arc has no name. Write `{name} >> name >> …`, "
                    f'or "{name}" in quotes to give that name to an arc with no source.'
                )
            use = self._use(name, label, terms, self._keyword(written))
            check_arc(use.arc, self.variables)
            self.arcs.append(use.arc)
            self._uses.setdefault(name, use)
            if isinstance(use.arc.cpd, Rows):
                self._data.append((use.arc, label.name.at))
                self._check_index(use.arc, use.arc.cpd)

    def check_data(self) -> None:
        """Check that the data arcs line up, and blame the first that does not."""

        def fault(last: int) -> Error | None:
            try:
                check_rows(
                    Model(tuple(self.variables), tuple(a for a, _ in self._data[: last + 1]))
                )
            except Error as error:
                return error
            return None

        if fault(len(self._data)):
            first = bisect_left(range(len(self._data)), True, key=lambda last: bool(fault(last)))
            raise self.source.error(self._data[first][1], str(fault(first)))

    def _keyword(self, written: tree.Cpd) -> tree.Cpd:
        """`= Uniform` is that cpd, unless a variable or a param has the name."""
        if (
            isinstance(written, tree.Formula)
            and written.body.kind == "symbol"
            and not written.factor
        ):
            word, at = written.body.text
            is_name = word in self.scopes or word in self.params
            if word.lower() in ("uniform", "guide", "extern", "independent") and not is_name:
                return tree.Call(tree.Text(word.lower(), at), [], [])
        return written

    def _lacks_name(self, label: tree.Reference, targets: tree.Term) -> bool:
        """Whether this is `Source >> Target`, which would read as an arc called Source."""
        name = label.name.raw
        if name.startswith('"') or name not in self.scopes:
            return False
        return not any(
            isinstance(target, tree.Reference) and target.name.raw == name
            for target in targets.members
        )

    def _use(
        self,
        name: str,
        label: tree.Reference,
        terms: list[tree.Term],
        written: tree.Cpd,
    ) -> _Use:
        kind = written.kind.raw if isinstance(written, tree.Call) else "table"
        tied = self._tied(written) if isinstance(written, tree.Call) and kind == "same" else None
        joint = (
            isinstance(written, tree.Fitted)
            or kind in ("point", "data", "points", "guide", "independent")
            or (tied is not None and not isinstance(tied.arc.cpd, Table | Factor | Stated))
        )
        left = self.scopes.columns(terms[0], joint=joint) if len(terms) == 3 else []
        right = self.scopes.columns(terms[-1], joint=joint)
        members = count_members(name, left + right)
        # Looking up an array has paid for its variables; a lone one is copied for each member.
        self._budget.spend(numbers=members * sum(column.size < members for column in left + right))
        sources, targets = stacked(left, members), stacked(right, members)
        named = False
        if isinstance(written, tree.Numbers):
            self._shape(name, len(written.blocks), sources, targets)
            ends = [[self.variables[v] for v in end[0].tolist()] for end in (sources, targets)]
            cpd: Cpd = TableReader(self.source, name, written, *ends).cpd()
            named = names_states(written)
        elif isinstance(written, tree.Formula):
            scope = np.hstack([sources, targets])
            cpd = FormulaReader(self.scopes, self.params, scope, len(left)).formula(written)
        elif isinstance(written, tree.Fitted):
            cpd = Guide(self._fit(written))
        elif tied is not None:
            cpd, named = tied.arc.cpd, tied.named
        else:
            cpd = self._called(name, written, sources, targets)
            if isinstance(cpd, Point | Rows) and cpd.reals:
                cpd = replace(cpd, where=self.source.location(written.kind.at))
        named = named or isinstance(cpd, Stated)
        if isinstance(written, tree.Call):
            sources = self._sources(name, cpd, written, sources, tied)
        if tied is not None or members > 1:
            self._check_fit(name, sources, targets, tied, named=named)
        options = words.options(self.source, terms[-2].options, "beta", "alpha")
        beta, alpha = (
            self._confidence(options[key], members) if key in options else default
            for key, default in zip(("beta", "alpha"), words.default_confidences(cpd), strict=True)
        )
        slots = self._slots(label, cpd, members)
        return _Use(Arc(name, cpd, sources, targets, slots, beta, alpha), named)

    def _shape(self, name: str, slots: int, sources: Ints, targets: Ints) -> list[int]:
        """The shape of a table that is about to be made, if it is within the limits."""
        variables = [self.variables[v] for v in sources[0].tolist() + targets[0].tolist()]
        if real := next((variable for variable in variables if variable.space), None):
            raise Error(
                f"{name} is a table, but {real.name} is real. Give a distribution, as in "
                "`= normal(0, 1)`, `= uniform(0, 1)` or `= bernoulli(logits=X)`."
            )
        shape = [slots, *(len(variable.states) for variable in variables)]
        check_table_size(name, shape)
        self._budget.spend(numbers=math.prod(shape))
        return shape

    def _tied(self, call: tree.Call) -> _Use:
        name = words.name(self.source, _argument(call))
        if name not in self._uses:
            message = f"There is no arc {name!r} above this one. {suggestion(name, self._uses)}"
            raise self.source.error(call.arguments[0].at, message)
        if isinstance(self._uses[name].arc.cpd, Independence):
            raise Error(f"{name} has no numbers to share. Write `= independent` again.")
        return self._uses[name]

    def _called(self, name: str, call: tree.Call, sources: Ints, targets: Ints) -> Cpd:
        kind, at = call.kind
        variables = [self.variables[v] for v in targets[0]]
        if kind in ("uniform", "random"):
            shape = self._shape(name, 1, sources, targets)
            width = math.prod(shape[1 + sources.shape[1] :])
            if kind == "uniform":
                return Table(np.full(shape, -math.log(width)))
            seed = words.integer(self.source, _argument(call), least=0)
            rows = np.random.default_rng(seed).dirichlet(np.ones(width), math.prod(shape) // width)
            return Table(np.log(rows).reshape(shape))
        if kind == "guide":
            return Guide()
        if kind == "independent":
            if sources.size:
                raise Error(f"{name} is an independence, so it takes no sources.")
            return independence(name, targets[0].tolist(), self.arcs, self.variables)
        if kind == "point":
            if len(call.arguments) != len(variables):
                real = any(variable.space for variable in variables)
                needed = counted(len(variables), "value" if real else "state")
                hint = " Write a vector as `[1, 2]`." * real
                raise self.source.error(
                    at, f"This point needs {needed}, one for each target.{hint}"
                )
            return self._point(variables, call.arguments)
        if kind in ("data", "points"):
            data = self._sheet(call, variables).rows(variables, plate=kind == "points")
            return replace(data, batch=self._batch(call))
        role: Any = _argument(call).raw.lower() if call.arguments else "density"
        if call.arguments and role not in ("deterministic", "factor"):
            message = "Write `extern`, `extern deterministic` or `extern factor`."
            raise self.source.error(call.arguments[0].at, message)
        scope = (*(self.variables[v] for v in sources[0]), *variables)
        return Extern(name=name, kind=role, variables=scope, where=self.source.location(at))

    def _point(self, targets: list[Variable], written: list[tree.Text | tree.Values]) -> Point:
        states, reals = np.zeros(len(targets), dtype=np.int64), {}
        for i, (target, value) in enumerate(zip(targets, written, strict=True)):
            if target.space is not None:
                reals[target.name] = numbers = read_values(self.source, value)
                if numbers.shape != target.space.shape:
                    message = f"{target.name} is {described(target.space.shape)}, but this is "
                    raise self.source.error(value.at, f"{message}{described(numbers.shape)}.")
            elif isinstance(value, tree.Values):
                message = f"{target.name} is finite, so it takes one state, with no brackets."
                raise self.source.error(value.at, message)
            else:
                states[i] = find_state(self.source, target, value)
        return Point(states, grouped(targets, reals, axis=0))

    def _batch(self, call: tree.Call) -> int | None:
        option = words.options(self.source, call.options, *_DATA_OPTIONS).get("batch")
        if option is None:
            return None
        if not isinstance(option.value, tree.Text):
            raise self.source.error(option.name.at, "batch is a number of rows, such as 32.")
        return words.integer(self.source, option.value, least=1)

    def _sheet(self, call: tree.Call, targets: list[Variable]) -> Sheet:
        if call.block is not None:
            words.options(self.source, call.options, "index", "batch")
            return read_rows(self.source, call.block, targets)
        option = words.options(self.source, call.options, *_DATA_OPTIONS).get("weights")
        path = words.name(self.source, _argument(call))
        with self.source.naming_file(call.arguments[0].at):
            weights = option and words.option_name(self.source, option)
            sheet = read_csv(self.folder / path, targets, weights)
        columns = {variable.name for variable in sheet.variables}
        if absent := [variable.name for variable in targets if variable.name not in columns]:
            message = (
                f"{path} has no column {absent[0]!r}. {suggestion(absent[0], sheet.unmatched)}"
            )
            raise self.source.error(call.arguments[0].at, message.removesuffix(" There are none."))
        return sheet

    def _sources(
        self, name: str, cpd: Cpd, call: tree.Call, written: Ints, tied: _Use | None
    ) -> Ints:
        """The sources as written, or for data its row variable."""
        if not isinstance(cpd, Rows):
            words.options(self.source, call.options)
            return written
        if written.size:
            raise Error(f"{name} is data, so it takes no sources. Name its rows with `index=`.")
        allowed = ("index",) if tied else _DATA_OPTIONS
        if option := words.options(self.source, call.options, *allowed).get("index"):
            index = words.option_name(self.source, option)
        else:
            index = self.variables[tied.arc.sources[0, 0]].name if tied else words.DEFAULT_INDEX
        return np.array([[self.scopes.add(Variable(index, Numbered(len(cpd.cells))))]])

    def _check_index(self, arc: Arc, rows: Rows) -> None:
        index, count = self.variables[arc.sources[0, 0]], len(rows.cells)
        if index.space is not None:
            raise Error(f"{index.name} is real, so it cannot number rows. Give another `index`.")
        if len(index.states) != count:
            self.check_data()
            raise Error(
                f"{arc.name} has {counted(count, 'row')}, but its index {index.name} has "
                f"{counted(len(index.states), 'state')}. Give it another `index`."
            )

    def _check_fit(
        self, name: str, sources: Ints, targets: Ints, tied: _Use | None, *, named: bool
    ) -> None:
        """Check that one cpd suits every member, and the arc that it is tied to."""
        scope = np.hstack([sources, targets])
        first = scope[0].tolist()
        if tied is not None:
            model = tied.arc
            if isinstance(model.cpd, Guide):
                return
            widths = model.sources.shape[1], model.targets.shape[1]
            if widths != (sources.shape[1], targets.shape[1]):
                raise Error(
                    f"{name} shares the cpd of {model.name}, so it needs "
                    f"{counted(widths[0], 'source')} and {counted(widths[1], 'target')}."
                )
            first = [*model.sources[0].tolist(), *model.targets[0].tolist()]
        for leader, column in zip(first, scope.T.tolist(), strict=True):
            one = self.variables[leader]
            for other in map(self.variables.__getitem__, dict.fromkeys(column)):
                if _shape_of(one) != _shape_of(other):
                    raise Error(
                        f"In {name}, {one.name} and {other.name} share a cpd, so they must both be "
                        "finite, or real and of one shape."
                    )
                if len(one.states) != len(other.states) or (
                    named and not same_order(one.states, other.states)
                ):
                    raise Error(
                        f"In {name}, {one.name} ({listed(one.states)}) and {other.name} "
                        f"({listed(other.states)}) share a table. Give them the same states, or as "
                        "many and a table that names none."
                    )

    def _slots(self, label: tree.Reference, cpd: Cpd, members: int) -> Ints:
        if (count := words.slot_count(cpd)) == 1 and not label.picks:
            return np.zeros(members, np.int64)
        slots = picked(self.source, np.arange(count), label) if label.picks else np.arange(count)
        if slots.size == 1:
            return np.full(members, slots.item())
        if slots.size != members and isinstance(cpd, Stated):
            raise Error(
                f"{label.name.raw} has {counted(members, 'member')}, but `member` picks from "
                f"{slots.size:,} items. Give one item for each."
            )
        if slots.size != members:
            raise Error(
                f"{label.name.raw} has {counted(members, 'member')} and {slots.size:,} tables. "
                f"Give one table, or one each, or pick them as in `{label.name.raw}[[0, 1, 0]]`."
            )
        return slots

    def _confidence(self, option: tree.Option, members: int) -> float | Floats:
        (key, at), value = option
        if isinstance(value, tree.Text):
            return words.number(self.source, value)
        rows = [row for row in value if isinstance(row, list)]
        flat = [text for text in value if isinstance(text, tree.Text)]
        if {len(row) for row in rows or [flat]} not in ({members}, {1} if rows else None):
            message = f"{key} needs one number, or one for each of {counted(members, 'member')}."
            raise self.source.error(at, message)
        numbers = np.array([[words.number(self.source, t) for t in row] for row in rows or [flat]])
        return numbers if rows else numbers[0]


def _argument(call: tree.Call) -> tree.Text:
    """The one name or number in the call. The grammar allows lists only in a point."""
    assert isinstance(call.arguments[0], tree.Text)
    return call.arguments[0]


def _shape_of(variable: Variable) -> tuple[int, ...] | None:
    return None if variable.space is None else variable.space.shape
