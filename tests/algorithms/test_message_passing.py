"""Belief propagation and power EP send the textbook's messages, and say what they are worth."""

import itertools
import math

import numpy as np
import pytest
from pytest import approx
from running import printed_by
from shared import DATA, needs_shared
from typeguard import suppress_type_checks

import pdgl
from pdgl import PDG, Data, Factor, Point, Table, Var, hard, inconsistency, load, run
from pdgl.algorithms.belief_propagation import Messages, belief_propagation
from pdgl.algorithms.message_schedules import SCHEDULES
from pdgl.algorithms.power_ep import PowerMessages, power_ep

VARIABLES = A, B, C, D = Var("A", 2), Var("B", 3), Var("C", 2), Var("D", 3)
SCOPES = [(A, B), (C, B, D), (D, A), (C,)]
TRIANGLE = [[A, B], [B, C, D], [D, A]]
RANDOM = np.random.default_rng(0)
VALUES = [RANDOM.uniform(0.1, 3, [len(v.states) for v in scope]) for scope in SCOPES]
LOOPY = PDG(Factor(values) >> scope for values, scope in zip(VALUES, SCOPES, strict=True))


@pytest.fixture(autouse=True)
def _as_a_user_runs_it():
    with suppress_type_checks():  # They would slow these many small steps.
        yield


def marginal(operands, scope):
    """The normalised marginal on `scope` of a product of (array, scope) pairs."""
    ones = [(np.ones(len(v.states)), [v]) for v in scope]
    pairs = [(x, [VARIABLES.index(v) for v in axes]) for x, axes in operands + ones]
    total = np.einsum(*itertools.chain(*pairs), [VARIABLES.index(v) for v in scope])
    return total / total.sum()


def sum_product(graph, old, edge):
    i, j = edge
    own = [(VALUES[a], SCOPES[a]) for a in graph.factors[i]]
    heard = [(m, graph.routes[k, to]) for (k, to), m in old.items() if to == i and k != j]
    return marginal(own + heard, graph.routes[edge])


def minka(alpha):
    """q′ = proj[q · (f / f̃)^α], and then f̃ ← f̃ · (q′ / q)^(1/α)."""

    def update(graph, old, edge):
        a, i = edge
        if a >= len(SCOPES):
            return sum_product(graph, old, edge)
        ends = {j: graph.routes[a, j] for to, j in old if to == a}
        q = {j: old[a, j] * old[j, a] for j in ends}
        tilted = [(q[j] / old[a, j] ** alpha, scope) for j, scope in ends.items()]
        projected = marginal([(VALUES[a] ** alpha, SCOPES[a]), *tilted], ends[i])
        new = old[edge] * (projected / q[i]) ** (1 / alpha)
        return new / new.sum()

    return update


def damped(old, new, damping):
    blend = old**damping * new ** (1 - damping)
    return blend / blend.sum()


def read(messages):
    return {edge: message.probs.numpy() for edge, message in messages.messages.items()}


METHODS = {
    "factor graph": lambda damping: (Messages(LOOPY, None, damping), sum_product),
    "clusters": lambda damping: (Messages(LOOPY, TRIANGLE, damping), sum_product),
    "power 1/2": lambda damping: (PowerMessages(LOOPY, 0.5, damping), minka(0.5)),
    "power 2": lambda damping: (PowerMessages(LOOPY, 2, damping), minka(2)),
    "power -1": lambda damping: (PowerMessages(LOOPY, -1, damping), minka(-1)),
}


@pytest.mark.parametrize("damping", [0, 0.3])
@pytest.mark.parametrize("method", METHODS)
def test_flooding_reads_only_the_old_messages(method, damping):
    messages, textbook = METHODS[method](damping)
    expected = read(messages)
    for _ in range(4):
        new = {edge: textbook(messages.graph, expected, edge) for edge in expected}
        expected = {edge: damped(expected[edge], new[edge], damping) for edge in expected}
        run(messages.model, messages.sender(passes=1).flooding())
        for edge, message in read(messages).items():
            assert message == approx(expected[edge], abs=1e-12)


