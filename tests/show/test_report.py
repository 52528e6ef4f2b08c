"""`report` and `pdgl report`."""

import copy
import html
import math

import numpy as np
import pytest
import torch
from calling import call as call
from pictures import ODD_NAMES, Page, with_odd_names
from random_models import random_model
from running import EXAMPLES

from pdgl import (
    Data,
    Error,
    Factor,
    Focus,
    Gaussian,
    Point,
    Real,
    Table,
    Var,
    cpd,
    engines,
    hard,
    inconsistency,
    load,
    report,
    run,
)
from pdgl.engines import significance
from pdgl.show.audit import audit_report, p_value, weak_evidence
from pdgl.show.check import check_report
from pdgl.show.findings import Findings
from pdgl.show.page import curve
from pdgl.show.page.report import report_of
from pdgl.show.page.verdict import amount, verdict_of
from pdgl.show.picture.drawing import Scope
from pdgl.show.text import printable

SMOKING = EXAMPLES / "smoking.pdgl"
X, Y = Var("X", ["no", "yes"]), Var("Y", ["no", "yes"])
SLOPE = Real("Slope", shared=True)


def two(p, q):
    return Table([1 - p, p], name="p") >> X << Table([1 - q, q], name="q")


def page(model, **options):
    return Page(report(model, **options).html)


def with_data(ones, rows=200):
    cells = (torch.arange(rows) < ones).long()
    return Table([0.5, 0.5], name="fair") >> X << Data(cells, name="tosses")


def test_a_conflict_with_its_closed_form():
    found = page(two(0.1, 0.5))
    value = -2 * math.log(math.sqrt(0.45) + math.sqrt(0.05))
    assert f"These beliefs conflict. The inconsistency is {value:.4g} nats." in found["verdict"]
    assert "proven" in found["verdict"]
    # The compromise is the normalised geometric mean: 3 to 1.
    assert "90% → 75% 10% → 25%" in found["tables"]
    assert "50% → 75% 50% → 25%" in found["tables"]
    assert f"{value:.4g} nats" in found["suspects"]


def test_the_scale_that_it_offers_is_true():
    assert "score 0.01 nats" in page(two(0.1, 0.5))["verdict"]
    assert "score 0.45." in page(two(0.1, 0.5))["verdict"]
    values = (inconsistency(two(*pair)).value.item() for pair in [(0.5, 0.6), (0.2, 0.8)])
    assert [round(value, 2) for value in values] == [0.01, 0.45]


def test_agreement_has_nothing_to_dispute():
    found = page(two(0.3, 0.3))
    assert found["verdict"].startswith("These beliefs agree.")
    assert found["suspects"] == found["blame"] == found["tables"] == ""


def test_an_infinite_value_names_the_arcs_and_the_row():
    m = Table([1, 0], name="never") >> X << Data(torch.tensor([0, 0, 1]), name="log")
    found = page(m)
    assert found["verdict"].startswith("These beliefs cannot all hold.")
    assert "never rules out row 3 of log (X=yes)" in found["verdict"]
    assert "100% 0%" in found["tables"]
    assert "→" not in found["tables"]


def test_sampling_noise_is_told_from_disagreement():
    noise, fault = page(with_data(105)), page(with_data(150))
    assert noise["verdict"].startswith("No table that was tested disagrees")
    assert "does not prove the tables right" in noise["verdict"]
    assert noise["tables"] == noise["suspects"] == ""
    assert fault["verdict"].startswith("The data disagrees with fair.")
    assert "Of 200 records, 50 had X=no; the table expects 100." in fault["tables"]
    assert "<0.001" in fault["blame"]


def test_a_p_value_just_below_the_level_is_called_weak():
    assert 0.01 < inconsistency(with_data(116)).p_values["fair"] < 0.05
    found = page(with_data(116))["verdict"]
    assert found.startswith("The data may disagree with fair.")
    assert "one check in 20" in found


def test_check_words_weak_evidence_as_the_page_does():
    m = with_data(116)
    said = " ".join(" ".join(audit_report(inconsistency(m).audit)).split())
    assert said.startswith(weak_evidence(["fair"]))
    assert weak_evidence(["fair"]) in page(m)["verdict"]


