"""`PDG.draw` and `pdgl draw`."""

import math
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pygraphviz
import pytest
import torch
from calling import call as call
from pictures import ODD_NAMES, arcs, boxes, legend, shapes, with_odd_names
from random_models import random_model
from running import EXAMPLES
from shared import DATA, needs_shared
from typeguard import suppress_type_checks

from pdgl import (
    PDG,
    Data,
    Error,
    Factor,
    Focus,
    Gaussian,
    Guide,
    LimitError,
    Point,
    Points,
    Real,
    Table,
    Var,
    cpd,
    deterministic,
    hard,
    inconsistency,
    independent,
    load,
    loads,
)
from pdgl.show import numbers
from pdgl.show.picture import drawing, style
from pdgl.show.text import printable

SMOKING = EXAMPLES / "smoking.pdgl"
W, X, Y, Z = (Var(name, ["no", "yes"]) for name in "WXYZ")
STICKY = [[0.9, 0.1], [0.2, 0.8]]


def chain(length):
    """Two observations, of which the second makes one step unlikely."""
    H, middle = Var("H", 3).array(length), length // 2
    step = Table([[0, 0.1, 0.9], [1, 0, 0], [1, 0, 0]], name="step")
    seen = (Point(0, name="a") >> H[middle]) + (Point(1, name="b") >> H[middle + 1])
    return (H[:-1] >> step >> H[1:]) + seen


def test_tails_join_and_heads_fork():
    m = ((W, X) >> Table(name="p") >> Y) + (Table(name="q") >> (W, X)) + (Y >> Table(name="r") >> Z)
    found = arcs(m.draw(blame=False))
    # A stroke for each tail and each head, and one under the label.
    assert {n: (a.strokes, a.heads) for n, a in found.items()} == {
        "p": (4, 1),
        "q": (3, 2),
        "r": (3, 1),
    }


def test_points_and_functions_have_double_heads_and_factors_none():
    flip = deterministic(lambda x: 1 - x, name="flip")
    m = Point("yes", name="seen") >> W >> flip >> X >> Table(np.eye(2), name="copy") >> Y
    found = arcs((m + (Factor(STICKY, name="link") >> (Y, Z))).draw(blame=False))
    assert {n: a.heads for n, a in found.items()} == {"seen": 2, "flip": 2, "copy": 2, "link": 0}
    assert found["seen"].texts == ["seen", "= yes"]
    assert found["flip"].texts == ["flip"]


def test_only_unusual_confidences_are_shown():
    m = Table(name="p") >> X >> Table(name="q").weighted(beta=2, alpha=0) >> Y
    m += (hard(Table(name="r")) >> Y) + (Y >> Guide(name="g") >> X)
    texts = {name: arc.texts[1:] for name, arc in arcs(m.draw(blame=False)).items()}
    assert texts == {"p": [], "q": ["β=2 α=0"], "r": ["β=∞"], "g": ["guide"]}


def test_more_blame_is_wider_and_darker_and_is_written_out():
    m = load(SMOKING)
    picture, blame = m.draw(), inconsistency(m).blame
    widths = {name: float(arc.line["stroke-width"]) for name, arc in arcs(picture).items()}
    assert widths["study"] > widths["census"] > widths["registry"]
    assert f"blame {blame['census']:.3g}" in arcs(picture)["census"].texts
    assert f"blame up to {blame['study']:.3g} nats" in legend(picture)
    greys = [np.dot(list(bytes.fromhex(pen.colour[1:])), [0.3, 0.59, 0.11]) for pen in style.HEAT]
    assert all(lighter > darker + 40 for lighter, darker in pairwise(greys))


def test_without_blame_nothing_is_solved(monkeypatch):
    monkeypatch.delattr("pdgl.dsl.pictures.solved")
    assert load(SMOKING).draw(blame=False).notes == ()


def test_a_focus_fades_and_dashes_and_has_its_own_blame():
    m, attend = load(SMOKING), {"study": 3, "registry": 1, ...: 0}
    picture = m.draw(Focus(attend, control=["study"]))
    found, blame = arcs(picture), inconsistency(m, attend=attend).blame
    assert found["study"].texts == ["study", "β=6 α=3", f"blame {blame['study']:.3g}"]
    assert [name for name, arc in found.items() if "stroke-dasharray" in arc.line] == ["study"]
    assert [name for name, arc in found.items() if arc.line["stroke"] == style.FADED] == ["census"]
    assert {"controlled", "not attended to"} <= {*legend(picture)}


