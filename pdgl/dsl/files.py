"""Models to and from files."""

from os import PathLike

from pdgl import formats
from pdgl.dsl.arguments import kind_of
from pdgl.dsl.collecting import collected
from pdgl.dsl.pdg import PDG, as_model
from pdgl.dsl.saving import as_file
from pdgl.ir import Error


def load(*paths: str | PathLike[str], **externs: object) -> PDG:
    """The sum of the models in these files, as the command line adds them.

    Each arc that is `extern` takes a module, a function, a distribution or a cpd, under its name.
    `count="n"` names the CSV column that says how many times each row was seen.
    """
    if not paths:
        raise Error("load needs the path of at least one file.")
    count = None
    if isinstance(column := externs.get("count"), str):  # Anything else is an extern of that name.
        count = column
        del externs["count"]
    return collected(PDG.from_ir(formats.read(*map(_checked_path, paths), count=count), externs))


def loads(text: str, **externs: object) -> PDG:
    """The model that this `.pdgl` text states. Externs are as in `load`."""
    if not isinstance(text, str):
        raise Error(f"loads takes text, not {kind_of(text)}. For a file, use load.")
    return collected(PDG.from_ir(formats.parse(text), externs))


def save(model: PDG, path: str | PathLike[str], *, flatten: bool = False) -> None:
    """Write the model, with its present numbers, in the format that the path's suffix names.

    A model that the format cannot hold is refused, and nothing is written. With `flatten`, a
    network's file leaves out the schedule, and has a copy of a tied table for each use.
    """
    formats.write(as_file(as_model(model)), _checked_path(path), flatten=flatten)


def _checked_path(path: str | PathLike[str]) -> str | PathLike[str]:
    if not isinstance(path, str | PathLike):
        raise Error(f"Expected the path of a file, not {kind_of(path)}.")
    return path
