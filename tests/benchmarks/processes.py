"""Measuring in a process of one's own."""

import multiprocessing
import re
import resource
from pathlib import Path


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def peak_megabytes():
    """The most memory that this process, or one that it has waited for, has had resident.

    Its own `ru_maxrss` would start from that of the process that spawned it.
    """
    own = int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 2**10
