"""BIF and XMLBIF."""

import numpy as np
import pytest
from formats.ir_models import assert_same, named, probabilities
from formats.samples import BIF, BIF_VARIABLES, XMLBIF, Y_IS_1
from shared import DATA, needs_shared

from pdgl.formats import read
from pdgl.ir import Error, LimitError


@pytest.fixture
def load(tmp_path):
    def load(text, extension="bif"):
        (tmp_path / f"m.{extension}").write_text(text, "utf-8")
        return read(tmp_path / f"m.{extension}")

    return load


def marginal(model, name):
    """P(name) in a small network, by summing its joint distribution."""
    operands = []
    for arc in model.arcs:
        operands += [np.exp(arc.cpd.log[0]), [*arc.sources[0].tolist(), *arc.targets[0].tolist()]]
    return np.einsum(*operands, [model.position(name)], optimize="greedy")


def test_rows_go_by_their_labels(load):
    model = load(BIF)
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
def test_dialects_of_one_table(load, table):
    assert marginal(load(f"{BIF_VARIABLES}probability {table}"), "Y")[1] == pytest.approx(0.638)


@pytest.mark.parametrize("extension", ["xmlbif", "BIFXML"])
def test_xmlbif_holds_the_same_network(load, extension):
    assert_same(load(XMLBIF, extension), load(BIF))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("0.3, 0.7;\n", "0.2, 0.7;\n", 7, "The row of Y for A=hi, C=no sums to 0.9"),
        ("0.3, 0.7;\n", "0.3, O.7;\n", 7, "holds 'O.7', which is not a number"),
        ("0.3, 0.7;\n", "0.3;\n", 10, "has 1 number and needs 2"),
        ("  (hi, no) 0.3, 0.7;\n", "", 7, "The row of Y for A=hi, C=no is missing"),
        ("(hi, no)", "(lo, no)", 10, "is given twice"),
        ("(hi, no)", "(hi, No)", 10, "C has no state 'No'. Its states: no, yes."),
        ("(hi, no)", "(hi)", 10, "names 1 state, and Y has 2 parents"),
        ("(hi, yes)", "property function max;\n(hi, yes)", 8, "noisy-MAX"),
        ("Y | A, C", "Y | A, Cc", 7, "Did you mean C?"),
        ("Y | A, C", "Y, A | C", 7, "several variables"),
        ("( C )", "( A )", 6, "A has two tables"),
        ("probability ( C ) { table 0.6, 0.4; }", "", None, "no table for C"),
        ("[ 2 ] { no, yes }", "[ 3 ] { no, yes }", 3, "declares 3 states and lists 2"),
        ("discrete [ 2 ] { no, yes }", "continuous", 3, "Only discrete variables"),
        ("0.5, 0.5;\n}", "0.5, 0.5;", 7, "closed by `}`"),
        (BIF, "", None, "no variables"),
    ],
)
def test_bad_bif(load, old, new, line, message):
    with pytest.raises(Error) as caught:
        load(BIF.replace(old, new))
    assert message in caught.value.message
    assert caught.value.where.line == line


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("0.05 0.95", "0 0", 9, "The row of Y for A=hi, C=yes sums to 0"),
        ("0.6 0.4", "0.6", 8, "has 1 number and needs 2"),
        ("nature", "decision", 4, "A is a decision variable"),
        ("<FOR>C</FOR>", "", 8, "needs one <FOR>"),
        ("</NETWORK>", "", 11, "not well-formed XML"),
        ("NETWORK>", "NET>", None, "Is this XMLBIF?"),
    ],
)
def test_bad_xmlbif(load, old, new, line, message):
    with pytest.raises(Error) as caught:
        load(XMLBIF.replace(old, new), "xmlbif")
    assert message in caught.value.message
    assert caught.value.where.line == line


def test_xml_entities_and_deep_nesting_are_refused(load):
    with pytest.raises(LimitError, match="entity word"):
        load(XMLBIF.replace("[ <", '[ <!ENTITY word "lo"> <'), "xmlbif")
    with pytest.raises(LimitError, match="nest deeper"):
        load("<BIF>" * 100, "xmlbif")


@needs_shared
@pytest.mark.parametrize(
    ("file", "variable", "first_state"),
    [
        ("bif/asia.bif.gz", "dysp", 0.435971),
        ("bif/alarm.bif.gz", "BP", 0.389993),
        ("dialects/alarm.bif", "BP", 0.389993),
        ("dialects/alarm.bifxml", "BP", 0.288755),
        ("dialects/asia_table.bif", "dyspnoea", 0.435971),
        ("dialects/dog_javabayes.bif", "dog-out", 0.39583),
        ("dialects/dog.bifxml", "dog-out", 0.39583),
        ("dialects/tree_default.bif", "a", 0.56048),
    ],
)
def test_published_networks_give_their_known_marginals(file, variable, first_state):
    assert marginal(read(DATA / file), variable)[0] == pytest.approx(first_state, abs=1e-5)


@needs_shared
@pytest.mark.parametrize(
    ("name", "counts"),
    [("child", (20, 25, 3)), ("water", (32, 66, 6970)), ("pigs", (441, 592, 3552))],
)
def test_published_networks_have_their_variables_edges_and_zeros(name, counts):
    arcs = read(DATA / "bif" / f"{name}.bif.gz").arcs
    edges, zeros = sum(a.sources.size for a in arcs), sum(np.isinf(a.cpd.log).sum() for a in arcs)
    assert (len(arcs), edges, zeros) == counts


@needs_shared
@pytest.mark.parametrize(
    ("file", "message"), [("carpo.bif", "noisy-MAX"), ("carpo.bifxml", "sums to 0")]
)
def test_published_networks_with_absent_rows_are_refused(file, message):
    with pytest.raises(Error, match=message):
        read(DATA / "dialects" / file)
