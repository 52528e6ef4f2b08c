"""A .pdgl file to the IR."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from pdgl.formats.language import tree, words
from pdgl.formats.language.arcs import ArcReader
from pdgl.formats.language.parser import statements
from pdgl.formats.language.schedule import check_patterns, read_gamma, read_schedule
from pdgl.formats.language.scopes import declare
from pdgl.formats.source import Source
from pdgl.ir import Model
from pdgl.ir.merge import merge
from pdgl.ir.names import unique_names

Statement = TypeVar("Statement")


def read_pdgl(
    source: Source, folder: Path, imported: Callable[[Path, str | None], Model]
) -> tuple[Model, Callable[[Iterable[str]], None]]:
    """The model, and a check of its foci against the arcs of all the files that are added up.

    Paths are relative to `folder`. `imported(path, prefix)` reads another file.
    """
    written = statements(source)

    def each(kind: type[Statement]) -> list[Statement]:
        return [statement for statement in written if isinstance(statement, kind)]

    # The file's own variables come first, so its tables follow the order of states that it shows.
    declared = [s for s in written if isinstance(s, tree.Variables | tree.Reals)]
    base = Model(declare(source, declared), (), read_gamma(source, each(tree.Gamma)))
    for path, alias in each(tree.Import):
        with source.naming_file(path.at):
            part = imported(folder / words.name(source, path), alias and words.name(source, alias))
            base = merge([base, replace(part, schedule=None)])
    reader = ArcReader(source, folder, base, each(tree.Param))
    for statement in each(tree.Arc):
        reader.read(statement)
    names = unique_names(arc.name for arc in reader.arcs)
    arcs = tuple(
        arc if arc.name == name else replace(arc, name=name)
        for arc, name in zip(reader.arcs, names, strict=True)
    )
    schedule = read_schedule(source, each(tree.Focus), each(tree.Nested))
    model = Model(tuple(reader.variables), arcs, base.gamma, schedule)
    return model, partial(check_patterns, source, each(tree.Focus))