def test_a_p_value_is_rounded_across_neither_its_bound_nor_the_level():
    test = inconsistency(with_data(116)).audit.tests["fair"]
    assert p_value(test._replace(p=1.14e-9, is_bound=True)) == "<1.2e-09"
    assert [p_value(test._replace(p=p)) for p in (0.0498, 0.0502)] == ["0.049", "0.05"]


def test_every_faulty_table_is_named_or_counted():
    coins = [Var(f"C{i}", 2) for i in range(23)]
    m = Data(torch.ones(1, 23).long(), weights=[50]) >> tuple(coins)
    for i, coin in enumerate(coins):
        m += Table([0.5, 0.5], name=f"t{i:02}") >> coin
    made = report(m, suspects=False)
    assert "t18, t19 and 3 more" in Page(made.html)["verdict"]
    assert "data of 50 records" in made.html
    assert "t19 and 3 more" in " ".join(next(audit_report(inconsistency(m).audit)).split())


def test_an_infinite_sampled_bound_is_no_conflict():
    """Both beliefs allow 0.5 to 2, so the true value is finite."""
    window = cpd(torch.distributions.Uniform(0.5, 2.0, validate_args=False), name="window")
    m = cpd(torch.distributions.Normal(0.0, 1.0), name="p") >> Real("R") << window
    result = inconsistency(m)
    assert (result.kind, result.value, result.conflict) == ("variational", math.inf, [])
    assert report(m).headline == "This model could not be scored."
    assert m.draw(blame=result).notes[0].startswith("Inconsistency: unknown")
    said = " ".join(check_report(Findings(result.solution, result.audit)))
    assert "unknown" in said
    assert "cannot hold" not in said + result._repr_html_()
    with pytest.raises(Error, match=r"sampled bound.*ruled out among .*window"):
        run(m, Focus(control={"p": 0.1}), optimizer=torch.optim.SGD)


def test_agreement_on_one_batch_is_not_agreement():
    rows = torch.tensor([0, 1, 1, 1, 1, 1])
    m = Table([0.5, 0.5]) >> X << Data(torch.utils.data.DataLoader(rows, batch_size=2))
    assert report(m).headline == "In one batch of data, these beliefs agree."


def test_tested_data_is_not_offered_as_a_suspect():
    m = two(0.1, 0.9) + (Data(torch.tensor([0, 1]), weights=[85, 15], name="log") >> X)
    found = page(m, gamma=1)["suspects"]
    assert "Set aside the data and this suspect" in found
    assert "log" not in found


def test_many_missing_cells_get_the_quick_bracket_as_in_check(monkeypatch):
    monkeypatch.setattr("pdgl.engines.imputation.MANY_MISSING", 0)
    m = Table([0.3, 0.7]) >> X >> Table([[0.9, 0.1], [0.2, 0.8]]) >> Y
    m += Data([["no", "yes"], ["yes", None], [None, "yes"]], weights=[3, 4, 2]) >> (X, Y)
    assert "That range is proven" in page(m)["verdict"]
    for options in {"gamma": 0}, {"suspects": True}:
        assert "That figure is proven" in page(m, **options)["verdict"]


def test_unnamed_data_is_not_labelled_with_the_list_of_its_columns():
    for count in 5, 12:
        columns = tuple(Var(f"C{i}", 2) for i in range(count))
        drawn = (Data(torch.ones(2, count).long()) >> columns).draw(blame=False).svg
        assert ">observations<" in drawn
        assert "C0,C1" not in drawn


def test_spaces_and_joiners_of_any_script_stay_as_they_are():
    title = "Crue\u00a0: 5\u202fm, 山田\u3000太郎, نمی\u200cدانم"
    assert f"<h1>{title}</h1>" in report(two(0.1, 0.5), title=title).html


def test_a_changed_weight_has_the_name_that_its_module_gives_it():
    net = torch.nn.Linear(1, 2)
    for belief in cpd(net), cpd(lambda r: net(r)):
        m = Point([3.0]) >> Real("R", 1) >> belief >> X << Point("yes")
        before = copy.deepcopy(m)
        run(m, Focus(control={belief: 0.01}), optimizer=torch.optim.SGD)
        assert " weight[" in page(m, before=before)["run"]


