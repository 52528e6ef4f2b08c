"""Tables and factors as flat arrays: one term for each member of each arc."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdgl.engines.finite.kernel import kernel
from pdgl.engines.finite.layout import Scopes
from pdgl.engines.objective import by_row
from pdgl.ir import Arc, Error, Table
from pdgl.ir.arrays import Bools, Floats, Ints


class Terms:
    """The structure of some arcs. A *place* is a position in the terms' tables, laid end to end;
    a *parameter* is one in the arcs' own arrays, where members may share a slot."""

    def __init__(self, arcs: list[Arc], sizes: Ints) -> None:
        cpds: list[Any] = [arc.cpd for arc in arcs]
        shapes = [
            (*arc.targets.shape, arc.sources.shape[1], cpd.log.size, len(cpd.log))
            for arc, cpd in zip(arcs, cpds, strict=True)
        ]
        members, targets, sources, parameters, slots = np.array(shapes, np.int64).reshape(-1, 5).T
        self.members, self.first_term = members, starts(members)
        self.first_parameter = starts(parameters)
        self.arc = np.repeat(np.arange(len(arcs)), members)
        self.normalised = np.array([isinstance(cpd, Table) for cpd in cpds], bool)[self.arc]

        start = starts((sources + targets)[self.arc])
        owner = np.repeat(np.arange(len(self.arc)), np.diff(start))
        is_source = np.arange(start[-1]) - start[owner] < sources[self.arc][owner]
        scope = np.empty(start[-1], dtype=np.int64)
        scope[is_source] = joined([arc.sources for arc in arcs], np.int64)
        scope[~is_source] = joined([arc.targets for arc in arcs], np.int64)
        width = np.multiply.reduceat(np.where(is_source, 1, sizes[scope]), start[:-1])
        table = (parameters // slots)[self.arc]
        self.scopes = Scopes(start, scope, sources[self.arc], starts(table), width)

        self.term = np.repeat(np.arange(len(self.arc)), table)  # by place
        slot = joined([arc.slots for arc in arcs], np.int64)
        shift = self.first_parameter[self.arc] + slot * table - self.scopes.table_start[:-1]
        self.parameter = np.arange(len(self.term)) + shift[self.term]  # by place

    @cached_property
    def line(self) -> Ints:
        """By place: the first place of its row of the table."""
        places = np.arange(len(self.term))
        return places - (places - self.scopes.table_start[self.term]) % self.scopes.width[self.term]

    def line_sums(self, values: Floats) -> Floats:
        return np.bincount(self.line, values, len(values)).astype(float)[self.line]


@dataclass(frozen=True)
class Numbers:
    """The numbers of some arcs. Confidences that vary by row are in column `column[term]` of
    `row_beta` and `row_alpha`, and the term's own are then NaN."""

    log: Floats  # by place
    claims: Bools | None  # by place
    beta: Floats  # by term
    alpha: Floats
    column: Ints
    row_beta: Floats
    row_alpha: Floats


def numbers(arcs: list[Arc], terms: Terms, rows: int) -> Numbers:
    cpds: list[Any] = [arc.cpd for arc in arcs]
    log = joined([cpd.log for cpd in cpds], np.float64)[terms.parameter]
    beta, alpha = np.full((2, len(arcs)), math.nan)
    plain = [type(arc.beta) is not np.ndarray is not type(arc.alpha) for arc in arcs]
    beta[plain] = [arc.beta for arc, is_plain in zip(arcs, plain, strict=True) if is_plain]
    alpha[plain] = [arc.alpha for arc, is_plain in zip(arcs, plain, strict=True) if is_plain]
    beta, alpha = beta[terms.arc], alpha[terms.arc]

    column = np.full(len(beta), -1)
    row_beta, row_alpha, columns = [np.zeros((rows, 0))], [np.zeros((rows, 0))], 0
    for i in np.flatnonzero(np.logical_not(plain)).tolist():
        arc, own, count = arcs[i], slice(*terms.first_term[i : i + 2]), terms.members[i]
        if by_row(arc):
            if any(
                np.ndim(c) == 2 and np.shape(c)[0] not in (1, rows) for c in (arc.beta, arc.alpha)
            ):
                raise Error(f"{arc.name} has a weight for each row, but not of the data in view.")
            column[own] = columns + np.arange(count)
            columns += count
            row_beta.append(np.broadcast_to(arc.beta, (rows, count)))
            row_alpha.append(np.broadcast_to(arc.alpha, (rows, count)))
        else:
            beta[own], alpha[own] = arc.beta, arc.alpha

    claims = None
    if partial := [i for i, cpd in enumerate(cpds) if getattr(cpd, "claims", None) is not None]:
        claims = np.ones(terms.first_parameter[-1], dtype=bool)
        for i in partial:
            stated = np.repeat(cpds[i].claims.ravel(), cpds[i].log.size // cpds[i].claims.size)
            claims[terms.first_parameter[i] : terms.first_parameter[i + 1]] = stated
        claims = claims[terms.parameter]
    return Numbers(log, claims, beta, alpha, column, np.hstack(row_beta), np.hstack(row_alpha))


@kernel
def strip(scopes: Scopes, free: Bools, pinned: Bools) -> Ints:
    """The terms that can be met at no cost: those that are `free`, and whose targets are not
    `pinned` and are in no term but earlier ones of this list. Last first, they extend any μ."""
    start, scope = scopes.start, scopes.scope
    uses, users = np.full(len(pinned), 0), np.full(len(pinned), 0)
    for t in range(len(free)):
        for v in scope[start[t] : start[t + 1]]:
            uses[v] += 1
            users[v] += t  # so that it names the term once only one is left
    stripped, order, count = np.full(len(free), False), np.full(len(free), 0), 0
    waiting = list(range(len(free)))
    while waiting:
        t = waiting.pop()
        alone = free[t] and not stripped[t]
        for v in scope[start[t] + scopes.sources[t] : start[t + 1]]:
            alone = alone and uses[v] == 1 and not pinned[v]
        if alone:
            stripped[t], order[count] = True, t
            count += 1
            for v in scope[start[t] : start[t + 1]]:
                uses[v] -= 1
                users[v] -= t
                if uses[v] == 1:
                    waiting.append(users[v])
    return order[:count]


def starts(lengths: Ints) -> Ints:
    """Where runs of these lengths begin, and where the last ends."""
    bounds = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def joined(arrays: list[Any], dtype: type) -> Any:
    """The arrays flattened and laid end to end."""
    return np.concatenate(arrays, axis=None, dtype=dtype) if arrays else np.zeros(0, dtype)