def test_a_result_gives_its_blame_and_its_attention():
    m = load(SMOKING)
    attend = ["study", "registry"]
    assert m.draw(blame=inconsistency(m, attend=attend)).svg == m.draw(Focus(attend)).svg
    with pytest.raises(Error, match="another model"):
        (Table() >> X).draw(blame=inconsistency(m))


def test_a_focus_on_part_of_a_family_and_its_context():
    H, step = Var("H", 2).array(4), Table([STICKY] * 3, name="step")
    focus = Focus([step[1:]], [step[2]], context=Point(0, name="now") >> H[3])
    found = shapes((H[:-1] >> step >> H[1:]).draw(focus).svg, "arc")
    looks = {
        arc.about.partition(";")[0]: (arc.line["stroke"] == style.FADED, len(arc.line) > 4)
        for arc in found
    }
    assert looks == {
        "step: H[1] given H[0]": (True, False),
        "step: H[2] given H[1]": (False, False),
        "step: H[3] given H[2]": (False, True),
        "now: H[3]": (False, False),
    }


def test_an_impossible_model_shows_its_conflict():
    m = (Point("no", name="a") >> X << Point("yes", name="b")) + (X >> Table(name="p") >> Y)
    hot = {n for n, arc in arcs(m.draw()).items() if arc.line["stroke"] == style.HEAT[-1].colour}
    assert hot == {"a", "b"}
    assert m.draw().notes == ("Inconsistency: infinite.",)


def test_a_model_that_cannot_be_solved_is_drawn_and_says_why():
    picture = (Gaussian(0, std=1, name="p").weighted(beta=-1) >> Real("R")).draw()
    assert picture.notes[0].startswith("No blame is shown.")
    assert list(arcs(picture)) == ["p"]


def test_each_member_of_a_family_has_its_own_blame():
    H = Var("H", 2).array(3)
    m = (H[:-1] >> Table(STICKY, name="step") >> H[1:]) + (Point([0, 1, 1]) >> H)
    assert {arc.about for arc in shapes(m.draw().svg, "arc") if "blame" in arc.about} == {
        f"step: H[1] given H[0]; blame {-math.log(0.1):.6g} nats",
        f"step: H[2] given H[1]; blame {-math.log(0.8):.6g} nats",
    }


def test_a_long_array_folds_and_a_member_unfolds_it():
    m = chain(10_000)
    assert boxes(m.draw()) == {"H": ["×10,000"]}
    assert arcs(m.draw())["step"].texts[:2] == ["step", "×9,999"]
    assert set(boxes(m.draw(blame=False, around="H[7]", radius=2))) == {
        f"H[{i}]" for i in range(5, 10)
    }


def test_a_large_model_shows_the_conflict_and_counts_what_is_left_out():
    picture = chain(100).draw(fold=False)
    assert boxes(picture) == {"H[49]": ["+1"], "H[50]": [], "H[51]": [], "H[52]": ["+1"]}
    assert picture.notes[1].startswith("Showing 4 of 100 variables and 5 of 101 arcs, around")
    elsewhere = chain(100).draw(around="H[3]")
    assert elsewhere.notes[-1] == "Left out: 1 arc with 2.3 nats of blame (step)."


def test_a_neighbourhood_is_chosen_by_variable_cpd_or_glob():
    m = Table(name="a") >> W >> Table(name="b") >> X >> Table(name="c") >> Y
    m = m >> Table(name="last") >> Z
    assert set(boxes(m.draw(around=X))) == {"W", "X", "Y"}
    assert set(boxes(m.draw(around=m["c"], radius=0))) == {"X", "Y"}
    assert set(boxes(m.draw(around=["la*", W], radius=0))) == {"W", "Y", "Z"}
    assert len(boxes(m.draw(around=W, radius=9, most=3))) == 3


def test_an_arc_with_very_many_ends_and_a_variable_with_very_many_arcs_are_cut():
    many = tuple(Var(f"V{i}", 2) for i in range(60))
    wide = (many >> cpd(lambda *v: torch.zeros(2), name="vote") >> X).draw(blame=False)
    assert "vote" in arcs(wide)
    assert "X" in boxes(wide)
    assert any(name.endswith(" more") for name in boxes(wide))
    raters = PDG([Table([i / 300, 1 - i / 300], name=f"r{i}") >> X for i in range(1, 300)]).draw()
    assert len(arcs(raters)) <= 2 * drawing.MOST_NEAR
    assert raters.notes[-1].startswith("Left out:")


