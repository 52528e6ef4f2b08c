"""The fit of a `Guide()` as one tensor of bytes, so that a `state_dict` holds only tensors."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl import ir

Restore = Callable[[str, dict[str, Any], Tensor], ir.Cpd | None]
"""An arc's name, its cpd's state and its members' slots → that cpd as it was, if it is known."""


def pack(guide: ir.Guide) -> Tensor:
    """The fit's tables, and the states of its functions. Observations are the model's own."""
    if guide.fit is None:
        return torch.zeros(0, dtype=torch.uint8)
    variables = [
        (
            v.name,
            len(v.states) if isinstance(v.states, ir.Numbered) else v.states,
            v.space and (v.space.shape, v.space.support, v.space.shared),
        )
        for v in guide.fit.variables
    ]
    arcs = [a for a in guide.fit.arcs if isinstance(a.cpd, ir.Table | ir.Factor | ir.Computed)]
    firsts = {arc.cpd: arc for arc in reversed(arcs)}
    places = {cpd: i for i, cpd in enumerate(firsts)}
    fields = [_to_tensors(vars(arc) | {"cpd": places[arc.cpd]}) for arc in arcs]
    stream = io.BytesIO()
    cpds = [_packed(arc) for arc in firsts.values()]
    torch.save((variables, cpds, fields, guide.fit.effective_gamma), stream)
    return torch.frombuffer(bytearray(stream.getvalue()), dtype=torch.uint8)


def unpack(packed: Tensor, restore: Restore | None = None) -> ir.Guide:
    """A fit with a function that `restore` cannot give back leaves the guide exact."""
    if not packed.numel():
        return ir.Guide()
    stream = io.BytesIO(packed.numpy(force=True).tobytes())
    domains, numbers, fields, gamma = torch.load(stream, "cpu", weights_only=True)
    cpds = [
        restore and restore(*n)
        if is_table is None
        else (ir.Table if is_table else ir.Factor)(**_to_arrays(n))
        for is_table, n in numbers
    ]
    if None in cpds:
        return ir.Guide()
    arcs = tuple(ir.Arc(**_to_arrays(arc) | {"cpd": cpds[arc["cpd"]]}) for arc in fields)
    return ir.Guide(ir.Model(tuple(_variable(*domain) for domain in domains), arcs, gamma))


def _packed(arc: ir.Arc) -> tuple[bool | None, Any]:
    if not isinstance(arc.cpd, ir.Computed):
        return isinstance(arc.cpd, ir.Table), _to_tensors(vars(arc.cpd))
    lowered: Any = arc.cpd.function
    return None, (arc.name, dict(lowered.cpd.state_dict()), torch.tensor(lowered.slots))


def _variable(name: str, states: Any, space: Any = None) -> ir.Variable:
    states = ir.Numbered(states) if isinstance(states, int) else states
    return ir.Variable(name, states, space and ir.Space(*space))


def _to_tensors(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: torch.from_numpy(np.array(value))
        if isinstance(value, np.ndarray | np.generic)
        else value
        for key, value in fields.items()
    }


def _to_arrays(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value.numpy()[()] if isinstance(value, Tensor) else value
        for key, value in fields.items()
    }
