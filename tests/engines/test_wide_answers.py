"""What a user gets from a model that does not fit: in Python, in text and in JSON."""

import math
from functools import cache
from itertools import combinations, count, product

import numpy as np
import pytest
import torch
from calling import call  # noqa: F401
from pytest import approx
from random_models import as_problem, from_problem, model_of, table
from shared import DATA, needs_shared, reference

import pdgl
from pdgl import PDG, Factor, Focus, LimitError, Point, Table, Var, engines, formats, inconsistency
from pdgl.engines import budget, diagnosis
from pdgl.engines.finite.lowering import forest
from pdgl.engines.wide import anytime, blocks, ladders, solution

N = 11
PAIRS = np.array(list(combinations(range(N), 2)))
SMALL = {"seconds": 2, "memory": "300KB"}  # All pairs of N variables need about 600 KB.


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """Time passes by a fixed amount at each look, so that a busy machine changes nothing."""
    ticks = count(0.0, 0.002)
    monkeypatch.setattr(budget, "time", type("time", (), {"monotonic": ticks.__next__}))


def spins(strength=0.1):
    random, x = np.random.default_rng(0), Var("X", 2).array(N)
    log = random.normal(0, strength, (len(PAIRS), 2, 2))
    pair = Factor(log=torch.tensor(log), name="pair")
    return PDG([pair >> (x[PAIRS[:, 0]], x[PAIRS[:, 1]])]), x, pair


def opinions(beta=1.0):
    """Every variable has an opinion of each later one."""
    random, x = np.random.default_rng(1), Var("X", 2).array(N)
    p = Table(random.dirichlet([3, 3], (len(PAIRS), 2)), name="p")
    return PDG([x[PAIRS[:, 0]] >> p.weighted(beta) >> x[PAIRS[:, 1]]]), x, p


@cache
def exact_opinions():
    return inconsistency(opinions()[0])


def assert_brackets(found, exact, within):
    assert (found.approximate, exact.approximate) == (True, False)
    assert found.lower <= exact.upper
    assert exact.lower <= found.upper
    assert found.upper - found.lower <= within * abs(exact.upper)
    assert found.value.item() == approx(found.upper)


def test_a_factor_graph_gets_a_bracket_and_marginals_near_the_exact_ones():
    m, x, _ = spins()
    found, exact = inconsistency(m, **SMALL), inconsistency(spins()[0])
    assert_brackets(found, exact, 0.05)
    assert (found.kind, "approximate" in repr(found)) == ("bracket", True)
    for given in ({}, {"X[0]": 1}):
        assert found.marginal(x, given=given) == approx(exact.marginal(x, given=given), abs=0.07)
    assert found.marginal(x[2], x[1]) == approx(exact.marginal(x[2], x[1]), abs=0.05)
    share = found.sample(2000)["X[3]"].double().mean().item()
    assert share == approx(found.marginal(x[3])[1].item(), abs=0.05)


def test_at_gamma_0_blame_sums_to_the_upper_bound():
    found = inconsistency(opinions()[0], **SMALL)
    assert_brackets(found, exact_opinions(), 0.05)
    assert sum(found.blame.values()) == approx(found.upper)
    assert found.conflict == []


def test_the_gradient_is_that_of_the_upper_bound_and_near_the_exact_one():
    gradients = []
    for limits in (SMALL, {}):
        m, _, pair = spins()
        pair.requires_grad_(True)
        inconsistency(m, **limits).value.backward()
        gradients.append(next(pair.parameters()).grad)
    assert gradients[0].sum((1, 2)) == approx(-torch.ones(len(PAIRS)))
    assert gradients[0] == approx(gradients[1], abs=0.08)


def test_what_needs_exact_solves_is_refused():
    found = inconsistency(spins()[0], **SMALL)
    everything = {f"X[{i}]": 0 for i in range(N)}
    for ask, message in [
        (lambda: found.suspects, "Suspects need exact"),
        (lambda: found.relief("pair"), "Relief needs exact"),
        (found.mode, "needs an exact solve"),
        (lambda: found.marginals(everything), "of 10,000 have X"),
    ]:
        with pytest.raises(LimitError, match=message):
            ask()


def test_a_model_that_fits_is_solved_exactly():
    found = inconsistency(spins()[0], seconds=100, memory=2**28)
    assert (found.kind, found.approximate) == ("certified", False)
    assert found.mode() == inconsistency(spins()[0]).mode()


def test_a_model_that_fits_in_memory_but_not_in_time_gets_a_bracket():
    found = inconsistency(opinions()[0], seconds=0.1)
    assert_brackets(found, exact_opinions(), 2.0)


