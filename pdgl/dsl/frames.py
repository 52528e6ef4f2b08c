"""A result's numbers as DataFrames, labelled by the names of arcs, variables and states."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from pdgl.dsl.summaries import QUANTILES, summary
from pdgl.ir import Numbered, Variable
from pdgl.ir.arrays import Floats
from pdgl.ir.names import member_name


def blame_frame(columns: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    """The most blamed arc comes first. A column that no arc has is left out."""
    blame = columns["blame"]
    arcs = pd.Index(sorted(blame, key=lambda name: -blame[name]), name="arc")
    kept = {title: column for title, column in columns.items() if column or column is blame}
    return pd.DataFrame(kept, index=arcs, dtype=float)


def joint_frame(variables: Sequence[Variable], probs: Floats, conditions: int) -> pd.DataFrame:
    """Conditional on the first few variables, and so NaN where those have probability 0."""
    if conditions:
        totals = probs.sum(tuple(range(conditions, probs.ndim)), keepdims=True)
        probs = np.divide(probs, totals, out=np.full(probs.shape, np.nan), where=totals > 0)
    levels, names = list(map(_states, variables)), [variable.name for variable in variables]
    # Levels in the variables' own order, which `unstack` then keeps.
    index = pd.MultiIndex(levels, np.indices(probs.shape).reshape(probs.ndim, -1), names=names)
    flat = index if len(levels) > 1 else index.get_level_values(0)
    return pd.DataFrame({"probability": probs.ravel()}, index=flat)


def marginals_frame(marginals: Mapping[Variable, Any], seed: int) -> pd.DataFrame:
    """A row for each state of a finite variable, and for each number of a real one."""
    names, states, rows = [], [], []
    for variable, marginal in marginals.items():
        if variable.space is None:
            names += [variable.name] * len(variable.states)
            states += list(_states(variable))
            rows += [{"probability": p} for p in marginal.tolist()]
            continue
        found = summary(marginal, seed)
        mean, std = np.array(found["mean"]), np.array(found["std"])
        levels = (f"{level:.0%}" for level in QUANTILES)
        quantiles = dict(zip(levels, found.get("quantiles", {}).values(), strict=False))
        for place in np.ndindex(mean.shape):
            names.append(member_name(variable.name, place) if place else variable.name)
            states.append("")
            rows.append({"mean": mean[place], "std": std[place], **quantiles})
    index = pd.MultiIndex.from_arrays([names, states], names=["variable", "state"])
    frame = pd.DataFrame(rows, index=index)
    return frame if "probability" in frame else frame.droplevel("state")


def sample_frame(draws: Mapping[Variable, Tensor]) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for variable, tensor in draws.items():
        values = tensor.numpy(force=True)
        if variable.space is None:
            columns[variable.name] = pd.Categorical.from_codes(values, _states(variable))
            continue
        for place in np.ndindex(values.shape[1:]):
            columns[member_name(variable.name, place) if place else variable.name] = values[
                :, *place
            ]
    return pd.DataFrame(columns)


def _states(variable: Variable) -> Sequence[str | int]:
    states = variable.states
    return range(len(states)) if isinstance(states, Numbered) else states
