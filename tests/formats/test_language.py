"""What each construct of the .pdgl language means."""

import math
import re
import unicodedata
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from formats.ir_models import arc, assert_same, named, probabilities

from pdgl.formats import parse, read
from pdgl.formats.language.tables import TableReader
from pdgl.formats.language.writer import pdgl_text
from pdgl.ir import Error
from pdgl.ir.schedule import Focus, Repeat, Shuffle, Together

ROOT = Path(__file__).parents[2]
HEAD = "var A: lo, hi\nvar B: off, on\nvar Z[4], S[2, 3]: a, b\n"


def model(text):
    return parse(HEAD + text)


@pytest.mark.parametrize(
    "table",
    [
        "{ 0.9, 0.1, 0.2, 0.8 }",
        "{ 0.9, 0.1,\n 0.2, 0.8, }",
        "{\n 0.9, 0.1  # lo\n\n 0.2, 0.8\n}",
        "{ hi: 0.2, 0.8; lo: 0.9, 0.1; }",
        "\n{ hi: 1/5, 80%,\n lo: .9, 1e-1 }",
        '{ "hi": on=0.8, off=0.2\n else: off=0.9, else=0.1 }',
        "{ else: 0.2, 0.8\n lo:\n 0.9,\n 0.1 }",
        "{ lo: off=0.9\n on=0.1\n hi: 0.198, 0.792 }",
        "= table { 0.9, 0.1, 0.2, 0.8 }",
        "= log table { -0.10536052, -2.30258509, -1.60943791, -0.22314355 }",
    ],
)
def test_spellings_of_one_table(table):
    found = probabilities(model(f"A >> p >> B {table}"), "p")
    assert found == pytest.approx(np.array([[0.9, 0.1], [0.2, 0.8]]))


def test_the_last_target_varies_fastest():
    by_position = model("p >> (A, B) { 0.1, 0.2, 0.3, 0.4 }")
    assert probabilities(by_position, "p")[0, 1] == pytest.approx(0.2)
    assert_same(
        by_position, model("p >> (A, B) { (hi, on)=.4, (hi, off)=.3, (lo, on)=.2, else=.1 }")
    )


def test_states_left_out_of_a_row_that_sums_to_one_are_impossible():
    assert probabilities(model("p >> A { hi=1 }"), "p").tolist() == [0, 1]


@pytest.mark.parametrize(
    "table", ["{ lo: ?; hi: 0.2, 0.8 }", "{ ?, 0.2, 0.8 }", "{ hi: 0.2, 0.8; else: ? }"]
)
def test_a_row_can_make_no_claim(table):
    assert arc(model(f"A >> p >> B {table}"), "p").cpd.claims.tolist() == [[False, True]]


def test_default_confidences():
    m = model("p >> A = uniform; o >> B = point(on); B >> q >> A = guide; d >> A = data { lo }")
    inf = math.inf
    assert [(a.beta, a.alpha) for a in m.arcs] == [(1, 1), (inf, 1), (inf, 0), (inf, 1)]


def test_a_factor_is_not_normalised_and_sets_gamma():
    m = model("f >> A = factor { 3, 0 }")
    assert probabilities(m, "f") == pytest.approx([3, 0])
    assert (m.gamma, m.effective_gamma) == (None, 1)


def test_a_seed_fixes_a_random_table():
    first, again, other = (
        probabilities(model(f"A >> p >> B = random({s})"), "p") for s in (0, 0, 1)
    )
    assert first.sum(axis=1) == pytest.approx(1)
    assert (first == again).all()
    assert (first != other).all()


@pytest.mark.parametrize(
    ("scopes", "sources", "targets"),
    [
        ("Z[:-1] >> p >> Z[1:]", ["Z[0]", "Z[1]", "Z[2]"], ["Z[1]", "Z[2]", "Z[3]"]),
        ("A >> p >> Z[[3, 0]]", ["A", "A"], ["Z[3]", "Z[0]"]),
        ("[A, Z[-1]] >> p >> S[:, 0]", ["A", "Z[3]"], ["S[0,0]", "S[1,0]"]),
        ("S[[0, 1], [2, 1]] >> p >> B", ["S[0,2]", "S[1,1]"], ["B", "B"]),
        ("*Z[::2] >> p >> (*S[:, 1], A)", ["Z[0]", "Z[2]"], ["S[0,1]", "S[1,1]", "A"]),
    ],
)
def test_families(scopes, sources, targets):
    m = model(f"{scopes} = uniform")
    assert named(m, m.arcs[0].sources.ravel()) == sources
    assert named(m, m.arcs[0].targets.ravel()) == targets


def test_members_pick_tables_and_confidences():
    m = model(
        "own >> Z[:2] { { 1, 0 } { 0, 1 } }\n"
        "picks[[1, 1, 0, 1]](beta=[1, 2, 3, inf]) >> Z = same(own)"
    )
    assert [a.slots.tolist() for a in m.arcs] == [[0, 1], [1, 1, 0, 1]]
    assert m.arcs[0].cpd is m.arcs[1].cpd
    assert m.arcs[1].beta.tolist() == [1, 2, 3, math.inf]


def test_a_point_on_an_array_is_joint():
    (seen,) = model("seen >> Z = point(a, b, b, a)").arcs
    assert (seen.targets.shape, seen.cpd.states.tolist()) == ((1, 4), [0, 1, 1, 0])


def test_inline_data():
    m = model("d(beta=1) >> (A, B) = points(index=case) { hi, ?: 2.5\n lo, on }")
    (d,) = m.arcs
    assert (d.cpd.cells.tolist(), d.cpd.weights.tolist()) == ([[1, -1], [0, 1]], [2.5, 1])
    assert (d.cpd.plate, d.beta, named(m, d.sources)) == (True, 1, [["case"]])


