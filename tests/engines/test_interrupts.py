"""Ctrl-C while a kernel runs."""

import signal
import threading
import time

import numba
import numpy as np
import pytest
from random_models import model_of, table

from pdgl import engines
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
