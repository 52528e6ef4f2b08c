"""Write docs/api.md from the signatures and docstrings. It is committed, for a git host to show."""

import doctest
import inspect
from operator import attrgetter
from pathlib import Path

import pdgl
import pdgl.pyro

PAGE = Path(__file__).resolve().parents[1] / "api.md"
PREAMBLE = """\
<!-- `make docs` writes this page from the docstrings. Edit those, or docs/tooling/api.py. -->

# The API

Every name here is imported from `pdgl`, unless its heading shows another module. The
[gallery](gallery.md) has the algorithms in `pdgl.algorithms`. All other names are internal.
"""

# A section's title, the page that explains it, and its names.
SECTIONS = [
    ("Variables", "python.md#variables", "Var Real"),
    ("Cpds", "python.md#cpds", "Table Factor Gaussian cpd deterministic factor Guide hard"),
    ("Observations", "python.md#data", "Point Data Points"),
    ("Models", "python.md#arcs-and-sums", "PDG model independent explicit Potential"),
    ("Results", "python.md#results", "inconsistency Result explain"),
    (
        "Resolving",
        "scheduler.md",
        "run Focus focus cycle shuffle together RunningAverage Step Trace",
    ),
    ("Files", "files.md", "load loads save"),
    ("Pyro", "pyro.md", "from_pyro to_pyro pyro.params"),
    (
        "pgmpy and pyAgrum",
        "networks.md#pgmpy-and-pyagrum",
        "from_pgmpy to_pgmpy from_pyagrum to_pyagrum",
    ),
    ("Errors", "command-line.md#exit-status", "Error LimitError InfiniteError"),
]

# What users call on each class. Its other attributes serve the rest of the package.
MEMBERS = {
    "Var": "array",
    "Table": "random probs weighted",
    "Factor": "values",
    "Gaussian": "mean std cov weights",
    "Guide": "reset",
    "Point": "value",
    "Data": "advance",
    "PDG": "gamma variables arcs schedule factors to_ir from_ir",
    "Result": " ".join(name for name in vars(pdgl.Result) if name[0] != "_" and name != "solution"),
    "RunningAverage": "counts",
    "Step": "blame is_noisy",
    "Trace": "to_frame plot",
}


def call(name, function):
    """The signature as one would type it: with its defaults, and without `self` or types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}".replace("=Ellipsis", "=...")


def described(thing):
    """A docstring as Markdown, with its examples fenced."""
    paragraphs = inspect.getdoc(thing).split("\n\n") if inspect.getdoc(thing) else []
    is_example = doctest.DocTestParser().get_examples
    return [f"```pycon\n{text}\n```" if is_example(text) else text for text in paragraphs]


def entry(name):
    thing = attrgetter(name)(pdgl)
    shown = f"pdgl.{name}" if "." in name else name
    parts = [f"### {'class ' * inspect.isclass(thing)}`{shown}`"]
    if not (inspect.isclass(thing) and issubclass(thing, Exception)):
        parts.append(f"`{call(thing.__name__, thing)}`")
    parts += described(thing)
    rows = []
    for member_name in MEMBERS.get(name, "").split():
        member = getattr(thing, member_name)
        form = call(member_name, member) if callable(member) else member_name
        words = " ".join(text for text in described(member) if not text.startswith("```"))
        rows.append(f"- `{form}`: {' '.join(words.split())}")
    return "\n\n".join([*parts, "\n".join(rows)]).strip()


def page():
    parts = [PREAMBLE.strip()]
    for title, guide, names in SECTIONS:
        parts += [f"## {title}", f"See [the manual]({guide}).", *map(entry, names.split())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
