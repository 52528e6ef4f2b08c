"""Reading BIF, XMLBIF, Hugin and GeNIe files."""

import gzip
import itertools
import re
import subprocess
import sys
import tracemalloc
from codecs import BOM_UTF8

import numpy as np
import pytest
from formats.ir_models import assert_same, named, probabilities
from formats.network_samples import (
    NET,
    NOISY_BIF,
    NOISY_XDSL,
    UAI,
    XDSL,
    loaded,
    product,
    refusal,
)
from formats.samples import BIF, BIF_VARIABLES, XMLBIF, Y_IS_1
from shared import DATA, needs_shared

from pdgl.formats import read
from pdgl.ir import Error, LimitError, Variable

SAMPLES = {"bif": BIF, "xmlbif": XMLBIF, "net": NET, "xdsl": XDSL, "uai": UAI}


def test_rows_go_by_their_labels(tmp_path):
    model = loaded(tmp_path, BIF, "bif")
    assert [arc.name for arc in model.arcs] == ["m.A", "m.C", "m.Y"]
    assert named(model, model.arcs[2].sources) == [["A", "C"]]
    assert probabilities(model, "m.Y")[..., 1] == pytest.approx(np.array(Y_IS_1))


@pytest.mark.parametrize(
    "table",
    [
        "( Y | A, C ) { table 0.9 0.5 0.3 0.05 0.1 0.5 0.7 0.95; }",
        '( "Y" "C" "A" ) { /* } */ table 0.9, 0.3, 0.5, 0.05, 0.1, 0.7, 0.5, 0.95 }',
        '(Y|C,A) { (no, lo) .9 .1; default 0.5 0.5; ("no" "hi") 0.3 0.7; (yes,hi) 0.05 0.95; }',
    ],
)
def test_dialects_of_one_table(tmp_path, table):
    model = loaded(tmp_path, f"{BIF_VARIABLES}probability {table}", "bif")
    assert product(model, ["Y"])[1] == pytest.approx(0.638)


def test_a_no_break_space_is_a_space(tmp_path):
    assert_same(loaded(tmp_path, BIF.replace(" ", "\xa0"), "bif"), loaded(tmp_path, BIF, "bif"))


def test_bare_names_between_commas_may_hold_spaces(tmp_path):
    text = re.sub(r"\bA\b", "Age group", re.sub(r"\blo\b", "very low", BIF))
    model = loaded(tmp_path, text, "bif")
    assert (model.variables[0].name, model.variables[0].states) == ("Age group", ("very low", "hi"))
    assert product(model, ["Y"])[1] == pytest.approx(0.638)


@pytest.mark.parametrize("extension", ["xmlbif", "net", "xdsl"])
def test_each_format_holds_the_same_network(tmp_path, extension):
    assert_same(loaded(tmp_path, SAMPLES[extension], extension), loaded(tmp_path, BIF, "bif"))


def test_in_agrums_xdsl_the_first_parent_varies_fastest(tmp_path):
    text = XDSL.replace("0.5 0.5 0.3 0.7", "0.3 0.7 0.5 0.5")
    signed = text.replace("<genie>", '<genie app="aGrUM 3.3.1">')
    assert_same(loaded(tmp_path, signed, "xdsl"), loaded(tmp_path, BIF, "bif"))


@pytest.mark.parametrize("extension", SAMPLES)
def test_files_as_people_save_them(tmp_path, extension):
    words = "variable|type|discrete|probability|table|potential|states|data|cpt|BAYES|DEFINITION"
    text = re.sub(rf"\b({words})\b", lambda m: m[0].swapcase(), SAMPLES[extension])
    path = tmp_path / f"m.{extension.upper()}.GZ"
    path.write_bytes(gzip.compress(f"\ufeff{text}".replace("\n", " \r\n\r\n").encode()))
    assert_same(read(path), loaded(tmp_path, SAMPLES[extension], extension))


