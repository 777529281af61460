"""The manual's links, anchors and source paths lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`[^`\n]*`")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)")
SOURCE_PATH = re.compile(r"`((?:src|include|tests|tools|scripts|bench)/[\w./-]+)`")
PAGE_PATH = re.compile(r"\bdocs/[\w/-]+\.md")


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """As GitHub derives them from the headings."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in HEADING.findall(prose(page))}


def links(page):
    for path, anchor in RELATIVE_LINK.findall(CODE_SPAN.sub("", prose(page))):
        yield (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_only_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The `--flag`\n[1](a.md) [2](#the---flag) [3](https://example.com) `[4](x)` [5](b.md) [6](a.md#c)"
    )
    assert broken_links(page) == ["b.md#", "a.md#c"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_names_only_what_exists(page):
    assert broken_links(page) == []
    assert [path for path in SOURCE_PATH.findall(page.read_text()) if not (ROOT / path).exists()] == []


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/**/*.md")) - {target for target, _ in links(index)} == {index}


def test_the_source_names_only_pages_that_exist():
    sources = [ROOT / "Makefile", *ROOT.glob("include/**/*.h"), *ROOT.glob("src/**/*.h"), *ROOT.glob("src/**/*.cpp")]
    named = {path for source in sources for path in PAGE_PATH.findall(source.read_text())}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []
