"""The command line, called in this process except where the process itself is under test."""

import math
import os
import re
import subprocess
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import pytest
from calling import call as call
from shared import DATA, needs_shared

import pdgl.engines
from pdgl import cli, formats
from pdgl.show import console

EXAMPLES = Path(__file__).parents[1] / "examples"
SMOKING = EXAMPLES / "smoking.pdgl"
COMMAND = Path(sys.executable).with_name("pdgl")

TWO = "var X: a, b; p >> X { 0.9, 0.1 }; q >> X { 0.5, 0.5 }\n"
TWO_NATS = -2 * math.log(math.sqrt(0.45) + math.sqrt(0.05))
NETWORK = """
var A: lo, hi; var B: off, ">=1"
a >> A { 0.3, 0.7 }
A >> b >> B { lo: 0.9, 0.1; hi: 0.2, 0.8 }
"""


def test_check_prints_json(call):
    answer = call("check", TWO, "--json").json
    assert answer["value"] == pytest.approx(TWO_NATS, abs=1e-6)
    assert answer["lower"] - 1e-12 <= TWO_NATS <= answer["upper"] + 1e-12
    assert sum(answer["blame"].values()) == pytest.approx(TWO_NATS, abs=1e-6)
    assert (answer["kind"], answer["gamma"], answer["conflict"]) == ("certified", 0, [])
    assert answer["suspects"] in (["p"], ["q"])


def test_check_shows_the_worst_row_beside_the_compromise(call):
    assert "P(X=a): 0.5 -> 0.75" in call("check", TWO).out
    assert "P(Cancer=yes | Smoker=yes): 0.1 -> 0.3789" in call("check", SMOKING).out
    assert "P(Sky[1]=wet | Sky[0]=dry) and 5 alike" in call("check", EXAMPLES / "weather.pdgl").out


def test_a_consistent_model_is_called_so(call):
    assert "The beliefs are consistent." in call("check", NETWORK).out
    assert "consistent" not in call("check", TWO.replace("p >>", "p(beta=-1) >>")).out


def test_consistency_is_claimed_only_as_far_as_it_is_proven(call):
    assert "The beliefs are consistent." in call("check", NETWORK, "--no-suspects").out
    assert "consistent at gamma 0." in call("check", NETWORK, "--gamma", 1).out
    close = TWO.replace("0.9, 0.1", "0.5005, 0.4995")
    assert "consistent to within 1e-06 nats." in call("check", close).out


def test_trust_makes_arcs_hard_and_a_conflict_is_named(call):
    kl = 0.9 * math.log(1.8) + 0.1 * math.log(0.2)
    assert call("check", TWO, "--trust", "p", "--json").json["value"] == pytest.approx(kl, abs=1e-6)
    answer = call("check", TWO, "--trust", "*", "--json").json
    assert (answer["value"], sorted(answer["conflict"])) == ("inf", ["p", "q"])
    assert "cannot hold together" in call("check", TWO, "--trust", "*").out


def test_suspects_are_sought_in_a_large_model_only_on_request(call, monkeypatch):
    monkeypatch.setattr("pdgl.commands.solving.MOST_ARCS_FOR_SUSPECTS", 1)
    assert call("check", TWO, "--json").json["suspects"] is None
    assert "--suspects" in call("check", TWO).out
    assert len(call("check", TWO, "--suspects", "--json").json["suspects"]) == 1


@pytest.mark.parametrize(
    ("text", "most", "status"), [(TWO, 0.2, 1), (TWO, 0.3, 0), (NETWORK, 0, 0)]
)
def test_max(call, text, most, status):
    assert call("check", text, "--max", most).status == status


def test_a_local_optimum_is_not_shown_as_exact_and_decides_no_max(call):
    done = call("check", TWO, "--gamma", 5)
    assert "local optimum" in done.out
    assert "certified" not in done.out
    answer = call("check", TWO, "--gamma", 5, "--json").json
    between = (max(float(answer["lower"]), answer["upper"] - 1) + answer["upper"]) / 2
    undecided = call("check", TWO, "--gamma", 5, f"--max={between}")
    assert (undecided.status, "undecided" in undecided.err) == (3, True)
    assert "not exact" in call("query", TWO, "--gamma", 5).err


def test_data_is_scored_beside_chance(call):
    Path("rows.csv").write_text("A,id\nlo,1\nlo,2\nlo,3\nhi,4\n")
    done = call("check", NETWORK, "rows.csv", "--json")
    assert done.json["chance"]["a"] == pytest.approx(1 / 8)
    assert "columns: id" in done.err
    assert "variables: B" in done.err
    assert "Chance" in call("check", NETWORK, "rows.csv").out


def test_any_command_takes_counted_rows(call):
    Path("rows.csv").write_text("A,n\nlo,1\nhi,3\n")
    answer = call("query", NETWORK, "rows.csv", "--count", "n", "--json").json
    assert answer["marginals"]["A"]["hi"] == pytest.approx(0.75)


def test_missing_cells_and_entropy_are_explained(call):
    Path("rows.csv").write_text("A,B\nlo,off\nhi,\n")
    out = call("check", NETWORK, "rows.csv").out
    assert ("Add --gamma 1" in out, "entropy" in out) == (True, False)
    out = call("check", NETWORK, "--gamma", 1, "rows.csv").out
    assert f"gamma 1: {-(math.log(0.27) + math.log(0.7)) / 2:.6f} nats" in out
    assert ("Add --gamma 1" in out, "The rest is entropy" in out) == (False, True)


def test_an_impossible_row_of_data_is_pointed_out(call):
    Path("rows.csv").write_text("B,A\noff,lo\n,lo\n>=1,lo\n>=1,hi\n>=1,lo\n")
    out = call("check", NETWORK.replace("0.9, 0.1", "1, 0"), "rows.csv").out
    assert "b rules out row 3 of data (A=lo, B=>=1), and 1 more." in out


def test_query_shows_a_whole_array(call):
    answer = call("query", EXAMPLES / "weather.pdgl", "--of", "Sky", "--json").json
    assert list(answer["marginals"]) == [f"Sky[{i}]" for i in range(7)]


def test_a_terminal_gets_folded_lines_and_a_pipe_whole_ones(monkeypatch):
    rows = [("名", "1.5", "one two three four five six seven\neight")]
    monkeypatch.setenv("COLUMNS", "36")
    assert "one two three four five six seven" in console.table("ABC", rows, numeric="B")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert console.table("ABC", rows, numeric="B").splitlines() == [
        "A     B  C",
        "─" * 36,
        "名  1.5  one two three four five six",
        "           seven",
        "         eight",
    ]


def test_version_and_an_unknown_option(capsys):
    for arguments, status in (["--version"], 0), (["check", "m.pdgl", "--gama", "1"], 2):
        with pytest.raises(SystemExit) as caught:
            cli.main(arguments)
        assert caught.value.code == status
    out, err = capsys.readouterr()
    assert out == f"pdgl {version('pdgl')}\n"
    assert re.match("usage: pdgl check .*--gama", err, re.DOTALL)


def test_local_foci_run_in_a_model_that_is_too_wide_to_solve(call):
    text = (
        TWO
        + """var S[40, 40]: a, b
    across >> (S[:, :-1], S[:, 1:]) = factor { 2, 1, 1, 2 }
    down >> (S[:-1], S[1:]) = factor { 2, 1, 1, 2 }
    focus f { attend p, q; control q; gamma 0 }; schedule { f }"""
    )
    assert call("check", text, "--seconds", 0.5, "--json").json["kind"] == "bracket"
    answer = call("run", text, "--json").json
    assert (answer["before"], answer["after"]) == (None, None)
    assert answer["changed"] == pytest.approx({"q": 0.4})
    assert "Before: unknown" in call("run", text).out


def test_query(call):
    assert call("query", NETWORK, "--json").json["marginals"]["B"][">=1"] == pytest.approx(0.59)
    given = "--of", "A", "--given", "B=>=1"
    answer = call("query", NETWORK, *given, "--json").json
    assert answer["marginals"] == {"A": pytest.approx({"lo": 0.03 / 0.59, "hi": 0.56 / 0.59})}
    assert "0.949153" in call("query", NETWORK, *given).out


def test_query_leaves_out_a_variable_that_no_arc_touches(call):
    done = call("query", NETWORK + "var Idle: x, y", "--json")
    assert (list(done.json["marginals"]), "Idle" in done.err) == (["A", "B"], True)
    assert call("query", NETWORK + "var Idle: x, y", "--of", "Idle").status == 2


def test_names_are_printed_as_text(call):
    text = 'var "[bold]X": ":smile:", "\\u001b[2J"; "[/p]" >> "[bold]X" { 0.9, 0.1 }'
    out = call("query", text).out
    assert all(name in out for name in ("[bold]X", ":smile:", "\\x1b[2J"))
    assert "a\\nb" in call("query", 'var "a\\nb": x, y; p >> "a\\nb" = uniform').out
    assert "[/p]" in call("check", text + '; q >> "[bold]X" = uniform').out


def test_run_follows_the_schedule_and_saves_it_with_the_result(call):
    answer = call("run", SMOKING, "-o", "out.pdgl", "--json").json
    assert (answer["before"], answer["after"]) == pytest.approx((0.3488853, 0), abs=1e-5)
    assert (answer["steps"], sorted(answer["changed"])) == (4, ["census", "study"])
    assert formats.read("out.pdgl").schedule == formats.read(SMOKING).schedule
    assert call("check", Path("out.pdgl"), "--max", 1e-5).status == 0
    assert call("run", SMOKING, "--steps", 2, "--json").json["steps"] == 2


