"""The case studies' findings against independent answers, and the figures in their pages' prose.

tests/dsl/test_docs.py checks what the programs print against the pages.
"""

import importlib
import re
import sys

import numpy as np
import pandas as pd
import pytest
from running import EXAMPLES
from scipy.optimize import linprog, minimize
from scipy.special import log_softmax, softmax
from shared import DATA, needs_shared

import pdgl

STUCK = [7, 82, 84]


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        yield importlib.import_module


def prose(page):
    return re.sub(r"\s+", " ", (EXAMPLES.parent / "docs" / f"{page}.md").read_text("utf-8"))


def test_a_missing_file_is_named(example, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["study.py", str(tmp_path)])
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "a.csv").touch()
    public_files = example("public_files").public_files
    assert public_files("", "a.csv") == [tmp_path / "deep" / "a.csv"]
    with pytest.raises(SystemExit):
        public_files("", "a.csv", "b.csv")
    assert "there is no b.csv in" in capsys.readouterr().err


def test_labels_in_yaml_become_csv(example, tmp_path):
    (tmp_path / "labels.yaml").write_text("7: {10: true, 20: false}\n9: {20: true}\n")
    (tmp_path / "gt.yaml").write_text("{10: true, 20: false}\n")
    example("bluebirds_to_csv").main(tmp_path / "labels.yaml", tmp_path / "gt.yaml")
    labels, truth = (
        (tmp_path / f"bluebirds_{part}.csv").read_text() for part in ("labels", "truth")
    )
    assert labels.split() == ["item,worker,label", "10,7,1", "20,7,0", "20,9,1"]
    assert truth.split() == ["item,truth", "10,1", "20,0"]


@pytest.fixture(scope="module")
def leeds(example):
    raking = example("raking")
    files = (DATA / "conflict" / f"cakemap_{part}.csv" for part in ("ind", "cons"))
    people, census = raking.read(*files)
    wards = {ward: raking.margins_of(counts) for ward, counts in census.iterrows()}
    return raking.rake, people, census, wards


@needs_shared
class TestRaking:
    @staticmethod
    def equations(people, margins):
        """For each margin, which people are in each of its cells, and that cell's share."""
        return [
            (1.0 * (shares.index.to_numpy()[:, None] == people[name].to_numpy()), shares.to_numpy())
            for name, shares in margins.items()
        ]

    def test_the_infinite_wards_are_those_that_a_linear_program_finds_infeasible(self, leeds):
        rake, people, _, wards = leeds
        kinds = people.drop_duplicates(["AgeSex", "Car", "Class"])

        def is_feasible(margins):
            cells, shares = map(np.concatenate, zip(*self.equations(kinds, margins), strict=True))
            return linprog(np.zeros(len(kinds)), A_eq=cells, b_eq=shares).success

        assert [ward for ward in wards if not is_feasible(wards[ward])] == STUCK
        assert [ward for ward in wards if rake(people, wards[ward]).lower == np.inf] == STUCK
        for ward in STUCK:
            for name in wards[ward]:
                assert is_feasible({k: v for k, v in wards[ward].items() if k != name})

    def test_the_weights_are_those_of_iterative_proportional_fitting(self, leeds):
        rake, people, _, wards = leeds
        for ward in wards.keys() - STUCK:
            weights = np.full(len(people), 1 / len(people))
            equations = self.equations(people, wards[ward])
            while max(abs(cells @ weights - shares).max() for cells, shares in equations) > 1e-11:
                for cells, shares in equations:
                    weights *= (shares / (cells @ weights)) @ cells
            raked = rake(people, wards[ward])
            assert raked.marginal("row").numpy() == pytest.approx(weights, abs=1e-6)
            divergence = weights @ np.log(weights * len(people))
            assert raked.lower - 1e-8 <= divergence <= raked.upper + 1e-8

    @pytest.mark.parametrize("ward", STUCK)
    def test_soft_margins_give_the_minimum_that_a_general_optimiser_finds(self, leeds, ward):
        rake, people, _, wards = leeds
        equations = self.equations(people, wards[ward])
        cells, shares = map(np.concatenate, zip(*equations, strict=True))

        def objective(multipliers):  # An optimum's log weights are a sum over a person's cells.
            logs = log_softmax(multipliers @ cells)
            met = cells @ np.exp(logs)
            return np.exp(logs) @ (logs + np.log(len(people))) + 10 * met @ np.log(met / shares)

        best, raked = minimize(objective, np.zeros(len(cells))), rake(people, wards[ward], 10)
        assert raked.value.item() == pytest.approx(best.fun, abs=1e-5)
        assert raked.marginal("row").numpy() == pytest.approx(softmax(best.x @ cells), abs=1e-4)

    def test_the_page_says_why(self, leeds):
        _, people, census, wards = leeds
        totals = pd.DataFrame(
            {name: census[part.index].sum(axis=1) for name, part in wards[1].items()}
        )
        gaps = totals.max(axis=1) - totals.min(axis=1)
        other = pd.Series({ward: margins["Class"]["Other"] for ward, margins in wards.items()})
        both = people[(people.Class == "Other") & (people.Car == "NoCar")]
        without_car = wards[84]["Car"]["NoCar"]
        room = wards[84]["AgeSex"][both.AgeSex.unique()].sum()
        assert sorted(other.nlargest(3).index) == STUCK
        for phrase in [
            f"{len(people)} people",
            f"in {(gaps > 0).sum()} wards, by at most {gaps.max()} people",
            f"{other[STUCK].min():.0%} to {other[STUCK].max():.0%} of people",
            f"has only {(people.Class == 'Other').sum()} such people",
            f"{other[84]:.0%} are Other and {without_car:.0%} have no car",
            f"at least {other[84] + without_car - 1:.0%} are both",
            f"has {len(both)} people who are both",
            f"make up {room:.0%} of the ward",
            f"{(people.Cakes == '6+').mean():.0%} of the survey",
        ]:
            assert phrase in prose("raking")

    def test_the_page_gives_the_answer(self, leeds, example):
        rake, people, _, wards = leeds

        def summaries(chosen, beta):
            summary = example("raking").summary
            return pd.DataFrame(
                summary(people, wards[w], rake(people, wards[w], beta)) for w in chosen
            )

        cakes = summaries(wards.keys() - STUCK, np.inf)["6+ cakes"]
        loose, middling, tight = (summaries(STUCK, beta) for beta in (1, 10, 100))
        factors = loose["6+ cakes"] / tight["6+ cakes"]
        assert f"from {cakes.min():.0%} to {cakes.max():.0%}" in prose("raking")
        assert f"within {np.ceil(100 * middling['worst miss'].max()) / 100} of" in prose("raking")
        assert f"a factor of {factors.min():.0f} to {factors.max():.0f}" in prose("raking")


