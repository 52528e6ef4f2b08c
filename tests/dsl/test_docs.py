"""The README, the manual and the examples run, and print what their pages show."""

import runpy

import pytest
from pages import PAGES, ROOT, Session, assert_shows, blocks_of
from shared import DATA

PUBLIC = "public-data"  # Where the pages keep the files that they tell readers to fetch.
# The examples on the API page are those of the docstrings, which run as doctests.
SESSIONS = [page for page in PAGES if blocks_of(page) and page.name != "api.md"]
PRINTED = {
    "second_opinion.py": "Inconsistency left: 0.000000 nats",
    "hidden_markov.py": "P(heads) = 0.11 and 0.80",  # Generated with 0.1 and 0.8.
    "eight_schools.py": "± 3",
}


@pytest.mark.parametrize("page", SESSIONS, ids=lambda page: page.name)
def test_the_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / PUBLIC).mkdir()
    for file in [*DATA.glob("conflict/*"), *DATA.glob("dialects/*")]:
        (tmp_path / PUBLIC / file.name).symlink_to(file)

    session, blocks = Session(page), blocks_of(page)
    runnable = [block for block in blocks if DATA.is_dir() or PUBLIC not in block.text]
    for block in runnable:
        session.run(block)
    if runnable != blocks:
        pytest.skip("../shared is absent, so the blocks that read public files did not run")
    session.check_pictures()


def test_output_may_differ_in_spacing_last_digits_and_skipped_lines():
    assert_shows("a  0.348885\n…\nb 0.25", "a 0.348901\nb 0.99\nb 0.26\n")


@pytest.mark.parametrize("printed", ["a 0.352 7", "a 0.349 8", "b 0.349 7", "a 0.349 7\nb", ""])
def test_other_output_is_caught(printed):
    with pytest.raises(AssertionError, match="but this was printed"):
        assert_shows("a 0.349 7", printed)


@pytest.mark.parametrize("example", PRINTED)
def test_an_example_prints_its_answer(example, capsys):
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    assert PRINTED[example] in capsys.readouterr().out


def test_every_other_example_is_named_by_a_test():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert not [path.name for path in (ROOT / "examples").glob("*.py") if path.stem not in tests]