def test_control_replaces_the_schedule_and_the_change_is_shown(call):
    out = call("run", TWO + "focus f { control p }; schedule { f }", "--control", "q*").out
    (row,) = [" ".join(row.split()) for row in out.splitlines() if row.startswith(("p ", "q "))]
    assert row == "q P(X=a): 0.5 -> 0.9"


def test_the_changes_to_a_factor_and_a_guide_are_shown(call):
    text = "var X, Y: a, b; f >> X = factor { 1, 2 }; X >> p >> Y = random(0); Y >> q >> X = guide"
    text += "; o >> Y = point(a)"
    done = call("run", text, "--control", "q", "-o", "out.pdgl")
    assert "fitted to the posterior" in done.out
    assert formats.read("out.pdgl").arcs[2].cpd.fit is not None
    text = TWO + "f >> X = factor { 1, 2 }; focus g { control f = 0.1 }; schedule { g }"
    assert "log factor(X=" in call("run", text).out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("check", "p >> X { 1 }"), 2, "m.pdgl:1:6"),
        (("check", Path("absent.bif")), 2, "absent.bif: The file cannot be read"),
        (("check", "var X: a, b"), 2, "no arcs"),
        (("check", "var X[40]: a, b; p >> *X = uniform"), 3, "limit"),
        (("check", TWO, "--gamma", -1), 2, "0 or more"),
        (("check", TWO, "--max", "nan"), 2, "needs a number"),
        (("check", TWO, "--trust", "r"), 2, "No arc matches 'r'"),
        (("check", TWO + "f >> X = factor { 1, 2 }", "--trust", "f"), 2, "cannot be hard"),
        (("query", TWO, "--of", "x"), 2, "Did you mean X?"),
        (("query", TWO, "--given", "X"), 2, "VAR=STATE"),
        (("query", TWO, "--given", "X=A"), 2, "X has no state 'A'. Its states: a, b."),
        (("query", TWO, "--given", "X=a", "--given", "X=b"), 2, "two states"),
        (("query", "var X: a, b; p >> X { 1, 0 }", "--given", "X=b"), 2, "probability 0"),
        (("run", TWO), 2, "nothing to run"),
        (("run", TWO, "--control", "p", "--steps", -1), 2, "0 or more"),
        (("run", TWO, "--control", "p", "-o", "out.txt"), 2, "saved as .pdgl"),
    ],
)
def test_bad_input(call, arguments, status, message):
    done = call(*arguments)
    assert (done.status, done.out) == (status, "")
    assert message in done.err


