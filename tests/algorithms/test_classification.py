"""A classifier under each of its three controls, and SGD."""

import copy

import pytest
import torch
from algorithms.twins import IMAGES, LABELS, descend, table_in, twins
from lir.networks import assert_same
from running import printed_by
from torch.nn.functional import cross_entropy
from torch.optim import SGD

from pdgl import Data, Focus, Point, Points, Real, Table, Var, cpd, hard, run

X, Y = Real("X", 64), Var("Y", 10)


def test_control_of_the_network_trains_it():
    (net, twin), x = twins(64, 10), Point(IMAGES[3])
    m = x >> X >> cpd(net) >> Y << Point(3)
    for _ in range(3):
        loss = cross_entropy(twin(IMAGES[3]), LABELS[3])
        descend(loss, 0.1, twin)
        assert run(m, Focus(control={net: 0.1}), optimizer=SGD).values == pytest.approx(
            [loss.item()]
        )
        assert_same(net, twin, 1e-12)
    assert x.value.equal(IMAGES[3])


@pytest.mark.parametrize("start", [[0.1] * 10, [1] + [0] * 9])
def test_control_of_the_label_is_the_forward_pass(start):
    (net, twin), y = twins(64, 10), Table(start)
    run(Point(IMAGES[3]) >> X >> cpd(net) >> Y << hard(y), Focus(control=[y]))
    torch.testing.assert_close(y.probs, twin(IMAGES[3]).softmax(0), atol=1e-5, rtol=0)
    assert_same(net, twin, 0)


def test_control_of_the_input_is_a_targeted_attack():
    (net, twin), x, image = twins(64, 10), Point(IMAGES[3]), IMAGES[3].clone().requires_grad_()
    target = twin(image).argmin()
    m = x >> X >> cpd(net) >> Y << Point(target.item())
    for _ in range(20):
        image = image - 5 * torch.autograd.grad(cross_entropy(twin(image), target), image)[0]
        run(m, Focus(control={x: 5}), optimizer=SGD)
        torch.testing.assert_close(x.value, image)
    assert net(x.value).argmax() == target
    assert_same(net, twin, 0)


@pytest.mark.parametrize("rows", [Data, Points])
@pytest.mark.parametrize(("attention", "control"), [(1, 0.3), (4, 0.05), (0.25, 2)])
def test_sgd_has_torchs_iterates_at_the_rate_of_control_times_attention(rows, attention, control):
    net, twin = twins(64, 10)
    m = rows(IMAGES[:40], batch=16) >> X >> cpd(net) >> Y << rows(LABELS[:40])
    stepper = SGD(twin.parameters(), lr=control * attention)
    for batch in (torch.arange(80) % 40).split(16):
        stepper.zero_grad()
        cross_entropy(twin(IMAGES[batch]), LABELS[batch]).backward()
        stepper.step()
        run(m, Focus({net: attention}, {net: control}), optimizer=SGD)
        assert_same(net, twin, 1e-12)


def test_a_context_refreshes_the_batch_too():
    net, twin = twins(64, 10)
    batches = list(zip(IMAGES[:48].split(16), LABELS[:48].split(16), strict=True))
    foci = [Focus({net: 2}, {net: 0.1}, context=Data(batch) >> (X, Y)) for batch in batches]
    run(X >> cpd(net) >> Y, foci, optimizer=SGD)
    for images, labels in batches:
        descend(cross_entropy(twin(images), labels), 0.2, twin)
    assert_same(net, twin, 1e-12)


def test_a_small_flow_is_a_step_of_sgd_to_first_order():
    net, twin = twins(64, 10)
    start = copy.deepcopy(net)
    run(
        Points(IMAGES[:16]) >> X >> cpd(net) >> Y << Points(LABELS[:16]),
        Focus({net: 2}, {net: 5e-4}),
    )
    descend(cross_entropy(twin(IMAGES[:16]), LABELS[:16]), 1e-3, twin)
    for flowed, stepped, old in zip(*(n.parameters() for n in (net, twin, start)), strict=True):
        assert (flowed - stepped).norm() < 1e-2 * (stepped - old).norm()


def test_the_classification_example(tmp_path):
    readings = [
        line.split()[-4] for line in printed_by("classification", tmp_path).splitlines()[1:4]
    ]
    assert readings == ["8,", "8,", "0,"]


def test_the_sgd_example(tmp_path):
    gaps = [gap for (gap,) in table_in(printed_by("sgd", tmp_path), 1)]
    assert gaps == pytest.approx([0, 0, 0], abs=1e-12)
