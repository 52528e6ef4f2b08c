"""What a file's focus sees and moves, for commands that load no torch."""

import math
from dataclasses import replace

import numpy as np

from pdgl.ir.arrays import Floats
from pdgl.ir.checks import check_arc
from pdgl.ir.cpds import Rows
from pdgl.ir.errors import Error
from pdgl.ir.model import Model
from pdgl.ir.names import matching
from pdgl.ir.schedule import Focus


def in_focus(model: Model, focus: Focus) -> tuple[Model, dict[str, float]]:
    """φ ⊙ model at the focus's γ, and χ for each arc that it controls."""
    names = dict.fromkeys(arc.name for arc in model.arcs)
    weights = {name: w for key, w in focus.attend.items() for name in matching(key, names)}
    arcs = []
    for arc in model.arcs:
        beta, alpha = weights.get(arc.name, focus.rest)
        if beta < 0 and np.any(arc.beta == math.inf):
            raise Error(f"{arc.name} is hard, so its attention cannot be negative. Give it 1 or 0.")
        is_data = isinstance(arc.cpd, Rows)  # Attention leaves the α of data alone.
        if beta or (alpha and not is_data):
            alpha = 1 if is_data else alpha
            arcs.append(replace(arc, beta=_times(arc.beta, beta), alpha=_times(arc.alpha, alpha)))
            check_arc(arcs[-1], model.variables)
    gamma = model.effective_gamma if focus.gamma is None else focus.gamma
    seen = replace(model, arcs=tuple(arcs), gamma=gamma)
    asked = [(matching(key, names), rate) for key, rate in focus.control.items()]
    return seen, control_rates(seen, asked)


def control_rates(seen: Model, asked: list[tuple[list[str], float]]) -> dict[str, float]:
    """χ by arc, from the arcs that each key of a mask names and the rate that it gives them."""
    names = {arc.name for arc in seen.arcs}
    rates: dict[str, float] = {}
    for named, rate in asked:
        if rate and names.isdisjoint(named):
            raise Error(f"The focus controls {named[0]} but does not see it. Attend to it too.")
        rates.update((name, rate) for name in named if name in names)
    return {name: rate for name, rate in rates.items() if rate}


def _times(confidence: float | Floats, weight: float) -> float | Floats:
    """0·inf = 0."""
    with np.errstate(invalid="ignore"):
        product = np.nan_to_num(confidence * weight, nan=0, posinf=math.inf, neginf=-math.inf)
    return product if np.ndim(product) else float(product)