def test_data_that_was_not_tested_is_not_called_a_conflict_outright():
    m = Table([0.5, 0.5]) >> X << Data(torch.tensor([0, 1]), weights=torch.tensor([0.45, 0.55]))
    assert "Nothing was tested for sampling noise" in page(m)["verdict"]
    assert report(m).headline == "These beliefs and the data do not wholly agree."


def test_tables_that_pass_their_tests_can_still_conflict():
    m = two(0.4, 0.6) + (Data(torch.tensor([0, 1, 1, 0]), name="few") >> X)
    assert Page(report(m).html)["suspects"]
    assert 'class="agree"' not in report(m).html


def test_a_score_is_not_called_conflict_or_agreement():
    assert report(Factor([2, 3]) >> X).headline == f"This model scores {-math.log(5):.4g} nats."
    observed = Gaussian(0, std=0.01) >> Real("R") << Point(0.0)
    assert "depends on their units" in page(observed)["verdict"]
    assert report(observed).headline.startswith("This model scores -3.")


def test_at_gamma_one_a_repeated_belief_scores_but_does_not_conflict():
    found = report(two(0.3, 0.3), gamma=1)
    assert found.headline == "These beliefs do not contradict one another."
    assert "0 is not the mark of agreement" in Page(found.html)["verdict"]


def test_a_local_optimum_and_an_estimate_say_so():
    m = Table([0.3, 0.7]).weighted(beta=0.1) >> X << Table([0.6, 0.4]).weighted(beta=0.1)
    m += X >> Table([[0.9, 0.1], [0.3, 0.7]]).weighted(beta=0.1) >> Y << Table([0.2, 0.8])
    assert inconsistency(m, 1).kind == "local"
    assert "a better one may exist" in page(m, gamma=1)["verdict"]
    sampled = page(
        load(EXAMPLES / "doses.pdgl") + (cpd(torch.distributions.Laplace(2, 1)) >> SLOPE)
    )
    assert "at most about" in sampled["verdict"]
    assert "estimate from random draws" in sampled["verdict"]
    assert "proven" not in sampled["verdict"]


@pytest.mark.parametrize(
    ("lower", "upper", "words", "headline"),
    [
        (0.0, 0.12341, "between 0 and 0.1235 nats", "It is not settled"),
        (0.12349, 0.25, "between 0.1234 and 0.25 nats", "These beliefs conflict"),
        (0.5, math.inf, "at least 0.5 nats", "These beliefs conflict"),
    ],
)
def test_a_bracket_is_rounded_outwards_and_decides_only_what_it_proves(
    lower, upper, words, headline
):
    solution = inconsistency(two(0.1, 0.5)).solution
    bounds = {"lower": lower, "upper": upper, "kind": "bracket"}
    solution.__class__ = type("Bracketed", (type(solution),), bounds)
    vars(solution).update(bounds)
    assert amount(solution) == words
    assert verdict_of(Findings(solution, significance.Audit({}, {}))).headline.startswith(headline)


def test_a_row_that_makes_no_claim_says_so():
    study = Table([[0.9, 0.1], None], name="study")
    found = page(hard(Table([0.9, 0.1])) >> X >> study >> Y << hard(Table([0.2, 0.8])))
    assert "X=no 90% → 22.2% 10% → 77.8% 90% X=yes no claim → " in found["tables"]


def test_a_large_table_shows_its_worst_rows_and_outcomes():
    A, B = Var("A", 30), Var("B", 20)
    stated = np.full((30, 20), 0.05)
    other = stated.copy()
    other[17, [11, 3]] = 0.099, 0.001
    m = hard(Table()) >> A >> Table(stated, name="p") >> B
    tables = page(m + (A >> hard(Table(other)) >> B))["tables"]
    assert "A=17" in tables
    assert "5% → 9.9%" in tables
    assert "the 12 of 30 rows and the 6 of 20 outcomes" in tables