def test_wide_data_shades_its_variables_and_sampling_noise_is_not_coloured():
    columns = [Var(f"C{i}", 2) for i in range(6)]
    rows = torch.randint(2, (400, 6), generator=torch.Generator().manual_seed(0))
    tables = [Table([0.5, 0.5] if i else [0.9, 0.1], name=f"t{i}") for i in range(6)]
    m = PDG([t >> c for t, c in zip(tables, columns, strict=True)])
    picture = (m + (Data(rows, name="survey") >> tuple(columns))).draw()
    assert set(boxes(picture)) == {*(c.name for c in columns), "6 variables, shaded"}
    assert arcs(picture)["survey"].texts == ["survey", "400 rows"]
    coloured = [n for n, arc in arcs(picture).items() if arc.line["stroke"] != style.PLAIN.colour]
    assert coloured == ["t0"]


def test_reals_plates_and_batches():
    R, net = Real("R", 5), cpd(torch.nn.Linear(5, 2), name="net")
    xs, ys = torch.zeros(64, 5), torch.zeros(64, dtype=torch.int64)
    picture = (Points(xs, batch=16, name="xs") >> R >> net >> X << Points(ys)).draw()
    assert boxes(picture) == {"R": ["shape 5"], "X": []}
    assert arcs(picture)["xs"].texts == ["xs", "64 rows"]
    assert "one batch of the data, of size 16" in picture.notes[-1]


def test_a_shared_variable_is_fitted_to_all_rows_even_in_inference_mode():
    Mean, R = Real("Mean", shared=True), Real("R")
    noise = cpd(lambda mean: torch.distributions.Laplace(mean, 1.0), name="noise")
    m = Gaussian(0, std=1) >> Mean >> noise >> R << Points(torch.linspace(0, 3, 20), batch=5)
    with torch.inference_mode():
        notes = m.draw().notes
    assert numbers.sampled(inconsistency(m, seed=0).solution) in notes[0]
    assert not any("batch" in note for note in notes)


def test_a_dense_model_is_cut_down_though_its_variables_are_few():
    nodes = [Var(f"V{i}", 2) for i in range(30)]
    m = PDG([tuple(nodes[max(0, i - 8) : i]) >> Table() >> nodes[i] for i in range(1, 30)])
    assert m.draw(blame=False).notes[0].startswith("Showing ")
    assert m.draw(blame=False, most=100).notes == ()


def test_a_network_is_named_once_in_the_legend():
    nodes = [Var(f"V{i}", 2) for i in range(15)]
    picture = PDG([a >> Table(name=f"net.{b.name}") >> b for a, b in pairwise(nodes)]).draw()
    assert not any(arc.texts for arc in arcs(picture).values())
    assert "with no name: net" in legend(picture)


def test_independence_has_no_heads():
    m = independent(hard(Table(name="p")) >> X, hard(Table(name="q")) >> Y)
    assert sorted(arc.heads for arc in arcs(m.draw()).values()) == [0, 1, 1]
    data = independent(hard(Table()) >> X, Data(torch.tensor([0, 1])) >> Y).draw(blame=False)
    assert set(boxes(data)) == {"X", "Y"}


def test_an_empty_model_and_a_focus_that_sees_nothing():
    assert boxes(PDG().draw()) == {}
    assert arcs((Table(name="p") >> X).draw(Focus([])))["p"].line["stroke"] == style.FADED


@pytest.mark.parametrize("seed", range(25))
def test_every_arc_of_a_random_model_reaches_its_variables(seed):
    model = random_model(seed)
    picture = drawing.draw(model, scope=drawing.Scope(fold=False))
    assert sum(arrow.count for arrow in picture.graph.arrows) == sum(
        len(arc.slots) for arc in model.arcs
    )
    strokes = sum(shape.strokes for shape in shapes(picture.svg, "arc"))
    assert strokes == sum(len(arrow.ends) + 1 for arrow in picture.graph.arrows)
    assert "nan" not in picture.svg


