"""`--help` and shell completion."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from pdgl import cli

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = [command.__name__.rpartition(".")[2] for command in cli.COMMANDS]


def printed(capsys, *arguments):
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.main(arguments)
    return capsys.readouterr().out


@pytest.mark.parametrize("name", NAMES)
def test_the_example_in_a_commands_help_runs(name, capsys, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "40")
    words = shlex.split(printed(capsys, name, "--help").partition("\nexample:\n")[2])
    assert words[:2] == ["pdgl", name]
    assert cli.main(words[1:]) == 0
    assert capsys.readouterr().out
    assert "-o" not in words or Path(words[words.index("-o") + 1]).stat().st_size


ASKING = {
    "bash": """
        source ./completion
        read -ra COMP_WORDS <<< "$LINE"; [[ $LINE == *" " ]] && COMP_WORDS+=("")
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _shtab_pdgl; printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "fish": 'source ./completion; complete -C "$LINE" | cut -f 1',
}


@pytest.mark.parametrize("shell", ASKING)
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("pdgl ", NAMES),
        ("pdgl c", ["check", "convert"]),
        ("pdgl query m.pdgl --gi", ["--given"]),
        ("pdgl check m", ["m.pdgl", "m 2.bif.gz", "more"]),
        ("pdgl check m.pdgl --gamma 1 r", ["rows.csv"]),
        ("pdgl run m.pdgl --checkpoint r", ["rows.csv", "run.pt"]),
    ],
)
def test_a_shell_completes_commands_options_and_files(shell, line, offered, capsys, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    for name in "m.pdgl", "m 2.bif.gz", "m.txt", "rows.csv", "run.pt":
        (tmp_path / name).touch()
    (tmp_path / "more").mkdir()
    (tmp_path / "completion").write_text(printed(capsys, "--completion", shell))
    env = {"LINE": line, "HOME": str(tmp_path / "more"), "PATH": "/usr/bin:/bin"}
    command = [shutil.which(shell), "-c", ASKING[shell]]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert sorted(word.rstrip("/") for word in done.stdout.splitlines()) == sorted(offered)
