"""A .pdgl file to the IR."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from pdgl.formats.budget import Budget
from pdgl.formats.language import tree, words
from pdgl.formats.language.arcs import ArcReader
from pdgl.formats.language.parser import statements
from pdgl.formats.language.schedule import check_patterns, read_gamma, read_schedule
from pdgl.formats.language.scopes import declare
from pdgl.formats.language.typography import retyped
from pdgl.formats.source import Source
from pdgl.ir import Arc, Error, Factor, Model, Table
from pdgl.ir.merge import merge
from pdgl.ir.names import unique_names

Statement = TypeVar("Statement")
Importer = Callable[[Path, str | None], Model]


def read_pdgl(
    source: Source, folder: Path, imported: Importer, budget: Budget | None = None
) -> tuple[Model, Callable[[Iterable[str]], None]]:
    """The model, and a check of its foci against the arcs of all the files that are added up.

    Paths are relative to `folder`. `imported(path, prefix)` reads another file.
    """
    try:
        written = statements(source)
    except Error:
        if (plain := retyped(source.text)) == source.text:
            raise
        written = statements(source := Source(source.file, plain))
    model = _model(source, folder, imported, budget or Budget(), written)
    return model, partial(check_patterns, source, _each(tree.Focus, written))


def _each(kind: type[Statement], written: Sequence[tree.Statement]) -> list[Statement]:
    return [statement for statement in written if isinstance(statement, kind)]


def _with_imports(source: Source, base: Model, parts: list[tuple[int, Model]]) -> Model:
    """One at a time only to blame a clash, or where a name such as `p#2` makes the order count."""
    if not any("#" in arc.name for _, part in parts for arc in part.arcs):
        with suppress(Error):
            return merge([base, *(part for _, part in parts)])
    for at, part in parts:
        with source.naming_file(at):
            base = merge([base, part])
    return base


def _model(
    source: Source,
    folder: Path,
    imported: Importer,
    budget: Budget,
    written: Sequence[tree.Statement],
) -> Model:
    def fit(stated: tree.Fitted) -> Model:
        refusal = source.error(stated.at, "A guide's fit holds only variables, tables and factors.")
        if any(isinstance(arc.cpd, tree.Fitted) for arc in _each(tree.Arc, stated.statements)):
            raise refusal
        model = _model(source, folder, imported, budget, stated.statements)
        if not all(isinstance(arc.cpd, Table | Factor) for arc in model.arcs):
            raise refusal
        return model

    # The file's own variables come first, so its tables follow the order of states that it shows.
    declared = [s for s in written if isinstance(s, tree.Variables | tree.Reals)]
    gamma = read_gamma(source, _each(tree.Gamma, written))
    base = Model(declare(source, declared, budget), (), gamma)
    parts = []
    for path, alias in _each(tree.Import, written):
        with source.naming_file(path.at):
            part = imported(folder / words.name(source, path), alias and words.name(source, alias))
        parts.append((path.at, replace(part, schedule=None)))
    base = _with_imports(source, base, parts) if parts else base
    reader = ArcReader(source, folder, base, _each(tree.Param, written), budget, fit)
    for statement in _each(tree.Arc, written):
        reader.read(statement)
    reader.check_data()
    names = unique_names(arc.name for arc in reader.arcs)
    arcs = tuple(map(Arc.named, reader.arcs, names))
    schedule = read_schedule(source, _each(tree.Focus, written), _each(tree.Nested, written))
    return Model(tuple(reader.variables), arcs, base.gamma, schedule)
