"""`pdgl convert`."""

import argparse

from pdgl import formats
from pdgl.commands.inputs import read
from pdgl.commands.outcomes import Status
from pdgl.formats.source import counted
from pdgl.formats.writing import EXTENSIONS

EXAMPLE = "pdgl convert examples/weather.pdgl --flatten -o weather.uai"


def add_options(parser: argparse.ArgumentParser) -> None:
    about = f"the file to write: {', '.join(EXTENSIONS)}, gzipped or not"
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help=about)
    about = "in a network's file, leave out the schedule and copy each tied table"
    parser.add_argument("--flatten", action="store_true", help=about)


def main(options: argparse.Namespace) -> Status:
    """Save the model in another format."""
    from pdgl.show import console

    formats.check_output(options.output)
    model = read(options)
    written = list(map(str, formats.write(model, options.output, flatten=options.flatten)))
    if options.json:
        console.show_json({"files": written})
    else:
        saved = f"Saved {counted(len(model.arcs), 'arc')} to {' and '.join(written)}."
        console.show([console.prose(saved)])
    return Status.DONE
