"""`inconsistency`: attend, lower and solve, with no control."""

import copy
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch

from pdgl.dsl.arcs import Arc
from pdgl.dsl.arguments import checked_gamma, checked_seed, is_count
from pdgl.dsl.attention import attended
from pdgl.dsl.bridge import differentiable, value_of
from pdgl.dsl.cpds import Guide
from pdgl.dsl.foci import Keys, as_mask
from pdgl.dsl.layout import Layout
from pdgl.dsl.pdg import PDG, as_model
from pdgl.dsl.rereading import lower_again
from pdgl.dsl.result import Result
from pdgl.dsl.selection import Selection, is_whole
from pdgl.engines import (
    TOLERANCE,
    Budget,
    Sampling,
    solve_within,
)
from pdgl.engines.objective import by_row
from pdgl.ir import Error


def inconsistency(
    model: PDG,
    gamma: float | None = None,
    *,
    attend: Keys | None = None,
    tol: float = TOLERANCE,
    engine: str | None = None,
    seed: int | None = None,
    samples: int | None = None,
    seconds: float | None = None,
    memory: float | str | None = None,
) -> Result:
    """The least, over joint distributions μ, of

        F(μ) = Σ β·KL(μ(T|S) ‖ p(T|S)) + γ·(Σ α·H(T|S) − H(all)),   in nats.

    `attend` is a mask, as in `Focus`. The solve stops at upper − lower ≤ tol·max(1, |value|).
    `seed` sets all draws, and the starting points where F is not convex. A model with hidden reals,
    unless it is linear-Gaussian, gets an upper bound, from `samples` draws for each row once its
    automatic guides are fitted.

    A model of tables that does not fit in `seconds` and `memory` (bytes, or as in "2GB") gets a
    proven bracket, and a result that is `approximate`. By default an exact solve may take 4 GiB
    and as long as it needs, and a bracket takes 10 seconds.

    >>> from pdgl import Table, Var
    >>> r = inconsistency(Table([0.9, 0.1]) >> Var("X", 2) << Table([0.2, 0.8]))
    >>> round(r.value.item(), 4), r.kind
    (0.6931, 'certified')
    """
    if torch.is_inference_mode_enabled():  # Fitting a guide needs gradients.
        with torch.inference_mode(False), torch.no_grad():
            options: Any = {"tol": tol, "engine": engine, "seed": seed, "samples": samples}
            options |= {"seconds": seconds, "memory": memory}
            return inconsistency(model, gamma, attend=attend, **options)
    layout = as_model(model).layout
    if not (isinstance(tol, Real) and 0 < float(tol) < math.inf):
        raise Error(f"tol must be a finite number above 0, not {tol!r}.")
    if engine is not None and not isinstance(engine, str):
        raise Error(f"engine must be the name of one, such as 'finite', not {engine!r}.")
    if samples is not None and not is_count(samples):
        raise Error(f"samples must be a number of draws, 1 or more, not {samples!r}.")
    seed, budget = checked_seed(seed), Budget.checked(seconds, memory)
    gamma = layout.resolved_gamma(checked_gamma(gamma))
    arcs = attended(layout, None if attend is None else as_mask(attend), gamma)
    whole = attend is None or is_whole(arcs, layout)
    all_rows = needs_all_rows(arcs, layout)
    selection = Selection(arcs, gamma, layout, layout, whole, batched=not all_rows)
    lowered = lower_again(selection) if attend is None else selection.lower()
    live = differentiable(selection.arcs)
    plan = selection.plan(lowered, engine)
    # A gradient is a statistic of μ, which the bracket alone places only to √tol.
    guides = copy.deepcopy(model.guides) if model.guides else {}
    refit = not (all_rows and any(batch.is_loaded for batch in layout.batches.values()))
    sampling = Sampling("report", samples, seed, guides, refit=refit)
    solution = solve_within(
        budget, plan, lowered, float(tol), precise=bool(live), seed=seed or 0, sampling=sampling
    )
    return Result(value_of(solution, selection.arcs, live), solution, selection, seed)


def needs_all_rows(arcs: Sequence[Arc], layout: Layout) -> bool:
    """A guide for a shared variable would fit one batch as though all the rows were like it."""
    if not layout.batches or any(by_row(arc.lower()) for arc in arcs):
        return False
    touched = {v for arc in arcs for end in (arc.sources, arc.targets) for v in end.flat}
    given = (arc for arc in arcs if arc.is_hard and not isinstance(arc.cpd, Guide))
    loose = touched.difference(*(arc.targets.flat for arc in given))
    return any((space := layout.variables[v].space) and space.shared for v in loose)