def test_names_stay_text_in_svg_and_in_dot():
    picture = with_odd_names().draw()
    shown = [printable(name, "") for name in ODD_NAMES]
    assert list(boxes(picture)) == shown
    assert {arc.texts[0] for arc in shapes(picture.svg, "arc")} == {"first", *shown}
    again = pygraphviz.AGraph(string=picture.dot).draw(format="svg", prog="dot").decode()
    assert {text for node in shapes(again, "node") for text in node.texts} == {*shown}


def test_dot_joins_tails_at_a_point():
    m = ((W, X) >> Table(name="p") >> Y) + (Y >> Table(name="q") >> Z)
    graph = pygraphviz.AGraph(string=m.draw(Focus(control=["q"])).dot)
    (joint,) = [node for node in graph if node.attr["shape"] == "point"]
    assert (graph.in_degree(joint), graph.out_degree(joint)) == (2, 1)
    assert [e.attr["label"] for e in graph.edges() if e.attr["style"] == "dashed"] == ["q"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"around": "Smokr"}, "Did you mean Smoker"),
        ({"radius": -1}, "radius must be"),
        ({"most": 2.5}, "most must be"),
        ({"focus": "revise"}, "takes one Focus"),
        ({"blame": "yes"}, "blame must be"),
        ({"focus": Focus(["study"], ["census"])}, "does not see it"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(Error, match=message), suppress_type_checks():
        load(SMOKING).draw(**options)


def test_too_large_a_drawing_is_refused():
    with pytest.raises(LimitError):
        load(SMOKING).draw(most=drawing.LIMIT + 1)


def test_saving_follows_the_suffix(tmp_path):
    picture = loads("var X: a, b; p >> X { 0.5, 0.5 }").draw()
    picture.save(tmp_path / "m.SVG")
    picture.save(str(tmp_path / "m.dot"))
    assert (tmp_path / "m.SVG").read_text(encoding="utf-8") == picture._repr_svg_()
    assert (tmp_path / "m.dot").read_text(encoding="utf-8") == picture.dot
    with pytest.raises(Error, match=r"ends in \.svg"):
        picture.save(tmp_path / "m.pdgl")


def test_the_command_draws_what_python_does(call, tmp_path):
    output = tmp_path / "m.svg"
    assert call("draw", SMOKING, "--focus", "revise", "-o", output).status == 0
    expected = load(SMOKING).draw(Focus(control=["study"]))
    assert output.read_text(encoding="utf-8") == expected.svg
    assert call("draw", SMOKING, "--focus", "revise", "--dot").out.strip() == expected.dot.strip()
    assert "suspect" in call("draw", SMOKING, "--suspects").out
    assert "blame" not in call("draw", SMOKING, "--no-blame").out


def test_the_command_draws_an_extern_without_blame(call):
    done = call("draw", "var X, Y: a, b; X >> net >> Y = extern")
    assert [arc.texts for arc in shapes(done.out, "arc")] == [["net"]]
    assert "needs Python" in done.err


@pytest.mark.parametrize(("command", "suffix"), [("draw", ".svg"), ("report", ".html")])
def test_no_input_is_written_over(call, tmp_path, command, suffix):
    text, model, real = SMOKING.read_bytes(), tmp_path / "m.pdgl", tmp_path / f"real{suffix}"
    model.write_bytes(text)
    real.write_bytes(text)
    (tmp_path / f"link{suffix}").symlink_to(model)
    (tmp_path / "alias.pdgl").symlink_to(real)
    for source, output in (model, model), (SMOKING, f"link{suffix}"), ("alias.pdgl", real):
        assert call(command, tmp_path / source, "-o", tmp_path / output).status == 2
    assert model.read_bytes() == real.read_bytes() == text


def test_drawing_and_reporting_on_tables_load_no_torch_and_print_no_warning(tmp_path):
    commands = [["draw", "-o", "m.svg", str(SMOKING)], ["report", "-o", "m.html", str(SMOKING)]]
    program = (
        "import sys; from pdgl.cli import main\n"
        f"sys.exit(any(map(main, {commands})) or 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, cwd=tmp_path)
    assert done.returncode == 0
    assert b"Fontconfig" not in done.stderr


@needs_shared
def test_a_second_opinion_on_a_large_network(call):
    doubt = "var GOAL_2: false, true; doubt >> GOAL_2 { 0.9, 0.1 }"
    found = shapes(call("draw", doubt, DATA / "bif" / "andes.bif.gz").out, "arc")
    assert {arc.texts[0] for arc in found if "blame" in arc.about} == {"doubt", "andes.GOAL_2"}
    assert len(found) < 30
