"""pdgl as a user gets it: in a new environment, with no extras, outside the checkout.

`make test` tries the wheel, which is built from the sdist. `make installed` tries all three.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "MYPYPATH")}


def output(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def files():
    """Those that git holds or would add. What earlier builds have left could hide a missing one."""
    listed = output("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    return [name for name in listed.split("\0") if (ROOT / name).is_file()]


@pytest.fixture(scope="module")
def sources(tmp_path_factory, files):
    """What to give pip, for each source."""
    copy = tmp_path_factory.mktemp("copy")
    for name in files:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    author = "-c", "user.name=test", "-c", "user.email=test@example.org"
    for command in ["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]:
        output("git", *command, cwd=copy)
    output(sys.executable, "-m", "build", cwd=copy)
    (wheel,), (sdist,) = copy.glob("dist/*.whl"), copy.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{copy.as_uri()}"}


@pytest.fixture(scope="module", params=["wheel", "sdist", "git"])
def home(request, tmp_path_factory, sources):
    """A folder with the examples and a new `venv`, which gets the release of torch under test."""
    folder = tmp_path_factory.mktemp("home")
    shutil.copytree(ROOT / "examples", folder / "examples")
    output(sys.executable, "-m", "venv", "venv", cwd=folder)
    for wanted in f"torch=={version('torch').partition('+')[0]}", sources[request.param]:
        output(folder / "venv/bin/pip", "install", "--no-compile", wanted, cwd=folder)
    return folder


def test_every_file_of_the_package_is_there(home, files):
    (package,) = home.glob("venv/lib/*/site-packages/pdgl")
    found = {str(path.relative_to(package)) for path in package.rglob("*") if path.is_file()}
    wanted = {
        name.removeprefix("pdgl/") for name in files if name.startswith(("pdgl/", "grammar/"))
    }
    assert "py.typed" in wanted
    assert {name for name in found if "__pycache__" not in name} == wanted


def test_the_commands_run(home):
    def pdgl(command, *options):
        return output(home / "venv/bin/pdgl", command, "examples/smoking.pdgl", *options, cwd=home)

    assert json.loads(pdgl("check", "--json"))["value"] == pytest.approx(0.348885, abs=1e-5)
    assert json.loads(pdgl("run", "--json"))["after"] == pytest.approx(0, abs=1e-5)
    for command, file in ("draw", "smoking.svg"), ("report", "smoking.html"):
        pdgl(command, "-o", file)
        assert re.search("<svg.*>study<", (home / file).read_text("utf-8"), re.DOTALL)


def test_the_python_of_the_readme_runs(home):
    blocks = re.findall(
        r"^```python\n(.*?)^```$", (ROOT / "README.md").read_text("utf-8"), re.M | re.S
    )
    (home / "readme.py").write_text("\n".join(blocks), "utf-8")
    assert "certified" in output(home / "venv/bin/python", "readme.py", cwd=home)


def test_the_lexer_and_the_completion_are_found(home):
    page = output(home / "venv/bin/pygmentize", "-f", "html", "examples/smoking.pdgl", cwd=home)
    assert '<span class="kd">var</span>' in page
    assert "--given" in output(home / "venv/bin/pdgl", "--completion", "zsh", cwd=home)


def test_a_users_program_passes_mypy(home):
    shutil.copy(Path(__file__).with_name("typed_program.py"), home)
    mypy = sys.executable, "-m", "mypy", "--strict", "--python-executable", home / "venv/bin/python"
    assert output(*mypy, "typed_program.py", cwd=home).startswith("Success")
