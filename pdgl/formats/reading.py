"""Several files to one model: the choice of format, the names of arcs, imports and CSV data."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pdgl.formats import files, limits
from pdgl.formats.bif import read_bif
from pdgl.formats.csv_data import read_csv, stacked_sheets
from pdgl.formats.source import Source
from pdgl.formats.xmlbif import read_xmlbif
from pdgl.ir import Arc, Error, LimitError, Location, Model, Numbered, Rows, Variable
from pdgl.ir.checks import check_rows
from pdgl.ir.errors import listed
from pdgl.ir.merge import merge
from pdgl.ir.names import unique_names


def _read_bif(path: Path) -> Model:
    return read_bif(Source(str(path), files.read_text(path)))


def _read_xmlbif(path: Path) -> Model:
    return read_xmlbif(str(path), files.read_bytes(path))


NETWORKS = {".bif": _read_bif, ".xmlbif": _read_xmlbif, ".bifxml": _read_xmlbif}
"""The readers whose arcs are named after their targets, by extension."""


class Reading:
    """One call of `read` or `parse`, with the files that it imports."""

    def __init__(self, notify: Callable[[str], object]) -> None:
        self._notify = notify
        self._open: list[str] = []
        self._imports = 0
        self._focus_checks: list[Callable[[Iterable[str]], None]] = []

    def files(self, paths: Sequence[Path]) -> Model:
        sheets = [path for path in paths if files.extension(path) == ".csv"]
        models = [path for path in paths if files.extension(path) != ".csv"]
        if not models:
            raise Error("Name a model file: a .pdgl file or a network. CSV data adds to one.")
        stems = Counter(files.unzipped(p).stem for p in models if files.extension(p) in NETWORKS)
        parts = []
        for path in models:
            plain = files.unzipped(path)
            collides = files.extension(path) in NETWORKS and stems[plain.stem] > 1
            parts.append(self._file(path, plain.name if collides else None))
        model = parts[0] if len(parts) == 1 else _added(parts, models)
        return self._checked(self._with_data(model, sheets) if sheets else model)

    def text(self, text: str) -> Model:
        return self._checked(self._pdgl(Source("<text>", text.removeprefix("\ufeff")), Path()))

    def _checked(self, model: Model) -> Model:
        check_rows(model)
        for check in self._focus_checks:
            check(arc.name for arc in model.arcs)
        return model

    def _file(self, path: Path, prefix: str | None) -> Model:
        extension = files.extension(path)
        if extension in NETWORKS:
            model = NETWORKS[extension](path)
            prefix = files.unzipped(path).stem if prefix is None else prefix
        elif extension == ".pdgl":
            source = Source(str(path), files.read_text(path))
            self._open.append(os.path.realpath(path))
            model = self._pdgl(source, path.parent)
            self._open.pop()
        else:
            known = ", ".join([".pdgl", *NETWORKS])
            message = f"This kind of file cannot be read. Use {known} or .csv, gzipped or not."
            raise Error(message, Location(str(path)))
        if prefix is None:
            return model
        return replace(model, arcs=tuple(replace(a, name=f"{prefix}.{a.name}") for a in model.arcs))

    def _pdgl(self, source: Source, folder: Path) -> Model:
        from pdgl.formats.language.reader import read_pdgl  # Only this format needs lark.

        checks = len(self._focus_checks)
        model, check_foci = read_pdgl(source, folder, self._import)
        self._focus_checks[checks:] = [check_foci]  # The foci of its imports stay behind.
        return model

    def _import(self, path: Path, prefix: str | None) -> Model:
        self._imports += 1
        if files.extension(path) == ".csv":
            raise Error(f'Data is not imported. Write `name >> (X, Y) = data("{path.name}")`.')
        if os.path.isfile(path) and (real := os.path.realpath(path)) in self._open:
            cycle = [Path(file).name for file in (*self._open[self._open.index(real) :], real)]
            raise Error(f"The imports form a cycle: {' → '.join(cycle)}. Remove one.")
        if len(self._open) > limits.IMPORT_DEPTH:
            raise LimitError(f"Imports nest deeper than the limit of {limits.IMPORT_DEPTH}.")
        if self._imports > limits.IMPORTS:
            raise LimitError(f"There are more than the limit of {limits.IMPORTS:,} imports.")
        return self._file(path, prefix)

    def _with_data(self, model: Model, paths: Sequence[Path]) -> Model:
        """`model` and one arc that stacks the files' rows."""
        indices = {int(arc.sources[0, 0]) for arc in model.arcs if isinstance(arc.cpd, Rows)}
        # A shared variable has one value for all the rows: it has no column, and needs a plate.
        shared = {i for i, v in enumerate(model.variables) if v.space and v.space.shared}
        variables = [
            v for i, v in enumerate(model.variables) if i not in indices and i not in shared
        ]
        sheets = [read_csv(path, variables) for path in paths]
        for path, sheet in zip(paths, sheets, strict=True):
            if sheet.unmatched:
                self._notify(f"{path}: no variable for the columns: {listed(sheet.unmatched, 50)}")
            found = {variable.name for variable in sheet.variables}
            if hidden := [variable.name for variable in variables if variable.name not in found]:
                self._notify(f"{path}: no column for the variables: {listed(hidden, 50)}")
        stacked = stacked_sheets(sheets)
        rows = stacked.rows(stacked.variables, plate=bool(shared))
        index = unique_names([*(variable.name for variable in model.variables), "row"])[-1]
        name = unique_names([*(arc.name for arc in model.arcs), "data"])[-1]
        targets = [model.position(variable.name) for variable in stacked.variables]
        data = Arc.lone(name, rows, [len(model.variables)], targets, math.inf)
        variable = Variable(index, Numbered(len(rows.cells)))
        return replace(model, variables=(*model.variables, variable), arcs=(*model.arcs, data))


def _added(parts: Sequence[Model], paths: Sequence[Path]) -> Model:
    try:
        return merge(parts)
    except Error as error:
        raise Error(f"The files {listed(map(str, paths))} do not add up. {error}") from None
