"""Whole processes of the command line, on public networks."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import pdgl

FIRST_RUNS = "check, two copies of alarm", "query, all of pigs"


def write_rows(path, model, count, missing):
    draws, random = pdgl.inconsistency(model, seed=0).sample(count), np.random.default_rng(0)
    columns = [np.array(model.variables[name].states)[np.asarray(draws[name])] for name in draws]
    cells = np.where(random.random((count, len(columns))) < missing, "", np.stack(columns, axis=1))
    path.write_text("\n".join(map(",".join, [list(draws), *cells.tolist()])))
    return path


def output(command, environment=None):
    return subprocess.run(
        command, check=True, capture_output=True, text=True, env=environment
    ).stdout


def seconds(arguments):
    start = time.perf_counter()
    output([Path(sys.executable).with_name("pdgl"), *arguments])
    return time.perf_counter() - start


def commands(folder):
    from shared import DATA

    alarm, pair = (
        DATA / "bif/alarm.bif.gz",
        [DATA / f"dialects/alarm.{e}" for e in ("bif", "bifxml")],
    )
    full = write_rows(folder / "full.csv", pdgl.load(alarm), 100_000, 0.0)
    holes = write_rows(folder / "holes.csv", pdgl.load(alarm), 1000, 0.2)
    jobs = {
        "check, two copies of alarm": ["check", *pair],
        "the same, no suspects": ["check", *pair, "--no-suspects"],
        "run, to repair one copy": ["run", *pair, "--control", "alarm.bifxml.*"],
        "convert, pigs to .pdgl": ["convert", DATA / "bif/pigs.bif.gz", "-o", folder / "pigs.pdgl"],
        "query, all of pigs": ["query", DATA / "bif/pigs.bif.gz"],
        "check, alarm and 100,000 rows": ["check", alarm, full],
        "check, alarm and 1,000 rows, 20% missing": ["check", alarm, holes],
    }
    print(f"{'whole process':44}{'s':>6}")
    for name, arguments in jobs.items():
        best = min(seconds(arguments) for _ in range(2))
        print(f"{name:44}{best:6.1f}", flush=True)
    print(f"\n{'the first time, compiling the kernels':44}{'s':>6}  the slowest kernels")
    for i, name in enumerate(FIRST_RUNS):
        uncached = {**os.environ, "NUMBA_CACHE_DIR": str(folder / f"kernels{i}")}
        start = time.perf_counter()
        slowest = output([sys.executable, __file__, *jobs[name]], uncached).splitlines()[-1]
        print(f"{name:44}{time.perf_counter() - start:6.1f}  {slowest}", flush=True)


def show_compiling():
    """Run this process's arguments as a command, and print the slowest kernels' seconds."""
    from numba.core import event

    from pdgl import cli

    with event.install_recorder("numba:compile") as recorder:
        cli.main()
    spent, open_since = Counter(), []
    for when, happened in recorder.buffer:
        if happened.is_start:
            open_since.append(when)
        elif (start := open_since.pop()) and not open_since:
            spent[happened.data["dispatcher"].__name__] += when - start
    print(", ".join(f"{name} {taken:.1f}" for name, taken in spent.most_common(5)))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        commands(Path(scratch))


if __name__ == "__main__":
    show_compiling()
