"""Measuring in a process of one's own."""

import multiprocessing
import resource
import sys


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def peak_megabytes():
    """The most memory that this process, or one that it has waited for, has had resident."""
    unit = 2**20 if sys.platform == "darwin" else 2**10
    whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return max(resource.getrusage(each).ru_maxrss for each in whose) / unit
