"""The fit of a `Guide()` as one tensor of bytes, so that a `state_dict` holds only tensors."""

import io
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl import ir


def pack(guide: ir.Guide) -> Tensor:
    """The tables and factors of the fit. Its observations are the model's own, and stay out."""
    if guide.fit is None:
        return torch.zeros(0, dtype=torch.uint8)
    variables = [
        (v.name, len(v.states) if isinstance(v.states, ir.Numbered) else v.states)
        for v in guide.fit.variables
    ]
    arcs = [arc for arc in guide.fit.arcs if isinstance(arc.cpd, ir.Table | ir.Factor)]
    places = {cpd: i for i, cpd in enumerate(dict.fromkeys(arc.cpd for arc in arcs))}
    cpds = [(isinstance(cpd, ir.Table), _to_tensors(vars(cpd))) for cpd in places]
    fields = [_to_tensors(vars(arc) | {"cpd": places[arc.cpd]}) for arc in arcs]
    stream = io.BytesIO()
    torch.save((variables, cpds, fields, guide.fit.effective_gamma), stream)
    return torch.frombuffer(bytearray(stream.getvalue()), dtype=torch.uint8)


def unpack(packed: Tensor) -> ir.Guide:
    if not packed.numel():
        return ir.Guide()
    stream = io.BytesIO(packed.numpy(force=True).tobytes())
    domains, numbers, fields, gamma = torch.load(stream, weights_only=True)
    variables = tuple(
        ir.Variable(name, ir.Numbered(states) if isinstance(states, int) else states)
        for name, states in domains
    )
    cpds = [(ir.Table if is_table else ir.Factor)(**_to_arrays(n)) for is_table, n in numbers]
    arcs = tuple(ir.Arc(**_to_arrays(arc) | {"cpd": cpds[arc["cpd"]]}) for arc in fields)
    return ir.Guide(ir.Model(variables, arcs, gamma))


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