def test_a_long_solve_of_a_narrow_model_stops_with_the_bracket_that_it_has():
    random, x = np.random.default_rng(0), Var("X", 5).array(400)
    there, back = (Table(random.dirichlet(np.ones(5), (399, 5))) for _ in range(2))
    m = PDG([x[:-1] >> there >> x[1:], x[1:] >> back >> x[:-1]])
    found = inconsistency(m, seconds=0.01)
    assert_brackets(found, inconsistency(m), 1.0)
    assert found.kind == "bracket"
    assert found.marginal(x[0]).sum() == approx(1)


def chain_with_hard_pairs():
    random, x = np.random.default_rng(0), Var("X", 5).array(400)
    pair = random.dirichlet(np.full(25, 0.3)).reshape(5, 5)
    skip = Table(random.dirichlet(np.ones(5), (398, 5))).requires_grad_(True)
    return PDG([pdgl.hard(Table((pair + pair.T) / 2)) >> (x[:-1], x[1:]), x[:-2] >> skip >> x[2:]])


def test_a_solve_that_is_stopped_before_it_meets_the_hard_arcs_has_no_gradient():
    found = inconsistency(chain_with_hard_pairs(), seconds=1e-3)
    assert (found.approximate, found.upper) == (True, math.inf)
    with pytest.raises(LimitError, match="no gradient"):
        found.value.backward()


def test_a_local_solve_that_is_stopped_with_no_bound_does_not_blame_the_hard_arcs():
    found = inconsistency(chain_with_hard_pairs(), 3, seconds=1e-3)
    assert found.approximate
    assert -math.inf < found.lower < found.upper


def hard_pairs(n):
    x, pairs = Var("X", 2).array(n), np.array(list(combinations(range(n), 2)))
    close = pdgl.hard(Table([[0.26, 0.24], [0.24, 0.26]]))
    return PDG([close >> (x[pairs[:, 0]], x[pairs[:, 1]]), Table([0.9, 0.1]) >> x[0]])


def test_a_guide_that_hard_arcs_make_too_slow_for_the_time_is_not_built(monkeypatch):
    monkeypatch.setattr(ladders, "Product", None)
    found = inconsistency(hard_pairs(18), seconds=1)
    assert (found.lower, found.upper) == (approx(0.5 * math.log(0.25 / 0.09), abs=1e-3), math.inf)


def test_a_first_answer_that_is_already_late_builds_no_blocks(monkeypatch):
    exact, anneal = inconsistency(spins()[0]), ladders.Particles.anneal

    def slow_anneal(*given):
        anneal(*given)
        budget.clock.lost -= 100

    monkeypatch.setattr(budget.clock, "lost", budget.clock.lost)
    monkeypatch.setattr(ladders.Particles, "anneal", slow_anneal)
    monkeypatch.setattr(ladders, "partition", None)
    found = inconsistency(spins()[0], **SMALL)
    assert found.lower <= exact.value <= found.upper < math.inf


def test_projections_onto_hard_arcs_stop_at_the_deadline(monkeypatch):
    sweeps, sweep = [], blocks.sweep

    def slow_sweep(*given):
        sweeps.append(sweep(*given))
        budget.clock.lost -= 100

    monkeypatch.setattr(budget.clock, "lost", budget.clock.lost)
    monkeypatch.setattr(blocks, "sweep", slow_sweep)
    monkeypatch.setattr(anytime, "_is_quick", lambda _: False)
    inconsistency(hard_pairs(N), seconds=50)
    assert len(sweeps) == 1


def test_a_model_that_is_not_convex_says_so():
    found = inconsistency(opinions(beta=0.5)[0], gamma=1, **SMALL)
    assert (found.kind, found.approximate) == ("local", True)
    assert -math.inf < found.lower <= inconsistency(opinions(beta=0.5)[0], gamma=1).upper


def test_observations_hard_arcs_and_data_are_met():
    def model():
        m, x, _ = spins()
        firm = x[1] >> pdgl.hard(Table([[0.9, 0.1], [0.3, 0.7]])) >> x[2]
        rows = pdgl.Data([[0, 1], [1, 1], [1, None]]) >> (x[3], x[4])
        return m + firm + rows + (Point(1) >> x[0])

    found = inconsistency(model(), 1, seconds=2, memory="100KB")
    assert_brackets(found, inconsistency(model(), 1), 0.05)
    assert found.marginal("X[0]")[1] == 1
    assert found.marginal("X[2]", given={"X[1]": 0})[0] == approx(0.9, abs=0.03)
    assert found.marginal("X[3]")[1] == approx(2 / 3, abs=0.03)