def test_tables_with_a_slot_for_each_member_name_it():
    H = Var("H", 2).array(3)
    steps = Table([[[0.9, 0.1], [0.2, 0.8]], [[0.6, 0.4], [0.3, 0.7]]], name="steps")
    m = (H[:-1] >> steps >> H[1:]) + (Point([0, 0, 1]) >> H)
    assert "H[2] given H[1]=0 60% → 0% 40% → 100%" in page(m)["tables"]


def test_a_run_shows_before_and_after():
    m = two(0.1, 0.5)
    before = copy.deepcopy(m)
    trace = run(m, Focus(control=["p"]))
    found = page(m, before=before, trace=trace)
    assert "After the revision, the inconsistency is 0 nats." in found["verdict"]
    assert "P(X=yes): 0.1 → 0.5" in found["run"]
    assert "90% → 50% 10% → 50%" in found["run"]
    assert "Steps taken" in found["run"]
    assert "Nothing changed." in page(before, before=copy.deepcopy(before))["run"]


def test_a_run_shows_the_parameters_of_functions():
    belief = Gaussian(0.0, std=1.0, name="belief")
    m = belief >> Real("R") << hard(Gaussian(1.0, std=4.0))
    before = copy.deepcopy(m)
    run(m, Focus(control=[belief]))
    assert ": 1 → 4" in page(m, before=before)["run"]


def test_a_run_needs_a_copy_from_before_it():
    m = two(0.1, 0.5)
    trace = run(m, Focus(control=["p"]))
    for options in {"trace": trace}, {"before": m}, {"before": Table() >> Y}:
        with pytest.raises(Error, match="deepcopy"):
            report(m, **options)


def test_a_long_curve_keeps_its_extremes_in_few_points():
    values = np.linspace(1, 0.5, 100_000)
    values[31_337], values[70_001], values[5] = 2, 0, math.inf
    found = curve.curve_of(values.tolist(), [None] * len(values), 1.0, None)
    (line,) = found.lines
    assert len(line.points) < 500
    heights = [y for _, y in line.points]
    assert (min(heights), max(heights), found.infinite) == (0, curve.HEIGHT, 1)
    assert curve.curve_of([], [], 1.0, 1.0) is None


@pytest.mark.parametrize("seed", range(20))
def test_any_random_model_gets_a_page_with_its_value(seed):
    solution = engines.solve(model := random_model(seed))
    findings = Findings(solution, significance.audit(model), seeks_suspects=True)
    found = Page(report_of(findings, "", Scope()).html)
    assert amount(solution) in found["verdict"]
    assert "nan" not in (found["tables"] + found["blame"] + found["suspects"]).split()


def test_names_stay_text_and_nothing_is_fetched():
    made = report(with_odd_names(), title=ODD_NAMES[1])
    found = Page(made.html)
    assert not {"script", "b", "img", "iframe"} & {tag for tag, _ in found.tags}
    links = {tag.get(key) for _, tag in found.tags for key in ("href", "src")}
    assert links == {None, "data:,"}
    assert "url(" not in made.html
    for name in ODD_NAMES:
        assert printable(name, "") in found["blame"]
    ((_, frame),) = Page(made._repr_html_()).tags
    assert frame["srcdoc"] == made.html
    assert html.escape(ODD_NAMES[1]) in made.html


def test_the_command_reports_a_check_or_a_run(call, tmp_path):
    output = tmp_path / "page.html"
    assert "These beliefs conflict." in call("report", SMOKING, "-o", output).out
    assert output.read_text(encoding="utf-8") == report(load(SMOKING), title=SMOKING.name).html
    assert "It took 4 steps." in Page(call("report", SMOKING, "--run").out)["run"]
    controlled = Page(call("report", SMOKING, "--control", "study").out)["run"]
    assert "It took 1 step." in controlled
    assert "census" not in controlled
    assert call("report", SMOKING, "--json").status == 2


def test_the_command_reports_params(call):
    found = Page(call("report", EXAMPLES / "doses.pdgl", "--run").out)
    assert "Parameter Before After noise 1 " in found["run"]
    assert "Location Spread" in found["blame"]