def test_names():
    m = parse('var 0, âge.x, "a \\"b\\"", data: -1, 1.5, "else", 1st\nvar R: 1..3')
    assert [v.name for v in m.variables] == ["0", "âge.x", 'a "b"', "data", "R"]
    assert m.variables[0].states == ("-1", "1.5", "else", "1st")
    assert m.variables[-1].states == ("1", "2", "3")


def test_a_repeated_name_gets_a_number():
    assert [a.name for a in model("p >> A = uniform; p >> B = uniform").arcs] == ["p", "p#2"]


def test_windows_text_and_lines_that_carry_on():
    text = "\ufeffvar A,\r\n  B: x, y\r\n(\r\n A # why\r\n)\r\n  >> p\r\n  >> B\r\n  = uniform\r\n"
    assert_same(parse(text), parse("var A, B: x, y; A >> p >> B = uniform"))


def test_foci_and_schedules():
    m = model("""
        net.p >> A = uniform; q >> B = uniform
        schedule { repeat 2 { one two }, random { one }; repeat until settled { together { two } } }
        focus one { control net.* = 0.5, q }
        focus two {
            attend q = -1, net.p = (1, 0)
            gamma 1
        }
        focus three { attend all = 0.5, q = inf }
    """)
    one = Focus("one", control={"net.*": 0.5, "q": math.inf})
    two = Focus("two", {"q": (-1, -1), "net.p": (1, 0)}, (0, 0), gamma=1)
    assert m.schedule.foci == (one, two, Focus("three", {"q": (math.inf, 1)}, (0.5, 0.5)))
    settle = Repeat((Together((two,)),), None)
    assert m.schedule.body == (Repeat((one, two), 2), Shuffle((one,)), settle)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.pdgl")), ids=lambda path: path.name)
def test_examples_are_valid(path):
    assert read(path).arcs


TYPED = """\
var Smoker, Gamma: no, yes
var Age: young, "65+", âgé
real Level: positive
param slope = -2
gamma 1
Smoker >> study(beta=inf) >> Gamma { no: 0.9, 0.1; else: yes=0.3, else=0.7 }
Age >> tied >> Smoker = log factor { "65+": 0, -1; âgé: 0, 2; young: 0, 0 }
flat >> Age = uniform
again >> Age = same(flat)
dose >> Level = log_normal(exp(slope - 1), 1)
seen >> Smoker = point(yes)
rows >> Gamma = data(index=visit) { yes; ? }
focus Random { attend study, flat; control study }
schedule { repeat 2 { Random random { Random } } repeat until settled { Random } }
"""
KEYWORDS = (
    r"\b(var|real|positive|param|gamma|beta|inf|else|log|factor|uniform|same|log_normal|exp|point"
    r"|data|index|focus|attend|control|schedule|repeat|random|until|settled)\b"
)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TYPED.replace("\n", " \r\n\r\n"),
        TYPED.replace("\n", "\r").replace(" ", "\xa0"),
        TYPED.replace('"65+"', "“65+”").replace("-", "−").replace(">>", "»"),
        TYPED.replace("-", "–").replace("\n", "\u200b\n"),
        unicodedata.normalize("NFD", TYPED),
        TYPED.replace("âgé:", '"a\u0302ge\u0301":'),
        re.sub(KEYWORDS, lambda word: word[0].upper(), TYPED),
        re.sub(KEYWORDS, lambda word: word[0].capitalize(), TYPED),
        TYPED.replace("no:", "No:").replace("yes=", "YES=").replace("yes; ?", "TRUE; NA"),
    ],
    ids=range(9),
)
def test_a_file_as_people_save_it_is_the_clean_file(text):
    assert pdgl_text(parse(text)) == pdgl_text(parse(TYPED))


def test_a_name_that_is_a_keyword_in_another_case_stays_a_name():
    model = parse(
        "var Var: Else, other; real Uniform, Data; Var >> Focus >> Data = [1, 2][Var]\n"
        "Uniform >> Schedule >> Data = Uniform\nGamma >> Var { Else=0.2, else=0.8 }"
    )
    assert [found.name for found in model.arcs] == ["Focus", "Schedule", "Gamma"]
    assert model.arcs[1].cpd.kind == "deterministic"
    assert np.exp(model.arcs[2].cpd.log[0]) == pytest.approx([0.2, 0.8])


def test_a_variable_may_be_named_like_a_keyword_in_another_case():
    assert parse("real Extern, Y; Extern >> p >> Y = Extern + 1").arcs[0].sources.tolist() == [[0]]


@pytest.mark.parametrize(
    "rows",
    [
        'a: .25, .75\n "b c": 1, 0',
        '"b c" : .25,.75 ; a: 1, 0;',
        ".25, .75,\n 1, 0",
        "a: .25,\n .75\n else: 1/2, 50%",
        "a: ?; else: 1, 0",
        'a: .25, .75\n "b c": 1, 1',
        'a: .25, .75\n "b c": nan, 1',
        'a: .25, .75, 0\n "b c": 1',
        "a: .25, .75\n 1, 0",
        "a: .25, .75\n a: 1, 0",
        "a: .25, .75\n , 1, 0",
    ],
)
def test_plain_rows_read_as_the_grammar_reads_them(rows):
    """A comment sends a block through lark."""

    def outcome(end):
        try:
            text = f'var X: a, "b c"\nvar Y: 0..1\nX >> p >> Y {{ {rows}\n{end}\n}}'
            return parse(text).arcs[0].cpd.log.tolist()
        except Error as error:
            return str(error)

    with patch.object(TableReader, "_as_usual", return_value=None):
        expected = outcome("# end")
    assert outcome("") == expected