def test_one_empty_row_does_not_make_the_guide_as_wide_as_the_model():
    x, pairs = Var("X", 2).array(45), np.array(list(combinations(range(45), 2)))
    rows = np.random.default_rng(0).integers(2, size=(60, 45)).astype(float)
    rows[0] = math.nan
    flat = Factor(np.ones((2, 2))) >> (x[pairs[:, 0]], x[pairs[:, 1]])
    found = inconsistency(PDG([flat, pdgl.Points(rows) >> tuple(x)]), seconds=0.1)
    assert found.lower <= -45 * math.log(2) / 60 <= found.upper < 0


def test_independent_rows_are_bounded_block_by_block(monkeypatch):
    def model():
        m, x, _ = spins()
        return m + (pdgl.Points([[0], [1], [1]]) >> (x[0],))

    monkeypatch.setattr(forest, "_BLOCK", 1)
    found, exact = inconsistency(model(), seconds=4, memory="100KB"), inconsistency(model())
    assert_brackets(found, exact, 0.1)
    assert (found.rows >= exact.rows - 1e-9).all()
    assert found.rows.mean() == approx(found.upper)
    assert found.marginal("X[0]")[1] == approx(2 / 3, abs=0.03)


def test_rows_that_would_far_outlast_the_time_are_refused_early(monkeypatch):
    monkeypatch.setattr(forest, "_BLOCK", 1)
    monkeypatch.setattr(solution, "_GRACE", 0.0)
    m, x, _ = spins()
    rows = pdgl.Points(list(product([0, 1, None], repeat=3))[::-1]) >> tuple(x[:3])
    with pytest.raises(LimitError, match="27 distinct rows would take about"):
        inconsistency(m + rows, seconds=0.01, memory="100KB")


def test_hard_arcs_that_are_too_wide_themselves_leave_no_upper_bound():
    x = Var("X", 2).array(N)
    fair = pdgl.hard(Table(np.full((2, 2), 0.25))) >> (x[PAIRS[:, 0]], x[PAIRS[:, 1]])
    prior = Table([0.9, 0.1]).requires_grad_(True)
    found = inconsistency(PDG([fair, prior >> x[0]]), **SMALL)
    truth = 0.5 * math.log(0.25 / 0.09)
    assert (found.kind, found.upper) == ("bracket", math.inf)
    assert truth - 1e-3 < found.lower <= truth
    assert found.marginal(x[0])[0] == approx(0.5, abs=0.05)
    with pytest.raises(LimitError, match="no gradient"):
        found.value.backward()


@pytest.mark.parametrize("claims", [([1, 0], [0, 1]), ([0.5, 0.5], [0.6, 0.4])])
def test_a_contradiction_in_a_wide_model_is_proved_and_named(claims):
    m, x, _ = spins()
    a, b = (pdgl.hard(Table(p, name=name)) >> x[3] for p, name in zip(claims, "ab", strict=True))
    found = inconsistency(m + a + b, **SMALL)
    assert (found.lower, found.kind, found.conflict) == (math.inf, "certified", ["a", "b"])


def test_the_search_for_a_conflict_ends_with_its_time(monkeypatch):
    arcs = [table(f"p{k}", 1 - np.eye(2), [i], [j]) for k, (i, j) in enumerate(PAIRS)]
    arcs += [table("a", [1, 0], [], [0]), table("b", [0, 1], [], [0])]
    model = model_of([2] * N, arcs)
    found = engines.solve_within(engines.Budget(1e-3, 300_000), engines.plan(model), model)
    tried = []
    monkeypatch.setattr(diagnosis, "report", lambda *given: tried.append(given))
    assert len(diagnosis.conflict(found)) == len(arcs)
    assert not tried


def test_a_conflict_is_named_where_only_an_observation_made_the_model_narrow():
    x, pairs = Var("X", 2).array(40), np.array(list(combinations(range(40), 2)))
    never_both = Factor([[1, 1], [1, 0]], name="never") >> (x[pairs[:, 0]], x[pairs[:, 1]])
    found = inconsistency(
        PDG([never_both, pdgl.Data([[1] * 40], name="seen") >> tuple(x)]), seconds=1
    )
    assert (found.lower, found.approximate) == (math.inf, False)
    assert found.conflict == ["never", "seen"]


