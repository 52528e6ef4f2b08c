"""Models to and from files."""

from os import PathLike

from pdgl import formats
from pdgl.dsl.chains import stating
from pdgl.dsl.operands import kind_of
from pdgl.dsl.pdg import PDG, as_model
from pdgl.ir import Error, Factor, Table
from pdgl.ir.errors import listed


def load(*paths: str | PathLike[str], **externs: object) -> PDG:
    """The sum of the models in these files, as the command line adds them."""
    if externs:
        raise Error(f"No file declares an extern called {next(iter(externs))}. Leave it out.")
    if not paths:
        raise Error("load needs the path of at least one file.")
    return stating(PDG.from_ir(formats.read(*map(_checked_path, paths))))


def loads(text: str) -> PDG:
    """The model that this `.pdgl` text states."""
    if not isinstance(text, str):
        raise Error(f"loads takes text, not {kind_of(text)}. For a file, use load.")
    return stating(PDG.from_ir(formats.parse(text)))


def save(model: PDG, path: str | PathLike[str]) -> None:
    """Write the model, with its present numbers, in the format that the path's suffix names."""
    model = as_model(model)
    lowered = model.to_ir()
    for uses in model.layout.uses.values():
        cpds = {lowered.arcs[arc.position].cpd for arc in uses}
        if len(cpds) > 1 and isinstance(cpds.pop(), Table | Factor):
            raise Error(
                f"{listed(arc.name for arc in uses)} share their numbers, but their variables list "
                "the states in different orders, and a file cannot keep that tie. Use one order."
            )
    formats.write(lowered, _checked_path(path))


def _checked_path(path: str | PathLike[str]) -> str | PathLike[str]:
    if not isinstance(path, str | PathLike):
        raise Error(f"Expected the path of a file, not {kind_of(path)}.")
    return path
