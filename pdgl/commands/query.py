"""`pdgl query`."""

import argparse
from collections.abc import Sequence
from typing import Any

from pdgl.commands.inputs import read
from pdgl.commands.options import add_budget, add_sampling, repeated
from pdgl.commands.outcomes import Status, note
from pdgl.commands.solving import solved
from pdgl.ir import Error, Model, Variable
from pdgl.ir.errors import listed
from pdgl.show.progress import progress_bar

EXAMPLE = "pdgl query examples/smoking.pdgl --of Smoker --given Cancer=yes"


def add_options(parser: argparse.ArgumentParser) -> None:
    repeated(parser, "--of", "VAR", "a variable or an array (by default, all); may be repeated")
    repeated(parser, "--given", "VAR=STATE", "condition on this; may be repeated")
    add_budget(parser)
    add_sampling(parser)


def main(options: argparse.Namespace) -> Status:
    """Show the marginals of the best compromise."""
    model = read(options)
    asked = [v for name in options.of for v in _variables(model, name)]
    given = _evidence(model, options.given)
    touched = {v for arc in model.arcs for end in (arc.sources, arc.targets) for v in end.flat}
    if idle := [variable.name for i, variable in enumerate(model.variables) if i not in touched]:
        note(f"No arc touches {listed(idle)}, so nothing is believed about them.")
    from pdgl.engines import is_approximate
    from pdgl.show import console, numbers, query

    with progress_bar("Solving"):
        solution = solved(model, options)
        belief = solution.belief()
        found = {v: belief.marginal([v], given) for v in asked} or belief.marginals(given)
        shown = {model.variables[v]: found[v] for v in asked or sorted(found)}
        marginals = {v.name: _described(v, marginal, options.seed) for v, marginal in shown.items()}
    if solution.kind != "certified":
        note(f"These marginals are not exact. The inconsistency is {numbers.verdict(solution)}.")
    elif model.has_reals:
        note("Where a marginal has no closed form, it is estimated from draws.")
    approximate = is_approximate(belief)
    if options.json:
        kind = "local" if belief.local else solution.kind
        console.show_json({"marginals": marginals, "kind": kind, "approximate": approximate})
    else:
        reals = {v.name: marginals.pop(v.name) for v in shown if v.space}
        console.show(query.query_report(marginals, reals, options.given, approximate))
    return Status.DONE


def _described(variable: Variable, marginal: Any, seed: int) -> dict[str, Any]:
    if variable.space is None:
        return dict(zip(variable.states, marginal.tolist(), strict=True))
    from pdgl.dsl.summaries import summary

    return summary(marginal, seed)


def _variables(model: Model, name: str) -> list[int]:
    """The variable called `name`, or else those of the array."""
    names = [variable.name for variable in model.variables]
    members = [i for i, other in enumerate(names) if other.startswith(f"{name}[")]
    return members if members and name not in names else [model.position(name)]


def _evidence(model: Model, pairs: Sequence[str]) -> dict[int, int]:
    names = {variable.name for variable in model.variables}
    given: dict[int, int] = {}
    for pair in pairs:
        # A name or a state may hold an = of its own, as `CO2Report=>=7.5` does.
        if not (splits := [(pair[:i], pair[i + 1 :]) for i, c in enumerate(pair) if c == "="]):
            raise Error(f"--given {pair} needs the form VAR=STATE.")
        name, state = next((split for split in splits if split[0] in names), splits[0])
        variable = model.position(name)
        if model.variables[variable].space:
            raise Error(
                f"--given takes finite variables. To observe {name}, add a file with "
                f"`seen >> {name} = point({state})`."
            )
        position = model.variables[variable].position(state)
        if given.setdefault(variable, position) != position:
            raise Error(f"--given puts {name} in two states. Give one.")
    return given
