"""Write docs/api.md from the signatures and docstrings. It is committed, for a git host to show."""

import inspect
import pkgutil
import re
from pathlib import Path

import pdgl

PAGE = Path(__file__).resolve().parents[1] / "api.md"
PREAMBLE = """\
# The API

<!-- `make docs` writes this page from the docstrings. Edit those, or docs/tooling/api.py. -->

Import each name from `pdgl`, unless its entry shows another module. A class with no signature is
one that pdgl gives you, and that you need not import or call."""

ALGORITHMS = """
    fit:fit em:em em:online_em em:mixture em:hidden_markov dawid_skene:dawid_skene
    belief_propagation:belief_propagation belief_propagation:Messages power_ep:power_ep
    vae:vae vae:autoencode vae:generate gan:gan gan:finite_gan gan:discriminate gan:deceive
    diffusion:diffusion diffusion:generate adversarial:adversarial adversarial:attack
    adversarial:patch gflownet:gflownet gflownet:trajectories gflownet:on_policy
    self_attention:self_attention degroot:degroot refocusing:local_foci refocusing:at_random
    refocusing:greedy refocusing:learned
"""

# By title: the page that explains a section, and its names, as `name` or `module:name`.
SECTIONS = {
    "Variables": ("python.md#variables", "Var Real"),
    "Cpds": ("python.md#cpds", "Table Factor Gaussian cpd deterministic factor Guide hard Cpd"),
    "Observations": ("python.md#data", "Point Data Points"),
    "Models": ("python.md#arcs-and-sums", "PDG model independent explicit Potential"),
    "Results": ("python.md#results", "inconsistency Result explain show.explain:Explanation"),
    "Resolving": (
        "scheduler.md",
        "run Focus focus cycle shuffle together Together RunningAverage Step Trace",
    ),
    "Pictures": ("pictures.md", "show.picture.drawing:Drawing report show.page.report:Report"),
    "Files": ("files.md", "load loads save"),
    "Pyro": ("pyro.md", "from_pyro to_pyro pyro:params"),
    "Other libraries": (
        "networks.md#pgmpy-and-pyagrum",
        "from_pgmpy to_pgmpy from_pyagrum to_pyagrum",
    ),
    "Errors": ("command-line.md#exit-status", "Error LimitError InfiniteError"),
    "Algorithms": ("gallery.md", " ".join(f"algorithms.{name}" for name in ALGORITHMS.split())),
}

GIVEN = "Cpd Result Explanation Together Step Trace Drawing Report Error LimitError InfiniteError"

# What users call on each class. Its other attributes serve the rest of the package.
MEMBERS = {
    "Var": "array",
    "Cpd": "weighted",
    "Table": "random probs",
    "Factor": "values",
    "Gaussian": "mean std cov weights",
    "Guide": "reset",
    "Point": "value",
    "Data": "advance",
    "PDG": "gamma variables arcs schedule draw factors to_ir from_ir",
    "Result": " ".join(name for name in vars(pdgl.Result) if name[0] != "_" and name != "solution"),
    "Explanation": "text latex",
    "RunningAverage": "counts",
    "Step": "blame is_noisy",
    "Trace": "to_frame plot",
    "Drawing": "svg dot save",
}


def call(name, function):
    """The signature as one would type it: with its defaults, and without `self` or types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    typed = f"{name}{inspect.Signature(parameters)}"
    return typed.replace("=Ellipsis", "=...").replace("=Real()", "=constraints.real")


def paragraphs(thing):
    """Its docstring as Markdown. Examples are fenced, and a star outside code stays a star."""
    for text in (inspect.getdoc(thing) or "Undocumented.").split("\n\n"):
        if text.startswith(">>>"):
            yield f"```pycon\n{text}\n```"
        elif text.startswith("    "):
            yield text
        else:
            yield re.sub(r"(`[^`]*`)|\*", lambda found: found[1] or r"\*", text)


def member_item(owner, name):
    member = getattr(owner, name)
    words = " ".join(text for text in paragraphs(member) if not text.startswith("```"))
    return f"- `{call(name, member) if callable(member) else name}`: {' '.join(words.split())}"


def entry(path):
    module, _, name = path.rpartition(":")
    thing = pkgutil.resolve_name(f"pdgl.{path}" if module else f"pdgl:{name}")
    parts = [f"### {'class ' * inspect.isclass(thing)}`{name}`"]
    if name not in GIVEN.split():
        parts.append(f"`{call(name, thing)}`" + (f", from `pdgl.{module}`" if module else ""))
    members = "\n".join(member_item(thing, member) for member in MEMBERS.get(name, "").split())
    return "\n\n".join([*parts, *paragraphs(thing), members]).strip()


def page():
    parts = [PREAMBLE]
    for title, (guide, paths) in SECTIONS.items():
        parts += [f"## {title}", f"See [the manual]({guide}).", *map(entry, paths.split())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
