"""Refocusing policies on the reference families at γ = 0, beside attending to everything at once.

Work is `Step.work`, in sweeps: one sweep is one solve of as many arcs as the model has. Each policy
stops at the first step that reaches the budget. Measuring what is left counts as nobody's work.
"""

import itertools
import math
import time

import numpy as np
from races.inconsistency import build
from shared import reference

from pdgl import Focus, LimitError, engines, focus, inconsistency, run
from pdgl.algorithms.refocusing import at_random, greedy, learned, local_foci

FAMILIES = "chain", "ktree", "stiff", "grid", "tangle"
SEEDS = {7: range(10), 100: range(3), 1000: range(1)}
SWEEPS = 20
PATCH = 25


def whole_views(foci):
    """Random foci that each control every soft arc that they see."""
    soft = {name for each in foci for name in each.control}
    return at_random([Focus(f.attend, [name for name in f.attend if name in soft]) for f in foci])


POLICIES = {"random": at_random, "greedy": greedy, "learned": learned, "whole views": whole_views}


@focus
def within(budget, schedule):
    foci, step = iter(schedule), None
    while budget > 0:
        step = yield foci.send(step)
        budget -= step.work


def patches(model):
    """Disjoint, mostly connected sets of arcs. At γ = 0 their values sum to at most the model's."""
    views = {each.name: each.attend for each in local_foci(model)}
    while views:
        patch = [next(iter(views))]
        for name in patch:
            near = [other for other in views.pop(name) if other in views and other not in patch]
            patch += near[: PATCH - len(patch)]
        yield patch


def left(model):
    """The inconsistency, and whether that is only a lower bound, as the model is too wide."""
    try:
        return engines.solve(model.to_ir()).value, False  # It refuses what is too wide.
    except LimitError:
        return sum(inconsistency(model, attend=patch).lower for patch in patches(model)), True


def trial(problem, seed, policy):
    """The inconsistency left, the work in sweeps, and the CPU seconds."""
    model, start = build(problem), time.process_time()
    if policy is None:
        schedule = Focus(control=[name for name, arc in model.arcs.items() if not arc.is_hard])
    else:
        schedule = within(SWEEPS * len(model.arcs), policy(local_foci(model)))
    work, seconds = sum(run(model, schedule, seed=seed).work), time.process_time() - start
    return left(model)[0], work / len(model.arcs), seconds


def cell(problems, policy):
    try:
        trials = [trial(problem, seed, policy) for seed, problem in enumerate(problems)]
    except LimitError:
        return "too wide"
    return "{:.3g} ({:.0f}, {:.2g} s)".format(*np.mean(trials, axis=0))


def main():
    trial(reference("families").chain(0, n=3), 0, None)  # Load the kernels.
    print("Mean nats left (sweeps of work, CPU time). ≥ marks rows of lower bounds.")
    columns = {**POLICIES, "all at once": None}
    print(f"{'family':8}{'size':>6}{'start':>10}", *(f"{name:>22}" for name in columns))
    for family, (size, seeds) in itertools.product(FAMILIES, SEEDS.items()):
        extent = round(math.sqrt(size)) if family == "grid" else size
        problems = [getattr(reference("families"), family)(seed, extent) for seed in seeds]
        values, bounds = zip(*(left(build(problem)) for problem in problems), strict=True)
        start = f"{'≥' * any(bounds)}{np.mean(values):.4g}"
        cells = (f"{cell(problems, policy):>22}" for policy in columns.values())
        print(f"{family:8}{len(problems[0]['variables']):6}{start:>10}", *cells, flush=True)
