"""Models as plain data over NumPy, and every check of their meaning.

A `Model` (model.py) is variables (variables.py) and arcs, and each arc holds a cpd (cpds.py). What
only a file states is in formulas.py and schedule.py. merge.py adds the models of files up, and
attention.py applies a file's focus. The DSL does both on arcs of its own, which hold tensors, and
shares checks.py, names.py and states.py with them.
"""

from pdgl.ir.cpds import (
    Computed,
    Cpd,
    Density,
    Deterministic,
    Factor,
    Guide,
    Independence,
    Part,
    Point,
    Potential,
    Reals,
    Rows,
    Table,
)
from pdgl.ir.errors import Error, LimitError, Location
from pdgl.ir.formulas import Extern, Formula, Stated
from pdgl.ir.model import Arc, Model
from pdgl.ir.variables import Numbered, Space, Variable

__all__ = [
    "Arc",
    "Computed",
    "Cpd",
    "Density",
    "Deterministic",
    "Error",
    "Extern",
    "Factor",
    "Formula",
    "Guide",
    "Independence",
    "LimitError",
    "Location",
    "Model",
    "Numbered",
    "Part",
    "Point",
    "Potential",
    "Reals",
    "Rows",
    "Space",
    "Stated",
    "Table",
    "Variable",
]
