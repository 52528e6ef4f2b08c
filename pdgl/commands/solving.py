"""The solves and the run that several commands share, as their options ask for them."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pdgl import formats
from pdgl.commands.outcomes import note
from pdgl.formats.stacking import unbatched
from pdgl.ir import LimitError, Model
from pdgl.show.limits import MOST_ARCS_FOR_SUSPECTS

if TYPE_CHECKING:
    from pdgl import PDG
    from pdgl.engines import Solution
    from pdgl.show.changes import Run
    from pdgl.show.findings import Findings


def solved(model: "Model | PDG", options: argparse.Namespace) -> "Solution":
    """Over all the rows of data. Only a model with reals or formulas needs torch."""
    if not isinstance(model, Model) and model.layout.batches:
        model = model.to_ir()
    if isinstance(model, Model):
        model = unbatched(model)
    limits = {key: getattr(options, key) for key in ("seconds", "memory") if key in options}
    if isinstance(model, Model) and model.is_tabular:
        from pdgl.engines import Budget, plan, solve, solve_within

        if not limits:
            return solve(model)
        return solve_within(Budget.checked(**limits), plan(model), model)
    from pdgl import PDG, inconsistency

    raised = PDG.from_ir(model) if isinstance(model, Model) else model
    return inconsistency(raised, seed=options.seed, samples=options.samples, **limits).solution


def solved_whole(model: "Model | PDG", options: argparse.Namespace) -> "Solution | None":
    """None if the model is too wide. Foci that see only parts of it can still run."""
    try:
        return solved(model, options)
    except LimitError:
        return None


def examined(model: Model, options: argparse.Namespace, most: float | None = None) -> "Findings":
    """Test the tables against the data, and solve well enough to compare the value with `most`."""
    from pdgl.engines import imputation, is_approximate, significance
    from pdgl.show.findings import Findings

    is_gappy = model.is_tabular and imputation.has_many_missing_cells(model)
    seek = options.suspects
    if seek is None:
        seek = (
            len(model.arcs) <= MOST_ARCS_FOR_SUSPECTS and not is_gappy and options.seconds is None
        )
    if options.suspects and model.has_reals:
        note("Suspects are not sought where there are real variables.")
    audit = significance.audit(model, options.seed)
    solution = (is_gappy and not seek and _imputed(model, options, most)) or solved(model, options)
    if options.suspects and is_approximate(solution):
        note("Suspects need exact solves, and this model got only bounds.")
    return Findings(solution, audit, seek)


def _imputed(model: Model, options: argparse.Namespace, most: float | None) -> "Solution | None":
    """A quick bracket, where γ is 0 only by default, and no option asks for more."""
    from pdgl.engines.budget import TooWideError
    from pdgl.engines.imputation import imputed

    found = None
    if model.gamma is options.seconds is options.memory is None:
        with suppress(TooWideError):
            found = imputed(model)
    if found is None or (most is not None and found.lower <= most < found.upper):
        return None
    if found.kind == "bracket":
        note(
            "Many cells are missing, so the value is only bounded; the p-values are not affected. "
            "--gamma 0 solves exactly, which can take long."
        )
    return found


def resolved(
    model: Model, controlled: Sequence[str], options: argparse.Namespace, output: str | None = None
) -> "Run":
    """Take full control of some arcs, or with none follow the schedule. The result goes to `output`
    before it is solved, which can take long."""
    from pdgl import PDG, Focus, run
    from pdgl.show.changes import Run, changes, moved_params

    m = PDG.from_ir(model)
    schedule = Focus(control=controlled) if controlled else m.schedule
    kept: dict[str, Any] = {
        key: vars(options).get(key) for key in ("checkpoint", "checkpoint_every")
    }
    trace = run(m, schedule, options.steps, seed=options.seed, **kept)
    revised = m.to_ir()
    if output is not None:
        formats.write(revised, output)
    after = solved_whole(revised if model.is_tabular else m, options)
    moved, params = changes(model, revised), moved_params(model, revised)
    return Run(revised, after, moved, trace.values, trace.foci, params)
