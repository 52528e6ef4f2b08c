"""Tables and factors as flat arrays: one term for each member of each arc."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdgl.engines.finite.tree.layout import Scopes
from pdgl.engines.interface import MEMORY
from pdgl.engines.kernel import kernel
from pdgl.engines.objective import by_row
from pdgl.ir import Arc, Error, LimitError, Table
from pdgl.ir.arrays import Bools, Floats, Ints

_BYTES_PER_PLACE = 100


class Terms:
    """The structure of some arcs. A *place* is a position in the terms' tables, laid end to end;
    a *parameter* is one in the arcs' own arrays, where members may share a slot."""

    def __init__(self, arcs: list[Arc], sizes: Ints) -> None:
        cpds: list[Any] = [arc.cpd for arc in arcs]
        shapes = [
            (*arc.targets.shape, arc.sources.shape[1], cpd.log.size, len(cpd.log))
            for arc, cpd in zip(arcs, cpds, strict=True)
        ]
        _check_size(arcs, [members * (size // slots) for members, _, _, size, slots in shapes])
        ends = [end for arc in arcs for end in (arc.sources, arc.targets, arc.slots)]
        shape = np.array(shapes, np.int64).reshape(-1, 5)
        self.first_term, self.first_parameter, self.arc, self.scopes, self.term, self.parameter = (
            _list_terms(shape, joined(ends, np.int64), sizes)
        )
        self.members = shape[:, 0]
        self.normalised = np.array([type(cpd) is Table for cpd in cpds], bool)[self.arc]

    @cached_property
    def line(self) -> Ints:
        """By place: the first place of its row of the table."""
        places = np.arange(len(self.term))
        return places - (places - self.scopes.table_start[self.term]) % self.scopes.width[self.term]

    def line_sums(self, values: Floats) -> Floats:
        return np.bincount(self.line, values, len(values)).astype(float)[self.line]


def _check_size(arcs: list[Arc], places: list[int]) -> None:
    if sum(places) * _BYTES_PER_PLACE > MEMORY:
        largest = arcs[places.index(max(places))]
        raise LimitError(
            f"The model is too large to solve in {MEMORY / 2**30:g} GiB: its arcs hold "
            f"{sum(places):,} numbers, counting each member of a family, and {largest.name} holds "
            "the most. Attend to fewer arcs, or use variables with fewer states."
        )


@kernel
def _list_terms(
    shape: Ints, ends: Ints, sizes: Ints
) -> tuple[Ints, Ints, Ints, Scopes, Ints, Ints]:
    """Each arc has a row of `shape`, and its sources, targets and slots in turn in `ends`.

    Gives each arc's first term and first parameter, each term's arc, the scopes, and each place's
    term and parameter.
    """
    first_term, first_parameter = np.full(len(shape) + 1, 0), np.full(len(shape) + 1, 0)
    places = 0
    for a in range(len(shape)):
        members, _, _, parameters, slots = shape[a]
        first_term[a + 1] = first_term[a] + members
        first_parameter[a + 1] = first_parameter[a] + parameters
        places += members * (parameters // slots)
    terms = first_term[-1]
    start, table_start = np.full(terms + 1, 0), np.full(terms + 1, 0)
    arc, given, width = np.full(terms, 0), np.full(terms, 0), np.full(terms, 1)
    scope, term, parameter = np.full(len(ends) - terms, 0), np.full(places, 0), np.full(places, 0)
    at = 0
    for a in range(len(shape)):
        members, targets, sources, parameters, slots = shape[a]
        table = parameters // slots
        for m in range(members):
            t = first_term[a] + m
            arc[t], given[t] = a, sources
            start[t + 1], table_start[t + 1] = start[t] + sources + targets, table_start[t] + table
            for j in range(sources):
                scope[start[t] + j] = ends[at + m * sources + j]
            for j in range(targets):
                scope[start[t] + sources + j] = v = ends[at + members * sources + m * targets + j]
                width[t] *= sizes[v]
            first = first_parameter[a] + table * ends[at + members * (sources + targets) + m]
            for j in range(table):
                term[table_start[t] + j], parameter[table_start[t] + j] = t, first + j
        at += members * (sources + targets + 1)
    scopes = Scopes(start, scope, given, table_start, width)
    return first_term, first_parameter, arc, scopes, term, parameter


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
    betas, alphas, varied = [arc.beta for arc in arcs], [arc.alpha for arc in arcs], []
    if np.ndarray in map(type, betas + alphas):
        varied = [i for i, a in enumerate(arcs) if np.ndarray in (type(a.beta), type(a.alpha))]
    for i in varied:
        betas[i] = alphas[i] = math.nan
    beta, alpha = np.array(betas, dtype=float)[terms.arc], np.array(alphas, dtype=float)[terms.arc]

    column = np.full(len(beta), -1)
    row_beta, row_alpha, columns = [np.zeros((rows, 0))], [np.zeros((rows, 0))], 0
    for i in varied:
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
            made = np.repeat(cpds[i].claims.ravel(), cpds[i].log.size // cpds[i].claims.size)
            claims[terms.first_parameter[i] : terms.first_parameter[i + 1]] = made
        claims = claims[terms.parameter]
    if columns:
        row_beta, row_alpha = [np.hstack(row_beta)], [np.hstack(row_alpha)]
    return Numbers(log, claims, beta, alpha, column, row_beta[0], row_alpha[0])


def joined(arrays: list[Any], dtype: type) -> Any:
    """The arrays flattened and laid end to end."""
    return np.concatenate(arrays, axis=None, dtype=dtype) if arrays else np.zeros(0, dtype)
