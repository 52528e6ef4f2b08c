"""The optimal μ of a model, extended to the variables that presolve stripped.

A product of tables is queried as it stands. Any other model is first solved until μ is still. Its
cliques then become terms of such a product or, under rows of data, one `Shard` for each block.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.gibbs import as_graph
from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.limit import small_gamma
from pdgl.engines.finite.lowering.pieces import Piece
from pdgl.engines.finite.lowering.problem import Problem
from pdgl.engines.finite.memo import Memo
from pdgl.engines.finite.optima import Request, optima
from pdgl.engines.finite.queries.ancestors import GraphBelief
from pdgl.engines.finite.queries.belief import TreeBelief
from pdgl.engines.finite.queries.shards import Shard
from pdgl.engines.finite.solvers.certificate import Optimum
from pdgl.engines.finite.tree.junction import Graph
from pdgl.engines.interface import Belief
from pdgl.ir import LimitError, Model, Rows
from pdgl.ir.arrays import Floats


def settled_problem(
    model: Model, request: Request, whole: bool, memo: Memo | None = None
) -> tuple[Problem, Request]:
    """The problem and request that give μ accurately, at γ = 0 in the limit γ → 0⁺."""
    limit = model.effective_gamma == 0
    if limit:
        model = replace(model, gamma=small_gamma(model))
    return Problem(model, memo, whole), Request(max(request.tol, 1e-8), True, request.seed, limit)


def belief_of(model: Model, request: Request, solved: Problem | None = None) -> Belief:
    """`solved` is the problem that gave the value, which may serve again."""
    if solved is not None and solved.model is model and (graph := as_graph(solved)) is not None:
        return GraphBelief(solved, graph, local=False)
    return _solved_again(model, request)


@shielded()
def _solved_again(model: Model, request: Request) -> Belief:
    with_rows = any(isinstance(arc.cpd, Rows) for arc in model.arcs)
    problem, request = settled_problem(model, request, whole=with_rows)
    if problem.forest.bytes > allowance().memory:
        raise problem.forest.too_wide()
    if (graph := as_graph(problem)) is not None:
        return GraphBelief(problem, graph, local=False)
    if not with_rows:
        ((piece, found),) = _settled(problem, request)
        return GraphBelief(problem, _with_cliques(problem, piece, found), found.lower == -math.inf)
    shards, local = [], False
    for piece, found in _settled(problem, request):
        shards.append(Shard(problem, piece, found.surprise))
        local |= found.lower == -math.inf
    return TreeBelief(problem, shards, problem.forest.present, local)


def _settled(problem: Problem, request: Request) -> Iterator[tuple[Piece, Optimum]]:
    for solved in optima(problem, request):
        if solved is None or not solved[1].settled:
            raise LimitError(
                "The best compromise did not settle, so its probabilities are not known. "
                "State a larger gamma, or bring the confidences closer together."
            )
        yield solved


def _with_cliques(problem: Problem, piece: Piece, found: Optimum) -> Graph:
    """μ = the stripped tables × each clique's μ(entry | group), which is a further term."""
    scopes, tree, seen = problem.terms.scopes, problem.forest.tree, problem.seen
    entry_start = piece.block.layout.entry_start
    log: Floats = np.full(entry_start[-1], -math.inf)
    log[slice(None) if piece.alive is None else piece.alive] = -found.surprise
    both = scopes._replace(
        start=np.append(scopes.start, scopes.start[-1] + tree.scope_start[1:]),
        scope=np.append(scopes.scope, tree.scope),
        sources=np.append(scopes.sources, np.zeros_like(tree.parent)),
        table_start=np.append(scopes.table_start, scopes.table_start[-1] + entry_start[1:]),
        width=np.append(scopes.width, np.diff(entry_start)),
    )
    placed = np.append(problem.stripped, np.ones(len(tree.parent), bool))
    log = np.append(problem.numbers.log, log)
    return Graph(both, log, placed, problem.touched, seen.sizes, seen.fixed)
