"""CSV data as people save it."""

import gzip
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from formats.ir_models import named
from formats.samples import BIF, CSV

from pdgl import Data, Real, Var
from pdgl.formats import csv_blocks, limits, parse, read
from pdgl.formats.csv_data import read_csv
from pdgl.formats.stacking import with_data
from pdgl.ir import Error, LimitError, Numbered, Space, Variable

CELLS = [[0, 0, 1], [1, 1, -1], [1, -1, 0]]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.bif").write_text(BIF)

    def load(*texts, model="m.bif", notify=None):
        for i, text in enumerate(texts):
            (tmp_path / f"{i}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(model, *(f"{i}.csv" for i in range(len(texts))), notify=notify)

    return load


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " | "),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", ",,\n"),
        CSV.replace("\n", "\n\n , ,\n"),
        CSV.replace("NA", "nan"),
        CSV.replace("NA", "?"),
        CSV.swapcase(),
        CSV.rstrip(),
        "\ufeff" + CSV,
        "A\nExported on Monday; final,,\n\n" + CSV,
        "sep=;\nA;Y;C\nlo;0,0;yes\nhi;1,00;\nhi;*;no\n",
        CSV.replace("NA", "#N/A").replace("lo", "“Lo”").replace("hi", "\u200bhi"),
        CSV.replace("0", "FALSE").replace("1", "True").replace("yes", "TRUE"),
        "# " + CSV,
        '"sep=|"\nA|Y|C\nlo|0|yes\nhi|1|\nhi||no\n',
        ",A,Y,C\n0,lo,0.0,yes\n1,hi,1.0,\n2,hi,,no\n",
        '"","A","Y","C"\n"1","lo",0,"yes"\n"2","hi",1,NA\n"3","hi",NA,"no"\n',
        ",,,,\n,A,Y,,C,\n,lo,0,,yes,check this\n,hi,1,,,\n,hi,,,no,\n",
        'A,"date of\nbirth",Y,C\nlo,x,0,yes\nhi,x,1,\nhi,x,,no\n',
        'id,"A", "Y",note,C\n1,lo ,0.0,"x,\ny",yes\n2,\xa0hi,1.0,,\n3,hi,NaN,,no\n',
    ],
)
def test_forms_of_one_file(load, text):
    model = load(text)
    data = model.arcs[-1]
    assert (data.name, data.beta, data.cpd.cells.tolist()) == ("data", math.inf, CELLS)
    assert (named(model, data.sources), named(model, data.targets)) == (
        [["row"]],
        [["A", "Y", "C"]],
    )


def test_a_marker_that_is_a_state_is_not_missing(load, tmp_path):
    (tmp_path / "m.pdgl").write_text("var Region: EU, NA, eu")
    cells = load("Region\nNA\nNaN\neu\nEU\n", model="m.pdgl").arcs[0].cpd.cells
    assert cells.ravel().tolist() == [1, -1, 2, 0]
    with pytest.raises(Error, match="no state 'Eu'"):
        load("Region\nEu\n", model="m.pdgl")


def test_files_are_stacked_by_column_name_and_what_is_unmatched_is_told(load):
    notes = []
    model = load("A,id\nhi,7\n", "Y,A\n1,lo\n", notify=notes.append)
    assert model.arcs[-1].cpd.cells.tolist() == [[1, -1], [0, 1]]
    assert notes == [
        "0.csv: no variable for the columns: id",
        "0.csv: no column for the variables: C, Y",
        "1.csv: no column for the variables: C",
    ]


def test_rows_from_the_command_line_do_not_line_up_with_a_file_s_own(load, tmp_path):
    (tmp_path / "m.pdgl").write_text('import "m.bif"; data >> A = data { lo }')
    model = load(CSV, model="m.pdgl")
    assert (model.arcs[-1].name, named(model, model.arcs[-1].sources)) == ("data#2", [["row#2"]])


def test_a_pdgl_file_picks_its_columns_and_weights(load, tmp_path):
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"N;Y;C;A\n1,5;1;odd;lo\n2;0;;hi\n"))
    rows = parse('import "m.bif"; d >> (A, Y) = data("rows.csv.gz", weights=n)').arcs[-1].cpd
    assert (rows.cells.tolist(), rows.weights.tolist()) == ([[0, 1], [1, 0]], [1.5, 2])


