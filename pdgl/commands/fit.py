"""`pdgl fit`."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from pdgl import formats
from pdgl.commands.inputs import read
from pdgl.commands.options import add_checkpoint
from pdgl.commands.outcomes import Status
from pdgl.formats.stacking import unbatched
from pdgl.ir import Cpd, Error, Model, Rows, Table
from pdgl.show.progress import progress_bar

_PASSED = "prior", "restarts", "seed", "steps", "checkpoint", "checkpoint_every"

EXAMPLE = "pdgl fit examples/clinic.pdgl --prior 2 -o fitted.pdgl"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="OUT", help="save the fitted network")
    for flag, kind, about in (
        ("--prior", float, "count each row of the present tables as N records"),
        ("--restarts", int, "also try N random starts (by default, 10 if a variable is hidden)"),
        ("--steps", int, "take at most N steps from each start"),
    ):
        parser.add_argument(flag, type=kind, metavar="N", help=about, default=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the random starts")
    add_checkpoint(parser)


def main(options: argparse.Namespace) -> Status:
    """Fit a network's tables to data by maximum likelihood, cells missing or not."""
    if options.gamma not in (None, 1):
        raise Error("fit scores the likelihood, which is gamma 1. Leave out --gamma.")
    options.gamma = None  # The file's own is saved.
    if options.output is not None:
        formats.check_output(options.output)
    model = read(options)
    if options.output is not None:
        formats.check_output(options.output, _without_data(_claiming(model)))
    from pdgl.show import console
    from pdgl.show.changes import changes
    from pdgl.show.fit import fit_report, row_names

    with progress_bar("Fitting"):
        from pdgl import PDG
        from pdgl.algorithms.fit import fit

        given = {key: vars(options)[key] for key in _PASSED if key in options}
        m = PDG.from_ir(unbatched(_claiming(model)))
        found = fit(m, **given)
    fitted = _refitted(model, m.to_ir(), found.unreached)
    if options.output is not None:
        formats.write(_without_data(fitted), options.output)
    moved = changes(model, fitted)
    unreached = row_names(model, found.unreached)
    fields: dict[str, Any] = found._asdict() | {"unreached": unreached}
    if options.json:
        console.show_json(fields | {"changed": {change.arc: change.size for change in moved}})
    else:
        console.show(fit_report(fields, moved, options.output))
    return Status.DONE


def _claiming(model: Model) -> Model:
    """`model`, where every row of a soft table makes a claim."""
    soft = (arc for arc in model.arcs if np.all(arc.beta < np.inf))
    tables = (arc.cpd for arc in soft if isinstance(arc.cpd, Table))
    return _with_cpds(model, {table: replace(table, claims=None) for table in tables})


def _refitted(model: Model, fitted: Model, unreached: Mapping[str, Sequence[int]]) -> Model:
    """`model` with the fitted numbers. A row that made no claim makes one if data reached it."""
    tables: dict[Cpd, Cpd] = {}
    for arc, new in zip(model.arcs, fitted.arcs, strict=True):
        if isinstance(arc.cpd, Table) and isinstance(new.cpd, Table) and arc.cpd not in tables:
            claims, rows = None, list(unreached.get(arc.name, ()))
            if arc.cpd.claims is not None and not arc.cpd.claims.flat[rows].all():
                claims = np.ones_like(arc.cpd.claims)
                claims.flat[rows] = arc.cpd.claims.flat[rows]
            tables[arc.cpd] = replace(arc.cpd, log=new.cpd.log, claims=claims)
    return _with_cpds(model, tables)


def _with_cpds(model: Model, new: Mapping[Cpd, Cpd]) -> Model:
    return replace(model, arcs=tuple(replace(a, cpd=new.get(a.cpd, a.cpd)) for a in model.arcs))


def _without_data(model: Model) -> Model:
    """Data stays only where a focus of the model names it."""
    foci = model.schedule.foci if model.schedule else ()
    named = {name for focus in foci for name in focus.attend}
    gone = [arc for arc in model.arcs if isinstance(arc.cpd, Rows) and arc.name not in named]
    arcs = [arc for arc in model.arcs if arc not in gone]
    kept = np.ones(len(model.variables), dtype=bool)
    kept[[arc.sources[0, 0] for arc in gone]] = False
    for arc in arcs:
        kept[arc.sources] = kept[arc.targets] = True
    place = kept.cumsum() - 1
    return replace(
        model,
        variables=tuple(compress(model.variables, kept)),
        arcs=tuple(replace(a, sources=place[a.sources], targets=place[a.targets]) for a in arcs),
    )
