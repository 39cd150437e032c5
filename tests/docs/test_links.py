"""The Markdown files link only to what exists, the sources name only pages that exist, and the manual is short."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCE_FOLDERS = "benchmarks cmake compare device examples golden reference tests tools".split()


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose_of(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", without_code) if "://" not in link]


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert [link for link in links_of(page) if not resolves(link, page)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_of(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()


def test_the_manual_stays_short():
    written = [page for page in PAGES if page.name not in ("ops.md", "CHANGELOG.md")]
    assert sum(len(page.read_text().split()) for page in written) <= 20_000


def test_sources_name_pages_that_exist():
    sources = [ROOT / "verify", *(path for name in SOURCE_FOLDERS for path in (ROOT / name).rglob("*"))]
    named = {
        (str(source.relative_to(ROOT)), link.decode())
        for source in sources
        if source.is_file()
        for link in re.findall(rb"docs/[\w-]+\.md(?:#[\w-]+)?", source.read_bytes())
    }
    assert named
    assert [(source, link) for source, link in named if not resolves(link, ROOT / "README.md")] == []