def test_a_hugin_network_may_be_one_class(tmp_path):
    text = re.sub(r"net \{(.*)\}", r"class Small { inputs = (); \1", NET) + "} % class Small\n"
    assert_same(loaded(tmp_path, text, "net"), loaded(tmp_path, NET, "net"))
    assert "one class" in refusal(tmp_path, text + text, "net")[1]
    assert "`instance I : Part`" in refusal(tmp_path, "class W { instance I : Part {} }", "net")[1]


def test_what_the_xdsl_schema_makes_optional(tmp_path):
    bare = re.sub("<strengths>.*</strengths>", "", NOISY_XDSL)
    bare = bare.replace("<nodes>", '<algparams><epis proplen="5"/></algparams><nodes>')
    stated = NOISY_XDSL.replace("1 2 0 1 0", "0 1 2 0 1")
    assert_same(loaded(tmp_path, bare, "xdsl"), loaded(tmp_path, stated, "xdsl"))


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "UTF-8", "UTF-16"])
def test_xml_is_decoded_by_its_declaration(tmp_path, encoding):
    text = XDSL.replace('"hi"', '"élevé"').replace("ISO-8859-1", encoding)
    (tmp_path / "m.xdsl").write_text(text, encoding)
    assert read(tmp_path / "m.xdsl").variables[0].states == ("lo", "élevé")


@pytest.mark.parametrize(
    ("attributes", "states"),
    [
        ("subtype = boolean;", ("false", "true")),
        ("subtype = interval; state_values = (0 2.5 infinity);", ("0 - 2.5", "2.5 - infinity")),
        ("", ("0", "1")),
    ],
)
def test_hugin_states_without_labels(tmp_path, attributes, states):
    text = NET.replace("subtype = number; state_values = (0 1);", attributes)
    assert loaded(tmp_path, text, "net").variables[2].states == states


def greatest_of_three_draws():
    a_effects = [[1, 0, 0], [0.6, 0.3, 0.1], [0.1, 0.2, 0.7]]
    c_effects, leak = [[1, 0, 0], [0.5, 0, 0.5]], [0.9, 0.08, 0.02]
    table = np.zeros((3, 2, 3))
    for a, c, i, j, k in itertools.product(*map(range, (3, 2, 3, 3, 3))):
        table[a, c, max(i, j, k)] += a_effects[a][i] * c_effects[c][j] * leak[k]
    return table


@pytest.mark.parametrize("leak", ["(none, no)", "default"])
def test_noisy_max_in_bif(tmp_path, leak):
    model = loaded(tmp_path, NOISY_BIF.replace("(none, no)", leak), "bif")
    assert probabilities(model, "m.Y") == pytest.approx(greatest_of_three_draws(), rel=1e-12)


def test_noisy_max_and_deterministic_nodes_in_xdsl(tmp_path):
    model = loaded(tmp_path, NOISY_XDSL, "xdsl")
    assert probabilities(model, "m.Y")[..., ::-1] == pytest.approx(greatest_of_three_draws())
    assert probabilities(model, "m.D")[..., 1].tolist() == [[0, 0], [0, 1], [1, 1]]


def test_noisy_max_keeps_a_small_probability(tmp_path):
    model = loaded(tmp_path, NOISY_BIF.replace("0.9, 0.08, 0.02", "1, 0, 1e-30"), "bif")
    assert probabilities(model, "m.Y")[0, 0] == pytest.approx([1, 0, 1e-30], rel=1e-12, abs=0)


