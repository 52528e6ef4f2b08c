"""What a notebook displays."""

import re
from html.parser import HTMLParser
from pathlib import Path

import nbformat
import pytest
import torch
from IPython.core.formatters import DisplayFormatter
from nbclient import NotebookClient
from torch.distributions import Laplace, Normal
from torch.utils.data import DataLoader

import pdgl
from pdgl import (
    PDG,
    Data,
    Factor,
    Focus,
    Gaussian,
    Real,
    Table,
    Trace,
    Var,
    cpd,
    hard,
    inconsistency,
    load,
    run,
)
from pdgl.engines import diagnosis, significance
from pdgl.show import notebook

SMOKING = Path(__file__).parents[2] / "examples" / "smoking.pdgl"
X = Var("X", 2)


class Shown(HTMLParser):
    """The HTML that IPython gets for a value, with its tags and its text."""

    def __init__(self, value):
        super().__init__()
        self.html, self.tags, self.text = value._repr_html_(), set(), ""
        assert DisplayFormatter().format(value)[0]["text/html"] == self.html
        self.feed(self.html)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data + " "


def test_a_model_shows_its_picture_and_is_not_solved(monkeypatch):
    monkeypatch.setattr("pdgl.dsl.selection.Selection.plan", None)
    shown = Shown(load(SMOKING))
    assert "svg" in shown.tags
    assert "2 variables and 3 arcs" in shown.text
    assert "Smoker >> study(beta=2) >> Cancer" in shown.text
    assert "0 variables and 0 arcs" in Shown(PDG()).text


def test_a_model_that_has_gone_wrong_still_shows():
    p = Table([0.5, 0.5], name="p")
    model = p >> X
    p.logits.data[0] = torch.nan
    assert "NaN" in Shown(model).text


def test_showing_a_model_takes_no_batch_from_its_loader():
    data = Data(DataLoader(torch.tensor([0, 1, 1, 0]), batch_size=4, shuffle=True))
    model = Table() >> X << data
    data.advance()
    state = torch.get_rng_state()
    assert ".draw()" in Shown(model).text
    assert torch.equal(torch.get_rng_state(), state)


def test_a_result_shows_what_takes_more_solves_only_once_that_is_asked_for(monkeypatch):
    smoking = inconsistency(load(SMOKING))
    clash = inconsistency(hard(Table([1, 0], name="p")) >> X << hard(Table([0, 1], name="q")))
    data = inconsistency(Table([0.9, 0.1]) >> X << Data([0, 1] * 20))
    with monkeypatch.context() as patch:
        for module, name in (diagnosis, "suspects"), (diagnosis, "relief"), (significance, "audit"):
            patch.setattr(module, name, None)
        patch.setattr(diagnosis, "_conflict", None)
        text = Shown(smoking).text
        assert "0.348885 nats (certified" in text
        assert "P(Cancer=yes | Smoker=yes): 0.1 -> 0.3789" in text
        assert "Suspects" not in text
        assert ".conflict finds" in Shown(clash).text
        assert "p-value" not in Shown(data).text
    assert (smoking.suspects, len(clash.conflict), len(data.p_values)) == (["study"], 2, 1)
    assert "Suspects: study." in Shown(smoking).text
    assert re.search("cannot hold together: (p, q|q, p)", Shown(clash).text)
    assert "p-value" in Shown(data).text


def test_bounds_and_estimates_say_what_they_are():
    Y, S = Real("Y"), Var("S", 2).array(30, 30)
    grid = PDG(
        Factor([[2, 1], [1, 2]]) >> ends for ends in [(S[:-1], S[1:]), (S[:, :-1], S[:, 1:])]
    )
    sampled = inconsistency(cpd(Normal(0.0, 1.0)) >> Y << cpd(Laplace(3.0, 1.0)), seed=0)
    local = inconsistency(Table([0.9, 0.1]) >> X << Table([0.5, 0.5]), gamma=5)
    for result, value, blame in [
        (sampled, "a sampled upper bound", "Blame is sampled"),
        (local, "a local optimum", "Blame is approximate"),
        (inconsistency(grid, seconds=0.2), "proven bounds", "Blame is approximate"),
    ]:
        text = Shown(result).text
        assert (value in text, blame in text, "--" in text) == (True, True, False)


def test_a_result_of_one_batch_says_so():
    assert "one batch" in Shown(inconsistency(Table() >> X << Data([0, 1, 1, 0], batch=2))).text


def test_a_result_shows_the_numbers_that_it_was_made_with():
    p = Gaussian(0.0, std=1.0, name="p")
    model = p >> Real("Y") << Gaussian(3.0, std=1.0, name="q")
    result = inconsistency(model)
    run(model, Focus(control=[p]))
    assert re.search(r"p +1\.125000 ", Shown(result).text)


def test_names_stay_text():
    name = '<script>&"é$x$\x1b'
    V = Var(name, [f"<b>{name}", "</table>"])
    model = Table([0.9, 0.1], name=f"<i>{name}") >> V << Table([0.2, 0.8], name="{0}")
    for value in model, inconsistency(model), run(model, Focus(name=name)):
        shown = Shown(value)
        assert not shown.tags & {"script", "i"}
        assert '<script>&"é$x$\\x1b' in shown.text
        assert shown.html.startswith('<div class="tex2jax_ignore mathjax_ignore">')


def test_displays_do_not_grow_with_the_model_or_the_run(monkeypatch):
    Z = [Var(f"Z{i}", 2) for i in range(300)]
    model = PDG(Table([0.9, 0.1]) >> z << Table([0.2, 0.8]) for z in Z)
    result, steps = inconsistency(model), 100_000
    trace = Trace([1 / (1 + i) for i in range(steps)], [0.0] * steps, list(map(str, range(steps))))
    assert all(len(Shown(value).html) < 60_000 for value in (model, result, trace))
    assert "590 more arcs share" in Shown(result).text
    monkeypatch.setattr(notebook, "MOST_DRAWN", 899)
    assert not any("svg" in Shown(value).tags for value in (model, result))


@pytest.mark.parametrize("values", [[], [float("inf")], [2.0, 1.0]])
def test_a_trace_shows_a_curve_where_it_has_one(values):
    shown = Shown(Trace(values, [0.0] * len(values), [None] * len(values)))
    assert ("polyline" in shown.tags) == (len(values) == 2)


def test_in_a_kernel_a_run_shows_the_time_left_and_then_its_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(pdgl.__file__).parents[1]))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [
        f"import time, pdgl; m = pdgl.load({str(SMOKING)!r}); pdgl.run(m, pdgl.Focus()); m",
        "pdgl.explain(m)",
        "pdgl.run(m, pdgl.Focus(), 25, progress=True, callback=lambda step: time.sleep(0.1))",
    ]
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    frames = []

    class Client(NotebookClient):
        def process_message(self, message, *rest):
            if message["msg_type"] == "update_display_data":
                frames.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, *rest)

    Client(book, timeout=600).execute()
    model, explanation, trace = (cell.outputs[-1].data for cell in book.cells)
    assert "<svg" in model["text/html"]
    assert r"\mathrm{KL}" in explanation["text/latex"]
    assert "A run of 25 steps" in trace["text/html"]
    assert any(re.search(r"\d+ of 25, 0:\d\d so far, about 0:\d\d left", frame) for frame in frames)
    assert frames[-1] == ""
