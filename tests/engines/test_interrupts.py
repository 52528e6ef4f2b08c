"""Ctrl-C while a kernel runs."""

import signal
import sys
import threading
import time

import numba
import numpy as np
import pytest
from random_models import model_of, table

from pdgl import Data, Focus, Gaussian, Point, Points, Real, Table, Var, engines, inconsistency, run
from pdgl.engines.finite.interrupts import shielded
from pdgl.engines.finite.solvers import newton
from pdgl.engines.progress import watching


def test_ctrl_c_inside_a_kernel_is_a_plain_interruption():
    @numba.njit(nogil=True)
    def busy(count):
        total = 0.0
        for i in range(count):
            total += np.sin(i)
        return np.zeros(1), total

    @shielded()
    def solve():
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        while True:
            busy(5_000_000)
            time.sleep(0.05)

    busy(1)
    # A shell's background job ignores Ctrl-C, and would loop for ever.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        solve()
    assert signal.signal(signal.SIGINT, inherited) is signal.default_int_handler


def test_newtons_method_reports_its_steps_and_stops_when_interrupted(monkeypatch):
    monkeypatch.setattr(newton, "_QUIET", -1.0)

    def impatient(task, done, total):
        if done == 2:
            raise KeyboardInterrupt(task)

    model = model_of([2], [table("p", [0.9, 0.1], [], [0]), table("q", [0.2, 0.8], [], [0])])
    with watching(impatient), pytest.raises(KeyboardInterrupt, match="Solving"):
        engines.solve(model)


@pytest.fixture
def exposed():
    """The functions to which a kernel hands back arrays while Ctrl-C could crash the process."""
    callers = set()

    def note(frame, event, _):
        is_boxing = event == "call" and frame.f_code.co_name == "_numba_unpickle"
        if is_boxing and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            callers.add(frame.f_back.f_code.co_qualname)

    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setprofile(note)
    yield callers
    sys.setprofile(None)
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.parametrize("gamma", [0, 1])
@pytest.mark.parametrize("seen", [Point(0.5), Points([0.5, 2.0])], ids=["point", "rows"])
def test_gaussian_queries_are_shielded(exposed, gamma, seen):
    states = Real("S").array(4)
    model = (Gaussian() >> states[0]) + (states[:-1] >> Gaussian(weights=0.9) >> states[1:])
    model += states[2] >> Gaussian(weights=1.0) >> Real("Y") << seen
    result = inconsistency(model, gamma)
    result.blame, result.rows, result.sample(2), result.moments(states)
    result.marginal(states[0], states[3])
    assert not exposed


@pytest.mark.parametrize("gamma", [0, 1])
@pytest.mark.parametrize("seen", [Point(0), Data([0, 1, 1])], ids=["point", "rows"])
def test_finite_queries_are_shielded(exposed, gamma, seen):
    states, step = Var("S", 2).array(6), Table([[0.9, 0.1], [0.2, 0.8]])
    model = (Table() >> states[0]) + (states[:-1] >> step >> states[1:]) + (seen >> states[3])
    result = inconsistency(model, gamma)
    result.blame, result.rows, result.sample(2), result.marginals(), result.mode()
    result.marginal(states[0], states[2], states[5])
    assert not exposed


def test_a_step_in_closed_form_is_shielded(exposed):
    sent = Table()
    run(Table([0.2, 0.8]) >> Var("X", 2) << sent, Focus({sent: (1, 0)}, [sent], gamma=1))
    assert not exposed