@pytest.mark.parametrize("schedule", ["sequential", "random", "residual"])
@pytest.mark.parametrize(
    ("method", "damping"), [("factor graph", 0), ("clusters", 0.3), ("power 2", 0)]
)
def test_every_step_sends_one_textbook_message(method, damping, schedule):
    (messages, textbook), order = METHODS[method](damping), []
    for family in {message.cpd for message in messages.messages.values()}:
        family.logits.numpy()[:] = np.random.default_rng(1).normal(size=family.logits.shape)

    def watched(steps):
        old = read(messages)
        for step in steps:
            yield step
            now = read(messages)
            if changed := [edge for edge in old if (now[edge] != old[edge]).any()]:
                (edge,) = changed
                new = {e: textbook(messages.graph, old, e) for e in old}
                assert now[edge] == approx(damped(old[edge], new[edge], damping), abs=1e-12)
                residuals = {e: np.ptp(np.log(new[e] / old[e])) for e in old}
                assert schedule != "residual" or residuals[edge] == approx(max(residuals.values()))
                order.append(edge)
            old = now

    run(messages.model, watched(getattr(messages.sender(passes=2), schedule)()), seed=0)
    edges = list(messages.messages)
    assert len(order) > len(edges)
    assert (order[: len(edges)] == edges) == (schedule == "sequential")
    assert schedule == "residual" or sorted(order[: len(edges)]) == sorted(edges)


def assert_marginals(found, model):
    for name, exact in inconsistency(model, 1).marginals().items():
        assert found.marginals[name].numpy() == approx(exact.numpy(), abs=1e-9)


@pytest.mark.parametrize(
    ("schedule", "damping"), [*((schedule, 0) for schedule in SCHEDULES), ("flooding", 0.3)]
)
def test_a_forest_is_exact_whatever_the_tolerance(schedule, damping):
    forest = PDG(
        [
            Factor(VALUES[0]) >> (A, B),
            B >> Table([[0.1, 0.9], [1, 0], None]).weighted(beta=2, alpha=2) >> C,
            Table.random(0) >> D,
            Point(0) >> C,
        ]
    )
    found = belief_propagation(forest, schedule, damping=damping, tol=0.5, seed=0)
    assert found.kind == "exact"
    assert_marginals(found, forest)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("clusters", [None, [*TRIANGLE, [A], [C], [C]]])
def test_direct_messages_reach_the_same_beliefs_with_fewer(schedule, clusters):
    usual, direct = (
        belief_propagation(LOOPY, schedule, clusters=clusters, direct=direct, tol=1e-9, seed=0)
        for direct in (False, True)
    )
    assert direct.sent <= (usual.sent if clusters else usual.sent / 2)
    for name, expected in usual.marginals.items():
        assert direct.marginals[name].numpy() == approx(expected.numpy(), abs=1e-8)
    lone = belief_propagation(Factor([1, 3]) >> A, schedule, direct=True)
    assert (lone.kind, lone.sent, lone.marginals["A"].tolist()) == (
        "exact",
        0,
        approx([0.25, 0.75]),
    )


def test_one_sequential_pass_solves_a_tree():
    S = Var("S", 3).array(8)
    tree = Factor(log=RANDOM.normal(size=(7, 3, 3))) >> (
        S[[3, 0, 2, 0, 3, 6, 2]],
        S[[0, 1, 3, 4, 5, 2, 7]],
    )
    messages = Messages(tree)
    assert messages.propagate("sequential").sent == 2 * len(messages.messages)  # One to confirm.


def test_the_cliques_of_a_junction_tree_are_exact_and_smaller_clusters_are_not():
    found = belief_propagation(LOOPY, clusters=[["A", "B", "D"], [B], [B, C, D], [B, D]])
    assert found.kind == "exact"
    assert_marginals(found, LOOPY)
    assert belief_propagation(LOOPY, clusters=[VARIABLES], schedule="residual").kind == "exact"
    assert belief_propagation(LOOPY, clusters=TRIANGLE).kind == "approximate"