def test_a_wide_network_is_certified_and_only_its_wide_marginals_are_drawn():
    arcs = [table(f"root{i}", [0.5, 0.5], [], [i]) for i in range(N)]
    differ = np.eye(2)[[[0, 1], [1, 0]]] * 0.6 + 0.2
    arcs += [table(f"pair{k}", differ, list(pair), [N + k]) for k, pair in enumerate(PAIRS)]
    for k in range(len(PAIRS)):  # A chain of copies that reads them all, and keeps the first
        copied = np.eye(2)[[[0, 0], [1, 1]]]
        arcs.append(table(f"copy{k}", copied, [len(arcs) - 1 if k else 0, N + k], [len(arcs)]))
    last = f"V{len(arcs) - 1}"
    found = inconsistency(PDG.from_ir(model_of([2] * len(arcs), arcs)), memory="300KB")
    assert (found.kind, found.upper) == ("certified", approx(0))
    assert found.marginal("V1", given={"V0": 0, f"V{N}": 1}) == approx(torch.tensor([0.2, 0.8]))
    with pytest.warns(RuntimeWarning, match="approximate"):
        joint = found.marginal(last, given={f"V{N}": 0, "V1": 0})
    assert joint[0] == approx(0.8, abs=0.03)


def test_a_step_of_run_never_moves_on_a_bracket():
    x, pairs = Var("X", 2).array(40), np.array(list(combinations(range(40), 2)))
    p = Table([[0.9, 0.1], [0.2, 0.8]])
    m = PDG([x[pairs[:, 0]] >> p >> x[pairs[:, 1]]])
    with pytest.raises(LimitError, match="too wide"):
        pdgl.run(m, Focus(control=p), 1)


@pytest.mark.parametrize(
    "limits",
    [{"seconds": s} for s in (0, -1, math.nan, math.inf, True)]
    + [{"memory": m} for m in (2, "lots", "2 XB", math.inf)],
)
def test_a_bad_budget_is_refused(limits):
    with pytest.raises(pdgl.Error, match=f"{next(iter(limits))} must be"):
        inconsistency(spins()[0], **limits)


def test_too_little_memory_for_the_tables_themselves_is_refused():
    with pytest.raises(LimitError, match="Even a bracket does not fit in 2 KiB"):
        inconsistency(spins()[0], memory="2KB")


def test_memory_that_holds_the_tables_but_not_the_narrowest_bounds_is_refused():
    x = Var("X", 60).array(N)
    m = PDG([Factor(1 + np.eye(60)) >> (x[PAIRS[:, 0]], x[PAIRS[:, 1]])])
    with pytest.raises(LimitError, match=r"fit in 20 MiB.*takes about \d\d\S* MiB"):
        inconsistency(m, memory="20MB")


def test_a_budget_that_cannot_apply_is_not_dropped_silently():
    m = PDG([pdgl.Gaussian(0.0, 1.0) >> pdgl.Real("Z")])
    with pytest.warns(RuntimeWarning, match="only to models of tables"):
        inconsistency(m, seconds=1)


def all_pairs(n):
    tables = "{ 0.9, 0.1; 0.2, 0.8 }", "{ 0.3, 0.7; 0.6, 0.4 }"
    lines = (
        f"X[{i}] >> p{i}_{j} >> X[{j}] {tables[(i * j) % 3 == 1]}"
        for i, j in combinations(range(n), 2)
    )
    return "\n".join([f"var X[{n}]: off, on", *lines])


def test_the_commands_mark_what_is_approximate(call):  # noqa: F811
    text, limits = all_pairs(N), ("--seconds", 0.5, "--memory", "300KB")
    checked = call("check", text, *limits, "--json").json
    assert (checked["kind"], checked["approximate"], checked["suspects"]) == ("bracket", True, None)
    assert sum(checked["blame"].values()) == approx(checked["upper"])
    shown = call("check", text, *limits).out
    assert ("proven bounds" in shown, "Blame is approximate" in shown) == (True, True)
    assert call("query", text, *limits, "--json").json["approximate"] is True
    assert "Approximate probability" in call("query", text, *limits).out
    assert call("query", text, "--memory", "much").status == 2


def test_with_no_limits_a_model_that_is_too_wide_gets_a_bracket(call, monkeypatch):  # noqa: F811
    monkeypatch.setattr(solution, "WIDE_SECONDS", 1.0)
    checked = call("check", all_pairs(30), "--json").json
    assert 0 < checked["lower"] < checked["upper"] < math.inf


@needs_shared
def test_link_with_second_opinions_gets_a_finite_bracket():
    network = as_problem(formats.read(DATA / "bif/link.bif.gz"), 0.0)
    model = from_problem(reference("families").second_opinions(0, network))
    found = engines.solve_within(engines.Budget(0.1, 2**28), engines.plan(model), model)
    assert 0 < found.lower < found.upper < math.inf
