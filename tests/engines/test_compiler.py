"""What `@kernel` compiles, and the cache in which it keeps that."""

import os
import subprocess
import sys

import pytest

HEAD = "import numpy as np\nfrom pdgl.engines.kernel import kernel\n"


@pytest.fixture
def run(tmp_path):
    """What a program prints in a new process, and whether that compiled anything."""

    def printed(program):
        setup = f"import sys, pdgl.ir; pdgl.ir.__path__.append({str(tmp_path)!r})\n"
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", setup + program]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
        return done.stdout.split(), "compiling" in done.stderr

    return printed


def test_the_cache_follows_a_callee_in_another_file(tmp_path, run):
    def call(answer):
        (tmp_path / "callee.py").write_text(f"{HEAD}@kernel\ndef inner():\n    return {answer}\n")
        return run("from pdgl.ir.caller import outer; print(outer())")

    (tmp_path / "caller.py").write_text(
        "from pdgl.ir.callee import inner, kernel\n@kernel\ndef outer():\n    return inner()\n"
    )
    assert [call(1), call(1), call(22)] == [(["1"], True), (["1"], False), (["22"], True)]


def test_a_callee_raises_and_prints_and_serves_python_too_with_or_without_the_cache(tmp_path, run):
    (tmp_path / "both.py").write_text(
        f"{HEAD}@kernel\ndef inner(n):\n    if n < 0:\n        raise ValueError('negative')\n"
        "    print(n)\n    return np.ones(n).sum()\n"
        "@kernel\ndef outer(n):\n    return inner(n) + inner(1)\n"
    )
    program = (
        "from pdgl.ir.both import inner, outer\nprint(outer(2), inner(3))\n"
        "try: outer(-1)\nexcept ValueError as error: print(error)\n"
        "print(len(inner._routine.signatures), 'numba.np.linalg' in sys.modules)"
    )
    printed = ["2", "1", "3", "3.0", "3.0", "negative"]
    assert run(program) == ([*printed, "1", "True"], True)
    assert run(program) == ([*printed, "0", "False"], False)