@pytest.mark.parametrize(
    ("arc", "message"),
    [
        ('(A, C) = data("rows.csv")', "rows.csv has no column 'C'"),
        ('A = data("rows.csv", weights=cont)', "Did you mean count?"),
        ('A = data("rows.csv", weights=count)', "rows.csv:2: The weight '1,500'"),
    ],
)
def test_bad_data_in_a_pdgl_file(load, tmp_path, arc, message):
    (tmp_path / "rows.csv").write_text("A;count\nlo;1,500\n")
    with pytest.raises(Error) as caught:
        parse(f'import "m.bif"; d >> {arc}')
    assert message in str(caught.value)


def test_a_point_that_may_group_digits_is_refused_only_beside_semicolons(load, tmp_path):
    text = 'import "m.bif"; d >> A = data("rows.csv", weights=n)'
    (tmp_path / "rows.csv").write_text("A,n\nlo,0.125\nhi,4.100\n")
    assert parse(text).arcs[-1].cpd.weights.tolist() == [0.125, 4.1]
    (tmp_path / "rows.csv").write_text("A;n\nlo;125\nhi;4.100\n")
    with pytest.raises(Error, match=r"rows.csv:3: .* Write 4100 or 4.1000"):
        parse(text)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("Title\n\nA,Y\nlo,0\n\nmid,1\n", 6, "A has no state 'mid'. Its states: lo, hi."),
        ("A\n" + "lo\n" * 30_000 + "low\n", 30_002, "no state 'low'"),
        ("A,Y\nlo,0\nhi\n", 3, "has 1 cell and the header has 2"),
        ("A,Y\nlo,0,1\n", 2, "has 3 cells and the header has 2"),
        ('A,note\nlo,"open\nhi,x\n', 2, "quotation mark"),
        ("A,Y,a\nlo,0,hi\n", 1, "Columns 1 and 3 both name A"),
        ('"A","Y"\n"1","lo",0\n', 2, "If the rows start with their names, as from R"),
        ("A,Y,\nlo,0,1,\n", 2, "has 4 cells and the header has 3"),
        ("A,Y\nlo,2\nmid,0\n", 2, "Y has no state '2'"),
        ("A,Y\n", 1, "no rows"),
        ("lo,0\n", None, "No column is named after a variable"),
        ("", None, "The file is empty"),
        (CSV.encode("utf-16"), None, "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files(load, text, line, message):
    with pytest.raises(Error) as caught:
        load(text)
    assert message in caught.value.message
    assert (caught.value.where.file, caught.value.where.line) == ("0.csv", line)


@pytest.mark.parametrize("limit", ["CSV_BYTES", "CSV_LINE", "CSV_CELLS", "CSV_LINES"])
def test_limits(load, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(LimitError):
        load(CSV)


def test_a_count_column_weights_the_rows_of_every_file(load, tmp_path):
    (tmp_path / "0.csv").write_text("A,N\nlo,3\nhi,0\n")
    (tmp_path / "1.csv").write_text("n;Y\n2,5;1\n")
    notes = []
    model = with_data(read("m.bif"), [Path("0.csv"), Path("1.csv")], notes.append, "n")
    assert model.arcs[-1].cpd.weights.tolist() == [3, 0, 2.5]
    assert not any("no variable" in note for note in notes)


@pytest.mark.parametrize(
    ("text", "count", "message"),
    [
        ("A,n\nlo,1\nhi,-2\n", "n", "0.csv:3: The weight '-2' must be a number, 0 or more"),
        ("A,n\nlo,many\n", "n", "0.csv:2: The weight 'many' must be a number"),
        ("A,n\nlo,\n", "n", "0.csv:2: The weight '' must be a number"),
        ("A,count\nlo,1\n", "cont", "0.csv:1: There is no column 'cont' .* Did you mean count?"),
        ("A,Y\nlo,1\n", "Y", "Y is a variable, so it cannot count the rows"),
    ],
)
def test_bad_counts(load, tmp_path, text, count, message):
    (tmp_path / "0.csv").write_text(text)
    with pytest.raises(Error, match=message):
        with_data(read("m.bif"), [Path("0.csv")], print, count)


@pytest.fixture
def sheet(tmp_path):
    def sheet(text, weights=None, **states):
        (tmp_path / "d.csv").write_text(text, "utf-8")
        variables = [
            Variable(name, own) if own else Variable.real(name, Space())
            for name, own in states.items()
        ]
        return read_csv(tmp_path / "d.csv", variables, weights)

    return sheet


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("X,Y\n−2.5,0\n1.234,0\n", [-2.5, 1.234]),
        ('X,Y\n"1,234.5",0\n"1,234,567",0\n', [1234.5, 1234567]),
        ("X;Y\n1.234,5;0\n1\xa0234,5;0\n1,234;0\n", [1234.5, 1234.5, 1.234]),
        ("X;Y\n1.234;0.5\n", [1.234]),
        ("X\tY\n1,234\t0\n0,125\t0\n", [1.234, 0.125]),
        ("sep=;\nX\n1,5\n", [1.5]),
        ("X,Y\nn/a,0\n1E-3,0\n1'500,0\n", [math.nan, 0.001, 1500]),
    ],
)
def test_numbers_in_each_convention(sheet, text, numbers):
    np.testing.assert_array_equal(sheet(text, X=None, Y=None).reals["X"], numbers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X;Y\n950;0\n1.200;0\n", "3: '1.200' is ambiguous.* Write 1200 or 1.2000"),
        ("X\tY\n1.200\t0\n3\t0,5\n", "2: '1.200' is ambiguous"),
        ('X,Y\n"1,200",0\n', "2: '1,200' is ambiguous"),
        ("X;Y\n1,200;0\n0.5;0\n", "2: '1,200' is ambiguous"),
        ("X,Y\n1,2\n1,5,\n", "3: This row has 3 cells and the one above has 2"),
        ("X,Y\n1,5,\n1,2\n", "3: This row has 2 cells and the one above has 3"),
        ("X,Y\n1,2\n1_0,2\n", "3: '1_0' is not a finite number"),
        ("X,Y\n1e999,2\n", "2: '1e999' is not a finite number"),
    ],
)
def test_a_number_that_could_be_another_is_refused(sheet, text, message):
    with pytest.raises(Error, match=message):
        sheet(text, X=None, Y=None)


