"""Checkpoints that version 0.3.0 wrote, after four steps of the algorithms' own schedules.

They are resumed in another process, since typeguard rewrites the code that they know arcs by.
"""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pdgl import run

from .programs import PROGRAMS, numbers, seed_all

HERE = Path(__file__).parent


def outcome(name, **more):
    seed_all(0)
    m, schedule, options = PROGRAMS[name]()
    values = run(m, schedule, 6, **options | more).values
    return numbers(m), values


def test_the_algorithms_still_yield_the_foci_that_stored_runs_took(tmp_path):
    stored = {path.stem: path for path in (HERE / "stored").glob("*.checkpoint")}
    for name, path in stored.items():
        (tmp_path / name).write_bytes(path.read_bytes())
    subprocess.run([sys.executable, "-m", "lir.test_stored", tmp_path], cwd=HERE.parent, check=True)
    resumed = torch.load(tmp_path / "outcomes")
    assert resumed.keys() == stored.keys() == {"on_policy", "random", "residual"}
    for name, (found, values) in resumed.items():
        expected, expected_values = outcome(name)
        torch.testing.assert_close(found, expected)
        assert values == pytest.approx(expected_values, rel=1e-5, abs=1e-6)  # One is in float32.


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    outcomes = {path.name: outcome(path.name, checkpoint=path) for path in list(folder.iterdir())}
    torch.save(outcomes, folder / "outcomes")
