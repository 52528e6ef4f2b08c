"""Reading a page of the manual as a session: its blocks run in order, in one folder.

| Block | What is done |
| --- | --- |
| `python` | It runs. A `text` block straight after it is what it must print |
| `python` that starts `# From PATH` | It must be an excerpt of that file |
| `pdgl` | It must parse |
| Either, starting `# NAME.py` or `# NAME.pdgl` | It is also saved under that name |
| `console` | Each `$` line runs, and must succeed and print the lines under it, if there are any |
| `sh` | Setting up, which cannot be repeated here. Its make targets and extras must exist |

In what is printed, a line `…` stands for any lines, and a decimal may be off by one in its last
place or by 0.001, since the last digits depend on where a solver stops.
"""

import contextlib
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from xml.etree import ElementTree

from pdgl import cli
from pdgl.formats import parse

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")


class Block(NamedTuple):
    language: str
    text: str
    shown: str | None
    lines_above: int


def blocks_of(page):
    text = page.read_text("utf-8")
    return [Block(*m.groups(), text.count("\n", 0, m.start(2))) for m in FENCED.finditer(text)]


def same_number(shown, printed):
    shown, printed = Decimal(shown), Decimal(printed)
    place = shown.as_tuple().exponent
    return abs(shown - printed) <= max(Decimal(10) ** place if place < 0 else 0, Decimal("0.001"))


def same_line(shown, printed):
    shown, printed = (
        NUMBER.split(" ".join(re.sub("─+", "─", line).split())) for line in (shown, printed)
    )
    return shown[::2] == printed[::2] and all(map(same_number, shown[1::2], printed[1::2]))


def same_lines(shown, printed):
    if shown and shown[0].strip() == "…":
        return any(same_lines(shown[1:], printed[skip:]) for skip in range(len(printed) + 1))
    if not shown or not printed:
        return shown == printed
    return same_line(shown[0], printed[0]) and same_lines(shown[1:], printed[1:])


def assert_shows(shown, printed):
    is_same = same_lines(shown.strip().splitlines(), printed.strip().splitlines())
    assert is_same, f"The page shows\n\n{shown}\nbut this was printed:\n\n{printed}"


def words_of(picture):
    return sorted(text.text or "" for text in ElementTree.parse(picture).iterfind(".//{*}text"))


def printed_by(command):
    """Plain `pdgl` and `python FILE` run in this process, which saves importing torch again."""
    program, *arguments = shlex.split(command, comments=True)
    is_script = program == "python" and arguments[0].endswith(".py")
    if re.search(r"[|>$&]", command) or not (program == "pdgl" or is_script):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, "PATH": path}
        return subprocess.check_output(["bash", "-c", command], env=environment, text=True)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if is_script:
            path = [str(Path(arguments[0]).resolve().parent), *sys.path]
            with mock.patch.multiple(sys, argv=arguments, path=path):
                runpy.run_path(arguments[0], run_name="__main__")
        else:
            try:
                status = cli.main(arguments)
            except SystemExit as stop:
                status = stop.code
            assert not status, command
    return output.getvalue()


class Session:
    """Runs the blocks of one page in the working folder."""

    def __init__(self, page):
        self.page, self.names = page, {"__name__": "__main__"}

    def run(self, block):
        assert block.language, f"{self.page.name}:{block.lines_above} needs a language"
        if saved := re.match(r"# (\w+\.(?:py|pdgl))\n", block.text):
            Path(saved[1]).write_text(block.text, "utf-8")
        if block.language != "text":
            getattr(self, block.language)(block)

    def check_pictures(self):
        """Each one that the page shows was saved by its blocks. Layouts vary, so compare words."""
        for link in re.findall(r"!\[.*\]\((.+\.svg)\)", self.page.read_text("utf-8")):
            shown, drawn = self.page.parent / link, Path(Path(link).name).resolve()
            assert words_of(shown) == words_of(drawn), f"Copy {drawn} to {shown}."

    def python(self, block):
        if excerpt := re.match(r"# From (\S+)\n", block.text):
            source, lines = (ROOT / excerpt[1]).read_text("utf-8"), block.text[excerpt.end() :]
            assert any(textwrap.indent(lines, indent) in source for indent in ("", "    ")), lines
            return
        code = compile("\n" * block.lines_above + block.text, str(self.page), "exec")
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, self.names)
        if block.shown:
            assert_shows(block.shown, output.getvalue())

    def pdgl(self, block):
        with contextlib.chdir("examples"):
            assert parse(block.text).variables

    def console(self, block):
        assert block.text.startswith("$ ")
        for exchange in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
            command, shown = exchange.split("\n", 1)
            printed = printed_by(command)
            if shown.strip():
                assert_shows(shown, printed)

    def sh(self, block):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        for line in block.text.splitlines():
            command = shlex.split(line, comments=True)
            if command[0] == "make":
                subprocess.run([*command, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
            else:
                assert command[:2] in (["pip", "install"], ["source", ".venv/bin/activate"]), line
                extras = ",".join(re.findall(r"\[(.+?)\]", command[-1])).split(",")
                assert set(extras) <= {"", *project["optional-dependencies"]}