BAD = {
    ("bif", BIF): [
        ("0.3, 0.7;\n", "0.2, 0.7;\n", 7, "The row of Y for A=hi, C=no sums to 0.9"),
        ("0.3, 0.7;\n", "0.3, O.7;\n", 7, "holds 'O.7', which is not a number"),
        ("0.3, 0.7;\n", "0.3;\n", 10, "has 1 number and needs 2"),
        ("  (hi, no) 0.3, 0.7;\n", "", 7, "The row of Y for A=hi, C=no is missing"),
        ("(hi, no)", "(lo, no)", 10, "is given twice"),
        ("(hi, no)", "(hi, No)", 10, "C has no state 'No'. Its states: no, yes."),
        ("(hi, no)", "(hi)", 10, "names 1 state, and Y has 2 parents"),
        ("Y | A, C", "Y | A, Cc", 7, "Did you mean C?"),
        ("Y | A, C", "Y, A | C", 7, "several variables"),
        ("( C )", "( A )", 6, "A has two tables"),
        ("probability ( C ) { table 0.6, 0.4; }", "", None, "no table for C"),
        ("[ 2 ] { no, yes }", "[ 3 ] { no, yes }", 3, "declares 3 states and lists 2"),
        ("discrete [ 2 ] { no, yes }", "continuous", 3, "Only discrete variables"),
        ("0.5, 0.5;\n}", "0.5, 0.5;", 7, "closed by `}`"),
        (BIF, "", None, "no variables"),
    ],
    ("bif", NOISY_BIF): [
        ("function max", "function plus", 7, "`property function plus`"),
        ("(bad, no)", "(bad, yes)", 6, "The row of Y for A=bad, C=no is missing"),
        ("max;", "max; (bad, yes) 0 0 1;", 6, "A=bad, C=yes has several causes"),
        ("0.5, 0, 0.5", "0.5, 0, 0.1", 6, "A noisy-MAX row of Y sums to 0.6"),
    ],
    ("xmlbif", XMLBIF): [
        ("0.05 0.95", "0 0", 9, "The row of Y for A=hi, C=yes sums to 0"),
        ("0.6 0.4", "0.6", 8, "has 1 number and needs 2"),
        ("nature", "decision", 4, "A is a decision variable"),
        ("C</NAME>", "C</NAME><TYPE>continuous</TYPE>", 5, "C is a continuous variable"),
        ("<FOR>C</FOR>", "", 8, "needs one <FOR>"),
        ("<FOR>C</FOR>", "<FOR>C</FOR><DEFAULT/>", 8, "<DEFAULT> inside <DEFINITION> is not"),
        ("</NETWORK>", "", 11, "not well-formed XML"),
        ("NETWORK>", "NET>", None, "Is this XMLBIF?"),
    ],
    ("net", NET): [
        ("discrete node", "continuous node", 4, "`continuous node C` is not supported"),
        ("discrete node", "decision", 4, "`decision C` is not supported"),
        ("discrete node", "utility", 4, "`utility C` is not supported"),
        ("discrete node", "discrete function", 4, "`discrete function C` is not supported"),
        ("discrete node C", "instance C : Part (x = A)", 4, "`instance C : Part (x = A)` is not"),
        ("net {", "class Whole { a = 1; }", 2, "Only a file of one class"),
        ("model_nodes = ();", "model_data = (Distribution (1, 2));", 7, "C comes from expressions"),
        ("data = ( 6 4 );", "", 7, "The potential of C has no `data`"),
        ("( 6 4 )", "( 0 0 )", 7, "The table of C sums to 0"),
        ("( 6 4 )", "((6) (4))", 7, "C has 2 states, and the row (6) does not fit"),
        ("( 6 4 )", "( 6 -4 )", 7, "negative"),
        ("( 6 4 )", "( 6 4 ); data = ( 1 1 )", 7, "`data` is given twice"),
        ("( 0.3 0.7 ) (", "( 0.2 0.7 ) (", 8, "The row of Y for A=hi, C=no sums to 0.9"),
        ("(Y | A C)", "(Y A | C)", 8, "several nodes"),
        ('"hi");', '"hi") position = (1 2);', 3, "A needs a list of states"),
        ("(0 1)", "(0 1 2)", 5, "do not fit its subtype"),
        (")));\n}", ")));", 8, "not closed"),
    ],
    ("xdsl", NOISY_XDSL): [
        ("noisymax", "noisyadder", 5, "Y is a node of the kind <noisyadder>"),
        ("deterministic", "decision", 8, "D is a node of the kind <decision>"),
        ('id="C"', 'id="C" dynamic="plate"', 4, "C is part of a dynamic network"),
        ("</nodes>", "</nodes><dynamic/>", 10, "<dynamic> inside <smile> is not supported"),
        ("1 2 0 1 0", "1 1 0 1 0", 5, "must list each state of A once"),
        ("on on on", "on on ON", 8, "D has no state 'ON'"),
        ("on on on", "on on", 8, "lists 5 resulting states and needs 6"),
        ('<state id="no"/>', "<state/>", 4, "<state> has no id"),
    ],
}