@pytest.mark.parametrize(("separator", "mark"), [",.", ";,", ";.", "\t,"])
def test_a_long_real_column_is_exact_and_reads_odd_cells_as_a_short_one_does(
    sheet, monkeypatch, separator, mark
):
    def outcome(cells):
        rows = (f"{cell}{separator}x\n".replace(".", mark) for cell in ["0.5"] * 50 + cells)
        try:
            return sheet(f"X{separator}note\n" + "".join(rows), X=None).reals["X"][50:].tolist()
        except Error as error:
            return str(error)

    random = np.random.default_rng(0)
    numbers = (random.normal(size=300) * 10.0 ** random.integers(-30, 30, 300)).tolist()
    odd = ["", "NA", "Null", "?", " 1.5 ", '"2.5"', "1.500", "1 500.5", "−1", "7", "9" * 30, ".5"]
    odd += ["5.", "+1e3", "1e", "1_0", "0x1", "TRUE", "inf", "1e999", "None", "1\0", "1.2.3", "-"]
    short = [repr(outcome([cell, "0.5"])) for cell in odd]
    monkeypatch.setattr(csv_blocks, "BLOCK", 2000)
    assert outcome(list(map(repr, numbers))) == numbers
    monkeypatch.setattr(csv_blocks, "BLOCK", 1)
    assert [repr(outcome([cell, "0.5"])) for cell in odd] == short


@pytest.mark.parametrize("separator", ",;")
def test_a_column_of_whole_numbers_reads_alike_in_any_block(sheet, monkeypatch, separator):
    def outcome(cell):
        rows = (f"{number}{separator}\n" for number in ["X", *range(60), cell, 5])
        try:
            return repr(sheet("".join(rows), X=None).reals["X"].tolist())
        except Error as error:
            return str(error)

    odd = [
        "+7",
        " 7",
        "007",
        str(2**53 + 1),
        "9" * 19,
        "NA",
        "1.5",
        "1.500",
        '"1,5"',
        "1_0",
        "True",
    ]
    short = list(map(outcome, odd))
    monkeypatch.setattr(csv_blocks, "BLOCK", 1)
    assert list(map(outcome, odd)) == short


