"""The Python in the README, the docs and the examples runs."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

PRINTED = {
    "second_opinion.py": "Inconsistency left: 0.000000 nats",
    "hidden_markov.py": "P(heads) = 0.11 and 0.80",  # Generated with 0.1 and 0.8.
    "eight_schools.py": "± 3",
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # So tracebacks point into it.
        exec(compile(lines_above + block[1], str(page), "exec"), names)


@pytest.mark.parametrize("example", PRINTED)
def test_an_example_prints_its_answer(example, capsys):
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    assert PRINTED[example] in capsys.readouterr().out


def test_every_other_example_is_named_by_a_test():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert not [path.name for path in (ROOT / "examples").glob("*.py") if path.stem not in tests]
