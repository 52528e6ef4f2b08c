"""Models to and from files."""

from os import PathLike
from typing import Any

from pdgl import formats
from pdgl.dsl.chains import stating
from pdgl.dsl.pdg import PDG, as_model
from pdgl.ir import Error


def load(*paths: Any, **externs: Any) -> PDG:
    """The sum of the models in these files, as the command line adds them."""
    if externs:
        raise Error(f"No file declares an extern called {next(iter(externs))}. Leave it out.")
    if not paths:
        raise Error("load needs the path of at least one file.")
    return stating(PDG.from_ir(formats.read(*map(_checked_path, paths))))


def loads(text: Any) -> PDG:
    """The model that this `.pdgl` text states."""
    if not isinstance(text, str):
        raise Error(f"loads takes text, not a {type(text).__name__}. For a file, use load.")
    return stating(PDG.from_ir(formats.parse(text)))


def save(model: Any, path: Any) -> None:
    """Write the model, with its present numbers, in the format that the path's suffix names."""
    formats.write(as_model(model).to_ir(), _checked_path(path))


def _checked_path(path: Any) -> Any:
    if not isinstance(path, str | PathLike):
        raise Error(f"Expected the path of a file, not a {type(path).__name__}.")
    return path