@pytest.mark.parametrize(
    ("extension", "text", "line", "message"),
    [
        pytest.param(extension, text.replace(old, new), line, message, id=message)
        for (extension, text), cases in BAD.items()
        for old, new, line, message in cases
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, extension, text, line, message):
    found = refusal(tmp_path, text, extension)
    assert message in found[1]
    assert found[0] == line


def wide(variable, table, count=40):
    parents = [f"V{i}" for i in range(count)]
    return "".join(map(variable.format, [*parents, "Y"])) + table.format(" ".join(parents))


LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
TOO_MUCH = [
    ("xmlbif", f'<!DOCTYPE BIF [<!ENTITY e0 "ha">{LAUGHS}]><BIF>&e12;</BIF>', "entity e0"),
    ("xdsl", '<!DOCTYPE smile [<!ENTITY e SYSTEM "m.xdsl">]><smile>&e;</smile>', "entity e"),
    ("xmlbif", "<BIF>" * 100_000, "nest deeper"),
    ("xdsl", "<smile>" * 100_000, "nest deeper"),
    (
        "bif",
        wide(
            "variable {} {{ type discrete [2] {{ a b }}; }}", "probability (Y {}) {{default 1 0}}"
        ),
        "table of Y",
    ),
    ("net", wide("node {} {{ states = (a b); }}", "potential (Y | {}) {{ data = 1; }}"), "of Y"),
    ("uai", "MARKOV 1000000000000", "variables"),
    ("uai", "MARKOV 1 1000000000000 0", "variable 0"),
    ("uai", "MARKOV 3 99999999 99999999 99999999 0", "tables hold"),
    ("uai", "BAYES 2 1000000 1000000 1 2 0 1 1000000000000", "table of 1"),
]


@pytest.mark.parametrize(("extension", "text", "message"), TOO_MUCH, ids=range(len(TOO_MUCH)))
def test_too_much_is_refused_before_it_is_allocated(tmp_path, extension, text, message):
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=message):
            loaded(tmp_path, text, extension)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@needs_shared
@pytest.mark.parametrize(
    ("file", "variable", "first_state"),
    [
        ("bif/asia.bif.gz", "dysp", 0.435971),
        ("bif/alarm.bif.gz", "BP", 0.389993),
        ("dialects/alarm.bif", "BP", 0.389993),
        ("dialects/alarm.net", "BP", 0.389993),
        ("dialects/alarm.bifxml", "BP", 0.288755),
        ("dialects/asia_table.bif", "dyspnoea", 0.435971),
        ("dialects/asia_pyagrum.xdsl", "dysp", 0.435971),
        ("dialects/chest_clinic.net", "D", 0.435971),
        ("dialects/dog_javabayes.bif", "dog-out", 0.39583),
        ("dialects/dog.bifxml", "dog-out", 0.39583),
        ("dialects/hugin_unnormalised.net", "C1", 3 / 7),
        ("dialects/tree_default.bif", "a", 0.56048),
    ],
)
def test_published_networks_give_their_known_marginals(file, variable, first_state):
    assert product(read(DATA / file), [variable])[0] == pytest.approx(first_state, abs=1e-5)


