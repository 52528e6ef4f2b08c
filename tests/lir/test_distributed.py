"""Two processes, on loopback, against one."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import assume, given, reject
from hypothesis import strategies as st

import pdgl
from pdgl import PDG, Data, Points, Table, Var, engines
from pdgl.lir.distributed.separation import Inseparable, correction, data_arcs
from pdgl.lir.distributed.shards import cut, shard_of

from .programs import PROGRAMS, numbers, seed_all
from .workers import SHARDED, WHOLE

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
LAUNCH = {
    "cwd": Path(__file__).parents[1],  # Some packages install a `tests` of their own.
    "env": os.environ | LOOPBACK | {"OMP_NUM_THREADS": "1"},
    "stderr": subprocess.PIPE,
    "text": True,
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    command = [sys.executable, "-m", "lir.workers", str(folder)]
    workers = [subprocess.Popen([*command, rank, "2"], **LAUNCH) for rank in "01"]
    try:
        errors = [worker.communicate(timeout=500)[1] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert (folder / "1.pt").exists(), "\n".join(errors)
    found = [torch.load(folder / f"{rank}.pt") for rank in "01"]
    alone, statuses = found[0]["alone"] | found[1]["alone"], [w.returncode for w in workers]
    return SimpleNamespace(
        folder=folder, found=found, alone=alone, errors=errors, statuses=statuses
    )


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("name", SHARDED)
def test_two_shards_give_what_one_process_does(job, name):
    first, second, alone = job.found[0][name], job.found[1][name], job.alone[name]
    assert first["shards"] >= len(alone["values"]) / 2
    assert not first["warnings"]
    assert first["values"] == second["values"]
    assert_identical(first["numbers"], second["numbers"])
    is_narrow = any(tensor.dtype is torch.float32 for tensor in alone["numbers"].values())
    rounding = (
        1e-5
        if is_narrow
        else 1e-6
        if name in ("flow", "noisy_flow", "full_control", "descent", "held_table_and_em")
        else 1e-10
    )
    torch.testing.assert_close(first["numbers"], alone["numbers"], rtol=rounding, atol=rounding)
    assert first["values"] == pytest.approx(alone["values"], rel=rounding, abs=rounding)


@pytest.mark.parametrize("reason", WHOLE)
def test_rows_that_do_not_separate_are_solved_whole(job, reason):
    assert reason in job.found[0][reason]["warnings"]
    for found in job.found:
        assert found[reason]["values"] == job.alone[reason]["values"]
        assert_identical(found[reason]["numbers"], job.alone[reason]["numbers"])


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("NaN", ["Error: Step 2: .*NaN.*In process 1"] * 2),
        ("gradient", ["Error: Step 2: The gradient in p.* is infinite or NaN"] * 2),
        ("schedule", ["Error: Process 1 has left the run. KeyError: 'a bug'", "KeyError"]),
        ("branch", ["Error: Processes 0 and 1 are not taking the same steps"] * 2),
        ("attribute", ["Error: Processes 0 and 1 .* a module's attributes"] * 2),
        ("data", ["Error: Process 1 has left.*other data", "Error: .*other data"]),
    ],
)
def test_a_fault_in_one_process_stops_both(job, name, messages):
    first, second = (found["failures"][name] for found in job.found)
    assert re.match(messages[0], first["error"])
    assert re.match(messages[1], second["error"])
    assert_identical(first["numbers"], second["numbers"])


def test_dropout_differs_from_process_to_process_and_from_step_to_step(job):
    masks = [mask.numpy().tobytes() for found in job.found for mask in found["noise"]]
    assert len(set(masks)) == len(masks) == 4


def test_a_killed_worker_ends_the_job_and_torchrun_resumes_it(job):
    assert job.statuses == [1, -9]
    assert "Error: Process 0 has lost touch with another" in job.errors[0].splitlines()[-1]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    command = [*torchrun, "-m", "lir.workers", str(job.folder)]
    done = subprocess.run(command, timeout=300, **LAUNCH)
    assert done.returncode == 0, done.stderr
    for rank in "01":
        found, expected = torch.load(job.folder / f"resumed {rank}.pt"), job.found[0]["unbroken"]
        assert found["shards"] == 4
        assert found["values"] == expected["values"]
        assert_identical(found["numbers"], expected["numbers"])


def test_without_torchrun_it_is_one_process():
    found = []
    for distributed in False, True:
        seed_all(0)
        m, schedule, options = PROGRAMS["autoencoder"]()
        pdgl.run(m, schedule, 2, distributed=distributed, **options)
        found.append(numbers(m))
    assert_identical(*found)


def random_model(random):
    variables = [Var(name, 2) for name in "ABCD"]
    gamma, parts = random.choice([0, 0.5, 1, 1]), []
    for i, target in enumerate([*variables, variables[random.integers(4)]]):
        sources = tuple(v for v in variables[:i] if v is not target and random.random() < 0.5)
        beta = random.choice([1.0, 1, 1, 1, gamma or 1, 2, np.inf if i == 4 else 1])
        table = Table.random(int(random.integers(100))).weighted(beta=beta)
        parts.append(sources >> table >> target if sources else table >> target)
    cells = random.integers(2, size=(13, random.integers(3, 5))).astype(float)
    cells[random.random(cells.shape) < random.choice([0, 0, 0.1])] = np.nan
    weights = random.integers(4, size=13) + (np.arange(13) < 6) if random.random() < 0.5 else None
    rows = [Data, Data, Points][random.integers(3)](cells, weights)
    return PDG([*parts, rows >> tuple(variables[: cells.shape[1]])], gamma).to_ir()


@given(st.integers(0, 10**6))
def test_where_rows_are_said_to_separate_the_mean_of_the_shards_is_the_whole(seed):
    model = random_model(np.random.default_rng(seed))
    data, plan = data_arcs(model), engines.plan(model)
    shards = [shard_of([model.arcs[i].cpd for i in data], rank, 3) for rank in range(3)]
    try:
        excesses = [correction(model, data, shard, ()) for shard in shards]
    except Inseparable:
        reject()
    cuts = [cut(plan, model, data, shard) for shard in shards]
    whole, *parts = (p.solve(m, 1e-9, precise=True) for p, m in [(plan, model), *cuts])
    assume(whole.kind == "certified" and whole.value < np.inf)
    shares = np.array([shard.share for shard in shards])
    assert shares @ np.add([part.value for part in parts], excesses) == pytest.approx(whole.value)
    for arc in range(4):
        slope = np.tensordot(shares, [part.slope(arc) for part in parts], 1)
        table = np.exp(model.arcs[arc].cpd.log)
        found, expected = (s - table * s.sum(-1, keepdims=True) for s in (slope, whole.slope(arc)))
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_shard_takes_its_m_step_on_the_sums_of_its_e_step(monkeypatch):
    answers, posterior = Var("Answer", 2).array(8), pdgl.Guide()
    Kind, rows = Var("Kind", 2), Data(np.random.default_rng(0).integers(2, size=(200, 8)))
    beliefs = Table([0.4, 0.6]) >> Kind >> Table.random(0)[range(8)] >> answers
    m = PDG([beliefs, rows >> answers >> posterior >> Kind], gamma=1)
    pdgl.run(m, pdgl.Focus(control=[posterior]))
    model = m.to_ir()
    data = data_arcs(model)
    shard = shard_of([model.arcs[i].cpd for i in data], 0, 2)
    plan, own = cut(engines.plan(model), model, data, shard)
    monkeypatch.setattr(plan, "_on_tree", lambda *_: pytest.fail("It took the general route."))
    assert plan.solve(own).is_forced
