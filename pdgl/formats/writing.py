"""One model to a file, in the format that its extension names."""

import os
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path

from pdgl.formats import files
from pdgl.formats.language.writer import pdgl_text
from pdgl.formats.networks.bif import bif_text
from pdgl.formats.networks.flattening import check_flat
from pdgl.formats.networks.hugin import hugin_text
from pdgl.formats.networks.uai import uai_texts
from pdgl.formats.networks.xmlbif import xmlbif_text
from pdgl.ir import Error, Location, Model

_WRITERS = {
    ".pdgl": pdgl_text,
    ".bif": bif_text,
    ".xmlbif": xmlbif_text,
    ".bifxml": xmlbif_text,
    ".net": hugin_text,
}
EXTENSIONS = (*_WRITERS, ".uai")


def write(model: Model, path: str | PathLike[str], *, flatten: bool = False) -> list[Path]:
    """Save `model` atomically, and return the files: `m.uai` has its evidence in `m.uai.evid`.

    A model that the format cannot hold is refused, and nothing is written. With `flatten`, a
    network's file leaves out the schedule, and has a copy of a tied table for each use.
    """
    check_output(path)
    texts = _texts(model, Path(path), flatten=flatten)
    for file, text in texts.items():
        files.write_text(file, text)
    return list(texts)


def check_output(path: str | PathLike[str], model: Model | None = None) -> None:
    """Refuse a path or a model as `write` would, so that a caller finds out before long work."""
    if files.extension(Path(path)) not in EXTENSIONS:
        message = f"A model is saved as {', '.join(EXTENSIONS)}, gzipped or not. Use one of those."
        raise Error(message, Location(str(path)))
    _check_writable(Path(path))
    if model is not None and files.extension(Path(path)) != ".pdgl":
        _texts(model, Path(path), flatten=False)


def write_document(
    path: str | PathLike[str], suffixes: Sequence[str], text: Callable[[str], str]
) -> None:
    """Save a picture or a page atomically. `text` makes it, given the path's suffix."""
    check_document(path, suffixes)
    files.write_bytes(Path(path), text(Path(path).suffix.lower()).encode())


def check_document(
    path: str | PathLike[str], suffixes: Sequence[str], inputs: Iterable[str] = ()
) -> None:
    """Refuse a path where a picture or a page would replace a model or data, even by a link."""
    if not isinstance(path, str | PathLike):
        raise Error(f"Expected the path of a file, not {path!r}.")
    where, real = Location(str(path)), Path(os.path.realpath(path))
    if Path(path).suffix.lower() not in suffixes:
        raise Error(
            f"Name a file that ends in {', '.join(suffixes[:-1])} or {suffixes[-1]}.", where
        )
    if any(real == Path(os.path.realpath(other)) for other in inputs):
        raise Error("This is one of the input files. Name another.", where)
    if real.suffix.lower() not in suffixes:
        raise Error(f"This is a link to {real}, which would be lost. Name another file.", where)
    _check_writable(Path(path))


def _check_writable(output: Path) -> None:
    where = Location(str(output))
    if not output.parent.is_dir():
        raise Error(f"There is no folder {output.parent}. Make it first.", where)
    if output.is_dir():
        raise Error("This is a folder. Name a file.", where)
    for place in output, Path(os.path.realpath(output)).parent:
        if place.exists() and not os.access(place, os.W_OK):
            raise Error(f"{place} is read-only. Save elsewhere.", where)


def _texts(model: Model, output: Path, *, flatten: bool) -> dict[Path, str]:
    extension = files.extension(output)
    writer = _WRITERS.get(extension)
    text, evidence = (writer(model), None) if writer else uai_texts(model)
    if extension != ".pdgl" and not flatten:  # Last, so that its advice is enough to follow.
        check_flat(model, f"A {extension} file")
    if evidence is None:
        return {output: text}
    suffix = ".evid.gz" if files.is_gzipped(output) else ".evid"
    _check_writable(beside := output.with_name(files.unzipped(output).name + suffix))
    return {output: text, beside: evidence}
