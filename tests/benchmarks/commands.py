"""Whole processes of the command line, on public networks."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from shared import DATA

import pdgl


def write_rows(path, model, count, missing):
    draws, random = pdgl.inconsistency(model, seed=0).sample(count), np.random.default_rng(0)
    columns = [np.array(model.variables[name].states)[np.asarray(draws[name])] for name in draws]
    cells = np.where(random.random((count, len(columns))) < missing, "", np.stack(columns, axis=1))
    path.write_text("\n".join(map(",".join, [list(draws), *cells.tolist()])))
    return path


def seconds(arguments, environment=None):
    command, start = [Path(sys.executable).with_name("pdgl"), *arguments], time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


def commands(folder):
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
        "query, all of pigs": ["query", DATA / "bif/pigs.bif.gz"],
        "check, alarm and 100,000 rows": ["check", alarm, full],
        "check, alarm and 1,000 rows, 20% missing": ["check", alarm, holes],
    }
    print(f"{'whole process':44}{'s':>6}")
    for name, arguments in jobs.items():
        best = min(seconds(arguments) for _ in range(2))
        print(f"{name:44}{best:6.1f}", flush=True)
    uncached = {**os.environ, "NUMBA_CACHE_DIR": str(folder / "kernels")}
    print(f"{'the first job, compiling the kernels':44}{seconds(['check', *pair], uncached):6.1f}")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        commands(Path(scratch))
