"""The HTML report, as headless Chromium lays it out."""

import html
import json
import os
import re
import shlex
import subprocess

import pytest

MEASURE = """<script>
const all = (selector, read) => [...document.querySelectorAll(selector)].map(read);
const text = (e) => e.textContent;
const share = (e) => {
  const box = e.getBoundingClientRect(), frame = e.parentNode.querySelector(".frame").getBoundingClientRect();
  return [(box.left - frame.left) / frame.width, (box.right - frame.left) / frame.width];
};
addEventListener("load", () => {
  document.body.dataset.seen = JSON.stringify({
    title: document.title,
    text: document.body.innerText,
    foreign: all("#injected, [src], link, a:not([href^='#'])", (e) => e.outerHTML),
    deadLinks: all("a", (a) => a.hash).filter((hash) => !document.querySelector(hash)),
    matrix: all("#matrix tr", (row) => [...row.children].map(text)),
    commands: all("code", text),
    unwritten: all(".failure > .figures .map .unwritten", share),
    wrongBars: all("article[id]", (op) => [text(op.firstChild), op.querySelectorAll("rect.wrong4").length]),
    curveWidths: all(".curve path", (path) => share(path)[1] - share(path)[0]),
    overflows: document.documentElement.scrollWidth > innerWidth,
  });
});
</script>"""


def verify(*arguments):
    return subprocess.run([os.environ["KASSAY_VERIFY"], *arguments], capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("report")
    reports = ["--html", str(path / "report.html"), "--json", str(path / "report.json")]
    result = verify("--plugin", os.environ["KASSAY_PLUGIN"], "--shrink", "60", *reports)
    assert result.returncode == 1, result.stderr
    assert "\x1b" not in result.stdout
    return path


@pytest.fixture(scope="module")
def report(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.fixture(scope="module")
def page(folder):
    # Without the page's policy, which bars scripts, only the escaping stands between markup and the browser.
    source, count = re.subn("<meta http-equiv[^>]*>", "", (folder / "report.html").read_text())
    assert count == 1
    (folder / "measured.html").write_text(source + MEASURE)
    browser = [
        os.environ["KASSAY_CHROMIUM"],
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=500,900",
        f"--user-data-dir={folder / 'profile'}",
    ]
    url = (folder / "measured.html").as_uri()
    dom = subprocess.run([*browser, "--dump-dom", url], capture_output=True, text=True, timeout=300).stdout
    return json.loads(html.unescape(re.search('data-seen="([^"]*)"', dom)[1]))


def test_the_page_stands_alone_and_fits_a_narrow_window(page):
    assert page["foreign"] == []
    assert page["deadLinks"] == []
    assert not page["overflows"]


def test_text_from_a_plugin_stays_text(page):
    assert page["title"].startswith("kassay: ")
    assert "</pre><img id=injected" in page["text"]
    assert "&amp; \\x1b[31m" in page["text"]


def test_the_matrix_counts_each_op_and_dtype(page, report):
    header, *rows = page["matrix"]
    cells = {(row[0], dtype): cell for row in rows for dtype, cell in zip(header, row, strict=True)}
    failed = sum(c["status"] == "fail" and c["id"].startswith("gelu_tanh/f32/") for c in report["cases"])
    assert re.fullmatch(rf"{failed}/\d+ fail", cells["gelu_tanh", "f32"])
    assert cells["silu", "f32"].endswith("pass")
    assert cells["silu", "bf16"].endswith("skip")


def test_failures_explain_themselves(page):
    assert "Matches gelu_tanh, not gelu." in page["text"]
    assert "it fails whenever n % 8 != 0." in page["text"]


def test_the_map_shows_the_unwritten_tail_at_its_right_edge(page):
    assert page["unwritten"]
    assert all(left > 0.95 and right == pytest.approx(1, abs=0.01) for left, right in page["unwritten"])


def test_the_charts_tell_right_from_wrong(page):
    bars = dict(page["wrongBars"])
    assert bars["silu"] == 0
    assert bars["gelu"] > 0
    assert len(page["curveWidths"]) == 3
    assert min(page["curveWidths"]) > 0.9


def test_every_case_has_its_command(page, report):
    assert {case["repro"] for case in report["cases"]} <= set(page["commands"])


def test_the_smallest_case_fails_in_the_same_way(page, report):
    (smallest,) = [c["smallest"] for c in report["cases"] if c["op"] == "gelu_tanh" and "smallest" in c]
    assert smallest["id"] == "gelu_tanh/f32/m=1,n=1/normal"
    assert smallest["repro"] in page["commands"]
    again = verify(*shlex.split(smallest["repro"])[1:])
    assert again.returncode == 1
    assert "never written" in again.stdout
