"""The manual builds, and lists all its pages and all the public names."""

import re
import runpy
import subprocess
import sys

from pages import PAGES, ROOT

import pdgl


def test_the_site_builds_with_no_broken_link_and_fetches_nothing(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "source" / "examples" / "raking.py.html").is_file()
    for page in tmp_path.rglob("*.html"):
        assert not re.findall(r'<(?:link|script|img)[^>]*="(?:https?:)?//', page.read_text("utf-8"))


def test_the_readme_links_to_every_page_and_to_nothing_else():
    links = set(re.findall(r"\]\((?!http)([^)#]+)", (ROOT / "README.md").read_text("utf-8")))
    assert not [link for link in links if not (ROOT / link).exists()]
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= links


def test_the_api_page_describes_every_public_name_as_its_docstring_does():
    api = runpy.run_path(str(ROOT / "docs" / "tooling" / "api.py"))
    assert set(pdgl.__all__) <= {n for _, names in api["SECTIONS"].values() for n in names.split()}
    page = api["page"]()
    assert "Undocumented." not in page
    assert api["PAGE"].read_text("utf-8") == page, "Run `make docs`."
