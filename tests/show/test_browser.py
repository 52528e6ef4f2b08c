"""Reports as Chromium lays them out. A page of frames measures them, and its DOM is read back."""

import copy
import html
import json
import os
import re
import shutil
import subprocess

import pytest
import torch
from pictures import ODD_NAMES, with_odd_names
from running import EXAMPLES

from pdgl import PDG, Data, Table, Var, load, report, run
from pdgl.show.text import printable

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

WIDTHS = 340, 1100

MEASURE = """
const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
const place = (element) => element.getBoundingClientRect();
const spills = (inner, outer) =>
    inner.left < outer.left - 1 || inner.right > outer.right + 1 || inner.bottom > outer.bottom + 1;
onload = () => {
    const found = {};
    for (const frame of document.querySelectorAll("iframe")) {
        const page = frame.contentDocument, all = (query) => [...page.querySelectorAll(query)];
        const texts = all("#graph text"), words = (list) => list.map((t) => t.textContent);
        found[frame.name] = {
            sideways: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
            text: page.body.innerText,
            smallest: Math.min(...all("#graph .variable").map((box) => place(box).height)),
            spilt: words([
                ...all(".variable text").filter((t) =>
                    spills(place(t), place(t.parentNode.querySelector("rect:last-of-type")))),
                ...all("svg text").filter((t) => spills(place(t), place(t.closest("svg")))),
            ]),
            collided: words(texts.filter((a) =>
                texts.some((b) => a.parentNode != b.parentNode && overlap(place(a), place(b))))),
        };
    }
    document.body.textContent = JSON.stringify(found);
};
"""


def chromium(folder, *arguments):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags.split(), f"--user-data-dir={folder / 'profile'}", *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()


def network():
    """Long names, many states and wide data, in more variables than a drawing holds."""
    nodes = [
        Var(f"MEASUREMENT_OF_WAVEFORM_{i}", [f"level {n}" for n in range(7)]) for i in range(50)
    ]
    tables = [Table.random(i, name=f"{'very_' * 12}long.{i}") for i in range(50)]
    arcs = [(nodes[i // 2], nodes[i - 1]) >> tables[i] >> nodes[i] for i in range(3, 50)]
    rows = torch.randint(7, (100, 5), generator=torch.Generator().manual_seed(0))
    return PDG([*arcs, Data(rows) >> tuple(nodes[:5])])


@pytest.fixture(scope="module")
def reports():
    m = load(EXAMPLES / "smoking.pdgl")
    before = copy.deepcopy(m)
    return {
        "run": report(m, before=before, trace=run(m, m.schedule)),
        "names": report(with_odd_names(), title=ODD_NAMES[1]),
        "network": report(network(), suspects=False),
    }


@pytest.fixture(scope="module")
def measured(reports, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    frames = (
        f'<iframe name="{name} {width}" width="{width}" srcdoc="{html.escape(made.html)}"></iframe>'
        for name, made in reports.items()
        for width in WIDTHS
    )
    text = f'<!DOCTYPE html><meta charset="utf-8"><script>{MEASURE}</script>{"".join(frames)}'
    (folder / "frames.html").write_text(text, encoding="utf-8")
    dom = chromium(folder, "--dump-dom", (folder / "frames.html").as_uri())
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", ["run", "names", "network"])
def test_a_page_fits_and_its_drawing_is_legible(measured, name, width):
    found = measured[f"{name} {width}"]
    assert (found["sideways"], found["fetched"]) == (0, 0)
    assert (found["spilt"], found["collided"]) == ([], [])
    assert found["smallest"] >= 18


def test_names_are_shown_as_they_were_given(measured):
    for name in ODD_NAMES:
        assert printable(name, "") in measured["names 1100"]["text"]


def test_a_small_report_prints_on_few_pages(reports, tmp_path):
    reports["run"].save(tmp_path / "run.html")
    chromium(tmp_path, f"--print-to-pdf={tmp_path / 'run.pdf'}", (tmp_path / "run.html").as_uri())
    assert 1 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "run.pdf").read_bytes())) <= 3