def test_a_numeral_names_a_state_only_if_it_cannot_name_another(sheet):
    assert sheet("N;x\n1.000;\n1,000;\n", N=("0", "1")).cells.tolist() == [[1], [1]]
    assert sheet("N,x\n1.000,\n99999999,\n", N=Numbered(10**8)).cells.tolist() == [[1], [10**8 - 1]]
    with pytest.raises(Error, match="ambiguous"):
        sheet("N;x\n1.000;\n", N=("1", "1000"))


def test_a_row_of_states_that_are_named_like_variables_is_no_header(sheet):
    found = sheet("A,note\nA,B\nB,x\n", A=("A", "B"), B=("0", "1"))
    assert found.cells.tolist() == [[0], [1]]


def test_a_title_that_names_a_variable_is_no_header(sheet):
    assert sheet("A,2024\n\nA,B\nno,1.5\n", A=("no", "yes"), B=None).reals["B"].tolist() == [1.5]


def test_titles_as_r_and_people_respell_them(sheet):
    states = {"dog-out": ("a", "b"), "Blood_Pressure": ("a", "b"), "é": ("à", "b")}
    found = sheet("dog.out,blood pressure,Blood_Pressure,E\u0301\nb,a,b,a\u0300\n", **states)
    assert (found.cells.tolist(), found.unmatched) == ([[1, 1, 0]], ["blood pressure"])


@pytest.mark.parametrize("seed", range(20))
def test_plain_blocks_and_others_give_the_rows_that_were_written(sheet, monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(csv_blocks, "BLOCK", int(random.choice([1, 200, 5000])))
    pool = ["é", "a", "abcdefgh", "abcdefghi", "abcdefghj", *map(str, range(300)), "x" * 70]
    states = {name: tuple(pool[: random.choice([5, 305, 306])]) for name in "PQR"}
    cells = np.column_stack([random.integers(-1, len(own), 400) for own in states.values()])
    notes = random.choice(["", '"a"', '"a,\n""b"""', '5" tall'], 400, p=[0.9, 0.08, 0.01, 0.01])
    lines = [
        ",".join([*([*own, "NA"][i] for own, i in zip(states.values(), row, strict=True)), note])
        + f",{weight}\n"
        + ",,,,\n" * (random.random() < 0.01)
        for weight, (row, note) in enumerate(zip(cells, notes, strict=True))
    ]
    found = sheet("P,Q,R,note,n\n" + "".join(lines), "n", **states)
    assert (found.cells.tolist(), found.weights.tolist()) == (cells.tolist(), list(range(400)))
    with pytest.raises(Error) as caught:
        sheet(above := "P,Q,R,note,n\n" + "".join(lines[:333]) + "a,?!,a,,1\n", "n", **states)
    assert caught.value.where.line == above.count("\n")


@pytest.mark.parametrize(
    "columns",
    [
        {"Unnamed: 0": [0, 1, 2], " y ": ["1.0", "0,0", " "], "\ufeffÉ": ["LO ", "hi", "n/a"]},
        {"Y": ["TRUE", "false", "?"], "E\u0301": ["“lo”", "\xa0hi", None]},
        {"y": [1.0, 0.0, math.nan], "é": pd.Categorical(["Lo", "Hi", None])},
    ],
)
def test_a_data_frame_is_read_as_a_csv_file_is(columns):
    model = Data(pd.DataFrame(columns)) >> (Var("É", ["lo", "hi"]), Var("Y", 2))
    assert model.to_ir().arcs[0].cpd.cells.tolist() == [[0, 1], [1, 0], [-1, -1]]


def test_real_columns_of_a_data_frame_are_read_as_a_csv_file_s_are():
    frame = pd.DataFrame({"y ": ["−1,5", "n/a"], "x": [1.0, 2.0]})
    (reals,) = (Data(frame) >> (Real("X"), Real("Y"))).to_ir().arcs[0].cpd.reals
    np.testing.assert_array_equal(reals.values.numpy(), [[1, -1.5], [2, math.nan]])


def test_a_data_frame_that_is_ambiguous_is_refused():
    with pytest.raises(Error, match="two columns called Y"):
        Data(pd.DataFrame({"y": [0], "Y ": [1]})) >> Var("Y", 2)
    with pytest.raises(Error, match=r"no state 'Eu'.* ambiguous"):
        Data(["Eu"]) >> Var("Region", ["EU", "eu"])
    with pytest.raises(Error, match=r"'1.200' is ambiguous"):
        Data(["1.200", "1,5"]) >> Real("X")