@needs_shared
def test_published_networks_have_their_variables_edges_and_zeros():
    sources = (DATA / "SOURCES.md").read_text("utf-8")
    stated = re.findall(r"^\| (\w+\.bif\.gz) .*\| (\d+) / (\d+) / (\d+) \|", sources, re.MULTILINE)
    assert len(stated) == 14
    program = (  # In a process of its own, since typeguard makes this twenty times as slow.
        "import sys; from pdgl.formats import read\n"
        "for arcs in (read(file).arcs for file in sys.argv[1:]):\n"
        "    zeros = sum((arc.cpd.log == float('-inf')).sum() for arc in arcs)\n"
        "    print(len(arcs), sum(arc.sources.size for arc in arcs), zeros)"
    )
    files = [DATA / "bif" / file for file, *_ in stated]
    printed = subprocess.check_output([sys.executable, "-c", program, *files], text=True)
    assert [line.split() for line in printed.splitlines()] == [counts for _, *counts in stated]


@needs_shared
@pytest.mark.parametrize(
    ("file", "message"), [("carpo.bif", "no table for N117"), ("carpo.bifxml", "sums to 0")]
)
def test_published_networks_with_absent_rows_are_refused(file, message):
    with pytest.raises(Error, match=message):
        read(DATA / "dialects" / file)


@needs_shared
def test_carpo_is_expanded_once_it_has_its_last_table(tmp_path):
    text = (DATA / "dialects/carpo.bif").read_text("utf-8") + "probability (N117) { table 1 0; }"
    model = loaded(tmp_path, text, "bif")
    assert (len(model.arcs), sum(arc.sources.size for arc in model.arcs)) == (61, 74)
    assert probabilities(model, "m.N51")[1, 1, 0] == pytest.approx(0.98 * 0.05 * 0.2)


@pytest.mark.parametrize("lead", ["", "\n"])
def test_a_byte_order_mark_outranks_the_declared_encoding(tmp_path, lead):
    text = (
        f'{lead}<?xml version="1.0" encoding="ISO-8859-1"?><BIF><NETWORK><VARIABLE><NAME>Âge</NAME>'
        "<OUTCOME>né</OUTCOME></VARIABLE><DEFINITION><FOR>Âge</FOR><TABLE>1</TABLE></DEFINITION>"
        "</NETWORK></BIF>"
    )
    path = tmp_path / "m.xmlbif"
    for encoding in "utf-8-sig", "latin-1":
        path.write_bytes(text.encode(encoding))
        assert read(path).variables == (Variable("Âge", ("né",)),)
    path.write_bytes(BOM_UTF8 + text.encode("latin-1"))
    with pytest.raises(Error, match="byte-order mark of UTF-8, but is in another encoding"):
        read(path)


@pytest.mark.parametrize("seed", range(20))
def test_usual_rows_read_as_they_do_one_at_a_time(tmp_path, seed):
    """A `property` sends a table row by row. Half of the tables have a fault."""
    random = np.random.default_rng(seed)
    rows = [
        f"({a}, {b}) {', '.join(map(str, random.dirichlet([1, 1])))};"
        for a, b in random.permutation([[a, b] for a in "xyz" for b in "xy"])
    ]
    faults = ["", rows[0], "(x, w) 1, 0;", rows[3][:7] + "1;", rows[3][:7] + "1, 1;"]
    rows[3] = faults[seed // 2 % 5] if seed % 2 else rows[3]

    def outcome(extra):
        (path := tmp_path / "m.bif").write_text(
            "variable A { type discrete [3] { x, y, z }; }\n"
            "variable B { type discrete [2] { x, y }; }\n"
            "variable C { type discrete [2] { x, y }; }\n"
            "probability (A) { table 1, 0, 0; } probability (B) { table 1, 0; }\n"
            f"probability (C | A, B) {{\n{' '.join(rows)}\n{extra} }}"
        )
        try:
            return read(path).arcs[2].cpd.log.tolist()
        except Error as error:
            return str(error)

    assert outcome("") == outcome("property seen;")
    assert isinstance(outcome(""), str) == bool(seed % 2)
