"""A model as a few lines of text, which is its `repr`."""

from itertools import islice

import numpy as np

from pdgl.dsl.arcs import Arc, fixed
from pdgl.dsl.data import Data
from pdgl.dsl.layout import Layout
from pdgl.ir.arrays import Ints
from pdgl.ir.errors import listed

_ARCS_SHOWN = 20


def listing(layout: Layout) -> str:
    arcs = layout.arcs
    lines = [_line(arc, layout) for arc in islice(arcs.values(), _ARCS_SHOWN)]
    if len(arcs) > _ARCS_SHOWN:
        lines.append(f"… and {len(arcs) - _ARCS_SHOWN:,} more arcs")
    gamma = "" if layout.gamma is None else f"gamma={layout.gamma:g},"
    return f"PDG({gamma}" + "".join(f"\n  {line}" for line in lines) + "\n)"


def _line(arc: Arc, layout: Layout) -> str:
    """The arc's first member, as in `X >> p(beta=2) >> Y`."""
    text = f"{arc.name}{_confidences(arc)} >> {_end(arc.targets[0], layout)}"
    if arc.sources.size and not isinstance(arc.cpd, Data):
        text = f"{_end(arc.sources[0], layout)} >> {text}"
    if len(arc.slots) > 1:
        text += f"  (and {len(arc.slots) - 1:,} like it)"
    return text


def _confidences(arc: Arc) -> str:
    """Those that are not the cpd's defaults."""
    stated = []
    for role, value, usual in (
        ("beta", fixed(arc.beta), arc.cpd.default_beta),
        ("alpha", fixed(arc.alpha), arc.cpd.default_alpha),
    ):
        if np.any(value != usual):
            stated.append(f"{role}={value:g}" if isinstance(value, float) else f"{role}=…")
    return f"({', '.join(stated)})" if stated else ""


def _end(positions: Ints, layout: Layout) -> str:
    names = listed(layout.variables[v].name for v in positions)
    return names if len(positions) == 1 else f"({names})"
