"""The UAI competitions' models. Variables and states are numbers from 0, unless named.

In a table the last variable of the scope varies fastest. In a BAYES file it is the child.
"""

import re
from collections.abc import Sequence

import numpy as np

from pdgl.formats import limits
from pdgl.formats.networks.building import Network, numbers
from pdgl.formats.networks.evidence import evidence_text
from pdgl.formats.networks.exporting import Member, exported
from pdgl.formats.networks.uai_names import name_comments, named, numbering
from pdgl.formats.networks.words import Words
from pdgl.formats.source import Source
from pdgl.ir import Error, LimitError, Location, Model

_BY_AGRUM = re.compile(
    r"\s*(?:MARKOV\n\d+ # nbr Nodes\n|BAYES\n\d+\n[\d ]+ \n\d+\n\d[\d ]*   # )", re.ASCII
)
"""The comments that aGrUM puts in the preamble."""

_UNNORMALISED = (
    " If pgmpy wrote the file, its tables are in another order: save it as BIF. If they are just "
    "factors to multiply, change BAYES to MARKOV."
)


def read_uai(source: Source) -> Model:
    words, network = Words(source), Network()
    with words.blamed():
        kind = words.take(1, "its first word, BAYES or MARKOV")[0].upper()
        if kind not in ("BAYES", "MARKOV"):
            raise Error(f"A UAI model starts with BAYES or MARKOV. {kind[:40]} is not supported.")
        count = words.whole_number("the number of variables")
        if not count:
            raise Error("The network declares no variables.")
        if count > limits.VARIABLES:
            raise LimitError(f"There are more than the limit of {limits.VARIABLES:,} variables.")
        for name, states in named(source, words.whole_numbers(count, "the numbers of states")):
            network.declare(name, states)
        names = list(network.variables)
        scopes = [_scope(words, names) for _ in range(words.whole_number("the number of tables"))]
        alike = 2 if kind == "BAYES" else 1  # A table of so few variables has only one layout.
        if _BY_AGRUM.match(source.text) and any(len(scope) > alike for scope in scopes):
            raise Error(
                "By its comments, aGrUM wrote this file, and aGrUM does not lay tables out as UAI "
                "specifies. Save it as BIF, or use pdgl.from_pyagrum. If the last variable of "
                "each table does vary fastest, remove the comments.",
                Location(source.file),
            )
        for i, scope in enumerate(scopes):
            _read_table(words, f"table {i}", scope, network, bayesian=kind == "BAYES")
        words.finish("the last table")
    return (network.bayesian if kind == "BAYES" else network.markov)(Location(source.file))


def _scope(words: Words, names: Sequence[str]) -> list[str]:
    count = words.whole_number("the size of a scope")
    scope = words.whole_numbers(count, "the variables of a scope")
    if (last := max(scope, default=0)) >= len(names):
        raise Error(f"There is no variable '{last}'. They run from 0 to {len(names) - 1}.")
    return [names[number] for number in scope]


def _read_table(
    words: Words, table: str, scope: list[str], network: Network, *, bayesian: bool
) -> None:
    stated, owner = words.whole_number(f"the size of {table}"), table.capitalize()
    if not bayesian:
        count = network.reserve(owner, scope)
    elif scope:
        rows, width = network.shape(scope[-1], scope[:-1])
        count = rows * width
    else:
        raise Error(f"{owner} has no variables, and in a BAYES file it needs a child.")
    if stated != count:
        raise Error(f"{owner} declares {stated:,} numbers, and its variables need {count:,}.")
    values = numbers(words.take(count, f"the end of {table}"), count, owner)
    if bayesian:
        network.define(
            scope[-1], scope[:-1], values.reshape(rows, width), words.here(), _UNNORMALISED
        )
    else:
        network.weigh(scope, values)


def uai_texts(model: Model) -> tuple[str, str | None]:
    """The model's file, and its evidence file if it has observations or data."""
    network = exported(model, "UAI", markov=True, evidence=True)
    variables = [network.variables[i] for i in numbering([v.name for v in network.variables])]
    places = {variable.name: i for i, variable in enumerate(variables)}
    orders = {variable.name: numbering(variable.states) for variable in variables}
    members = network.members
    if network.bayesian:
        members = sorted(members, key=lambda table: places[table.names[-1]])
    lines = ["BAYES" if network.bayesian else "MARKOV", str(len(variables))]
    lines += [" ".join(str(len(variable.states)) for variable in variables), str(len(members))]
    for member in members:
        lines.append(" ".join(map(str, [len(member.names), *map(places.get, member.names)])))
    for member in members:
        values = member.values[np.ix_(*(orders[name] for name in member.names))]
        lines += ["", str(values.size), *Member(member.variables, values).lines(spell=_positional)]
    if comments := list(name_comments(variables)):
        lines += ["", *comments]
    evidence = evidence_text(network.evidence, model, places, orders) if network.evidence else None
    return "\n".join([*lines, ""]), evidence


def _positional(value: float) -> str:
    """pgmpy reads no exponents."""
    text = repr(value)
    return np.format_float_positional(value, trim="0") if "e" in text else text
