"""Results in the docs.

A figure is kept once, in its table under `docs/performance/`. The chart and the headlines of
`docs/performance.md` and the README are made from those tables.
"""

from __future__ import annotations

import re
from pathlib import Path

from bench.publish import chart, headlines, tables

ROOT = Path(__file__).parents[2]
_TABLE_PAGES = sorted((ROOT / "docs" / "performance").glob("*.md"))
_SECTION = re.compile(r"<!-- ([\w-]+) -->\n(.*?)<!-- end -->", re.S)


def with_section(page: Path, name: str, text: str) -> str:
    """The page with `text` in place of the section called `name`."""

    def replace(found: re.Match[str]) -> str:
        return f"<!-- {name} -->\n{text}\n<!-- end -->" if found[1] == name else found[0]

    return _SECTION.sub(replace, page.read_text())


def sections() -> dict[str, tuple[Path, str]]:
    """Each table's page and text, by its name."""
    return {
        name: (page, text)
        for page in _TABLE_PAGES
        for name, text in _SECTION.findall(page.read_text())
    }


def summaries() -> dict[Path, str]:
    """What the files that follow from the tables should hold."""
    rows = {name: tables.parse(text) for name, (_, text) in sections().items()}
    table = headlines.table(rows)
    pages = (ROOT / "README.md", ROOT / "docs" / "performance.md")
    return {
        **{page: with_section(page, "headlines", table) for page in pages},
        ROOT / "docs" / "performance.svg": "\n".join(chart.svg(headlines.groups(rows))),
    }
