"""`pdgl fit` and `pdgl check` on alarm with 20% of cells missing.

OMP_NUM_THREADS=1 PYTHONPATH=tests python tests/benchmarks/fitting.py
"""

import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from processes import in_new_process, peak_megabytes
from sampling import draw, write_csv
from shared import DATA

from pdgl import cli, formats

ALARM, ITERATIONS = DATA / "bif/alarm.bif.gz", 5


def write_rows(path, count):
    network = formats.read(ALARM)
    write_csv(path, network, draw(network, count, np.random.default_rng(0), missing=0.2))


def command(name, rows):
    """The whole process's CPU seconds and peak megabytes, and the answer."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        cli.main([name, str(ALARM), str(rows), "--json"])
    return time.process_time(), peak_megabytes(), json.loads(out.getvalue())


def iteration(rows):
    from pdgl import Focus, RunningAverage, load, run

    model = load(ALARM, rows)
    step = Focus(control={"alarm.*": 1}, gamma=1, optimizer=RunningAverage)
    run(model, step)
    start = time.process_time()
    run(model, step, ITERATIONS)
    return (time.process_time() - start) / ITERATIONS


def main():
    if not ALARM.exists():
        print("Skipped: ../shared is absent.")
        return
    titles = "rows", "fit, s", "fit, MB", "steps", "step, ms", "check, s", "check, MB"
    print("".join(f"{title:>11}" for title in titles))
    with tempfile.TemporaryDirectory() as folder:
        for count in 5_000, 100_000, 1_000_000:
            rows = Path(folder, f"{count}.csv")
            in_new_process(write_rows, rows, count)
            seconds, megabytes, answer = in_new_process(command, "fit", rows)
            step = 1e3 * in_new_process(iteration, rows)
            check = in_new_process(command, "check", rows)
            print(
                f"{count:>11,}{seconds:>11.1f}{megabytes:>11.0f}{answer['steps']:>11}{step:>11.0f}"
                f"{check[0]:>11.1f}{check[1]:>11.0f}"
            )


if __name__ == "__main__":
    main()