@pytest.fixture(scope="module")
def alarm(example):
    audit = example("audit")
    original, copy = (pdgl.load(DATA / "dialects" / f"alarm.{s}") for s in ("bif", "bifxml"))
    return audit, original, copy, audit.simulate(original, 2000, seed=0)


@needs_shared
class TestAudit:
    @staticmethod
    def sources(network, name):
        return [list(network.variables)[i] for i in network.arcs[name].sources.flat]

    def test_the_rejected_tables_are_those_that_differ_between_the_files(self, alarm):
        audit, original, copy, records = alarm

        def differs(name):
            order = [self.sources(copy, name).index(s) for s in self.sources(original, name)]
            aligned = copy[name].probs.permute(*order, -1)
            return (aligned - original[name].probs).abs().max() > 1e-5

        wrong = set(filter(differs, copy.arcs))
        assert len(wrong) == 9
        assert set(audit.rejected(copy, records)) == wrong
        assert not audit.rejected(original, records)
        for name in wrong:
            assert audit.reread(copy, name, records)[0] == self.sources(original, name)


@needs_shared
class TestRaters:
    @staticmethod
    def pooled(raters, labels):
        model = raters.panel(labels)
        before = raters.pool(model, labels)[0]
        pdgl.run(model, pdgl.Focus(control=["share", "skill"]))
        return before, *raters.pool(model, labels)

    def test_equal_trust_is_the_vote_and_learnt_trust_is_textbook_em(self, example):
        rows = pd.read_csv(DATA / "conflict" / "bluebirds_labels.csv")
        labels = rows.pivot(index="item", columns="worker", values="label")
        before, after, value = self.pooled(example("raters"), labels)
        assert (before > 0.5).equals(labels.mean(axis=1) > 0.5)

        said, belief = np.eye(2)[labels], np.stack([1 - before, before], axis=1)
        for _ in range(200):
            skill = np.einsum("it,irs->rts", belief, said) / belief.sum(0)[:, None]
            joint = belief.mean(0) * np.einsum("irs,rts->irt", said, skill).prod(1)
            belief = joint / joint.sum(1, keepdims=True)
        assert after.to_numpy() == pytest.approx(belief[:, 1], abs=1e-4)
        assert value == pytest.approx(-np.log(joint.sum(1)).mean(), abs=1e-6)

        truth = pd.read_csv(DATA / "conflict" / "bluebirds_truth.csv", index_col="item").truth
        voted, learnt = ((found.round() - truth).ne(0).sum() for found in (before, after))
        assert f"cuts the vote's {voted} mistakes to {learnt}" in prose("raters")

    def test_the_pathologists_give_the_published_likelihood(self, example):
        labels = pd.read_csv(DATA / "conflict" / "carcinoma.csv") - 1
        value = self.pooled(example("raters"), labels)[2]
        assert -value * len(labels) == pytest.approx(-317.2568, abs=1e-4)
        assert "−317.2568" in prose("raters")
