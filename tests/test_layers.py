"""Imports point towards the IR."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import pdgl

PACKAGE = Path(pdgl.__file__).parent
EXAMPLE = PACKAGE.parent / "examples" / "smoking.pdgl"

MAY_IMPORT = {
    "ir": {"numpy"},
    "formats": {"pdgl.ir", "numpy", "lark", "pandas"},
    "engines": {"pdgl.ir", "numpy", "numba", "llvmlite", "scipy", "torch", "pyro"},
    "show": {"pdgl.ir", "pdgl.engines", "pdgl.formats", "numpy", "pygments", "rich"}
    | {"jinja2", "markupsafe", "pygraphviz", "IPython"},
    "dsl": {"pdgl.ir", "pdgl.engines", "pdgl.formats", "pdgl.show"}
    | {"numpy", "pandas", "torch", "pyro"},
    "peers": {"pdgl.ir", "pdgl.formats", "pdgl.dsl", "numpy"},
    "pyro": {"pdgl.ir", "pdgl.engines", "pdgl.dsl", "numpy", "torch", "pyro"},
    "lir": {"pdgl.ir", "pdgl.engines", "pdgl.formats", "pdgl.dsl", "pdgl.show"}
    | {"numpy", "pandas", "scipy", "torch", "matplotlib"},
}


def imports(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_what_lies_below_it(layer):
    paths = (name.split(".") for name in imports(layer))
    used = {".".join(path[:2]) if path[0] == "pdgl" else path[0] for path in paths}
    assert used - sys.stdlib_module_names - {f"pdgl.{layer}"} <= MAY_IMPORT[layer]


def test_algorithms_use_only_the_public_api():
    own = {name.split(".")[1] for name in imports("algorithms") if name.startswith("pdgl.")}
    assert own <= {*pdgl.__all__, "algorithms"}


@pytest.mark.parametrize("layer", ["dsl", "lir", "show"])
def test_only_the_engines_know_which_engine_is_at_work(layer):
    engines = "pdgl.engines.finite", "pdgl.engines.gaussian", "pdgl.engines.wide"
    assert not [name for name in imports(layer) if name.startswith(engines)]


def test_a_finite_check_or_query_loads_no_torch():
    program = (
        "import sys; from pdgl.cli import main\n"
        f"statuses = [main([command, {str(EXAMPLE)!r}]) for command in ('check', 'query')]\n"
        "sys.exit(any(statuses) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_converting_loads_no_compiler(tmp_path):
    arguments = ["convert", str(EXAMPLE), "-o", str(tmp_path / "copy.pdgl")]
    program = (
        f"import sys, pdgl.cli; sys.exit(pdgl.cli.main({arguments}) or 'numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_every_package_is_shipped():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text(encoding="utf-8"))
    folders = (path.parent.relative_to(PACKAGE.parent) for path in PACKAGE.rglob("__init__.py"))
    found = {".".join(folder.parts) for folder in folders} | {"pdgl.grammar"}
    assert found == set(project["tool"]["setuptools"]["packages"])
