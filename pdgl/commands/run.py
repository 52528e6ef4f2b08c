"""`pdgl run`."""

import argparse
from typing import TYPE_CHECKING, Any

from pdgl import formats
from pdgl.commands.inputs import add_sampling, arcs_matching, read, repeated, solved
from pdgl.commands.outcomes import Status, note
from pdgl.ir import Error, Guide, LimitError, Model
from pdgl.ir.errors import listed
from pdgl.show.progress import progress_bar

if TYPE_CHECKING:
    from pdgl import PDG
    from pdgl.engines import Solution

EXAMPLE = "pdgl run examples/smoking.pdgl --control study -o resolved.pdgl"


def add_options(parser: argparse.ArgumentParser) -> None:
    add_control(parser)
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="save the result, as .pdgl or as a network"
    )
    add_checkpoint(parser)
    add_sampling(parser)


def add_control(parser: argparse.ArgumentParser) -> None:
    repeated(parser, "--control", "ARC", "fully control this arc; may be a glob, and repeated")
    parser.add_argument("--steps", type=int, metavar="N", help="take at most this many steps")


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="save the run here as it goes, and go on from it"
    )
    parser.add_argument(
        "--checkpoint-every", type=float, metavar="SECONDS", help="how often; by default 10 or more"
    )


def main(options: argparse.Namespace) -> Status:
    """Resolve the conflict by the file's schedule, or by full control of the arcs named."""
    model = read(options)
    if options.output is not None:
        formats.check_output(options.output, model)
    controlled = controlled_arcs(model, options)
    from pdgl.formats.language.writer import keeps_fit
    from pdgl.show import console
    from pdgl.show.run import changes, moved_params, run_report

    with progress_bar("Running"):
        from pdgl import PDG, Focus, run

        m = PDG.from_ir(model)
        before = solved_whole(model if model.is_tabular else m, options)
        schedule = Focus(control=controlled) if controlled else m.schedule
        kept = {"checkpoint": options.checkpoint, "checkpoint_every": options.checkpoint_every}
        steps = len(run(m, schedule, options.steps, seed=options.seed, **kept))
        resolved = m.to_ir()
        if options.output is not None:
            formats.write(resolved, options.output)
        after = solved_whole(resolved if model.is_tabular else m, options)
    guides = {arc.name: arc.cpd for arc in resolved.arcs if isinstance(arc.cpd, Guide)}
    fitted = [name for name, guide in guides.items() if guide.fit and not keeps_fit(guide)]
    if fitted and options.output is not None:
        note(
            f"A file keeps no guide's fit to formulas, so {listed(fitted)} will load as the "
            f"exact posterior, and {options.output} may check lower than `After`."
        )
    moved, params = changes(model, resolved), moved_params(model, resolved)
    if options.json:
        fields: dict[str, Any] = {"steps": steps}
        for when, solution in {"before": before, "after": after}.items():
            for key, suffix in {"value": "", "kind": "_kind", "stderr": "_stderr"}.items():
                fields[when + suffix] = solution and getattr(solution, key)
        fields["changed"] = {change.arc: change.size for change in moved}
        fields["params"] = {name: new.tolist() for name, (_, new) in params.items()}
        console.show_json(fields)
    else:
        console.show(run_report(before, after, steps, moved, params, options.output))
    return Status.DONE


def controlled_arcs(model: Model, options: argparse.Namespace) -> list[str]:
    """The arcs of --control. With none, the model must have a schedule."""
    if (options.steps or 0) < 0:
        raise Error("--steps must be 0 or more.")
    controlled = arcs_matching(model, options.control)
    if not controlled and not (model.schedule and model.schedule.body):
        raise Error(
            "There is nothing to run. Add a `schedule` to the file, or name the arcs that may "
            f"change with --control. The arcs: {listed(arc.name for arc in model.arcs)}."
        )
    return controlled


def solved_whole(model: "Model | PDG", options: argparse.Namespace) -> "Solution | None":
    """None if the model is too wide. Foci that see only parts of it can still run."""
    try:
        return solved(model, options)
    except LimitError:
        return None
