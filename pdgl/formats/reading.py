"""Several files to one model: the choice of format, the names of arcs, imports and CSV data."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pdgl.formats import files, limits
from pdgl.formats.budget import Budget
from pdgl.formats.networks.bif import read_bif
from pdgl.formats.networks.evidence import with_evidence
from pdgl.formats.networks.hugin import read_hugin
from pdgl.formats.networks.uai import read_uai
from pdgl.formats.networks.uai_names import name_comments
from pdgl.formats.networks.xdsl import read_xdsl
from pdgl.formats.networks.xmlbif import read_xmlbif
from pdgl.formats.source import Source
from pdgl.formats.stacking import with_data
from pdgl.ir import Error, Factor, LimitError, Location, Model, Table, Variable
from pdgl.ir.checks import check_rows
from pdgl.ir.errors import listed
from pdgl.ir.merge import merge


def _source(path: Path) -> Source:
    return Source(str(path), files.read_text(path))


NETWORKS: dict[str, Callable[[Path], Model]] = {
    ".bif": lambda path: read_bif(_source(path)),
    ".xmlbif": lambda path: read_xmlbif(str(path), files.read_bytes(path)),
    ".bifxml": lambda path: read_xmlbif(str(path), files.read_bytes(path)),
    ".net": lambda path: read_hugin(_source(path)),
    ".xdsl": lambda path: read_xdsl(str(path), files.read_bytes(path)),
    ".uai": lambda path: read_uai(_source(path)),
}
"""The readers whose arcs are named after their files, by extension."""

_SHEETS = (".csv", ".tsv")


class Reading:
    """One call of `read` or `parse`, with the files that it imports."""

    def __init__(self, notify: Callable[[str], object]) -> None:
        self._notify = notify
        self._open: list[str] = []
        self._imports = 0
        self._budget = Budget()
        self._numbered: list[tuple[str, tuple[Variable, ...]]] = []
        """The stem of each UAI file, and its variables in the order of their numbers."""
        self._focus_checks: list[Callable[[Iterable[str]], None]] = []

    def files(self, paths: Sequence[Path], count: str | None) -> Model:
        sheets = [path for path in paths if files.extension(path) in _SHEETS]
        evidence = [path for path in paths if files.extension(path) == ".evid"]
        models = [path for path in paths if files.extension(path) not in (*_SHEETS, ".evid")]
        if not models:
            raise Error(
                "Name a model file: a .pdgl file or a network. Data and evidence add to one."
            )
        if count is not None and not sheets:
            raise Error(f"The counts in {count!r} would come from a CSV file. Name one.")
        stems = Counter(files.unzipped(p).stem for p in models if files.extension(p) in NETWORKS)
        parts = []
        for path in models:
            plain = files.unzipped(path)
            collides = files.extension(path) in NETWORKS and stems[plain.stem] > 1
            self._budget = Budget()
            parts.append(self._file(path, plain.name if collides else None))
        model = parts[0] if len(parts) == 1 else _added(parts, models)
        for path in evidence:
            stem = re.sub(r"(?i)\.uai$", "", files.unzipped(path).stem)
            numbered = self._numbering(stem, path)
            model = with_evidence(model, _source(path), f"{stem}.evidence", numbered)
        return self._checked(with_data(model, sheets, self._notify, count) if sheets else model)

    def text(self, text: str) -> Model:
        return self._checked(self._pdgl(Source("<text>", text.removeprefix("\ufeff")), Path()))

    def _numbering(self, stem: str, evidence: Path) -> Sequence[Variable]:
        """The variables that evidence counts: those of its own UAI file, or of the only one."""
        found = [variables for name, variables in self._numbered if name == stem]
        found = found or [variables for _, variables in self._numbered]
        if not any(any(name_comments(variables)) for variables in found):
            return ()
        if len({tuple((v.name, v.states) for v in variables) for variables in found}) > 1:
            message = "This may belong to several UAI files. Name it after one, as in m.uai.evid."
            raise Error(message, Location(str(evidence)))
        return found[0]

    def _checked(self, model: Model) -> Model:
        check_rows(model)
        for check in self._focus_checks:
            check(arc.name for arc in model.arcs)
        return model

    def _file(self, path: Path, prefix: str | None) -> Model:
        extension = files.extension(path)
        if extension in NETWORKS:
            model = NETWORKS[extension](path)
            if extension == ".uai":
                self._numbered.append((files.unzipped(path).stem, model.variables))
            tables = (arc.cpd for arc in model.arcs if isinstance(arc.cpd, Table | Factor))
            self._budget.spend(names=len(model.variables), numbers=sum(t.log.size for t in tables))
            prefix = files.unzipped(path).stem if prefix is None else prefix
        elif extension == ".pdgl":
            if not (source := _source(path)).text and not self._open:
                raise Error("The file is empty. Was it saved in full?", Location(str(path)))
            self._open.append(os.path.realpath(path))
            model = self._pdgl(source, path.parent)
            self._open.pop()
        else:
            known = ", ".join([".pdgl", *NETWORKS, ".evid"])
            message = f"This kind of file cannot be read. Use {known} or .csv, gzipped or not."
            raise Error(message, Location(str(path)))
        if prefix is None:
            return model
        return replace(model, arcs=tuple(a.named(f"{prefix}.{a.name}") for a in model.arcs))

    def _pdgl(self, source: Source, folder: Path) -> Model:
        from pdgl.formats.language.reader import read_pdgl  # Only this format needs lark.

        checks = len(self._focus_checks)
        model, check_foci = read_pdgl(source, folder, self._import, self._budget)
        self._focus_checks[checks:] = [check_foci]  # The foci of its imports stay behind.
        return model

    def _import(self, path: Path, prefix: str | None) -> Model:
        self._imports += 1
        if files.extension(path) in _SHEETS:
            raise Error(f'Data is not imported. Write `name >> (X, Y) = data("{path.name}")`.')
        if files.extension(path) == ".evid":
            raise Error("Evidence is not imported. Name its file beside this one, to add them up.")
        if os.path.isfile(path) and (real := os.path.realpath(path)) in self._open:
            cycle = [Path(file).name for file in (*self._open[self._open.index(real) :], real)]
            raise Error(f"The imports form a cycle: {' → '.join(cycle)}. Remove one.")
        if len(self._open) > limits.IMPORT_DEPTH:
            raise LimitError(f"Imports nest deeper than the limit of {limits.IMPORT_DEPTH}.")
        if self._imports > limits.IMPORTS:
            raise LimitError(f"There are more than the limit of {limits.IMPORTS:,} imports.")
        return self._file(path, prefix)


def _added(parts: Sequence[Model], paths: Sequence[Path]) -> Model:
    try:
        return merge(parts)
    except Error as error:
        raise Error(f"The files {listed(map(str, paths))} do not add up. {error}") from None