def test_each_variable_travels_on_a_tree_of_the_clusters_that_hold_it():
    graph = Messages(LOOPY, list(itertools.combinations(VARIABLES, 3))).graph
    for v in VARIABLES:
        edges = [edge for edge, scope in graph.routes.items() if v in scope]
        assert len(edges) == 2 * 2
        assert {i for i, _ in edges} == {i for i, scope in enumerate(graph.clusters) if v in scope}


@needs_shared
@pytest.mark.parametrize(("name", "kind"), [("cancer", "exact"), ("asia", "approximate")])
def test_a_loaded_network_with_evidence(name, kind):
    network = load(DATA / "bif" / f"{name}.bif.gz")
    model = network + (Point(0) >> list(network.variables.values())[-1])
    assert belief_propagation(model).kind == kind
    loop = ["smoke", "lung", "bronc", "either"]
    clusters = [*(factor.variables for factor in network.factors()), *[loop] * (name == "asia")]
    found = belief_propagation(model, clusters=clusters)
    assert found.kind == "exact"
    assert_marginals(found, model)


@pytest.mark.parametrize(
    ("schedule", "damping"), [*((schedule, 0) for schedule in SCHEDULES), ("flooding", 0.2)]
)
def test_zeros_stay_exact_and_impossible_evidence_is_an_error(schedule, damping):
    X, Y, Z = Var("V", 3).array(3)
    chain = Table([0.25, 0.75, 0]) >> X >> Table(np.eye(3)) >> Y >> hard(Table(np.eye(3))) >> Z
    found = belief_propagation(chain << Factor([0.4, 0.8, 0.5]), schedule, damping=damping)
    assert found.kind == "exact"
    for belief in found.marginals.values():
        assert belief.tolist() == [approx(1 / 7), approx(6 / 7), 0]
    with pytest.raises(pdgl.InfiniteError, match="evidence is impossible"):
        belief_propagation(chain << Point(2), schedule, damping=damping)


def test_a_loop_is_marked_approximate():
    R, U, V, W = (Var(name, 2) for name in "RUVW")
    copy, differ = Table(np.eye(2)), Table(np.eye(2)[[[0, 1], [1, 0]]])
    model = PDG([Table() >> R >> copy >> U, R >> copy >> V, (U, V) >> differ >> W])
    found = belief_propagation(model)
    assert (found.kind, found.marginals["W"][1].item()) == ("approximate", approx(0.5))
    found = belief_propagation(model, clusters=[["R", "U", "V"], ["U", "V", "W"]])
    assert (found.kind, found.marginals["W"][1].item()) == ("exact", 0)


def test_evidence_travels_down_a_long_chain_or_is_said_not_to_have():
    S = Var("S", 2).array(60)
    step = Table([[0.99, 0.01], [0.01, 0.99]])
    chain = PDG([Table() >> S[0], S[:-1] >> step >> S[1:], Point(1) >> S[59]])
    found = belief_propagation(chain)
    assert (found.kind, found.marginals["S[0]"][1].item()) == ("exact", approx(0.651813, abs=1e-6))
    with pytest.warns(RuntimeWarning, match="not converged"):
        assert belief_propagation(chain, passes=20).kind == "unconverged"


def test_damping_settles_messages_that_oscillate():
    S, (left, right) = Var("S", 2).array(4), np.triu_indices(4, 1)
    frustrated = (Factor([[1, 9], [9, 1]]) >> (S[left], S[right])) + (Factor([2, 3]) >> S)
    with pytest.warns(RuntimeWarning, match="Try damping"):
        assert belief_propagation(frustrated, passes=80, tol=1e-3).kind == "unconverged"
    assert belief_propagation(frustrated, passes=80, tol=1e-3, damping=0.5).kind == "approximate"
    with pytest.warns(RuntimeWarning):
        assert belief_propagation(frustrated, "residual", passes=1).kind == "unconverged"


