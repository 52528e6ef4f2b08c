"""Ctrl-C while a kernel runs."""

import signal
import threading
import time

import numba
import numpy as np
import pytest

from pdgl.engines.finite.interrupts import STEPS, STOP, shielded, watched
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


def test_a_watched_kernel_reports_its_steps_and_stops_when_interrupted():
    def endless(status):
        while not status[STOP]:
            status[STEPS] += 1
            time.sleep(0.001)

    def impatient(task, done, total):
        if done:
            raise KeyboardInterrupt(task)

    with watching(impatient), pytest.raises(KeyboardInterrupt, match="Working"):
        watched("Working", endless)
