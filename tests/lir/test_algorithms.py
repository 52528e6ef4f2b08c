"""EM and belief propagation, as focus programs, equal the textbook updates."""

import copy
import pickle

import numpy as np
import pytest
import torch
from dsl.helpers import array, rows, value

import pdgl
from pdgl import (
    PDG,
    Data,
    Factor,
    Focus,
    Guide,
    Points,
    Table,
    Var,
    cycle,
    inconsistency,
    run,
    together,
)

H, Seen = Var("H", 2), Var("Seen", 3).array(4)
CELLS = np.random.default_rng(0).integers(3, size=(30, 4))


def mixture(data, gamma=1):
    share, emit = Table(rows(0, 2), name="share"), Table(rows(1, 4, 2, 3), name="emit")
    return PDG([share >> H >> emit >> Seen, data >> Seen >> Guide(name="q") >> H], gamma=gamma)


def em_update(share, emit, cells):
    hot = np.eye(3)[cells]
    posterior = share * np.einsum("nik,ihk->nih", hot, emit).prod(1)
    posterior /= posterior.sum(1, keepdims=True)
    return posterior.mean(0), np.einsum("nh,nik->ihk", posterior, hot) / posterior.sum(0)[:, None]


E, M = Focus(control="q"), Focus(control=["share", "emit"])


@pytest.mark.parametrize("kind", [Data, Points])
@pytest.mark.parametrize("batch", [None, 15])
def test_alternating_control_is_em(kind, batch):
    model, tables = mixture(kind(CELLS, batch=batch)), (rows(0, 2), rows(1, 4, 2, 3))
    trace = run(model, cycle(E, M), steps=8)
    for cells in [CELLS] * 4 if batch is None else [CELLS[:15], CELLS[15:]] * 2:
        tables = em_update(*tables, cells)
    assert array(model["share"].probs) == pytest.approx(tables[0], abs=1e-9)
    assert array(model["emit"].probs) == pytest.approx(tables[1], abs=1e-9)
    assert batch or (np.diff(trace.values) <= 1e-12).all()


def test_a_guide_stays_where_it_was_until_it_is_controlled():
    model = mixture(Data(CELLS))
    run(model, M, steps=3)
    expected = em_update(rows(0, 2), rows(1, 4, 2, 3), CELLS)[0]
    assert array(model["share"].probs) == pytest.approx(expected, abs=1e-9)
    bound, exact = value(model), value(model, attend={"q": 0})
    assert bound > exact + 1e-4
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert value(twin) == pytest.approx(bound)
    model.load_state_dict(model.state_dict())
    assert value(model) == pytest.approx(bound)
    model["q"].reset()
    assert value(model) == pytest.approx(exact)


def test_control_of_guide_and_tables_at_once_reaches_a_fixed_point():
    model = mixture(Data(CELLS))
    run(model, Focus(control=["q", "share", "emit"]))
    share, emit = array(model["share"].probs), array(model["emit"].probs)
    assert em_update(share, emit, CELLS)[1] == pytest.approx(emit, abs=1e-6)


def test_hidden_values_need_a_stated_gamma():
    with pytest.raises(pdgl.Error, match=r"leaves H hidden.*gamma=1"):
        run(mixture(Data(CELLS), gamma=None), M)
    gaps = Table(name="p") >> H << Data([0, None, 1])
    with pytest.raises(pdgl.Error, match="leaves H hidden"):
        run(gaps, Focus(control="p"))
    assert len(run(gaps, [Focus(), Focus(control="p", gamma=0)])) == 2


def ring():
    """Messages on a ring of pairwise factors: message 2e + k goes from edge e to its end k."""
    S, left, right = Var("S", 3).array(4), np.arange(4), np.roll(np.arange(4), -1)
    pairs, messages = Factor(rows(2, 4, 3, 3) * 5), Table.random(3)
    ends = np.stack([left, right], axis=1).ravel()
    model = (pairs >> (S[left], S[right])) + (messages[np.arange(8)] >> S[ends])
    # What reaches the far end of each message's edge from the other side.
    incoming = np.stack([2 * right, 2 * np.roll(left, 1) + 1], axis=1).ravel()

    def send(sent, edge, received):
        attend = {pairs[edge]: 1, messages[received]: 1, messages[sent]: (1, 0), ...: 0}
        return Focus(attend, control=[messages[sent]])

    def textbook(old, sent):
        factor = array(pairs.values)[sent // 2]
        new = (factor.T if sent % 2 else factor) @ old[incoming[sent]]
        return new / new.sum()

    return model, messages, incoming, send, textbook


@pytest.mark.parametrize("form", ["indices", "foci"])
def test_messages_sent_together_all_read_the_old_ones(form):
    model, messages, incoming, send, textbook = ring()
    sent = torch.arange(8)
    if form == "indices":
        flood = together(send, sent, sent // 2, incoming)
    else:
        flood = together(*(send(i, i // 2, incoming[i]) for i in range(8)))
    expected = array(messages.probs)
    for _ in range(3):
        expected = np.array([textbook(expected, i) for i in range(8)])
    run(model, flood, steps=3)
    assert array(messages.probs) == pytest.approx(expected, abs=1e-10)


def test_messages_sent_in_turn_read_the_new_ones():
    model, messages, incoming, send, textbook = ring()
    expected = array(messages.probs)
    for i in range(8):
        expected[i] = textbook(expected, i)
    run(model, [send(i, i // 2, incoming[i]) for i in range(8)])
    assert array(messages.probs) == pytest.approx(expected, abs=1e-10)


@pytest.mark.filterwarnings("error")
def test_a_symmetric_start_is_warned_of():
    def fitted(says):
        Kind, Answers = Var("Kind", 2), Var("Answer", 2).array(3)
        data = Data([[0, 0, 0], [1, 1, 1]], weights=[70, 30])
        model = PDG([Table() >> Kind >> says >> Answers << data], gamma=1)
        run(model, Focus(control=["*"]))
        return inconsistency(model).value.item()

    with pytest.warns(RuntimeWarning, match=r"leaves Kind hidden.*Table\.random") as caught:
        assert fitted(Table()) == pytest.approx(1.832593, abs=1e-6)
    assert len(caught) == 1
    assert fitted(Table([[0.6, 0.4], [0.4, 0.6]])) == pytest.approx(0.610864, abs=1e-6)
