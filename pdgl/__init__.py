"""A probabilistic programming language for beliefs that conflict.

Each name is imported on first use, so that checking a file never pays for importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdgl.dsl.collecting import model as model
    from pdgl.dsl.cpds import Cpd as Cpd
    from pdgl.dsl.cpds import Guide as Guide
    from pdgl.dsl.cpds import hard as hard
    from pdgl.dsl.data import Data as Data
    from pdgl.dsl.data import Points as Points
    from pdgl.dsl.explain import explain as explain
    from pdgl.dsl.explicit import explicit as explicit
    from pdgl.dsl.files import load as load
    from pdgl.dsl.files import loads as loads
    from pdgl.dsl.files import save as save
    from pdgl.dsl.foci import Focus as Focus
    from pdgl.dsl.foci import Together as Together
    from pdgl.dsl.foci import together as together
    from pdgl.dsl.functions import cpd as cpd
    from pdgl.dsl.functions import deterministic as deterministic
    from pdgl.dsl.functions import factor as factor
    from pdgl.dsl.gaussians import Gaussian as Gaussian
    from pdgl.dsl.independence import independent as independent
    from pdgl.dsl.measuring import inconsistency as inconsistency
    from pdgl.dsl.pdg import PDG as PDG
    from pdgl.dsl.points import Point as Point
    from pdgl.dsl.potentials import Potential as Potential
    from pdgl.dsl.result import Result as Result
    from pdgl.dsl.schedules import cycle as cycle
    from pdgl.dsl.schedules import focus as focus
    from pdgl.dsl.schedules import shuffle as shuffle
    from pdgl.dsl.tables import Factor as Factor
    from pdgl.dsl.tables import Table as Table
    from pdgl.dsl.variables import Real as Real
    from pdgl.dsl.variables import Var as Var
    from pdgl.ir.errors import Error as Error
    from pdgl.ir.errors import InfiniteError as InfiniteError
    from pdgl.ir.errors import LimitError as LimitError
    from pdgl.lir.averaging import RunningAverage as RunningAverage
    from pdgl.lir.reporting import report as report
    from pdgl.lir.scheduler import run as run
    from pdgl.lir.trace import Step as Step
    from pdgl.lir.trace import Trace as Trace
    from pdgl.peers.pgmpy import from_pgmpy as from_pgmpy
    from pdgl.peers.pgmpy import to_pgmpy as to_pgmpy
    from pdgl.peers.pyagrum import from_pyagrum as from_pyagrum
    from pdgl.peers.pyagrum import to_pyagrum as to_pyagrum
    from pdgl.pyro.export import to_pyro as to_pyro
    from pdgl.pyro.importing import from_pyro as from_pyro

_EXPORTS = {
    "dsl.collecting": ["model"],
    "dsl.cpds": ["Cpd", "Guide", "hard"],
    "dsl.data": ["Data", "Points"],
    "dsl.explain": ["explain"],
    "dsl.explicit": ["explicit"],
    "dsl.files": ["load", "loads", "save"],
    "dsl.foci": ["Focus", "Together", "together"],
    "dsl.functions": ["cpd", "deterministic", "factor"],
    "dsl.gaussians": ["Gaussian"],
    "dsl.independence": ["independent"],
    "dsl.measuring": ["inconsistency"],
    "dsl.pdg": ["PDG"],
    "dsl.points": ["Point"],
    "dsl.potentials": ["Potential"],
    "dsl.result": ["Result"],
    "dsl.schedules": ["cycle", "focus", "shuffle"],
    "dsl.tables": ["Factor", "Table"],
    "dsl.variables": ["Real", "Var"],
    "ir.errors": ["Error", "InfiniteError", "LimitError"],
    "lir.averaging": ["RunningAverage"],
    "lir.reporting": ["report"],
    "lir.scheduler": ["run"],
    "lir.trace": ["Step", "Trace"],
    "peers.pgmpy": ["from_pgmpy", "to_pgmpy"],
    "peers.pyagrum": ["from_pyagrum", "to_pyagrum"],
    "pyro.export": ["to_pyro"],
    "pyro.importing": ["from_pyro"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'pdgl' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"pdgl.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
