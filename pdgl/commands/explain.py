"""`pdgl explain`."""

import argparse
from dataclasses import asdict

from pdgl.commands.inputs import focused, read
from pdgl.commands.outcomes import Status

EXAMPLE = "pdgl explain examples/doses.pdgl --focus fit"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--focus", metavar="NAME", help="the loss of this focus of the files")
    parser.add_argument("--latex", action="store_true", help="print LaTeX in place of text")


def main(options: argparse.Namespace) -> Status:
    """Show the loss that the model implies, and how it follows."""
    model, control = focused(read(options), options)
    from pdgl.engines import plan
    from pdgl.show import console
    from pdgl.show.explain import Explanation

    if model.is_tabular:
        derivation = plan(model).derivation(model)
    else:
        from pdgl import PDG, Focus, explain

        derivation = explain(PDG.from_ir(model), Focus(control=control)).derivation
    found = Explanation.of(model, derivation, control)
    if options.json:
        fields = {"text": found.text, "latex": found.latex, "control": control}
        console.show_json(fields | asdict(derivation))
    else:
        console.show([found.latex if options.latex else found.text])
    return Status.DONE
