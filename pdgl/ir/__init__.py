"""Models as plain data over NumPy, and every check of their meaning."""

from pdgl.ir.cpds import Cpd, Factor, Guide, Point, Rows, Table
from pdgl.ir.errors import Error, LimitError, Location
from pdgl.ir.model import Arc, Model
from pdgl.ir.variables import Numbered, Variable

__all__ = [
    "Arc",
    "Cpd",
    "Error",
    "Factor",
    "Guide",
    "LimitError",
    "Location",
    "Model",
    "Numbered",
    "Point",
    "Rows",
    "Table",
    "Variable",
]