@pytest.mark.parametrize(
    ("fault", "status"), [(KeyboardInterrupt, 130), (MemoryError, 3), (ZeroDivisionError, 4)]
)
def test_no_failure_shows_a_traceback(call, monkeypatch, fault, status):
    def solve(*_):
        raise fault

    monkeypatch.setattr(pdgl.engines, "solve_within", solve)
    done = call("check", TWO)
    assert (done.status, len(done.err.splitlines())) == (status, 1)


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_plain_line(call, monkeypatch):
    def solve(budget, plan, model):
        warnings.warn("Not settled.", RuntimeWarning, stacklevel=1)
        return plan.solve(model)

    monkeypatch.setattr(pdgl.engines, "solve_within", solve)
    assert call("query", TWO).err.endswith("Warning: Not settled.\n")


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([COMMAND, "query", SMOKING], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode == 141
    assert b"Error" not in done.stderr


def test_check_and_query_never_import_torch():
    code = (
        "import sys; from pdgl.cli import main\n"
        "assert [main([command, sys.argv[1]]) for command in ('check', 'query')] == [0, 0]\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, SMOKING], check=True, capture_output=True)


@needs_shared
def test_two_copies_of_alarm_disagree_until_one_is_repaired(call):
    files = DATA / "dialects/alarm.bif", DATA / "dialects/alarm.bifxml"
    answer = call("run", *files, "--control", "alarm.bifxml.*", "-o", "out.pdgl", "--json").json
    assert answer["before"] == pytest.approx(3.726023, abs=5e-5)
    assert call("check", Path("out.pdgl"), "--max", 1e-4).status == 0
    faulty = "HREKG HRSAT PVSAT PRESS VENTTUBE VENTLUNG CATECHOL CO BP"
    assert set(answer["changed"]) == {f"alarm.bifxml.{name}" for name in faulty.split()}


APART = "real X; p >> X = normal(0, 1); q >> X = laplace(3, 1)\n"
LINE = """
real X, Y; param slope = 0; param noise: positive = 1
X >> line >> Y = normal(slope * X, noise)
rows >> (X, Y) = points { 1, 2.5; 2, 3.5; 3, 6.5 }
"""


def test_a_gaussian_value_is_certified_and_its_blame_split(call):
    answer = call("check", "real X; p >> X = normal(0, 1); q >> X = normal(3, 1)", "--json").json
    assert (answer["kind"], answer["value"]) == ("certified", pytest.approx(9 / 4))
    assert answer["location"] == pytest.approx({"p": 9 / 8, "q": 9 / 8})
    assert answer["spread"] == pytest.approx({"p": 0, "q": 0}, abs=1e-6)


def test_a_variational_value_is_shown_as_a_sampled_bound(call):
    answer = call("check", APART, "--json").json
    assert (answer["kind"], answer["suspects"]) == ("variational", None)
    out = call("check", APART).out
    assert re.search(r"at most [\d.]+ ± [\d.]+ nats \(a sampled upper bound", out)
    assert not re.search("certified|consistent|suspects", out.partition("\n")[2], re.IGNORECASE)


def test_the_seed_and_the_samples_set_the_draws(call):
    options = [("--seed", 0), (), ("--seed", 1), ("--samples", 20)]
    first, again, other, few = (call("check", APART, "--json", *o).json for o in options)
    assert first["value"] == again["value"] != other["value"]
    assert few["stderr"] > 3 * first["stderr"]
    assert call("check", APART, "--samples", 0).status == 2


def test_max_passes_only_a_bound_that_is_clearly_below(call):
    answer = call("check", APART, "--json").json
    for errors, status in (4, 0), (1, 3), (-20, 3):
        most = answer["value"] + errors * answer["stderr"]
        assert call("check", APART, "--max", most).status == status


def test_observed_reals_are_checked_exactly(call):
    answer = call("check", LINE, "--json").json
    expected = (math.log(2 * math.pi) + (2.5**2 + 3.5**2 + 6.5**2) / 3) / 2
    assert (answer["kind"], answer["stderr"]) == ("certified", 0)
    assert answer["value"] == pytest.approx(expected)
    assert "not sought" in call("check", LINE, "--suspects").err


def test_formulas_over_finite_variables_have_suspects(call):
    text = "var X: a, b; p >> X = bernoulli(0.1); q >> X { 0.5, 0.5 }"
    answer = call("check", text, "--json").json
    assert answer["value"] == pytest.approx(TWO_NATS, abs=1e-6)
    assert answer["suspects"] in (["p"], ["q"])


def test_query_summarises_real_variables(call):
    text = """
        var K: a, b; real X; real V: shape(2); real G: positive
        k >> K { 0.25, 0.75 }; K >> x >> X = normal([-1, 3][K], 2)
        v >> V = normal([1, 2], [3, 4]); g >> G = gamma(1, 2)
    """
    found = call("query", text, "--json").json["marginals"]
    assert found["K"] == pytest.approx({"a": 0.25, "b": 0.75}, abs=0.01)
    assert (found["X"]["mean"], found["X"]["std"]) == pytest.approx((2, math.sqrt(7)), abs=0.05)
    assert found["V"] == {"mean": [1, 2], "std": [3, 4]}
    assert found["G"]["quantiles"]["0.5"] == pytest.approx(math.log(2) / 2, abs=0.01)
    given = call("query", text, "--json", "--given", "K=a", "--of", "X").json["marginals"]["X"]
    assert given["quantiles"]["0.95"] == pytest.approx(-1 + 2 * 1.645, abs=0.15)
    assert re.search(r"V\[1\] +2 +4\n", call("query", text).out)
    assert "point(1)" in call("query", text, "--given", "X=1").err


def test_run_shows_and_saves_the_params(call):
    done = call("run", LINE, "--control", "line", "-o", "out.pdgl")
    assert re.search(r"slope +0 +2\.0714", done.out)
    answer = call("run", LINE, "--control", "line", "--json").json
    assert answer["params"]["slope"] == pytest.approx(29 / 14, rel=1e-5)
    assert call("check", Path("out.pdgl"), "--json").json["value"] == pytest.approx(answer["after"])


def test_run_moves_an_observed_real(call):
    text = "real X; p >> X = normal(3, 1); seen >> X = point(1)"
    assert "X: 1 -> 3" in call("run", text, "--control", "seen").out


@pytest.mark.parametrize("command", ["check", "query", "run", "explain"])
def test_an_extern_needs_python(call, command):
    done = call(command, "real X; net >> X = extern")
    assert (done.status, "m.pdgl:1:20: net is extern, so this model needs Python" in done.err) == (
        2,
        1,
    )
