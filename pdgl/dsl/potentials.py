"""A finite model as a factor graph, where it is one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdgl import ir
from pdgl.dsl.variables import Var
from pdgl.engines.objective import times
from pdgl.ir import Error
from pdgl.ir.arrays import Floats


class Potential(NamedTuple):
    """One factor of a product. `log` has an axis for each variable, and is −inf at a zero."""

    name: str
    variables: tuple[Var, ...]
    log: Tensor


def potentials(arc: ir.Arc, variables: Sequence[Var]) -> Iterator[Potential]:
    """What `arc` multiplies the distribution by at γ = 1: for each member, or observed variable."""
    scopes = arc.scopes
    logs: list[Floats] | Floats
    if isinstance(arc.cpd, ir.Point) and not arc.cpd.reals:
        scopes = scopes.T
        observed = zip(scopes[:, 0], arc.cpd.states, strict=True)
        logs = [np.where(np.arange(len(variables[v].states)) == s, 0, -np.inf) for v, s in observed]
    elif isinstance(arc.cpd, ir.Table | ir.Factor):
        logs = _claimed(arc.cpd)[arc.slots]
    else:
        raise Error(f"{arc.name} is not a table, a factor or a finite point, so it is no factor.")
    names = [f"{arc.name}[{i}]" for i in range(len(logs))] if len(logs) > 1 else [arc.name]
    betas, alphas = (np.broadcast_to(c, len(logs)) for c in (arc.beta, arc.alpha))
    for member in np.flatnonzero((betas != 1) | (alphas != 1)).tolist():
        name, log, beta, alpha = names[member], logs[member], betas[member], alphas[member]
        is_certain = not isinstance(arc.cpd, ir.Factor) and ((log == 0) | (log == -np.inf)).all()
        if not (is_certain and beta > 0):
            if beta != alpha:
                raise Error(
                    f"{name} has beta={beta:g} and alpha={alpha:g}, so the model is not a product "
                    "of factors. Make them equal. To state a likelihood, use a Factor."
                )
            if beta < 0 and np.isinf(log).any():
                raise Error(f"{name} is disbelieved and holds a zero, so its factor is infinite.")
            logs[member] = times(np.full(log.shape, beta), log)
    for name, scope, log in zip(names, scopes.tolist(), logs, strict=True):
        yield Potential(name, tuple([variables[v] for v in scope]), torch.from_numpy(log))


def _claimed(cpd: ir.Table | ir.Factor) -> Floats:
    """The logs, with 0 throughout a row that makes no claim."""
    if isinstance(cpd, ir.Factor) or cpd.claims is None:
        return cpd.log
    claims = cpd.claims.reshape(cpd.claims.shape + (1,) * (cpd.log.ndim - cpd.claims.ndim))
    return np.where(claims, cpd.log, 0.0)