def test_small_probabilities_count_and_lost_ones_are_not_called_exact():
    def opposed(nats):
        logs = [[0, -nats], [-0.6 * nats, 0], [-0.6 * nats, 0]]
        return (Factor(log=logs[0]) >> A >> Table(np.eye(2)) >> C) + PDG(
            Factor(log=log) >> C for log in logs[1:]
        )

    found = belief_propagation(opposed(500))
    assert (found.kind, found.marginals["A"][0].log().item()) == ("exact", approx(-100))
    alone = Factor(log=[0, -1000]) >> A << Factor(log=[-600, 0])
    assert belief_propagation(alone).kind == "approximate"


def test_power_ep_spans_belief_propagation_and_mean_field():
    loopy, same = belief_propagation(LOOPY).marginals, power_ep(LOOPY, 1).marginals
    assert all(same[name].numpy() == approx(loopy[name].numpy()) for name in loopy)

    q = {v: np.ones(len(v.states)) / len(v.states) for v in VARIABLES}
    log_joint = np.log(marginal(list(zip(VALUES, SCOPES, strict=True)), VARIABLES))
    for v in VARIABLES * 30:
        rest = [x for u in VARIABLES if u != v for x in (q[u], [VARIABLES.index(u)])]
        field = np.exp(np.einsum(log_joint, range(4), *rest, [VARIABLES.index(v)]))
        q[v] = field / field.sum()
    found = power_ep(LOOPY, 1e-5)
    assert all(found.marginals[v.name].numpy() == approx(q[v], abs=1e-5) for v in VARIABLES)


@pytest.mark.parametrize("alpha", [0.5, 3])
def test_power_ep_on_one_factor_minimises_the_alpha_divergence(alpha):
    found = power_ep(Factor(VALUES[0]) >> (A, B), alpha, damping=0.3 * (alpha > 1), tol=1e-8)
    logits = [found.marginals[name].log().requires_grad_() for name in "AB"]
    q = logits[0].softmax(0)[:, None] * logits[1].softmax(0)
    (q ** (1 - alpha) * q.new_tensor(VALUES[0]) ** alpha).sum().log().backward()
    assert max(each.grad.abs().max() for each in logits) < 1e-7
    assert found.kind == "approximate"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: belief_propagation(LOOPY, "fast"), "schedule must be one of"),
        (lambda: belief_propagation(LOOPY, damping=1), "damping must"),
        (lambda: belief_propagation(LOOPY, passes=0), "passes must"),
        (lambda: belief_propagation(LOOPY, tol=math.nan), "tol must"),
        (lambda: belief_propagation(LOOPY, clusters=[[A, B]]), "No cluster holds.*C, B, D"),
        (lambda: belief_propagation(LOOPY, clusters=[["E"]]), "names E"),
        (lambda: belief_propagation(LOOPY, clusters=["A", "B"]), "list of variables"),
        (lambda: belief_propagation(LOOPY, clusters=2), "list of lists"),
        (lambda: belief_propagation(PDG(LOOPY, gamma=0)), "states 0"),
        (lambda: belief_propagation(PDG()), "no arcs"),
        (lambda: belief_propagation(3), "Expected a model"),
        (lambda: belief_propagation(LOOPY + (Data([0, 1]) >> A)), "no factor"),
        (lambda: power_ep(LOOPY, 0), "other than 0"),
        (lambda: power_ep(A >> Table(np.eye(2)) >> C, 2), "holds a zero"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(pdgl.Error, match=message):
        call()


def test_the_examples(tmp_path):
    table = printed_by("belief_propagation", tmp_path).splitlines()
    assert "approximate" in table[1]
    assert table[-1].split()[-3::2] == ["exact", "0.000000"]
    exact, seeking, covering = (
        float(row.split()[-1]) for row in printed_by("power_ep", tmp_path).splitlines()[1:]
    )
    assert covering < exact < seeking
